"""The kinds of request on a server: the states in which each is accepted, and the task state that it shows."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from wharfinger.apidb.schema.records import MigrationStatus, Server, Signal, VmState
from wharfinger.common.abilities import Ability
from wharfinger.common.protocol.messages import Purpose

ACTIVE, STOPPED, PAUSED, SUSPENDED = VmState.ACTIVE, VmState.STOPPED, VmState.PAUSED, VmState.SUSPENDED
RESCUED, ERROR = VmState.RESCUED, VmState.ERROR


@dataclass(frozen=True)
class Kind:
    """A kind of request, with the operation that it starts and its preconditions."""

    operation: str
    task_state: str
    allowed_in: Collection[VmState]
    options: Mapping[str, Any] = field(default_factory=dict)
    needs_guest: bool = True
    # What the driver of the server's host must be able to do.
    needs: Ability | None = None
    preempts: bool = False
    # The type of its migration record.
    move: Purpose | None = None
    # The version of the stored options, steps and waits. It increases with each `upgrade` of the workflow.
    version: int = 1


BUILD = Kind("build", "scheduling", [VmState.BUILDING], needs_guest=False)
DELETE = Kind("delete", "deleting", list(VmState), needs_guest=False, preempts=True)
SOFT_DELETE = Kind("soft-delete", "soft-deleting", set(VmState) - {VmState.DELETED}, needs_guest=False)
RESTORE = Kind("restore", "restoring", [VmState.SOFT_DELETED])

STOP = Kind("stop", "powering-off", [ACTIVE, RESCUED, ERROR])
START = Kind("start", "powering-on", [STOPPED])
SOFT_REBOOT = Kind("reboot", "rebooting", [ACTIVE], {"hard": False})
HARD_REBOOT = Kind("reboot", "rebooting_hard", [ACTIVE, STOPPED, PAUSED, SUSPENDED, ERROR], {"hard": True})
PAUSE = Kind("pause", "pausing", [ACTIVE], needs=Ability.PAUSE)
UNPAUSE = Kind("unpause", "unpausing", [PAUSED])
SUSPEND = Kind("suspend", "suspending", [ACTIVE], needs=Ability.SUSPEND)
RESUME = Kind("resume", "resuming", [SUSPENDED])
RESCUE = Kind("rescue", "rescuing", [ACTIVE, STOPPED, ERROR], needs=Ability.RESCUE)
UNRESCUE = Kind("unrescue", "unrescuing", [RESCUED])

REBUILD = Kind("rebuild", "rebuilding", [ACTIVE, STOPPED, ERROR], needs=Ability.REBUILD)
SNAPSHOT = Kind("snapshot", "image_snapshot_pending", [ACTIVE, STOPPED, PAUSED, SUSPENDED], needs=Ability.SNAPSHOT)
# The task state of a snapshot once the guest is frozen and the API may snapshot its volumes.
FROZEN_FOR_SNAPSHOT = "image_snapshot"
BACKUP = Kind("backup", "image_backup", SNAPSHOT.allowed_in, needs=Ability.SNAPSHOT)
SHELVE = Kind("shelve", "shelving", [ACTIVE, STOPPED, PAUSED, SUSPENDED], needs=Ability.SNAPSHOT)
OFFLOAD = Kind("offload", "shelving_offloading", [VmState.SHELVED])
UNSHELVE = Kind("unshelve", "unshelving", [VmState.SHELVED, VmState.SHELVED_OFFLOADED], needs_guest=False)

RESIZE = Kind("resize", "resize_prep", [ACTIVE, STOPPED], needs=Ability.MIGRATE, move=Purpose.RESIZE)
MIGRATE = Kind("migrate", "resize_prep", [ACTIVE, STOPPED], needs=Ability.MIGRATE, move=Purpose.MIGRATION)
LIVE_MIGRATE = Kind(
    "live-migrate", "migrating", [ACTIVE, PAUSED], needs=Ability.LIVE_MIGRATE, move=Purpose.LIVE_MIGRATION
)
EVACUATE = Kind(
    "evacuate",
    "rebuilding",
    [ACTIVE, STOPPED, PAUSED, SUSPENDED, RESCUED, VmState.RESIZED, ERROR],
    needs=Ability.EVACUATE,
    preempts=True,
    move=Purpose.EVACUATION,
    version=2,
)

_PLUGGABLE = [ACTIVE, STOPPED, PAUSED]
_WITH_VOLUMES = [*_PLUGGABLE, VmState.SHELVED, VmState.SHELVED_OFFLOADED]
ATTACH_INTERFACE = Kind("attach-interface", "attaching_interface", _PLUGGABLE, needs=Ability.INTERFACES)
DETACH_INTERFACE = Kind("detach-interface", "detaching_interface", _PLUGGABLE, needs=Ability.INTERFACES)
ATTACH_VOLUME = Kind("attach-volume", "attaching_volume", _WITH_VOLUMES, needs_guest=False, needs=Ability.VOLUMES)
DETACH_VOLUME = Kind("detach-volume", "detaching_volume", [*_WITH_VOLUMES, ERROR], needs_guest=False)
EXTEND_VOLUME = Kind("extend-volume", "extending_volume", set(VmState) - {VmState.DELETED}, needs_guest=False)

# These queue behind one another, since clients ask for several at once.
DEVICE_CHANGES = {
    kind.operation: kind for kind in (ATTACH_INTERFACE, DETACH_INTERFACE, ATTACH_VOLUME, DETACH_VOLUME, EXTEND_VOLUME)
}
MOVES = frozenset(kind.operation for kind in (RESIZE, MIGRATE, LIVE_MIGRATE, EVACUATE))
# An evacuation may not pre-empt these operations, since it would undo their effect.
NOT_EVACUATED = frozenset(kind.operation for kind in (DELETE, SOFT_DELETE, EVACUATE))
# The operations that a conductor starts by itself, from a server's `planned` field.
PLANNABLE = {kind.operation: kind for kind in (DELETE, SOFT_DELETE, OFFLOAD)}


@dataclass(frozen=True)
class SignalKind:
    """A kind of signal to a move that is in progress."""

    action: str
    signal: Signal
    allowed_in: Collection[MigrationStatus]
    # The new migration status and task state, if the signal changes them.
    status: MigrationStatus | None = None
    task_state: str | None = None


_AWAITING = [MigrationStatus.FINISHED]
CONFIRM = SignalKind("confirm", Signal.CONFIRM, _AWAITING, MigrationStatus.CONFIRMING, "resize_confirming")
REVERT = SignalKind("revert", Signal.REVERT, _AWAITING, MigrationStatus.REVERTING, "resize_reverting")
ABORT = SignalKind("abort", Signal.ABORT, [MigrationStatus.QUEUED, MigrationStatus.PREPARING, MigrationStatus.RUNNING])
FORCE_COMPLETE = SignalKind("force-complete", Signal.COMPLETE, [MigrationStatus.RUNNING])


def snapshot_begins_with_freeze(server: Server) -> bool:
    """Whether freezing is a separate first step.

    Otherwise the host freezes the guest, if needed, during the snapshot.
    """
    image = server.image
    return image.on_volume and server.vm_state is ACTIVE and (image.has_guest_agent or image.requires_quiesce)
