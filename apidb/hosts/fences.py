"""Fences: cutting a host's power through its fence device, and reading back that it is off.

The API or automatic recovery requests a fence. Conductors make all other changes, in conductor/fencing. Every writer
first locks the host's row, which is the lock on its fences.
"""

import enum
from collections.abc import Collection
from typing import Any

import msgspec
import sqlalchemy as sa

from wharfinger.apidb.hosts.sites import Reach, is_silent, reach
from wharfinger.apidb.paging import equals
from wharfinger.apidb.records.server import Request
from wharfinger.apidb.schema.tables import cells, hosts, nodes
from wharfinger.common.db.locks import lock_rows
from wharfinger.common.db.rows import Records, chunks
from wharfinger.common.db.schema import (
    ID,
    LONG_TEXT,
    NAME,
    ROW_NUMBER,
    TIME,
    Choice,
    Json,
    new_metadata,
    optional,
    required,
    table,
)
from wharfinger.common.protocol.versioning import INCOMPATIBLE_RELEASES


class FenceStatus(enum.StrEnum):
    # No power-off has been sent.
    PENDING = "pending"
    POWERING_OFF = "powering-off"
    # The device has read "off", and the host's cell has yet to report it down.
    VERIFYING = "verifying"
    CONFIRMED = "confirmed"
    FAILED = "failed"
    # It ended before any power-off was sent.
    WITHDRAWN = "withdrawn"
    # The host's heartbeats continued after the device read "off", so the device is another machine's.
    CONTRADICTED = "contradicted"


class HostFence(msgspec.Struct, kw_only=True):
    id: str
    number: int = 0
    host_id: str
    host: str
    # The host's ID until the fence ends. Its unique key allows a host one open fence.
    active_for: str | None
    automatic: bool
    reason: str
    # `request.now` is when it was requested.
    request: Request
    # The boot of the host that is to be powered off. A reading says nothing about a later one.
    boot_id: str
    status: FenceStatus = FenceStatus.PENDING
    # Why it was not confirmed. While it is open, the last error of the device.
    cause: str = ""
    # The number of calls to the device. It identifies the call that holds the lease.
    calls: int = 0
    # No conductor starts a call before this time: the end of the lease, or of the pause after a call.
    next_call_at: float = 0.0
    # When the last power-off was sent.
    sent_at: float | None = None
    # When the device read "off".
    off_at: float | None = None
    finished_at: float | None = None

    def end(self, status: FenceStatus, now: float, cause: str = "") -> None:
        self.status, self.cause, self.active_for, self.finished_at = status, cause, None, now


class FencedHost(msgspec.Struct, frozen=True):
    """What a fence needs to know about its host."""

    id: str
    name: str
    boot_id: str
    release: str
    up: bool
    forced_down: bool
    # The confirmed fence that forced it down.
    fence_id: str | None
    cell_heard_at: float

    def heard(self, now: float, service_down_time: float) -> Reach:
        """What its heartbeats say, whether or not it is forced down. A host that awaits its upgrade is never heard."""
        if self.up and self.release in INCOMPATIBLE_RELEASES:
            return Reach.UNKNOWN
        return reach(up=self.up, forced_down=False, cell_silent=self.cell_is_silent(now, service_down_time))

    def cell_is_silent(self, now: float, service_down_time: float) -> bool:
        return is_silent(self.cell_heard_at, now, service_down_time)


metadata = new_metadata()

fences = table(
    "fences",
    metadata,
    required("number", ROW_NUMBER, primary_key=True),
    required("id", ID, unique=True),
    required("host_id", ID, index=True),
    required("host", NAME, index=True),
    optional("active_for", ID, unique=True),
    required("automatic", sa.Boolean),
    required("reason", LONG_TEXT),
    required("request", Json(Request)),
    required("boot_id", NAME),
    required("status", Choice(FenceStatus)),
    required("cause", LONG_TEXT),
    required("calls", sa.Integer),
    required("next_call_at", TIME),
    optional("sent_at", TIME),
    optional("off_at", TIME),
    optional("finished_at", TIME, index=True),
    sa.CheckConstraint("(active_for IS NULL) = (finished_at IS NOT NULL)", name="ck_fences_open_until_finished"),
    sa.CheckConstraint("status <> 'confirmed' OR off_at IS NOT NULL", name="ck_fences_confirmed_after_off"),
    sa.CheckConstraint("status <> 'withdrawn' OR sent_at IS NULL", name="ck_fences_withdrawn_unsent"),
)

