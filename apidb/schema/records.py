"""The records that the API database holds about a server.

Nested values are frozen. Replace them instead of changing them, so that saving detects the change.
"""

import enum
from collections import Counter
from typing import Any, NamedTuple

import msgspec

from wharfinger.common import actions
from wharfinger.common.model import (
    Flavor,
    GuestSpec,
    HardwareRecord,
    Image,
    InjectedFile,
    Keypair,
    LocalDisk,
    Offer,
    Power,
    Value,
    Vif,
)
from wharfinger.common.protocol.messages import Outcome, Purpose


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


class Result(enum.StrEnum):
    DONE = "done"
    FAILED = "failed"
    PREEMPTED = "preempted"


class Signal(enum.StrEnum):
    """A message to an operation that is in progress."""

    CONFIRM = "confirm"
    REVERT = "revert"
    # The operator states that the destination's host is off. A resize is reverted, and a build tries another host.
    EVACUATE = "evacuate"
    ABORT = "abort"
    COMPLETE = "complete"
    # The API has created the image that the operation will upload, or the other servers of its group have their claims.
    PROCEED = "proceed"


class HistoryEntry(Value, frozen=True, array_like=True):
    """A step that an operation has taken."""

    step: str
    at: float
    # The failure that led to it.
    cause: str = ""


class Operation(msgspec.Struct, kw_only=True):
    """One change to a server. Also records an action that has no steps of its own, such as a lock or a confirm."""

    id: str
    server_id: str
    # The server's ID until the operation ends. Its unique key allows a server one operation at a time.
    active_for: str | None
    kind: str
    version: int = 1
    # The operation's options and working data. Cleared when it ends, since they may contain a password. The password
    # alone is kept for as long as a pending order refers to it.
    state: dict[str, Any] = {}
    # What it waits for and which steps follow. None until its first step has run.
    wait: dict[str, Any] | None = None
    signal: Signal | None = None
    # The record of the action that sent the signal. That action ends when this operation has handled the signal.
    signal_action_id: str | None = None
    request_id: str
    user_id: str | None
    project_id: str | None
    started_at: float
    finished_at: float | None = None
    result: Result | None = None
    fault: Fault | None = None
    # For operators to read. Nothing depends on it.
    history: tuple[HistoryEntry, ...] = ()
    # The server's host when the operation ended, or else when it began. For a signal, the move's source.
    host: str | None = None

    @property
    def deadline(self) -> float | None:
        """When the current wait is overdue."""
        return self.wait["deadline"] if self.wait and not self.wait.get("for_ever") else None

    def accepts(self, signal: Signal) -> bool:
        """Whether this signal would end the current wait, and has not been sent already."""
        return signal is not self.signal and signal in (self.wait or {}).get("on_signal", ())


class MigrationStatus(enum.StrEnum):
    ACCEPTED = "accepted"
    # A cold move or an evacuation.
    PRE_MIGRATING = "pre-migrating"
    MIGRATING = "migrating"
    POST_MIGRATING = "post-migrating"
    FINISHED = "finished"
    CONFIRMING = "confirming"
    CONFIRMED = "confirmed"
    REVERTING = "reverting"
    REVERTED = "reverted"
    DONE = "done"
    # A live migration.
    QUEUED = "queued"
    PREPARING = "preparing"
    RUNNING = "running"
    COMPLETED = "completed"
    # Any.
    CANCELLED = "cancelled"
    ERROR = "error"


class Migration(msgspec.Struct, kw_only=True):
    """What users see of a move. Its ID is that of its operation."""

    id: str
    number: int = 0
    server_id: str
    type: Purpose
    status: MigrationStatus
    source_host: str | None
    source_node: str | None
    dest_host: str | None = None
    dest_node: str | None = None
    dest_address: str | None = None
    old_flavor_id: str
    new_flavor_id: str
    user_id: str | None
    project_id: str | None
    created_at: float
    updated_at: float


