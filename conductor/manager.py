"""The conductor's main loop: it collects events, commits them in batches, and then sends the resulting messages.

It keeps no essential state in memory, so any number of conductors can run, and any of them can crash.
"""

import functools
import logging
from collections import defaultdict
from collections.abc import Callable, Sequence

import sqlalchemy as sa

from wharfinger.apidb.hosts import removal
from wharfinger.apidb.hosts.cells import load_transport_urls
from wharfinger.apidb.records.operation import Operation
from wharfinger.apidb.schema.server_locks import postpone_servers
from wharfinger.common.bus import interface as topics
from wharfinger.common.bus.interface import Bus, OpenBus
from wharfinger.common.concurrency.actor import Every, Runtime, of_type, run_batch_or_each
from wharfinger.common.db.database import Database, Work
from wharfinger.common.db.rows import chunks
from wharfinger.common.protocol import messages
from wharfinger.common.protocol.directions import CallToConductor, ReplyFromConductor
from wharfinger.common.protocol.messages import Rejected, Wake
from wharfinger.common.protocol.operator_calls import ShowRecovery
from wharfinger.conductor.cells import image_access, node_takeover
from wharfinger.conductor.cells.buses import CellBuses, FromCell
from wharfinger.conductor.cells.listener import CellListener
from wharfinger.conductor.cells.report_filter import ReportFilter
from wharfinger.conductor.drain.runner import DrainRunner
from wharfinger.conductor.engine.events import Event, Outbox, ReconcileResult
from wharfinger.conductor.engine.settings import Settings
from wharfinger.conductor.fencing.devices import Devices
from wharfinger.conductor.fencing.runner import FenceRunner
from wharfinger.conductor.heartbeats import HeartbeatRecorder
from wharfinger.conductor.notifications.usage_auditor import UsageAuditor
from wharfinger.conductor.queues.scheduler_calls import SchedulerAnswered, SchedulerCalls
from wharfinger.conductor.queues.wakeups import WakeQueue
from wharfinger.conductor.reconcilers.images import Images
from wharfinger.conductor.reconcilers.port_refresh import PortRefresh, PortsRead
from wharfinger.conductor.reconcilers.ports import Network
from wharfinger.conductor.reconcilers.volumes import Volumes
from wharfinger.conductor.reconcilers.workers import ReconcileWorkers
from wharfinger.conductor.recovery.inquiries import Inquiries
from wharfinger.conductor.recovery.report import RecoveryReporter
from wharfinger.conductor.recovery.runner import RecoveryRunner
from wharfinger.conductor.retention import Retention
from wharfinger.conductor.rpc.guest_calls import GuestCalls
from wharfinger.conductor.rpc.guest_descriptions import GuestDescriptions
from wharfinger.conductor.rpc.operator_calls import OperatorCalls
from wharfinger.conductor.transaction.commit import commit

LOG = logging.getLogger(__name__)

EVENTS_PER_COMMIT = 200
FIND_CELLS_SECONDS = 2.0
REMOVE_HOSTS_SECONDS = 1.0
AFTER_ERROR_SECONDS = 30.0
TOP_BUS_REFUSAL = "[DEFAULT] transport_url names the top bus, for which a cell must hold no credential."


