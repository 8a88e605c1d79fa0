"""A daemon's own database. The metrics say whether it answers, and a schema that does not suit stops the daemon."""

import contextlib

from prometheus_client.core import Metric

from wharfinger.common.daemon import Process
from wharfinger.common.db.database import Database
from wharfinger.common.db.revisions import SCHEMAS
from wharfinger.common.monitoring.surveys import Survey


def open_database(process: Process, section: str) -> Database:
    database = process.stack.enter_context(contextlib.closing(Database.from_config(process.conf, section)))
    SCHEMAS[section].enforce(database, process.fail)

    def ask() -> list[Metric]:
        database.read(lambda connection: connection.exec_driver_sql("SELECT 1").all())
        return []

    survey = Survey("database", process.conf.monitoring.survey_interval, ask)
    process.vitals.surveys.append(survey)
    # In the background. Without it, an API would meet a wrong schema only at its first request.
    survey.renew()
    return database
