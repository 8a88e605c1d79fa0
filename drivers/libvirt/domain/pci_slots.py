"""Room on the PCI bus for virtio disks and NICs, each of which is a PCI device."""

import xml.etree.ElementTree as ET

from wharfinger.common.guest.disks import BUS_LIMITS, VIRTIO
from wharfinger.drivers.base import DriverError
from wharfinger.drivers.libvirt.domain import user_network
from wharfinger.drivers.libvirt.domain.elements import add
from wharfinger.drivers.libvirt.machine import Machine

# The rest of the root bus is for NICs and other devices.
DISKS_ON_ROOT_BUS = 12
# The chipset and the screen have the first three.
ROOT_SLOTS, BRIDGE_SLOTS = range(3, 32), range(1, 32)
PCIE_NICS = ("virtio", "e1000e", "igb")
NO_FREE_SLOT = "The guest has no free slot. Attach it while the server is stopped."


def spread(devices: ET.Element, machine: Machine) -> None:
    """Put a `pc` guest's further disks on bridges, whose spare slots then take attached volumes.

    libvirt would first fill the root bus, including the slot of user networking. On `q35` it adds root ports by itself.
    """
    for number, disk in enumerate(() if machine.q35 else _virtio_disks(devices)[DISKS_ON_ROOT_BUS:]):
        bridge, index = divmod(number, len(BRIDGE_SLOTS))
        if index == 0:
            add(devices, "controller", type="pci", index=str(bridge + 1), model="pci-bridge")
        _add_address(disk, bridge + 1, BRIDGE_SLOTS[index])


def place(running: ET.Element, machine: Machine, disk: ET.Element) -> None:
    """Choose the slot of a disk that is attached to a running guest."""
    if not (free := _free_slots(running, machine)):
        raise DriverError(NO_FREE_SLOT)
    if not machine.q35:
        _add_address(disk, *free[0])


def max_virtio_disks(running: ET.Element, machine: Machine) -> int:
    """How many virtio disks the guest can have until its next boot."""
    return min(len(_virtio_disks(running)) + len(_free_slots(running, machine)), BUS_LIMITS[VIRTIO])


def max_nics(running: ET.Element, machine: Machine) -> int | None:
    """The same for NICs. None if they are on a bridge, which has room for all that a guest can have."""
    if machine.user_network or (machine.q35 and machine.nic_model not in PCIE_NICS):
        return None
    return len(running.findall("interface")) + len(_free_slots(running, machine))


def _virtio_disks(devices: ET.Element) -> list[ET.Element]:
    return devices.findall(f"disk/target[@bus='{VIRTIO}']/..")


def _free_slots(running: ET.Element, machine: Machine) -> list[tuple[int, int]]:
    """Each is a bus and a slot."""

    def buses(model: str) -> list[int]:
        return [int(each.attrib["index"]) for each in running.iterfind(f"controller[@model='{model}']")]

    addresses = running.iterfind("*/address[@type='pci']")
    taken = {(int(each.attrib["bus"], 0), int(each.attrib["slot"], 0)) for each in addresses}
    if machine.user_network:
        taken.add((0, user_network.BUS_SLOT))
    if machine.q35:
        slots = [(bus, 0) for bus in buses("pcie-root-port")]
    else:
        slots = [(0, slot) for slot in ROOT_SLOTS] + [(bus, n) for bus in buses("pci-bridge") for n in BRIDGE_SLOTS]
    return [slot for slot in slots if slot not in taken]


def _add_address(disk: ET.Element, bus: int, slot: int) -> None:
    add(disk, "address", type="pci", domain="0", bus=str(bus), slot=str(slot), function="0")
