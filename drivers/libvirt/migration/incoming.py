"""The destination of a live migration. The source's libvirtd hands the guest straight to this host's.

The guest arrives paused, since a source that misses this host's last answer resumes its own. It runs here only on proof
that the source's is gone, which the source's driver gives through the channel, or else the conductor.

libvirt takes a guest from any peer that it trusts, and has no call to stop that. But it lets only one domain have a
name. So a host stops listening by defining a *bar*: an empty domain with the guest's name and the claim's UUID. Either
that succeeds and the guest can never come, or the guest was first.
"""

import time
import xml.etree.ElementTree as ET

import libvirt
import msgspec

from wharfinger.common.model import GuestSpec, Offer, Value
from wharfinger.drivers.base import GuestRef, HypervisorUnavailable
from wharfinger.drivers.libvirt import power
from wharfinger.drivers.libvirt.connection import ignoring, undefine
from wharfinger.drivers.libvirt.domain import domain_xml
from wharfinger.drivers.libvirt.domain.device_xml import add
from wharfinger.drivers.libvirt.guest_context import GuestContext
from wharfinger.drivers.libvirt.guest_registry import INCOMING
from wharfinger.drivers.libvirt.machine import ARCHITECTURE
from wharfinger.drivers.libvirt.migration.handshake import Invitation
from wharfinger.drivers.libvirt.records import Stage

# How long one call waits for a migration that is under way to end.
PATIENCE_SECONDS = 10
# What the source may tell once its guest is gone, by whether that was running.
NEWS = {True: "left running", False: "left paused"}


class Proof(Value, frozen=True):
    """What a piece of NEWS means. It is kept with the grant, so the source cannot name another guest."""

    guest: GuestRef
    run: bool

    @classmethod
    def read(cls, text: str) -> "Proof":
        return msgspec.json.decode(text, type=cls)


def listen(call: GuestContext, spec: GuestSpec, *, copy_disks: bool) -> Offer:
    machine, devices = call.plan(spec)
    found = call.admit(stage=Stage.AWAITED, machine=machine, devices=devices)
    tells = {news: msgspec.json.encode(Proof(call.guest, run)).decode() for run, news in NEWS.items()}
    terms = call.disks.expect(call.guest, spec, copy_disks=copy_disks, tells=tells)
    invitation = Invitation.issue(call.context.conf, call.hypervisor, power.describe(call, machine, found.devices))
    unbar(call)
    return Offer(terms | invitation.terms())


def stop_listening(call: GuestContext) -> None:
    """A guest that is on its way is waited for. To kill it could be to kill the only one: it may switch at any time."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (found := call.find()) and found.stage is Stage.AWAITED:
        if found.domain and not found.active:
            # A migration that failed in its last step left it.
            with ignoring(libvirt.VIR_ERR_OPERATION_INVALID):
                undefine(found.domain)
        if _bar(call):
            break
        if time.monotonic() > deadline:
            raise HypervisorUnavailable("The guest is still on its way here.")
        call.wait()
    if not (found and found.stage is Stage.HELD):
        call.disks.withdraw(call.guest)


def take_over(call: GuestContext, *, run: bool, keep_memory: bool) -> None:
    """The source's proof and the conductor's may come at the same time, and again later."""
    found = call.require()
    if found.stage in INCOMING:
        if found.domain and not (keep_memory and found.active):
            power.cut(found)
            undefine(found.domain)
        try:
            if found.active and keep_memory and run:
                with ignoring(libvirt.VIR_ERR_OPERATION_INVALID):
                    found.active.resume()
        finally:
            # One that would not resume is then a paused guest, which its owner can unpause or reboot.
            call.census.accept(call.guest, running=run)
    unbar(call)
    call.disks.withdraw(call.guest)
    power.open_ports(call.forwards, call.require())


def unbar(call: GuestContext) -> None:
    if bar := call.hypervisor.domain(call.guest.claim_id):
        undefine(bar)


def _bar(call: GuestContext) -> bool:
    domain = ET.Element("domain", type=call.hypervisor.virt_type)
    add(domain, "name", f"wharfinger-{call.guest.server_id}")
    add(domain, "uuid", call.guest.claim_id)
    add(domain, "title", "Keeps out a live migration that was given up")
    add(add(domain, "metadata"), f"{{{domain_xml.NAMESPACE}}}guest", claim=call.guest.claim_id)
    add(domain, "memory", "16", unit="MiB")
    add(add(domain, "os"), "type", "hvm", arch=ARCHITECTURE)
    with ignoring(libvirt.VIR_ERR_OPERATION_FAILED):
        call.hypervisor.api.defineXML(ET.tostring(domain, encoding="unicode"))
        return True
    return False
