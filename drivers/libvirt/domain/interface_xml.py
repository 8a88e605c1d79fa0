"""The NICs in a guest's domain that lead to a real network."""

import xml.etree.ElementTree as ET

from wharfinger.drivers.libvirt.devices.model import Nic, Plug, alias
from wharfinger.drivers.libvirt.domain.device_xml import add
from wharfinger.drivers.libvirt.machine import Machine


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
    if machine.queues > 1:
        add(interface, "driver", queues=str(machine.queues))
    if nic.mtu:
        add(interface, "mtu", size=str(nic.mtu))
    add(interface, "rom", enabled="no")
    add(interface, "alias", name=alias(nic))
