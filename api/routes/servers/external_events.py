"""Events from Neutron, Cinder and ironic. An event only triggers a check: the real state is read from its service."""

import functools
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence

import sqlalchemy as sa

from wharfinger.api.call import Call
from wharfinger.api.routing import Document, Route
from wharfinger.api.server_changes import lock_server
from wharfinger.api.validation import field_types
from wharfinger.api.validation.checks import Choice, ListOf
from wharfinger.api.validation.schema import Field, Object, wrapped
from wharfinger.apidb.schema.server_locks import lock_servers
from wharfinger.apidb.servers.devices import Devices
from wharfinger.apidb.servers.refusals import NoSuchDevice, NoSuchServer
from wharfinger.common.bus import interface
from wharfinger.common.db.rows import chunks
from wharfinger.common.protocol.messages import Wake

# Neutron sends all its queued events at once and never resends them, so only the body size limits a batch.
MAX_EVENTS = sys.maxsize
SERVERS_PER_COMMIT = 50
PORT_EVENTS = ("network-changed", "network-vif-plugged", "network-vif-deleted")

# In the order in which microversions added them.
_NAMES = (
    *PORT_EVENTS,
    "network-vif-unplugged",
    "volume-extended",
    "power-update",
    "accelerator-request-bound",
    "volume-reimaged",
)


class Event(Object):
    server_uuid = Field(field_types.UUID, required=True)
    name = (
        Field(Choice(_NAMES[:4]), required=True)
        .changed("2.51", Choice(_NAMES[:5]))
        .changed("2.76", Choice(_NAMES[:6]))
        .changed("2.82", Choice(_NAMES[:7]))
        .changed("2.93", Choice(_NAMES))
    )
    status = Field(Choice(("completed", "failed", "in-progress")), default="completed")
    tag = Field(field_types.TEXT)


EVENTS = wrapped("events", ListOf(Event, MAX_EVENTS, minimum=1))


def create(call: Call, events: list[Event]) -> Document:
    numbered: dict[str, dict[int, Event]] = defaultdict(dict)
    for number, event in enumerate(events):
        numbered[event.server_uuid][number] = event
    codes: dict[int, int] = {}
    for server_ids in chunks(sorted(numbered), SERVERS_PER_COMMIT):
        codes |= call.write(functools.partial(_record_all, call, server_ids, numbered))
        if woken := [key for key in server_ids if any(codes[number] == 200 for number in numbered[key])]:
            call.backend.bus.cast(interface.CONDUCTOR, [Wake(server_id) for server_id in woken])
    call.status = 200 if set(codes.values()) == {200} else 207
    answers = [
        {**event.as_dict(), "status": "completed" if codes[number] == 200 else "failed", "code": codes[number]}
        for number, event in enumerate(events)
    ]
    return {"events": answers}


def _record_all(
    call: Call, server_ids: Sequence[str], numbered: Mapping[str, Mapping[int, Event]], connection: sa.Connection
) -> dict[int, int]:
    """The status code of each event, by its number."""
    lock_servers(connection, server_ids)
    request = call.as_request()
    codes: dict[int, int] = {}
    for server_id in server_ids:
        try:
            server_devices = Devices(connection, lock_server(call, connection, server_id), request)
        except NoSuchServer:
            codes |= dict.fromkeys(numbered[server_id], 404)
        else:
            codes |= {number: _record(server_devices, event) for number, event in numbered[server_id].items()}
    return codes


def _record(server_devices: Devices, event: Event) -> int:
    name, tag = event.name, event.tag
    try:
        if name in PORT_EVENTS:
            server_devices.refresh_ports(tag, plugged=name == "network-vif-plugged" and event.status != "failed")
        elif name == "volume-extended" and tag:
            server_devices.extend(server_devices.volume(tag))
    except NoSuchDevice:
        return 422
    return 400 if name in ("volume-extended", "power-update", "accelerator-request-bound") and not tag else 200


RULE = "os_compute_api:os-server-external-events:create"
ROUTES = [Route("POST", "/os-server-external-events", create, rule=RULE, body=EVENTS)]
