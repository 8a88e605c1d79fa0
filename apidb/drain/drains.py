"""Drains: an operator's request to empty a host, and the progress of each server on it.

The API starts and cancels a drain. Conductors make all other changes, while they hold the lock on the drain's row.
"""

import enum
import shlex

import msgspec
import sqlalchemy as sa

from wharfinger.apidb.hosts.nodes import update_host
from wharfinger.apidb.paging import equals
from wharfinger.apidb.records.server import Request
from wharfinger.apidb.schema.tables import hosts
from wharfinger.common.db.locks import lock_count, lock_rows
from wharfinger.common.db.rows import Records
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


class Status(enum.StrEnum):
    RUNNING = "running"
    # No new move starts, except for the remaining members of an affinity group that has partly moved.
    CANCELLING = "cancelling"
    DONE = "done"
    INCOMPLETE = "incomplete"
    CANCELLED = "cancelled"


class Drain(msgspec.Struct, kw_only=True):
    id: str
    number: int = 0
    host_id: str
    host: str
    # The host's ID until the drain ends. Its unique key allows a host one drain at a time.
    active_for: str | None
    # The host is dead, so its servers are evacuated.
    evacuates: bool = False
    parallel: int = 1
    # Never stop a running server in order to move it.
    live_only: bool = True
    # A server whose disks cannot be kept is rebuilt from its image.
    discards_disks: bool = False
    # Servers may go to the peers of the host's cell.
    crosses_cells: bool = False
    status: Status = Status.RUNNING
    request: Request
    finished_at: float | None = None

    def end(self, status: Status, now: float) -> None:
        self.status, self.active_for, self.finished_at = status, None, now


class MoveMethod(enum.StrEnum):
    LIVE = "live"
    COLD = "cold"
    EVACUATION = "evacuation"
    # An evacuation that discards the server's disks.
    REBUILD = "rebuild"

    @property
    def phrase(self) -> str:
        return f"{self.value} migration" if self in (MoveMethod.LIVE, MoveMethod.COLD) else self.value


class Progress(enum.StrEnum):
    WAITING = "waiting"
    MOVING = "moving"
    MOVED = "moved"
    # The server was deleted, or was moved by something other than this drain.
    GONE = "gone"
    STUCK = "stuck"
    # The drain was cancelled before this server's move started.
    SKIPPED = "skipped"


class DrainItem(msgspec.Struct, kw_only=True):
    """The progress of one server in a drain."""

    # "DRAIN_ID:SERVER_ID".
    id: str
    drain_id: str
    server_id: str
    name: str
    progress: Progress = Progress.WAITING
    reason: str = ""
    # These four fields describe the server's last move.
    way: MoveMethod | None = None
    request_id: str | None = None
    node_id: str | None = None
    destination: str | None = None
    # The operation of that move, until the drain has recorded its result.
    operation_id: str | None = None
    # The ID of the server's affinity group, while the move waits for every member to have a claim.
    gathering: str | None = None
    called_off: bool = False
    # The last failure, and the nodes and methods that are not to be tried again.
    failure: str = ""
    failed_nodes: tuple[str, ...] = ()
    failed_ways: tuple[MoveMethod, ...] = ()


metadata = new_metadata()

drains = table(
    "drains",
    metadata,
    required("number", ROW_NUMBER, primary_key=True),
    required("id", ID, unique=True),
    required("host_id", ID),
    required("host", NAME, index=True),
    optional("active_for", ID, unique=True),
    required("evacuates", sa.Boolean),
    required("parallel", sa.Integer),
    required("live_only", sa.Boolean),
    required("discards_disks", sa.Boolean, server_default=sa.false()),
    required("crosses_cells", sa.Boolean, server_default=sa.false()),
    required("status", Choice(Status)),
    required("request", Json(Request)),
    optional("finished_at", TIME, index=True),
    lock_count(),
)

departures = table(
    "departures",
    metadata,
    required("id", sa.String(73), primary_key=True),
    required("drain_id", ID, sa.ForeignKey("drains.id", ondelete="CASCADE"), index=True),
    required("server_id", ID),
    required("name", NAME),
    required("progress", Choice(Progress)),
    required("reason", LONG_TEXT),
    optional("way", Choice(MoveMethod)),
    optional("request_id", NAME),
    optional("node_id", ID),
    optional("destination", NAME),
    optional("operation_id", ID),
    optional("gathering", ID),
    required("called_off", sa.Boolean),
    required("failure", LONG_TEXT),
    required("failed_nodes", Json(tuple[str, ...])),
    required("failed_ways", Json(tuple[MoveMethod, ...])),
)

