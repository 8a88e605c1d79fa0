"""Block device mappings, in each of the formats that a request or an image can have."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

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
from wharfinger.clients.image import MAPPING, VIRTUAL_MAPPING
from wharfinger.common.guest.disks import (
    CDROM,
    HOT_BUSES,
    LUN,
    MAX_EPHEMERAL_DISKS,
    MAX_VOLUMES,
    SCSI,
    SWAP,
    VIRTIO,
    VOLUME_BUSES,
)
from wharfinger.common.http.errors import HttpError
from wharfinger.common.http.microversion import Version
from wharfinger.common.model import LARGEST_AMOUNT, Image

T = TypeVar("T", bound=Object)

# A snapshot lists every disk of its server, with the root and swap.
MAX_IMAGE_ENTRIES = MAX_VOLUMES + MAX_EPHEMERAL_DISKS + 2
_SOURCE = WordOr([""], Nullable(field_types.UUID))
_DEVICE_NAME = Nullable(Text(1, 255, r"[\w./-]+", must="be a device's name, such as /dev/vdb"))
_OPTIONAL_TEXT = Nullable(field_types.TEXT)
# An entry with this source only leaves out the image's entry of the same name.
NO_DEVICE = "none"


class Entry(NamedTuple):
    """A block device of a request or an image, in any format."""

    source_type: str
    # Empty for a blank device.
    source_id: str = ""
    is_volume: bool = False
    # Guests choose their own device names. This only matches a request's entry with an image's.
    name: str = ""
    # None for a device that is not booted from.
    boot_index: int | None = None
    # In MiB for swap, and otherwise in GiB.
    size: int | None = None
    delete_on_termination: bool = False
    bus: str | None = None
    # None for a disk.
    device_type: str | None = None
    volume_type: str | None = None
    tag: str | None = None
    guest_format: str | None = None

    @property
    def is_root_volume(self) -> bool:
        return self.is_volume and self.boot_index == 0


def invalid(reason: str) -> HttpError:
    return HttpError(400, f"Block Device Mapping is Invalid: {reason}.")


def _short(device_name: str | None) -> str:
    return (device_name or "").removeprefix("/dev/")


def _is_blank_disk(virtual_name: str | None) -> bool:
    return bool(re.fullmatch(r"swap|ephemeral(0|[1-9][0-9]*)", virtual_name or ""))


class _SharedFields(Object):
    device_name = Field(_DEVICE_NAME)
    volume_size = Field(WordOr([""], Nullable(Integer(1))))
    delete_on_termination = Field(Nullable(boolean))
    connection_info = Field(Unsupported("a volume's own connection"))
    no_device = Field(anything)

    def _entry(self, source_type: str, source_id: str | None = None) -> Entry:
        return Entry(
            source_type,
            source_id or "",
            name=_short(self.device_name),
            size=self.volume_size if isinstance(self.volume_size, int) else None,
            delete_on_termination=bool(self.delete_on_termination),
        )


class _LegacyDevice(_SharedFields):
    volume_id = Field(field_types.UUID)
    snapshot_id = Field(field_types.UUID)
    virtual_name = Field(_OPTIONAL_TEXT)

    def entry(self, *, may_be_root: bool) -> Entry:
        if self.no_device:
            return self._entry(NO_DEVICE)
        if _is_blank_disk(self.virtual_name):
            return self._entry("blank")._replace(guest_format=SWAP if self.virtual_name == SWAP else None)
        if bool(self.volume_id) == bool(self.snapshot_id):
            raise invalid("each device needs a volume_id, a snapshot_id, or a virtual_name of swap or ephemeralN")
        entry = self._entry("volume" if self.volume_id else "snapshot", self.volume_id or self.snapshot_id)
        is_root = may_be_root and re.fullmatch(r"(x?v|s|h)da1?", entry.name)
        return entry._replace(is_volume=True, boot_index=0 if is_root else None)


class _Device(_SharedFields):
    source_type = Field(Choice(("image", "volume", "snapshot", "blank")))
    destination_type = Field(Nullable(Choice(("local", "volume"))))
    uuid = Field(_SOURCE)
    boot_index = Field(WordOr([""], Nullable(Integer(-LARGEST_AMOUNT))))
    device_type = Field(WordOr(["disk", CDROM, LUN], Unsupported("a device other than a disk, a CD-ROM or a LUN")))
    disk_bus = Field(WordOr(VOLUME_BUSES, Unsupported("a bus other than virtio, scsi, sata, ide and usb")))
    # As in Nova, it has no effect on a volume.
    guest_format = Field(_OPTIONAL_TEXT)
    virtual_name = Field(Unsupported("virtual_name outside block_device_mapping"))
    volume_type = Field(_OPTIONAL_TEXT, since("2.67"))
    tag = Field(field_types.TAG, between("2.32", "2.32"), since("2.42"))
    volume_id = Field(_SOURCE)
    snapshot_id = Field(_SOURCE)
    image_id = Field(_SOURCE)

    def entry(self) -> Entry:
        source, index = self.source_type, self.boot_index
        if self.no_device:
            return self._entry(NO_DEVICE)
        if source is None:
            raise invalid("each device needs a source_type")
        named = {"volume": self.volume_id, "snapshot": self.snapshot_id, "image": self.image_id}.get(source)
        usual = "volume" if source in ("volume", "snapshot") else "local"
        is_volume, device_type = (self.destination_type or usual) == "volume", self.device_type
        if not is_volume and (device_type in (CDROM, LUN) or self.disk_bus not in (None, *HOT_BUSES)):
            raise invalid("this cloud does not support a local device other than a disk on a virtio or scsi bus")
        if (device_type, self.disk_bus) == (CDROM, VIRTIO) or (
            device_type == LUN and self.disk_bus not in (None, SCSI)
        ):
            raise invalid(f"a {device_type} cannot be on a {self.disk_bus} bus")
        return self._entry(source, self.uuid or named)._replace(
            is_volume=is_volume,
            device_type=device_type if device_type in (CDROM, LUN) else None,
            boot_index=index if isinstance(index, int) and index >= 0 else None,
            bus=self.disk_bus,
            volume_type=self.volume_type or None,
            tag=self.tag,
            guest_format=self.guest_format or None,
        )


class _DeviceOfImage(_Device, others=anything):
    source_type = Field(Nullable(Choice(("image", "volume", "snapshot", "blank"))))
    tag = Field(Nullable(field_types.TAG))


class _LegacyDeviceOfImage(_LegacyDevice, others=anything):
    volume_id = Field(_SOURCE)
    snapshot_id = Field(_SOURCE)


class _VirtualDevice(Object, others=anything):
    """The oldest format, of images that were made for EC2."""

    virtual = Field(field_types.TEXT, required=True)
    device = Field(_DEVICE_NAME)
    guest_format = Field(_OPTIONAL_TEXT)

    def entry(self) -> Entry:
        guest_format = SWAP if self.virtual == SWAP else self.guest_format or None
        return Entry("blank", name=_short(self.device), guest_format=guest_format)


class DiskFields(Object):
    image_id = Field(WordOr([""], field_types.UUID), name="imageRef", default="")
    block_device_mapping = Field(ListOf(_LegacyDevice, 64))
    block_device_mapping_v2 = Field(ListOf(_Device, 64))

    def entries(self) -> list[Entry]:
        old, new = self.block_device_mapping or (), self.block_device_mapping_v2 or ()
        if old and new:
            raise invalid("block_device_mapping and block_device_mapping_v2 cannot be used together")
        return [device.entry(may_be_root=not self.image_id) for device in old] + [device.entry() for device in new]


def entries_of_image(image: Image, version: Version) -> list[Entry]:
    def listed(key: str, kind: type[T]) -> Sequence[T]:
        if key not in image.properties:
            return ()
        try:
            return ListOf(kind, MAX_IMAGE_ENTRIES)(json.loads(image.properties[key]), version)
        except (ValueError, RecursionError, Invalid):
            raise HttpError(400, f"The image's property {key} has devices that this cloud cannot create.") from None

    if '"source_type"' in image.properties.get(MAPPING, ""):
        entries = [device.entry() for device in listed(MAPPING, _DeviceOfImage)]
    else:
        entries = [device.entry(may_be_root=True) for device in listed(MAPPING, _LegacyDeviceOfImage)]
    virtual = [device.entry() for device in listed(VIRTUAL_MAPPING, _VirtualDevice) if _is_blank_disk(device.virtual)]
    # An entry for a local root disk names the image that this one was made from.
    return merged(virtual, [entry for entry in entries if entry.is_volume or entry.source_type != "image"])


def merged(defaults: Sequence[Entry], overrides: Sequence[Entry]) -> list[Entry]:
    """An override replaces the default that has the same device name."""
    names = {entry.name for entry in overrides if entry.name}
    kept = [entry for entry in defaults if entry.name not in names]
    return [entry for entry in (*kept, *overrides) if entry.source_type != NO_DEVICE]
