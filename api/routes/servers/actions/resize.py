"""Resizing a server, and confirming or reverting a resize or a cold migration."""

import functools

import msgspec
import sqlalchemy as sa

from wharfinger.api import quotas
from wharfinger.api.call import Call
from wharfinger.api.lookups import check_fit, usable_flavor
from wharfinger.api.routes.servers.actions.migrate import require_host_not_down
from wharfinger.api.routes.servers.servers import set_disk_config
from wharfinger.api.routing import server_action
from wharfinger.api.server_changes import new_id, with_locked_server
from wharfinger.api.validation.field_types import DISK_CONFIG, flavor_reference
from wharfinger.api.validation.schema import Field, Object
from wharfinger.apidb.servers import kinds
from wharfinger.apidb.servers.requests import LockedServer
from wharfinger.common.http.errors import HttpError
from wharfinger.common.model import Flavor, Image


class ResizeBody(Object):
    flavor_id = Field(flavor_reference, name="flavorRef", required=True)
    disk_config = Field(DISK_CONFIG, name="OS-DCF:diskConfig")


def resize(call: Call, body: ResizeBody) -> None:
    flavor = usable_flavor(call, body.flavor_id)

    def work(locked: LockedServer, connection: sa.Connection) -> None:
        server, old = locked.server, locked.server.flavor
        locked.check(kinds.RESIZE)
        require_host_not_down(call, connection, server, 409)
        _check_change(old, flavor, server.image)
        check_fit(call, server.image, flavor)
        growth = {"cores": flavor.vcpus - old.vcpus, "ram": flavor.memory_mb - old.memory_mb}
        quotas.take_more(call, connection, server, growth)
        set_disk_config(server, body.disk_config)
        locked.accept(kinds.RESIZE, new_id(), {"flavor": flavor})

    with_locked_server(call, work)


def _check_change(old: Flavor, new: Flavor, image: Image) -> None:
    # A flavor that was deleted and made again with other sizes is a new one, even under the same ID.
    if msgspec.structs.replace(old, extra_specs=new.extra_specs) == new:
        raise HttpError(400, "When resizing, instances must change flavor!")
    for disk, before, after in (("root", old.root_gb, new.root_gb), ("ephemeral", old.ephemeral_gb, new.ephemeral_gb)):
        if after < before and not (disk == "root" and image.on_volume):
            raise HttpError(
                400, f"A disk cannot be made smaller: the {disk} disk has {before} GiB, the flavor {after}."
            )


def _send_signal(call: Call, signal: kinds.SignalKind) -> None:
    with_locked_server(call, lambda locked, _: locked.request_signal(signal, new_id()))


RULE = "os_compute_api:servers"
ROUTES = [
    server_action("resize", resize, f"{RULE}:resize", ResizeBody),
    server_action(
        "confirmResize", functools.partial(_send_signal, signal=kinds.CONFIRM), f"{RULE}:confirm_resize", status=204
    ),
    server_action("revertResize", functools.partial(_send_signal, signal=kinds.REVERT), f"{RULE}:revert_resize"),
]
