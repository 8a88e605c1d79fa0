"""Changing the ports and volumes of a guest that may be running."""

import logging
import time
import xml.etree.ElementTree as ET
from collections.abc import Sequence

import libvirt
from msgspec.structs import replace

from wharfinger.common.guest import disks
from wharfinger.common.model import HardwareRecord, Power, Vif, Volume
from wharfinger.drivers.base import DriverError
from wharfinger.drivers.libvirt.devices import planning
from wharfinger.drivers.libvirt.devices.model import Device, Drive, Nic, alias
from wharfinger.drivers.libvirt.domain import disk_xml, interface_xml, pci_slots, user_network
from wharfinger.drivers.libvirt.domain.elements import DiskOptions, child
from wharfinger.drivers.libvirt.guest_context import GuestContext
from wharfinger.drivers.libvirt.guest_registry import GuestState
from wharfinger.drivers.libvirt.machine import Machine
from wharfinger.drivers.libvirt.operations import host_connections, metadata, power
from wharfinger.drivers.libvirt.records import Stage
from wharfinger.drivers.libvirt.storage.backend import GIB

LOG = logging.getLogger(__name__)

# A booting guest misses a detach request, so it is repeated. A PCIe slot treats a second request within five
# seconds of the first as a cancellation.
RETRY_SECONDS = 8


def set_devices(call: GuestContext, vifs: Sequence[Vif], volumes: Sequence[Volume]) -> None:
    if not (found := call.find()):
        return
    if found.stage is not Stage.COMPLETE:
        _keep_only(call, found, {*(vif.port_id for vif in vifs), *(volume.id for volume in volumes)})
        return
    found = call.wait_until_idle()
    planned = planning.plan(call.context.conf, found.machine, vifs, volumes)
    if found.power is Power.SUSPENDED and {*map(alias, planned.all)} != {*map(alias, found.held.all)}:
        raise DriverError("A suspended guest's ports and volumes cannot be changed.")
    host_connections.record_desired(call, planned)
    if found.power is Power.SUSPENDED:
        # These can only be replaced connections. The guest is restored onto the new ones.
        for drive in call.require().leaving.drives:
            host_connections.disconnect(call, drive)
        return
    for device in call.require().leaving.all:
        _detach(call, device)
        host_connections.disconnect(call, device)
    for device in call.require().devices.all:
        if not (domain := call.require().active):
            host_connections.connect(call, device)
        elif not _is_attached(domain, device):
            _attach(domain, found.machine, host_connections.connect(call, device), DiskOptions.of(call.context.conf))
        elif isinstance(device, Drive):
            _resize_in_guest(call, domain, device)
    metadata.set_ports(call, vifs)
    power.open_ports(call.forwards, call.require())


def with_limits(call: GuestContext, record: HardwareRecord) -> HardwareRecord:
    """Add how many devices the guest can have. Its slots are known only if it is running or paused."""
    record = replace(record, max_ports=planning.MAX_NICS)
    if not ((found := call.find()) and found.active and found.stage is Stage.COMPLETE):
        return record
    running = child(ET.fromstring(found.active.XMLDesc()), "devices")
    return replace(
        record,
        max_virtio_disks=pci_slots.max_virtio_disks(running, found.machine),
        max_ports_running=pci_slots.max_nics(running, found.machine),
    )


def _keep_only(call: GuestContext, found: GuestState, ids: set[str]) -> None:
    """For a guest that was never fully created, or that is on another host."""
    if found.active:
        raise DriverError("The guest is being migrated.")
    for device in found.held.all:
        if device.id not in ids:
            host_connections.disconnect(call, device)


def _is_attached(domain: libvirt.virDomain, device: Device) -> bool:
    if isinstance(device, Nic) and not device.wiring:
        return user_network.is_attached(domain, device)
    return _element(ET.fromstring(domain.XMLDesc()), device) is not None


def _element(domain: ET.Element, device: Device) -> ET.Element | None:
    return domain.find(f"devices/*/alias[@name='{alias(device)}']/..")


