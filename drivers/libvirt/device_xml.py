"""The devices in a guest's domain."""

import os
import re
import string
import xml.etree.ElementTree as ET
from collections import Counter
from pathlib import Path

from wharfinger.drivers.base import DriverError
from wharfinger.drivers.libvirt.machine import Machine
from wharfinger.drivers.libvirt.storage.layout import Disk, Layout, RbdImage, Role

NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
IDE_DEVICES = 4
# libvirt would make the disks units of one target, and these controllers take only one unit of each.
ONE_UNIT_A_TARGET = ("lsisas1068", "vmpvscsi")


def add(parent: ET.Element, tag: str, text: str = "", /, **attributes: str) -> ET.Element:
    element = ET.SubElement(parent, tag, attributes)
    element.text = NOT_IN_XML.sub("\N{REPLACEMENT CHARACTER}", text)
    return element


def add_devices(devices: ET.Element, machine: Machine, layout: Layout) -> None:
    special = {Role.CONFIG: machine.cdrom_bus, Role.RESCUE: machine.rescue_bus}
    buses = [special.get(disk.role, machine.disk_bus) for disk in layout.disks]
    if buses.count("ide") > IDE_DEVICES:
        raise DriverError(f"A guest can have at most {IDE_DEVICES} IDE devices. Use an image with another bus.")
    named: Counter[str] = Counter()
    for disk, bus in zip(layout.disks, buses, strict=True):
        prefix = {"virtio": "vd", "ide": "hd"}.get(bus, "sd")
        element = _add_disk(devices, disk, bus, prefix + string.ascii_lowercase[named[prefix]])
        if bus == "scsi" and machine.scsi_model in ONE_UNIT_A_TARGET:
            add(element, "address", type="drive", controller="0", bus="0", target=str(named[prefix]), unit="0")
        if not named:
            add(element, "boot", order="1")
        named[prefix] += 1

    if "scsi" in buses:
        add(devices, "controller", type="scsi", index="0", model=machine.scsi_model)
    add(devices, "controller", type="usb", model="qemu-xhci" if "usb" in (*buses, machine.input_bus) else "none")
    if machine.q35:
        add(devices, "controller", type="pci", model="pcie-root")
        for _ in range(machine.pcie_ports):
            add(devices, "controller", type="pci", model="pcie-root-port")
    add(add(devices, "serial", type="pty"), "log", file=str(layout.console), append="on")
    add(add(devices, "graphics", type="vnc"), "listen", type="none")
    add(devices, "memballoon", model="none")
    _add_extras(devices, machine)


def _add_disk(devices: ET.Element, disk: Disk, bus: str, name: str) -> ET.Element:
    source, cdrom = disk.source, disk.role is Role.CONFIG
    network = isinstance(source, RbdImage)
    element = add(devices, "disk", type="network" if network else "file", device="cdrom" if cdrom else "disk")
    driver = add(element, "driver", name="qemu", type=disk.format)
    if isinstance(source, RbdImage):
        _add_rbd_source(element, source)
    else:
        add(element, "source", file=str(source))
    add(element, "target", dev=name, bus=bus)
    # The guest can find its disks under /dev/disk/by-id, whatever their bus and order.
    add(element, "serial", disk.role)
    if cdrom:
        add(element, "readonly")
    else:
        driver.set("cache", "none" if isinstance(source, Path) and _allows_direct_io(source) else "writeback")
        driver.set("discard", "unmap")
    return element


def _add_rbd_source(disk: ET.Element, image: RbdImage) -> None:
    source = add(disk, "source", protocol="rbd", name=image.name)
    for address, port in image.monitors:
        add(source, "host", name=address, port=str(port))
    if image.user and image.secret_uuid:
        add(add(disk, "auth", username=image.user), "secret", type="ceph", uuid=image.secret_uuid)


def _allows_direct_io(path: Path) -> bool:
    """Passing the host's cache by is what makes a live migration on shared storage safe."""
    try:
        os.close(os.open(path, os.O_RDONLY | os.O_DIRECT))
    except OSError:
        return False
    return True


def _add_extras(devices: ET.Element, machine: Machine) -> None:
    video = add(add(devices, "video"), "model", type=machine.video_model)
    if machine.video_mb:
        video.set("vram", str(machine.video_mb * 1024))
    if machine.input_bus:
        for kind in ("tablet", "keyboard"):
            add(devices, "input", type=kind, bus=machine.input_bus)
    if machine.rng:
        rng = add(devices, "rng", model="virtio")
        add(rng, "backend", "/dev/urandom", model="random")
        if machine.rng.rate_bytes:
            add(rng, "rate", bytes=str(machine.rng.rate_bytes), period=str(machine.rng.period_ms or 1000))
    if machine.watchdog_action:
        add(devices, "watchdog", model="i6300esb", action=machine.watchdog_action)
    if machine.guest_agent:
        add(add(devices, "channel", type="unix"), "target", type="virtio", name="org.qemu.guest_agent.0")
