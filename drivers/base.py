"""The driver interface. A driver is a plugin in the entry point group `wharfinger.drivers`.

Every call may be repeated, also after the daemon died in the middle of it, and must then finish the job. Calls for one
claim never overlap; calls for different claims, `nodes` and `guests` run on several threads at once.
"""

import abc
import math
import socket
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from oslo_config import cfg

from wharfinger.common.abilities import Ability
from wharfinger.common.actions import Urge
from wharfinger.common.consoles import Console
from wharfinger.common.model import GuestSpec, Image, Inventory, Node, Offer, Power, Vif, Volume
from wharfinger.common.readings import Diagnostics, Progress

LONGEST_FREEZE_SECONDS = 180
THAWED_EARLY = "The guest's file systems did not stay frozen until the snapshot was made."

CALLS_BEHIND = {
    Ability.PAUSE: ("pause",),
    Ability.SUSPEND: ("suspend",),
    Ability.RESCUE: ("rescue",),
    Ability.SNAPSHOT: ("snapshot",),
    Ability.REBUILD: ("rebuild",),
    Ability.EVACUATE: ("rebuild",),
    Ability.MIGRATE: ("send", "receive"),
    Ability.LIVE_MIGRATE: ("listen", "send_live", "stop_listening"),
    Ability.VOLUMES: ("set_devices",),
    Ability.INTERFACES: ("set_devices",),
    Ability.CONSOLE: ("open_console",),
}


class DriverError(Exception):
    """The call failed. The server's owner reads the message, so it holds no secret, path or host name."""


class UnfitRequest(DriverError):
    """The server's image, flavor or devices are the cause, so the failure does not count against the host."""


class HypervisorUnavailable(Exception):
    """Nothing can be done or known for now. The host falls silent, and the order is carried out when it comes again."""


class HostImpaired(HypervisorUnavailable):
    """As its base, but the machine is known to be alive, so its guests may be running.

    Raised by `nodes` or `guests`, it leaves the host up and closed to new servers. Operators read the message.
    """


@dataclass(frozen=True, kw_only=True)
class GuestRef:
    """Names a guest by its claim too, so that a late call never touches a later guest of the same server."""

    server_id: str
    claim_id: str
    # Guests with the same one use the same disks. It is the claim's ID, unless the node has a `storage_id`.
    disks_id: str | None = None
    node_id: str | None = None


@dataclass(frozen=True, kw_only=True)
class Guest:
    server_id: str
    # None if the guest was not made by an order.
    claim_id: str | None
    power: Power
    # It was running when the host went down, and has had no power call since.
    lost_power: bool = False
    # It cannot be looked at. Its power is then a guess, and no news.
    unreadable: bool = False
    # Only a host with several nodes need say.
    node_id: str | None = None


class ImageSource(Protocol):
    def download(self, image_id: str) -> Iterator[bytes]:
        """Raises Unreachable if the image service is away, and LookupError if it does not have the image's data."""

    def upload(self, image_id: str, data: Iterable[bytes], disk_format: str | None = None) -> None:
        """Fill an image, unless it is whole already, and say what format it is in. Raises as `download` does."""


@dataclass(frozen=True, kw_only=True)
class DriverContext:
    conf: cfg.ConfigOpts
    host_id: str
    images: ImageSource
    # For a driver that hears of events: call it, on any thread, to have `nodes` and `guests` called soon.
    changed: Callable[[], None] = lambda: None
    # Whether a newer order waits for the guest. A long call may then give way, by raising DriverError.
    superseded: Callable[[GuestRef], bool] = lambda guest: False

    @property
    def sole_node_id(self) -> str:
        """The ID for the node of a host that has just one."""
        return str(uuid.uuid5(uuid.UUID(self.host_id), "node"))

    def inventory(self, *, vcpus: int, memory_mb: int, disk_gb: int) -> dict[str, Inventory]:
        """A hypervisor's totals, with the configured ratios and reservations."""
        conf = self.conf
        rows = {
            "VCPU": (vcpus, conf.reserved_host_cpus, conf.cpu_allocation_ratio),
            "MEMORY_MB": (memory_mb, conf.reserved_host_memory_mb, conf.ram_allocation_ratio),
            "DISK_GB": (disk_gb, math.ceil(conf.reserved_host_disk_mb / 1024), conf.disk_allocation_ratio),
        }
        return {
            name: Inventory(total=total, reserved=min(reserved, total), max_unit=total, allocation_ratio=ratio)
            for name, (total, reserved, ratio) in rows.items()
            if total
        }


