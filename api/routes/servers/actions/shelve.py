"""Shelving, offloading and unshelving a server."""

from msgspec import UNSET

from wharfinger.api.call import Call
from wharfinger.api.routes.servers import volume_reservation
from wharfinger.api.routes.servers.actions.snapshot import begin_with_image
from wharfinger.api.routing import command_action, server_action
from wharfinger.api.server_changes import new_id, submit
from wharfinger.api.validation.checks import IgnoredOutside, Nullable
from wharfinger.api.validation.field_types import NAME
from wharfinger.api.validation.schema import Field, Object, given_or
from wharfinger.api.versions import since, until
from wharfinger.apidb.servers import commands

RULE = "os_compute_api:os-shelve"
SUFFIX = "-shelved"


class UnshelveBody(Object):
    availability_zone = Field(NAME, required=until("2.90"), default=UNSET).changed("2.91", Nullable(NAME))
    host = Field(NAME, since("2.91"))


UNSHELVE = IgnoredOutside(since("2.77"), Nullable(UnshelveBody))


def shelve(call: Call) -> None:
    if call.server.image.on_volume:
        submit(call, commands.Shelve())
    else:
        begin_with_image(call, commands.Shelve(image_id=new_id()), call.server.name[: 255 - len(SUFFIX)] + SUFFIX, {})


def unshelve(call: Call, body: UnshelveBody | None) -> None:
    host, new_zone = (body.host, body.availability_zone) if body else (None, UNSET)
    if host:
        call.authorize(f"{RULE}:unshelve_to_host")
    if (zone := given_or(new_zone, None)) and not call.settings.cross_zone_volumes:
        for shown in call.server.volumes:
            if volume := volume_reservation.client(call).volume(shown.id):
                volume_reservation.require_same_zone(call, volume, zone)
    submit(call, commands.Unshelve(host=host, repin=new_zone is not UNSET, zone=zone))


ROUTES = [
    server_action("shelve", shelve, f"{RULE}:shelve"),
    command_action("shelveOffload", commands.Offload(), f"{RULE}:shelve_offload"),
    server_action("unshelve", unshelve, f"{RULE}:unshelve", UNSHELVE),
]
