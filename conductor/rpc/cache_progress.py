"""The notifications about an aggregate's hosts caching images."""

import logging
import threading
from collections.abc import Callable, Sequence

import sqlalchemy as sa

from wharfinger.apidb.hosts.aggregates import AGGREGATES
from wharfinger.apidb.notifications import outbox, resources
from wharfinger.apidb.notifications.notifier import NotificationSettings
from wharfinger.apidb.records.server import Request
from wharfinger.common.db.database import Database
from wharfinger.common.errors import Unreachable
from wharfinger.common.protocol.host_calls import Precache

LOG = logging.getLogger(__name__)


class CacheProgress:
    """The progress of one request, which any thread may report."""

    def __init__(
        self,
        database: Database,
        settings: NotificationSettings,
        now: Callable[[], float],
        request: Precache,
        hosts: int,
    ) -> None:
        self._database, self._settings, self._now, self._request = database, settings, now, request
        self._finished, self._total = 0, hosts
        self._lock = threading.Lock()

    def started(self) -> None:
        self._notify(None, [])

    def host_finished(self, host: str, failed: Sequence[str]) -> None:
        with self._lock:
            self._finished += 1
            self._notify(host, failed)

    def _notify(self, host: str | None, failed: Sequence[str]) -> None:
        def write(connection: sa.Connection) -> None:
            request = Request(id=self._request.request_id, user_id=None, project_id=None, now=self._now())
            notifier = outbox.notifier(connection, self._settings, request)
            cached = [image.id for image in self._request.images if image.id not in failed]
            for aggregate in AGGREGATES.having(connection, "uuid", [self._request.aggregate_uuid]):
                if host:
                    resources.images_cached(notifier, aggregate, host, cached, failed, self._finished, self._total)
                else:
                    resources.aggregate(connection, notifier, "cache_images.start", aggregate)
                if self._finished == self._total:
                    resources.aggregate(connection, notifier, "cache_images.end", aggregate)

        if self._settings.versioned:
            try:
                self._database.write(write)
            except Unreachable as error:
                LOG.warning("%s: A notification about caching images is lost: %s", self._request.request_id, error)
