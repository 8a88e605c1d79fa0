"""Domain XML for all devices except disks and NICs."""

import re
import xml.etree.ElementTree as ET

from wharfinger.drivers.libvirt.machine import Machine
from wharfinger.drivers.libvirt.storage.layout import Layout

NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def add(parent: ET.Element, tag: str, text: str = "", /, **attributes: str) -> ET.Element:
    element = ET.SubElement(parent, tag, attributes)
    element.text = NOT_IN_XML.sub("\N{REPLACEMENT CHARACTER}", text)
    return element


def add_devices(devices: ET.Element, machine: Machine, layout: Layout) -> None:
    """Call this after the disks have been added."""
    buses = [target.get("bus") for target in devices.iterfind("disk/target")]
    add(devices, "controller", type="usb", model="qemu-xhci" if "usb" in (*buses, machine.input_bus) else "none")
    if machine.q35:
        add(devices, "controller", type="pci", model="pcie-root")
        for _ in range(machine.pcie_ports):
            add(devices, "controller", type="pci", model="pcie-root-port")
    add(add(devices, "serial", type="pty"), "log", file=str(layout.console), append="on")
    add(add(devices, "graphics", type="vnc"), "listen", type="none")
    add(devices, "memballoon", model="none")
    _add_extras(devices, machine)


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
