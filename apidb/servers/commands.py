"""The commands that start an operation on a server, with their options and preconditions.

The API, drains and the simulator all pass a command to `LockedServer.accept`. Its fields are stored as the operation's
`state`, so their names are part of the stored format. The operation's data in conductor/operations/ is a subclass,
which adds what the steps must remember. Nothing here uses the database: preconditions read `Facts`.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, Protocol, Self

import msgspec
from msgspec import UNSET, UnsetType

from wharfinger.apidb.hosts.sites import Reach, Site
from wharfinger.apidb.records.attachment import ImageRequest
from wharfinger.apidb.records.claim import Claim
from wharfinger.apidb.records.operation import MigrationStatus, Operation, Signal
from wharfinger.apidb.records.server import Boot, Server, VmState
from wharfinger.apidb.servers.disk_limits import DiskCount
from wharfinger.apidb.servers.refusals import (
    Busy,
    CanBeReverted,
    DriverCannot,
    HostIsDown,
    HostIsUp,
    HostLacksStorage,
    HostMayBeUp,
    HostOutsideZone,
    NeedsRescueImage,
    NoSuchHost,
    NoSuchZone,
    Refusal,
    SameFlavor,
    Unsuitable,
    WrongState,
)
from wharfinger.common.abilities import Ability
from wharfinger.common.guest.disks import ephemeral_sizes_gb, local_disks
from wharfinger.common.guest.hardware import FLAVOR, IMAGE, Kind, Requested
from wharfinger.common.model import CLASS, Flavor, Image, InjectedFile, resources_of
from wharfinger.common.properties import Use
from wharfinger.common.protocol.messages import CellScope, Purpose

ACTIVE, STOPPED, PAUSED, SUSPENDED = VmState.ACTIVE, VmState.STOPPED, VmState.PAUSED, VmState.SUSPENDED
RESCUED, ERROR = VmState.RESCUED, VmState.ERROR
GIB = 1 << 30

States = Collection[VmState]


class Facts(Protocol):
    """What preconditions may read about a server and the cloud. A fact that costs a query is read only if needed."""

    @property
    def server(self) -> Server: ...

    @property
    def operation(self) -> Operation | None:
        """The operation in progress."""

    @property
    def claims(self) -> Sequence[tuple[Claim, Site]]:
        """The server's claims, except those that await release."""

    @property
    def shared_storage(self) -> str | None:
        """The storage of the server's host, if another host has it too."""

    @property
    def surviving_storage(self) -> str | None:
        """The shared storage, if it has data of the server."""

    def reach(self, site: Site) -> Reach: ...

    def zone_of_host(self, host: str) -> str | None:
        """None if there is no such host."""

    def zone_exists(self, zone: str) -> bool: ...

    def host_has_storage(self, host: str, storage_id: str) -> bool: ...


class Command(msgspec.Struct, kw_only=True):
    """A request for one operation. Its fields are the options, and its class variables describe the operation."""

    # The operation's stored name.
    kind: ClassVar[str]
    # What the server shows when the operation begins.
    task_state: ClassVar[str]
    allowed_in: ClassVar[States]
    needs_guest: ClassVar[bool] = True
    # What the driver of the server's host must be able to do.
    needs: ClassVar[Ability | None] = None
    # The type of its migration record.
    move: ClassVar[Purpose | None] = None
    # Whether the scheduler counts it among a host's I/O operations.
    is_io_heavy: ClassVar[bool] = False
    # The version of the stored options, steps and waits. It increases with each `upgrade` of the workflow.
    version: ClassVar[int] = 1

    def refusals(self, facts: Facts) -> Iterator[Refusal]:
        """Every precondition that is not met. A request is refused with the first, and a drain's plan reads them all.

        This changes nothing. It must not assume that the preconditions before a later one are met.
        """
        server = facts.server
        if not self.suits_state(server):
            yield WrongState("vm_state", server.vm_state)
        if busy := self.busy(facts):
            yield busy
        if self.needs_guest and server.claim_id is None:
            yield WrongState("vm_state", f"{server.vm_state}, and on no host")
        if self.needs and (site := _current_site(facts)) and self.needs not in site.abilities:
            yield DriverCannot(self.needs)

    def suits_state(self, server: Server) -> bool:
        return server.vm_state in self.allowed_in

    def busy(self, facts: Facts) -> Busy | None:
        """Whether other work is in the way. If an operation is in progress and this returns None, it is pre-empted."""
        return other_work(facts)

    def added_usage(self, server: Server) -> Mapping[str, int]:
        """What the command takes of the owner's quota. It is empty only if the command never takes any."""
        return {}

    def flavor_after(self, server: Server) -> Flavor:
        return server.flavor

    def new_image(self, server: Server) -> tuple[str, ImageRequest] | None:
        """The ID and purpose of an image that the caller creates once the command is committed."""
        return None

    def prepare(self, facts: Facts) -> Self:
        """Called once the command is accepted. Makes any immediate change to the server, and returns what to store."""
        return self


