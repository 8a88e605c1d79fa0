"""Handling the messages that cells send to the conductor."""

import functools
import logging
from collections.abc import Callable, Sequence

import sqlalchemy as sa

from wharfinger.apidb.hosts import enrolments
from wharfinger.apidb.notifications import outbox, resources
from wharfinger.apidb.notifications.notifier import no_request
from wharfinger.common.bus import interface as topics
from wharfinger.common.concurrency.actor import isolated, run_batch_or_each
from wharfinger.common.concurrency.fair_queue import FairQueue
from wharfinger.common.db.database import Database, Work
from wharfinger.common.protocol.messages import (
    CellHeartbeat,
    HeldClaims,
    HostClaims,
    HostKeys,
    HostState,
    Rejected,
    Report,
    SendKeys,
)
from wharfinger.common.protocol.signing import keys_digest
from wharfinger.conductor.cells import claim_comparison, host_sync
from wharfinger.conductor.cells.buses import CellBuses, FromCell
from wharfinger.conductor.engine.events import Event, ReportReceived
from wharfinger.conductor.engine.settings import Settings

LOG = logging.getLogger(__name__)

# Batch sizes. When all hosts report at once, work on servers continues between the batches.
STATES_PER_BATCH = 100
HOST_CLAIMS_PER_BATCH = 25
# The limit for each of the two queues. Further messages are dropped, and the next comparison recovers them.
MAX_PER_CELL = 20_000

# Runs the work, and applies the events that it returns, in one transaction.
Commit = Callable[[Work[Sequence[Event]]], None]


class CellListener:
    def __init__(
        self, settings: Settings, database: Database, buses: CellBuses, now: Callable[[], float], commit: Commit
    ) -> None:
        self._enables_new_hosts = settings.enables_new_hosts
        self._notifications = settings.notifications
        self._database = database
        self._buses = buses
        self._now = now
        self._commit = commit
        self._states: FairQueue[tuple[str, HostState]] = FairQueue()
        self._host_claims: FairQueue[tuple[str, HostClaims]] = FairQueue()

    @property
    def has_more(self) -> bool:
        """Whether messages are still queued for the next call of `handle_messages`."""
        return bool(self._states or self._host_claims)

    def handle_messages(self, items: Sequence[FromCell]) -> list[Event]:
        """Record the messages about cells and hosts. Returns the events about servers."""
        events: list[Event] = []
        heartbeats: set[str] = set()
        key_requests: dict[tuple[str, str], int | None] = {}
        for item in items:
            match item.message:
                case Report() as report:
                    events.append(ReportReceived(item.cell, report))
                case HostClaims() as host_claims if self._host_claims.count(item.cell) < MAX_PER_CELL:
                    self._host_claims.add(item.cell, host_claims.host_id, (item.cell, host_claims))
                case HeldClaims() as held:
                    with isolated(f"A reply from host {held.host_id}"):
                        self._record_held(item.cell, held)
                case HostState() as state if self._states.count(item.cell) < MAX_PER_CELL:
                    earlier = self._states.get(item.cell, state.host_id)
                    if earlier is None or earlier[1].revision <= state.revision:
                        self._states.add(item.cell, state.host_id, (item.cell, state))
                case CellHeartbeat():
                    heartbeats.add(item.cell)
                case SendKeys() as request:
                    key_requests[item.cell, request.reply_to] = request.digest
        for (cell, reply_to), digest in key_requests.items():
            keys = self._database.read(functools.partial(enrolments.public_keys, cell=cell))
            if keys_digest(keys) != digest:
                self._buses.cast(cell, reply_to, [HostKeys(keys)])
        run_batch_or_each(self._states.take(STATES_PER_BATCH), self._record_hosts)
        for cell, host_claims in self._host_claims.take(HOST_CLAIMS_PER_BATCH):
            with isolated(f"The claim comparison of host {host_claims.host_id}"):
                events += self._compare_claims(cell, host_claims)
        if heartbeats:
            self._record_cell_heartbeats(sorted(heartbeats))
        return events

    def _record_held(self, cell: str, held: HeldClaims) -> None:
        self._database.write(lambda connection: claim_comparison.record_held(connection, cell, held, self._now()))

    def _compare_claims(self, cell: str, host_claims: HostClaims) -> list[Event]:
        events, replies = self._database.read(
            functools.partial(claim_comparison.compare, cell=cell, host_claims=host_claims)
        )
        if replies:
            self._buses.cast(cell, topics.host_topic(host_claims.host_id), replies)
        return events

    def _record_hosts(self, states: Sequence[tuple[str, HostState]]) -> None:
        for cell in {cell for cell, _ in states}:
            self._buses.compare_soon(cell)
        try:
            self._commit(functools.partial(self._write_hosts, states=states, now=self._now()))
        except host_sync.HostRefused as refusal:
            if len(states) > 1:
                for alone in states:
                    self._record_hosts([alone])
                return
            ((cell, state),) = states
            LOG.error("Refused the host %s of the cell %s: %s", state.host_id, cell, refusal)
            if state.description:
                rejection = Rejected(str(refusal), state.description.boot_id)
                self._buses.cast(cell, topics.host_topic(state.host_id), [rejection])

    def _write_hosts(
        self, connection: sa.Connection, states: Sequence[tuple[str, HostState]], now: float
    ) -> list[Event]:
        notifier = outbox.notifier(connection, self._notifications, no_request(now))
        with resources.changing_services(connection, notifier, [state.host_id for _, state in states]):
            return host_sync.record_hosts(connection, states, now, enable_new=self._enables_new_hosts)

    def _record_cell_heartbeats(self, cells: Sequence[str]) -> None:
        self._database.write(lambda connection: host_sync.record_cell_heartbeats(connection, cells, self._now()))
        for cell in cells:
            # A comparison now would make the cell resend the messages that are still queued here.
            behind = self._states.count(cell) or self._host_claims.count(cell)
            if not behind and self._buses.comparison_due(cell, self._now()):
                digest = self._database.read(functools.partial(host_sync.digest, cell=cell))
                self._buses.cast(cell, topics.CELL, [digest])
