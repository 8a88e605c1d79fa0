"""What a new server boots from, and the volumes that it starts with, checked with the user's token."""

import json
import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from wharfinger.api import field_types
from wharfinger.api.call import Call
from wharfinger.api.errors import not_found
from wharfinger.api.routes.servers import volume_reservation
from wharfinger.api.validation import (
    Choice,
    Field,
    Integer,
    Invalid,
    ListOf,
    Nullable,
    Object,
    Text,
    Unsupported,
    WordOr,
    anything,
    boolean,
)
from wharfinger.api.versions import between, since
from wharfinger.apidb.schema.records import VolumeRequest
from wharfinger.apidb.servers import devices
from wharfinger.clients.image import GLANCE_FIELDS, MAPPING, require_storable
from wharfinger.common.http.errors import HttpError
from wharfinger.common.model import LARGEST_AMOUNT, Flavor, Image

MAX_VOLUMES_PER_REQUEST = 256
# Cinder puts these among a volume's image properties.
NOT_PROPERTIES = GLANCE_FIELDS | {"image_id", "image_name", "signature_verified"}

Body = Mapping[str, Any]

_SIZE = WordOr([""], Nullable(Integer(1)))
_SOURCE = WordOr([""], Nullable(field_types.UUID))
_SHARED_FIELDS = (
    # Guests choose their own device names, so this only identifies the root disk in the legacy format.
    Field("device_name", Nullable(Text(1, 255, r"[\w./-]+", must="be a device's name, such as /dev/vdb"))),
    Field("volume_size", _SIZE),
    Field("delete_on_termination", Nullable(boolean)),
    Field("connection_info", Unsupported("a volume's own connection")),
    Field("no_device", Unsupported("leaving out an image's disk")),
    Field("virtual_name", Unsupported("a local disk that the flavor does not have")),
)
_DEVICE_FIELDS = (
    Field("source_type", Choice(("image", "volume", "snapshot", "blank")), required=True),
    Field("destination_type", Nullable(Choice(("local", "volume")))),
    Field("uuid", _SOURCE),
    Field("boot_index", WordOr([""], Nullable(Integer(-LARGEST_AMOUNT)))),
    Field("device_type", WordOr(["disk"], Unsupported("a volume that is not a disk"))),
    Field("disk_bus", WordOr(["virtio", "scsi"], Unsupported("a bus other than virtio and scsi"))),
    Field("guest_format", Unsupported("formatting a disk")),
    Field("volume_type", Nullable(field_types.TEXT), since("2.67")),
    Field("tag", field_types.TAG, between("2.32", "2.32")),
    Field("tag", field_types.TAG, since("2.42")),
    *(Field(name, _SOURCE) for name in ("volume_id", "snapshot_id", "image_id")),
    *_SHARED_FIELDS,
)
_OLD_DEVICE = Object(Field("volume_id", field_types.UUID), Field("snapshot_id", field_types.UUID), *_SHARED_FIELDS)
_IN_IMAGE = ListOf(Object(*_DEVICE_FIELDS, Field("tag", Nullable(field_types.TAG)), others=anything), 64)
FIELDS = (
    Field("imageRef", WordOr([""], field_types.UUID)),
    Field("block_device_mapping", ListOf(_OLD_DEVICE, 64)),
    Field("block_device_mapping_v2", ListOf(Object(*_DEVICE_FIELDS), 64)),
)


@dataclass(frozen=True)
class RequestedVolume:
    request: VolumeRequest
    # Either the ID of the user's existing volume, or the fields with which Cinder creates one.
    volume_id: str | None
    fields: Mapping[str, object] | None
    image: Image

    def reservation(self, server_id: str, position: int, until: float) -> volume_reservation.Reservation:
        attachment = devices.leased_volume(str(uuid.uuid4()), server_id, position, self.request, self.volume_id, until)
        return volume_reservation.Reservation(attachment, self.fields)


@dataclass(frozen=True)
class Disks:
    image: Image
    volumes: Sequence[RequestedVolume] = ()


def plan_disks(call: Call, body: Body, flavor: Flavor, count: int, zone: str | None) -> Disks:
    image_id: str = body.get("imageRef", "")
    entries = _volume_entries(body, image_id)
    root = next((entry for entry in entries if entry.get("boot_index") == 0), None)
    if root is None and not image_id:
        raise HttpError(400, "Missing imageRef attribute, and no block device has boot_index 0.")
    image = None
    if image_id and (root is None or (root["source_type"], _source_id(root)) != ("image", image_id)):
        # With a root volume, imageRef describes what the guest boots, instead of the volume's image metadata.
        image = call.call_shared(call.backend.images.get, image_id)
        entries = [*_entries_of_image(call, image), *entries]
    if image and not entries:
        return Disks(image)

    _check_together(entries, count)
    call.authorize("os_compute_api:servers:create:attach_volume")
    names = devices.free_device_names(flavor, ())
    requested = [
        _look_up(call, entry, devices.ROOT_DEVICE if entry.get("boot_index") == 0 else next(names), image, zone)
        for entry in sorted(entries, key=lambda entry: entry.get("boot_index") != 0)
    ]
    if image and requested[0].request.boot_index != 0:
        return Disks(image, requested)
    return Disks(_on_volume(image.properties, image.min_ram) if image else requested[0].image, requested)


