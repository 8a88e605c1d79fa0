"""Builds a guest's domain XML as an element tree, so that users' text is always escaped."""

import xml.etree.ElementTree as ET
from typing import Protocol

from msgspec.structs import replace

from wharfinger.drivers.libvirt.devices.model import Devices
from wharfinger.drivers.libvirt.domain import (
    device_xml,
    disk_xml,
    firmware_xml,
    interface_xml,
    limits_xml,
    monitoring_xml,
    serial_xml,
    user_network,
)
from wharfinger.drivers.libvirt.domain.elements import Definition, add, child, replace_children
from wharfinger.drivers.libvirt.machine import Machine, default_domain_name

NAMESPACE = "urn:wharfinger:guest:1"


class DeviceKind(Protocol):
    """A module that has the XML of one kind of device."""

    def render(self, domain: ET.Element, definition: Definition) -> None:
        """Add the guest's devices of this kind."""

    def relocate(self, domain: ET.Element, destination: ET.Element, definition: Definition) -> None:
        """Make the running guest's devices of this kind use the host resources that they have in `destination`."""


# device_xml comes last, because it adds the controllers that the other devices need.
DEVICE_KINDS: tuple[DeviceKind, ...] = (firmware_xml, disk_xml, interface_xml, serial_xml, monitoring_xml, device_xml)


def render(definition: Definition) -> str:
    """Return the XML with which the guest boots. Its volumes must be connected.

    Changes nothing. Raises UnfitRequest if the guest has more disks than its bus allows.
    """
    guest, machine = definition.guest, definition.machine
    domain = ET.Element("domain", type=definition.virt_type)
    add(domain, "name", machine.domain_name or default_domain_name(guest.server_id))
    add(domain, "uuid", guest.server_id)
    owner = add(add(domain, "metadata"), f"{{{NAMESPACE}}}guest", claim=guest.claim_id)
    add(owner, f"{{{NAMESPACE}}}name", machine.name)
    add(owner, f"{{{NAMESPACE}}}project", machine.project_id)
    add(domain, "memory", str(machine.memory_mb), unit="MiB")
    add(domain, "vcpu", str(machine.vcpus))
    limits_xml.add_cputune(domain, machine.cpu_limits)
    _add_cpu(domain, machine)
    _add_features_and_clock(domain, machine, kvm=definition.virt_type == "kvm")
    add(domain, "devices")
    for kind in DEVICE_KINDS:
        kind.render(domain, definition)
    return ET.tostring(domain, encoding="unicode")


def relocate(running_xml: str, destination_xml: str, definition: Definition) -> str:
    """Return a running or suspended guest's XML with the claim, files, volumes and ports of `destination_xml`.

    `definition` describes the guest as it runs, and `destination_xml` is what `render` gives on the host where it is to
    continue. The domain's name, and everything that the guest can see, stay the same. Raises DriverError if the
    destination lacks one of the guest's devices.
    """
    domain, destination = ET.fromstring(running_xml), ET.fromstring(destination_xml)
    replace_children(domain, destination, "metadata")
    for kind in DEVICE_KINDS:
        kind.relocate(domain, destination, definition)
    return ET.tostring(domain, encoding="unicode")


def claim_in(metadata: str) -> str | None:
    return ET.fromstring(metadata).get("claim")


def virt_type_in(xml: str) -> str | None:
    return ET.fromstring(xml).get("type")


def as_arrived(machine: Machine, xml: str) -> Machine:
    """Update what this host planned, to match the name and machine type of the guest that has migrated here."""
    domain = ET.fromstring(xml)
    cdrom = domain.find("devices/disk[@device='cdrom']/target")
    return replace(
        machine,
        domain_name=domain.findtext("name"),
        machine_type=child(domain, "os/type").attrib["machine"],
        pcie_ports=len(domain.findall("devices/controller[@model='pcie-root-port']")),
        cdrom_bus=machine.cdrom_bus if cdrom is None else cdrom.attrib["bus"],
    )


def devices_as_arrived(devices: Devices, xml: str) -> Devices:
    return replace(devices, nics=tuple(replace(nic, slot=user_network.slot_in(xml, nic)) for nic in devices.nics))


def _add_cpu(domain: ET.Element, machine: Machine) -> None:
    cpu = add(domain, "cpu")
    if machine.cpu.mode:
        cpu.set("mode", machine.cpu.mode)
    if machine.cpu.model:
        add(cpu, "model", machine.cpu.model, fallback="forbid")
    if shape := machine.topology:
        add(cpu, "topology", sockets=str(shape.sockets), cores=str(shape.cores), threads=str(shape.threads))
    if machine.address_mode:
        bits = {"bits": str(machine.address_bits)} if machine.address_mode == "emulate" else {}
        add(cpu, "maxphysaddr", mode=machine.address_mode, **bits)
    for flag, wanted in machine.cpu.flags.items():
        add(cpu, "feature", name=flag, policy="require" if wanted else "disable")


def _add_features_and_clock(domain: ET.Element, machine: Machine, *, kvm: bool) -> None:
    features = add(domain, "features")
    add(features, "acpi")
    add(features, "apic")
    if machine.pmu is not None:
        add(features, "pmu", state="on" if machine.pmu else "off")
    if machine.hide_hypervisor:
        add(add(features, "kvm"), "hidden", state="on")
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
        for name in machine.enlightenments:
            add(enlightenments, name, state="on", **({"retries": "8191"} if name == "spinlocks" else {}))
        if machine.hide_hypervisor:
            # The enlightenments would otherwise name Microsoft's hypervisor.
            add(enlightenments, "vendor_id", state="on", value="GenericCloud")
