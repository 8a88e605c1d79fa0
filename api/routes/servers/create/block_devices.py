"""What a new server boots from, and the disks and volumes that it starts with, checked with the user's token."""

import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from wharfinger.api.call import Call
from wharfinger.api.errors import not_found
from wharfinger.api.routes.servers import volume_reservation
from wharfinger.api.routes.servers.create.local_disks import requested_disks
from wharfinger.api.validation.mappings import DiskFields, Entry, entries_of_image, invalid, merged
from wharfinger.apidb.records.attachment import VolumeRequest
from wharfinger.apidb.records.server import Boot
from wharfinger.apidb.servers import devices
from wharfinger.apidb.servers.disk_limits import ROOT_DEVICE, DiskCount
from wharfinger.clients.image import GLANCE_FIELDS, MAPPING, require_storable
from wharfinger.common.guest.disks import USB, local_disks
from wharfinger.common.guest.hardware import Requested
from wharfinger.common.http.errors import HttpError
from wharfinger.common.model import Flavor, Image, LocalDisk
from wharfinger.common.properties import USB_MODEL

MAX_VOLUMES_PER_REQUEST = 256
# Cinder puts these among a volume's image properties.
NOT_PROPERTIES = GLANCE_FIELDS | {"image_id", "image_name", "signature_verified"}


@dataclass(frozen=True)
class RequestedVolume:
    request: VolumeRequest
    # Either the ID of the user's existing volume, or the fields with which Cinder creates one.
    volume_id: str | None
    fields: Mapping[str, object] | None
    image: Image
    # The availability zone of the existing volume, or of the volume whose snapshot is copied.
    zone: str | None = None

    def reservation(self, server_id: str, position: int, until: float) -> volume_reservation.Reservation:
        attachment = devices.leased_volume(str(uuid.uuid4()), server_id, position, self.request, self.volume_id, until)
        fields = self.fields
        if fields and not fields.keys() & {"imageRef", "snapshot_id"}:
            fields = {**fields, "name": f"{server_id}-blank-vol"}
        return volume_reservation.Reservation(attachment, fields)


@dataclass(frozen=True)
class Disks:
    image: Image
    volumes: Sequence[RequestedVolume] = ()
    local: tuple[LocalDisk, ...] = ()

    def check_limits(self, call: Call, flavor: Flavor, boot: Boot) -> None:
        if 0 <= (limit := call.settings.max_local_disks) < len(local_disks(flavor, self.image, self.local)):
            raise invalid(f"a server can have at most {limit} local disks, including the flavor's")
        # Without these, a server has at most three disks and a config drive, which fit on any bus.
        if self.volumes or self.local or call.settings.max_disks >= 0:
            count = DiskCount.of(flavor, self.image, boot, [volume.request for volume in self.volumes])
            count.check_total(call.settings.max_disks)
            if problem := count.overfull_bus():
                raise HttpError(400, problem)
        on_usb = any(volume.request.bus == USB for volume in self.volumes)
        if on_usb and Requested(flavor, self.image).get(USB_MODEL) == "none":
            raise invalid("a volume is on the usb bus, and the flavor or the image asks for no USB controller")


def plan_disks(call: Call, body: DiskFields, flavor: Flavor, count: int) -> Disks:
    image, entries = _image_and_entries(call, body)
    if image and not entries:
        return Disks(image)

    _check_together(entries, count)
    local = requested_disks(call, [entry for entry in entries if not entry.is_volume], flavor, body.image_id)
    volumes = sorted((entry for entry in entries if entry.is_volume), key=lambda entry: entry.boot_index != 0)
    if volumes:
        call.authorize("os_compute_api:servers:create:attach_volume")
    names = devices.free_device_names(flavor, local, ())
    requested = [
        _look_up(call, entry, ROOT_DEVICE if entry.boot_index == 0 else next(names), image) for entry in volumes
    ]
    if image and not any(entry.is_root_volume for entry in volumes):
        return Disks(image, requested, local)
    return Disks(_on_volume(image.properties, image.min_ram) if image else requested[0].image, requested, local)