FENCES = Records(fences, HostFence)
_OPEN = FENCES.select.where(fences.c.active_for.is_not(None))
_HOSTS: sa.Select[*tuple[Any, ...]] = sa.select(
    *hosts.c["id", "name", "boot_id", "release", "up", "forced_down", "fence_id"], cells.c.heard_at
).where(hosts.c.cell == cells.c.name, hosts.c.removed == sa.false())
_STANDING = FENCES.select.where(
    fences.c.id.in_(sa.select(hosts.c.fence_id).where(hosts.c.fence_id.is_not(None), hosts.c.forced_down))
)
_HEARD_AGAIN = FENCES.select.join(hosts, hosts.c.fence_id == fences.c.id).where(
    hosts.c.fence_id.is_not(None), hosts.c.forced_down, hosts.c.up, hosts.c.boot_id == fences.c.boot_id
)
_LATER = fences.alias("later")
_LATER_FENCE = sa.exists().where(_LATER.c.host_id == fences.c.host_id, _LATER.c.number > fences.c.number)
_ITS_HOST = sa.exists().where(hosts.c.id == fences.c.host_id, hosts.c.removed == sa.false())
# The host's device is known to be wrong, until a later fence is confirmed.
SHOWS_WRONG_DEVICE = sa.and_(
    fences.c.status == FenceStatus.CONTRADICTED,
    _ITS_HOST,
    ~_LATER_FENCE.where(_LATER.c.status.in_([FenceStatus.CONFIRMED, FenceStatus.CONTRADICTED])),
)
_CONTRADICTED = FENCES.select.where(SHOWS_WRONG_DEVICE)
_FAILED = FENCES.select.where(
    fences.c.status == FenceStatus.FAILED,
    _ITS_HOST.where(hosts.c.boot_id == fences.c.boot_id, hosts.c.up == sa.false(), hosts.c.forced_down == sa.false()),
    ~_LATER_FENCE.where(_LATER.c.finished_at.is_not(None)),
)
# The power of an ironic service's machine says nothing about its nodes. A standby service has no node at all.
HAS_HYPERVISOR = sa.exists().where(
    nodes.c.host_id == hosts.c.id, nodes.c.binds_ports == sa.false(), nodes.c.whole == {}
)


class FenceRefused(Exception):
    """The message says why the host cannot be fenced."""


def request_fence(
    connection: sa.Connection, fence_id: str, host_id: str, request: Request, *, automatic: bool, reason: str
) -> HostFence:
    """Record a fence in the caller's transaction, and return it. If the host has an open fence, that one is returned.

    An operator's request makes an open automatic fence a manual one, so that it is no longer withdrawn. Raises
    FenceRefused for a host that is gone or is an ironic service, and for an automatic fence through a wrong device.
    """
    host = lock_host(connection, host_id)
    if host is None:
        raise FenceRefused("The host's service has been deleted.")
    if connection.scalar(sa.select(hosts.c.id).where(hosts.c.id == host_id, HAS_HYPERVISOR)) is None:
        raise FenceRefused(
            f"Host {host.name} is an ironic service, or has never reported a hypervisor. Cutting its power would stop "
            "no server."
        )
    if automatic and FENCES.read(connection, _CONTRADICTED.where(fences.c.host_id == host_id)):
        raise FenceRefused(
            f"The fence device of {host.name} is another machine's. Correct it, and fence the host by hand."
        )
    for fence in FENCES.having(connection, "active_for", [host_id]):
        if fence.automatic and not automatic:
            fence.automatic = False
            connection.execute(fences.update().where(fences.c.id == fence.id).values(automatic=False))
        return fence
    fence = HostFence(
        id=fence_id,
        host_id=host_id,
        host=host.name,
        active_for=host_id,
        automatic=automatic,
        reason=reason,
        request=request,
        boot_id=host.boot_id,
    )
    FENCES.insert(connection, [fence])
    return fence


