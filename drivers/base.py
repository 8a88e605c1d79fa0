"""The interface that a hypervisor driver implements. A driver is a plugin in the entry point group
`wharfinger.drivers`.

Every call must be idempotent: it may be repeated, also after the daemon died in the middle of it, and must then finish
the work.

Calls for the same claim never overlap, unless a method says so. Calls for different claims, `nodes` and `guests` run on
several threads at once.
"""

import abc
import math
import socket
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from oslo_config import cfg

from wharfinger.common.abilities import Ability
from wharfinger.common.actions import Urge
from wharfinger.common.consoles import Console
from wharfinger.common.model import (
    GuestSpec,
    HardwareRecord,
    Image,
    Inventory,
    Node,
    Offer,
    Power,
    Vif,
    Volume,
    Witness,
)
from wharfinger.common.node_ids import sole_node_id
from wharfinger.common.readings import Diagnostics, Progress

LONGEST_FREEZE_SECONDS = 180
THAWED_EARLY = "The guest's file systems did not stay frozen until the snapshot was made."

# The methods that a driver must override to have each ability.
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
    Ability.CRASH_DUMP: ("inject_nmi",),
    Ability.PASSWORD: ("set_password",),
}


class DriverError(Exception):
    """The call failed. The server's owner sees the message, so it must contain no secret, path or host name."""


class UnfitRequest(DriverError):
    """The call failed because of the server's image, flavor or devices. It does not count against the host."""


class HypervisorUnavailable(Exception):
    """The hypervisor cannot be reached for now, so the outcome of the call is unknown.

    The host stops reporting, and the order is carried out when it is sent again.
    """


class HostImpaired(HypervisorUnavailable):
    """The hypervisor is unavailable, but the machine is known to be alive, so its guests may be running.

    If `nodes` or `guests` raises it, the host stays up but takes no new servers. Operators see the message.
    """


@dataclass(frozen=True, kw_only=True)
class GuestRef:
    """Identifies a guest by server and claim, so that a delayed call never touches a later guest of the server."""

    server_id: str
    claim_id: str
    # Guests with the same `disks_id` use the same disks. It is the claim's ID, unless the node has a `storage_id`.
    disks_id: str | None = None
    node_id: str | None = None


@dataclass(frozen=True, kw_only=True)
class Guest:
    """A guest that exists on the host, as `Driver.guests` reports it."""

    server_id: str
    # None if the guest was not created by an order.
    claim_id: str | None
    power: Power
    # The guest was running when the host went down, and has had no power call since.
    lost_power: bool = False
    # The guest's state could not be read. `power` is then a guess, and is not treated as a change.
    unreadable: bool = False
    # Required only on a host with several nodes.
    node_id: str | None = None


class ImageSource(Protocol):
    """Access to the image service (Glance), only for the images that the host's current orders name."""

    def download(self, image_id: str) -> Iterator[bytes]:
        """Yield an image's data.

        Raises Unreachable if the image service is down, and LookupError if it does not have the image's data.
        """

    def upload(self, image_id: str, data: Iterable[bytes], disk_format: str | None = None) -> None:
        """Upload an image's data and set its format, unless the image already has its data.

        Raises as `download` does.
        """

    def receipt(self, image_id: str) -> str:
        """During a snapshot: return a word to store, with which any host can call `size_of` for the next 30 days."""

    def size_of(self, image_id: str, receipt: str | None = None) -> int | None:
        """Return the size of a snapshot's data, or None if it has none yet.

        Raises LookupError if the image is gone, and Unreachable while the image service is down or storing its data.
        """

    def offer_location(self, image_id: str, url: str, disk_format: str) -> None:
        """Ask the image service to use the data at this URL of one of its stores. `size_of` then tells if it has.

        Only an RBD image that is named after the image's ID is accepted.
        """


