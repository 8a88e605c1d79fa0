"""What a new server boots from, and the volumes that it starts with, checked with the user's token."""

import json
import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from wharfinger.api.call import Call
from wharfinger.api.errors import not_found
from wharfinger.api.routes.servers import volume_reservation
from wharfinger.api.validation import field_types
from wharfinger.api.validation.checks import (
    Choice,
    Integer,
    Invalid,
    ListOf,
    Nullable,
    Text,
    Unsupported,
    WordOr,
    anything,
    boolean,
)
from wharfinger.api.validation.schema import Field, Object
from wharfinger.api.versions import between, since
from wharfinger.apidb.schema.records import VolumeRequest
from wharfinger.apidb.servers import devices
from wharfinger.clients.image import GLANCE_FIELDS, MAPPING, require_storable
from wharfinger.common.http.errors import HttpError
from wharfinger.common.model import LARGEST_AMOUNT, Flavor, Image

MAX_VOLUMES_PER_REQUEST = 256
# Cinder puts these among a volume's image properties.
NOT_PROPERTIES = GLANCE_FIELDS | {"image_id", "image_name", "signature_verified"}

_SOURCE = WordOr([""], Nullable(field_types.UUID))


class Entry(NamedTuple):
    """A block device of a request or an image, in either format."""

    source_type: str
    # Empty for a blank device.
    source_id: str
    is_volume: bool
    # None for a device that is not booted from.
    boot_index: int | None
    size: int | None
    delete_on_termination: bool
    bus: str | None = None
    volume_type: str | None = None
    tag: str | None = None


class _SharedFields(Object):
    # Guests choose their own device names, so this only identifies the root disk in the legacy format.
    device_name = Field(Nullable(Text(1, 255, r"[\w./-]+", must="be a device's name, such as /dev/vdb")))
    volume_size = Field(WordOr([""], Nullable(Integer(1))))
    delete_on_termination = Field(Nullable(boolean))
    connection_info = Field(Unsupported("a volume's own connection"))
    no_device = Field(Unsupported("leaving out an image's disk"))
    virtual_name = Field(Unsupported("a local disk that the flavor does not have"))

    def _entry(self, source_type: str, source_id: str | None, boot_index: int | None) -> Entry:
        size = self.volume_size if isinstance(self.volume_size, int) else None
        return Entry(source_type, source_id or "", True, boot_index, size, bool(self.delete_on_termination))


class _LegacyDevice(_SharedFields):
    volume_id = Field(field_types.UUID)
    snapshot_id = Field(field_types.UUID)

    def entry(self, image_id: str) -> Entry:
        if bool(self.volume_id) == bool(self.snapshot_id):
            raise _invalid("each device needs either a volume_id or a snapshot_id")
        is_root = not image_id and re.fullmatch(r"(/dev/)?(x?v|s|h)da1?", self.device_name or "")
        source_type = "volume" if self.volume_id else "snapshot"
        return self._entry(source_type, self.volume_id or self.snapshot_id, 0 if is_root else None)


class _Device(_SharedFields):
    source_type = Field(Choice(("image", "volume", "snapshot", "blank")), required=True)
    destination_type = Field(Nullable(Choice(("local", "volume"))))
    uuid = Field(_SOURCE)
    boot_index = Field(WordOr([""], Nullable(Integer(-LARGEST_AMOUNT))))
    device_type = Field(WordOr(["disk"], Unsupported("a volume that is not a disk")))
    disk_bus = Field(WordOr(["virtio", "scsi"], Unsupported("a bus other than virtio and scsi")))
    guest_format = Field(Unsupported("formatting a disk"))
    volume_type = Field(Nullable(field_types.TEXT), since("2.67"))
    tag = Field(field_types.TAG, between("2.32", "2.32"), since("2.42"))
    volume_id = Field(_SOURCE)
    snapshot_id = Field(_SOURCE)
    image_id = Field(_SOURCE)

    def entry(self) -> Entry:
        source, index = self.source_type, self.boot_index
        named = {"volume": self.volume_id, "snapshot": self.snapshot_id, "image": self.image_id}.get(source)
        usual = "volume" if source in ("volume", "snapshot") else "local"
        entry = self._entry(source, self.uuid or named, index if isinstance(index, int) and index >= 0 else None)
        return entry._replace(
            is_volume=(self.destination_type or usual) == "volume",
            bus=self.disk_bus,
            volume_type=self.volume_type or None,
            tag=self.tag,
        )


class _DeviceOfImage(_Device, others=anything):
    tag = Field(Nullable(field_types.TAG))


class DiskFields(Object):
    image_id = Field(WordOr([""], field_types.UUID), name="imageRef", default="")
    block_device_mapping = Field(ListOf(_LegacyDevice, 64))
    block_device_mapping_v2 = Field(ListOf(_Device, 64))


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


