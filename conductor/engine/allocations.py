"""Computes a server's Placement allocations from its claims.

During a move, the server's UUID holds the allocation on the destination, and the migration's UUID the one on the
source. Only one guest of a server runs at a time, so two claims on the same provider allocate the larger amount of each
resource class: the server holds its whole flavor, and the migration any excess. Disks that are copied are allocated
twice.
"""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from wharfinger.apidb.records.claim import Claim
from wharfinger.common.model import DISK
from wharfinger.conductor.engine.events import InventoryChanged
from wharfinger.conductor.engine.server_state import ServerState


class AllocationKey(NamedTuple):
    holder_id: str
    provider_id: str
    resource_class: str


def allocations_of(claims: Iterable[Claim]) -> Counter[AllocationKey]:
    """Return the allocations that the claims of one server need."""
    held: Counter[AllocationKey] = Counter()
    charged: Counter[tuple[str, str, str]] = Counter()
    for claim in sorted(claims, key=lambda claim: (claim.holder_id != claim.server_id, claim.id)):
        for provider_id, share in claim.resources.items():
            for name, amount in share.items():
                shared = provider_id, name, (claim.copy_id or claim.disks_id) if name == DISK else ""
                if amount > charged[shared]:
                    held[AllocationKey(claim.holder_id, provider_id, name)] += amount - charged[shared]
                    charged[shared] = amount
    return held


def apply_inventory_change(state: ServerState, event: InventoryChanged) -> None:
    """Update the claims on a node that the server occupies entirely, after the node's inventory has changed.

    The flavor is updated too, so that it requests what the server holds.
    """
    for claim in (claim for claim in state.claims if claim.node_id == event.node_id):
        own = claim.resources.get(claim.node_id, {})
        kept = {name: amount for name, amount in own.items() if name not in event.old_classes}
        claim.resources = claim.resources | {claim.node_id: kept | event.whole}
        if claim in (state.current_claim, state.destination):
            dropped = {f"resources:{name}" for name in event.old_classes}
            flavor = state.server.flavor
            specs = {key: value for key, value in flavor.extra_specs.items() if key not in dropped}
            amounts = {name: 0 for name in event.old_classes if not name.startswith("CUSTOM_")} | event.whole
            specs |= {f"resources:{name}": str(amount) for name, amount in amounts.items()}
            state.server.flavor = msgspec.structs.replace(flavor, extra_specs=specs)


def assign_holders(state: ServerState) -> None:
    """Set the Placement consumer of each claim: the server or its migration."""
    current = state.destination or state.current_claim
    for claim in state.claims:
        if claim is current:
            claim.holder_id = state.server.id
        elif state.migration and claim.operation_id == state.migration.id:
            # A destination that the move has abandoned.
            claim.holder_id = state.migration.id
