"""Domain XML for a guest's NICs. Those on user networking go on QEMU's command line: see user_network.py."""

import xml.etree.ElementTree as ET

from wharfinger.drivers.base import DriverError
from wharfinger.drivers.libvirt.devices.model import Nic, Plug, alias
from wharfinger.drivers.libvirt.domain import limits_xml, user_network
from wharfinger.drivers.libvirt.domain.elements import Definition, add, child, reconnect
from wharfinger.drivers.libvirt.machine import Machine

QEMU_NAMESPACE = "http://libvirt.org/schemas/domain/qemu/1.0"
COMMAND_LINE = f"{{{QEMU_NAMESPACE}}}commandline"


def render(domain: ET.Element, definition: Definition) -> None:
    for nic in definition.devices.nics:
        add_interface(child(domain, "devices"), definition.machine, nic)
    _set_command_line(domain, definition)


def relocate(domain: ET.Element, destination: ET.Element, definition: Definition) -> None:
    if definition.machine.user_network != (destination.find(COMMAND_LINE) is not None):
        raise DriverError("Only one of the two hosts has user networking.")
    for interface in domain.iterfind("devices/interface"):
        name = child(interface, "alias").get("name")
        reconnect(interface, destination.find(f"devices/interface/alias[@name='{name}']/.."), "target")
    # libvirt does not know about NICs that were added or removed on user networking.
    _set_command_line(domain, definition)


def add_interface(devices: ET.Element, machine: Machine, nic: Nic) -> None:
    if not (wiring := nic.wiring):
        return
    # Open vSwitch has the port already, and takes up the tap as soon as one of that name appears.
    interface = add(devices, "interface", type="ethernet" if wiring.plug is Plug.OVS else "bridge")
    add(interface, "mac", address=nic.mac)
    if wiring.plug is not Plug.OVS:
        add(interface, "source", bridge=nic.own_bridge if wiring.plug is Plug.HYBRID else wiring.bridge)
    add(interface, "target", dev=nic.tap, **({"managed": "no"} if wiring.early_tap else {}))
    add(interface, "model", type=machine.nic_model)
    queues = {"queues": str(machine.queues)} if machine.queues > 1 else {}
    if tuning := queues | ({"packed": "on"} if machine.packed_ring else {}):
        add(interface, "driver", **tuning)
    if nic.mtu:
        add(interface, "mtu", size=str(nic.mtu))
    limits_xml.add_bandwidth(interface, machine.nic_limits)
    add(interface, "rom", enabled="no")
    add(interface, "alias", name=alias(nic))


def _set_command_line(domain: ET.Element, definition: Definition) -> None:
    domain[:] = [each for each in domain if each.tag != COMMAND_LINE]
    if definition.machine.user_network:
        command_line = add(domain, COMMAND_LINE)
        for argument in user_network.arguments(definition.machine, definition.devices.nics):
            add(command_line, f"{{{QEMU_NAMESPACE}}}arg", value=argument)
