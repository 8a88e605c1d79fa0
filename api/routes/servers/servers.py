"""Showing, updating, deleting and restoring one server."""

import msgspec
import sqlalchemy as sa
from msgspec import UNSET

from wharfinger.api.call import Call
from wharfinger.api.routes.servers import dns_names, request_batching, server_view
from wharfinger.api.routing import Document, Route, Target, command_action, existing_server, server_action
from wharfinger.api.server_changes import edit, new_id, submit, with_locked_server
from wharfinger.api.validation import field_types
from wharfinger.api.validation.checks import Nullable, WordOr
from wharfinger.api.validation.schema import Field, Object, given_or, wrapped
from wharfinger.api.versions import since
from wharfinger.apidb.records.server import Server, VmState
from wharfinger.apidb.servers import commands
from wharfinger.common.http.errors import HttpError
from wharfinger.common.model import Image
from wharfinger.common.properties import AUTO_DISK_CONFIG


class Description(Object):
    """The fields that create, update and rebuild all accept, other than the name."""

    access_ipv4 = Field(WordOr([""], field_types.IPV4_ADDRESS), name="accessIPv4")
    access_ipv6 = Field(WordOr([""], field_types.IPV6_ADDRESS), name="accessIPv6")
    disk_config = Field(field_types.DISK_CONFIG, name="OS-DCF:diskConfig")
    description = Field(field_types.DESCRIPTION, since("2.19"), default=UNSET)
    hostname = Field(field_types.HOSTNAME, since("2.90")).changed("2.94", field_types.FQDN)

    def apply_to(self, server: Server) -> None:
        server.description = given_or(self.description, server.description)
        if self.access_ipv4 is not None:
            server.access_ipv4 = self.access_ipv4
        if self.access_ipv6 is not None:
            server.access_ipv6 = self.access_ipv6
        set_disk_config(server, self.disk_config)


class Update(Description):
    name = Field(field_types.NAME)
    pinned_availability_zone = Field(Nullable(field_types.NAME), since("2.104"), default=UNSET)


def _server_to_show(call: Call) -> Target:
    """By default only an admin sees `host_status`. Reading it together with the server saves a round trip."""
    with_service = server_view.WITH_HOST_STATUS.covers(call.version) and call.is_admin
    return existing_server(call.load_server(with_service=with_service))


def show(call: Call) -> Document:
    return {"server": server_view.DETAIL.one(call, call.server)}


def update(call: Call, body: Update) -> Document:
    def work(server: Server, connection: sa.Connection) -> None:
        zone = given_or(body.pinned_availability_zone, server.pinned_zone)
        _check_pin(server, zone)
        server.name, server.pinned_zone = body.name or server.name, zone
        body.apply_to(server)
        dns_names.set_hostname(call, connection, server, body.hostname)

    updated = edit(call, work)
    dns_names.rename_ports(call, updated)
    return {"server": server_view.UPDATED.one(call, updated)}


def check_disk_config(image: Image, disk_config: str | None) -> None:
    """For a create, rebuild or resize. As in Nova, an update may set either value."""
    (name,) = AUTO_DISK_CONFIG.keys
    if disk_config == "AUTO" and image.properties.get(name, "").strip().lower() == "disabled":
        raise HttpError(400, "OS-DCF:diskConfig cannot be AUTO, because the image has auto_disk_config=disabled.")


def has_auto_disk_config(image: Image, disk_config: str | None) -> bool:
    """For a create or rebuild: the image decides unless the request does."""
    return disk_config == "AUTO" if disk_config else bool(AUTO_DISK_CONFIG.of(image.properties))


def set_disk_config(server: Server, disk_config: str | None) -> None:
    if disk_config:
        server.boot = msgspec.structs.replace(server.boot, auto_disk_config=disk_config == "AUTO")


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
        submit(call, commands.Delete())


PATH = "/servers/{server_id}"
ROUTES = [
    Route("GET", PATH, show, rule="os_compute_api:servers:show", target=_server_to_show),
    Route("PUT", PATH, update, rule="os_compute_api:servers:update", body=wrapped("server", Update)),
    Route("DELETE", PATH, delete, rule="os_compute_api:servers:delete", status=204, rate_limited=False),
    server_action("forceDelete", force_delete, "os_compute_api:os-deferred-delete:force", rate_limited=False),
    command_action("restore", commands.Restore(), "os_compute_api:os-deferred-delete:restore"),
]
