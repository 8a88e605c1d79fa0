"""A guest's domain, built as a tree so that users' text stays text."""

import xml.etree.ElementTree as ET

from msgspec.structs import replace

from wharfinger.drivers.base import GuestRef
from wharfinger.drivers.libvirt import device_xml, user_network
from wharfinger.drivers.libvirt.device_xml import add
from wharfinger.drivers.libvirt.machine import ARCHITECTURE, Machine
from wharfinger.drivers.libvirt.storage.layout import Layout

NAMESPACE = "urn:wharfinger:guest:1"
QEMU_NAMESPACE = "http://libvirt.org/schemas/domain/qemu/1.0"


def render(guest: GuestRef, machine: Machine, layout: Layout, virt_type: str) -> str:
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
    device_xml.add_devices(add(domain, "devices"), machine, layout)
    if machine.nics:
        command_line = add(domain, f"{{{QEMU_NAMESPACE}}}commandline")
        for argument in user_network.arguments(machine):
            add(command_line, f"{{{QEMU_NAMESPACE}}}arg", value=argument)
    return ET.tostring(domain, encoding="unicode")


def claim_in(metadata: str) -> str | None:
    return ET.fromstring(metadata).get("claim")


def virt_type_in(xml: str) -> str | None:
    return ET.fromstring(xml).get("type")


def relocate(running_xml: str, destination_xml: str) -> str:
    """The running guest's own hardware, with the claim and the storage that the destination has for it.

    Disks are paired by their serial numbers, since a destination with other defaults may have chosen other buses.
    """
    domain, there = ET.fromstring(running_xml), ET.fromstring(destination_xml)
    _graft(domain, there, "metadata")
    _graft(domain.findall("os")[0], there.findall("os")[0], "nvram")
    theirs = {disk.findtext("serial"): disk for disk in there.iterfind("devices/disk")}
    for disk in domain.iterfind("devices/disk"):
        _graft(disk, theirs[disk.findtext("serial")], "driver", "source", "auth", "backingStore")
    # libvirt lists the serial port a second time, as the console.
    for port in (*domain.iterfind("devices/serial"), *domain.iterfind("devices/console")):
        _graft(port, there.findall("devices/serial")[0], "source", "log")
    return ET.tostring(domain, encoding="unicode")


def as_arrived(machine: Machine, xml: str) -> Machine:
    """What this host planned for a guest, with the parts that follow from the machine type that it came with."""
    domain = ET.fromstring(xml)
    return replace(
        machine,
        machine_type=domain.findall("os/type")[0].attrib["machine"],
        pcie_ports=len(domain.findall("devices/controller[@model='pcie-root-port']")),
        cdrom_bus=domain.findall("devices/disk[@device='cdrom']/target")[0].attrib["bus"],
    )


def _graft(element: ET.Element, donor: ET.Element, *tags: str) -> None:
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
