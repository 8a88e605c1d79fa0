"""Domain XML for a guest's local disks and volumes."""

import itertools
import os
import xml.etree.ElementTree as ET
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from wharfinger.common.guest import disks
from wharfinger.drivers.base import DriverError, UnfitRequest
from wharfinger.drivers.libvirt.devices.model import ALIAS_PREFIX, Drive, alias
from wharfinger.drivers.libvirt.domain import limits_xml, pci_slots
from wharfinger.drivers.libvirt.domain.elements import Definition, DiskOptions, add, child, reconnect
from wharfinger.drivers.libvirt.machine import Machine
from wharfinger.drivers.libvirt.parts import CONFIG, RESCUE, Kind, LocatedPart, Move, Part, RbdImage

# libvirt would make the disks units of one target, and these controllers take only one unit of each.
ONE_UNIT_PER_TARGET = ("lsisas1068", "vmpvscsi")


def render(domain: ET.Element, definition: Definition) -> None:
    """The guest boots from its rescue device, or else from its first disk. A boot volume takes the root's place."""
    devices, drives = child(domain, "devices"), definition.devices.drives
    own = [part for part in definition.parts if part.kind in (Kind.DISK, Kind.CDROM)]
    rescue = [part for part in own if part.name == RESCUE]
    in_order: list[LocatedPart | Drive] = [
        *(drive for drive in drives if drive.boots),
        *(part for part in own if part.name != RESCUE),
        *(drive for drive in drives if not drive.boots),
    ]
    for disk in [*in_order, *rescue] if definition.machine.rescue_device else [*rescue, *in_order]:
        if isinstance(disk, Drive):
            add_volume(devices, definition.machine, disk, definition.disk_options)
        else:
            _add_local(devices, definition.machine, disk, definition.disk_options)
    used = Counter(target.attrib["bus"] for target in devices.iterfind("disk/target"))
    # A server that is at the limit can still be rescued.
    used[disks.VIRTIO] -= len(rescue)
    if problem := disks.overfull(used, disks.bus_limits(definition.machine.scsi_model)):
        raise UnfitRequest(problem)
    pci_slots.spread(devices, definition.machine)
    named = _by_name(domain)
    fallbacks = sorted((drive.fallback_boot_index, drive.id) for drive in drives if drive.fallback_boot_index)
    booted = [named[RESCUE]] if rescue else [child(devices, "disk"), *(named[key] for _, key in fallbacks)]
    for order, element in enumerate(booted, 1):
        add(element, "boot", order=str(order))


def relocate(domain: ET.Element, destination: ET.Element, definition: Definition) -> None:
    """Disks are matched by name, since a destination with other defaults may have chosen other buses."""
    theirs = _by_name(destination)
    for disk in domain.iterfind("devices/disk"):
        reconnect(disk, theirs.get(_name(disk)), "driver", "auth", "backingStore")


def add_volume(devices: ET.Element, machine: Machine, drive: Drive, options: DiskOptions) -> None:
    """The volume must be connected. Adds a controller first if one is needed."""
    source = drive.rbd or Path(drive.connected.device["path"] if drive.connected else "")
    disk = _add_disk(devices, machine, source, drive.format, bus_of(machine, drive))
    driver = child(disk, "driver")
    if drive.is_block_device:
        disk.set("type", "block")
        child(disk, "source").attrib = {"dev": str(source)}
    # By default nothing stays behind in a cache, since the volume's next user may be on another host.
    usual = _cache_for(source) if isinstance(source, Path) and not drive.is_block_device else "none"
    driver.set("cache", usual if drive.multiattach else options.cache_modes.get(disk.attrib["type"], usual))
    disk.set("device", drive.device_type or "disk")
    if drive.discard and not drive.device_type:
        driver.set("discard", "unmap")
    # A LUN tells the guest its own serial number and block sizes.
    if drive.device_type != disks.LUN:
        add(disk, "serial", drive.id)
    add(disk, "alias", name=alias(drive))
    if drive.read_only:
        add(disk, "readonly")
    if drive.multiattach:
        add(disk, "shareable")
    if drive.block_sizes and not drive.device_type:
        add(disk, "blockio", **{name: str(size) for name, size in drive.block_sizes.items()})
    limits_xml.add_iotune(disk, drive.limits)


