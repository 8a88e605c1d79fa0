"""A server, and the values that it holds."""

import enum
from typing import Any

import msgspec

from wharfinger.common.model import (
    Flavor,
    GuestSpec,
    HardwareRecord,
    Image,
    InjectedFile,
    Keypair,
    LocalDisk,
    Power,
    Value,
    Vif,
)


class VmState(enum.StrEnum):
    BUILDING = "building"
    ACTIVE = "active"
    STOPPED = "stopped"
    PAUSED = "paused"
    SUSPENDED = "suspended"
    RESCUED = "rescued"
    RESIZED = "resized"
    SHELVED = "shelved"
    SHELVED_OFFLOADED = "shelved_offloaded"
    SOFT_DELETED = "soft-delete"
    ERROR = "error"
    DELETED = "deleted"


class Fault(Value, frozen=True, kw_only=True):
    # For the server's owner, so it names no host.
    message: str
    # For operators.
    details: str = ""
    code: int = 500
    created_at: float = 0.0
    # The fault is temporary: the server leaves ERROR by itself once its host has answered.
    passing: bool = False
    # The request is sound, but does not suit the host that was tried.
    host_specific: bool = False
    # Set if an operator reset the server to ERROR during its operation: the state that the operation goes on from.
    reset_from: VmState | None = None

    def dated(self, now: float) -> "Fault":
        return msgspec.structs.replace(self, created_at=now)


class Boot(Value, frozen=True, kw_only=True):
    """The parts of the create request that no query filters on."""

    keypair: Keypair | None = None
    user_data: bytes | None = None
    # The injected files, if the metadata service serves them. A server with a config drive gets its files only there,
    # and they are stored only with the operation, which is encrypted.
    files: tuple[InjectedFile, ...] = ()
    creator_roles: tuple[str, ...] = ()
    # The owner's names at that time.
    user_name: str = ""
    project_name: str = ""
    config_drive: bool = False
    # This and `config_drive` are both false for a server from release 0.1.0, which has a drive that it did not request.
    no_config_drive: bool = False
    # False only for a server from release 0.1.0.
    metadata_like_nova: bool = False
    auto_disk_config: bool = False
    hints: dict[str, Any] = {}
    # The request created several servers, so this one starts in a reservation.
    one_of_several: bool = False
    local_disks: tuple[LocalDisk, ...] = ()


class Request(Value, frozen=True, kw_only=True):
    """Who made a request, and when. The user and project are None for actions that the cloud starts by itself."""

    id: str
    user_id: str | None
    project_id: str | None
    now: float


class Planned(Value, frozen=True, kw_only=True):
    """An operation that starts at the time `at`, or later, once the server has no other operation."""

    kind: str
    at: float
    request: Request


class Crashes(Value, frozen=True, kw_only=True):
    """The recent crashes of a server that asks to be restarted. See conductor/engine/crash_restarts.py."""

    # Crashes and failed restarts since the guest last ran for long enough.
    count: int
    # Set until the guest runs again, or the restart is cancelled.
    restart_at: float | None = None
    # When that happened.
    started_at: float = 0.0


class Size(Value, frozen=True, kw_only=True):
    """A flavor that a server has had, as usage reports count it."""

    since: float
    flavor: str
    vcpus: int
    memory_mb: int
    local_gb: int


class ShownVolume(Value, frozen=True, kw_only=True):
    """An attached volume, as the API shows it."""

    id: str
    device: str
    delete_on_termination: bool
    # The ID of our Attachment, and the ID of the Cinder attachment.
    record_id: str
    attachment_id: str | None = None
    # The volume has another Cinder attachment that a host may be using, or is about to get one.
    has_other_export: bool = False
    tag: str | None = None
    bus: str | None = None
    device_type: str | None = None


def instance_name(number: int, guest_name: str | None) -> str:
    return guest_name or f"instance-{number:08x}"


