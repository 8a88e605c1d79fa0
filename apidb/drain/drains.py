"""Drains: the operator's request to empty a host, and how far each of its servers has got.

The API begins and cancels a drain. Conductors write all the rest, under the lock on its row.
"""

import enum
import shlex

import msgspec
import sqlalchemy as sa

from wharfinger.apidb.hosts.nodes import update_host
from wharfinger.apidb.paging import equals
from wharfinger.apidb.schema.records import Request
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
    # Nothing new begins, but for the rest of an affinity group that is split.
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
    # No running server is stopped to be moved.
    live_only: bool = True
    # A server whose disks cannot be kept is rebuilt from its image.
    discards_disks: bool = False
    status: Status = Status.RUNNING
    request: Request
    finished_at: float | None = None

    def end(self, status: Status, now: float) -> None:
        self.status, self.active_for, self.finished_at = status, None, now


class Way(enum.StrEnum):
    LIVE = "live"
    COLD = "cold"
    EVACUATION = "evacuation"
    # An evacuation that gives up the server's disks.
    REBUILD = "rebuild"

    @property
    def phrase(self) -> str:
        return f"{self.value} migration" if self in (Way.LIVE, Way.COLD) else self.value


class Progress(enum.StrEnum):
    WAITING = "waiting"
    MOVING = "moving"
    MOVED = "moved"
    # It was deleted, or somebody else moved it.
    GONE = "gone"
    STUCK = "stuck"
    # The drain was cancelled before its turn.
    SKIPPED = "skipped"


class Departure(msgspec.Struct, kw_only=True):
    """One server's part in a drain."""

    # The drain's ID and the server's.
    id: str
    drain_id: str
    server_id: str
    name: str
    progress: Progress = Progress.WAITING
    reason: str = ""
    # Those of its last move.
    way: Way | None = None
    request_id: str | None = None
    node_id: str | None = None
    destination: str | None = None
    # That move, until the drain has seen how it ended.
    operation_id: str | None = None
    # Its affinity group, while the move waits for every member to have a claim.
    gathering: str | None = None
    called_off: bool = False
    # What its failures have taught.
    failure: str = ""
    failed_nodes: tuple[str, ...] = ()
    failed_ways: tuple[Way, ...] = ()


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
    optional("way", Choice(Way)),
    optional("request_id", NAME),
    optional("node_id", ID),
    optional("destination", NAME),
    optional("operation_id", ID),
    optional("gathering", ID),
    required("called_off", sa.Boolean),
    required("failure", LONG_TEXT),
    required("failed_nodes", Json(tuple[str, ...])),
    required("failed_ways", Json(tuple[Way, ...])),
)

DRAINS = Records(drains, Drain)
DEPARTURES = Records(departures, Departure)
_ACTIVE = DRAINS.select.where(drains.c.active_for.is_not(None))


class AlreadyDraining(Exception):
    """Its text is the ID of the drain that is under way."""


def discard_command(host: str) -> str:
    return f"`openstack wharfinger host evacuate --discard-disks {shlex.quote(host)}`"


def restart_command(host: str) -> str:
    return f"`openstack wharfinger host drain --allow-restart {shlex.quote(host)}`"


def begin_drain(connection: sa.Connection, drain: Drain, reason: str | None = None) -> None:
    """Disable the host, so that nothing more is claimed on it. An evacuation takes over from a drain."""
    now, this = drain.request.now, hosts.c.id == drain.host_id
    lock_rows(connection, hosts, this)
    for running in DRAINS.having(connection, "active_for", [drain.host_id]):
        if running.evacuates or not drain.evacuates:
            raise AlreadyDraining(running.id)
        _hand_over(connection, running.id, drain.id, now)
    earlier = connection.scalar(sa.select(hosts.c.disabled_reason).where(this, hosts.c.disabled))
    own = "Evacuated" if drain.evacuates else "Drained"
    shown = reason or earlier or f"{own} on an operator's request: see `openstack wharfinger drain list`."
    update_host(connection, drain.host_id, now, disabled=True, disabled_reason=shown)
    DRAINS.insert(connection, [drain])


def _hand_over(connection: sa.Connection, drain_id: str, successor_id: str, now: float) -> None:
    running = drains.update().where(drains.c.id == drain_id, drains.c.active_for.is_not(None))
    connection.execute(running.values(status=Status.CANCELLED, active_for=None, finished_at=now))
    unfinished = departures.c.progress.in_([Progress.WAITING, Progress.MOVING])
    skipped = departures.update().where(departures.c.drain_id == drain_id, unfinished)
    connection.execute(skipped.values(progress=Progress.SKIPPED, reason=f"The evacuation {successor_id} took over."))


def cancel_drain(connection: sa.Connection, drain_id: str) -> bool:
    """False if it has ended."""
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
    """By its ID, or else the latest of the host with that name."""
    found = DRAINS.read(connection, DRAINS.select.where(equals(drains.c.id, name)))
    return next(iter(found or load_latest(connection, name, 1)), None)


def new_departure(drain: Drain, server_id: str, name: str) -> Departure:
    return Departure(id=f"{drain.id}:{server_id}", drain_id=drain.id, server_id=server_id, name=name)


def count_progress(connection: sa.Connection, drain_ids: list[str]) -> dict[str, dict[Progress, int]]:
    counts = {drain_id: dict.fromkeys(Progress, 0) for drain_id in drain_ids}
    keys = departures.c.drain_id, departures.c.progress
    query = sa.select(*keys, sa.func.count()).where(departures.c.drain_id.in_(drain_ids)).group_by(*keys)
    for drain_id, progress, count in connection.execute(query):
        counts[drain_id][progress] = count
    return counts