def _image_and_entries(call: Call, body: DiskFields) -> tuple[Image | None, list[Entry]]:
    """The image that describes the guest, unless its root volume does, and the request's and that image's entries."""
    image_id, entries = body.image_id, body.entries()
    root = next((entry for entry in entries if entry.is_root_volume), None)
    if root is None and not image_id:
        raise HttpError(400, "Missing imageRef attribute, and no block device has boot_index 0.")
    if not image_id or (root and (root.source_type, root.source_id) == ("image", image_id)):
        return None, merged((), entries)
    # With a root volume, imageRef describes what the guest boots, instead of the volume's image metadata.
    image = call.call_shared(call.backend.images.get, image_id)
    own = entries_of_image(image, call.version)
    if not any(entry.is_root_volume for entry in own):
        return image, merged(own, entries)
    # Clients add an entry for a local root disk to every request with an imageRef.
    entries = merged(
        own, [item for item in entries if item.is_volume or (item.source_id, item.boot_index) != (image_id, 0)]
    )
    if not any(entry.is_root_volume for entry in entries):
        raise invalid("the request replaces the image's root volume with a device that is not booted from")
    return image, entries


def _check_together(entries: Sequence[Entry], count: int) -> None:
    order = sorted(entry.boot_index for entry in entries if entry.boot_index is not None)
    if len(set(order)) < len(order):
        raise invalid("two devices have the same boot_index")
    brought = [entry.source_id for entry in entries if entry.source_type == "volume"]
    if len(set(brought)) < len(brought):
        raise invalid("a volume is given twice")
    if brought and count > 1:
        raise HttpError(400, "Several servers cannot share one volume. Create them one by one.")
    if sum(entry.is_volume for entry in entries) * count > MAX_VOLUMES_PER_REQUEST:
        raise HttpError(400, f"One request can create at most {MAX_VOLUMES_PER_REQUEST} volumes.")


def _look_up(call: Call, entry: Entry, device: str, image_ref: Image | None) -> RequestedVolume:
    source, source_id, is_root = entry.source_type, entry.source_id, entry.boot_index == 0
    request = VolumeRequest(
        device=device,
        boot_index=entry.boot_index,
        bus=entry.bus,
        device_type=entry.device_type,
        delete_on_termination=entry.delete_on_termination,
        tag=entry.tag,
    )
    cinder, size = volume_reservation.client(call), entry.size
    if (source == "blank") == bool(source_id):
        raise invalid("a blank volume has no uuid, and any other needs one")
    if source == "volume":
        if entry.volume_type:
            raise invalid("an existing volume cannot be given a volume_type")
        volume = volume_reservation.attachable(call, source_id, call.project_id, if_unknown=400)
        if is_root and not image_ref and volume.bootable.lower() != "true":
            raise HttpError(400, f"Block Device {volume.id} is not bootable.")
        request = replace(request, multiattach=volume.multiattach)
        return RequestedVolume(request, volume.id, None, _on_volume(volume.image_metadata), volume.availability_zone)
    fields: dict[str, object] = {"size": size, "volume_type": entry.volume_type}
    if source == "snapshot":
        if (snapshot := cinder.snapshot(source_id)) is None:
            raise not_found("Snapshot", source_id, 400)
        origin = cinder.volume(snapshot.volume_id) if is_root or not call.settings.cross_zone_volumes else None
        fields |= {"snapshot_id": snapshot.id, "size": size or snapshot.size}
        described = _on_volume(origin.image_metadata if origin and is_root else {})
        return RequestedVolume(request, None, fields, described, origin.availability_zone if origin else None)
    if size is None:
        raise invalid("a new volume needs a volume_size")
    if source == "blank":
        if is_root:
            raise invalid("a blank volume cannot be booted from")
        return RequestedVolume(request, None, fields, _on_volume({}))
    image = call.backend.images.get(call.token, source_id)
    return RequestedVolume(request, None, fields | {"imageRef": image.id}, _on_volume(image.properties, image.min_ram))


def _on_volume(properties: Mapping[str, str], min_ram: int = 0) -> Image:
    given = properties.get("min_ram", "")
    kept = {key: value for key, value in properties.items() if key not in (*NOT_PROPERTIES, MAPPING)}
    min_ram = int(given) if re.fullmatch(r"[0-9]{1,9}", given) else min_ram
    return require_storable(Image(id="", min_ram=min_ram, properties=kept))
