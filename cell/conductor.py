"""The cell conductor: it records what its hosts report, absorbs their heartbeats, and passes up answers and changes."""

import logging
from collections.abc import Sequence

from oslo_config import cfg

from wharfinger.cell import records
from wharfinger.common import bus as topics
from wharfinger.common.actor import Every, Runtime, isolating, of_type
from wharfinger.common.bus import Bus, TopBusCheck
from wharfinger.common.db.database import Database, Work
from wharfinger.common.errors import SetupError
from wharfinger.common.messages import Compare, Echo, Held, Rejected, Report, SendSurvey, Survey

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
        self._longest_gap: float = max(conf.service_down_time / 2, conf.report_interval * 2)
        self._echoes = Every(conf.report_interval)
        # Nothing waits for a heartbeat or a report to be recorded, so a tick's worth share one transaction.
        self._news: list[records.HostNews] = []
        self._surveyed = False
        self._top_bus_check = TopBusCheck(bus, topics.CELL)
        bus.listen(topics.CELL, runtime.post)

    def tick(self) -> None:
        now = self._runtime.now()
        self._top_bus_check.tick(now)
        if self._echoes.due(now):
            self._bus.cast(topics.CELL, [Echo(now)])
        self._surveyed = False
        self._record_news(now)

    def handle(self, items: Sequence[object]) -> None:
        for rejection in of_type(Rejected, items):
            self._runtime.fail(rejection.reason)
        # Answers go up first and whole: this database is only a record, and no operation should wait on it.
        wiping = [report for report in of_type(Report, items) if report.wiping]
        if answers := [
            item for item in items if isinstance(item, Held) or (isinstance(item, Report) and not item.wiping)
        ]:
            self._bus.cast(topics.UPWARD, answers)
        for report in of_type(Report, items):
            state = report.outcome, report.power
            LOG.info(
                "%s: Server %s: host %s reports %s, %s.", report.request_id, report.server_id, report.host_id, *state
            )
        now = self._runtime.now()
        self._news += [item for item in items if isinstance(item, records.HostNews)]
        # A lone survey is recorded at once. When all hosts start together, the rest wait for the tick too.
        first_survey = not self._surveyed and bool(of_type(Survey, items))
        self._surveyed |= first_survey
        pressing = wiping or first_survey or any(isinstance(item, Echo | Compare) for item in items)
        if pressing or len(self._news) >= NEWS_PER_COMMIT:
            self._record_news(now)
        # These count only once the news of their nodes has arrived.
        if wiping:
            self._bus.cast(topics.UPWARD, wiping)
        if echoes := of_type(Echo, items):
            self._judge_silence(max(echo.sent_at for echo in echoes), now)
        if comparisons := of_type(Compare, items):
            self._commit(lambda connection: records.compare(connection, comparisons[-1], now))

    def _record_news(self, now: float) -> None:
        news, self._news = self._news, []
        isolating(news, lambda some: self._commit(lambda connection: records.record_news(connection, some, now)))

    def _judge_silence(self, sent_at: float, now: float) -> None:
        limits = {"down_time": self._down_time, "longest_gap": self._longest_gap}
        self._commit(lambda connection: records.judge_silence(connection, sent_at, now, **limits))

    def _commit(self, work: Work[records.Replies]) -> None:
        replies = self._database.write(work)
        if replies.upward:
            self._bus.cast(topics.UPWARD, replies.upward)
        for host_id in replies.hosts_to_survey:
            self._bus.cast(topics.host_topic(host_id), [SendSurvey()])
