"""The cell conductor: records its hosts' reports and heartbeats, and forwards replies and changes to the conductor."""

import logging
from collections.abc import Sequence

import msgspec
from oslo_config import cfg

from wharfinger.cell import records
from wharfinger.cell.host_keys import KeyRing
from wharfinger.cell.liveness import LivenessTracker
from wharfinger.common.bus import interface as topics
from wharfinger.common.bus.interface import Bus, TopBusCheck
from wharfinger.common.concurrency.actor import Every, Runtime, of_type, run_batch_or_each
from wharfinger.common.db.database import Database, Work
from wharfinger.common.errors import SetupError
from wharfinger.common.protocol.directions import FromHosts
from wharfinger.common.protocol.host_limits import limited
from wharfinger.common.protocol.messages import (
    CompareHosts,
    HeldClaims,
    HostKeys,
    HostSnapshot,
    QueueProbe,
    Rejected,
    Reply,
    Report,
    SendHeartbeat,
    SendKeys,
    SendSnapshot,
    Signed,
)

LOG = logging.getLogger(__name__)

MESSAGES_PER_COMMIT = 500


class CellConductor:
    def __init__(self, conf: cfg.ConfigOpts, runtime: Runtime, bus: Bus, database: Database) -> None:
        if conf.service_down_time <= conf.report_interval:
            raise SetupError("[DEFAULT] service_down_time must be longer than report_interval.")
        self._runtime = runtime
        self._bus = bus
        self._database = database
        self._down_time: int = conf.service_down_time
        self._liveness = LivenessTracker(conf.service_down_time, conf.report_interval)
        self._own_topic, self._own_reports = bus.own_topic(topics.CELL), bus.own_topic(topics.REPORTS)
        self._keys = KeyRing(runtime.now)
        self._probe_token = runtime.new_id()
        self._probe_timer = Every(conf.report_interval)
        # Nothing waits for a heartbeat or a report to be recorded, so those of one tick share a transaction.
        self._pending: list[records.HostMessage] = []
        self._snapshot_recorded = False
        self._top_bus_check = TopBusCheck(bus, self._own_topic, runtime.new_id())
        bus.listen(topics.CELL, runtime.post)

    def tick(self) -> None:
        now = self._runtime.now()
        self._top_bus_check.tick(now)
        if probe_due := self._keys.digest is not None and self._probe_timer.due(now):
            self._bus.cast(topics.REPORTS, [QueueProbe(now, self._own_reports, self._probe_token)])
        if probe_due or self._keys.digest is None or self._keys.may_be_outdated:
            self._keys.may_be_outdated = False
            self._bus.cast(topics.UPWARD, [SendKeys(reply_to=self._own_topic, digest=self._keys.digest)])
        self._snapshot_recorded = False
        self._record_pending()

    def handle(self, items: Sequence[object]) -> None:
        for rejection in of_type(Rejected, items):
            if rejection.about == self._top_bus_check.id:
                self._runtime.fail(rejection.reason)
        for update in of_type(HostKeys, items):
            is_first = self._keys.digest is None
            self._keys.replace(update.keys)
            # Until now, the hosts' messages were left for other replicas, and no host could be found silent.
            if is_first:
                self._bus.listen(topics.REPORTS, self._receive)
        wiping = [report for report in of_type(Report, items) if report.wiping]
        for report in of_type(Report, items):
            state = report.outcome, report.power
            LOG.info(
                "%s: Server %s: host %s reports %s, %s.", report.request_id, report.server_id, report.host_id, *state
            )
        now = self._runtime.now()
        received = [item for item in items if isinstance(item, records.HostMessage)]
        self._liveness.record_heard(item.host_id for item in received)
        self._pending += received
        probes = [probe for probe in of_type(QueueProbe, items) if probe.token == self._probe_token]
        # The first snapshot in a tick is recorded at once. When all hosts start together, the rest wait for the tick.
        first_snapshot = not self._snapshot_recorded and bool(of_type(HostSnapshot, items))
        self._snapshot_recorded |= first_snapshot
        urgent = wiping or first_snapshot or probes or of_type(CompareHosts, items)
        if urgent or len(self._pending) >= MESSAGES_PER_COMMIT:
            self._record_pending()
        # The conductor must receive the new state of the nodes before it receives these reports.
        if wiping:
            self._bus.cast(topics.UPWARD, wiping)
        if accepted := [probe.sent_at for probe in probes if self._liveness.record_probe(probe.sent_at, now)]:
            self._check_liveness(accepted[-1], now)
        if comparisons := of_type(CompareHosts, items):
            self._commit(lambda connection: records.compare(connection, comparisons[-1], now))

    def _receive(self, received: list[FromHosts]) -> None:
        """Runs on the bus's thread, so that messages that are only forwarded never wait for the database."""
        items = [limited(item) for signed in of_type(Signed, received) for item in self._keys.verified(signed)]
        if answers := [
            item for item in items if isinstance(item, HeldClaims) or (isinstance(item, Report) and not item.wiping)
        ]:
            self._bus.cast(topics.UPWARD, answers)
        for reply in of_type(Reply, items):
            self._bus.cast(reply.reply_to, [reply])
        for probe in (probes := of_type(QueueProbe, received)):
            if probe.sender != self._own_reports and not probe.returned:
                self._bus.cast(probe.sender, [msgspec.structs.replace(probe, returned=True)])
        self._runtime.post([*items, *probes])

    def _record_pending(self) -> None:
        received, self._pending = self._pending, []
        # Read the time inside the transaction: a replica that hangs there cannot commit the outdated time.
        run_batch_or_each(
            received, lambda some: self._commit(lambda db: records.record_messages(db, some, self._runtime.now()))
        )

    def _check_liveness(self, sent_at: float, now: float) -> None:
        unanswered = self._liveness.unanswered()
        # Read the clock again. After a hang, heartbeats that arrived during it would be later than `now`.
        clock = self._runtime.now
        replies = self._commit(
            lambda db: records.mark_silent_hosts_down(db, unanswered, sent_at, clock(), self._down_time)
        )
        for host_id in self._liveness.hosts_to_ask(replies.late_hosts, now):
            self._bus.cast(topics.host_topic(host_id), [SendHeartbeat(self._own_reports)])

    def _commit(self, work: Work[records.Replies]) -> records.Replies:
        replies = self._database.write(work)
        if replies.upward:
            self._bus.cast(topics.UPWARD, replies.upward)
        for host_id in replies.hosts_to_snapshot:
            self._bus.cast(topics.host_topic(host_id), [SendSnapshot()])
        return replies
