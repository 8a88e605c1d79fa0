"""NICs on a network inside QEMU, from which nothing can be reached.

libvirt's own <interface type="user"> cannot be restricted, so it would let guests out as the host. These go on QEMU's
command line instead, and are attached and detached through its monitor.
"""

import ipaddress
import logging
import re
from collections.abc import Iterator, Sequence

import libvirt
import libvirt_qemu

from wharfinger.drivers.base import DriverError
from wharfinger.drivers.libvirt.devices.model import Nic, alias
from wharfinger.drivers.libvirt.machine import Machine

LOG = logging.getLogger(__name__)

# The NICs have a PCI bridge to themselves. libvirt does not know of it, and fills the slots from the bottom.
BUS, BUS_SLOT = "ports", 0x1E
NIC_DEVICES = {
    "virtio": "virtio-net-pci",
    **{model: model for model in ("e1000", "e1000e", "igb", "rtl8139", "ne2k_pci", "pcnet", "vmxnet3")},
}


def network_id(nic: Nic) -> str:
    return f"net-{nic.id}"


def arguments(machine: Machine, nics: Sequence[Nic]) -> Iterator[str]:
    bridge = "pcie-pci-bridge,bus=pcie.0" if machine.q35 else "pci-bridge,bus=pci.0,chassis_nr=255"
    yield from ("-device", f"{bridge},id={BUS},addr={BUS_SLOT:#x}")
    for nic in nics:
        yield from ("-netdev", _network(nic), "-device", _device(machine, nic))


def slot_in(domain_xml: str, nic: Nic) -> int:
    found = re.search(rf"id={alias(nic)},addr=0x(\w+)", domain_xml)
    return int(found[1], 16) if found else nic.slot


def is_attached(domain: libvirt.virDomain, nic: Nic) -> bool:
    return f"{alias(nic)}: " in monitor(domain, "info network")


def attach(domain: libvirt.virDomain, machine: Machine, nic: Nic) -> None:
    # netdev_add fails harmlessly if an earlier call has already done it.
    monitor(domain, f"netdev_add {_network(nic)}")
    if stderr_text := monitor(domain, f"device_add {_device(machine, nic)}").strip():
        LOG.error("QEMU could not add port %s: %s", nic.id, stderr_text)
        raise DriverError(f"The hypervisor could not add port {nic.id}.")


def request_detach(domain: libvirt.virDomain, nic: Nic) -> None:
    monitor(domain, f"device_del {alias(nic)}")


def close(domain: libvirt.virDomain, nic: Nic) -> None:
    """Remove the NIC's network backend and its forwarded loopback ports."""
    monitor(domain, f"netdev_del {network_id(nic)}")


def monitor(domain: libvirt.virDomain, command: str) -> str:
    """Run a QEMU monitor command. A failure shows only in the returned text."""
    return str(libvirt_qemu.qemuMonitorCommand(domain, command, libvirt_qemu.VIR_DOMAIN_QEMU_MONITOR_COMMAND_HMP))


def _device(machine: Machine, nic: Nic) -> str:
    place = f"bus={BUS},id={alias(nic)},addr={nic.slot:#x}"
    flags = (",mq=on" if machine.multiqueue else "") + (",packed=on" if machine.packed_ring else "")
    return f"{NIC_DEVICES[machine.nic_model]},{place},netdev={network_id(nic)},mac={nic.mac},romfile={flags}"


def _network(nic: Nic) -> str:
    return f"user,id={network_id(nic)},restrict=on{_addressing(nic)}"


def _addressing(nic: Nic) -> str:
    """The guest is leased its port's address. QEMU needs two others of the subnet for itself."""
    if not nic.address:
        return ""
    guest = ipaddress.IPv4Interface(nic.address)
    # QEMU takes prefixes from 4 bits.
    network = ipaddress.IPv4Network((guest.ip, min(max(guest.network.prefixlen, 4), 29)), strict=False)
    host, dns, *_ = (network[index] for index in (1, 2, 3) if network[index] != guest.ip)
    return f",ipv6=off,net={network},host={host},dns={dns},dhcpstart={guest.ip}"