def other_work(facts: Facts) -> Busy | None:
    """The operation in progress, or a soft delete that waits for its turn."""
    if facts.operation:
        return Busy(facts.server.task_state or facts.operation.kind)
    return queued_delete(facts.server)


def queued_delete(server: Server) -> Busy | None:
    return Busy(SoftDelete.task_state) if server.planned and server.planned.kind == SoftDelete.kind else None


def usage_of(flavor: Flavor, image: Image) -> dict[str, int]:
    """What a new server takes of its owner's quota. Only unified limits apply to resource classes."""
    classes = {CLASS + name: amount for name, amount in resources_of(flavor, image).items()}
    return {"instances": 1, "cores": flavor.vcpus, "ram": flavor.memory_mb, **classes}


def misfit(
    image: Image, flavor: Flavor, new: Collection[str], hypervisors: Callable[[], Iterable[str]]
) -> Unsuitable | None:
    """Why a guest cannot be made of this image and this flavor, if it cannot. See `Requested.refusal`."""
    if message := Requested(flavor, image).refusal(new, hypervisors):
        return Unsuitable(message)
    try:
        image.resources()
    except ValueError as error:
        return Unsuitable(str(error))
    if flavor.memory_mb < image.min_ram:
        return Unsuitable(f"Flavor's memory is too small for requested image, which needs {image.min_ram} MiB.")
    if not image.on_volume and 0 < flavor.root_gb < (needed := max(image.min_disk, -(-image.size // GIB))):
        return Unsuitable(f"Flavor's disk is too small for requested image, which needs {needed} GiB.")
    return None


def _overfull_bus(server: Server, image: Image, flavor: Flavor) -> Iterator[Refusal]:
    if problem := DiskCount.of(flavor, image, server.boot, server.volumes).overfull_bus(DiskCount.of_server(server)):
        yield Unsuitable(problem)


def _current_site(facts: Facts) -> Site | None:
    claim_id = facts.server.claim_id
    return next((site for claim, site in facts.claims if claim.id == claim_id), None) if claim_id else None


def _current_hypervisor(facts: Facts) -> list[str]:
    return [site.hypervisor_type] if (site := _current_site(facts)) else []


class Scheduled(Command, kw_only=True):
    """A command whose operation looks for a host."""

    is_io_heavy = True

    # The destination, if the request names one.
    host: str | None = None
    node: str | None = None
    # True skips the scheduler's filters.
    forced: bool = False
    # The resources that the server's whole affinity group needs, if a drain moves the group together. The drain then
    # decides when to proceed, and which host to try next.
    party: dict[str, int] | None = None
    # The nodes to avoid. The operation adds each node on which it fails.
    failed_nodes: list[str] = []
    # Only a move is bound to a cell.
    cell_scope: CellScope = CellScope.OWN


# Creating and deleting


class Build(Scheduled, kw_only=True):
    """Accepted by `accept_builds`, together with the new server."""

    kind, task_state = "build", "scheduling"
    allowed_in = (VmState.BUILDING,)
    needs_guest = False

    admin_password: str | None = None
    # For the config drive.
    files: tuple[InjectedFile, ...] = ()


class Delete(Command):
    kind, task_state = "delete", "deleting"
    allowed_in = tuple(VmState)
    needs_guest = False

    def busy(self, facts: Facts) -> None:
        return None


class SoftDelete(Command):
    """Queued by `LockedServer.soft_delete`."""

    kind, task_state = "soft-delete", "soft-deleting"
    allowed_in = frozenset(VmState) - {VmState.DELETED}
    needs_guest = False


class Restore(Command):
    kind, task_state = "restore", "restoring"
    allowed_in = (VmState.SOFT_DELETED,)

    def added_usage(self, server: Server) -> Mapping[str, int]:
        return usage_of(server.flavor, server.image)

    def prepare(self, facts: Facts) -> Self:
        # The server counts against quota again from now on.
        facts.server.vm_state, facts.server.planned = STOPPED, None
        return self


# Power


class Stop(Command):
    kind, task_state = "stop", "powering-off"
    allowed_in = (ACTIVE, RESCUED, ERROR)

    def suits_state(self, server: Server) -> bool:
        return super().suits_state(server) or (server.vm_state is STOPPED and server.awaits_restart)

    def prepare(self, facts: Facts) -> Self:
        # This cancels a restart, even if the stop itself then fails.
        facts.server.crashes = None
        return self


class Start(Command):
    kind, task_state = "start", "powering-on"
    allowed_in = (STOPPED,)


class Restart(Command):
    """Begun only by a conductor, for a guest that has crashed."""

    kind, task_state = "restart", "powering-on"
    allowed_in = (STOPPED,)


class Reboot(Command, kw_only=True):
    hard: bool


class SoftReboot(Reboot, kw_only=True):
    kind, task_state = "reboot", "rebooting"
    allowed_in = (ACTIVE,)

    hard: Literal[False] = False


class HardReboot(Reboot, kw_only=True):
    kind, task_state = "reboot", "rebooting_hard"
    allowed_in = (ACTIVE, STOPPED, PAUSED, SUSPENDED, ERROR)

    hard: Literal[True] = True


class Pause(Command):
    kind, task_state = "pause", "pausing"
    allowed_in = (ACTIVE,)
    needs = Ability.PAUSE


class Unpause(Command):
    kind, task_state = "unpause", "unpausing"
    allowed_in = (PAUSED,)


class Suspend(Command):
    kind, task_state = "suspend", "suspending"
    allowed_in = (ACTIVE,)
    needs = Ability.SUSPEND


class Resume(Command):
    kind, task_state = "resume", "resuming"
    allowed_in = (SUSPENDED,)


class Rescue(Command, kw_only=True):
    kind, task_state = "rescue", "rescuing"
    allowed_in = (ACTIVE, STOPPED, ERROR)
    needs, is_io_heavy = Ability.RESCUE, True

    # None for the server's own image.
    image: Image | None = None
    admin_password: str | None = None

    def refusals(self, facts: Facts) -> Iterator[Refusal]:
        if facts.server.image.on_volume and self.image is None:
            yield NeedsRescueImage()
        yield from super().refusals(facts)
        requested = Requested(None, self.image or facts.server.image, Use.RESCUE)
        if self.image is None:
            requested.problems = [problem for problem in requested.problems if problem.kind is not Kind.INVALID]
        if message := requested.refusal((IMAGE,), lambda: _current_hypervisor(facts)):
            yield Unsuitable(message)
        if bus := DiskCount.of_server(facts.server).full_bus(requested):
            yield Unsuitable(f"The server's {bus} bus is full. Use a rescue image with another hw_rescue_bus.")


class Unrescue(Command):
    kind, task_state = "unrescue", "unrescuing"
    allowed_in = (RESCUED,)


# Images


class Rebuild(Command, kw_only=True):
    kind, task_state = "rebuild", "rebuilding"
    allowed_in = (ACTIVE, STOPPED, ERROR)
    needs, is_io_heavy = Ability.REBUILD, True

    image: Image
    admin_password: str | None = None
    files: tuple[InjectedFile, ...] = ()
    # Set if the request changes the key pair or the user data.
    boot: Boot | None = None

    def refusals(self, facts: Facts) -> Iterator[Refusal]:
        yield from super().refusals(facts)
        flavor = facts.server.flavor
        new = () if self.image.is_same_as(facts.server.image) else (IMAGE,)
        if refusal := misfit(self.image, flavor, new, lambda: _current_hypervisor(facts)):
            yield refusal
        elif resources_of(flavor, self.image) != resources_of(flavor, facts.server.image):
            yield Unsuitable("A rebuild cannot change the server's resources, as this image's resources: would.")
        yield from _overfull_bus(facts.server, self.image, flavor)


class Snapshot(Command, kw_only=True):
    kind, task_state = "snapshot", "image_snapshot_pending"
    allowed_in = (ACTIVE, STOPPED, PAUSED, SUSPENDED)
    needs, is_io_heavy = Ability.SNAPSHOT, True
    # The task state once the guest is frozen and the API may snapshot its volumes.
    frozen_task_state: ClassVar[str] = "image_snapshot"

    image_id: str

    def new_image(self, server: Server) -> tuple[str, ImageRequest]:
        return self.image_id, ImageRequest(shelf=False, of_volumes=server.image.on_volume)

    @staticmethod
    def begins_with_freeze(server: Server) -> bool:
        """Whether freezing is a step of its own. Otherwise the host freezes the guest, if needed, while it copies."""
        image = server.image
        return image.on_volume and server.vm_state is ACTIVE and (image.has_guest_agent or image.requires_quiesce)


class Backup(Snapshot, kw_only=True):
    kind, task_state = "backup", "image_backup"

    # How many backups of this type to keep.
    rotation: int

    def refusals(self, facts: Facts) -> Iterator[Refusal]:
        if facts.server.image.on_volume:
            yield Unsuitable("A server that boots from a volume has no backups here: back up its volumes.")
        yield from super().refusals(facts)

    def new_image(self, server: Server) -> tuple[str, ImageRequest]:
        return self.image_id, ImageRequest(shelf=False, rotation=self.rotation)


class Shelve(Command, kw_only=True):
    kind, task_state = "shelve", "shelving"
    allowed_in = (ACTIVE, STOPPED, PAUSED, SUSPENDED)
    needs, is_io_heavy = Ability.SNAPSHOT, True

    # Empty for a server that boots from a volume, which needs no image.
    image_id: str = ""

    def refusals(self, facts: Facts) -> Iterator[Refusal]:
        yield from super().refusals(facts)
        if not (self.image_id or facts.server.image.on_volume):
            yield Unsuitable("Shelving this server needs an image to keep its root disk.")

    def new_image(self, server: Server) -> tuple[str, ImageRequest] | None:
        return (self.image_id, ImageRequest(shelf=True)) if self.image_id else None


class Offload(Command):
    kind, task_state = "offload", "shelving_offloading"
    allowed_in = (VmState.SHELVED,)


class Unshelve(Scheduled, kw_only=True):
    kind, task_state = "unshelve", "unshelving"
    allowed_in = (VmState.SHELVED, VmState.SHELVED_OFFLOADED)
    needs_guest = False

    # Whether the request changes the server's pinned zone: to `zone`, or to none.
    repin: bool = False
    zone: str | None = None

    def refusals(self, facts: Facts) -> Iterator[Refusal]:
        yield from super().refusals(facts)
        if not (self.host or self.repin):
            return
        server = facts.server
        if server.vm_state is not VmState.SHELVED_OFFLOADED:
            yield WrongState("vm_state", f"{server.vm_state}: naming a zone or host needs it offloaded")
        zone = self.zone if self.repin else server.pinned_zone
        if zone and not facts.zone_exists(zone):
            yield NoSuchZone(zone)
        if self.host:
            if (hosts_zone := facts.zone_of_host(self.host)) is None:
                yield NoSuchHost(self.host)
            elif zone and zone != hosts_zone:
                yield HostOutsideZone(self.host, zone)

    def added_usage(self, server: Server) -> Mapping[str, int]:
        """An offloaded server counts against every quota but those of resource classes."""
        usage = usage_of(server.flavor, server.image)
        return {name: amount if name.startswith(CLASS) and not server.claim_id else 0 for name, amount in usage.items()}


# Moves


class Move(Scheduled):
    def _destination_refusals(self, facts: Facts) -> Iterator[Refusal]:
        if self.host and facts.zone_of_host(self.host) is None:
            yield NoSuchHost(self.host)
        elif self.host and self.host == facts.server.host:
            yield Unsuitable(f"The server is on {self.host} already: the target host cannot be the same one.")

    def _source_refusals(self, facts: Facts) -> Iterator[Refusal]:
        """A host in a silent cell passes: that is a control plane outage, and the move waits until it ends."""
        if (site := _current_site(facts)) and facts.reach(site) is Reach.DOWN:
            yield HostIsDown(site.host)

    def refusals(self, facts: Facts) -> Iterator[Refusal]:
        yield from super().refusals(facts)
        yield from self._destination_refusals(facts)
        yield from self._source_refusals(facts)


class ColdMove(Move, kw_only=True):
    task_state = "resize_prep"
    allowed_in = (ACTIVE, STOPPED)
    needs = Ability.MIGRATE

    # None for a migration.
    flavor: Flavor | None = None
    # Set for a drain's move, which is confirmed automatically.
    confirms: bool = False


class Resize(ColdMove, kw_only=True):
    kind, move = "resize", Purpose.RESIZE

    flavor: Flavor

    def _destination_refusals(self, facts: Facts) -> Iterator[Refusal]:
        """Unlike the other moves, a resize may stay on its host."""
        if self.host != facts.server.host:
            yield from super()._destination_refusals(facts)

    def refusals(self, facts: Facts) -> Iterator[Refusal]:
        yield from super().refusals(facts)
        old, new, image = facts.server.flavor, self.flavor, facts.server.image
        # A flavor that was deleted and made again with other sizes is a new one, even under the same ID.
        aside = {name: getattr(new, name) for name in ("extra_specs", "is_public", "rxtx_factor")}
        if msgspec.structs.replace(old, **aside) == new:
            yield SameFlavor(new.id)
        ephemeral_gb = sum(ephemeral_sizes_gb(local_disks(old, image, facts.server.boot.local_disks)))
        disks = {"root": (old.root_gb, new.root_gb), "ephemeral": (ephemeral_gb, new.ephemeral_gb)}
        for disk, (before, after) in disks.items():
            if after < before and not (disk == "root" and image.on_volume):
                yield Unsuitable(
                    f"A disk cannot be made smaller: the {disk} disk has {before} GiB, the flavor {after}."
                )
        if refusal := misfit(image, new, (FLAVOR,), lambda: _current_hypervisor(facts)):
            yield refusal
        yield from _overfull_bus(facts.server, image, new)

    def added_usage(self, server: Server) -> Mapping[str, int]:
        old, new = usage_of(server.flavor, server.image), usage_of(self.flavor, server.image)
        return {name: amount - old.get(name, 0) for name, amount in new.items()}

    def flavor_after(self, server: Server) -> Flavor:
        return self.flavor


class Migrate(ColdMove, kw_only=True):
    kind, move = "migrate", Purpose.MIGRATION

    flavor: None = None


class LiveMigrate(Move):
    kind, task_state, move = "live-migrate", "migrating", Purpose.LIVE_MIGRATION
    allowed_in = (ACTIVE, PAUSED)
    needs = Ability.LIVE_MIGRATE


class Evacuate(Move, kw_only=True):
    kind, task_state, move = "evacuate", "rebuilding", Purpose.EVACUATION
    allowed_in = (ACTIVE, STOPPED, PAUSED, SUSPENDED, RESCUED, VmState.RESIZED, ERROR)
    needs, version = Ability.EVACUATE, 2

    arrive_stopped: bool = False
    # Start the guest of a server in ERROR even if it was stopped, as Nova does. Masakari waits for that.
    starts_from_error: bool = False
    admin_password: str | None = None
    # The storage that the destination must have. None gives up the server's disks. By default, disks that have outlived
    # their host are kept.
    storage_id: str | UnsetType | None = UNSET
    # Refuse the request, instead of rebuilding the server, if its host has no shared storage.
    requires_shared_storage: bool = False
    # Set by `prepare` if the evacuation pre-empts a live migration, whose guest may have switched hosts.
    may_have_switched: bool = False

    def busy(self, facts: Facts) -> Busy | None:
        """An evacuation pre-empts any operation, except one whose effect it would undo."""
        running = facts.operation and facts.operation.kind
        return other_work(facts) if running in (Delete.kind, SoftDelete.kind, self.kind) else None

    def _source_refusals(self, facts: Facts) -> Iterator[Refusal]:
        for claim, site in facts.claims:
            if facts.server.claim_id in (claim.id, None) and (reach := facts.reach(site)) is not Reach.DOWN:
                yield HostIsUp(site.host) if reach is Reach.UP else HostMayBeUp(site.host)

    def refusals_without_guest(self, facts: Facts) -> Iterator[Refusal]:
        """For a server that is being built or unshelved, whose only claim is on the host that it must leave."""
        if any(Ability.EVACUATE not in site.abilities for _, site in facts.claims):
            yield DriverCannot(Ability.EVACUATE)
        yield from self._destination_refusals(facts)
        yield from self._source_refusals(facts)
        if self.requires_shared_storage:
            yield Unsuitable("onSharedStorage is true, but the server has no disks yet.")

    def refusals(self, facts: Facts) -> Iterator[Refusal]:
        yield from Command.refusals(self, facts)
        if facts.server.state_before_reset is VmState.RESIZED and self._source_of_resize_is_up(facts):
            yield CanBeReverted()
        yield from self._destination_refusals(facts)
        yield from self._source_refusals(facts)
        storage_id = self._storage(facts)
        if self.requires_shared_storage and storage_id is None:
            yield Unsuitable("onSharedStorage is true, but the server's disks are not on shared storage.")
        if self.host and storage_id and not facts.host_has_storage(self.host, storage_id):
            yield HostLacksStorage(self.host, facts.server.host or "")

    def prepare(self, facts: Facts) -> Self:
        if self.arrive_stopped:
            facts.server.crashes = None
        switched = facts.operation is not None and facts.operation.kind == LiveMigrate.kind
        return msgspec.structs.replace(self, storage_id=self._storage(facts), may_have_switched=switched)

    def _storage(self, facts: Facts) -> str | None:
        if self.storage_id is not UNSET:
            return self.storage_id
        return facts.shared_storage if self.requires_shared_storage else facts.surviving_storage

    @staticmethod
    def _source_of_resize_is_up(facts: Facts) -> bool:
        current = {claim.disks_id for claim, _ in facts.claims if claim.id == facts.server.claim_id}
        return any(site.up and not site.forced_down for claim, site in facts.claims if claim.disks_id not in current)


# Inside the guest


class TriggerCrashDump(Command):
    kind, task_state = "trigger_crash_dump", "triggering_crash_dump"
    allowed_in = (ACTIVE, PAUSED, RESCUED, ERROR)
    needs = Ability.CRASH_DUMP


class ChangePassword(Command, kw_only=True):
    kind, task_state = "change-password", "updating_password"
    allowed_in = (ACTIVE,)
    needs = Ability.PASSWORD

    admin_password: str


# Ports and volumes


class DeviceChange(Command, kw_only=True):
    """Accepted through `Devices`. These queue behind one another, since clients ask for several at once."""

    attachment_id: str
    # For notifications, which may be sent after the attachment has been removed.
    resource_id: str | None = None

    def busy(self, facts: Facts) -> Busy | None:
        is_queued = facts.operation and facts.operation.kind in DEVICE_CHANGES
        return queued_delete(facts.server) if is_queued else other_work(facts)


class AttachInterface(DeviceChange):
    kind, task_state = "attach-interface", "attaching_interface"
    allowed_in = (ACTIVE, STOPPED, PAUSED)
    needs = Ability.INTERFACES


class DetachInterface(DeviceChange):
    kind, task_state = "detach-interface", "detaching_interface"
    allowed_in = AttachInterface.allowed_in
    needs = Ability.INTERFACES


class AttachVolume(DeviceChange):
    kind, task_state = "attach-volume", "attaching_volume"
    allowed_in = (ACTIVE, STOPPED, PAUSED, VmState.SHELVED, VmState.SHELVED_OFFLOADED, VmState.SOFT_DELETED)
    needs, needs_guest = Ability.VOLUMES, False


class DetachVolume(DeviceChange):
    kind, task_state = "detach-volume", "detaching_volume"
    allowed_in = (*AttachVolume.allowed_in, ERROR)
    needs_guest = False


class ExtendVolume(DeviceChange):
    kind, task_state = "extend-volume", "extending_volume"
    allowed_in = frozenset(VmState) - {VmState.DELETED}
    needs_guest = False


# Every command above that names an operation.
ALL: Sequence[type[Command]] = [
    item
    for item in list(globals().values())
    if isinstance(item, type) and issubclass(item, Command) and "kind" in vars(item)
]
BY_KIND = {command.kind: command for command in ALL}
DEVICE_CHANGES = {command.kind: command for command in ALL if issubclass(command, DeviceChange)}
MOVES = frozenset(command.kind for command in ALL if command.move)


@dataclass(frozen=True)
class SignalKind:
    """A request that starts no operation, but signals a move that is in progress."""

    action: str
    signal: Signal
    allowed_in: Collection[MigrationStatus]
    # The new migration status and task state, if the signal changes them.
    status: MigrationStatus | None = None
    task_state: str | None = None


_AWAITING = [MigrationStatus.FINISHED]
CONFIRM = SignalKind("confirm", Signal.CONFIRM, _AWAITING, MigrationStatus.CONFIRMING, "resize_confirming")
REVERT = SignalKind("revert", Signal.REVERT, _AWAITING, MigrationStatus.REVERTING, "resize_reverting")
_UNFINISHED = [*_AWAITING, MigrationStatus.CONFIRMING, MigrationStatus.REVERTING]
EVACUATE_TO_SOURCE = SignalKind(Evacuate.kind, Signal.EVACUATE, _UNFINISHED, REVERT.status, REVERT.task_state)
ABORT = SignalKind("abort", Signal.ABORT, [MigrationStatus.QUEUED, MigrationStatus.PREPARING, MigrationStatus.RUNNING])
FORCE_COMPLETE = SignalKind("force-complete", Signal.COMPLETE, [MigrationStatus.RUNNING])