class LastOrder(Value, frozen=True, kw_only=True):
    """The last order about a claim, and how far its delivery has got."""

    # 0 until the first order.
    epoch: int = 0
    # What the host must do. None once the answer is committed. It refers to passwords and volume connections, which are
    # filled in as it is sent.
    action: dict[str, Any] | None = None
    request_id: str = ""
    sends: int = 0
    send_at: float = 0.0
    # The host's boot ID, as it was named when the order was last sent.
    sent_to_boot: str = ""
    # The epoch of an order that may have started the guest, until a report of that epoch gives its state. Otherwise 0.
    starting_epoch: int = 0

    @property
    def pending(self) -> actions.Action | actions.UnknownAction | None:
        """`action`, as a typed value."""
        return None if self.action is None else actions.inspect(self.action)

    @property
    def starts_guest(self) -> bool:
        return (action := self.pending) is not None and actions.starts_guest(action)


class LastReport(Value, frozen=True, kw_only=True):
    """What the claim's host last said about the guest."""

    # 0 until the first report.
    epoch: int = msgspec.field(name="reported_epoch", default=0)
    serial: int = 0
    power: Power = Power.ABSENT
    lost_power: bool = False
    # The answer to the last order that was answered.
    outcome: Outcome | None = None
    error: str = ""
    offer: Offer = Offer()

    @property
    def rank(self) -> tuple[int, int]:
        return self.epoch, self.serial


class Release(Value, frozen=True, kw_only=True):
    """The claim is no longer wanted, and is kept only until there is proof that its guest is gone."""

    since: float = msgspec.field(name="releasing_since")


class FenceEvidence(enum.StrEnum):
    """Why a guest is known not to be running."""

    # An operator forced the host down, which states that it is off.
    FORCED_DOWN = "forced-down"
    # An operator evacuated the server, which states the same.
    EVACUATED = "evacuated"
    # The guest of a live migration has left this host.
    MIGRATED_AWAY = "migrated-away"
    # The guest of a live migration stayed on its source, so the copy on this host has never run.
    NEVER_ARRIVED = "never-arrived"
    # The fence was stored by release 0.1.0.
    NOT_RECORDED = "not-recorded"


class Fence(Value, frozen=True, kw_only=True):
    """The claim's guest is known not to be running, whatever its host last reported."""

    host_id: str = msgspec.field(name="fence_host_id")
    # The last boot ID that the host had reported. Empty if the evidence was not recorded.
    boot_id: str = msgspec.field(name="fence_boot_id")
    evidence: FenceEvidence = msgspec.field(name="fence_evidence")
    at: float = msgspec.field(name="fenced_at")


