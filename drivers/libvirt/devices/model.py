"""A guest's ports and volumes, as its record has them."""

import enum
from typing import Any

from wharfinger.common.model import Value
from wharfinger.drivers.libvirt.devices.options import GPFS, RBD
from wharfinger.drivers.libvirt.storage.layout import RbdImage

# Neutron's agents know a port's links by a prefix and this much of its ID.
NAMED_CHARACTERS = 11


class Plug(enum.StrEnum):
    # The guest's tap is a port of Open vSwitch.
    OVS = "ovs"
    # It is on a Linux bridge of its own, for iptables, which a veth pair joins to Open vSwitch.
    HYBRID = "hybrid"
    # It is on its network's Linux bridge.
    BRIDGE = "bridge"


class Wiring(Value, frozen=True, kw_only=True):
    plug: Plug
    bridge: str
    datapath: str | None = None
    # The tap is there before QEMU, so that OVN can make its flows ahead of a live migration.
    early_tap: bool = False


class Nic(Value, frozen=True, kw_only=True):
    id: str
    network_id: str
    mac: str
    mtu: int | None = None
    # None on user networking, which the rest is about.
    wiring: Wiring | None = None
    slot: int = 0
    # What QEMU's DHCP server gives the guest, with the length of its prefix.
    address: str | None = None
    # The loopback port for each of the guest's.
    forwards: dict[int, int] = {}

    @property
    def tap(self) -> str:
        return f"tap{self.id[:NAMED_CHARACTERS]}"

    @property
    def own_bridge(self) -> str:
        return f"qbr{self.id[:NAMED_CHARACTERS]}"


class Connected(Value, frozen=True, kw_only=True):
    # What os-brick answered. Its `path` is good only until the host boots.
    device: dict[str, Any]
    # The size that the host has seen.
    size_gb: int


class Drive(Value, frozen=True, kw_only=True):
    """A volume. QEMU reaches one in Ceph by itself, and os-brick connects any other."""

    id: str
    size_gb: int
    protocol: str
    boots: bool = False
    # None suits it to the guest's other disks.
    bus: str | None = None
    read_only: bool = False
    discard: bool = False
    # Both in libvirt's words.
    block_sizes: dict[str, int] = {}
    limits: dict[str, int] = {}
    rbd: RbdImage | None = None
    connection: dict[str, Any] = {}
    connected: Connected | None = None

    def __repr__(self) -> str:
        # The connection may hold a password.
        return f"Drive(id={self.id!r}, ...)"

    @property
    def is_block_device(self) -> bool:
        return self.protocol not in (RBD, GPFS)

    @property
    def target(self) -> dict[str, Any]:
        """Where it is on a SCSI fabric. Once its export is withdrawn, another volume may be given the same place."""
        names = ("target_iqn", "target_iqns", "target_wwn", "target_lun", "target_luns")
        return {name: self.connection[name] for name in names if name in self.connection}


Device = Nic | Drive


class Devices(Value, frozen=True, kw_only=True):
    nics: tuple[Nic, ...] = ()
    drives: tuple[Drive, ...] = ()

    @classmethod
    def of(cls, *devices: Device) -> "Devices":
        return cls(
            nics=tuple(each for each in devices if isinstance(each, Nic)),
            drives=tuple(each for each in devices if isinstance(each, Drive)),
        )

    @property
    def all(self) -> tuple[Device, ...]:
        return (*self.nics, *self.drives)


def alias(device: Device) -> str:
    """Its name in libvirt and in QEMU."""
    return f"ua-{device.id}"
