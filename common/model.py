"""Values that travel in messages and are stored inside records."""

import enum
import math
import re
from collections import Counter
from typing import Annotated

import msgspec

from wharfinger.common import properties as table

LARGEST_AMOUNT = 2**31 - 1
# The largest allocation ratio that Placement accepts.
LARGEST_RATIO = 3.4e38
# A guest that ignores the power button holds up a drain of its host for this long.
LONGEST_SHUTDOWN_SECONDS = 3600
LONGEST_PROBLEM = 255
DISK = "DISK_GB"
# The prefix of a resource class among the names of quotas.
CLASS = "class:"
MAX_HARDWARE_RECORD_BYTES = 16 * 1024

Id = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\Z")]
Name = Annotated[str, msgspec.Meta(min_length=1, max_length=200)]
Amount = Annotated[int, msgspec.Meta(ge=0, le=LARGEST_AMOUNT)]
PlacementName = Annotated[str, msgspec.Meta(pattern=r"\A[A-Z0-9_]{1,255}\Z")]


class Value(msgspec.Struct, frozen=True, omit_defaults=True):
    """Unknown fields are ignored on reading, so a field with a default can be added at any time."""


class Power(enum.StrEnum):
    # Also the state on a live migration's destination before the guest arrives.
    ABSENT = "absent"
    RUNNING = "running"
    # Running from a rescue image.
    RESCUED = "rescued"
    PAUSED = "paused"
    SUSPENDED = "suspended"
    STOPPED = "stopped"
    # It stopped without a shutdown while its host kept running, and has had no power call since.
    CRASHED = "crashed"
    # A live migration has copied the guest here. The copy must not run until the source is proven to have released the
    # guest.
    HELD = "held"

    @property
    def live(self) -> bool:
        """Whether a process has the guest's memory and disks in use."""
        return self in (Power.RUNNING, Power.RESCUED, Power.PAUSED)

    @property
    def arrived(self) -> bool:
        """On a live migration's destination: whether the guest now belongs to this host."""
        return self not in (Power.ABSENT, Power.HELD)


class Flavor(Value, frozen=True, kw_only=True):
    id: str
    name: str
    vcpus: int
    memory_mb: int
    root_gb: int
    ephemeral_gb: int = 0
    swap_mb: int = 0
    extra_specs: dict[str, str] = {}
    # Only notifications read these two.
    is_public: bool = True
    rxtx_factor: float = 1.0

    def resources(self) -> dict[str, int]:
        """The resources that a guest of this flavor uses. A `resources:CLASS` extra spec adds or overrides a class."""
        amounts = {
            "VCPU": self.vcpus,
            "MEMORY_MB": self.memory_mb,
            "DISK_GB": self.root_gb + self.ephemeral_gb + math.ceil(self.swap_mb / 1024),
        }
        for key, amount in self.extra_specs.items():
            if key.startswith("resources:"):
                amounts[key.removeprefix("resources:")] = int(amount)
        return {resource_class: amount for resource_class, amount in amounts.items() if amount}


