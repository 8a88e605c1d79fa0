"""The cell conductor: it records what its hosts report, absorbs their heartbeats, and passes up answers and changes."""

import logging
from collections.abc import Sequence

import msgspec
from oslo_config import cfg

from wharfinger.cell import records
from wharfinger.cell.liveness import Silence
from wharfinger.common.bus import interface as topics
from wharfinger.common.bus.interface import Bus, TopBusCheck
from wharfinger.common.concurrency.actor import Every, Runtime, isolating, of_type
from wharfinger.common.db.database import Database, Work
from wharfinger.common.errors import SetupError
from wharfinger.common.protocol.messages import (
    Compare,
    Held,
    HostSnapshot,
    Message,
    QueueProbe,
    Rejected,
    Report,
    SendHeartbeat,
    SendSnapshot,
)

LOG = logging.getLogger(__name__)

NEWS_PER_COMMIT = 500


class CellConductor:
    def __init__(self, conf: cfg.ConfigOpts, runtime: Runtime, bus: Bus, database: Database) -> None:
        if conf.service_down_time <= conf.report_interval:
            raise SetupError("[DEFAULT] service_down_time must be longer than report_interval.")
        self._runtime = runtime
        self._bus = bus
        self._database = database
        self._down_time: int = conf.service_down_time
        self._silence = Silence(conf.service_down_time, conf.report_interval)
        self._own_topic = bus.own_topic(topics.CELL)
        self._echoes = Every(conf.report_interval)
        # Nothing waits for a heartbeat or a report to be recorded, so a tick's worth share one transaction.
        self._news: list[records.HostNews] = []
        self._surveyed = False
        self._top_bus_check = TopBusCheck(bus, self._own_topic, runtime.new_id())
        bus.listen(topics.CELL, self._receive)

    def tick(self) -> None:
        now = self._runtime.now()
        self._top_bus_check.tick(now)
        if self._echoes.due(now):
            self._bus.cast(topics.CELL, [QueueProbe(now, self._own_topic)])
        self._surveyed = False
        self._record_news()

    def handle(self, items: Sequence[object]) -> None:
        for rejection in of_type(Rejected, items):
            if rejection.about == self._top_bus_check.id:
                self._runtime.fail(rejection.reason)
        wiping = [report for report in of_type(Report, items) if report.wiping]
        for report in of_type(Report, items):
            state = report.outcome, report.power
            LOG.info(
                "%s: Server %s: host %s reports %s, %s.", report.request_id, report.server_id, report.host_id, *state
            )
        now = self._runtime.now()
        news = [item for item in items if isinstance(item, records.HostNews)]
        self._silence.heard(item.host_id for item in news)
        self._news += news
        echoes = [echo for echo in of_type(QueueProbe, items) if echo.sender == self._own_topic]
        # A lone survey is recorded at once. When all hosts start together, the rest wait for the tick too.
        first_survey = not self._surveyed and bool(of_type(HostSnapshot, items))
        self._surveyed |= first_survey
        pressing = wiping or first_survey or echoes or of_type(Compare, items)
        if pressing or len(self._news) >= NEWS_PER_COMMIT:
            self._record_news()
        # These count only once the news of their nodes has arrived.
        if wiping:
            self._bus.cast(topics.UPWARD, wiping)
        if believed := [echo.sent_at for echo in echoes if self._silence.take_echo(echo.sent_at, now)]:
            self._judge_silence(believed[-1], now)
        if comparisons := of_type(Compare, items):
            self._commit(lambda connection: records.compare(connection, comparisons[-1], now))

    def _receive(self, items: list[Message]) -> None:
        """On the bus's thread, so that what only passes through never waits for the database."""
        if answers := [
            item for item in items if isinstance(item, Held) or (isinstance(item, Report) and not item.wiping)
        ]:
            self._bus.cast(topics.UPWARD, answers)
        for echo in of_type(QueueProbe, items):
            if echo.sender and echo.sender != self._own_topic and not echo.returned:
                self._bus.cast(echo.sender, [msgspec.structs.replace(echo, returned=True)])
        self._runtime.post(items)

    def _record_news(self) -> None:
        news, self._news = self._news, []
        # The time is taken inside the transaction, which a replica that hangs in it cannot commit.
        isolating(news, lambda some: self._commit(lambda db: records.record_news(db, some, self._runtime.now())))

    def _judge_silence(self, sent_at: float, now: float) -> None:
        unanswered = self._silence.unanswered()
        # After a hang, the heartbeats that came meanwhile would seem to lie in the future of `now`.
        clock = self._runtime.now
        replies = self._commit(lambda db: records.judge_silence(db, unanswered, sent_at, clock(), self._down_time))
        for host_id in self._silence.to_ask(replies.late_hosts, now):
            self._bus.cast(topics.host_topic(host_id), [SendHeartbeat(self._own_topic)])

    def _commit(self, work: Work[records.Replies]) -> records.Replies:
        replies = self._database.write(work)
        if replies.upward:
            self._bus.cast(topics.UPWARD, replies.upward)
        for host_id in replies.hosts_to_survey:
            self._bus.cast(topics.host_topic(host_id), [SendSnapshot()])
        return replies
