"""Keeps out a live migration that this host no longer expects.

libvirtd may still be working on calls that came through a relay before it was closed, and has no call to end them. But
it refuses a domain whose UUID is already defined under another name. A *blocker* is an empty domain with the server's
UUID and a name that no guest has. Either defining it succeeds and the guest can never arrive, whatever its name, or the
guest has arrived first.
"""

import xml.etree.ElementTree as ET

import libvirt

from wharfinger.drivers.base import GuestRef
from wharfinger.drivers.libvirt.connection import Hypervisor, ignoring, undefine
from wharfinger.drivers.libvirt.domain.elements import add
from wharfinger.drivers.libvirt.machine import ARCHITECTURE, DOMAIN_PREFIX

PREFIX = f"{DOMAIN_PREFIX}blocker-"


def define(hypervisor: Hypervisor, guest: GuestRef) -> bool:
    """Returns False if the host has a domain of the server, even one that is still arriving."""
    domain = ET.Element("domain", type=hypervisor.virt_type)
    add(domain, "name", PREFIX + guest.claim_id)
    add(domain, "uuid", guest.server_id)
    add(domain, "title", "Keeps out a live migration that was given up")
    add(domain, "memory", "16", unit="MiB")
    add(add(domain, "os"), "type", "hvm", arch=ARCHITECTURE)
    with ignoring(libvirt.VIR_ERR_OPERATION_FAILED):
        hypervisor.api.defineXML(ET.tostring(domain, encoding="unicode"))
        return True
    return False


def remove(hypervisor: Hypervisor, guest: GuestRef) -> None:
    # A blocker of release 0.1.0 has the claim's UUID.
    for blocker in (hypervisor.domain_named(PREFIX + guest.claim_id), hypervisor.domain(guest.claim_id)):
        if blocker:
            undefine(blocker)


def is_blocker(domain: libvirt.virDomain) -> bool:
    return bool(domain.name().startswith(PREFIX))
