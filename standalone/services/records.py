"""The records that the built-in services store. Each field has the same name as in the API."""

import datetime
import ipaddress
import uuid
from collections.abc import Hashable, Iterator
from typing import Any

import msgspec

from wharfinger.common.guest import loopback_ports


def new_id() -> str:
    return str(uuid.uuid4())


def new_keystone_id() -> str:
    return uuid.uuid4().hex


def timestamp() -> str:
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def precise_timestamp() -> str:
    """In the volume service's format."""
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%f")


class Record(msgspec.Struct, frozen=True, kw_only=True):
    id: str

    def unique_keys(self) -> Iterator[Hashable]:
        """The names and addresses that no other record may have. The store finds a record by any of them."""
        yield from ()


class Setting(Record, frozen=True, kw_only=True):
    value: Any


class Project(Record, frozen=True, kw_only=True):
    name: str
    description: str = ""
    enabled: bool = True

    def unique_keys(self) -> Iterator[Hashable]:
        yield (Project, self.name.casefold())


class User(Record, frozen=True, kw_only=True):
    name: str
    salt: bytes
    # Empty for a user who has no password, and so cannot log in.
    password_hash: bytes
    enabled: bool = True
    email: str | None = None
    description: str = ""
    default_project_id: str | None = None
    # The names of the roles granted on each project, without those that they imply.
    grants: dict[str, frozenset[str]] = {}

    def unique_keys(self) -> Iterator[Hashable]:
        yield (User, self.name.casefold())


class RevokedToken(Record, frozen=True, kw_only=True):
    """Its `id` is the token's audit ID."""

    forget_at: float


class Member(msgspec.Struct, frozen=True):
    """A project with which an image is shared. It is stored in its image."""

    status: str = "pending"
    created_at: str = msgspec.field(default_factory=timestamp)
    updated_at: str = msgspec.field(default_factory=timestamp)


class Image(Record, frozen=True, kw_only=True):
    name: str | None = None
    owner: str | None = None
    visibility: str = "shared"
    protected: bool = False
    os_hidden: bool = False
    disk_format: str | None = None
    container_format: str | None = None
    min_ram: int = 0
    min_disk: int = 0
    tags: tuple[str, ...] = ()
    properties: dict[str, str] = {}
    # By the project's ID. They count only while the image is shared.
    members: dict[str, Member] = {}
    # These four are set together, once the data is safely on disk.
    size: int | None = None
    virtual_size: int | None = None
    checksum: str | None = None
    os_hash_value: str | None = None
    created_at: str = msgspec.field(default_factory=timestamp)
    updated_at: str = msgspec.field(default_factory=timestamp)


class DeletedImage(Record, frozen=True, kw_only=True):
    """Marks a deleted image's ID as used. Hosts cache images by ID, so an ID must never be reused."""


class Stored(Record, frozen=True, kw_only=True):
    """A volume or a snapshot."""

    project_id: str
    user_id: str
    size: int
    status: str = "creating"
    name: str | None = None
    description: str | None = None
    metadata: dict[str, str] = {}
    image_metadata: dict[str, str] = {}
    created_at: str = msgspec.field(default_factory=precise_timestamp)
    updated_at: str | None = None


class Attachment(Record, frozen=True, kw_only=True):
    """It is stored in its volume."""

    volume_id: str
    instance: str | None
    attach_mode: str
    status: str = "reserved"
    # These three are set when a connector is given.
    host: str | None = None
    mountpoint: str | None = None
    attached_at: str | None = None


class Volume(Stored, frozen=True, kw_only=True):
    availability_zone: str
    # At most one of these three is the source of its data.
    image_id: str | None = None
    snapshot_id: str | None = None
    source_volid: str | None = None
    bootable: bool = False
    read_only: bool = False
    multiattach: bool = False
    attachments: tuple[Attachment, ...] = ()
    snapshots: tuple[str, ...] = ()

    def unique_keys(self) -> Iterator[Hashable]:
        for attachment in self.attachments:
            yield (Attachment, attachment.id)


class Snapshot(Stored, frozen=True, kw_only=True):
    volume_id: str


class Owned(Record, frozen=True, kw_only=True):
    """A resource of the network service."""

    project_id: str
    name: str = ""
    description: str = ""
    revision_number: int = 1
    created_at: str = msgspec.field(default_factory=timestamp)
    updated_at: str = msgspec.field(default_factory=timestamp)


