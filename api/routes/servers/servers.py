"""Showing, updating, deleting and restoring one server."""

from collections.abc import Mapping
from typing import Any

import msgspec
import sqlalchemy as sa

from wharfinger.api import field_types, quotas, request_batching
from wharfinger.api.call import Call
from wharfinger.api.routes.servers import server_view
from wharfinger.api.routing import Document, Route, server_action
from wharfinger.api.server_changes import begin_operation, edit, new_id, with_locked_server
from wharfinger.api.validation import Field, Nullable, WordOr, wrapped
from wharfinger.api.versions import between, since
from wharfinger.apidb.schema.records import Server, VmState
from wharfinger.apidb.servers.kinds import DELETE, RESTORE
from wharfinger.apidb.servers.requests import LockedServer
from wharfinger.common.http.errors import HttpError

# Fields that create, update and rebuild all accept.
DESCRIPTIVE_FIELDS = (
    Field("accessIPv4", WordOr([""], field_types.IPV4_ADDRESS)),
    Field("accessIPv6", WordOr([""], field_types.IPV6_ADDRESS)),
    Field("OS-DCF:diskConfig", field_types.DISK_CONFIG),
    Field("description", field_types.DESCRIPTION, since("2.19")),
    Field("hostname", field_types.HOSTNAME, between("2.90", "2.93")),
    Field("hostname", field_types.FQDN, since("2.94")),
)
UPDATE = wrapped(
    "server",
    Field("name", field_types.NAME),
    *DESCRIPTIVE_FIELDS,
    Field("pinned_availability_zone", Nullable(field_types.NAME), since("2.104")),
)
ATTRIBUTES = {
    "name": "name",
    "description": "description",
    "hostname": "hostname",
    "metadata": "metadata",
    "accessIPv4": "access_ipv4",
    "accessIPv6": "access_ipv6",
    "pinned_availability_zone": "pinned_zone",
}


def show(call: Call) -> Document:
    return {"server": server_view.DETAIL.one(call, call.server)}


def update(call: Call) -> Document:
    body = call.body["server"]

    def work(server: Server, connection: sa.Connection) -> None:
        _check_pin(server, body.get("pinned_availability_zone", server.pinned_zone))
        apply_descriptive_fields(server, body)

    return {"server": server_view.UPDATED.one(call, edit(call, work))}


def apply_descriptive_fields(server: Server, body: Mapping[str, Any]) -> None:
    for field in body.keys() & ATTRIBUTES.keys():
        setattr(server, ATTRIBUTES[field], body[field])
    if "OS-DCF:diskConfig" in body:
        server.boot = msgspec.structs.replace(server.boot, auto_disk_config=body["OS-DCF:diskConfig"] == "AUTO")


def _check_pin(server: Server, zone: str | None) -> None:
    if zone != server.pinned_zone and (server.task_state or server.vm_state is VmState.RESIZED):
        raise HttpError(409, "A server's pinned availability zone cannot change while it has an operation under way.")
    if zone is not None and zone != (server.pinned_zone or server.zone):
        raise HttpError(409, "A server can be pinned only to the availability zone that it is in.")


def delete(call: Call) -> None:
    if call.settings.soft_delete:
        with_locked_server(call, lambda locked, _: locked.soft_delete(new_id()), "delete")
    else:
        force_delete(call)


def force_delete(call: Call) -> None:
    if not request_batching.delete_if_idle(call):
        begin_operation(call, DELETE)


def restore(call: Call) -> None:
    def work(locked: LockedServer, connection: sa.Connection) -> None:
        locked.check(RESTORE)
        flavor = locked.server.flavor
        quotas.take_more(
            call, connection, locked.server, {"instances": 1, "cores": flavor.vcpus, "ram": flavor.memory_mb}
        )
        locked.accept(RESTORE, new_id())

    with_locked_server(call, work)


PATH = "/servers/{server_id}"
ROUTES = [
    Route("GET", PATH, show, rule="os_compute_api:servers:show"),
    Route("PUT", PATH, update, rule="os_compute_api:servers:update", body=UPDATE),
    Route("DELETE", PATH, delete, rule="os_compute_api:servers:delete", status=204, rate_limited=False),
    server_action("forceDelete", force_delete, "os_compute_api:os-deferred-delete:force", rate_limited=False),
    server_action("restore", restore, "os_compute_api:os-deferred-delete:restore"),
]
