"""Checking the active drains periodically. A check that finds nothing to do writes nothing."""

import copy
import functools
import logging
from collections.abc import Callable, Sequence

import msgspec
import sqlalchemy as sa

from wharfinger.apidb.drain import drains
from wharfinger.apidb.drain.drains import DRAIN_ITEMS, DRAINS, Drain, DrainItem
from wharfinger.apidb.drain.planning import DrainPlanner, servers_with_claims
from wharfinger.apidb.schema.server_locks import lock_servers
from wharfinger.apidb.schema.tables import OPERATIONS, hosts
from wharfinger.apidb.servers.precondition_facts import CommandSettings
from wharfinger.apidb.servers.refusals import Refusal
from wharfinger.apidb.servers.requests import LockedServer
from wharfinger.common.concurrency.actor import Every, Runtime, run_batch_or_each
from wharfinger.common.db.database import Database
from wharfinger.conductor.drain.advance import DrainIteration
from wharfinger.conductor.engine.settings import Settings

LOG = logging.getLogger(__name__)

CHECK_SECONDS = 1.0


class DrainRunner:
    def __init__(self, database: Database, settings: Settings, runtime: Runtime) -> None:
        self._database = database
        self._settings = settings
        self._runtime = runtime
        self._check_timer = Every(CHECK_SECONDS)

    def tick(self, now: float) -> None:
        """Servers whose moves start here are marked due, and the conductor's next sweep processes them."""
        if self._check_timer.due(now):
            for drain in self._database.read(drains.load_active):
                run_batch_or_each([drain.id], self._process)

    def _process(self, drain_ids: Sequence[str]) -> None:
        (drain_id,) = drain_ids
        if not self._database.snapshot(functools.partial(self._has_changes, drain_id=drain_id)):
            return
        drain = self._database.write(functools.partial(self._commit, drain_id=drain_id))
        if drain and drain.finished_at:
            LOG.info("%s: The drain %s of host %s is %s.", drain.request.id, drain.id, drain.host, drain.status)

    def _has_changes(self, connection: sa.Connection, drain_id: str) -> bool:
        for drain in DRAINS.having(connection, "id", [drain_id]):
            stored = DRAIN_ITEMS.having(connection, "drain_id", [drain_id])
            iteration = self._iterate(connection, drain, stored, lambda: "")
            return iteration.drain != drain or iteration.departures != {item.server_id: item for item in stored}
        return False

    def _commit(self, connection: sa.Connection, drain_id: str) -> Drain | None:
        drains.lock_drain(connection, drain_id)
        drain = next((drain for drain in DRAINS.having(connection, "id", [drain_id]) if drain.active_for), None)
        if drain is None:
            return None
        stored = DRAIN_ITEMS.having(connection, "drain_id", [drain_id])
        lock_servers(connection, servers_with_claims(connection, drain.host_id) | _moving_servers(stored))
        iteration = self._iterate(connection, drain, stored, self._runtime.new_id)
        request = msgspec.structs.replace(drain.request, now=iteration.now)
        settings = CommandSettings(self._settings.service_down_time)
        for server_id, signal in iteration.signals.items():
            LockedServer(connection, server_id, request, settings).send_signal(signal)
        for departure, way, operation_id, command in iteration.starts:
            locked = LockedServer(
                connection, departure.server_id, msgspec.structs.replace(request, id=departure.request_id), settings
            )
            try:
                locked.accept(command, operation_id)
            except Refusal as refusal:
                # The plan did not predict this. The next check finds no such move, and aborts the rest of the group.
                departure.failure = f"Its {way.phrase} was refused: {refusal}"
                departure.failed_ways += (way,)
        DRAINS.save(connection, [drain], [iteration.drain])
        DRAIN_ITEMS.save(connection, stored, list(iteration.departures.values()))
        return iteration.drain

    def _iterate(
        self, connection: sa.Connection, drain: Drain, stored: Sequence[DrainItem], new_id: Callable[[], str]
    ) -> DrainIteration:
        now, settings = self._runtime.now(), self._settings
        operations = OPERATIONS.having(connection, "id", [item.operation_id for item in stored if item.operation_id])
        iteration = DrainIteration(
            drain=copy.copy(drain),
            departures={item.server_id: copy.copy(item) for item in sorted(stored, key=lambda item: item.id)},
            occupancy=DrainPlanner(connection, drain, now, settings.service_down_time, _moving_servers(stored)),
            operations={operation.id: operation for operation in operations},
            host_is_disabled=bool(connection.scalar(sa.select(hosts.c.disabled).where(hosts.c.id == drain.host_id))),
            max_attempts=settings.max_attempts,
            now=now,
            new_id=new_id,
        )
        iteration.advance()
        return iteration


def _moving_servers(departures: Sequence[DrainItem]) -> set[str]:
    return {departure.server_id for departure in departures if departure.operation_id}
