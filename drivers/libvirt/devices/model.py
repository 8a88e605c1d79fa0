"""A guest's ports and volumes, as stored in its record."""

import enum
from typing import Any

from wharfinger.common.guest import built_in_volumes
from wharfinger.common.model import Value
from wharfinger.drivers.libvirt.devices.options import GPFS, RBD, SHARE_PROTOCOLS
from wharfinger.drivers.libvirt.parts import Format, RbdImage

# Neutron's agents recognise a port's network devices by a prefix and this many characters of its ID.
ID_CHARACTERS_IN_NAME = 11
# libvirt keeps only the aliases that begin like this.
ALIAS_PREFIX = "ua-"


class Plug(enum.StrEnum):
    """How a guest's tap device is connected to its network."""

    # The guest's tap is a port of Open vSwitch.
    OVS = "ovs"
    # The tap is on its own Linux bridge, for iptables. A veth pair joins that bridge to Open vSwitch.
    HYBRID = "hybrid"
    # The tap is on its network's Linux bridge.
    BRIDGE = "bridge"


class Wiring(Value, frozen=True, kw_only=True):
    """The host side of a port."""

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
    # None with user networking. The fields below apply only to user networking.
    wiring: Wiring | None = None
    slot: int = 0
    # What QEMU's DHCP server gives the guest, with the length of its prefix.
    address: str | None = None
    # Maps each forwarded port of the guest to a loopback port of the host.
    forwards: dict[int, int] = {}

    @property
    def tap(self) -> str:
        return f"tap{self.id[:ID_CHARACTERS_IN_NAME]}"

    @property
    def own_bridge(self) -> str:
        return f"qbr{self.id[:ID_CHARACTERS_IN_NAME]}"


class ConnectedDevice(Value, frozen=True, kw_only=True):
    # os-brick's device information. Its `path` is valid only until the host reboots.
    device: dict[str, Any]
    # The size that the host has seen.
    size_gb: int


class Share(Value, frozen=True, kw_only=True):
    """A volume's file on a file share."""

    export: str
    # Relative to the share.
    file: str
    # Cinder's arguments for `mount`.
    options: str = ""

    def __repr__(self) -> str:
        # The export and the options may hold a password.
        return f"Share(file={self.file!r}, ...)"


class Drive(Value, frozen=True, kw_only=True):
    """A Cinder volume. QEMU opens Ceph and built-in volumes directly, and os-brick connects all other kinds."""

    id: str
    size_gb: int
    protocol: str
    boots: bool = False
    # None selects a bus that matches the guest's other disks.
    bus: str | None = None
    # "cdrom" or "lun". None for a disk.
    device_type: str | None = None
    # Where the firmware tries it after the root disk, if at all. Lower numbers come first.
    fallback_boot_index: int | None = None
    read_only: bool = False
    multiattach: bool = False
    discard: bool = False
    # Both use libvirt's names as keys.
    block_sizes: dict[str, int] = {}
    limits: dict[str, int] = {}
    # Only a file on a share can be qcow2, and only if Cinder says so. A raw volume may look like anything.
    format: Format = "raw"
    rbd: RbdImage | None = None
    share: Share | None = None
    connection: dict[str, Any] = {}
    connected: ConnectedDevice | None = None

    def __repr__(self) -> str:
        # The connection may hold a password.
        return f"Drive(id={self.id!r}, ...)"

    @property
    def is_block_device(self) -> bool:
        return self.protocol not in (RBD, GPFS, built_in_volumes.PROTOCOL, *SHARE_PROTOCOLS)

    @property
    def target(self) -> list[tuple[str, str]]:
        """The volume's addresses on a SCSI fabric. Once its export is removed, another volume may get them.

        They are sorted, because two attachments of one volume may list them in different orders.
        """
        given = self.connection
        names = given.get("target_iqns") or given.get("target_iqn") or given.get("target_wwn") or []
        names = names if isinstance(names, list) else [names]
        luns = given.get("target_luns") or [given.get("target_lun")] * len(names)
        return sorted({(str(name), str(lun)) for name, lun in zip(names, luns, strict=False)})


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
    """The device's name in libvirt and in QEMU."""
    return ALIAS_PREFIX + device.id
