"""What the conductor does with what cells tell it."""

import functools
import logging
from collections.abc import Callable, Sequence

from wharfinger.common.bus import interface as topics
from wharfinger.common.concurrency.actor import isolated, isolating
from wharfinger.common.concurrency.fair_queue import FairQueue
from wharfinger.common.db.database import Database, Work
from wharfinger.common.protocol.messages import CellHeartbeat, Held, HostClaims, HostState, Rejected, Report
from wharfinger.conductor.cells import claim_comparison, host_sync
from wharfinger.conductor.cells.buses import CellBuses, FromCell
from wharfinger.conductor.engine.events import Event, Reported
from wharfinger.conductor.settings import Settings

LOG = logging.getLogger(__name__)

# When every host speaks at once, servers' work goes on between these.
STATES_PER_TURN = 100
CENSUSES_PER_TURN = 25
# Of each kind. The next comparison with the cell brings back any more.
MOST_FOR_A_CELL = 20_000

# Does the work, and applies the events that it returns, in one transaction.
Commit = Callable[[Work[Sequence[Event]]], None]


class CellListener:
    def __init__(
        self, settings: Settings, database: Database, links: CellBuses, now: Callable[[], float], commit: Commit
    ) -> None:
        self._enables_new_hosts = settings.enables_new_hosts
        self._database = database
        self._links = links
        self._now = now
        self._commit = commit
        self._states: FairQueue[tuple[str, HostState]] = FairQueue()
        self._censuses: FairQueue[tuple[str, HostClaims]] = FairQueue()

    @property
    def has_more(self) -> bool:
        """Whether `hear` has left something for its next call."""
        return bool(self._states or self._censuses)

    def hear(self, items: Sequence[FromCell]) -> list[Event]:
        """Record what concerns cells and hosts. Returns what concerns servers."""
        events: list[Event] = []
        pulses: set[str] = set()
        for item in items:
            match item.message:
                case Report() as report:
                    events.append(Reported(item.cell, report))
                case HostClaims() as census if self._censuses.count(item.cell) < MOST_FOR_A_CELL:
                    self._censuses.add(item.cell, census.host_id, (item.cell, census))
                case Held() as held:
                    with isolated(f"An answer of host {held.host_id}"):
                        self._record_held(item.cell, held)
                case HostState() as state if self._states.count(item.cell) < MOST_FOR_A_CELL:
                    earlier = self._states.get(item.cell, state.host_id)
                    if earlier is None or earlier[1].revision <= state.revision:
                        self._states.add(item.cell, state.host_id, (item.cell, state))
                case CellHeartbeat():
                    pulses.add(item.cell)
        isolating(self._states.take(STATES_PER_TURN), self._record_hosts)
        for cell, census in self._censuses.take(CENSUSES_PER_TURN):
            with isolated(f"The census of host {census.host_id}"):
                events += self._take_census(cell, census)
        if pulses:
            self._record_pulses(sorted(pulses))
        return events

    def _record_held(self, cell: str, held: Held) -> None:
        self._database.write(lambda connection: claim_comparison.record_held(connection, cell, held, self._now()))

    def _take_census(self, cell: str, census: HostClaims) -> list[Event]:
        events, replies = self._database.read(functools.partial(claim_comparison.compare, cell=cell, census=census))
        if replies:
            self._links.cast(cell, topics.host_topic(census.host_id), replies)
        return events

    def _record_hosts(self, states: Sequence[tuple[str, HostState]]) -> None:
        for cell in {cell for cell, _ in states}:
            self._links.compare_soon(cell)
        try:
            now, enable = self._now(), self._enables_new_hosts
            self._commit(functools.partial(host_sync.record_hosts, states=states, now=now, enable_new=enable))
        except host_sync.HostRefused as refusal:
            if len(states) > 1:
                for alone in states:
                    self._record_hosts([alone])
                return
            ((cell, state),) = states
            LOG.error("Refused the host %s of the cell %s: %s", state.host_id, cell, refusal)
            if state.description:
                rejection = Rejected(str(refusal), state.description.boot_id)
                self._links.cast(cell, topics.host_topic(state.host_id), [rejection])

    def _record_pulses(self, cells: Sequence[str]) -> None:
        self._database.write(lambda connection: host_sync.record_pulses(connection, cells, self._now()))
        for cell in cells:
            # What still waits here would only be sent again.
            behind = self._states.count(cell) or self._censuses.count(cell)
            if not behind and self._links.comparison_due(cell, self._now()):
                digest = self._database.read(functools.partial(host_sync.digest, cell=cell))
                self._links.cast(cell, topics.CELL, [digest])
