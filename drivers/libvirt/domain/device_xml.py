"""Domain XML for controllers, and for the devices that use nothing on the host."""

import xml.etree.ElementTree as ET

from wharfinger.drivers.libvirt.domain.elements import Definition, add, child
from wharfinger.drivers.libvirt.machine import Machine


def render(domain: ET.Element, definition: Definition) -> None:
    devices, machine = child(domain, "devices"), definition.machine
    buses = [target.get("bus") for target in devices.iterfind("disk/target")]
    needs_usb = machine.tablet or "usb" in (*buses, machine.input_bus, machine.sound_model)
    add(devices, "controller", type="usb", model=machine.usb_model or ("qemu-xhci" if needs_usb else "none"))
    if machine.q35:
        add(devices, "controller", type="pci", model="pcie-root")
        for _ in range(machine.pcie_ports):
            add(devices, "controller", type="pci", model="pcie-root-port")
    add(add(devices, "graphics", type="vnc"), "listen", type="none")
    _add_extras(devices, machine)


def relocate(domain: ET.Element, destination: ET.Element, definition: Definition) -> None:
    """These devices are the same on every host."""


def _add_extras(devices: ET.Element, machine: Machine) -> None:
    video = add(add(devices, "video"), "model", type=machine.video_model)
    if machine.video_mb:
        video.set("vram", str(machine.video_mb * 1024))
    if machine.input_bus:
        for kind in ("tablet", "keyboard"):
            add(devices, "input", type=kind, bus=machine.input_bus)
    elif machine.tablet:
        add(devices, "input", type="tablet", bus="usb")
    if machine.sound_model:
        add(devices, "sound", model=machine.sound_model)
    if machine.rng:
        rng = add(devices, "rng", model="virtio")
        add(rng, "backend", "/dev/urandom", model="random")
        if machine.rng.rate_bytes:
            add(rng, "rate", bytes=str(machine.rng.rate_bytes), period=str(machine.rng.period_ms or 1000))
    if machine.watchdog_action:
        add(devices, "watchdog", model="i6300esb", action=machine.watchdog_action)
    if machine.panic_device:
        add(devices, "panic", model="isa")
    if machine.guest_agent:
        add(add(devices, "channel", type="unix"), "target", type="virtio", name="org.qemu.guest_agent.0")
