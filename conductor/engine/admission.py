"""Turns the scheduler's proposal into a claim.

The scheduler only proposes nodes. Every rule that a race could break is checked again here, under the lock that
protects it.
"""

from collections.abc import Callable

from wharfinger.apidb.catalog.group_policy import GroupPlacement
from wharfinger.apidb.hosts.eligibility import is_eligible
from wharfinger.apidb.hosts.sites import Site
from wharfinger.apidb.records.claim import Claim
from wharfinger.apidb.records.operation import Operation
from wharfinger.common.model import DISK
from wharfinger.common.protocol.messages import HostRequest, Purpose
from wharfinger.conductor.engine import notify, waits
from wharfinger.conductor.engine.events import ProposalReceived
from wharfinger.conductor.engine.server_state import ServerState

# Allocates the request's resources in the tree of a node if they fit, and returns them by provider.
Reserve = Callable[[str, HostRequest], dict[str, dict[str, int]] | None]


def apply_proposal(state: ServerState, event: ProposalReceived, group: GroupPlacement | None, reserve: Reserve) -> None:
    """Claim the first proposed node that is still eligible, suits the server's group and has room.

    The caller must hold the locks on the server, its group and the proposed providers. This adds the claim, and records
    in the operation's wait whether there is one: if not, the wait asks the scheduler again. A rebuild takes no claim.
    A proposal for an earlier wait is ignored.
    """
    operation = state.operation
    wait = waits.load(operation.wait) if operation and operation.wait else None
    if not (operation and isinstance(wait, waits.AwaitHost)) or wait.ticket != event.ticket or wait.granted:
        return
    request, node_ids = state.host_request(wait.spec), event.proposal.node_ids
    if request.purpose is Purpose.REBUILD:
        granted = request.source_node_id in node_ids
    else:
        granted = False
        for site in filter(None, map(state.txn.sites.get, node_ids)):
            allowed = _is_eligible(state, site, request) and _group_allows(group, site, request)
            if allowed and (resources := reserve(site.node_id, request)) is not None:
                _add_claim(state, operation, site, request, resources)
                if group:
                    group.seat(request.server_id, site.host_id)
                granted = True
                break
    if granted:
        notify.host_search(state, wait.spec, "end")
    wait.apply_proposal(event.proposal, state.now, granted=granted)
    operation.wait = waits.dump(wait)


def _is_eligible(state: ServerState, site: Site, request: HostRequest) -> bool:
    return is_eligible(site, request, state.now, state.settings.service_down_time, state.settings.default_zone)


def _group_allows(group: GroupPlacement | None, site: Site, request: HostRequest) -> bool:
    return group is None or group.admits(request.server_id, site.host_id, request.vacated_host_id)


def _add_claim(
    state: ServerState, operation: Operation, site: Site, request: HostRequest, resources: dict[str, dict[str, int]]
) -> None:
    claim_id = disks_id = state.txn.new_id()
    copy_id = None
    if source := state.current_claim:
        source.holder_id = operation.id
        old_site = state.site(source)
        if site.storage_id and site.storage_id == old_site.storage_id and site.is_peer_of(old_site):
            disks_id = source.disks_id
            copy_id = source.copy_id if DISK in (request.reusable or {}) else claim_id
    claim = Claim(
        id=claim_id,
        server_id=request.server_id,
        operation_id=operation.id,
        node_id=site.node_id,
        host_id=site.host_id,
        resources=resources,
        holder_id=request.server_id,
        disks_id=disks_id,
        copy_id=copy_id,
        created_at=state.now,
    )
    state.claims.append(claim)
    if migration := state.migration:
        migration.dest_host, migration.dest_node, migration.dest_address = site.host, site.node, site.address