class Driver(abc.ABC):
    @classmethod  # noqa: B027 - optional
    def register(cls, conf: cfg.ConfigOpts) -> None:
        """Register the driver's options."""

    def __init__(self, context: DriverContext) -> None:
        """Must not wait for the hypervisor. Raises SetupError for a configuration that can never work."""
        self.context = context

    @abc.abstractmethod
    def nodes(self) -> Sequence[Node]:
        """Each node with its whole inventory, whatever runs on it. Called every few seconds."""

    @abc.abstractmethod
    def guests(self) -> Sequence[Guest]:
        """Every guest of which anything is on the host. Called every few seconds."""

    def problem(self) -> str | None:
        """Why the host should take no new server, for operators. Orders still come. Called every few seconds."""
        return None

    @abc.abstractmethod
    def power(self, guest: GuestRef) -> Power: ...

    @abc.abstractmethod
    def spawn(self, guest: GuestRef, node_id: str, spec: GuestSpec) -> None:
        """Make the guest and start it. After a failure, `destroy` removes whatever was made."""

    @abc.abstractmethod
    def destroy(self, guest: GuestRef, *, shared_disks: bool) -> None:
        """Return only when nothing of this claim's guest is left. Disks that it may share go only if told."""

    @abc.abstractmethod
    def power_on(self, guest: GuestRef) -> None:
        """Boot it, or let it go on if it is paused or suspended."""

    @abc.abstractmethod
    def power_off(self, guest: GuestRef, grace_seconds: int) -> None:
        """Ask the guest to shut down, and cut its power when the grace has passed."""

    def power_on_paused(self, guest: GuestRef) -> None:
        """Boot it with its ports plugged, and hold it until `power_on`. By default it runs at once."""
        self.power_on(guest)

    def reboot(self, guest: GuestRef, grace_seconds: int) -> None:
        self.power_off(guest, grace_seconds)
        self.power_on(guest)

    def console_log(self, guest: GuestRef, max_bytes: int) -> str:
        """The end of the guest's console output. It may be called during another call for the same claim."""
        raise _cannot("read a console")

    def open_console(self, guest: GuestRef, console: Console) -> socket.socket:
        """A connection to its serial port, or to a VNC server that asks for no password. The caller closes it.

        It may be called during another call for the same claim.
        """
        raise _cannot("open a remote console")

    def diagnostics(self, guest: GuestRef) -> Diagnostics:
        """It may be called during another call for the same claim."""
        raise _cannot("report diagnostics")

    def migration_progress(self, guest: GuestRef) -> Progress | None:
        """How far `send_live` has come, if that is known. It is called while that runs."""
        return None

    def uptime(self) -> str | None:
        """The hypervisor's, as the `uptime` command prints it, if that is known."""
        return None

    def cache_image(self, image: Image) -> None:
        """Get the image now, so that a spawn from it need not. It may be called during any other call."""
        raise _cannot("cache images")

    def abilities(self) -> frozenset[Ability]:
        """By default, those whose calls it has. A request that needs another is refused before it changes anything."""
        return frozenset(
            ability
            for ability, calls in CALLS_BEHIND.items()
            if all(getattr(type(self), call) is not getattr(Driver, call) for call in calls)
        )

    def pause(self, guest: GuestRef) -> None:
        raise _cannot("pause a guest")

    def suspend(self, guest: GuestRef) -> None:
        raise _cannot("suspend a guest")

    def rescue(self, guest: GuestRef, image: Image, spec: GuestSpec, grace_seconds: int) -> None:
        """Boot from the image, with the guest's own disks attached. Its next boot is from its own again."""
        raise _cannot("rescue a guest")

    def snapshot(self, guest: GuestRef, image_id: str) -> None:
        """Upload the root disk to an image that exists."""
        raise _cannot("take a snapshot")

    def freeze(self, guest: GuestRef) -> None:
        """Have a running guest flush its file systems and hold all writes, while its volumes are snapshotted.

        `thaw` follows, even after a failure. If it does not come within LONGEST_FREEZE_SECONDS, thaw the guest anyway.
        """
        raise _cannot("freeze a guest's file systems")

    def thaw(self, guest: GuestRef) -> None:
        """Fail if they were no longer frozen."""
        raise _cannot("freeze a guest's file systems")

    def prepare_rebuild(self, guest: GuestRef, spec: GuestSpec) -> None:  # noqa: B027 - optional
        """Fetch and check all that `rebuild` will need, and leave the guest alone. After a failure it runs on."""

    def rebuild(self, guest: GuestRef, node_id: str, spec: GuestSpec, *, keep_disks: bool, start: bool) -> None:
        """Make the guest anew, whether or not it is here. Disks that are kept may have been another host's."""
        raise _cannot("rebuild a guest")

    def set_devices(self, guest: GuestRef, vifs: Sequence[Vif], volumes: Sequence[Volume]) -> None:
        """Give the guest just these, now and after its next boot, and let it see the new size of a volume that grew.

        Return only when the host has let go of every other, whether or not the guest still exists: a volume's export
        is then withdrawn. `destroy` must let go of them likewise, unless another claim on the host has the same volume.
        A guest with volumes gets this call before each boot, and a volume may then come with a new connection.
        A driver with this call must also heed `volumes` in every GuestSpec.
        """
        raise _cannot("change a guest's devices")

    def send(self, guest: GuestRef, grace_seconds: int) -> Offer:
        """Stop the guest, and say how to fetch its disks. It stays whole, and `power_on` starts it again."""
        raise _cannot("move a guest")

    def receive(self, guest: GuestRef, node_id: str, spec: GuestSpec, offer: Offer, *, copy_disks: bool) -> None:
        """Make the guest, stopped, from the offered disks. The source may be on this same node."""
        raise _cannot("move a guest")

    def listen(self, guest: GuestRef, node_id: str, spec: GuestSpec, *, copy_disks: bool) -> Offer:
        """Get ready for a live migration. The guest's power is ABSENT until it has arrived."""
        raise _cannot("migrate a guest live")

    def send_live(self, guest: GuestRef, offer: Offer, *, copy_disks: bool, urge: Callable[[], Urge]) -> None:
        """Return once the guest has switched, now or in an earlier call. Ask `urge` now and then during the copy.

        Raise DriverError only once no copy is under way: it is taken as proof that the guest stays. A driver whose
        guests arrive HELD must also say how an earlier call ended when it is given Urge.ABORT and an empty offer.
        """
        raise _cannot("migrate a guest live")

    def stop_listening(self, guest: GuestRef) -> None:
        """After this, a guest that has not arrived never will. One that has is left as it is."""
        raise _cannot("migrate a guest live")

    def take_over(self, guest: GuestRef, *, run: bool, keep_memory: bool) -> None:
        """The source's guest will never run again, so a copy that is HELD becomes the guest. Any other is left alone.

        It goes on from its memory, paused unless `run`. Without `keep_memory` it is stopped as by a loss of power.
        A driver needs this only if its hypervisor could otherwise run both ends after a broken link.
        """
        self.stop_listening(guest)

    def close(self) -> None:  # noqa: B027 - optional
        """Let go of the hypervisor. Guests run on."""


def _cannot(what: str) -> DriverError:
    return DriverError(f"The host's driver cannot {what}.")
