"""Running the usage audit, one page of servers at a time, so that operations are never delayed."""

import functools

import sqlalchemy as sa

from wharfinger.apidb.notifications import outbox, usage_audit
from wharfinger.apidb.notifications.notifier import NotificationSettings, Notifier, no_request
from wharfinger.apidb.records.operation import Notification
from wharfinger.common.concurrency.actor import Runtime, isolated
from wharfinger.common.db.database import Database


class UsageAuditor:
    def __init__(self, database: Database, settings: NotificationSettings, runtime: Runtime) -> None:
        self._database, self._settings, self._runtime = database, settings, runtime
        # When the period that is audited next ends, as last read.
        self._due_at = 0.0

    def tick(self, now: float) -> None:
        if not self._settings.audits_usage or now < self._due_at:
            return
        position = functools.partial(usage_audit.load_position, schedule=self._settings.schedule, now=now)
        self._due_at = self._database.read(position).period.ending
        if now >= self._due_at:
            with isolated("The usage audit"):
                self._database.write(self._audit_page)

    def _audit_page(self, connection: sa.Connection) -> None:
        created: list[Notification] = []
        notifier = Notifier(self._settings, no_request(self._runtime.now()), self._runtime.new_id, created.append)
        usage_audit.audit_page(connection, notifier)
        outbox.NOTIFICATIONS.insert(connection, created)
