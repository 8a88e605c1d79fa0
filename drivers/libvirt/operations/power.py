"""Starting, pausing and stopping a guest. Its domain is redefined at each boot, so libvirtd need not keep it."""

import contextlib
import dataclasses
import time
from pathlib import Path

import libvirt

from wharfinger.common.model import GuestSpec, Image, Power
from wharfinger.drivers.base import DriverError
from wharfinger.drivers.libvirt import jobs
from wharfinger.drivers.libvirt.connection import ignoring
from wharfinger.drivers.libvirt.devices.model import Devices, alias
from wharfinger.drivers.libvirt.domain import disk_xml, domain_xml
from wharfinger.drivers.libvirt.domain.elements import Definition
from wharfinger.drivers.libvirt.guest_context import ANOTHER_GUEST, GuestContext
from wharfinger.drivers.libvirt.guest_registry import GuestState
from wharfinger.drivers.libvirt.machine import Machine
from wharfinger.drivers.libvirt.operations import host_connections, metadata
from wharfinger.drivers.libvirt.port_forwarding import PortForwarder
from wharfinger.drivers.libvirt.records import Crash

PRESS_SECONDS = 2.0


def start(call: GuestContext, *, paused: bool = False) -> None:
    """Boot, restore or resume a complete guest. A guest that already runs is left as it is.

    A boot ends a rescue, connects the guest's ports and volumes, and defines its domain from its record. With `paused`,
    a guest that boots is held before its first instruction, and one that is paused stays so. Raises DriverError if the
    guest is incomplete, its record or its disks are lost, or another guest of the server is using the domain.
    """
    found = call.wait_until_idle()
    if found.power in (Power.ABSENT, Power.STOPPED, Power.CRASHED) and (found.record or not found.domain):
        machine = found.machine
        force_off(found)
        call.update_record(rescue_image_id=None, crash=None)
        call.disks.remove_rescue(call.guest)
        _boot(call, machine, paused=paused)
    elif found.domain and not found.active:
        _restore(call, found, found.domain)
    elif found.domain and found.state[0] == libvirt.VIR_DOMAIN_PMSUSPENDED:
        found.domain.pMWakeup()
    elif found.domain and found.state[0] == libvirt.VIR_DOMAIN_PAUSED and not paused:
        found.domain.resume()
    open_ports(call.forwards, call.require())


def stop(call: GuestContext, grace_seconds: int) -> None:
    found = call.require()
    if found.domain and found.power in (Power.RUNNING, Power.RESCUED):
        _ask_to_shut_down(call, found.domain, grace_seconds)
    force_off(found)
    stopped = call.require()
    if stopped.guest.lost_power:
        call.update_record(running=False)
    elif stopped.record and stopped.power is Power.CRASHED:
        call.update_record(crash=Crash.CLEARED)


def force_off(found: GuestState) -> None:
    """Stop the guest at once. Its memory is lost, including saved memory."""
    if found.domain:
        with ignoring(*jobs.TOO_LATE):
            found.domain.destroy()
        with ignoring(*jobs.TOO_LATE):
            if found.domain.hasManagedSaveImage():
                found.domain.managedSaveRemove()


def pause(call: GuestContext) -> None:
    found = call.wait_until_idle()
    if found.power is not Power.PAUSED:
        _running(found).suspend()


def suspend(call: GuestContext) -> None:
    found = call.wait_until_idle()
    if found.power is not Power.SUSPENDED:
        _running(found).managedSave(libvirt.VIR_DOMAIN_SAVE_RUNNING)
        call.find()


def inject_nmi(call: GuestContext, interrupt_id: str) -> None:
    """It is recorded first: a lost interrupt can be asked for again, but a second one could spoil the guest's dump."""
    found = call.wait_until_idle()
    if found.record and found.record.interrupt_id == interrupt_id:
        return
    if not found.active:
        raise DriverError("The guest is not running.")
    if found.record:
        call.update_record(interrupt_id=interrupt_id)
    found.active.injectNMI()


