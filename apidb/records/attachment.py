"""A server's ports, volumes and images."""

import enum
from typing import Any

import msgspec

from wharfinger.apidb.records.server import Fault, Planned
from wharfinger.common.model import (
    Image,
    Value,
    Vif,
)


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
    # The image carries the root disk to another cell. It is the service's own, and is always deleted.
    in_transit: bool = False
    # With `in_transit`, until the host has uploaded the disk: the format with which the image is created.
    create_as: str | None = None


class VolumeRequest(Value, frozen=True, kw_only=True, tag="volume"):
    device: str
    boot_index: int | None = None
    bus: str | None = None
    delete_on_termination: bool = False
    tag: str | None = None
    # "cdrom" or "lun". None for a disk.
    device_type: str | None = None
    # Other servers may have the volume too. For a volume that is created for the server, its first task sets this.
    multiattach: bool = False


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
    def multiattach(self) -> bool:
        return False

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
    def multiattach(self) -> bool:
        return self.request.multiattach

    @property
    def exports(self) -> dict[str, Export]:
        return self.volume.exports if self.volume else {}


class ImageAttachment(Attachment, kw_only=True, tag="image"):
    request: ImageRequest
    # None until a task has found the image complete.
    image: Image | None = None
