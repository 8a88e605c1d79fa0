"""NICs on a network inside QEMU, from which nothing can be reached.

libvirt's own <interface type="user"> cannot be restricted, so it would let guests out as the host. These go on QEMU's
command line instead.
"""

import ipaddress
from collections.abc import Iterator

from wharfinger.drivers.libvirt.machine import Machine, Nic

# libvirt does not know of devices on QEMU's command line, and fills the PCI slots from the bottom. q35 has the last.
FIRST_SLOT = 0x10
SLOTS = 8
MAX_NICS = 16
NIC_DEVICES = {
    "virtio": "virtio-net-pci",
    **{model: model for model in ("e1000", "e1000e", "rtl8139", "ne2k_pci", "pcnet", "vmxnet3")},
}


def network_id(number: int) -> str:
    return f"port{number}"


def arguments(machine: Machine) -> Iterator[str]:
    for number, nic in enumerate(machine.nics):
        slot, function = divmod(number, MAX_NICS // SLOTS)
        device = [
            NIC_DEVICES[machine.nic_model],
            f"netdev={network_id(number)}",
            f"mac={nic.mac}",
            f"bus={'pcie.0' if machine.q35 else 'pci.0'}",
            f"addr={FIRST_SLOT + slot:#x}.{function}",
            "multifunction=on",
            "romfile=",
            *(["mq=on"] if machine.multiqueue else []),
        ]
        yield from (
            "-netdev",
            f"user,id={network_id(number)},restrict=on{_addressing(nic)}",
            "-device",
            ",".join(device),
        )


def _addressing(nic: Nic) -> str:
    """The guest is leased its port's address. QEMU needs two others of the subnet for itself."""
    if not nic.address:
        return ""
    guest = ipaddress.IPv4Interface(nic.address)
    # QEMU takes prefixes from 4 bits.
    network = ipaddress.IPv4Network((guest.ip, min(max(guest.network.prefixlen, 4), 29)), strict=False)
    host, dns, *_ = (network[index] for index in (1, 2, 3) if network[index] != guest.ip)
    return f",ipv6=off,net={network},host={host},dns={dns},dhcpstart={guest.ip}"