def bus_of(machine: Machine, drive: Drive) -> str:
    bus = disks.volume_bus(machine.disk_bus, machine.cdrom_bus, drive.bus, drive.device_type, boots=drive.boots)
    # The API cannot know the machine type. This is the bus of q35's own ATA controller.
    return disks.SATA if bus == disks.IDE and machine.q35 else bus


def targets_to_copy(domain_xml: str, parts: Iterable[Part]) -> list[str]:
    """The disks that a live migration may have to copy. Never a volume, which would be copied onto itself."""
    present = _by_name(ET.fromstring(domain_xml))
    names = [part.name for part in parts if part.move is Move.COPY_DISK]
    if missing := [name for name in names if name not in present]:
        # The guest would arrive on a blank disk.
        raise DriverError(f"The guest's {missing[0]} disk cannot be found in the running guest.")
    return [child(present[name], "target").attrib["dev"] for name in names]


def has_volumes(domain_xml: str) -> bool:
    aliases = ET.fromstring(domain_xml).iterfind("devices/disk/alias")
    return any(each.attrib["name"].startswith(ALIAS_PREFIX) for each in aliases)


def has_config_drive(domain_xml: str) -> bool:
    return CONFIG in _by_name(ET.fromstring(domain_xml))


def _by_name(domain: ET.Element) -> dict[str | None, ET.Element]:
    return {name: disk for disk in domain.iterfind("devices/disk") if (name := _name(disk))}


def _name(disk: ET.Element) -> str | None:
    """Its serial number. A LUN has none in the domain, but its alias has the volume's ID too."""
    if disk.get("device") == disks.LUN:
        return child(disk, "alias").attrib["name"].removeprefix(ALIAS_PREFIX)
    return disk.findtext("serial")


def _add_local(devices: ET.Element, machine: Machine, part: LocatedPart, options: DiskOptions) -> None:
    bus = machine.rescue_bus if part.name == RESCUE else machine.own_buses.get(part.name, machine.disk_bus)
    disk = _add_disk(devices, machine, part.source, part.format, machine.cdrom_bus if part.kind is Kind.CDROM else bus)
    # The guest can find its disks under /dev/disk/by-id, whatever their bus and order.
    add(disk, "serial", part.name)
    if part.kind is Kind.CDROM or (part.name == RESCUE and machine.rescue_device == "cdrom"):
        disk.set("device", "cdrom")
        add(disk, "readonly")
    else:
        usual = _cache_for(part.source) if isinstance(part.source, Path) else "writeback"
        cache = options.cache_modes.get(disk.attrib["type"], usual)
        child(disk, "driver").attrib.update(cache=cache, discard=options.discard)
        limits_xml.add_iotune(disk, machine.disk_limits)


def _add_disk(devices: ET.Element, machine: Machine, source: Path | RbdImage, disk_format: str, bus: str) -> ET.Element:
    taken = {target.get("dev") for target in devices.iterfind("disk/target")}
    name = next(name for name in disks.device_names({"virtio": "vd", "ide": "hd"}.get(bus, "sd")) if name not in taken)
    if bus == "scsi" and devices.find("controller[@type='scsi']") is None:
        add(devices, "controller", type="scsi", index="0", model=machine.scsi_model)
    disk = add(devices, "disk", device="disk")
    add(disk, "driver", name="qemu", type=disk_format)
    _add_source(disk, source)
    add(disk, "target", dev=name, bus=bus)
    # Left to itself, libvirt puts all but the first few on further controllers, of another model.
    if bus == "scsi" and machine.scsi_model in (*ONE_UNIT_PER_TARGET, "virtio-scsi"):
        counted = "target" if machine.scsi_model in ONE_UNIT_PER_TARGET else "unit"
        used = {address.get(counted) for address in devices.iterfind("disk/target[@bus='scsi']/../address")}
        free = next(number for number in map(str, itertools.count()) if number not in used)
        add(disk, "address", type="drive", controller="0", bus="0", **{"target": "0", "unit": "0", counted: free})
    return disk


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
