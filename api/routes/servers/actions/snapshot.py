"""Snapshots and backups of a server. The operation is committed first, so that a crash leaves no empty image behind."""

import contextlib
import json
from collections.abc import Mapping

import sqlalchemy as sa

from wharfinger.api import quotas
from wharfinger.api.call import Call
from wharfinger.api.routes.servers import volume_reservation
from wharfinger.api.routing import Document, server_action
from wharfinger.api.server_changes import lock_server, new_id, wait_until, with_locked_server
from wharfinger.api.validation.checks import Integer, Invalid, Parsed
from wharfinger.api.validation.field_types import METADATA, NAME, TEXT
from wharfinger.api.validation.schema import Field, Object
from wharfinger.api.versions import since, until
from wharfinger.api.views import to_microsecond
from wharfinger.apidb.records.server import Server
from wharfinger.apidb.servers import commands
from wharfinger.apidb.servers.disk_limits import ROOT_DEVICE
from wharfinger.apidb.servers.queries import find_operation, find_server
from wharfinger.apidb.servers.refusals import NoSuchServer
from wharfinger.apidb.servers.requests import LockedServer
from wharfinger.clients.image import BACKUP_TIME, GLANCE_FIELDS, MAPPING, VIRTUAL_MAPPING
from wharfinger.common.bus import interface
from wharfinger.common.errors import Unreachable
from wharfinger.common.guest.disks import SWAP
from wharfinger.common.http.errors import HttpError
from wharfinger.common.model import LocalDisk
from wharfinger.common.protocol.messages import Wake

FREEZE_SECONDS = 60
# These properties describe the data of the server's image, and would be wrong for a snapshot.
NOT_INHERITED = (
    "backup_",
    "bittorrent",
    "cache_in_nova",
    "cinder_encryption_key_",
    "img_signature",
    "owner_specified.",
    MAPPING,
    VIRTUAL_MAPPING,
)


def _only_properties(metadata: dict[str, str]) -> dict[str, str]:
    for key in metadata:
        if key in GLANCE_FIELDS or key.startswith("os_glance"):
            raise Invalid("is reserved by the image service", key)
    return metadata


PROPERTIES = Parsed(METADATA, _only_properties)


class NewImage(Object):
    name = Field(NAME, required=True)
    metadata = Field(PROPERTIES)


class NewBackup(Object):
    name = Field(NAME, required=True)
    backup_type = Field(TEXT, required=True)
    rotation = Field(Integer(), required=True)
    metadata = Field(PROPERTIES)


def create_image(call: Call, body: NewImage) -> Document | None:
    if call.server.image.on_volume:
        call.authorize("os_compute_api:servers:create_image:allow_volume_backed")
    command = commands.Snapshot(image_id=new_id())
    begin_with_image(call, command, body.name, _properties(call, body.metadata))
    return _image_reply(call, command.image_id, call.bookmark("images", command.image_id)[0]["href"])


def create_backup(call: Call, body: NewBackup) -> Document | None:
    """A backup is a snapshot of which only the newest of each type are kept. A conductor deletes the older ones."""
    marks = {"image_type": "backup", "backup_type": body.backup_type, BACKUP_TIME: str(to_microsecond(call.now))}
    command = commands.Backup(image_id=new_id(), rotation=body.rotation)
    begin_with_image(call, command, body.name, {**_properties(call, body.metadata), **marks})
    return _image_reply(call, command.image_id, call.url(f"images/{command.image_id}") if body.rotation else None)


def _properties(call: Call, requested: Mapping[str, str] | None) -> Mapping[str, str]:
    """The image properties in the request. From 2.39 only the image service limits their number."""
    if requested and until("2.38").covers(call.version):
        quotas.check_metadata(call.read(quotas.of_caller(call)), requested)
    return requested or {}


def _image_reply(call: Call, image_id: str, location: str | None) -> Document | None:
    if since("2.45").covers(call.version):
        return {"image_id": image_id}
    if location:
        call.response.location = location
    return None


def begin_with_image(
    call: Call, command: commands.Snapshot | commands.Shelve, name: str, properties: Mapping[str, str]
) -> None:
    """Accept the command, and then create its image with the user's token."""
    operation_id, image_id = new_id(), command.image_id

    def accept(locked: LockedServer, _: sa.Connection) -> Server:
        locked.accept(command, operation_id)
        return locked.server

    server, made = with_locked_server(call, accept), False
    try:
        fields = {**_fields(call, server, properties), "id": image_id, "name": name}
        if commands.Snapshot.begins_with_freeze(server):
            _await_freeze(call)
        if server.image.on_volume:
            _create_volume_backed_image(call, server, fields, image_id, name)
        else:
            call.backend.images.create(call.token, fields)
        if fields["visibility"] == "shared":
            call.backend.images.add_member(call.token, image_id, server.project_id)
        made = True
    finally:
        _record_image_result(call, operation_id, made=made)


