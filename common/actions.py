"""The actions that an order can ask a host to perform."""

import enum
from collections.abc import Mapping
from typing import Any, assert_never, get_args

import msgspec

from wharfinger.common.model import GuestSpec, Image, Offer, Vif, Volume
from wharfinger.common.protocol.versioning import Versioned, check_version, known_version, tag_of, with_oldest_version


class Spawn(Versioned, frozen=True, tag="Spawn"):
    spec: GuestSpec


class Rebuild(Versioned, frozen=True, tag="Rebuild"):
    """Recreate the guest, whether or not the host has it."""

    spec: GuestSpec
    keep_disks: bool
    start: bool


class PrepareRebuild(Versioned, frozen=True, tag="PrepareRebuild"):
    """Fetch and check what a rebuild needs, and leave the guest as it is."""

    wanted: GuestSpec


class Destroy(Versioned, frozen=True, tag="Destroy"):
    shared_disks: bool


class SetDevices(Versioned, frozen=True, tag="SetDevices"):
    """Give the guest exactly these interfaces and volumes, at these sizes."""

    vifs: tuple[Vif, ...]
    volumes: tuple[Volume, ...]


class PowerOn(Versioned, frozen=True, tag="PowerOn"):
    """Make the guest run, whether it is stopped, paused or suspended."""

    # For a guest with volumes: the devices to boot with. In this action and the following ones, the devices are set
    # while the guest is stopped.
    devices: SetDevices | None = None
    # A guest that boots stays paused before its first instruction, until the next PowerOn.
    paused: bool = False


class PowerOff(Versioned, frozen=True, tag="PowerOff"):
    grace_seconds: int
    devices: SetDevices | None = None


class Reboot(Versioned, frozen=True, tag="Reboot"):
    """Reboot the guest. With `grace_seconds` 0, this is a hard reboot."""

    grace_seconds: int
    devices: SetDevices | None = None


class CheckPower(Versioned, frozen=True, tag="Look"):
    """Change nothing. The host's report gives the guest's power state."""


class Pause(Versioned, frozen=True, tag="Pause"):
    pass


class Suspend(Versioned, frozen=True, tag="Suspend"):
    pass


class Rescue(Versioned, frozen=True, tag="Rescue"):
    image: Image
    spec: GuestSpec
    grace_seconds: int
    devices: SetDevices | None = None


class Snapshot(Versioned, frozen=True, tag="Snapshot"):
    image_id: str


class Freeze(Versioned, frozen=True, tag="Freeze"):
    """Freeze the guest's file systems until a Thaw."""


class Thaw(Versioned, frozen=True, tag="Thaw"):
    """Thaw the guest's file systems. Fails if they were no longer frozen."""


class InjectNmi(Versioned, frozen=True, tag="InjectNmi"):
    """Send the guest a non-maskable interrupt, on which its kernel may panic and write a crash dump."""

    # The same in a repeat. A second interrupt could spoil the dump.
    interrupt_id: str


class SetPassword(Versioned, frozen=True, tag="SetPassword"):
    """Set the password of a user in the running guest."""

    user: str
    # A stored order has only the ID of the operation that has the password. A host gets only the password.
    admin_password: str | None = None
    admin_password_ref: str | None = None

    def __repr__(self) -> str:
        return f"SetPassword(user={self.user!r}, ...)"


class Send(Versioned, frozen=True, tag="Send"):
    """On the source of a cold migration: stop the guest and offer its disks."""

    grace_seconds: int
    devices: SetDevices | None = None


class Receive(Versioned, frozen=True, tag="Receive"):
    """On the destination of a cold migration: create the guest, stopped, from the offered disks."""

    spec: GuestSpec
    offer: Offer
    copy_disks: bool


class Listen(Versioned, frozen=True, tag="Listen"):
    """On the destination of a live migration: prepare to receive the guest."""

    spec: GuestSpec
    copy_disks: bool


class Urge(enum.StrEnum):
    """A request to abort a running live migration, or to force it to complete."""

    NONE = "none"
    ABORT = "abort"
    COMPLETE = "complete"


class SendLive(Versioned, frozen=True, tag="SendLive"):
    """On the source of a live migration: send the guest.

    The order succeeds only if the guest has switched over to the destination. A later SendLive changes the `urge` of
    the running migration.
    """

    offer: Offer
    copy_disks: bool
    urge: Urge = Urge.NONE
    # Seconds until the host aborts the migration, not counting time in the host's queue.
    timeout: float = 0


class StopListening(Versioned, frozen=True, tag="StopListening"):
    """Stop accepting the incoming guest.

    The reported power state then says definitely whether the guest arrived, unless the state is HELD.
    """


class TakeOver(Versioned, frozen=True, tag="TakeOver"):
    """Make the HELD copy the real guest, after the source of the live migration has released it or is fenced."""

    # False if the guest was paused, and must stay paused.
    run: bool
    # True only if the source guest has not run since the copy. Otherwise the memory may be older than the disks.
    keep_memory: bool


Action = (
    Spawn | Rebuild | Destroy | PowerOn | PowerOff | Reboot | CheckPower | Pause | Suspend | Rescue | Snapshot
    | SetDevices | Send | Receive | Listen | SendLive | StopListening | TakeOver | PrepareRebuild | Freeze | Thaw
    | InjectNmi | SetPassword
)  # fmt: skip
VERSIONS = {tag_of(kind): known_version(kind) for kind in get_args(Action)}


class UnknownAction(msgspec.Struct, frozen=True):
    """An action that this release cannot read, because a later release ordered it."""


def newer_than(known: Mapping[str, int]) -> list[str]:
    """The actions that a host with these versions does not support, or supports only in an older version."""
    return sorted(kind for kind, version in VERSIONS.items() if known.get(kind, 0) < version)


def starts_guest(action: Action | UnknownAction) -> bool:
    """Whether the action may start the guest, and so must wait until the server's other guests have stopped (law 8).

    Every action is listed, so that mypy demands an answer for a new one.
    """
    match action:
        case Spawn() | PowerOn() | Reboot() | Rescue() | UnknownAction():
            return True
        case Rebuild():
            return action.start
        case Listen() | SendLive() | StopListening() | TakeOver():
            # A live migration's guest arrives paused. The operation itself obtains the proof that lets it resume.
            return False
        case Destroy() | PowerOff() | Pause() | Suspend() | Send() | Receive():
            return False
        case CheckPower() | Snapshot() | Freeze() | Thaw() | SetDevices() | PrepareRebuild():
            return False
        case InjectNmi() | SetPassword():
            return False
        case _:
            assert_never(action)


def devices_set_by(action: Action) -> SetDevices | None:
    return action if isinstance(action, SetDevices) else getattr(action, "devices", None)


def pack(action: Action) -> dict[str, Any]:
    packed: dict[str, Any] = msgspec.to_builtins(with_oldest_version(action))
    return packed


def inspect(packed: dict[str, Any]) -> Action | UnknownAction:
    """Read an action to see what it does. Use `unpack` to carry it out or order it again: that checks its version."""
    try:
        action: Action = msgspec.convert(packed, Action)
    except msgspec.ValidationError:
        return UnknownAction()
    return action


def unpack(packed: dict[str, Any]) -> Action:
    """Raises msgspec.ValidationError for an action that this release does not know."""
    action: Action = msgspec.convert(packed, Action)
    check_version(action)
    return action