class Claim(msgspec.Struct, kw_only=True):
    """The capacity that one guest holds on one node.

    Its order, report, release and fence change independently, in conductor/engine/claims.py. Creating or changing a
    claim raises ValueError if they contradict each other. The table has the same rules as CHECK constraints.
    """

    id: str
    server_id: str
    # The operation that took the claim. When it ends, the claim is released unless it is the server's current claim.
    operation_id: str
    node_id: str
    host_id: str
    # The amounts by provider and resource class. Each provider is the node's own, or another in its tree.
    resources: dict[str, dict[str, int]]
    # The consumer of the allocation: the server's ID, or a migration's.
    holder_id: str
    # Claims with the same `disks_id` use the same disks.
    disks_id: str
    # Claims with the same `disks_id` use separate disk space if their `copy_id` differs.
    copy_id: str | None = None
    created_at: float
    # The attachments that the guest may have. None of them is released while it is listed here.
    devices: tuple[str, ...] = ()
    # The last record that the host has reported.
    hardware: HardwareRecord | None = None

    order: LastOrder = LastOrder()
    report: LastReport = LastReport()
    release: Release | None = None
    fence: Fence | None = None

    def __post_init__(self) -> None:
        if problem := self._contradiction():
            raise ValueError(f"Claim {self.id} cannot have {problem}.")

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        self.__post_init__()

    def _contradiction(self) -> str | None:
        order, report = self.order, self.report
        if not 0 <= report.epoch <= order.epoch:
            return "a report on an order that was never issued"
        if order.action is not None and report.epoch == order.epoch:
            return "a pending order without an epoch of its own"
        # The source of a live migration starts the destination's guest, before the destination's next order.
        if order.starting_epoch and not report.epoch < order.starting_epoch <= order.epoch + 1:
            return "a start that was already reported, or never ordered"
        if report.outcome is Outcome.GONE or (report.error if report.outcome is None else not report.epoch):
            return "an answer that no report of an existing guest gave"
        if self.fence and self.fence.host_id != self.host_id:
            return "a fence on another host"
        return None

    @property
    def totals(self) -> Counter[str]:
        """The amounts by resource class, whichever providers they are on."""
        return sum(map(Counter, self.resources.values()), Counter())

    @property
    def releasing(self) -> bool:
        return self.release is not None

    @property
    def is_done(self) -> bool:
        """Whether its last order has been carried out."""
        return self.order.action is None and self.report.outcome is Outcome.DONE

    @property
    def may_run(self) -> bool:
        power = self.report.power
        return not self.fence and (self.order.starting_epoch > 0 or power.live or power is Power.HELD)

    @property
    def runs_or_is_starting(self) -> bool:
        """Whether its guest is meant to run. An order to start it can outlast the step that issued the order."""
        return self.report.power.live or self.order.starts_guest


class PortRequest(Value, frozen=True, kw_only=True, tag="port"):
    network_id: str
    fixed_ip: str | None = None
    security_group_ids: tuple[str, ...] | None = None
    tag: str | None = None
    # The network may be routed, so the port's segments must be known before a host is chosen.
    routed: bool = False
    # The server's last few hostnames before its present one. A DNS name that is none of these is the user's choice.
    former_hostnames: tuple[str, ...] = ()


class ImageRequest(Value, frozen=True, kw_only=True, tag="image"):
    # The image holds a shelved server's disks. Any other image is a snapshot, which is the user's once it is complete.
    shelf: bool
    # The image consists of volume snapshots in Cinder.
    of_volumes: bool = False
    # An image of volume snapshots is to be made active.
    publish: bool = False
    # For a backup: how many backups of its type are kept once it is complete, including this one.
    rotation: int | None = None


class VolumeRequest(Value, frozen=True, kw_only=True, tag="volume"):
    device: str
    boot_index: int | None = None
    bus: str | None = None
    delete_on_termination: bool = False
    tag: str | None = None


class Export(Value, frozen=True, kw_only=True):
    """A Cinder attachment of a volume to one host."""

    id: str
    connection: dict[str, object]

    def __repr__(self) -> str:
        # The connection may hold a password.
        return f"Export(id={self.id!r}, ...)"


class PendingDelete(Value, frozen=True, kw_only=True):
    """A Cinder attachment that is to be deleted, and that no order will refer to."""

    # The host that loses access when the attachment is deleted. None if the attachment only reserves the volume.
    host: str | None = None
    # A call to delete it got no clear answer, and may take effect until this time.
    deleting_until: float = 0.0


class VolumeState(Value, frozen=True, kw_only=True):
    """What Cinder is known to have for one volume of one server."""

    size_gb: int
    # By host, oldest first. Each is stored as a row of `volume_exports`.
    exports: dict[str, Export] = {}
    # By the Cinder attachment's ID.
    pending_deletes: dict[str, PendingDelete] = {}
    # Cinder reservations whose export may still be in progress, each with the time at which it is abandoned.
    pending_exports: dict[str, float] = {}
    # The Cinder attachment that reserves the volume for the server while no host has it.
    reservation_id: str | None = None
    # The volume was attached to a server with no host. Clients wait for `in-use`, so its reservation is completed.
    attached_without_host: bool = False