def _await_freeze(call: Call) -> None:
    """Wait until the guest is frozen. The request creates the snapshots itself, since that needs the user's token."""

    def is_frozen(connection: sa.Connection) -> bool:
        server = find_server(connection, call.server.id)
        # Read after the server: if the operation has not ended, the task state above belongs to it.
        operation = find_operation(connection, call.server.id, call.as_request().id)
        if not (server and operation) or operation.result:
            fault = operation and operation.fault
            raise HttpError(409, fault.message if fault else "The snapshot was interrupted.")
        return server.task_state == commands.Snapshot.frozen_task_state

    wait_until(lambda: call.read(is_frozen), FREEZE_SECONDS)
    if not call.read(is_frozen):
        raise HttpError(504, "The guest's file systems were not frozen in time.")


def _create_volume_backed_image(
    call: Call, server: Server, fields: Mapping[str, object], image_id: str, name: str
) -> None:
    """The image has no data. It names a snapshot of each volume, and each snapshot is tagged with its ID."""
    cinder, mapping, began = volume_reservation.client(call), [], call.backend.now()
    for volume in server.volumes:
        if call.backend.now() > began + call.settings.volume_timeout:
            raise Unreachable("The volume service is too slow.")
        snapshot = cinder.create_snapshot(image_id, volume.id, f"snapshot for {name}"[:255])
        source = {"source_type": "snapshot", "snapshot_id": snapshot.id, "volume_size": snapshot.size}
        boot_index = 0 if volume.device == ROOT_DEVICE else None
        place = {"device_name": volume.device, "boot_index": boot_index, "disk_bus": volume.bus, "tag": volume.tag}
        place |= {"device_type": volume.device_type} if volume.device_type else {}
        mapping.append(
            {**source, **place, "destination_type": "volume", "delete_on_termination": volume.delete_on_termination}
        )
    listed = json.dumps([*mapping, *map(_blank_entry, server.boot.local_disks)], separators=(",", ":"))
    volume_fields = {MAPPING: listed, "bdm_v2": "True", "root_device_name": ROOT_DEVICE, "min_disk": 0}
    call.backend.images.create(call.token, {**fields, **volume_fields})


def _blank_entry(disk: LocalDisk) -> dict[str, object]:
    """A server that boots from the image gets a disk like this one, without its data."""
    is_swap = disk.name == SWAP
    return {
        "source_type": "blank",
        "destination_type": "local",
        "volume_size": (disk.size_mb if is_swap else disk.size_mb // 1024) or None,
        "guest_format": SWAP if is_swap else disk.file_system,
        "disk_bus": disk.bus,
        "tag": disk.tag,
    }


def _fields(call: Call, server: Server, properties: Mapping[str, str]) -> dict[str, object]:
    image = server.image
    return {
        **{key: value for key, value in image.properties.items() if not key.startswith(NOT_INHERITED)},
        "base_image_ref": image.id,
        "image_type": "snapshot",
        "user_id": call.caller.user_id,
        **properties,
        # A conductor checks this to know that the image was created for this server.
        "instance_uuid": server.id,
        # The image belongs to the caller's project, and the server's project must be able to use it too.
        "visibility": "private" if server.project_id == call.project_id else "shared",
        "min_ram": image.min_ram,
        "min_disk": max(image.min_disk, server.flavor.root_gb),
        "disk_format": image.disk_format,
        "container_format": "bare",
    }


def _record_image_result(call: Call, operation_id: str, *, made: bool) -> None:
    """Record whether the image was created. The request is already accepted, so a later lock or delete is no error."""
    server_id = call.server.id
    with contextlib.suppress(NoSuchServer):
        call.write(
            lambda connection: lock_server(call, connection, server_id).signal_image_created(operation_id, made=made)
        )
        call.backend.bus.cast(interface.CONDUCTOR, [Wake(server_id)])


ROUTES = [
    server_action("createImage", create_image, "os_compute_api:servers:create_image", NewImage, lockable=False),
    server_action("createBackup", create_backup, "os_compute_api:os-create-backup", NewBackup, lockable=False),
]
