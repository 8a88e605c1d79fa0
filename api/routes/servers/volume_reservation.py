"""The first errand for each volume, which is taken with the user's token once the intent is committed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from wharfinger.api.call import Call
from wharfinger.api.errors import not_found
from wharfinger.apidb.schema.records import Attachment
from wharfinger.apidb.servers import devices
from wharfinger.clients.neighbour import Refused
from wharfinger.clients.volume import VolumeClient, VolumeRecord
from wharfinger.common.bus import interface
from wharfinger.common.errors import Unreachable
from wharfinger.common.http.errors import HttpError
from wharfinger.common.protocol.messages import Wake

SECONDS_PER_VOLUME = 1


@dataclass(frozen=True)
class FirstErrand:
    attachment: Attachment
    # What to ask the volume service for, if the volume is to be made.
    fields: Mapping[str, object] | None = None


def client(call: Call) -> VolumeClient:
    if not call.settings.volume_timeout:
        raise HttpError(400, "This cloud has no volume service.")
    return call.backend.volumes.as_user(call.token)


def attachable(call: Call, volume_id: str, project_id: str, zone: str | None, *, if_unknown: int) -> VolumeRecord:
    volume = client(call).volume(volume_id)
    if volume is None:
        raise not_found("Volume", volume_id, if_unknown)
    if volume.project_id not in (None, project_id):
        raise HttpError(400, f"Volume {volume.id} belongs to another project than the server.")
    if volume.encrypted:
        raise HttpError(400, f"Volume {volume.id} is encrypted, which this cloud does not support.")
    if volume.status != "available":
        sharing = " This cloud attaches a volume to one server at a time." if volume.multiattach else ""
        raise HttpError(400, f"Invalid volume: volume {volume.id} is {volume.status}, and must be available.{sharing}")
    if (required := required_zone(call, zone)) and volume.availability_zone != required:
        raise HttpError(400, f"Volume {volume.id} is in zone {volume.availability_zone}, and the server in {required}.")
    return volume


def required_zone(call: Call, server_zone: str | None) -> str | None:
    """The availability zone that the server's volumes must be in, if it matters."""
    if call.settings.cross_zone_volumes:
        return None
    if server_zone is None:
        raise HttpError(400, "Volumes must be in their server's availability zone here, so the server must have one.")
    return server_zone


def lease_end(call: Call, volumes: int) -> float:
    return call.backend.now() + 2 * call.settings.volume_timeout + SECONDS_PER_VOLUME * volumes


def take(call: Call, errands: Sequence[FirstErrand], give_up: Callable[[sa.Connection], None]) -> None:
    """Reserve or make each volume. If one fails, `give_up` is committed along with what was got, and it is raised."""
    cinder = client(call)
    got: dict[str, str | None] = {errand.attachment.id: None for errand in errands}
    failed = True
    try:
        for errand in errands:
            item = errand.attachment
            if call.backend.now() > (item.leased_until or 0) - call.settings.volume_timeout:
                raise Unreachable("The volume service is too slow.")
            # Without an answer, its lease is left to run out.
            del got[item.id]
            try:
                got[item.id] = _get(cinder, errand)
            except Refused:
                got[item.id] = None
                raise
        failed = False
    finally:
        _hand_over(call, errands, got, give_up if failed else None)


def _get(cinder: VolumeClient, errand: FirstErrand) -> str:
    item = errand.attachment
    if item.resource_id is None:
        return cinder.make_volume(item.id, errand.fields or {}).id
    cinder.link(item.resource_id, item.server_id)
    return item.resource_id


def _hand_over(
    call: Call,
    errands: Sequence[FirstErrand],
    got: Mapping[str, str | None],
    give_up: Callable[[sa.Connection], None] | None,
) -> None:
    server_ids = sorted({errand.attachment.server_id for errand in errands})

    def commit(connection: sa.Connection) -> None:
        devices.end_leases(connection, server_ids, got, call.backend.now())
        if give_up:
            give_up(connection)

    call.write(commit)
    call.backend.bus.cast(interface.CONDUCTOR, [Wake(server_id) for server_id in server_ids])
