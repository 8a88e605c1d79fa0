"""The dry run of a drain. It runs the real plan with the scheduler's proposals instead of moves. It writes nothing."""

from collections.abc import Mapping, Sequence

from wharfinger.api.call import Call
from wharfinger.api.operator.rpc import call_daemon
from wharfinger.apidb.drain.drains import Drain, DrainItem, MoveMethod, Progress, new_drain_item
from wharfinger.apidb.drain.planning import DrainPlanner, MoveGroup, ServerOnHost
from wharfinger.apidb.hosts.nodes import load_sites
from wharfinger.apidb.hosts.sites import Site
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers.request_spec import RequestSpec
from wharfinger.common.bus.interface import SCHEDULER
from wharfinger.common.protocol.messages import DryRun, HostRequest, Proposal, Proposals


def dry_run(call: Call, drain: Drain) -> list[DrainItem]:
    """The predicted result for each server. A busy server stays WAITING, since its next state is not known."""
    down_time = call.settings.service_down_time
    occupancy = call.backend.database.snapshot(lambda connection: DrainPlanner(connection, drain, call.now, down_time))
    departures = {key: new_drain_item(drain, key, item.server.name) for key, item in occupancy.servers.items()}
    while True:
        plan = occupancy.plan(departures)
        requests = tuple(_request(occupancy, party, key) for party in plan.move_groups for key in party.methods)
        answers = call_daemon(call, SCHEDULER, DryRun(requests), Proposals).proposals if requests else ()
        proposals = {proposal.server_id: proposal for proposal in answers}
        if not _rule_out_failed_methods(plan.move_groups, proposals, departures):
            break

    for server_id, delay in plan.delays.items():
        departures[server_id].progress, departures[server_id].reason = delay
    sites = call.read(load_sites, {proposal.node_ids[0] for proposal in answers})
    for server_id, way in (move for party in plan.move_groups for move in party.methods.items()):
        departure, site = departures[server_id], sites[proposals[server_id].node_ids[0]]
        departure.progress, departure.way, departure.destination = Progress.MOVED, way, site.host
        departure.reason = f"{_impact(occupancy, occupancy.servers[server_id], way, site)} {departure.failure}".strip()
    return list(departures.values())


def _rule_out_failed_methods(
    move_groups: Sequence[MoveGroup], proposals: Mapping[str, Proposal], departures: Mapping[str, DrainItem]
) -> bool:
    """Rule out each move method that found no host. Return whether any was ruled out."""
    ruled_out = False
    for party in move_groups:
        refused = [proposals[server_id] for server_id in party.methods if not proposals[server_id].node_ids]
        for proposal in refused:
            departure, way = departures[proposal.server_id], party.methods[proposal.server_id]
            departure.failed_ways += (way,)
            departure.failure = f"Its {way.phrase} would fail: {proposal.reason} {proposal.details}".strip()
            ruled_out = True
        if 0 < len(refused) < len(party.methods):
            # The rest of this batch took capacity that it will not use, so later proposals are too pessimistic.
            break
    return ruled_out


def _request(occupancy: DrainPlanner, party: MoveGroup, server_id: str) -> HostRequest:
    occupant = occupancy.servers[server_id]
    server, purpose = occupant.server, party.command_for(server_id).move
    assert occupant.current_claim
    assert purpose
    spec = RequestSpec(
        purpose=purpose,
        zone=server.pinned_zone,
        storage_id=party.storage_for(server_id),
        party=party.resources,
        cell_scope=party.cell_scope,
    )
    return spec.request(
        server, [occupant.current_claim, *occupant.releasing], occupancy.sites, has_volumes=bool(server.volumes)
    )


def _impact(occupancy: DrainPlanner, occupant: ServerOnHost, way: MoveMethod, destination: Site) -> str:
    """What the server's owner would notice."""
    assert occupant.current_claim
    storage_id = occupancy.sites[occupant.current_claim.node_id].storage_id
    keeps_disks = storage_id and storage_id == destination.storage_id
    if way is MoveMethod.REBUILD and occupant.server.has_data_on_host and not keeps_disks:
        return "Its local disks would be recreated, and their data lost."
    return "It would be restarted." if way is MoveMethod.COLD and occupant.server.vm_state is VmState.ACTIVE else ""
