"""Deleting old records, one small batch of each kind at a time, so that operations are never delayed."""

import functools
import logging

from wharfinger.apidb import retention
from wharfinger.common.concurrency.actor import Every
from wharfinger.common.db.database import Database
from wharfinger.conductor.engine.settings import Settings

LOG = logging.getLogger(__name__)

CHECK_SECONDS = 60.0


class Retention:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        ages = (
            (retention.SERVERS, settings.keep_deleted_servers),
            (retention.ACTIONS, settings.keep_actions),
            (retention.DRAINS, settings.keep_drains),
            (retention.FENCES, settings.keep_fences),
            (retention.USAGE, settings.keep_usage),
        )
        self._ages = [(history, age) for history, age in ages if age]
        self._check_timer = Every(min([CHECK_SECONDS, *(age for _, age in self._ages)]))
        self._behind = False

    def tick(self, now: float) -> None:
        if not (self._check_timer.due(now) or self._behind):
            return
        self._behind = False
        if self._database.read(retention.has_obsolete_inconsistencies):
            self._database.write(retention.remove_obsolete_inconsistencies)
        for history, age in self._ages:
            if ids := self._database.read(functools.partial(history.find, before=now - age)):
                count = self._database.write(functools.partial(history.remove, ids=ids, before=now - age))
                LOG.debug("Removed %d old rows of %s.", count, history.table.name)
                self._behind |= len(ids) == retention.BATCH
