"""A server's local disks, the names of its disks, and how many fit on each bus. The API and the drivers share this."""

import itertools
import string
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from wharfinger.common.model import Flavor, GuestSpec, Image, LocalDisk

ROOT, EPHEMERAL, SWAP = "root", "ephemeral", "swap"
FILE_SYSTEMS = ("ext2", "ext3", "ext4", "xfs", "ntfs", "vfat")
MAX_EPHEMERAL_DISKS = 16
# Besides a root volume. Kubernetes' Cinder driver assumes this many.
MAX_VOLUMES = 256
VIRTIO, SCSI, IDE = "virtio", "scsi", "ide"
# A running guest can gain and lose disks on these.
HOT_BUSES = (VIRTIO, SCSI)
SATA, USB = "sata", "usb"
VOLUME_BUSES = (*HOT_BUSES, SATA, IDE, USB)
# What a volume can be to its guest, other than a disk. A LUN's SCSI commands go to the storage itself.
CDROM, LUN = "cdrom", "lun"
# Each virtio disk is a PCI device, and the firmware has I/O ports for only a few PCI bridges.
BUS_LIMITS = {VIRTIO: 64, IDE: 4}
SCSI_LIMITS = {"lsilogic": 56, "lsisas1068": 8, "lsisas1078": 56, "vmpvscsi": 64}


def ephemeral_name(number: int) -> str:
    return f"{EPHEMERAL}{number or ''}"


def local_disks(flavor: Flavor, image: Image, requested: Sequence[LocalDisk]) -> list[LocalDisk]:
    """Every local disk of a server, in order and with its size. Only a root disk's size can be 0: that of its image.

    Requested ephemeral disks replace the flavor's. As in Nova, a resize to another amount of swap replaces the
    requested amount.
    """
    given = {disk.name: disk for disk in requested}
    root = [] if image.on_volume else [replace(given.get(ROOT, LocalDisk(name=ROOT)), size_mb=flavor.root_gb * 1024)]
    ephemeral = [disk for disk in requested if disk.name.startswith(EPHEMERAL)] or [LocalDisk(name=EPHEMERAL)]
    blank = [replace(disk, size_mb=disk.size_mb or flavor.ephemeral_gb * 1024) for disk in ephemeral]
    swap = given.get(SWAP, LocalDisk(name=SWAP))
    blank.append(swap if swap.size_mb and swap.out_of_mb == flavor.swap_mb else replace(swap, size_mb=flavor.swap_mb))
    return [*root, *(disk for disk in blank if disk.size_mb)]


def local_disks_of(spec: GuestSpec) -> list[LocalDisk]:
    return local_disks(spec.flavor, spec.image, spec.local_disks)


def ephemeral_sizes_gb(disks: Iterable[LocalDisk]) -> tuple[int, ...]:
    return tuple(disk.size_mb // 1024 for disk in disks if disk.name.startswith(EPHEMERAL))


def disk_tags(spec: GuestSpec) -> dict[str, str]:
    """The tags of a guest's local disks and volumes, by serial number."""
    return {disk.name: disk.tag for disk in local_disks_of(spec) if disk.tag} | spec.volume_tags


def device_names(prefix: str) -> Iterator[str]:
    """As Linux names disks: vda to vdz, and then vdaa."""
    for length in itertools.count(1):
        yield from (prefix + "".join(letters) for letters in itertools.product(string.ascii_lowercase, repeat=length))


def volume_bus(disk_bus: str, cdrom_bus: str, requested: str | None, device_type: str | None, *, boots: bool) -> str:
    usual = disk_bus if boots or disk_bus in HOT_BUSES else VIRTIO
    return requested or {CDROM: cdrom_bus, LUN: SCSI}.get(device_type or "", usual)


def is_fixed_while_running(bus: str | None, device_type: str | None) -> bool:
    return device_type == CDROM or bus in (IDE, SATA)


def bus_limits(scsi_model: str | None) -> dict[str, int]:
    return BUS_LIMITS | ({SCSI: SCSI_LIMITS[scsi_model]} if scsi_model in SCSI_LIMITS else {})


def overfull(used: Counter[str], limits: Mapping[str, int]) -> str | None:
    """Why a guest cannot have this many devices on each bus, if it cannot."""
    for bus, limit in limits.items():
        if used[bus] > limit:
            return (
                f"The server's {bus} bus has room for {limit} disks. "
                "For more, use an image with hw_disk_bus=scsi and hw_scsi_model=virtio-scsi."
            )
    return None