@dataclass(frozen=True, kw_only=True)
class DriverContext:
    """What the compute daemon gives to a driver."""

    conf: cfg.ConfigOpts
    host_id: str
    images: ImageSource
    # For a driver that receives hypervisor events: call it, on any thread, to have `nodes` and `guests` called soon.
    changed: Callable[[], None] = lambda: None
    # Whether a newer order is waiting for the guest. A long call may then stop early, by raising DriverError.
    superseded: Callable[[GuestRef], bool] = lambda guest: False

    @property
    def sole_node_id(self) -> str:
        """The node ID to use on a host that has only one node."""
        return sole_node_id(self.host_id)

    def inventory(self, *, vcpus: int, memory_mb: int, disk_gb: int) -> dict[str, Inventory]:
        """Build a node's inventory from the hypervisor's totals and the configured ratios and reservations."""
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
    """The base class of drivers. The abstract methods are required, and the others add optional features."""

    @classmethod  # noqa: B027 - optional
    def register(cls, conf: cfg.ConfigOpts) -> None:
        """Register the driver's options."""

    def __init__(self, context: DriverContext) -> None:
        """Must not wait for the hypervisor. Raise SetupError for a configuration that can never work."""
        self.context = context

    @abc.abstractmethod
    def nodes(self) -> Sequence[Node]:
        """Return each node with its total inventory, regardless of what runs on it. Called every few seconds."""

    @abc.abstractmethod
    def guests(self) -> Sequence[Guest]:
        """Return every guest on the host, including partly created or removed ones. Called every few seconds."""

    def problem(self) -> str | None:
        """Return why the host should take no new servers, or None.

        Operators see the text. The host still receives orders. Called every few seconds.
        """
        return None

    def witness(self) -> Witness | None:
        """Return what can show that the hypervisor is alive. With None, the host is never fenced automatically."""
        return None

    def shows_life(self) -> bool:
        """Return whether the hypervisor's machine may be running, whether or not its hypervisor answers.

        Called before an automatic fence, on any thread. It must return within a second.
        """
        return True

    def is_cut_off(self) -> bool:
        """For a driver that simulates a host: return whether the host's messages are lost now.

        Called for each message, on any thread.
        """
        return False

    @abc.abstractmethod
    def power(self, guest: GuestRef) -> Power:
        """Return the guest's power state, which is ABSENT if the guest is not on the host.

        A driver that can tell a crash from a shutdown returns CRASHED, until `power_on` or `power_off`.
        """

    @abc.abstractmethod
    def spawn(self, guest: GuestRef, node_id: str, spec: GuestSpec) -> None:
        """Create the guest and start it. After a failure, `destroy` must be able to remove whatever was created."""

    @abc.abstractmethod
    def destroy(self, guest: GuestRef, *, shared_disks: bool) -> None:
        """Remove this claim's guest, and return only when nothing of it is left.

        Disks that another claim may share are removed only if `shared_disks` is true.
        """

    @abc.abstractmethod
    def power_on(self, guest: GuestRef) -> None:
        """Boot the guest, or resume it if it is paused or suspended."""

    @abc.abstractmethod
    def power_off(self, guest: GuestRef, grace_seconds: int) -> None:
        """Ask the guest to shut down, and force it off if it still runs after `grace_seconds`."""

    def hardware_record(self, guest: GuestRef) -> HardwareRecord | None:
        """Return a description of the guest's virtual hardware, or None. Called after each order.

        The conductor stores it, and passes it in `GuestSpec.hardware` whenever a guest of this server is created again.
        A driver that receives one must validate it, because it comes from another host.
        """
        return None

    def writes_config_drive(self, spec: GuestSpec, *, moving: bool) -> bool:
        """Return whether `spawn`, `rebuild` and `rescue`, or with `moving`, `receive` and `listen`, write a new drive.

        Only then does the host fetch the operator's vendor data, and pass it in `spec.operator_data`.
        """
        return not (spec.no_config_drive or moving)

    def power_on_paused(self, guest: GuestRef) -> None:
        """Boot the guest with its ports plugged, and keep it paused until `power_on`. By default it runs at once."""
        self.power_on(guest)

    def reboot(self, guest: GuestRef, grace_seconds: int) -> None:
        """Stop the guest as `power_off` does, and boot it again."""
        self.power_off(guest, grace_seconds)
        self.power_on(guest)

    def console_log(self, guest: GuestRef, max_bytes: int) -> str:
        """Return the end of the guest's console output. May be called during another call for the same claim."""
        raise _cannot("read a console")

    def open_console(self, guest: GuestRef, console: Console) -> socket.socket:
        """Return a connection to the guest's serial port, or to a VNC server that asks for no password.

        The caller closes the socket. May be called during another call for the same claim.
        """
        raise _cannot("open a remote console")

    def diagnostics(self, guest: GuestRef) -> Diagnostics:
        """Return the guest's usage statistics. May be called during another call for the same claim."""
        raise _cannot("report diagnostics")

    def migration_progress(self, guest: GuestRef) -> Progress | None:
        """Return the progress of `send_live`, or None if it is unknown. Called while `send_live` runs."""
        return None

    def describe(self, guest: GuestRef, spec: GuestSpec) -> None:  # noqa: B027
        """Update what the hypervisor says about the guest's server, without any effect on the guest.

        It is called after a rename, and after an upgrade that adds a field. May be called during any other call.
        """

    def uptime(self) -> str | None:
        """Return the hypervisor's uptime as the `uptime` command prints it, or None if it is unknown."""
        return None

    def cache_image(self, image: Image) -> None:
        """Download the image now, so that a later spawn does not have to. May be called during any other call."""
        raise _cannot("cache images")

    def abilities(self) -> frozenset[Ability]:
        """Return the features that the driver supports: by default, those whose methods it overrides.

        A request that needs any other ability is refused before it changes anything. A driver adds LOCAL_DISKS if it
        creates the disks that `guest.disks.local_disks_of` lists, with their names as serial numbers.
        """
        return frozenset(
            ability
            for ability, calls in CALLS_BEHIND.items()
            if all(getattr(type(self), call) is not getattr(Driver, call) for call in calls)
        )

    def pause(self, guest: GuestRef) -> None:
        """Stop the guest's CPUs, and keep its memory. `power_on` resumes it."""
        raise _cannot("pause a guest")

    def suspend(self, guest: GuestRef) -> None:
        """Save the guest's memory to disk, and stop the guest. `power_on` resumes it."""
        raise _cannot("suspend a guest")

    def rescue(self, guest: GuestRef, image: Image, spec: GuestSpec, grace_seconds: int) -> None:
        """Boot the guest from `image`, with its own disks attached. Its next boot is from its own disks again."""
        raise _cannot("rescue a guest")

    def snapshot(self, guest: GuestRef, image_id: str) -> None:
        """Upload the root disk to an image that already exists in the image service."""
        raise _cannot("take a snapshot")

    def freeze(self, guest: GuestRef) -> None:
        """Make a running guest flush its file systems and block all writes, while its volumes are snapshotted.

        `thaw` is called afterwards, even after a failure. If it is not called within LONGEST_FREEZE_SECONDS, the driver
        must thaw the guest itself.
        """
        raise _cannot("freeze a guest's file systems")

    def thaw(self, guest: GuestRef) -> None:
        """Thaw the guest's file systems. Raise DriverError if they were no longer frozen."""
        raise _cannot("freeze a guest's file systems")

    def inject_nmi(self, guest: GuestRef, interrupt_id: str) -> None:
        """Send a running or paused guest a non-maskable interrupt. A repeat with the same ID must not send another."""
        raise _cannot("trigger a crash dump")

    def set_password(self, guest: GuestRef, user: str, password: str) -> None:
        """Set a user's password in a running guest. Never log or store the password."""
        raise _cannot("change a password inside a guest")

    def prepare_rebuild(self, guest: GuestRef, spec: GuestSpec) -> None:  # noqa: B027 - optional
        """Fetch and check all that `rebuild` will need. Do not touch the guest: it keeps running if this fails."""

    def rebuild(self, guest: GuestRef, node_id: str, spec: GuestSpec, *, keep_disks: bool, start: bool) -> None:
        """Create the guest again, whether or not it exists on this host.

        With `keep_disks`, reuse its disks, which another host may have used until now. Boot it only if `start` is true.
        """
        raise _cannot("rebuild a guest")

    def set_devices(self, guest: GuestRef, vifs: Sequence[Vif], volumes: Sequence[Volume]) -> None:
        """Give the guest exactly these ports and volumes, now and after its next boot.

        If a volume has grown, let the guest see the new size.

        Return only when the host has disconnected every other port and volume of this claim, whether or not the guest
        still exists, because a volume's export is removed next. `destroy` must disconnect them too, unless another
        claim on the host has the same volume. That may be another server's: open a `multiattach` volume without a write
        cache or an exclusive lock.

        A guest with volumes gets this call before each boot, and a volume may then have a new connection. A driver that
        implements this method must also attach the `volumes` of every GuestSpec.
        """
        raise _cannot("change a guest's devices")

    def send(self, guest: GuestRef, grace_seconds: int) -> Offer:
        """On the source of a resize or cold migration: stop the guest, and return how to fetch its disks.

        The guest must stay intact, so that `power_on` can start it again.
        """
        raise _cannot("move a guest")

    def receive(self, guest: GuestRef, node_id: str, spec: GuestSpec, offer: Offer, *, copy_disks: bool) -> None:
        """On the destination of a resize or cold migration: create the guest, stopped, from the offered disks.

        The source may be this same node.
        """
        raise _cannot("move a guest")

    def listen(self, guest: GuestRef, node_id: str, spec: GuestSpec, *, copy_disks: bool) -> Offer:
        """On the destination: prepare for a live migration. The guest's power is ABSENT until it has arrived."""
        raise _cannot("migrate a guest live")

    def send_live(self, guest: GuestRef, offer: Offer, *, copy_disks: bool, urge: Callable[[], Urge]) -> None:
        """On the source: migrate the guest live, and return once it has switched hosts, in this call or an earlier one.

        Call `urge` regularly during the copy, to learn whether to abort the migration or force it to complete.

        Raise DriverError only when no copy is in progress: the error is taken as proof that the guest stays here. A
        driver whose guests arrive HELD must also report how an earlier call ended, by returning or raising, when it is
        given Urge.ABORT and an empty offer.
        """
        raise _cannot("migrate a guest live")

    def stop_listening(self, guest: GuestRef) -> None:
        """On the destination: ensure that a guest that has not arrived never will. Leave an arrived guest as it is."""
        raise _cannot("migrate a guest live")

    def take_over(self, guest: GuestRef, *, run: bool, keep_memory: bool) -> None:
        """On the destination: make a HELD copy the real guest, because the source's guest will never run again.

        The guest continues from its copied memory, and stays paused unless `run` is true. Without `keep_memory` it is
        stopped as by a power loss. A guest that is not HELD is left as it is.

        A driver needs this method only if its hypervisor could otherwise run the guest on both hosts after a network
        failure.
        """
        self.stop_listening(guest)

    def close(self) -> None:  # noqa: B027 - optional
        """Close the connection to the hypervisor. Guests keep running."""


def _cannot(what: str) -> DriverError:
    return DriverError(f"The host's driver cannot {what}.")
