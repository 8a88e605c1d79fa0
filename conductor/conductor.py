"""The conductor's shell: it gathers events, commits them in batches, and then sends what the commit left to do.

It keeps nothing that matters in memory, so any number can run and any can die.
"""

import functools
import logging
from collections import defaultdict
from collections.abc import Callable, Sequence

import sqlalchemy as sa

from wharfinger.apidb import removal
from wharfinger.apidb.cells import load_transport_urls
from wharfinger.apidb.records import Operation
from wharfinger.apidb.tables import servers
from wharfinger.common import bus as topics
from wharfinger.common import messages
from wharfinger.common.actor import Every, Runtime, isolating, of_type
from wharfinger.common.bus import Bus, OpenBus
from wharfinger.common.db.database import Database, Work
from wharfinger.common.db.rows import chunks
from wharfinger.common.messages import Failure, Message, Rejected, Wake
from wharfinger.conductor import books, handover
from wharfinger.conductor.cell_listener import CellListener
from wharfinger.conductor.draining import Draining
from wharfinger.conductor.events import ErrandDone, Event, Outbox
from wharfinger.conductor.images import Images
from wharfinger.conductor.inquiries import Inquiries, Inquiry
from wharfinger.conductor.intake import Intake
from wharfinger.conductor.links import FromCell, Links
from wharfinger.conductor.placing import Placing, SchedulerAnswered
from wharfinger.conductor.port_refresh import PortRefresh, PortsRead
from wharfinger.conductor.ports import Network
from wharfinger.conductor.relay import Relay
from wharfinger.conductor.runners import Runners
from wharfinger.conductor.settings import Settings
from wharfinger.conductor.tidying import Tidying
from wharfinger.conductor.volumes import Volumes

LOG = logging.getLogger(__name__)

EVENTS_PER_COMMIT = 200
FIND_CELLS_SECONDS = 2.0
REMOVE_HOSTS_SECONDS = 1.0
AFTER_ERROR_SECONDS = 30.0
TOP_BUS_REFUSAL = "[DEFAULT] transport_url names the top bus, for which a cell or host must hold no credential."


class _GoOn:
    """From the conductor to itself, while it has a backlog. Whatever arrived meanwhile comes first."""


class Conductor:
    def __init__(
        self,
        settings: Settings,
        runtime: Runtime,
        bus: Bus,
        open_bus: OpenBus,
        database: Database,
        network: Network,
        images: Images,
        volumes: Volumes,
        count_ended: Callable[[Operation], None] = lambda operation: None,
    ) -> None:
        self._settings = settings
        self._runtime = runtime
        self._bus = bus
        self._database = database
        self._count_ended = count_ended
        self._links = Links(open_bus, runtime.post)
        self._listener = CellListener(settings, database, self._links, runtime.now, self._commit_after)
        self._going_on = False
        self._placing = Placing(bus, runtime)
        self._runners = Runners(runtime, network, images, volumes)
        self._intake = Intake(database, self._placing, self._runners, self._links)
        self._relay = Relay(database, self._links)
        self._inquiries = Inquiries(settings, runtime, database, self._links, network, volumes, self._commit_aside)
        self._draining = Draining(database, settings, runtime)
        self._tidying = Tidying(database, settings)
        self._port_refresh = PortRefresh(database, network, runtime, settings.port_refresh_interval)
        self._cell_searches = Every(FIND_CELLS_SECONDS)
        self._removals = Every(REMOVE_HOSTS_SECONDS)
        bus.listen(topics.CONDUCTOR, runtime.post, self.answer)

    def close(self) -> None:
        self._links.close()

    def tick(self) -> None:
        now = self._runtime.now()
        if self._cell_searches.due(now):
            self._links.follow(self._database.read(load_transport_urls))
        self._draining.tick(now)
        self._intake.sweep(now)
        # A full inbox may have dropped it.
        self._going_on = False
        self.handle([])
        if self._removals.due(now):
            if node_ids := self._database.read(handover.due):
                self._commit_after(functools.partial(handover.hand_over, node_ids=node_ids))
            for host_id in self._database.read(removal.ready_for_removal):
                self._database.write(functools.partial(removal.finish_removal, host_id=host_id))
        self._tidying.tick(now)
        self._port_refresh.tick(now)

    def handle(self, items: Sequence[object]) -> None:
        self._going_on &= not of_type(_GoOn, items)
        events: list[Event] = [*of_type(ErrandDone, items)]
        events += [change for page in of_type(PortsRead, items) for change in page.changed]
        for answer in of_type(SchedulerAnswered, items):
            events += self._placing.answered(answer)
        for outbox in of_type(Outbox, items):
            self._send(outbox)
        for hail in of_type(messages.WhoListens, items):
            self._bus.cast(hail.reply_to, [Rejected(TOP_BUS_REFUSAL, hail.id)])
        try:
            events += self._listener.hear(of_type(FromCell, items))
            self._apply([*self._intake.admit(of_type(Wake, items)), *events])
        finally:
            self._placing.ask([])
            if not self._going_on and (self._listener.has_more or self._intake.has_more):
                self._going_on = True
                self._runtime.post([_GoOn()])

    def answer(self, query: Message) -> Message:
        if isinstance(query, messages.Read):
            return self._relay.read(query)
        if isinstance(query, Inquiry):
            return self._inquiries.answer(query)
        return query if isinstance(query, messages.Ping) else Failure("The conductor does not know this call.")

    def _apply(self, events: Sequence[Event]) -> None:
        for batch in chunks(events, EVENTS_PER_COMMIT):
            if failed := isolating(batch, self._commit):
                self._postpone([event.server_id for event in failed])

    def _commit(self, events: Sequence[Event]) -> None:
        self._commit_after(lambda connection: events)

    def _commit_after(self, work: Work[Sequence[Event]]) -> None:
        self._send(self._write(work))

    def _commit_aside(self, work: Work[Sequence[Event]]) -> None:
        """From another thread, which leaves the sending to the conductor's own."""
        self._runtime.post([self._write(work)])

    def _write(self, work: Work[Sequence[Event]]) -> Outbox:
        def commit(connection: sa.Connection) -> Outbox:
            if events := work(connection):
                return books.commit(connection, events, self._settings, self._runtime)
            return Outbox()

        return self._database.write(commit)

    def _send(self, outbox: Outbox) -> None:
        for note in outbox.notes:
            LOG.warning("%s", note)
        for ended in outbox.ended:
            LOG.info("%s: Server %s: %s has ended: %s.", ended.request_id, ended.server_id, ended.kind, ended.result)
            self._count_ended(ended)
        orders: dict[tuple[str, str], list[Message]] = defaultdict(list)
        for dispatch in outbox.orders:
            orders[dispatch.cell, dispatch.host_id].append(dispatch.order)
        for (cell, host_id), batch in orders.items():
            self._links.cast(cell, topics.host_topic(host_id), batch)
        self._placing.ask(outbox.hosts_wanted)
        self._runners.send(outbox.errands)
        if outbox.wakes:
            self._runtime.post(outbox.wakes)

    def _postpone(self, server_ids: list[str]) -> None:
        """Keep servers that cannot be processed from filling every sweep."""
        now = self._runtime.now()
        overdue = servers.update().where(servers.c.id.in_(server_ids), servers.c.due_at <= now)
        self._database.write(lambda connection: connection.execute(overdue.values(due_at=now + AFTER_ERROR_SECONDS)))
