"""Turns the scheduler's proposal into a claim.

The scheduler only proposes nodes. Every rule that a race could break is checked again here, under the lock that
protects it.
"""

from collections.abc import Callable, Mapping

from wharfinger.apidb.catalog.group_policy import GroupPlacement
from wharfinger.apidb.hosts.sites import Reach, Site
from wharfinger.apidb.schema.records import Claim, Operation
from wharfinger.common.protocol.messages import HostRequest, Purpose
from wharfinger.conductor.engine import waits
from wharfinger.conductor.engine.allocations import DISK
from wharfinger.conductor.engine.events import ProposalReceived
from wharfinger.conductor.engine.server_state import ServerState

# Allocates resources on a node if they fit. The arguments are the node, the resources, and the part that can be reused.
Reserve = Callable[[str, Mapping[str, int], Mapping[str, int]], bool]


def apply_proposal(state: ServerState, event: ProposalReceived, group: GroupPlacement | None, reserve: Reserve) -> None:
    """Claim the first proposed node that is still eligible and has room. A proposal for an earlier wait is ignored."""
    operation = state.operation
    wait = waits.load(operation.wait) if operation and operation.wait else None
    if not (operation and isinstance(wait, waits.AwaitHost)) or wait.ticket != event.ticket or wait.granted:
        return
    request = wait.spec.request(state)
    if request.purpose is Purpose.REBUILD:
        granted = request.source_node_id in event.proposal.node_ids
    else:
        sites = (state.txn.sites[node_id] for node_id in event.proposal.node_ids if node_id in state.txn.sites)
        allowed = (site for site in sites if _is_eligible(state, site, request) and _group_allows(group, site, request))
        taken = next((site for site in allowed if _reserve(reserve, site, request)), None)
        granted = taken is not None
        if taken:
            _add_claim(state, operation, taken, request)
        if taken and group:
            group.seat(request.server_id, taken.host_id)
    wait.apply_proposal(event.proposal, state.now, granted=granted)
    operation.wait = waits.dump(wait)


def _is_eligible(state: ServerState, site: Site, request: HostRequest) -> bool:
    return (
        site.present
        and site.enabled
        and state.reach(site) is Reach.UP
        and site.node_id not in request.occupied_nodes
        and (site.node_id != request.source_node_id or request.reusable is not None)
        and request.cell in (None, site.cell)
        and request.storage_id in (None, site.storage_id)
        and (request.forced or request.availability_zone in (None, state.zone(site)))
    )


def _group_allows(group: GroupPlacement | None, site: Site, request: HostRequest) -> bool:
    return group is None or group.admits(request.server_id, site.host_id, request.vacated_host_id)


def _reserve(reserve: Reserve, site: Site, request: HostRequest) -> bool:
    reused = request.reusable if site.node_id == request.source_node_id else None
    return reserve(site.node_id, request.resources, reused or {})


def _add_claim(state: ServerState, operation: Operation, site: Site, request: HostRequest) -> None:
    claim_id = disks_id = state.txn.new_id()
    copy_id = None
    if source := state.home:
        source.holder_id = operation.id
        if site.storage_id and site.storage_id == state.site(source).storage_id:
            disks_id = source.disks_id
            copy_id = source.copy_id if DISK in (request.reusable or {}) else claim_id
    claim = Claim(
        id=claim_id,
        server_id=request.server_id,
        operation_id=operation.id,
        node_id=site.node_id,
        host_id=site.host_id,
        resources=request.resources,
        holder_id=request.server_id,
        disks_id=disks_id,
        copy_id=copy_id,
        created_at=state.now,
    )
    state.claims.append(claim)
    if migration := state.migration:
        migration.dest_host, migration.dest_node, migration.dest_address = site.host, site.node, site.address