def _volume_entries(body: Body, image_id: str) -> list[Body]:
    old, entries = body.get("block_device_mapping"), body.get("block_device_mapping_v2", [])
    if old and entries:
        raise _invalid("block_device_mapping and block_device_mapping_v2 cannot be used together")
    local = [entry for entry in entries if not _is_volume(entry)]
    for entry in local:
        # Clients repeat the image like this.
        if entry["source_type"] != "image":
            raise _invalid("the flavor alone gives a server its local disks")
        if entry.get("tag"):
            raise _invalid("this cloud does not support a tag on a local disk")
        if len(local) > 1 or entry.get("boot_index") != 0 or _source_id(entry) != image_id:
            raise _invalid("a local disk must be the imageRef, at boot_index 0")
    on_volumes = [entry for entry in entries if _is_volume(entry)] + [
        _from_legacy(item, image_id) for item in old or ()
    ]
    if local and any(entry.get("boot_index") == 0 for entry in on_volumes):
        raise _invalid("two devices have the same boot_index")
    return on_volumes


def _is_volume(entry: Body) -> bool:
    usual = "volume" if entry["source_type"] in ("volume", "snapshot") else "local"
    return bool((entry.get("destination_type") or usual) == "volume")


def _from_legacy(entry: Body, image_id: str) -> Body:
    if ("volume_id" in entry) == ("snapshot_id" in entry):
        raise _invalid("each device needs either a volume_id or a snapshot_id")
    is_root = not image_id and re.fullmatch(r"(/dev/)?(x?v|s|h)da1?", entry.get("device_name") or "")
    return {
        **entry,
        "source_type": "volume" if "volume_id" in entry else "snapshot",
        "boot_index": 0 if is_root else -1,
    }


def _entries_of_image(call: Call, image: Image) -> list[Body]:
    try:
        listed = _IN_IMAGE(json.loads(image.properties.get(MAPPING, "[]")), call.version)
    except (ValueError, RecursionError, Invalid):
        raise HttpError(400, f"The image's property {MAPPING} has devices that this cloud cannot create.") from None
    return [entry for entry in listed if _is_volume(entry)]


def _check_together(entries: Sequence[Body], count: int) -> None:
    order = sorted(index for entry in entries if (index := _boot_index(entry)) is not None)
    if len(set(order)) < len(order):
        raise _invalid("two devices have the same boot_index")
    brought = [_source_id(entry) for entry in entries if entry["source_type"] == "volume"]
    if len(set(brought)) < len(brought):
        raise _invalid("a volume is given twice")
    if brought and count > 1:
        raise HttpError(400, "Several servers cannot share one volume. Create them one by one.")
    if len(entries) * count > MAX_VOLUMES_PER_REQUEST:
        raise HttpError(400, f"One request can create at most {MAX_VOLUMES_PER_REQUEST} volumes.")


def _look_up(call: Call, entry: Body, device: str, image_ref: Image | None, zone: str | None) -> RequestedVolume:
    source, source_id, is_root = entry["source_type"], _source_id(entry), entry.get("boot_index") == 0
    request = VolumeRequest(
        device=device,
        boot_index=_boot_index(entry),
        bus=entry.get("disk_bus") or None,
        delete_on_termination=bool(entry.get("delete_on_termination")),
        tag=entry.get("tag"),
    )
    cinder, size = volume_reservation.client(call), entry.get("volume_size") or None
    if (source == "blank") == bool(source_id):
        raise _invalid("a blank volume has no uuid, and any other needs one")
    if source == "volume":
        volume = volume_reservation.attachable(call, source_id, call.project_id, zone, if_unknown=400)
        if is_root and not image_ref and volume.bootable.lower() != "true":
            raise HttpError(400, f"Block Device {volume.id} is not bootable.")
        return RequestedVolume(request, volume.id, None, _on_volume(volume.image_metadata))
    fields: dict[str, object] = {"size": size, "volume_type": entry.get("volume_type") or None}
    if required := volume_reservation.required_zone(call, zone):
        fields["availability_zone"] = required
    if source == "snapshot":
        if (snapshot := cinder.snapshot(source_id)) is None:
            raise not_found("Snapshot", source_id, 400)
        origin = cinder.volume(snapshot.volume_id) if is_root else None
        fields |= {"snapshot_id": snapshot.id, "size": size or snapshot.size}
        return RequestedVolume(request, None, fields, _on_volume(origin.image_metadata if origin else {}))
    if size is None:
        raise _invalid("a new volume needs a volume_size")
    if source == "blank":
        if is_root:
            raise _invalid("a blank volume cannot be booted from")
        return RequestedVolume(request, None, fields, _on_volume({}))
    image = call.backend.images.get(call.token, source_id)
    return RequestedVolume(request, None, fields | {"imageRef": image.id}, _on_volume(image.properties, image.min_ram))


def _on_volume(properties: Mapping[str, str], min_ram: int = 0) -> Image:
    given = properties.get("min_ram", "")
    kept = {key: value for key, value in properties.items() if key not in (*NOT_PROPERTIES, MAPPING)}
    min_ram = int(given) if re.fullmatch(r"[0-9]{1,9}", given) else min_ram
    return require_storable(Image(id="", min_ram=min_ram, properties=kept))


def _source_id(entry: Body) -> str:
    return str(entry.get("uuid") or entry.get(f"{entry['source_type']}_id") or "").lower()


def _boot_index(entry: Body) -> int | None:
    index = entry.get("boot_index")
    return index if isinstance(index, int) and index >= 0 else None


def _invalid(reason: str) -> HttpError:
    return HttpError(400, f"Block Device Mapping is Invalid: {reason}.")
