"""Domain XML for a guest's local disks and volumes."""

import itertools
import os
import string
import xml.etree.ElementTree as ET
from collections.abc import Iterator, Sequence
from pathlib import Path

from wharfinger.drivers.base import UnfitRequest
from wharfinger.drivers.libvirt.devices.model import Drive, alias
from wharfinger.drivers.libvirt.domain.device_xml import add
from wharfinger.drivers.libvirt.machine import Machine
from wharfinger.drivers.libvirt.storage.layout import Disk, Layout, RbdImage, Role

IDE_DEVICES = 4
# libvirt would make the disks units of one target, and these controllers take only one unit of each.
ONE_UNIT_PER_TARGET = ("lsisas1068", "vmpvscsi")
# A running guest can gain and lose disks on these.
HOT_BUSES = ("virtio", "scsi")


def add_disks(devices: ET.Element, machine: Machine, layout: Layout, drives: Sequence[Drive]) -> None:
    """The guest boots from the first disk. A boot volume takes the place of the root disk."""
    rescue = [disk for disk in layout.disks if disk.role is Role.RESCUE]
    in_order: list[Disk | Drive] = [
        *rescue,
        *(drive for drive in drives if drive.boots),
        *(disk for disk in layout.disks if disk not in rescue),
        *(drive for drive in drives if not drive.boots),
    ]
    for disk in in_order:
        if isinstance(disk, Drive):
            add_volume(devices, machine, disk)
        else:
            _add_local(devices, machine, disk)
    add(devices.findall("disk")[0], "boot", order="1")


def add_volume(devices: ET.Element, machine: Machine, drive: Drive) -> None:
    """The volume must be connected. Adds a controller first if one is needed."""
    source = drive.rbd or Path(drive.connected.device["path"] if drive.connected else "")
    # A guest may have written anything to it, so it is raw whatever it looks like.
    disk = _add_disk(devices, machine, source, "raw", bus_of(machine, drive))
    driver = disk.findall("driver")[0]
    # Nothing may stay behind in a cache, since the volume's next user may be on another host.
    driver.set("cache", _cache_for(source) if isinstance(source, Path) and not drive.is_block_device else "none")
    if drive.is_block_device:
        disk.set("type", "block")
        disk.findall("source")[0].attrib = {"dev": str(source)}
    if drive.discard:
        driver.set("discard", "unmap")
    add(disk, "serial", drive.id)
    add(disk, "alias", name=alias(drive))
    if drive.read_only:
        add(disk, "readonly")
    if drive.block_sizes:
        add(disk, "blockio", **{name: str(size) for name, size in drive.block_sizes.items()})
    if drive.limits:
        limits = add(disk, "iotune")
        for name, limit in drive.limits.items():
            add(limits, name, str(limit))


def bus_of(machine: Machine, drive: Drive) -> str:
    return drive.bus or (machine.disk_bus if drive.boots or machine.disk_bus in HOT_BUSES else HOT_BUSES[0])


def local_disk_targets(domain_xml: str) -> list[str]:
    """The disks that a live migration may have to copy. Never a volume, which would be copied onto itself."""
    disks = ET.fromstring(domain_xml).iterfind("devices/disk[@device='disk']")
    return [disk.findall("target")[0].attrib["dev"] for disk in disks if disk.findtext("serial") in set(Role)]


def has_volumes(domain_xml: str) -> bool:
    return any(disk.findtext("serial") not in set(Role) for disk in ET.fromstring(domain_xml).iterfind("devices/disk"))


def has_config_drive(domain_xml: str) -> bool:
    return ET.fromstring(domain_xml).find(f"devices/disk[serial='{Role.CONFIG}']") is not None


def _add_local(devices: ET.Element, machine: Machine, own: Disk) -> None:
    bus = {Role.CONFIG: machine.cdrom_bus, Role.RESCUE: machine.rescue_bus}.get(own.role, machine.disk_bus)
    disk = _add_disk(devices, machine, own.source, own.format, bus)
    # The guest can find its disks under /dev/disk/by-id, whatever their bus and order.
    add(disk, "serial", own.role)
    if own.role is Role.CONFIG:
        disk.set("device", "cdrom")
        add(disk, "readonly")
    else:
        cache = _cache_for(own.source) if isinstance(own.source, Path) else "writeback"
        disk.findall("driver")[0].attrib.update(cache=cache, discard="unmap")


def _add_disk(devices: ET.Element, machine: Machine, source: Path | RbdImage, disk_format: str, bus: str) -> ET.Element:
    taken = {target.get("dev") for target in devices.iterfind("disk/target")}
    number, name = next(each for each in enumerate(_names(bus)) if each[1] not in taken)
    if bus == "ide" and number >= IDE_DEVICES:
        raise UnfitRequest(f"A guest can have at most {IDE_DEVICES} IDE devices. Use an image with another bus.")
    if bus == "scsi" and devices.find("controller[@type='scsi']") is None:
        add(devices, "controller", type="scsi", index="0", model=machine.scsi_model)
    disk = add(devices, "disk", device="disk")
    add(disk, "driver", name="qemu", type=disk_format)
    _add_source(disk, source)
    add(disk, "target", dev=name, bus=bus)
    if bus == "scsi" and machine.scsi_model in ONE_UNIT_PER_TARGET:
        add(disk, "address", type="drive", controller="0", bus="0", target=str(number), unit="0")
    elif bus == "scsi" and machine.scsi_model == "virtio-scsi":
        # Left to itself, libvirt puts all but the first few on further controllers, of another model.
        add(disk, "address", type="drive", controller="0", bus="0", target="0", unit=str(number))
    return disk


def _names(bus: str) -> Iterator[str]:
    prefix = {"virtio": "vd", "ide": "hd"}.get(bus, "sd")
    for length in itertools.count(1):
        yield from (prefix + "".join(letters) for letters in itertools.product(string.ascii_lowercase, repeat=length))


def _add_source(disk: ET.Element, source: Path | RbdImage) -> None:
    if isinstance(source, Path):
        disk.set("type", "file")
        add(disk, "source", file=str(source))
        return
    disk.set("type", "network")
    image = add(disk, "source", protocol="rbd", name=source.name)
    for address, port in source.monitors:
        add(image, "host", name=address, port=str(port))
    if source.user and source.secret_uuid:
        add(add(disk, "auth", username=source.user), "secret", type="ceph", uuid=source.secret_uuid)


def _cache_for(path: Path) -> str:
    """Bypass the host's page cache if possible. That makes live migration on shared storage safe."""
    try:
        os.close(os.open(path, os.O_RDONLY | os.O_DIRECT))
    except PermissionError:
        # Only QEMU may open it.
        return "none"
    except OSError:
        return "writeback"
    return "none"
