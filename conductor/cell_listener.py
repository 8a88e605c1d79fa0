"""What the conductor does with what cells tell it."""

import functools
import logging
from collections.abc import Callable, Sequence

from wharfinger.common import bus as topics
from wharfinger.common.actor import isolating
from wharfinger.common.db.database import Database, Work
from wharfinger.common.messages import Census, Held, HostState, Pulse, Rejected, Report
from wharfinger.conductor import contradictions, topology
from wharfinger.conductor.events import Event, Reported
from wharfinger.conductor.links import FromCell, Links

LOG = logging.getLogger(__name__)

# Does the work, and applies the events that it returns, in one transaction.
Commit = Callable[[Work[Sequence[Event]]], None]


class CellListener:
    def __init__(self, database: Database, links: Links, now: Callable[[], float], commit: Commit) -> None:
        self._database = database
        self._links = links
        self._now = now
        self._commit = commit

    def hear(self, items: Sequence[FromCell]) -> list[Event]:
        """Record what concerns cells and hosts. Returns what concerns servers."""
        events: list[Event] = []
        states: list[tuple[str, HostState]] = []
        pulses: set[str] = set()
        for item in items:
            match item.message:
                case Report() as report:
                    events.append(Reported(item.cell, report))
                case Census() as census:
                    events += self._take_census(item.cell, census)
                case Held() as held:
                    record = functools.partial(contradictions.record_held, cell=item.cell, held=held, now=self._now())
                    self._database.write(record)
                case HostState() as state:
                    states.append((item.cell, state))
                case Pulse():
                    pulses.add(item.cell)
        isolating(states, self._record_hosts)
        if pulses:
            self._record_pulses(sorted(pulses))
        return events

    def _take_census(self, cell: str, census: Census) -> list[Event]:
        events, replies = self._database.read(functools.partial(contradictions.compare, cell=cell, census=census))
        if replies:
            self._links.cast(cell, topics.host_topic(census.host_id), replies)
        return events

    def _record_hosts(self, states: Sequence[tuple[str, HostState]]) -> None:
        for cell, state in states:
            self._links.compare_soon(cell)
            try:
                self._commit(functools.partial(topology.record_host, cell=cell, state=state, now=self._now()))
            except topology.HostRefused as refusal:
                LOG.error("Refused the host %s of the cell %s: %s", state.host_id, cell, refusal)
                self._links.cast(cell, topics.host_topic(state.host_id), [Rejected(str(refusal))])

    def _record_pulses(self, cells: Sequence[str]) -> None:
        self._database.write(lambda connection: topology.record_pulses(connection, cells, self._now()))
        for cell in cells:
            if self._links.comparison_due(cell, self._now()):
                digest = self._database.read(functools.partial(topology.digest, cell=cell))
                self._links.cast(cell, topics.CELL, [digest])