class Image(Value, frozen=True, kw_only=True):
    """An image as the image service described it to the user who asked for it.

    A server that boots from a volume has one with no ID, whose properties are those of the volume.
    """

    id: str
    name: str = ""
    disk_format: str = "raw"
    size: int = 0
    # The size of the disk that it holds. 0 if the image service does not say.
    virtual_size: int = 0
    min_ram: int = 0
    min_disk: int = 0
    hash_algorithm: str | None = None
    hash_value: str | None = None
    properties: dict[str, str] = {}

    @property
    def on_volume(self) -> bool:
        return not self.id

    @property
    def needs_config_drive(self) -> bool:
        return table.CONFIG_DRIVE.of(self.properties) == "mandatory"

    @property
    def has_guest_agent(self) -> bool:
        return bool(table.GUEST_AGENT.of(self.properties))

    @property
    def admin_user(self) -> str:
        is_windows = table.OS_TYPE.of(self.properties) == "windows"
        return table.ADMIN_USER.of(self.properties) or ("Administrator" if is_windows else "root")

    @property
    def requires_quiesce(self) -> bool:
        return bool(table.REQUIRE_QUIESCE.of(self.properties))

    def is_same_as(self, other: "Image") -> bool:
        """An image's owner can change its properties at any time."""
        return (self.id, self.properties) == (other.id, other.properties)

    def shutdown_timeout(self, default: int) -> int:
        """Seconds for the image's guests to shut down."""
        seconds = table.SHUTDOWN_TIMEOUT.of(self.properties)
        return default if seconds is None else min(max(seconds, 0), LONGEST_SHUTDOWN_SECONDS)

    def resources(self) -> dict[str, int]:
        """The resources that the `resources:` properties request.

        Only custom classes, since quota counts only the flavor.
        """
        asked = {key: amount for key, amount in self.properties.items() if key.startswith("resources:")}
        for key, amount in asked.items():
            if not (re.fullmatch(r"resources:CUSTOM_[A-Z0-9_]{1,248}", key) and re.fullmatch(r"[0-9]{1,9}", amount)):
                raise ValueError(f"The image's property {key} must have the form resources:CUSTOM_NAME=AMOUNT.")
        return {key.removeprefix("resources:"): int(amount) for key, amount in asked.items() if int(amount)}


def resources_of(flavor: Flavor, image: Image) -> dict[str, int]:
    """The resources that a server uses. An image can raise the flavor's amounts, but never lower them."""
    if image.on_volume:
        flavor = msgspec.structs.replace(flavor, root_gb=0)
    return dict(Counter(flavor.resources()) | Counter(image.resources()))


class HostRoute(Value, frozen=True, kw_only=True):
    destination: str
    nexthop: str


class FixedIp(Value, frozen=True, kw_only=True):
    address: str
    subnet_id: str
    cidr: str
    gateway: str | None = None
    dns: tuple[str, ...] = ()
    dhcp: bool = True
    # slaac, dhcpv6-stateless or dhcpv6-stateful.
    ipv6_mode: str | None = None
    routes: tuple[HostRoute, ...] = ()
    floating: tuple[str, ...] = ()


class Vif(Value, frozen=True, kw_only=True):
    """A bound port, with all that a host needs to plug it and the API needs to show it."""

    port_id: str
    mac: str
    network_id: str
    network_name: str
    vif_type: str
    mtu: int | None = None
    ips: tuple[FixedIp, ...] = ()
    details: dict[str, object] = {}
    security_groups: tuple[str, ...] = ()
    # The device tag that the owner chose. The guest sees it in its metadata.
    tag: str | None = None
    # The host whose binding this describes, if that is known.
    host: str = ""
    # On a routed network, a host must reach one of these segments. There is only one once the port has an address.
    segments: tuple[str, ...] = ()


class Volume(Value, frozen=True, kw_only=True):
    """A volume that the volume service has exported to one host."""

    id: str
    # The name that the API shows, such as /dev/vdb. Guests choose their own names, and find a volume by its serial.
    device: str
    size_gb: int
    # The guest boots from the volume with index 0.
    boot_index: int | None = None
    bus: str | None = None
    # "cdrom" or "lun". None for a disk.
    device_type: str | None = None
    # Other guests, on any host, may use the volume at the same time.
    multiattach: bool = False
    # The ID of the Cinder attachment. The host only stores it, for recovery after the API database is restored.
    export_id: str = ""
    # Cinder's connection info: `driver_volume_type`, and what os-brick needs for that type. Empty in a stored order.
    connection: dict[str, object] = {}

    def __repr__(self) -> str:
        # The connection may hold a password.
        return f"Volume(id={self.id!r}, ...)"


class LocalDisk(Value, frozen=True, kw_only=True):
    """A disk on the host, as a block device mapping asks for it. `guest.disks.local_disks` adds the flavor's part."""

    # root, swap, ephemeral, ephemeral1 and so on. The guest sees it as the disk's serial number.
    name: str
    # 0 takes the flavor's size.
    size_mb: int = 0
    # For a swap disk with a size: the flavor's swap when that size was chosen.
    out_of_mb: int = 0
    # None leaves each of these to the image and the host.
    file_system: str | None = None
    bus: str | None = None
    tag: str | None = None