class Network(Owned, frozen=True, kw_only=True):
    shared: bool = False
    external: bool = msgspec.field(default=False, name="router:external")
    admin_state_up: bool = True
    port_security_enabled: bool = True
    mtu: int = 1500
    status: str = "ACTIVE"
    subnets: tuple[str, ...] = ()
    dns_domain: str = ""


class Pool(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    start: str
    end: str


class Subnet(Owned, frozen=True, kw_only=True):
    network_id: str
    ip_version: int
    cidr: str
    gateway_ip: str | None
    allocation_pools: tuple[Pool, ...]
    dns_nameservers: tuple[str, ...] = ()
    enable_dhcp: bool = True


class Address(msgspec.Struct, frozen=True):
    subnet_id: str
    ip_address: str


class Port(Owned, frozen=True, kw_only=True):
    network_id: str
    mac_address: str
    fixed_ips: tuple[Address, ...] = ()
    security_groups: tuple[str, ...] = ()
    port_security_enabled: bool = True
    admin_state_up: bool = True
    status: str = "DOWN"
    device_id: str = ""
    device_owner: str = ""
    host: str = msgspec.field(default="", name="binding:host_id")
    vif_type: str = msgspec.field(default="unbound", name="binding:vif_type")
    vnic_type: str = msgspec.field(default="normal", name="binding:vnic_type")
    device_profile: str | None = None
    dns_name: str = ""
    profile: dict[str, Any] = msgspec.field(default={}, name="binding:profile")
    vif_details: dict[str, Any] = msgspec.field(default={}, name="binding:vif_details")

    def unique_keys(self) -> Iterator[Hashable]:
        yield (self.network_id, self.mac_address)
        for port in loopback_ports.ports_in(self.vif_details).values():
            yield (loopback_ports.ADDRESS, port)
        for address in self.fixed_ips:
            yield (address.subnet_id, int(ipaddress.ip_address(address.ip_address)))


class FloatingIp(Owned, frozen=True, kw_only=True):
    floating_network_id: str
    floating_ip_address: str
    # The port on the external network that holds the address, as in Neutron.
    floating_port_id: str
    port_id: str | None = None
    fixed_ip_address: str | None = None
    status: str = "DOWN"

    def unique_keys(self) -> Iterator[Hashable]:
        if self.port_id:
            yield (FloatingIp, self.port_id, self.fixed_ip_address)


class SecurityGroupRule(Owned, frozen=True, kw_only=True):
    security_group_id: str
    direction: str
    ethertype: str = "IPv4"
    protocol: str | None = None
    port_range_min: int | None = None
    port_range_max: int | None = None
    remote_group_id: str | None = None
    remote_ip_prefix: str | None = None

    @property
    def meaning(self) -> Hashable:
        """Two rules with the same meaning are duplicates."""
        anywhere = not self.remote_ip_prefix or self.remote_ip_prefix.endswith("/0")
        remote = self.remote_group_id, None if anywhere else self.remote_ip_prefix
        traffic = self.direction, self.ethertype, self.protocol, self.port_range_min, self.port_range_max
        return self.security_group_id, traffic, remote

    def unique_keys(self) -> Iterator[Hashable]:
        yield self.meaning


class SecurityGroup(Owned, frozen=True, kw_only=True):
    # The rules' IDs. The API shows the whole rules.
    security_group_rules: tuple[str, ...] = ()

    def unique_keys(self) -> Iterator[Hashable]:
        if self.name == "default":
            yield (SecurityGroup, self.project_id)


class RbacPolicy(Owned, frozen=True, kw_only=True):
    """Shares a security group with one project, or with `*` for all."""

    object_type: str
    object_id: str
    action: str
    target_tenant: str

    def unique_keys(self) -> Iterator[Hashable]:
        yield (RbacPolicy, self.object_id, self.target_tenant)


class PortQuota(Record, frozen=True, kw_only=True):
    """Its `id` is the project's. A project without one has no limit."""

    limit: int


# The name that each kind is stored under.
KINDS: dict[type[Record], str] = {
    Setting: "Setting",
    Project: "Project",
    User: "User",
    RevokedToken: "RevokedToken",
    Image: "Image",
    DeletedImage: "DeletedImage",
    Volume: "Volume",
    Snapshot: "Snapshot",
    Network: "Network",
    Subnet: "Subnet",
    Port: "Port",
    SecurityGroup: "SecurityGroup",
    SecurityGroupRule: "SecurityGroupRule",
    FloatingIp: "FloatingIp",
    RbacPolicy: "RbacPolicy",
    PortQuota: "PortQuota",
}