def withdraw_fence(connection: sa.Connection, host_id: str, now: float, cause: str) -> bool:
    """End the host's open automatic fence, unless a power-off has been sent. Returns whether it did."""
    lock_host(connection, host_id)
    unsent = fences.update().where(fences.c.active_for == host_id, fences.c.automatic, fences.c.sent_at.is_(None))
    ended = unsent.values(status=FenceStatus.WITHDRAWN, cause=cause, active_for=None, finished_at=now)
    return bool(connection.execute(ended).rowcount)


def lock_host(connection: sa.Connection, host_id: str) -> FencedHost | None:
    lock_rows(connection, hosts, hosts.c.id == host_id)
    return load_hosts(connection, [host_id]).get(host_id)


def load_hosts(connection: sa.Connection, host_ids: Collection[str]) -> dict[str, FencedHost]:
    rows = (row for ids in chunks(host_ids) for row in connection.execute(_HOSTS.where(hosts.c.id.in_(ids))))
    return {row.id: FencedHost(*row) for row in rows}


def load_open(connection: sa.Connection) -> list[HostFence]:
    return FENCES.read(connection, _OPEN)


def load_standing(connection: sa.Connection) -> list[HostFence]:
    """The confirmed fences whose hosts are still forced down."""
    return FENCES.read(connection, _STANDING)


def load_heard_again(connection: sa.Connection) -> list[HostFence]:
    """The standing fences whose hosts are up, with the boot that was to be powered off."""
    return FENCES.read(connection, _HEARD_AGAIN)


def load_in_force(connection: sa.Connection, now: float, service_down_time: float) -> dict[str, HostFence]:
    """By host ID, the fences that allow a host's servers to move now.

    A standing fence is left out while the boot that it powered off is heard. That is either a late heartbeat, or the
    fence is about to be contradicted.
    """
    standing = {fence.host_id: fence for fence in load_standing(connection)}
    return {
        host.id: standing[host.id]
        for host in load_hosts(connection, standing).values()
        if host.heard(now, service_down_time) is not Reach.UP or host.boot_id != standing[host.id].boot_id
    }


def load_contradicted(connection: sa.Connection) -> list[HostFence]:
    """One fence for each host whose device is known to be another machine's."""
    return FENCES.read(connection, _CONTRADICTED)


def load_failed(connection: sa.Connection) -> list[HostFence]:
    """One fence for each host that could not be fenced, and is still down and not forced down."""
    return FENCES.read(connection, _FAILED)


def load_last(connection: sa.Connection, host_ids: Collection[str]) -> dict[str, HostFence]:
    """The newest fence of each of these hosts that has one, by host ID."""
    newest = sa.select(sa.func.max(fences.c.number)).group_by(fences.c.host_id)
    numbers = [n for ids in chunks(host_ids) for n in connection.scalars(newest.where(fences.c.host_id.in_(ids)))]
    return {fence.host_id: fence for fence in FENCES.having(connection, "number", numbers)}


def load_latest(connection: sa.Connection, host: str | None, limit: int) -> list[HostFence]:
    query = FENCES.select.order_by(fences.c.number.desc()).limit(limit)
    return FENCES.read(connection, query if host is None else query.where(equals(fences.c.host, host)))


def find_fence(connection: sa.Connection, name: str) -> HostFence | None:
    """Find a fence by its ID, or else the newest fence of the host with this name."""
    found = FENCES.read(connection, FENCES.select.where(equals(fences.c.id, name)))
    return next(iter(found or load_latest(connection, name, 1)), None)
