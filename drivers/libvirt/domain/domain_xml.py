"""Builds a guest's domain XML as an element tree, so that users' text is always escaped."""

import xml.etree.ElementTree as ET
from collections.abc import Sequence

from msgspec.structs import replace

from wharfinger.drivers.base import DriverError, GuestRef
from wharfinger.drivers.libvirt.devices.model import Devices, Nic
from wharfinger.drivers.libvirt.domain import device_xml, disk_xml, interface_xml, user_network
from wharfinger.drivers.libvirt.domain.device_xml import add
from wharfinger.drivers.libvirt.machine import ARCHITECTURE, Machine
from wharfinger.drivers.libvirt.storage.layout import Layout

NAMESPACE = "urn:wharfinger:guest:1"
QEMU_NAMESPACE = "http://libvirt.org/schemas/domain/qemu/1.0"
COMMAND_LINE = f"{{{QEMU_NAMESPACE}}}commandline"


def render(guest: GuestRef, machine: Machine, layout: Layout, attached: Devices, virt_type: str) -> str:
    domain = ET.Element("domain", type=virt_type)
    add(domain, "name", f"wharfinger-{guest.server_id}")
    add(domain, "uuid", guest.server_id)
    owner = add(add(domain, "metadata"), f"{{{NAMESPACE}}}guest", claim=guest.claim_id)
    add(owner, f"{{{NAMESPACE}}}name", machine.name)
    add(owner, f"{{{NAMESPACE}}}project", machine.project_id)
    add(domain, "memory", str(machine.memory_mb), unit="MiB")
    add(domain, "vcpu", str(machine.vcpus))
    _add_firmware(domain, machine, layout)
    _add_cpu(domain, machine)
    _add_features_and_clock(domain, machine, kvm=virt_type == "kvm")
    devices = add(domain, "devices")
    disk_xml.add_disks(devices, machine, layout, attached.drives)
    for nic in attached.nics:
        interface_xml.add_interface(devices, machine, nic)
    device_xml.add_devices(devices, machine, layout)
    _set_command_line(domain, machine, attached.nics)
    return ET.tostring(domain, encoding="unicode")


def claim_in(metadata: str) -> str | None:
    return ET.fromstring(metadata).get("claim")


def virt_type_in(xml: str) -> str | None:
    return ET.fromstring(xml).get("type")


def relocate(running_xml: str, destination_xml: str, machine: Machine, nics: Sequence[Nic]) -> str:
    """Return the running guest's XML with the claim, storage and network devices of the destination.

    Disks are matched by serial number, since a destination with other defaults may have chosen other buses. `machine`
    and `nics` describe the running guest: libvirt does not know about NICs that were added or removed on user
    networking.
    """
    domain, there = ET.fromstring(running_xml), ET.fromstring(destination_xml)
    if machine.user_network != (there.find(COMMAND_LINE) is not None):
        raise DriverError("Only one of the two hosts has user networking.")
    _replace_children(domain, there, "metadata")
    _replace_children(domain.findall("os")[0], there.findall("os")[0], "nvram")
    for disk in domain.iterfind("devices/disk"):
        _reconnect(
            disk, there.find(f"devices/disk[serial='{disk.findtext('serial')}']"), "driver", "auth", "backingStore"
        )
    for interface in domain.iterfind("devices/interface"):
        name = interface.findall("alias")[0].get("name")
        _reconnect(interface, there.find(f"devices/interface/alias[@name='{name}']/.."), "target")
    # libvirt lists the serial port a second time, as the console.
    for port in (*domain.iterfind("devices/serial"), *domain.iterfind("devices/console")):
        _replace_children(port, there.findall("devices/serial")[0], "source", "log")
    _set_command_line(domain, machine, nics)
    return ET.tostring(domain, encoding="unicode")


def as_arrived(machine: Machine, xml: str) -> Machine:
    """Update the hardware that this host planned, to match the machine type of the guest that has migrated here."""
    domain = ET.fromstring(xml)
    return replace(
        machine,
        machine_type=domain.findall("os/type")[0].attrib["machine"],
        pcie_ports=len(domain.findall("devices/controller[@model='pcie-root-port']")),
        cdrom_bus=domain.findall("devices/disk[@device='cdrom']/target")[0].attrib["bus"],
    )


def devices_as_arrived(devices: Devices, xml: str) -> Devices:
    return replace(devices, nics=tuple(replace(nic, slot=user_network.slot_in(xml, nic)) for nic in devices.nics))


def _reconnect(device: ET.Element, theirs: ET.Element | None, *tags: str) -> None:
    if theirs is None:
        raise DriverError("The guest has a disk or a port that its destination lacks.")
    device.set("type", theirs.attrib["type"])
    _replace_children(device, theirs, "source", *tags)


def _set_command_line(domain: ET.Element, machine: Machine, nics: Sequence[Nic]) -> None:
    domain[:] = [child for child in domain if child.tag != COMMAND_LINE]
    if machine.user_network:
        command_line = add(domain, COMMAND_LINE)
        for argument in user_network.arguments(machine, nics):
            add(command_line, f"{{{QEMU_NAMESPACE}}}arg", value=argument)


def _replace_children(element: ET.Element, donor: ET.Element, *tags: str) -> None:
    for tag in tags:
        element[:] = [*(child for child in element if child.tag != tag), *donor.findall(tag)]


def _add_firmware(domain: ET.Element, machine: Machine, layout: Layout) -> None:
    # cloud-init asks the metadata service only on a machine that has such a name.
    add(add(add(domain, "sysinfo", type="smbios"), "system"), "entry", "OpenStack Compute", name="product")
    system = add(domain, "os")
    add(system, "smbios", mode="sysinfo")
    add(system, "type", "hvm", arch=ARCHITECTURE, machine=machine.machine_type)
    if machine.uefi:
        add(system, "loader", machine.uefi.code, type="pflash", readonly="yes", secure="no")
        add(system, "nvram", str(layout.nvram), template=machine.uefi.template)
    if machine.boot_menu:
        add(system, "bootmenu", enable="yes")


def _add_cpu(domain: ET.Element, machine: Machine) -> None:
    cpu = add(domain, "cpu")
    if machine.cpu.mode:
        cpu.set("mode", machine.cpu.mode)
    if machine.cpu.model:
        add(cpu, "model", machine.cpu.model, fallback="forbid")
    if shape := machine.topology:
        add(cpu, "topology", sockets=str(shape.sockets), cores=str(shape.cores), threads=str(shape.threads))
    for flag, wanted in machine.cpu.flags.items():
        add(cpu, "feature", name=flag, policy="require" if wanted else "disable")


def _add_features_and_clock(domain: ET.Element, machine: Machine, *, kvm: bool) -> None:
    features = add(domain, "features")
    add(features, "acpi")
    add(features, "apic")
    clock = add(domain, "clock", offset="localtime" if machine.windows else "utc")
    if kvm or machine.hpet is not None:
        add(clock, "timer", name="hpet", present="yes" if machine.hpet else "no")
    if not kvm:
        return
    add(clock, "timer", name="pit", tickpolicy="delay")
    add(clock, "timer", name="rtc", tickpolicy="catchup")
    if machine.windows:
        add(clock, "timer", name="hypervclock", present="yes")
        enlightenments = add(features, "hyperv")
        add(enlightenments, "relaxed", state="on")
        add(enlightenments, "vapic", state="on")
        add(enlightenments, "spinlocks", state="on", retries="8191")
