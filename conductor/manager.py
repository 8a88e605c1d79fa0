"""The conductor's shell: it gathers events, commits them in batches, and then sends what the commit left to do.

It keeps nothing that matters in memory, so any number can run and any can die.
"""

import functools
import logging
from collections import defaultdict
from collections.abc import Callable, Sequence

import sqlalchemy as sa

from wharfinger.apidb.hosts import removal
from wharfinger.apidb.hosts.cells import load_transport_urls
from wharfinger.apidb.schema.records import Operation
from wharfinger.apidb.schema.tables import servers
from wharfinger.common.bus import interface as topics
from wharfinger.common.bus.interface import Bus, OpenBus
from wharfinger.common.concurrency.actor import Every, Runtime, isolating, of_type
from wharfinger.common.db.database import Database, Work
from wharfinger.common.db.rows import chunks
from wharfinger.common.protocol import messages
from wharfinger.common.protocol.messages import Failure, Message, Rejected, Wake
from wharfinger.conductor.cells import node_takeover
from wharfinger.conductor.cells.buses import CellBuses, FromCell
from wharfinger.conductor.cells.listener import CellListener
from wharfinger.conductor.drain.runner import DrainRunner
from wharfinger.conductor.engine.events import Event, Outbox, ReconcileResult
from wharfinger.conductor.queues.scheduler_calls import SchedulerAnswered, SchedulerCalls
from wharfinger.conductor.queues.wakeups import WakeQueue
from wharfinger.conductor.reconcilers.images import Images
from wharfinger.conductor.reconcilers.port_refresh import PortRefresh, PortsRead
from wharfinger.conductor.reconcilers.ports import Network
from wharfinger.conductor.reconcilers.volumes import Volumes
from wharfinger.conductor.reconcilers.workers import ReconcileWorkers
from wharfinger.conductor.retention import Retention
from wharfinger.conductor.rpc.guest_calls import Relay
from wharfinger.conductor.rpc.operator_calls import Inquiries, Inquiry
from wharfinger.conductor.settings import Settings
from wharfinger.conductor.transaction.commit import commit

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
        self._links = CellBuses(open_bus, runtime.post)
        self._listener = CellListener(settings, database, self._links, runtime.now, self._commit_after)
        self._going_on = False
        self._placing = SchedulerCalls(bus, runtime)
        self._runners = ReconcileWorkers(runtime, network, images, volumes)
        self._intake = WakeQueue(database, self._placing, self._runners, self._links)
        self._relay = Relay(database, self._links)
        self._inquiries = Inquiries(settings, runtime, database, self._links, network, volumes, self._commit_aside)
        self._draining = DrainRunner(database, settings, runtime)
        self._tidying = Retention(database, settings)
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
            if node_ids := self._database.read(node_takeover.due):
                self._commit_after(functools.partial(node_takeover.hand_over, node_ids=node_ids))
            for host_id in self._database.read(removal.ready_for_removal):
                self._database.write(functools.partial(removal.finish_removal, host_id=host_id))
        self._tidying.tick(now)
        self._port_refresh.tick(now)

    def handle(self, items: Sequence[object]) -> None:
        self._going_on &= not of_type(_GoOn, items)
        events: list[Event] = [*of_type(ReconcileResult, items)]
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
        def transaction(connection: sa.Connection) -> Outbox:
            if events := work(connection):
                return commit(connection, events, self._settings, self._runtime)
            return Outbox()

        return self._database.write(transaction)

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
        self._runners.send(outbox.tasks)
        if outbox.wakes:
            self._runtime.post(outbox.wakes)

    def _postpone(self, server_ids: list[str]) -> None:
        """Keep servers that cannot be processed from filling every sweep."""
        now = self._runtime.now()
        overdue = servers.update().where(servers.c.id.in_(server_ids), servers.c.due_at <= now)
        self._database.write(lambda connection: connection.execute(overdue.values(due_at=now + AFTER_ERROR_SECONDS)))
