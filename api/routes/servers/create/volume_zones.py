"""With `[cinder] cross_az_attach = false`, a new server and all its volumes are in one availability zone."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from wharfinger.api import server_inputs
from wharfinger.api.call import Call
from wharfinger.api.routes.servers import host_check
from wharfinger.api.routes.servers.create.block_devices import Disks
from wharfinger.api.routes.servers.create.destination import Destination
from wharfinger.apidb.hosts.nodes import load_sites
from wharfinger.apidb.hosts.zones import zone_exists
from wharfinger.apidb.records.server import Boot
from wharfinger.apidb.servers.request_spec import RequestSpec
from wharfinger.common.errors import Unreachable
from wharfinger.common.http.errors import HttpError
from wharfinger.common.model import Flavor
from wharfinger.common.protocol.messages import Purpose


def in_one_zone(
    call: Call, destination: Destination, disks: Disks, flavor: Flavor, hints: Mapping[str, Any]
) -> tuple[Destination, Disks]:
    """Pin the server to a zone, and have its new volumes created there."""
    if call.settings.cross_zone_volumes or not disks.volumes:
        return destination, disks
    zone = _zone_of_volumes(call, destination, disks) or _zone_with_room(call, destination, disks, flavor, hints)
    volumes = [
        dataclasses.replace(volume, fields=volume.fields and {**volume.fields, "availability_zone": zone})
        for volume in disks.volumes
    ]
    return destination._replace(zone=zone), dataclasses.replace(disks, volumes=volumes)


def _zone_of_volumes(call: Call, destination: Destination, disks: Disks) -> str | None:
    """The zone that the request names, or else that of its volumes, or else that of its snapshots."""
    zones = sorted({volume.zone for volume in disks.volumes if volume.volume_id and volume.zone})
    if len(zones) > 1:
        raise HttpError(400, f"The volumes are in different availability zones: {', '.join(zones)}.")
    if destination.zone:
        if zones and zones != [destination.zone]:
            raise HttpError(400, f"The volumes are in zone {zones[0]}, and the server in {destination.zone}.")
        return destination.zone
    zone = next(iter(zones), None) or next((volume.zone for volume in disks.volumes if volume.zone), None)
    if zone and not call.read(zone_exists, zone, call.settings.default_zone):
        raise HttpError(400, f"The volumes must be in zone {zone}, which has no available host.")
    return zone


def _zone_with_room(
    call: Call, destination: Destination, disks: Disks, flavor: Flavor, hints: Mapping[str, Any]
) -> str:
    """The zone of the best host. Volumes are created with the user's token, so the build cannot choose it later."""
    server = server_inputs.imagined_server(call, flavor, disks.image)
    server.boot, server.group_id = Boot(hints=dict(hints), local_disks=disks.local), hints.get("group")
    spec = RequestSpec(
        purpose=Purpose.BUILD, zone=None, host=destination.host, node=destination.node, forced=destination.forced
    )
    proposal = host_check.propose(call, spec.request(server, has_volumes=True))
    if proposal and not (proposal.node_ids or proposal.worth_waiting):
        raise host_check.no_valid_host(call, proposal.reason, proposal.details)
    for site in call.read(load_sites, proposal.node_ids[:1]).values() if proposal and proposal.node_ids else ():
        return site.zone or call.settings.default_zone
    raise Unreachable("The scheduler cannot choose the zone of a new server's volumes now.")
