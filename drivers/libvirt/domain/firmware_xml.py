"""Domain XML for the machine type, the firmware and its UEFI variables."""

import xml.etree.ElementTree as ET

from wharfinger.drivers.libvirt.domain.elements import Definition, add, child, replace_children
from wharfinger.drivers.libvirt.machine import ARCHITECTURE
from wharfinger.drivers.libvirt.parts import Kind


def render(domain: ET.Element, definition: Definition) -> None:
    machine = definition.machine
    # cloud-init asks the metadata service only on a machine that has such a name.
    add(add(add(domain, "sysinfo", type="smbios"), "system"), "entry", "OpenStack Compute", name="product")
    system = add(domain, "os")
    add(system, "smbios", mode="sysinfo")
    add(system, "type", "hvm", arch=ARCHITECTURE, machine=machine.machine_type)
    if machine.uefi:
        add(system, "loader", machine.uefi.code, type="pflash", readonly="yes", secure="no")
        add(system, "nvram", str(definition.only(Kind.NVRAM).source), template=machine.uefi.template)
    if machine.boot_menu:
        add(system, "bootmenu", enable="yes")


def relocate(domain: ET.Element, destination: ET.Element, definition: Definition) -> None:
    replace_children(child(domain, "os"), child(destination, "os"), "nvram")
