"""The providers that stand for compute nodes. Each function works inside its caller's transaction."""

from collections.abc import Collection, Iterable
from typing import Any

import msgspec
import sqlalchemy as sa

from wharfinger.common.model import Inventory, Node
from wharfinger.placement.allocations import Ledger
from wharfinger.placement.model import Provider, Published
from wharfinger.placement.names import DISABLED, RESOURCE_CLASSES, SHARES, TRAITS
from wharfinger.placement.providers import LockedProviders, NameTaken, load_providers
from wharfinger.placement.tables import allocations

__all__ = ["IdTaken", "NameTaken", "change_aggregates", "publish", "publish_all", "remove", "set_disabled", "touch"]

# An operator's value for one of these stands until the node changes its own.
TUNABLE = ("allocation_ratio", "reserved")


class IdTaken(Exception):
    """A new node has the ID of a provider that serves others: a child in some tree, or one that has an inventory."""


def publish(connection: sa.Connection, node: Node, *, disabled: bool) -> None:
    """Create or update the node's provider, with its whole inventory and its driver's traits.

    Raises NameTaken or IdTaken, having changed nothing. Allocations stay as they are, even of a class that the node
    has lost.
    """
    known = load_providers(connection, [node.id]).get(node.id)
    if known and msgspec.structs.replace(known, name=node.name, **_merged(known, node, disabled)) == known:
        return
    publish_all(connection, [(node, disabled)])


def publish_all(connection: sa.Connection, nodes: Collection[tuple[Node, bool]]) -> None:
    """For nodes that are new or have changed, each with whether it is disabled. After an exception, roll back."""
    providers = LockedProviders(connection)
    providers.lock(node.id for node, _ in nodes)
    for node, disabled in nodes:
        provider = providers.get(node.id) or providers.create(Provider(id=node.id, name=node.name, root_id=node.id))
        if (provider.parent_id or provider.inventories) and not provider.published:
            raise IdTaken(node.id)
        providers.rename(node.id, node.name)
        merged = providers.revise(node.id, **_merged(provider, node, disabled))
        RESOURCE_CLASSES.ensure(connection, merged.inventories.keys() - provider.inventories.keys())
        TRAITS.ensure(connection, set(merged.traits) - set(provider.traits))
    providers.write()


def set_disabled(connection: sa.Connection, node_ids: Collection[str], disabled: bool) -> None:
    """Touch the providers, and give or take the trait COMPUTE_STATUS_DISABLED."""
    providers = LockedProviders(connection)
    for provider in _lock(providers, node_ids):
        if disabled == (DISABLED in provider.traits):
            providers.change(provider.id)
        else:
            providers.revise(provider.id, traits=_with_status(provider.traits, disabled))
    providers.write()


def change_aggregates(
    connection: sa.Connection, node_ids: Collection[str], *, join: Collection[str], leave: Collection[str]
) -> None:
    """Any other aggregate that a provider is in stays."""
    providers = LockedProviders(connection)
    for provider in _lock(providers, node_ids):
        wanted = {*provider.aggregates, *join}.difference(leave)
        if wanted != set(provider.aggregates):
            providers.revise(provider.id, aggregates=tuple(sorted(wanted)))
    providers.write()


def touch(connection: sa.Connection, node_ids: Collection[str]) -> None:
    """Take the locks that a claim on these nodes takes, and put them in the change feed."""
    providers = LockedProviders(connection)
    for provider in _lock(providers, node_ids):
        providers.change(provider.id)
    providers.write()


def remove(connection: sa.Connection, node_ids: Collection[str]) -> None:
    """Delete the providers of nodes that hold no claim, with those below them and what others allocated from any."""
    ledger = Ledger(connection)
    nodes = _lock(ledger.providers, node_ids)
    trees = [ledger.providers.subtree(node.id) for node in nodes]
    doomed = dict.fromkeys(member.id for tree in trees for member in reversed(tree))
    holders = sa.select(allocations.c.consumer_id).where(allocations.c.provider_id.in_(doomed)).distinct()
    for account in ledger.open(connection.scalars(holders)).values():
        if any(provider_id in doomed for provider_id, _ in account.claimed):
            raise ValueError(f"{account.consumer.id} still has a claim on a node that is being removed.")
        ledger.assign(account.consumer, {slot: used for slot, used in account.used.items() if slot[0] not in doomed})
    ledger.write()
    for provider_id in doomed:
        ledger.providers.delete(provider_id)


def _lock(providers: LockedProviders, node_ids: Collection[str]) -> list[Provider]:
    providers.lock(node_ids)
    return [provider for node_id in node_ids if (provider := providers.get(node_id))]


def _merged(provider: Provider, node: Node, disabled: bool) -> dict[str, Any]:
    """What the node says now, and what operators added to what it said before."""
    before = provider.published or Published(inventories={}, traits=())
    reported = {
        name: msgspec.structs.replace(inventory, step_size=inventory.step_size or 1)
        for name, inventory in node.inventory.items()
        if inventory.total
    }
    inventories = {name: kept for name, kept in provider.inventories.items() if name not in before.inventories}
    for name, inventory in reported.items():
        inventories[name] = _tuned(inventory, before.inventories.get(name), provider.inventories.get(name))
    # Only an operator may say that a node supplies the other members of its aggregates.
    own_traits = set(node.traits) - {SHARES}
    traits = set(provider.traits).difference(before.traits).union(own_traits)
    return {
        "inventories": inventories,
        "traits": _with_status(traits, disabled),
        "published": Published(inventories=reported, traits=tuple(sorted(own_traits))),
    }


def _tuned(reported: Inventory, before: Inventory | None, stored: Inventory | None) -> Inventory:
    if before is None or stored is None:
        return reported
    kept = {name: getattr(stored, name) for name in TUNABLE if getattr(reported, name) == getattr(before, name)}
    return msgspec.structs.replace(reported, **kept)


def _with_status(traits: Iterable[str], disabled: bool) -> tuple[str, ...]:
    return tuple(sorted({*traits, DISABLED} if disabled else set(traits) - {DISABLED}))
