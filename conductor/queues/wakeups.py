"""Which of the servers that want a look get one next.

Answers to work under way are never kept waiting, and each turn begins only a little more. So a burst waits here, in its
own project's queue. What does not fit is forgotten: it is still due in the database, where a sweep finds it.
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

WAKES_PER_TURN = 100
# While orders wait to be sent, a project with this many begins none.
MANY = 5
MOST_FOR_A_PROJECT = 1000
# Past this, only a project that has none waiting gets a place.
MOST_IN_ALL = 50_000
SERVERS_PER_SWEEP = 1000
SWEEPS_PER_TICK = 3

_OWNERS = sa.select(servers.c.id, servers.c.project_id).where(servers.c.id.in_(sa.bindparam("ids", expanding=True)))
_DUE = (
    sa.select(servers.c.id, servers.c.project_id)
    .where(servers.c.due_at <= sa.bindparam("now"))
    .order_by(servers.c.due_at)
    .limit(SERVERS_PER_SWEEP)
)
_AHEAD = (
    sa.select(servers.c.id, servers.c.project_id)
    .where(servers.c.timed_at > sa.bindparam("now") + SET_BACK_SECONDS)
    .limit(SERVERS_PER_SWEEP)
)


class WakeQueue:
    def __init__(
        self, database: Database, placing: SchedulerCalls, runners: ReconcileWorkers, links: CellBuses
    ) -> None:
        self._database = database
        self._placing = placing
        self._runners = runners
        self._links = links
        self._waiting: FairQueue[Wake] = FairQueue()
        self._clock_checks = Every(SET_BACK_SECONDS)

    def __len__(self) -> int:
        return len(self._waiting)

    def sweep(self, now: float) -> None:
        """A project with a backlog is looked past, or it would hide the timers and lost wakes of the others."""
        if self._clock_checks.due(now):
            self._keep(self._read(_AHEAD, now=now))
        for _ in range(SWEEPS_PER_TICK):
            crowded = self._waiting.owners(at_least=MOST_FOR_A_PROJECT // 2)
            due = self._read(_DUE.where(servers.c.project_id.not_in(sorted(crowded))) if crowded else _DUE, now=now)
            self._keep(due)
            if len(due) < SERVERS_PER_SWEEP or crowded == self._waiting.owners(at_least=MOST_FOR_A_PROJECT // 2):
                return

    def admit(self, wakes: Sequence[Wake]) -> Sequence[Wake]:
        """One turn's worth. Only a backlog costs a query."""
        if len(wakes) <= WAKES_PER_TURN and not (self._waiting or self._crowded() or self._links.are_congested()):
            return wakes
        for ids in chunks(wake.server_id for wake in wakes):
            self._keep(self._read(_OWNERS, ids=ids))
        return self._waiting.take(WAKES_PER_TURN, but=self._held())

    @property
    def has_more(self) -> bool:
        """Whether `admit` has left something that it could give now."""
        return bool(self._waiting and self._waiting.owners() - self._held())

    def _held(self) -> set[str]:
        """The projects whose work would only queue further on, where nobody can pass it."""
        return self._crowded() | (self._waiting.owners(at_least=MANY) if self._links.are_congested() else set())

    def _crowded(self) -> set[str]:
        return self._placing.crowded | self._runners.crowded

    def _read(self, query: sa.Select[str, str], **values: object) -> Sequence[tuple[str, str]]:
        return self._database.read(lambda connection: [(row[0], row[1]) for row in connection.execute(query, values)])

    def _keep(self, owned: Sequence[tuple[str, str]]) -> None:
        for server_id, project_id in owned:
            if self._waiting.count(project_id) < (MOST_FOR_A_PROJECT if len(self._waiting) < MOST_IN_ALL else 1):
                self._waiting.add(project_id, server_id, Wake(server_id))
