"""A resource provider, as it is stored, indexed and shown, and the choice among the providers of a node's tree."""

import itertools
from collections.abc import Mapping, Sequence

import msgspec

from wharfinger.common.model import Inventory, Value
from wharfinger.common.protocol.messages import HostRequest

# Amounts by resource class, and those by provider.
Resources = dict[str, int]
Allocations = dict[str, Resources]


class Published(Value, frozen=True, kw_only=True):
    """What a compute node last said of itself. Whatever else its provider has, an operator added."""

    inventories: dict[str, Inventory]
    traits: tuple[str, ...]


class Provider(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    number: int = 0
    id: str
    name: str
    parent_id: str | None = None
    root_id: str
    generation: int = 0
    inventories: dict[str, Inventory] = {}
    # The sum of its allocations, without zeros. Only the Ledger changes it.
    used: Resources = {}
    traits: tuple[str, ...] = ()
    aggregates: tuple[str, ...] = ()
    # None unless it is a compute node.
    published: Published | None = None
    # Its place in the change feed.
    stripe: int = 0
    tick: int = 0
    updated_at: float = 0.0

    def free(self, resource_class: str) -> int:
        """Negative where the inventory has shrunk below its use."""
        inventory = self.inventories.get(resource_class)
        return (capacity(inventory) if inventory else 0) - self.used.get(resource_class, 0)

    def fits(self, resource_class: str, amount: int, reused: int = 0) -> bool:
        inventory = self.inventories.get(resource_class)
        room = max(self.free(resource_class), 0) + reused
        return inventory is not None and in_units(inventory, amount) and amount <= room


def capacity(inventory: Inventory) -> int:
    return int((inventory.total - inventory.reserved) * inventory.allocation_ratio)


def in_units(inventory: Inventory, amount: int) -> bool:
    """Whether one allocation may be of this size."""
    return inventory.min_unit <= amount <= inventory.max_unit and amount % inventory.step_size == 0


def supplier(tree: Sequence[Provider], resource_class: str, amount: int, reused: Allocations) -> Provider:
    """The provider from which a claim takes an amount. It lacks room only if every possible choice does.

    `tree` is a node's provider, followed by any of its descendants. A class that the node's provider has always comes
    from there, so that no child can overfill the node. Otherwise it comes from one descendant: preferably the one
    whose allocation can be reused, and else the fullest that has room, which keeps the others free for larger amounts.
    """
    return next(iter(_suppliers(tree, resource_class, amount, reused)), tree[0])


def _suppliers(tree: Sequence[Provider], resource_class: str, amount: int, reused: Allocations) -> list[Provider]:
    """The providers that may supply a class, best first."""
    if resource_class in tree[0].inventories:
        return [tree[0]]

    def rank(child: Provider) -> tuple[bool, int, int, int]:
        held, free = reused.get(child.id, {}).get(resource_class, 0), child.free(resource_class)
        fits = child.fits(resource_class, amount, held)
        return not fits, -held, free if fits else -free, child.number

    return sorted((child for child in tree if resource_class in child.inventories), key=rank)


def choose_providers(tree: Sequence[Provider], resources: Mapping[str, int], reused: Allocations) -> Allocations:
    """Divide the resources among their suppliers. This does not check that they fit."""
    shares: Allocations = {}
    for name, amount in resources.items():
        shares.setdefault(supplier(tree, name, amount, reused).id, {})[name] = amount
    return shares


def choose_for(tree: Sequence[Provider], request: HostRequest) -> Allocations | None:
    """Like `choose_providers`, but only among children that have room and suit the request's traits.

    As in Placement, no supplier may have a forbidden trait, and together they must have every required one. The
    result is None if there is no such choice. The caller checks the room on the node's own provider.
    """
    root, reused = tree[0], request.reused_on(tree[0].id)
    if len(tree) == 1:
        return choose_providers(tree, request.resources, reused)
    forbidden = request.traits("forbidden")
    allowed = [root, *(child for child in tree[1:] if forbidden.isdisjoint(child.traits))]
    # The best choice so far, for each set of required traits that it still lacks.
    choices: dict[frozenset[str], Allocations] = {request.traits("required").difference(root.traits): {}}
    for name, amount in request.resources.items():
        earlier, choices = choices, {}
        options = _suppliers(allowed, name, amount, reused)
        for (lacking, shares), option in itertools.product(earlier.items(), options):
            if option is root or option.fits(name, amount, reused.get(option.id, {}).get(name, 0)):
                share = shares.get(option.id, {}) | {name: amount}
                choices.setdefault(lacking.difference(option.traits), shares | {option.id: share})
    return choices.get(frozenset())


def has_room(tree: Sequence[Provider], resources: Mapping[str, int], reused: Allocations) -> bool:
    chosen = ((supplier(tree, name, amount, reused), name, amount) for name, amount in resources.items())
    return all(provider.fits(name, n, reused.get(provider.id, {}).get(name, 0)) for provider, name, n in chosen)


def beyond(shares: Allocations, reused: Allocations) -> Allocations:
    """The part of the shares that is not reused."""
    return {
        key: {name: more for name, amount in share.items() if (more := amount - reused.get(key, {}).get(name, 0)) > 0}
        for key, share in shares.items()
    }
