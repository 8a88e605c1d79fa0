"""A daemon's own database, which says in the metrics whether it answers."""

import contextlib

from prometheus_client.core import Metric

from wharfinger.common.daemon import Process
from wharfinger.common.db.database import Database
from wharfinger.common.monitoring.surveys import Survey


def open_database(process: Process, section: str) -> Database:
    database = process.stack.enter_context(contextlib.closing(Database.from_config(process.conf, section)))

    def ask() -> list[Metric]:
        database.read(lambda connection: connection.exec_driver_sql("SELECT 1").all())
        return []

    process.vitals.surveys.append(Survey("database", process.conf.monitoring.survey_interval, ask))
    return database