def _attach(domain: libvirt.virDomain, machine: Machine, device: Device, options: DiskOptions) -> None:
    """Changes only the running guest, because the domain is redefined at each boot."""
    if isinstance(device, Nic) and not device.wiring:
        user_network.attach(domain, machine, device)
        return
    (devices,) = ET.fromstring(domain.XMLDesc()).findall("devices")
    before = len(devices)
    if isinstance(device, Nic):
        interface_xml.add_interface(devices, machine, device)
    else:
        disk_xml.add_volume(devices, machine, device, options)
        if disk_xml.bus_of(machine, device) == "virtio":
            pci_slots.place(devices, machine, devices[-1])
    try:
        for element in devices[before:]:
            domain.attachDeviceFlags(ET.tostring(element, encoding="unicode"), libvirt.VIR_DOMAIN_AFFECT_LIVE)
    except libvirt.libvirtError as error:
        if "No more available PCI slots" in str(error):
            raise DriverError(pci_slots.NO_FREE_SLOT) from error
        raise


def _detach(call: GuestContext, device: Device) -> None:
    """Returns once QEMU has closed the device and no boot can bring it back."""
    deadline = time.monotonic() + call.context.conf.libvirt.device_detach_timeout
    retry_at = 0.0
    while (found := call.require()).active and _is_attached(found.active, device):
        if time.monotonic() >= deadline:
            raise DriverError(f"The guest did not release {_named(device)}. It may be in use there.")
        if time.monotonic() >= retry_at:
            retry_at = time.monotonic() + RETRY_SECONDS
            _request_detach(found, found.active, device)
        call.fail_if_superseded()
        call.wait()
    if found.active and isinstance(device, Nic) and not device.wiring:
        user_network.close(found.active, device)
    elif found.active:
        # libvirt drops a disk from the domain just before QEMU closes it. This call has to wait for the end of that.
        found.active.memoryStats()
    if found.domain:
        defined = ET.fromstring(found.domain.XMLDesc(libvirt.VIR_DOMAIN_XML_INACTIVE | libvirt.VIR_DOMAIN_XML_SECURE))
        if (element := _element(defined, device)) is not None:
            # Otherwise a manual start could open a path that belongs to another volume by then.
            defined.findall("devices")[0].remove(element)
            call.hypervisor.api.defineXML(ET.tostring(defined, encoding="unicode"))


def _request_detach(found: GuestState, domain: libvirt.virDomain, device: Device) -> None:
    bus = disk_xml.bus_of(found.machine, device) if isinstance(device, Drive) else None
    if isinstance(device, Drive) and disks.is_fixed_while_running(bus, device.device_type):
        raise DriverError(f"The guest can release {_named(device)} only while it is stopped.")
    needs_no_guest_action = bus in (disks.SCSI, disks.USB)
    if found.power is Power.PAUSED and not needs_no_guest_action:
        # The guest would release the device when it resumed, long after the failure was reported.
        raise DriverError(f"A paused guest cannot release {_named(device)}.")
    # QEMU returns an error while an earlier request is pending. The deadline covers any other cause.
    try:
        if isinstance(device, Nic) and not device.wiring:
            user_network.request_detach(domain, device)
        else:
            domain.detachDeviceAlias(alias(device), libvirt.VIR_DOMAIN_AFFECT_LIVE)
    except libvirt.libvirtError as error:
        LOG.info("Server %s: the request to detach %s failed: %s", found.guest.server_id, _named(device), error)


def _resize_in_guest(call: GuestContext, domain: libvirt.virDomain, drive: Drive) -> None:
    host_connections.refresh_size(call, drive)
    if drive.device_type:
        # A LUN tells the guest its own size, and a CD-ROM's size is read at boot.
        return
    target = ET.fromstring(domain.XMLDesc()).findall(f"devices/disk[serial='{drive.id}']/target")[0].attrib["dev"]
    # QEMU would also make it smaller, and the guest may have booted with a newer size than this.
    if domain.blockInfo(target)[0] < drive.size_gb * GIB:
        domain.blockResize(target, drive.size_gb * GIB, libvirt.VIR_DOMAIN_BLOCK_RESIZE_BYTES)


def _named(device: Device) -> str:
    return f"{'port' if isinstance(device, Nic) else 'volume'} {device.id}"
