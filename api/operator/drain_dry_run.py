"""A drain's dry run: its own plan, with the scheduler's proposals in place of moves. Nothing is written."""

from collections.abc import Mapping, Sequence

from wharfinger.api.call import Call
from wharfinger.api.operator.rpc import ask
from wharfinger.apidb.drain.drains import Departure, Drain, Progress, Way, new_departure
from wharfinger.apidb.drain.planning import KINDS, Occupancy, Occupant, Party
from wharfinger.apidb.hosts.nodes import Site, load_sites
from wharfinger.apidb.schema.records import VmState
from wharfinger.common.bus.interface import SCHEDULER
from wharfinger.common.model import resources_of
from wharfinger.common.protocol.messages import DryRun, HostRequest, Proposal, Proposals


def rehearse(call: Call, drain: Drain) -> list[Departure]:
    """Each server as the drain would leave it. One that is busy stays WAITING, since its future is not known."""
    down_time = call.settings.service_down_time
    occupancy = call.backend.database.snapshot(lambda connection: Occupancy(connection, drain, call.now, down_time))
    departures = {key: new_departure(drain, key, item.server.name) for key, item in occupancy.occupants.items()}
    while True:
        plan = occupancy.plan(departures)
        requests = tuple(_request(occupancy, party, key) for party in plan.parties for key in party.ways)
        answers = ask(call, SCHEDULER, DryRun(requests), Proposals).proposals if requests else ()
        proposals = {proposal.server_id: proposal for proposal in answers}
        if not _learn_refusals(plan.parties, proposals, departures):
            break

    for server_id, delay in plan.delays.items():
        departures[server_id].progress, departures[server_id].reason = delay
    sites = call.read(load_sites, {proposal.node_ids[0] for proposal in answers})
    for server_id, way in (move for party in plan.parties for move in party.ways.items()):
        departure, site = departures[server_id], sites[proposals[server_id].node_ids[0]]
        departure.progress, departure.way, departure.destination = Progress.MOVED, way, site.host
        departure.reason = f"{_cost(occupancy, occupancy.occupants[server_id], way, site)} {departure.failure}".strip()
    return list(departures.values())


def _learn_refusals(
    parties: Sequence[Party], proposals: Mapping[str, Proposal], departures: Mapping[str, Departure]
) -> bool:
    """Rule out each way that found no host. Returns whether there was any."""
    learnt = False
    for party in parties:
        refused = [proposals[server_id] for server_id in party.ways if not proposals[server_id].node_ids]
        for proposal in refused:
            departure, way = departures[proposal.server_id], party.ways[proposal.server_id]
            departure.failed_ways += (way,)
            departure.failure = f"Its {way.phrase} would fail: {proposal.reason} {proposal.details}".strip()
            learnt = True
        if 0 < len(refused) < len(party.ways):
            # Its other members took room that they will not use, so the answers after theirs are too gloomy.
            break
    return learnt


def _request(occupancy: Occupancy, party: Party, server_id: str) -> HostRequest:
    occupant = occupancy.occupants[server_id]
    server, home, purpose = occupant.server, occupant.home, KINDS[party.ways[server_id]].move
    assert home
    assert purpose
    source = occupancy.sites[home.node_id]
    return HostRequest(
        server_id=server.id,
        project_id=server.project_id,
        purpose=purpose,
        flavor=server.flavor,
        image=server.image,
        resources=resources_of(server.flavor, server.image),
        availability_zone=server.pinned_zone,
        has_volumes=bool(server.volumes),
        hints=server.boot.hints,
        group_id=server.group_id,
        cell=source.cell,
        source_node_id=source.node_id,
        source_host_id=source.host_id,
        source_hypervisor_type=source.hypervisor_type,
        storage_id=party.storage_for(server_id),
        occupied_nodes=tuple(occupant.uncleared_nodes),
        party=party.resources,
    )


def _cost(occupancy: Occupancy, occupant: Occupant, way: Way, destination: Site) -> str:
    """What the server's owner would notice."""
    assert occupant.home
    storage_id = occupancy.sites[occupant.home.node_id].storage_id
    keeps_disks = storage_id and storage_id == destination.storage_id
    if way is Way.REBUILD and occupant.server.has_data_on_host and not keeps_disks:
        return "Its local disks would be made anew, and what is on them lost."
    return "It would be restarted." if way is Way.COLD and occupant.server.vm_state is VmState.ACTIVE else ""
