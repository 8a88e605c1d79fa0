"""Looking at the drains that are under way. A look that finds nothing to do writes nothing."""

import copy
import functools
import logging
from collections.abc import Callable, Sequence

import msgspec
import sqlalchemy as sa

from wharfinger.apidb.drain import drains
from wharfinger.apidb.drain.drains import DEPARTURES, DRAINS, Departure, Drain
from wharfinger.apidb.drain.planning import KINDS, Occupancy, holders
from wharfinger.apidb.schema.tables import OPERATIONS, hosts
from wharfinger.apidb.servers.requests import LockedServer, Unsupported, WrongState, lock_servers
from wharfinger.common.concurrency.actor import Every, Runtime, isolating
from wharfinger.common.db.database import Database
from wharfinger.conductor.drain.advance import DrainTurn
from wharfinger.conductor.settings import Settings

LOG = logging.getLogger(__name__)

LOOK_SECONDS = 1.0


class DrainRunner:
    def __init__(self, database: Database, settings: Settings, runtime: Runtime) -> None:
        self._database = database
        self._settings = settings
        self._runtime = runtime
        self._looks = Every(LOOK_SECONDS)

    def tick(self, now: float) -> None:
        """The servers that it begins to move are left due, for the conductor's next sweep."""
        if self._looks.due(now):
            for drain in self._database.read(drains.load_active):
                isolating([drain.id], self._look)

    def _look(self, drain_ids: Sequence[str]) -> None:
        (drain_id,) = drain_ids
        if not self._database.snapshot(functools.partial(self._has_news, drain_id=drain_id)):
            return
        drain = self._database.write(functools.partial(self._commit, drain_id=drain_id))
        if drain and drain.finished_at:
            LOG.info("%s: The drain %s of host %s is %s.", drain.request.id, drain.id, drain.host, drain.status)

    def _has_news(self, connection: sa.Connection, drain_id: str) -> bool:
        for drain in DRAINS.having(connection, "id", [drain_id]):
            stored = DEPARTURES.having(connection, "drain_id", [drain_id])
            turn = self._take_turn(connection, drain, stored, lambda: "")
            return turn.drain != drain or turn.departures != {item.server_id: item for item in stored}
        return False

    def _commit(self, connection: sa.Connection, drain_id: str) -> Drain | None:
        drains.lock_drain(connection, drain_id)
        drain = next((drain for drain in DRAINS.having(connection, "id", [drain_id]) if drain.active_for), None)
        if drain is None:
            return None
        stored = DEPARTURES.having(connection, "drain_id", [drain_id])
        lock_servers(connection, holders(connection, drain.host_id) | _movers(stored))
        turn = self._take_turn(connection, drain, stored, self._runtime.new_id)
        request = msgspec.structs.replace(drain.request, now=turn.now)
        for server_id, signal in turn.signals.items():
            LockedServer(connection, server_id, request).tell(signal)
        for departure, way, operation_id, options in turn.starts:
            locked = LockedServer(
                connection, departure.server_id, msgspec.structs.replace(request, id=departure.request_id)
            )
            try:
                locked.accept(KINDS[way], operation_id, options)
            except (WrongState, Unsupported) as refusal:
                # The plan did not foresee it. The next look finds no such move, and calls off the rest of its party.
                departure.failure = f"Its {way.phrase} was refused: {refusal}"
                departure.failed_ways += (way,)
        DRAINS.save(connection, [drain], [turn.drain])
        DEPARTURES.save(connection, stored, list(turn.departures.values()))
        return turn.drain

    def _take_turn(
        self, connection: sa.Connection, drain: Drain, stored: Sequence[Departure], new_id: Callable[[], str]
    ) -> DrainTurn:
        now, settings = self._runtime.now(), self._settings
        operations = OPERATIONS.having(connection, "id", [item.operation_id for item in stored if item.operation_id])
        turn = DrainTurn(
            drain=copy.copy(drain),
            departures={item.server_id: copy.copy(item) for item in sorted(stored, key=lambda item: item.id)},
            occupancy=Occupancy(connection, drain, now, settings.service_down_time, _movers(stored)),
            operations={operation.id: operation for operation in operations},
            host_is_disabled=bool(connection.scalar(sa.select(hosts.c.disabled).where(hosts.c.id == drain.host_id))),
            max_attempts=settings.max_attempts,
            now=now,
            new_id=new_id,
        )
        turn.advance()
        return turn


def _movers(departures: Sequence[Departure]) -> set[str]:
    return {departure.server_id for departure in departures if departure.operation_id}
