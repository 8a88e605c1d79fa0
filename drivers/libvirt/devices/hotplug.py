"""Changing the ports and volumes of a guest that may be running."""

import logging
import time
import xml.etree.ElementTree as ET
from collections.abc import Sequence

import libvirt

from wharfinger.common.model import Power, Vif, Volume
from wharfinger.drivers.base import DriverError
from wharfinger.drivers.libvirt import power
from wharfinger.drivers.libvirt.devices import host_connections, planning
from wharfinger.drivers.libvirt.devices.model import Device, Drive, Nic, alias
from wharfinger.drivers.libvirt.domain import disk_xml, interface_xml, user_network
from wharfinger.drivers.libvirt.guest_context import GuestContext
from wharfinger.drivers.libvirt.guest_registry import Found
from wharfinger.drivers.libvirt.machine import Machine
from wharfinger.drivers.libvirt.records import Stage
from wharfinger.drivers.libvirt.storage.backend import GIB

LOG = logging.getLogger(__name__)

# A guest that is booting misses the request to give a device up. A PCIe slot takes a second one within five seconds of
# the first as a change of mind.
ASK_AGAIN_SECONDS = 8


def set_devices(call: GuestContext, vifs: Sequence[Vif], volumes: Sequence[Volume]) -> None:
    if not (found := call.find()):
        return
    if found.stage is not Stage.WHOLE:
        _keep_only(call, found, {*(vif.port_id for vif in vifs), *(volume.id for volume in volumes)})
        return
    found = call.settle()
    planned = planning.plan(call.context.conf, found.machine, vifs, volumes)
    if found.power is Power.SUSPENDED and {*map(alias, planned.all)} != {*map(alias, found.held.all)}:
        raise DriverError("A suspended guest's ports and volumes cannot be changed.")
    host_connections.want(call, planned)
    if found.power is Power.SUSPENDED:
        # Only connections that have been replaced. The guest is restored onto the new ones.
        for drive in call.require().leaving.drives:
            host_connections.let_go(call, drive)
        return
    for device in call.require().leaving.all:
        _take_out(call, device)
        host_connections.let_go(call, device)
    for device in call.require().devices.all:
        if not (domain := call.require().active):
            host_connections.make_ready(call, device)
        elif not _has(domain, device):
            _put_in(domain, found.machine, host_connections.make_ready(call, device))
        elif isinstance(device, Drive):
            _show_size(call, domain, device)
    power.open_ports(call.forwards, call.require())


def _keep_only(call: GuestContext, found: Found, ids: set[str]) -> None:
    """For a guest that was never finished, or is elsewhere."""
    if found.active:
        raise DriverError("The guest is being migrated.")
    for device in found.held.all:
        if device.id not in ids:
            host_connections.let_go(call, device)


def _has(domain: libvirt.virDomain, device: Device) -> bool:
    if isinstance(device, Nic) and not device.wiring:
        return user_network.has(domain, device)
    return _element(ET.fromstring(domain.XMLDesc()), device) is not None


def _element(domain: ET.Element, device: Device) -> ET.Element | None:
    return domain.find(f"devices/*/alias[@name='{alias(device)}']/..")


def _put_in(domain: libvirt.virDomain, machine: Machine, device: Device) -> None:
    """Only into the running guest, since its domain is defined anew at each boot."""
    if isinstance(device, Nic) and not device.wiring:
        user_network.put_in(domain, machine, device)
        return
    (devices,) = ET.fromstring(domain.XMLDesc()).findall("devices")
    before = len(devices)
    if isinstance(device, Nic):
        interface_xml.add_interface(devices, machine, device)
    else:
        disk_xml.add_volume(devices, machine, device)
    try:
        for element in devices[before:]:
            domain.attachDeviceFlags(ET.tostring(element, encoding="unicode"), libvirt.VIR_DOMAIN_AFFECT_LIVE)
    except libvirt.libvirtError as error:
        if "No more available PCI slots" in str(error):
            raise DriverError("The guest has no free slot. Attach it while the server is stopped.") from error
        raise


def _take_out(call: GuestContext, device: Device) -> None:
    """Returns once QEMU has closed it, and no boot can bring it back."""
    deadline = time.monotonic() + call.context.conf.libvirt.device_detach_timeout
    ask_at = 0.0
    while (found := call.require()).active and _has(found.active, device):
        if time.monotonic() >= deadline:
            raise DriverError(f"The guest did not give up {_named(device)}. It may be in use there.")
        if time.monotonic() >= ask_at:
            ask_at = time.monotonic() + ASK_AGAIN_SECONDS
            _ask_for(found, found.active, device)
        call.give_way()
        call.wait()
    if found.active and isinstance(device, Nic) and not device.wiring:
        user_network.close(found.active, device)
    elif found.active:
        # libvirt drops a disk from the domain just before QEMU closes it. This call has to wait for the end of that.
        found.active.memoryStats()
    if found.domain:
        defined = ET.fromstring(found.domain.XMLDesc(libvirt.VIR_DOMAIN_XML_INACTIVE | libvirt.VIR_DOMAIN_XML_SECURE))
        if (element := _element(defined, device)) is not None:
            # Or else a start by hand would open a path that is another volume's by then.
            defined.findall("devices")[0].remove(element)
            call.hypervisor.api.defineXML(ET.tostring(defined, encoding="unicode"))


def _ask_for(found: Found, domain: libvirt.virDomain, device: Device) -> None:
    unasked = isinstance(device, Drive) and disk_xml.bus_of(found.machine, device) == "scsi"
    if found.power is Power.PAUSED and not unasked:
        # It would do so when it went on, long after the failure was reported.
        raise DriverError(f"A paused guest cannot give up {_named(device)}.")
    # QEMU refuses while an earlier request stands. The deadline covers any other cause.
    try:
        if isinstance(device, Nic) and not device.wiring:
            user_network.ask_for(domain, device)
        else:
            domain.detachDeviceAlias(alias(device), libvirt.VIR_DOMAIN_AFFECT_LIVE)
    except libvirt.libvirtError as error:
        LOG.info("Asking server %s for %s: %s", found.guest.server_id, _named(device), error)


def _show_size(call: GuestContext, domain: libvirt.virDomain, drive: Drive) -> None:
    host_connections.measure(call, drive)
    target = ET.fromstring(domain.XMLDesc()).findall(f"devices/disk[serial='{drive.id}']/target")[0].attrib["dev"]
    # QEMU would also make it smaller, and the guest may have booted with a newer size than this.
    if domain.blockInfo(target)[0] < drive.size_gb * GIB:
        domain.blockResize(target, drive.size_gb * GIB, libvirt.VIR_DOMAIN_BLOCK_RESIZE_BYTES)


def _named(device: Device) -> str:
    return f"{'port' if isinstance(device, Nic) else 'volume'} {device.id}"