def rescue(call: GuestContext, image: Image, spec: GuestSpec, grace_seconds: int) -> None:
    found = call.wait_until_idle()
    if found.record and found.record.rescue_image_id == image.id and found.power is Power.RESCUED:
        return
    machine = call.hardware.for_rescue(call.hypervisor, found.machine, image)
    if found.record and found.record.rescue_image_id:
        stop(call, grace_seconds)
    # The guest runs on if the image turns out to be unusable.
    call.disks.create_rescue(call.guest, image, spec)
    stop(call, grace_seconds)
    call.update_record(rescue_image_id=image.id)
    _boot(call, machine, rescue=True)
    open_ports(call.forwards, call.require())


def open_ports(forwards: PortForwarder, found: GuestState) -> None:
    if found.domain and found.state[0] == libvirt.VIR_DOMAIN_RUNNING:
        forwards.ensure(found.domain, found.devices.nics)


def _boot(call: GuestContext, machine: Machine, *, rescue: bool = False, paused: bool = False) -> None:
    # In a resize on the same host, the two guests share the server's one domain, so only one can use it at a time.
    if any(other.active or other.power is Power.SUSPENDED or not other.record for other in call.others()):
        raise DriverError(ANOTHER_GUEST)
    call.disks.withdraw(call.guest)
    definition = prepare(call, machine, call.require().devices, rescue=rescue)
    domain = call.hypervisor.api.defineXML(domain_xml.render(definition))
    domain.createWithFlags(libvirt.VIR_DOMAIN_START_PAUSED if paused else 0)


def _restore(call: GuestContext, found: GuestState, domain: libvirt.virDomain) -> None:
    """The host may have booted since the guest was saved, and a volume's old path may be another's by now."""
    if not found.record and disk_xml.has_volumes(domain.XMLDesc()):
        raise DriverError("The host has lost its record of the guest's volumes. Rebuild the server.")
    if found.record and (found.held.all or found.machine.user_network):
        saved = domain.managedSaveGetXMLDesc(libvirt.VIR_DOMAIN_SAVE_IMAGE_XML_SECURE)
        nics = (nic for nic in found.held.nics if not nic.wiring or alias(nic) in saved)
        inside = Devices.of(*nics, *(drive for drive in found.held.drives if alias(drive) in saved))
        now = prepare(call, found.machine, inside, rescue=bool(found.record.rescue_image_id))
        domain.managedSaveDefineXML(domain_xml.relocate(saved, domain_xml.render(now), now))
    domain.create()
    metadata.write_to_domain(call)


def prepare(call: GuestContext, machine: Machine, devices: Devices, *, rescue: bool = False) -> Definition:
    """Create the guest's missing files, connect its devices, and return its definition for this host."""
    if machine.uefi:
        call.disks.create_nvram(call.guest, Path(machine.uefi.template))
    # A guest whose disks are missing fails before anything is connected.
    definition = call.definition(machine, devices, rescue=rescue)
    return dataclasses.replace(definition, devices=host_connections.connect_all(call, devices))


def _running(found: GuestState) -> libvirt.virDomain:
    if not (found.domain and found.power.live):
        raise DriverError("The guest is not running.")
    return found.domain


def _ask_to_shut_down(call: GuestContext, domain: libvirt.virDomain, grace_seconds: int) -> None:
    """A guest that is still booting misses the power button, so it is pressed again and again."""
    next_press = time.monotonic()
    deadline = next_press + grace_seconds
    while (now := time.monotonic()) < deadline and domain.isActive():
        call.fail_if_superseded()
        if now >= next_press:
            next_press = now + PRESS_SECONDS
            # The press also fails if QEMU exits before it has answered. The deadline covers any other cause.
            with contextlib.suppress(libvirt.libvirtError):
                domain.shutdownFlags(libvirt.VIR_DOMAIN_SHUTDOWN_ACPI_POWER_BTN)
        call.wait()