def plan_disks(call: Call, body: DiskFields, flavor: Flavor, count: int, zone: str | None) -> Disks:
    image_id, entries = body.image_id, _volume_entries(body)
    root = next((entry for entry in entries if entry.boot_index == 0), None)
    if root is None and not image_id:
        raise HttpError(400, "Missing imageRef attribute, and no block device has boot_index 0.")
    image = None
    if image_id and (root is None or (root.source_type, root.source_id) != ("image", image_id)):
        # With a root volume, imageRef describes what the guest boots, instead of the volume's image metadata.
        image = call.call_shared(call.backend.images.get, image_id)
        entries = [*_entries_of_image(call, image), *entries]
    if image and not entries:
        return Disks(image)

    _check_together(entries, count)
    call.authorize("os_compute_api:servers:create:attach_volume")
    names = devices.free_device_names(flavor, ())
    requested = [
        _look_up(call, entry, devices.ROOT_DEVICE if entry.boot_index == 0 else next(names), image, zone)
        for entry in sorted(entries, key=lambda entry: entry.boot_index != 0)
    ]
    if image and requested[0].request.boot_index != 0:
        return Disks(image, requested)
    return Disks(_on_volume(image.properties, image.min_ram) if image else requested[0].image, requested)


def _volume_entries(body: DiskFields) -> list[Entry]:
    image_id, old = body.image_id, body.block_device_mapping
    entries = [device.entry() for device in body.block_device_mapping_v2 or ()]
    if old and entries:
        raise _invalid("block_device_mapping and block_device_mapping_v2 cannot be used together")
    local = [entry for entry in entries if not entry.is_volume]
    for entry in local:
        # Clients repeat the image like this.
        if entry.source_type != "image":
            raise _invalid("the flavor alone gives a server its local disks")
        if entry.tag:
            raise _invalid("this cloud does not support a tag on a local disk")
        if len(local) > 1 or entry.boot_index != 0 or entry.source_id != image_id:
            raise _invalid("a local disk must be the imageRef, at boot_index 0")
    on_volumes = [entry for entry in entries if entry.is_volume] + [item.entry(image_id) for item in old or ()]
    if local and any(entry.boot_index == 0 for entry in on_volumes):
        raise _invalid("two devices have the same boot_index")
    return on_volumes


def _entries_of_image(call: Call, image: Image) -> list[Entry]:
    try:
        listed = ListOf(_DeviceOfImage, 64)(json.loads(image.properties.get(MAPPING, "[]")), call.version)
    except (ValueError, RecursionError, Invalid):
        raise HttpError(400, f"The image's property {MAPPING} has devices that this cloud cannot create.") from None
    return [entry for entry in map(_Device.entry, listed) if entry.is_volume]


def _check_together(entries: Sequence[Entry], count: int) -> None:
    order = sorted(entry.boot_index for entry in entries if entry.boot_index is not None)
    if len(set(order)) < len(order):
        raise _invalid("two devices have the same boot_index")
    brought = [entry.source_id for entry in entries if entry.source_type == "volume"]
    if len(set(brought)) < len(brought):
        raise _invalid("a volume is given twice")
    if brought and count > 1:
        raise HttpError(400, "Several servers cannot share one volume. Create them one by one.")
    if len(entries) * count > MAX_VOLUMES_PER_REQUEST:
        raise HttpError(400, f"One request can create at most {MAX_VOLUMES_PER_REQUEST} volumes.")


def _look_up(call: Call, entry: Entry, device: str, image_ref: Image | None, zone: str | None) -> RequestedVolume:
    source, source_id, is_root = entry.source_type, entry.source_id, entry.boot_index == 0
    request = VolumeRequest(
        device=device,
        boot_index=entry.boot_index,
        bus=entry.bus,
        delete_on_termination=entry.delete_on_termination,
        tag=entry.tag,
    )
    cinder, size = volume_reservation.client(call), entry.size
    if (source == "blank") == bool(source_id):
        raise _invalid("a blank volume has no uuid, and any other needs one")
    if source == "volume":
        volume = volume_reservation.attachable(call, source_id, call.project_id, zone, if_unknown=400)
        if is_root and not image_ref and volume.bootable.lower() != "true":
            raise HttpError(400, f"Block Device {volume.id} is not bootable.")
        return RequestedVolume(request, volume.id, None, _on_volume(volume.image_metadata))
    fields: dict[str, object] = {"size": size, "volume_type": entry.volume_type}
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


def _invalid(reason: str) -> HttpError:
    return HttpError(400, f"Block Device Mapping is Invalid: {reason}.")