class _Continue:
    """The conductor posts this to itself while it has a backlog. Messages that arrived earlier are handled first."""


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
        fence_devices: Callable[[], Devices] | None = None,
    ) -> None:
        self._settings = settings
        self._runtime = runtime
        self._bus = bus
        self._database = database
        self._count_ended = count_ended
        self._buses = CellBuses(open_bus, runtime.post)
        self._listener = CellListener(settings, database, self._buses, runtime.now, self._commit_after)
        self._report_filter = ReportFilter(database)
        self._continue_posted = False
        self._scheduler_calls = SchedulerCalls(bus, runtime)
        self._reconcile_workers = ReconcileWorkers(runtime, network, images, volumes)
        self._wake_queue = WakeQueue(database, self._scheduler_calls, self._reconcile_workers, self._buses)
        self._guest_calls = GuestCalls(database, self._buses)
        self._guest_descriptions = GuestDescriptions(database, self._buses, runtime)
        self._operator_calls = OperatorCalls(
            settings, runtime, database, self._buses, network, volumes, self._commit_from_thread
        )
        self._drain_runner = DrainRunner(database, settings, runtime)
        self._fences = FenceRunner(database, settings, runtime, fence_devices)
        inquiries = Inquiries(settings.recovery, database, bus, self._buses, runtime.now)
        self.recovery = RecoveryRunner(settings.recovery, database, runtime, self._fences, inquiries)
        self._recovery_reporter = RecoveryReporter(database, self.recovery, inquiries)
        self._retention = Retention(database, settings)
        self._usage_auditor = UsageAuditor(database, settings.notifications, runtime)
        self._port_refresh = PortRefresh(database, network, runtime, settings.port_refresh_interval)
        self._heartbeats = HeartbeatRecorder(database, settings, bus)
        self._cell_searches = Every(FIND_CELLS_SECONDS)
        self._removals = Every(REMOVE_HOSTS_SECONDS)
        bus.listen(topics.CONDUCTOR, runtime.post, self.answer)

    def close(self) -> None:
        self._buses.close()

    def tick(self) -> None:
        now = self._runtime.now()
        if self._cell_searches.due(now):
            self._buses.set_cells(self._database.read(load_transport_urls))
        self.recovery.tick(now)
        self._fences.tick(now)
        self._drain_runner.tick(now)
        self._wake_queue.sweep(now)
        # A full inbox may have dropped the _Continue message.
        self._continue_posted = False
        self.handle([])
        if self._removals.due(now):
            if node_ids := self._database.read(node_takeover.ready_nodes):
                self._commit_after(functools.partial(node_takeover.take_over, node_ids=node_ids))
            for host_id in self._database.read(removal.ready_for_removal):
                self._database.write(functools.partial(removal.finish_removal, host_id=host_id))
        self._retention.tick(now)
        self._usage_auditor.tick(now)
        self._port_refresh.tick(now)
        self._guest_descriptions.tick(now)
        self._heartbeats.tick(now)

    def handle(self, items: Sequence[object]) -> None:
        """Turn a batch of messages and task results into events, commit them, and send what follows.

        It runs on the conductor's one thread. Results of work in progress are handled at once, while servers that were
        only woken wait their turn in the wake queue. Nothing is sent before its transaction has committed.

        If a transaction fails, its events are tried one by one, and a server that still fails is postponed. Unreachable
        is raised if the database is down. The events are then lost, which is safe: each server stays due, and asks
        again.
        """
        self._continue_posted &= not of_type(_Continue, items)
        self.recovery.receive(items)
        events: list[Event] = [*of_type(ReconcileResult, items)]
        events += [change for page in of_type(PortsRead, items) for change in page.changed]
        for answer in of_type(SchedulerAnswered, items):
            events += self._scheduler_calls.answered(answer)
        for outbox in of_type(Outbox, items):
            self._send(outbox)
        self._heartbeats.add(of_type(messages.ServiceHeartbeat, items))
        for probe in of_type(messages.TopBusProbe, items):
            self._bus.cast(probe.reply_to, [Rejected(TOP_BUS_REFUSAL, probe.id)])
        try:
            events += self._report_filter.apply(self._listener.handle_messages(of_type(FromCell, items)))
            self._apply([*self._wake_queue.admit(of_type(Wake, items)), *events])
        finally:
            self._scheduler_calls.ask([])
            if not self._continue_posted and (self._listener.has_more or self._wake_queue.has_more):
                self._continue_posted = True
                self._runtime.post([_Continue()])
            self._fences.handle(items)
            self.recovery.catch_up()

    def answer(self, query: CallToConductor) -> ReplyFromConductor:
        if isinstance(query, messages.ReadGuest):
            return self._guest_calls.read(query)
        if isinstance(query, ShowRecovery):
            return self._recovery_reporter.answer(query)
        return query if isinstance(query, messages.Ping) else self._operator_calls.answer(query)

    def _apply(self, events: Sequence[Event]) -> None:
        for batch in chunks(events, EVENTS_PER_COMMIT):
            if failed := run_batch_or_each(batch, self._commit):
                self._postpone([event.server_id for event in failed])

    def _commit(self, events: Sequence[Event]) -> None:
        self._commit_after(lambda connection: events)

    def _commit_after(self, work: Work[Sequence[Event]]) -> None:
        self._send(self._write(work))

    def _commit_from_thread(self, work: Work[Sequence[Event]]) -> None:
        """Commit on the calling thread, and leave the sending to the conductor's main thread."""
        self._runtime.post([self._write(work)])

    def _write(self, work: Work[Sequence[Event]]) -> Outbox:
        def transaction(connection: sa.Connection) -> Outbox:
            if events := work(connection):
                return commit(connection, events, self._settings, self._runtime)
            return Outbox()

        return self._database.write(transaction)

    def _send(self, outbox: Outbox) -> None:
        for note in outbox.log_lines:
            LOG.warning("%s", note)
        for ended in outbox.ended:
            LOG.info("%s: Server %s: %s has ended: %s.", ended.request_id, ended.server_id, ended.kind, ended.result)
            self._count_ended(ended)
        orders: dict[tuple[str, str], list[messages.Order]] = defaultdict(list)
        for dispatch in outbox.orders:
            order = image_access.with_tickets(self._settings, dispatch.order, dispatch.host_id, self._runtime.now())
            orders[dispatch.cell, dispatch.host_id].append(order)
        for (cell, host_id), batch in orders.items():
            self._buses.cast(cell, topics.host_topic(host_id), batch)
        self._report_filter.expect_answers(outbox.orders)
        self._scheduler_calls.ask(outbox.host_requests)
        self._reconcile_workers.send(outbox.tasks)
        if outbox.wakes:
            self._runtime.post(outbox.wakes)

    def _postpone(self, server_ids: list[str]) -> None:
        """Keep servers that cannot be processed from filling every sweep."""
        now = self._runtime.now()
        self._database.write(lambda db: postpone_servers(db, server_ids, now, now + AFTER_ERROR_SECONDS))
