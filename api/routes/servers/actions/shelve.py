"""Shelving, offloading and unshelving a server."""

import functools

import sqlalchemy as sa
from msgspec import UNSET

from wharfinger.api.call import Call
from wharfinger.api.errors import not_found
from wharfinger.api.routes.servers.actions.snapshot import begin_with_image
from wharfinger.api.routing import server_action
from wharfinger.api.server_changes import begin_operation, new_id, with_locked_server
from wharfinger.api.validation.checks import IgnoredOutside, Nullable
from wharfinger.api.validation.field_types import NAME
from wharfinger.api.validation.schema import Field, Object, given_or
from wharfinger.api.versions import since, until
from wharfinger.apidb.hosts.zones import zone_exists, zone_of_node
from wharfinger.apidb.schema.records import VmState
from wharfinger.apidb.servers import kinds
from wharfinger.apidb.servers.requests import LockedServer, WrongState
from wharfinger.common.http.errors import HttpError

RULE = "os_compute_api:os-shelve"
SUFFIX = "-shelved"


class UnshelveBody(Object):
    availability_zone = Field(NAME, required=until("2.90"), default=UNSET).changed("2.91", Nullable(NAME))
    host = Field(NAME, since("2.91"))


UNSHELVE = IgnoredOutside(since("2.77"), Nullable(UnshelveBody))


def shelve(call: Call) -> None:
    if call.server.image.on_volume:
        begin_operation(call, kinds.SHELVE)
    else:
        begin_with_image(call, kinds.SHELVE, call.server.name[: 255 - len(SUFFIX)] + SUFFIX, {})


def unshelve(call: Call, body: UnshelveBody | None) -> None:
    host, new_zone = (body.host, body.availability_zone) if body else (None, UNSET)
    if host:
        call.authorize(f"{RULE}:unshelve_to_host")

    def work(locked: LockedServer, connection: sa.Connection) -> None:
        server = locked.server
        locked.check(kinds.UNSHELVE)
        zone = given_or(new_zone, server.pinned_zone)
        if host or new_zone is not UNSET:
            if server.vm_state is not VmState.SHELVED_OFFLOADED:
                raise WrongState("vm_state", f"{server.vm_state}: naming a zone or host needs it offloaded")
            _check_destination(call, connection, zone, host)
        locked.accept(kinds.UNSHELVE, new_id(), {"host": host, "repin": new_zone is not UNSET, "zone": zone})

    with_locked_server(call, work)


def _check_destination(call: Call, connection: sa.Connection, zone: str | None, host: str | None) -> None:
    default = call.settings.default_zone
    if zone and not zone_exists(connection, zone, default):
        raise HttpError(400, "The requested availability zone is not available")
    if host:
        hosts_zone = zone_of_node(connection, host, None, default)
        if hosts_zone is None:
            raise not_found("Compute host", host, 400)
        if zone not in (None, hosts_zone):
            raise HttpError(409, f'Host "{host}" is not in the availability zone "{zone}".')


ROUTES = [
    server_action("shelve", shelve, f"{RULE}:shelve"),
    server_action("shelveOffload", functools.partial(begin_operation, kind=kinds.OFFLOAD), f"{RULE}:shelve_offload"),
    server_action("unshelve", unshelve, f"{RULE}:unshelve", UNSHELVE),
]
