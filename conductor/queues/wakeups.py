"""Choosing which due servers the conductor processes next.

Replies to work in progress are never delayed, and each batch starts only a little new work. So a burst waits here, in
its project's queue. A wakeup that does not fit is dropped: the server is still due in the database, and a sweep finds
it.
"""

from collections.abc import Sequence

import sqlalchemy as sa

from wharfinger.apidb.schema.tables import servers
from wharfinger.common.concurrency.actor import Every
from wharfinger.common.concurrency.fair_queue import FairQueue
from wharfinger.common.db.database import Database
from wharfinger.common.db.rows import chunks
from wharfinger.common.protocol.messages import Wake
from wharfinger.conductor.cells.buses import CellBuses
from wharfinger.conductor.engine.timers import SET_BACK_SECONDS
from wharfinger.conductor.queues.scheduler_calls import SchedulerCalls
from wharfinger.conductor.reconcilers.workers import ReconcileWorkers

WAKES_PER_BATCH = 100
# While the cell buses are congested, a project with this many queued wakeups starts no new work.
CONGESTED_BACKLOG = 5
MAX_PER_PROJECT = 1000
# Above this total, a wakeup is queued only for a project that has none waiting.
MAX_TOTAL = 50_000
SERVERS_PER_SWEEP = 1000
SWEEPS_PER_TICK = 3

_OWNERS = sa.select(servers.c.id, servers.c.project_id).where(servers.c.id.in_(sa.bindparam("ids", expanding=True)))
_DUE = (
    sa.select(servers.c.id, servers.c.project_id)
    .where(servers.c.due_at <= sa.bindparam("now"))
    .order_by(servers.c.due_at)
    .limit(SERVERS_PER_SWEEP)
)
_TIMED_IN_FUTURE = (
    sa.select(servers.c.id, servers.c.project_id)
    .where(servers.c.timed_at > sa.bindparam("now") + SET_BACK_SECONDS)
    .limit(SERVERS_PER_SWEEP)
)


class WakeQueue:
    def __init__(
        self, database: Database, scheduler_calls: SchedulerCalls, reconcile_workers: ReconcileWorkers, buses: CellBuses
    ) -> None:
        self._database = database
        self._scheduler_calls = scheduler_calls
        self._reconcile_workers = reconcile_workers
        self._buses = buses
        self._waiting: FairQueue[Wake] = FairQueue()
        self._clock_checks = Every(SET_BACK_SECONDS)

    def __len__(self) -> int:
        return len(self._waiting)

    def sweep(self, now: float) -> None:
        """Queue due servers.

        Skips projects with a backlog, which would hide other projects' timers and lost wakeups.
        """
        if self._clock_checks.due(now):
            self._enqueue(self._read(_TIMED_IN_FUTURE, now=now))
        for _ in range(SWEEPS_PER_TICK):
            backlogged = self._waiting.owners(at_least=MAX_PER_PROJECT // 2)
            due = self._read(
                _DUE.where(servers.c.project_id.not_in(sorted(backlogged))) if backlogged else _DUE, now=now
            )
            self._enqueue(due)
            if len(due) < SERVERS_PER_SWEEP or backlogged == self._waiting.owners(at_least=MAX_PER_PROJECT // 2):
                return

    def admit(self, wakes: Sequence[Wake]) -> Sequence[Wake]:
        """Return one batch of wakeups. This queries the database only when there is a backlog."""
        if len(wakes) <= WAKES_PER_BATCH and not (self._waiting or self._backlogged() or self._buses.are_congested()):
            return wakes
        for ids in chunks(wake.server_id for wake in wakes):
            self._enqueue(self._read(_OWNERS, ids=ids))
        return self._waiting.take(WAKES_PER_BATCH, exclude=self._paused_projects())

    @property
    def has_more(self) -> bool:
        """Whether `admit` could return more wakeups now."""
        return bool(self._waiting and self._waiting.owners() - self._paused_projects())

    def _paused_projects(self) -> set[str]:
        """The projects whose work would only wait in a later queue, and block other projects there."""
        return self._backlogged() | (
            self._waiting.owners(at_least=CONGESTED_BACKLOG) if self._buses.are_congested() else set()
        )

    def _backlogged(self) -> set[str]:
        return self._scheduler_calls.backlogged | self._reconcile_workers.backlogged

    def _read(self, query: sa.Select[str, str], **values: object) -> Sequence[tuple[str, str]]:
        return self._database.read(lambda connection: [(row[0], row[1]) for row in connection.execute(query, values)])

    def _enqueue(self, owned: Sequence[tuple[str, str]]) -> None:
        for server_id, project_id in owned:
            if self._waiting.count(project_id) < (MAX_PER_PROJECT if len(self._waiting) < MAX_TOTAL else 1):
                self._waiting.add(project_id, server_id, Wake(server_id))
