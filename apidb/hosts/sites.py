"""A node with its host and cell, and whether that host can be reached. nodes.py loads these."""

import enum
from typing import Any

import msgspec

from wharfinger.common.protocol.versioning import INCOMPATIBLE_RELEASES

# How the problem begins of a host that works, but reports values that differ from its record.
AWAITS_ACCEPTANCE = "An operator must accept what it reports"


class Reach(enum.StrEnum):
    """Whether a host can be reached."""

    UP = "up"
    # A working cell stopped receiving the host's heartbeats, or an operator forced the host down.
    DOWN = "down"
    # The host's cell has stopped sending heartbeats.
    UNKNOWN = "unknown"


class Site(msgspec.Struct, frozen=True):
    """A node, with its host and cell."""

    node_id: str
    node_number: int
    node: str
    # False once its host no longer lists it.
    present: bool
    hypervisor_type: str
    hypervisor_version: int
    architecture: str
    storage_id: str | None
    resizes_a_copy: bool
    binds_ports: bool
    abilities: tuple[str, ...]
    unavailable: bool
    connector: dict[str, Any]
    host_id: str
    host_number: int
    host: str
    address: str
    up: bool
    disabled: bool
    disabled_reason: str | None
    forced_down: bool
    boot_id: str
    release: str
    # None is the default zone.
    zone: str | None
    # The host is quarantined: see inconsistencies.py.
    in_doubt: bool
    problem: str | None
    removed: bool
    failed_builds: int
    build_failed_at: float
    cell: str
    cell_heard_at: float
    # The confirmed fence that forced the host down.
    fence_id: str | None = None
    # The peer group of its cell.
    cell_group: str | None = None

    @property
    def enabled(self) -> bool:
        return not (self.disabled or self.in_doubt or self.problem or self.removed)

    @property
    def cannot_work(self) -> bool:
        """A host that only awaits the operator's acceptance gets no new server, but carries out its orders."""
        return self.problem is not None and not self.problem.startswith(AWAITS_ACCEPTANCE)

    @property
    def awaits_upgrade(self) -> bool:
        return self.release in INCOMPATIBLE_RELEASES

    @property
    def takes_orders(self) -> bool:
        return self.up and not self.awaits_upgrade

    @property
    def is_bare_metal(self) -> bool:
        """For scheduler plugins. Other code asks what the driver does."""
        return self.binds_ports

    def is_peer_of(self, other: "Site") -> bool:
        """Whether the two hosts can reach each other, and are believed about the storage that they share."""
        return self.cell == other.cell or (self.cell_group is not None and self.cell_group == other.cell_group)

    def reach(self, now: float, service_down_time: float) -> Reach:
        silent = is_silent(self.cell_heard_at, now, service_down_time)
        return reach(up=self.up, forced_down=self.forced_down, cell_silent=silent)


def is_silent(heard_at: float, now: float, service_down_time: float) -> bool:
    """A heartbeat time in the future was recorded before the clock was set back."""
    return abs(now - heard_at) > service_down_time


def reach(*, up: bool, forced_down: bool, cell_silent: bool) -> Reach:
    if forced_down or not up:
        return Reach.DOWN
    return Reach.UNKNOWN if cell_silent else Reach.UP