class Keypair(Value, frozen=True, kw_only=True):
    name: str
    public_key: str
    type: str = "ssh"
    fingerprint: str | None = None


class InjectedFile(Value, frozen=True, kw_only=True):
    # Where the guest is to write the file. No host uses it as a path.
    path: str
    contents: bytes

    def __repr__(self) -> str:
        # The contents may be a private key.
        return "InjectedFile(...)"


class OperatorData(Value, frozen=True, kw_only=True):
    """What the operator adds to a guest's metadata."""

    domain: str = ""
    # JSON documents. The first is None if the operator has turned it off.
    vendor_data: bytes | None = b"{}"
    vendor_data2: bytes = b"{}"

    def __repr__(self) -> str:
        # Vendor data may hold a one-time password.
        return "OperatorData(...)"


class HardwareRecord(Value, frozen=True, kw_only=True):
    """A driver's description of a guest's virtual hardware, from which another host can build the same machine.

    Only drivers interpret `data`. It contains no secrets.
    """

    # The kind of driver that wrote `data`, and the version of that driver's format.
    driver: Name
    version: Amount
    data: Annotated[bytes, msgspec.Meta(max_length=MAX_HARDWARE_RECORD_BYTES)]
    # How many virtio disks the running guest has slots for, if the driver knows. The API refuses to attach more.
    max_virtio_disks: Amount | None = None
    # The same for ports, and how many ports it can have when it is stopped.
    max_ports_running: Amount | None = None
    max_ports: Amount | None = None
    # With its version. A migration or a rescue keeps it, so the scheduler requires it of the host.
    machine_type: Name | None = None


class GuestSpec(Value, frozen=True, kw_only=True):
    """Everything that a host needs to create a guest, since a host cannot look anything up."""

    name: str
    hostname: str
    project_id: str
    flavor: Flavor
    image: Image
    vifs: tuple[Vif, ...] = ()
    volumes: tuple[Volume, ...] = ()
    # By the volume's ID.
    volume_tags: dict[str, str] = {}
    # Only a host with the ability LOCAL_DISKS gets any.
    local_disks: tuple[LocalDisk, ...] = ()
    keypair: Keypair | None = None
    user_data: bytes | None = None
    files: tuple[InjectedFile, ...] = ()
    admin_password: str | None = None
    # Only in a stored order: the ID of the operation that has the password. A host gets `admin_password` instead.
    admin_password_ref: str | None = None
    metadata: dict[str, str] = {}
    availability_zone: str | None = None
    launch_index: int = 0
    # The value that the API shows. Drivers use `no_config_drive` instead.
    config_drive: bool = False
    # Both fields are false for a server created by release 0.1.0, which has a config drive without having asked for
    # one.
    no_config_drive: bool = False
    # False for a server from release 0.1.0, whose guest must not be renamed or lose a field at its next boot.
    metadata_like_nova: bool = False
    # For metadata in EC2's format.
    number: int = 0
    reservation_id: str = ""
    # What the API shows as the name of the guest on its hypervisor. None in an order of release 0.1.0.
    instance_name: str | None = None
    user_id: str = ""
    user_name: str = ""
    project_name: str = ""
    created_at: float = 0.0
    volume_devices: tuple[str, ...] = ()
    # For dynamic vendor data: the roles of the user who created the server.
    creator_roles: tuple[str, ...] = ()
    # Never in an order. The host adds it from its own options, if the driver is about to write a config drive.
    operator_data: OperatorData = OperatorData()
    # Its network is not ready, so a new guest should be left paused, with its ports plugged, until `power_on`.
    start_paused: bool = False
    # The conductor restarts the guest after a crash, so the driver should treat a kernel panic as one, if it can.
    restart_on_crash: bool = False
    # What the server's last host reported. It may be from another driver, or for another flavor or image.
    hardware: HardwareRecord | None = None

    @property
    def full_hostname(self) -> str:
        domain = self.operator_data.domain
        return f"{self.hostname}.{domain}" if domain and self.metadata_like_nova else self.hostname

    def metadata_version(self, asked: str) -> str:
        """The version whose contents the guest gets when it asks for this one."""
        return asked if self.metadata_like_nova else "latest"

    def __repr__(self) -> str:
        # User data and the password must not reach a log by way of an enclosing value.
        return f"GuestSpec(name={self.name!r}, ...)"


