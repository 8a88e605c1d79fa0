"""Reserving or creating volumes in Cinder with the user's token, after the request is committed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from wharfinger.api.call import Call
from wharfinger.api.errors import not_found
from wharfinger.api.versions import until
from wharfinger.apidb.records.attachment import VolumeAttachment
from wharfinger.apidb.servers import devices
from wharfinger.clients.neighbour import Refused
from wharfinger.clients.volume import VolumeClient, VolumeRecord
from wharfinger.common.bus import interface
from wharfinger.common.errors import Unreachable
from wharfinger.common.http.errors import HttpError
from wharfinger.common.protocol.messages import Wake

SECONDS_PER_VOLUME = 1
# When Cinder ends such work, it restores the volume's earlier status, even if the attachments have changed meanwhile.
BUSY = ("backing-up", "restoring-backup", "uploading", "retyping", "extending", "maintenance")


@dataclass(frozen=True)
class Reservation:
    """One volume to reserve, or to create, for an attachment."""

    attachment: VolumeAttachment
    # What to ask the volume service for, if the volume is to be made.
    fields: Mapping[str, object] | None = None


def client(call: Call) -> VolumeClient:
    if not call.settings.volume_timeout:
        raise HttpError(400, "This cloud has no volume service.")
    return call.backend.volumes.as_user(call.token)


def attachable(call: Call, volume_id: str, project_id: str, *, if_unknown: int) -> VolumeRecord:
    volume = client(call).volume(volume_id)
    if volume is None:
        raise not_found("Volume", volume_id, if_unknown)
    if volume.project_id not in (None, project_id):
        raise HttpError(400, f"Volume {volume.id} belongs to another project than the server.")
    if volume.encrypted:
        raise HttpError(400, f"Volume {volume.id} is encrypted, which this cloud does not support.")
    allowed = ("available", "in-use") if volume.multiattach else ("available",)
    if volume.status not in allowed:
        raise HttpError(
            400, f"Invalid volume: volume {volume.id} is {volume.status}, and must be {' or '.join(allowed)}."
        )
    if volume.status == "in-use" and until("2.59").covers(call.version):
        raise HttpError(400, f"Volume {volume.id} is in use. Multiattach needs microversion 2.60 or later.")
    return volume


def require_same_zone(call: Call, volume: VolumeRecord, server_zone: str | None) -> None:
    if not call.settings.cross_zone_volumes and volume.availability_zone != server_zone:
        where = f"zone {volume.availability_zone}, and the server in {server_zone or 'none'}"
        raise HttpError(400, f"Invalid volume: volume {volume.id} is in {where}.")


def require_idle(volume: VolumeRecord | None) -> None:
    if volume and volume.status in BUSY:
        raise HttpError(400, f"Invalid volume: volume {volume.id} is {volume.status}, and must be in-use.")


def lease_end(call: Call, volumes: int) -> float:
    return call.backend.now() + 2 * call.settings.volume_timeout + SECONDS_PER_VOLUME * volumes


def reserve_all(call: Call, reservations: Sequence[Reservation], give_up: Callable[[sa.Connection], None]) -> None:
    """Reserve or create each volume. On failure, commit `give_up` with the results so far, and raise the error."""
    cinder = client(call)
    volume_ids: dict[str, str | None] = {reservation.attachment.id: None for reservation in reservations}
    failed = True
    try:
        for reservation in reservations:
            item = reservation.attachment
            if call.backend.now() > (item.leased_until or 0) - call.settings.volume_timeout:
                raise Unreachable("The volume service is too slow.")
            # If Cinder does not answer, the result is unknown, so the lease is left to expire.
            del volume_ids[item.id]
            try:
                volume_ids[item.id] = _reserve(cinder, reservation)
            except Refused:
                volume_ids[item.id] = None
                raise
        failed = False
    finally:
        _end_leases(call, reservations, volume_ids, give_up if failed else None)


def _reserve(cinder: VolumeClient, reservation: Reservation) -> str:
    item = reservation.attachment
    if item.resource_id is None:
        return cinder.create_volume(item.id, reservation.fields or {}).id
    cinder.create_attachment(item.resource_id, item.server_id)
    return item.resource_id


def _end_leases(
    call: Call,
    reservations: Sequence[Reservation],
    volume_ids: Mapping[str, str | None],
    give_up: Callable[[sa.Connection], None] | None,
) -> None:
    server_ids = sorted({reservation.attachment.server_id for reservation in reservations})

    def commit(connection: sa.Connection) -> None:
        devices.end_leases(connection, server_ids, volume_ids, call.backend.now())
        if give_up:
            give_up(connection)

    call.write(commit)
    call.backend.bus.cast(interface.CONDUCTOR, [Wake(server_id) for server_id in server_ids])
