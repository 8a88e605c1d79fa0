"""Resizing a server, and confirming or reverting a resize or a cold migration."""

import functools

import sqlalchemy as sa

from wharfinger.api import quotas
from wharfinger.api.call import Call
from wharfinger.api.routes.servers.host_check import HostCheck, cold_move_scope
from wharfinger.api.routes.servers.servers import check_disk_config, set_disk_config
from wharfinger.api.routing import server_action
from wharfinger.api.server_changes import new_id, with_locked_server
from wharfinger.api.server_inputs import authorize_root_disk, usable_flavor
from wharfinger.api.validation.field_types import DISK_CONFIG, flavor_reference
from wharfinger.api.validation.schema import Field, Object
from wharfinger.apidb.servers import commands
from wharfinger.apidb.servers.requests import LockedServer


class ResizeBody(Object):
    flavor_id = Field(flavor_reference, name="flavorRef", required=True)
    disk_config = Field(DISK_CONFIG, name="OS-DCF:diskConfig")


def resize(call: Call, body: ResizeBody) -> None:
    command = commands.Resize(flavor=usable_flavor(call, body.flavor_id), cell_scope=cold_move_scope(call))
    check_disk_config(call.server.image, body.disk_config)
    host_check = HostCheck.of_move(call, command)

    def work(locked: LockedServer, _: sa.Connection) -> None:
        set_disk_config(locked.server, body.disk_config)
        locked.accept(command, new_id())
        authorize_root_disk(call, locked.server.image, command.flavor)
        host_check.enforce(locked.server)

    with_locked_server(call, work, quota=quotas.of_owner(call))


def _send_signal(call: Call, signal: commands.SignalKind) -> None:
    with_locked_server(call, lambda locked, _: locked.request_signal(signal, new_id()))


RULE = "os_compute_api:servers"
ROUTES = [
    server_action("resize", resize, f"{RULE}:resize", ResizeBody),
    server_action(
        "confirmResize", functools.partial(_send_signal, signal=commands.CONFIRM), f"{RULE}:confirm_resize", status=204
    ),
    server_action("revertResize", functools.partial(_send_signal, signal=commands.REVERT), f"{RULE}:revert_resize"),
]