class PortState(Value, frozen=True, kw_only=True):
    """What Neutron is known to have for one port."""

    vif: Vif
    # The port as it will be on the destination of a live migration.
    standby_vif: Vif | None = None
    # The port is bound to a host, and Neutron is not yet known to have made it active.
    activating: bool = False


class Phase(enum.StrEnum):
    """Whether a port or a volume belongs in the server's guest."""

    # It is being attached to an existing guest, which does not have it yet.
    ATTACHING = "attaching"
    ATTACHED = "attached"
    # It is released once no guest may have it.
    DETACHING = "detaching"


class Goal(enum.StrEnum):
    """The state to which the reconciler must bring an attachment."""

    NONE = "none"
    # A port or a volume belongs to the server and can be used on `hosts`. An image is complete.
    BOUND = "bound"
    # The service holds nothing more for the server. The attachment is then deleted.
    RELEASED = "released"


class _Progress(msgspec.Struct, frozen=True, tag_field="status"):
    pass


class Reconciled(_Progress, frozen=True, tag="reconciled"):
    """The goal has been reached."""


class Pending(_Progress, frozen=True, tag="pending"):
    """A reconcile task is needed, and none is running."""


class Running(_Progress, frozen=True, tag="running"):
    """A reconcile task may be running. No other starts before it reports or its lease expires."""

    leased_until: float


class Outdated(Running, frozen=True, tag="outdated"):
    """The running task started before the latest change, so another is needed even if it succeeds."""


class Failed(_Progress, frozen=True, tag="failed"):
    """The service refused. No task starts until the operation that waits for the attachment has seen the fault."""

    fault: Fault


Progress = Reconciled | Pending | Running | Outdated | Failed


class Attachment(msgspec.Struct, kw_only=True, tag_field="kind"):
    """A server's port, volume or image. The row records the intent before any call to Neutron, Cinder or Glance."""

    id: str
    server_id: str
    position: int
    # The resource's ID in Neutron, Cinder or Glance, once known.
    resource_id: str | None = None
    goal: Goal = Goal.NONE
    progress: Progress = Reconciled()
    # The number of reconcile tasks that have started. It identifies the running one.
    attempts: int = 0
    # No task starts before this time. 0 unless the last task left the goal unreached.
    retry_at: float = 0.0
    # A call got no answer and may yet take effect, so the goal is checked again at this time.
    recheck_at: float | None = None

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def is_wanted(self) -> bool:
        return self.goal is Goal.BOUND

    @property
    def is_reconciled(self) -> bool:
        return isinstance(self.progress, Reconciled)

    @property
    def leased_until(self) -> float | None:
        return self.progress.leased_until if isinstance(self.progress, Running) else None

    @property
    def fault(self) -> Fault | None:
        return self.progress.fault if isinstance(self.progress, Failed) else None

    def require_new_task(self) -> None:
        """From now on, only a task that has not started yet can reach the goal. This clears a fault."""
        self.progress = Outdated(self.progress.leased_until) if isinstance(self.progress, Running) else Pending()

    def refresh(self) -> None:
        """Make the reconciler check the resource again."""
        if self.is_wanted and not self.fault:
            self.require_new_task()


class DeviceAttachment(Attachment, kw_only=True):
    """A port or a volume.

    Creating or changing one raises ValueError if its fields contradict each other. The table has the same rules as
    CHECK constraints.
    """

    request: PortRequest | VolumeRequest
    # The user created the resource, so it is only detached. It is deleted only if the user asked for that.
    preexisting: bool = False
    phase: Phase = Phase.ATTACHED
    # A change that the user has requested, until its operation has taken it over.
    queued_change: Planned | None = None
    # Part of the goal. A port is active on the first, and has a second during a live migration.
    hosts: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if problem := self._contradiction():
            raise ValueError(f"Attachment {self.id} cannot {problem}.")

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        self.__post_init__()

    def _contradiction(self) -> str | None:
        if self.preexisting and self.resource_id is None:
            return "be preexisting without a resource ID"
        if self.goal is Goal.RELEASED and (self.hosts or self.phase is not Phase.DETACHING):
            return "be released before it is detached"
        if self.phase is Phase.DETACHING and self.queued_change:
            return "have a queued change while it is being detached"
        return None

    @property
    def is_wanted(self) -> bool:
        return self.goal is Goal.BOUND and self.phase is not Phase.DETACHING

    def mark_detaching(self) -> None:
        self.queued_change, self.phase = None, Phase.DETACHING


