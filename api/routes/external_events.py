"""News from Neutron, Cinder and ironic. An event is only a hint to look: what is so is then read from its service."""

import functools
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from wharfinger.api import kinds
from wharfinger.api.call import Call
from wharfinger.api.routing import Document, Route
from wharfinger.api.validation import Choice, Field, ListOf, Object
from wharfinger.api.versions import between, since, until
from wharfinger.apidb.devices import Devices, NoSuchDevice
from wharfinger.apidb.requests import Desk, NoSuchServer
from wharfinger.common import bus
from wharfinger.common.http.errors import HttpError
from wharfinger.common.messages import Wake

MOST_EVENTS = 1000
ABOUT_PORTS = ("network-changed", "network-vif-plugged", "network-vif-deleted")

# In the order in which microversions added them.
_NAMES = (
    *ABOUT_PORTS,
    "network-vif-unplugged",
    "volume-extended",
    "power-update",
    "accelerator-request-bound",
    "volume-reimaged",
)
_EVENT = Object(
    Field("server_uuid", kinds.UUID, required=True),
    Field("name", Choice(_NAMES[:4]), until("2.50"), required=True),
    Field("name", Choice(_NAMES[:5]), between("2.51", "2.75"), required=True),
    Field("name", Choice(_NAMES[:6]), between("2.76", "2.81"), required=True),
    Field("name", Choice(_NAMES[:7]), between("2.82", "2.92"), required=True),
    Field("name", Choice(_NAMES), since("2.93"), required=True),
    Field("status", Choice(("completed", "failed", "in-progress"))),
    Field("tag", kinds.TEXT),
)
EVENTS = Object(Field("events", ListOf(_EVENT, MOST_EVENTS, least=1), required=True))


def create(call: Call) -> Document:
    events = call.body["events"]
    codes = [call.write(functools.partial(_heed, call, event)) for event in events]
    if set(codes) == {404}:
        raise HttpError(404, "No instances found for any event")
    woken = {event["server_uuid"] for event, code in zip(events, codes, strict=True) if code == 200}
    call.backend.bus.cast(bus.CONDUCTOR, [Wake(server_id) for server_id in sorted(woken)])
    call.status = 200 if set(codes) == {200} else 207
    answers = [
        {"status": "completed", **event, "code": code} | ({} if code == 200 else {"status": "failed"})
        for event, code in zip(events, codes, strict=True)
    ]
    return {"events": answers}


def _heed(call: Call, event: Mapping[str, Any], connection: sa.Connection) -> int:
    request, name, tag = call.as_request(), event["name"], event.get("tag")
    try:
        books = Devices(connection, Desk(connection, event["server_uuid"], request), request)
        if name in ABOUT_PORTS:
            books.refresh_ports(tag)
        elif name == "volume-extended" and tag:
            books.extend(books.find(tag, port=False))
    except NoSuchServer:
        return 404
    except NoSuchDevice:
        return 422
    return 400 if name in ("volume-extended", "power-update") and not tag else 200


RULE = "os_compute_api:os-server-external-events:create"
ROUTES = [Route("POST", "/os-server-external-events", create, rule=RULE, body=EVENTS)]
