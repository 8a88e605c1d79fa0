"""Opening a daemon's database, with metrics on its health. An incompatible schema stops the daemon."""

import contextlib
import logging
import threading
from collections.abc import Callable

from prometheus_client.core import Metric

from wharfinger.common.db.clock import SYNC_SECONDS, Clock
from wharfinger.common.db.database import Database
from wharfinger.common.db.revisions import SCHEMAS
from wharfinger.common.errors import Unreachable
from wharfinger.common.monitoring.collectors import Collector
from wharfinger.common.service.daemon import Process

LOG = logging.getLogger(__name__)

# A check inspects new connections, and calls its second argument with a reason to stop the daemon.
Check = Callable[[Database, Callable[[str], None]], object]


def open_database(process: Process, section: str, *checks: Check) -> Database:
    database = process.stack.enter_context(contextlib.closing(Database.from_config(process.conf, section)))
    for enforce in (SCHEMAS[section].enforce, *checks):
        enforce(database, process.fail)
    if process.dry_run:
        return database

    def ask() -> list[Metric]:
        database.read(lambda connection: connection.exec_driver_sql("SELECT 1").all())
        return []

    collector = Collector("database", process.conf.monitoring.survey_interval, ask)
    process.telemetry.collectors.append(collector)
    # Connect now, in the background. Otherwise an API would detect a wrong schema only at its first request.
    collector.refresh()
    meaning = "How far this machine's clock is ahead of the database's."
    clock = database.clock
    process.telemetry.gauge("wharfinger_clock_skew_seconds", meaning, lambda: clock.skew if clock else 0)
    if clock:
        stopped = threading.Event()
        process.stack.callback(stopped.set)
        threading.Thread(target=_keep_synced, args=(clock, stopped), name="clock", daemon=True).start()
    return database


def _keep_synced(clock: Clock, stopped: threading.Event) -> None:
    while not stopped.wait(SYNC_SECONDS):
        try:
            with contextlib.suppress(Unreachable):
                clock.set()
        except Exception:
            LOG.exception("The database's clock could not be read.")
