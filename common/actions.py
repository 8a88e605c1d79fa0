"""What an order can ask of a host."""

import enum
from collections.abc import Mapping
from typing import Any, get_args

import msgspec

from wharfinger.common.model import GuestSpec, Image, Offer, Vif, Volume
from wharfinger.common.protocol.versioning import Versioned, check_version, known_version, stamped, tag_of


class Spawn(Versioned, frozen=True, tag="Spawn"):
    spec: GuestSpec


class Rebuild(Versioned, frozen=True, tag="Rebuild"):
    """Make the guest anew, whether or not the host has it."""

    spec: GuestSpec
    keep_disks: bool
    start: bool


class PrepareRebuild(Versioned, frozen=True, tag="PrepareRebuild"):
    """Fetch and check what a rebuild needs, and leave the guest as it is."""

    wanted: GuestSpec


class Destroy(Versioned, frozen=True, tag="Destroy"):
    shared_disks: bool


class SetDevices(Versioned, frozen=True, tag="SetDevices"):
    """Give the guest just these interfaces and volumes, at these sizes."""

    vifs: tuple[Vif, ...]
    volumes: tuple[Volume, ...]


class PowerOn(Versioned, frozen=True, tag="PowerOn"):
    # Of a guest with volumes: what it is to boot with. Here and below, they are set while the guest is stopped.
    devices: SetDevices | None = None
    # A guest that boots is held before its first instruction, until the next PowerOn.
    paused: bool = False


class PowerOff(Versioned, frozen=True, tag="PowerOff"):
    grace_seconds: int
    devices: SetDevices | None = None


class Reboot(Versioned, frozen=True, tag="Reboot"):
    """With no grace, a hard reboot."""

    grace_seconds: int
    devices: SetDevices | None = None


class Look(Versioned, frozen=True, tag="Look"):
    """Do nothing. The answer says how the guest is."""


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
    """The guest's file systems, until a Thaw."""


class Thaw(Versioned, frozen=True, tag="Thaw"):
    """It fails if they were no longer frozen."""


class Send(Versioned, frozen=True, tag="Send"):
    """The source of a cold move: stop the guest and offer its disks."""

    grace_seconds: int
    devices: SetDevices | None = None


class Receive(Versioned, frozen=True, tag="Receive"):
    """The destination of a cold move: make the guest, stopped, from the offered disks."""

    spec: GuestSpec
    offer: Offer
    copy_disks: bool


class Listen(Versioned, frozen=True, tag="Listen"):
    """The destination of a live migration: get ready for the guest."""

    spec: GuestSpec
    copy_disks: bool


class Urge(enum.StrEnum):
    NONE = "none"
    ABORT = "abort"
    COMPLETE = "complete"


class SendLive(Versioned, frozen=True, tag="SendLive"):
    """The source of a live migration. It is done only if the guest has switched. A later one changes the urge."""

    offer: Offer
    copy_disks: bool
    urge: Urge = Urge.NONE
    # Seconds until the host aborts it, from when its turn comes.
    timeout: float = 0


class StopListening(Versioned, frozen=True, tag="StopListening"):
    """Accept the guest no longer. The answer's power then says for good whether it arrived, unless that is HELD."""


class TakeOver(Versioned, frozen=True, tag="TakeOver"):
    """The source of a live migration has given the guest up, or is fenced. A copy that is held becomes the guest."""

    # Otherwise it was paused, and stays so.
    run: bool
    # Only if the source has not run since the copy. Otherwise the memory may be older than the disks.
    keep_memory: bool


Action = (
    Spawn | Rebuild | Destroy | PowerOn | PowerOff | Reboot | Look | Pause | Suspend | Rescue | Snapshot
    | SetDevices | Send | Receive | Listen | SendLive | StopListening | TakeOver | PrepareRebuild | Freeze | Thaw
)  # fmt: skip
VERSIONS = {tag_of(kind): known_version(kind) for kind in get_args(Action)}


def newer_than(known: Mapping[str, int]) -> list[str]:
    """The kinds of order that a host with these versions lacks, or knows only in an older form."""
    return sorted(kind for kind, version in VERSIONS.items() if known.get(kind, 0) < version)


def is_kind(packed: dict[str, Any], *kinds: type[Action]) -> bool:
    return packed.get("kind") in [tag_of(kind) for kind in kinds]


def starts_guest(packed: dict[str, Any]) -> bool:
    return is_kind(packed, Spawn, PowerOn, Reboot, Rescue) or bool(packed.get("start"))


def devices_set_by(action: Action) -> SetDevices | None:
    return action if isinstance(action, SetDevices) else getattr(action, "devices", None)


def pack(action: Action) -> dict[str, Any]:
    packed: dict[str, Any] = msgspec.to_builtins(stamped(action))
    return packed


def unpack(packed: dict[str, Any]) -> Action:
    """Raises msgspec.ValidationError for an action that this release does not know."""
    action: Action = msgspec.convert(packed, Action)
    check_version(action)
    return action
