"""Proposes hosts for servers. It writes nothing: the transaction that claims decides."""

import logging
import threading
from collections.abc import Callable

from oslo_config import cfg

from wharfinger.common.db.database import Database
from wharfinger.common.errors import Unreachable
from wharfinger.common.logs import Outage
from wharfinger.common.protocol.directions import CallToScheduler, ReplyFromScheduler
from wharfinger.common.protocol.messages import DryRun, Explain, Failure, Ping, Place, Proposals
from wharfinger.scheduler import plugin_loading
from wharfinger.scheduler.cache.host_cache import HostCache
from wharfinger.scheduler.cache.prefilters import Prefilters
from wharfinger.scheduler.select.batch import Batch
from wharfinger.scheduler.select.dry_run import DryRunBatch

LOG = logging.getLogger(__name__)


class Scheduler:
    def __init__(self, conf: cfg.ConfigOpts, database: Database, now: Callable[[], float]) -> None:
        plugin_loading.register(conf)
        self._filters = plugin_loading.load_filters(conf)
        self._weighers = plugin_loading.load_weighers(conf)
        self._cache = HostCache(database, conf.service_down_time, conf.default_availability_zone, Prefilters.of(conf))
        self._now = now
        self._lock = threading.Lock()
        self._outage = Outage(LOG, "The scheduler")

    def answer(self, message: CallToScheduler) -> ReplyFromScheduler:
        """Place is answered with Proposals, or with Failure while the database is unreachable."""
        if isinstance(message, Ping):
            return Ping()
        with self._lock:
            try:
                reply = self._schedule(message)
            except Unreachable as error:
                self._outage.failed(error)
                return Failure(str(error))
            self._outage.ended()
            return reply

    def _schedule(self, message: Place | DryRun | Explain) -> ReplyFromScheduler:
        parts = self._cache, self._filters, self._weighers
        if not isinstance(message, Explain):
            batch = (Batch if isinstance(message, Place) else DryRunBatch)(*parts, message.requests, self._now())
            return Proposals(tuple(map(batch.propose, message.requests)))
        try:
            return DryRunBatch(*parts, [message.request], self._now()).explain(message.request, message.count)
        except plugin_loading.PluginFailed as failure:
            return Failure(f"The scheduler plugin {failure.name} failed: {failure.__cause__!r}")