DRAINS = Records(drains, Drain)
DRAIN_ITEMS = Records(departures, DrainItem)
_ACTIVE = DRAINS.select.where(drains.c.active_for.is_not(None))


class AlreadyDraining(Exception):
    """The message is the ID of the drain that is already running."""


def discard_command(host: str) -> str:
    return f"`openstack wharfinger host evacuate --discard-disks {shlex.quote(host)}`"


def restart_command(host: str) -> str:
    return f"`openstack wharfinger host drain --allow-restart {shlex.quote(host)}`"


def begin_drain(connection: sa.Connection, drain: Drain, reason: str | None = None) -> None:
    """Record the drain and disable the host, so that it gets no new claim. An evacuation replaces a running drain."""
    now, this = drain.request.now, hosts.c.id == drain.host_id
    lock_rows(connection, hosts, this)
    for running in DRAINS.having(connection, "active_for", [drain.host_id]):
        if running.evacuates or not drain.evacuates:
            raise AlreadyDraining(running.id)
        _supersede(connection, running.id, drain.id, now)
    earlier = connection.scalar(sa.select(hosts.c.disabled_reason).where(this, hosts.c.disabled))
    own = "Evacuated" if drain.evacuates else "Drained"
    shown = reason or earlier or f"{own} on an operator's request: see `openstack wharfinger drain list`."
    update_host(connection, drain.host_id, now, disabled=True, disabled_reason=shown)
    DRAINS.insert(connection, [drain])


def _supersede(connection: sa.Connection, drain_id: str, successor_id: str, now: float) -> None:
    running = drains.update().where(drains.c.id == drain_id, drains.c.active_for.is_not(None))
    connection.execute(running.values(status=Status.CANCELLED, active_for=None, finished_at=now))
    unfinished = departures.c.progress.in_([Progress.WAITING, Progress.MOVING])
    skipped = departures.update().where(departures.c.drain_id == drain_id, unfinished)
    connection.execute(skipped.values(progress=Progress.SKIPPED, reason=f"The evacuation {successor_id} took over."))


def cancel_drain(connection: sa.Connection, drain_id: str) -> bool:
    """Returns False if the drain has already ended."""
    running = drains.update().where(drains.c.id == drain_id, drains.c.active_for.is_not(None))
    return bool(connection.execute(running.values(status=Status.CANCELLING)).rowcount)


def lock_drain(connection: sa.Connection, drain_id: str) -> None:
    lock_rows(connection, drains, drains.c.id == drain_id)


def load_active(connection: sa.Connection) -> list[Drain]:
    return DRAINS.read(connection, _ACTIVE)


def load_latest(connection: sa.Connection, host: str | None, limit: int) -> list[Drain]:
    query = DRAINS.select.order_by(drains.c.number.desc()).limit(limit)
    return DRAINS.read(connection, query if host is None else query.where(equals(drains.c.host, host)))


def find_drain(connection: sa.Connection, name: str) -> Drain | None:
    """Find a drain by its ID, or else the latest drain of the host with this name."""
    found = DRAINS.read(connection, DRAINS.select.where(equals(drains.c.id, name)))
    return next(iter(found or load_latest(connection, name, 1)), None)


def new_drain_item(drain: Drain, server_id: str, name: str) -> DrainItem:
    return DrainItem(id=f"{drain.id}:{server_id}", drain_id=drain.id, server_id=server_id, name=name)


def count_progress(connection: sa.Connection, drain_ids: list[str]) -> dict[str, dict[Progress, int]]:
    counts = {drain_id: dict.fromkeys(Progress, 0) for drain_id in drain_ids}
    keys = departures.c.drain_id, departures.c.progress
    query = sa.select(*keys, sa.func.count()).where(departures.c.drain_id.in_(drain_ids)).group_by(*keys)
    for drain_id, progress, count in connection.execute(query):
        counts[drain_id][progress] = count
    return counts