class Server(msgspec.Struct, kw_only=True):
    id: str
    # Assigned by the database, in order of creation.
    number: int = 0
    project_id: str
    user_id: str
    name: str
    hostname: str
    # The name of its guest on the hypervisor, if that does not follow from its number.
    guest_name: str | None = None
    description: str | None = None
    reservation_id: str
    launch_index: int = 0
    flavor_id: str
    flavor: Flavor
    image_id: str
    image: Image
    key_name: str | None = None
    boot: Boot = Boot()
    metadata: dict[str, str] = {}
    tags: tuple[str, ...] = ()
    access_ipv4: str | None = None
    access_ipv6: str | None = None
    pinned_zone: str | None = None
    # A group that has been deleted constrains nothing.
    group_id: str | None = None
    # "owner" or "admin".
    locked_by: str | None = None
    locked_reason: str | None = None
    # What the server counts against quota: during a resize, the larger of its two flavors.
    charged_vcpus: int = 0
    charged_memory_mb: int = 0

    vm_state: VmState = VmState.BUILDING
    task_state: str | None = None
    power: Power = Power.ABSENT
    fault: Fault | None = None
    vifs: tuple[Vif, ...] = ()
    volumes: tuple[ShownVolume, ...] = ()
    # The server's current claim. `host`, `node` and `zone` are those of this claim.
    claim_id: str | None = None
    host: str | None = None
    node: str | None = None
    zone: str | None = None
    # Set only while the server is offloaded. Otherwise its current claim has the record, which lists then do not read.
    hardware: HardwareRecord | None = None
    planned: Planned | None = None
    crashes: Crashes | None = None
    # The VM state and task state in the last `instance.update` notification.
    announced: tuple[VmState, str | None] | None = None

    created_at: float
    updated_at: float
    launched_at: float | None = None
    # Usage is counted from this time. Neither a move nor a rebuild resets it.
    first_launched_at: float | None = None
    sizes: tuple[Size, ...] = ()
    deleted_at: float | None = None
    # For operators: what the operation in progress was waiting for when a conductor last processed it. This is not on
    # the operation, because a conductor writes the server's row each time anyway.
    waits_for: str | None = None
    # When a conductor must next process this server, even if no message arrives. None while nothing is pending.
    due_at: float | None = None
    # When `due_at`, and the timers from which it is computed, were last set.
    timed_at: float | None = None

    def make_due(self, now: float) -> None:
        """Ask for a conductor to process the server now.

        An earlier due time is kept: a conductor's delay measures our own outage, and deadlines allow for that.
        """
        self.due_at = now if self.due_at is None else min(self.due_at, now)
        self.timed_at = max(self.timed_at or now, now)

    @property
    def awaits_restart(self) -> bool:
        """Whether its guest has crashed, and will be started again."""
        return self.crashes is not None and self.crashes.restart_at is not None

    @property
    def is_reset(self) -> bool:
        """Whether it shows ERROR only because an operator has reset its state during the operation in progress."""
        return bool(self.fault and self.fault.reset_from)

    @property
    def state_before_reset(self) -> VmState:
        """The state as the operation in progress sees it."""
        return (self.fault and self.fault.reset_from) or self.vm_state

    def reset_to_error(self, fault: Fault, *, busy: bool) -> None:
        """Show ERROR, unless the server does already. If it is busy, remember the state for its operation."""
        if self.vm_state is not VmState.ERROR:
            self.fault = msgspec.structs.replace(fault, reset_from=self.vm_state if busy else None)
            self.vm_state = VmState.ERROR

    def undo_reset(self) -> Fault | None:
        """Take back a reset that was made during the operation in progress, and return its fault."""
        if not self.is_reset:
            return None
        fault, self.vm_state, self.fault = self.fault, self.state_before_reset, None
        return fault

    @property
    def instance_name(self) -> str:
        return instance_name(self.number, self.guest_name)

    @property
    def has_data_on_host(self) -> bool:
        """Whether the server has a root or ephemeral disk that is not a volume."""
        return not self.image.on_volume or self.flavor.ephemeral_gb > 0

    def guest_spec(self) -> GuestSpec:
        """The current spec, without volumes and without the admin password, which only an operation stores."""
        return GuestSpec(
            name=self.name,
            hostname=self.hostname,
            project_id=self.project_id,
            flavor=self.flavor,
            image=self.image,
            vifs=self.vifs,
            volume_tags={volume.id: volume.tag for volume in self.volumes if volume.tag},
            local_disks=self.boot.local_disks,
            keypair=self.boot.keypair,
            user_data=self.boot.user_data,
            files=self.boot.files,
            volume_devices=tuple(volume.device for volume in self.volumes),
            creator_roles=self.boot.creator_roles,
            metadata=self.metadata,
            availability_zone=self.zone,
            launch_index=self.launch_index,
            config_drive=self.boot.config_drive,
            no_config_drive=self.boot.no_config_drive,
            metadata_like_nova=self.boot.metadata_like_nova,
            number=self.number,
            reservation_id=self.reservation_id,
            instance_name=self.instance_name,
            user_id=self.user_id,
            user_name=self.boot.user_name,
            project_name=self.boot.project_name,
            created_at=self.created_at,
        )

    @property
    def shown_power(self) -> Power:
        """An offloaded server has no guest, but as in Nova it shows the state in which it was shelved."""
        return Power.STOPPED if self.vm_state is VmState.SHELVED_OFFLOADED else self.power

    def charge(self, *flavors: Flavor) -> None:
        self.charged_vcpus = max(flavor.vcpus for flavor in flavors)
        self.charged_memory_mb = max(flavor.memory_mb for flavor in flavors)

    def note_size(self, now: float) -> None:
        flavor = self.flavor
        disk = flavor.root_gb + flavor.ephemeral_gb
        size = Size(since=now, flavor=flavor.name, vcpus=flavor.vcpus, memory_mb=flavor.memory_mb, local_gb=disk)
        if not self.sizes or size != msgspec.structs.replace(self.sizes[-1], since=now):
            self.sizes += (size,)
        self.first_launched_at = self.sizes[0].since