class Offer(Value, frozen=True):
    """Connection details for one end of a migration. Only drivers interpret `terms`."""

    terms: dict[str, str] = {}

    def __repr__(self) -> str:
        # The terms may hold a ticket.
        return "Offer(...)"


class Inventory(Value, frozen=True, kw_only=True):
    total: Amount
    reserved: Amount = 0
    min_unit: Amount = 1
    max_unit: Amount = LARGEST_AMOUNT
    step_size: Amount = 1
    allocation_ratio: float = 1.0


class Node(Value, frozen=True, kw_only=True):
    """One hypervisor or bare-metal machine. Its inventory is what exists, not what is free."""

    id: Id
    name: Name
    # True if the name was looked up, for example in DNS, and so may vary. It then only names a new node.
    name_may_vary: bool = False
    hypervisor_type: Name
    inventory: dict[PlacementName, Inventory]
    traits: tuple[PlacementName, ...] = ()
    hypervisor_version: Amount = 0
    architecture: str = "x86_64"
    cpu_info: dict[str, object] = {}
    # Guests on nodes with the same storage can use one set of disks. With None, even a resize in place copies them.
    storage_id: Id | None = None
    # True if a resize that changes disk sizes copies the disks even on the same storage.
    resizes_a_copy: bool = False
    # True if a guest takes the whole node. If the inventory changes, so does the guest's claim.
    whole: bool = False
    # True if the driver binds its guests' ports in Neutron itself, so that the conductor must not. A node of release
    # 0.1.0 does not say.
    binds_ports: bool | None = None
    # The os-brick connector that identifies the node to Cinder: its initiator, its WWPNs and so on.
    connector: dict[str, object] = {}

    @property
    def unavailable(self) -> bool:
        return all(inventory.reserved >= inventory.total for inventory in self.inventory.values())


class Witness(enum.StrEnum):
    """What can show that a hypervisor is alive when its host sends no heartbeats. The host's driver declares it."""

    # The daemon runs on the hypervisor, so the machine at the host's address does.
    MACHINE = "machine"
    # The daemon runs on another machine. Only it can reach the hypervisor, so nothing is known while it is silent.
    DAEMON = "daemon"
    # The folder of a fake host, which stands in for its machine.
    FOLDER = "folder"


class HostDescription(Value, frozen=True, kw_only=True):
    """What a host reports about itself and its nodes."""

    name: Name
    nodes: tuple[Node, ...]
    address: Name = "127.0.0.1"
    # New each time that the host or its daemon starts. The host acts only on orders that name it.
    boot_id: Name = "none"
    # New if the host has lost its `state_path`, and with it its record of the orders that it has carried out.
    installation_id: Name | None = None
    release: Name = "unknown"
    # The highest version of each action that the host supports.
    orders: dict[Name, Amount] = {}
    # Servers that have a guest on the hypervisor which no order created. These guests are reported, never destroyed.
    unknown_guests: tuple[str, ...] = ()
    # The node of each unknown guest, if the driver reports it.
    unknown_guests_nodes: dict[str, Id] = {}
    # Why the host cannot work, for operators. The host then takes no new server, but is not down.
    problem: Annotated[str, msgspec.Meta(max_length=LONGEST_PROBLEM)] | None = None
    # False while the host cannot reach its hypervisor. `nodes` and `unknown_guests` are then meaningless.
    sees_hypervisor: bool = True
    # The value of a `Witness`. It is text, so that a later release can add one. Without one, a host is never fenced
    # automatically.
    witness: Annotated[str, msgspec.Meta(max_length=32)] | None = None
    # True in the last description that a daemon sends when it stops cleanly.
    stopping: bool = False