class PortAttachment(DeviceAttachment, kw_only=True, tag="port"):
    request: PortRequest
    # None until a task has bound the port, and again once the port is no longer the server's.
    port: PortState | None = None
    # Neutron has sent `network-vif-plugged` since the last live migration began, or is not expected to send it.
    plug_confirmed: bool = False
    # The port may still have a binding other than its active one.
    may_have_standby: bool = False

    @property
    def vif(self) -> Vif | None:
        return self.port.vif if self.port else None

    @property
    def is_activating(self) -> bool:
        return self.port is not None and self.port.activating


class VolumeAttachment(DeviceAttachment, kw_only=True, tag="volume"):
    request: VolumeRequest
    # None until a task has listed the volume's Cinder attachments.
    volume: VolumeState | None = None
    # The volume is being detached because its server is gone, and is to be deleted too.
    delete_on_release: bool = False

    def _contradiction(self) -> str | None:
        if self.delete_on_release and self.phase is not Phase.DETACHING:
            return "be deleted before it is detached"
        return super()._contradiction()

    @property
    def exports(self) -> dict[str, Export]:
        return self.volume.exports if self.volume else {}


class ImageAttachment(Attachment, kw_only=True, tag="image"):
    request: ImageRequest
    # None until a task has found the image complete.
    image: Image | None = None


class Notification(msgspec.Struct, kw_only=True):
    """A notification that is committed but not yet sent."""

    id: str
    event: str
    priority: str
    publisher: str
    # The request ID, user and project of the request that caused it.
    context: dict[str, str | None] | None = None
    payload: dict[str, Any]
    at: float
    # A lease on the oldest notification stops other conductors from sending any.
    leased_until: float = 0.0

    @property
    def is_versioned(self) -> bool:
        return "nova_object.name" in self.payload


class Reservation(msgspec.Struct, kw_only=True):
    """The servers of one request, of which either each gets a host or none keeps one."""

    id: str
    # The launch indexes of the servers that have no claim yet, and of those that hold one and wait.
    unplaced: set[int]
    placed: set[int]
    # If set, the reservation has failed and no server may keep its claim.
    fault: Fault | None
    # Whether the reservation was already decided when it was loaded.
    was_decided: bool
    changed: bool = False

    @property
    def is_decided(self) -> bool:
        return self.fault is not None or not self.unplaced

    def note_claim(self, server: Server) -> None:
        self.leave(server)
        self.placed.add(server.launch_index)

    def call_off(self, fault: Fault) -> None:
        self.fault, self.changed = self.fault or fault, True

    def leave(self, server: Server) -> None:
        """Remove the server, so that the others no longer wait for it."""
        self.unplaced.discard(server.launch_index)
        self.placed.discard(server.launch_index)
        self.changed = True


class InconsistencyKind(enum.StrEnum):
    UNKNOWN_GUEST = "a guest that no order made"
    UNCLAIMED = "a guest with no claim"
    FUTURE_EPOCH = "an order that was never given"


class Inconsistency(NamedTuple):
    """A disagreement between a host and the database about a server: see apidb/hosts/inconsistencies.py."""

    host_id: str
    server_id: str
    kind: str
    # An operator has resolved it.
    settled: bool
    # The server is quarantined too, and not only the host.
    holds_server: bool = True

    @property
    def stops_orders(self) -> bool:
        return self.holds_server and not self.settled
