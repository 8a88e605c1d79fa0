"""The destination side of a live migration. The source reaches this host's libvirtd and QEMU only through a relay.

The guest arrives paused, because a source that misses this host's last reply resumes its own guest. The copy runs only
after proof that the source's guest is gone. That proof comes from the source's driver through the channel, or else from
the conductor.

The host stops listening by closing the relay, and then defining a blocker: see blockers.py.
"""

import time

import libvirt
import msgspec

from wharfinger.common.model import GuestSpec, Offer, Value
from wharfinger.drivers.base import GuestRef, HypervisorUnavailable
from wharfinger.drivers.disk_transfer import relays
from wharfinger.drivers.libvirt import blockers
from wharfinger.drivers.libvirt.connection import ignoring, undefine
from wharfinger.drivers.libvirt.description import Description
from wharfinger.drivers.libvirt.domain import domain_xml
from wharfinger.drivers.libvirt.guest_context import GuestContext
from wharfinger.drivers.libvirt.guest_registry import INCOMING
from wharfinger.drivers.libvirt.migration import sockets
from wharfinger.drivers.libvirt.migration.handshake import Destination
from wharfinger.drivers.libvirt.operations import power
from wharfinger.drivers.libvirt.records import Stage

# How long one call waits for a migration that is under way to end.
WAIT_SECONDS = 10
# The messages that the source may send once its guest is gone, by whether the guest was running.
SOURCE_MESSAGES = {True: "left running", False: "left paused"}


class SourceLeft(Value, frozen=True):
    """The meaning of one of SOURCE_MESSAGES. It is stored in the grant, so the source cannot name another guest."""

    guest: GuestRef
    run: bool

    @classmethod
    def read(cls, text: str) -> "SourceLeft":
        return msgspec.json.decode(text, type=cls)


def listen(call: GuestContext, spec: GuestSpec, *, copy_disks: bool) -> Offer:
    conf = call.context.conf
    address = conf.libvirt.live_migration_inbound_addr or conf.my_ip
    relay = relays.Target(str(address), str(sockets.socket_of(conf.libvirt.connection_uri)))
    machine, devices = call.plan(spec)
    found = call.find_or_register(
        stage=Stage.AWAITED, machine=machine, devices=devices, description=Description.of(spec)
    )
    notifications = {
        message: msgspec.json.encode(SourceLeft(call.guest, run)).decode() for run, message in SOURCE_MESSAGES.items()
    }
    terms = call.disks.expect(call.guest, spec, copy_disks=copy_disks, notifications=notifications, relay=relay)
    domain = domain_xml.render(power.prepare(call, machine, found.devices))
    destination = Destination.issue(conf, call.hypervisor, domain)
    blockers.remove(call.hypervisor, call.guest)
    return Offer(terms | destination.terms())


def stop_listening(call: GuestContext) -> None:
    """Cuts off a migration in progress, and waits until libvirtd has either dropped its copy or kept it.

    A cut is safe at any moment, since the source ends its guest only on this host's last reply. Killing the copy is
    not: that reply may just have left.
    """
    call.disks.close_relay(call.guest)
    deadline = time.monotonic() + WAIT_SECONDS
    while (found := call.find()) and found.stage is Stage.AWAITED:
        if found.domain and not found.active:
            # The domain is left over from a migration that failed in its last step.
            with ignoring(libvirt.VIR_ERR_OPERATION_INVALID):
                undefine(found.domain)
        if blockers.define(call.hypervisor, call.guest):
            break
        if time.monotonic() > deadline:
            raise HypervisorUnavailable("The guest is still migrating to this host.")
        call.wait()
    if not (found and found.stage is Stage.HELD):
        call.disks.withdraw(call.guest)


def take_over(call: GuestContext, *, run: bool, keep_memory: bool) -> None:
    """The source's proof and the conductor's may come at the same time, and again later."""
    found = call.require()
    if found.stage in INCOMING:
        if found.domain and not (keep_memory and found.active):
            power.force_off(found)
            undefine(found.domain)
        try:
            if found.active and keep_memory and run:
                with ignoring(libvirt.VIR_ERR_OPERATION_INVALID):
                    found.active.resume()
        finally:
            # If the resume failed, this is now a paused guest, which its owner can unpause or reboot.
            call.registry.accept(call.guest, running=run)
    blockers.remove(call.hypervisor, call.guest)
    call.disks.withdraw(call.guest)
    power.open_ports(call.forwards, call.require())
