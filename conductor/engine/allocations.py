"""Computes a server's Placement allocations from its claims.

During a move, the server's UUID holds the allocation on the destination, and the migration's UUID the one on the
source. Only one guest of a server runs at a time, so two claims on the same node allocate the larger amount of each
resource class: the server holds its whole flavor, and the migration any excess. Disks that are copied are allocated
twice.
"""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from wharfinger.apidb.schema.records import Claim
from wharfinger.common.model import Flavor
from wharfinger.conductor.engine.events import InventoryChanged
from wharfinger.conductor.engine.server_state import ServerState

DISK = "DISK_GB"


class AllocationKey(NamedTuple):
    holder_id: str
    node_id: str
    resource_class: str


def allocations_of(claims: Iterable[Claim]) -> Counter[AllocationKey]:
    """Return the allocations that the claims of one server need."""
    held: Counter[AllocationKey] = Counter()
    charged: Counter[tuple[str, str, str]] = Counter()
    for claim in sorted(claims, key=lambda claim: (claim.holder_id != claim.server_id, claim.id)):
        for name, amount in claim.resources.items():
            shared = claim.node_id, name, (claim.copy_id or claim.disks_id) if name == DISK else ""
            if amount > charged[shared]:
                held[AllocationKey(claim.holder_id, claim.node_id, name)] += amount - charged[shared]
                charged[shared] = amount
    return held


def reusable(state: ServerState, home: Claim, flavor: Flavor) -> dict[str, int]:
    """Return the resources that a second claim on the server's current node would share with the first."""
    site, old = state.site(home), state.server.flavor
    resized = any(getattr(old, size) != getattr(flavor, size) for size in ("root_gb", "ephemeral_gb", "swap_mb"))
    copies_disks = site.storage_id is None or (site.resizes_a_copy and resized)
    return {name: amount for name, amount in home.resources.items() if not (name == DISK and copies_disks)}


def apply_inventory_change(state: ServerState, event: InventoryChanged) -> None:
    """Update the claims on a node that the server occupies entirely, after the node's inventory has changed.

    The flavor is updated too, so that it requests what the server holds.
    """
    for claim in (claim for claim in state.claims if claim.node_id == event.node_id):
        kept = {name: amount for name, amount in claim.resources.items() if name not in event.old_classes}
        claim.resources = kept | event.whole
        if claim in (state.home, state.destination):
            dropped = {f"resources:{name}" for name in event.old_classes}
            flavor = state.server.flavor
            specs = {key: value for key, value in flavor.extra_specs.items() if key not in dropped}
            amounts = {name: 0 for name in event.old_classes if not name.startswith("CUSTOM_")} | event.whole
            specs |= {f"resources:{name}": str(amount) for name, amount in amounts.items()}
            state.server.flavor = msgspec.structs.replace(flavor, extra_specs=specs)


def assign_holders(state: ServerState) -> None:
    """Set the Placement consumer of each claim: the server or its migration."""
    current = state.destination or state.home
    for claim in state.claims:
        if claim is current:
            claim.holder_id = state.server.id
        elif state.migration and claim.operation_id == state.migration.id:
            # A destination that the move has abandoned.
            claim.holder_id = state.migration.id
