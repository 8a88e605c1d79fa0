"""The destination of a live migration. The source's libvirtd hands the guest straight to this host's.

libvirt takes a guest from any peer that it trusts, and has no call to stop that. But it lets only one domain have a
name. So a host stops listening by defining a *bar*: an empty domain with the guest's name and the claim's UUID. Either
that succeeds and the guest can never come, or the guest was first.
"""

import time
import xml.etree.ElementTree as ET

import libvirt

from wharfinger.common.model import GuestSpec, Offer
from wharfinger.drivers.base import HypervisorUnavailable
from wharfinger.drivers.libvirt import domain_xml, power
from wharfinger.drivers.libvirt.call import Call
from wharfinger.drivers.libvirt.connection import ignoring, undefine
from wharfinger.drivers.libvirt.device_xml import add
from wharfinger.drivers.libvirt.invitation import Invitation
from wharfinger.drivers.libvirt.machine import ARCHITECTURE
from wharfinger.drivers.libvirt.records import Stage

# How long one call waits for a migration that is under way to end.
PATIENCE_SECONDS = 10


def listen(call: Call, spec: GuestSpec, *, copy_disks: bool) -> Offer:
    machine, devices = call.plan(spec)
    found = call.admit(stage=Stage.AWAITED, machine=machine, devices=devices)
    terms = call.disks.expect(call.guest, spec, copy_disks=copy_disks)
    invitation = Invitation.issue(call.context.conf, call.hypervisor, power.describe(call, machine, found.devices))
    unbar(call)
    return Offer(terms | invitation.terms())


def stop_listening(call: Call) -> None:
    """A guest that is on its way is waited for. To kill it could be to kill the only one: it may switch at any time."""
    call.disks.withdraw(call.guest)
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (found := call.find()) and found.stage is Stage.AWAITED:
        if found.domain and not found.active:
            # A migration that failed in its last step left it.
            with ignoring(libvirt.VIR_ERR_OPERATION_INVALID):
                undefine(found.domain)
        if _bar(call):
            return
        if time.monotonic() > deadline:
            raise HypervisorUnavailable("The guest is still on its way here.")
        call.wait()
    if found:
        power.open_ports(call.forwards, found)


def unbar(call: Call) -> None:
    if bar := call.hypervisor.domain(call.guest.claim_id):
        undefine(bar)


def _bar(call: Call) -> bool:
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
