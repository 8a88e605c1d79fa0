"""Checks that every host has credentials, and uses them."""

import contextlib
from collections.abc import Iterator

import sqlalchemy as sa
from oslo_config import cfg

from wharfinger.apidb.hosts import enrolments
from wharfinger.apidb.hosts.services import load_services
from wharfinger.cli.check.results import CheckResult, ok, warning
from wharfinger.common.config import options
from wharfinger.common.db.database import Database
from wharfinger.common.errors import Unreachable


def probe(conf: cfg.ConfigOpts) -> Iterator[CheckResult]:
    # The check of the database says why it cannot be read.
    with (
        contextlib.closing(Database.from_config(conf, options.API_DATABASE)) as database,
        contextlib.suppress(Unreachable, sa.exc.DBAPIError),
    ):
        yield from database.snapshot(_results)


def _results(connection: sa.Connection) -> list[CheckResult]:
    names = {service.id: service.name for service in load_services(connection)}
    with_key = {item.host_id for item in enrolments.load(connection) if item.public_key}
    waiting = names.keys() - enrolments.connected(connection, names)
    problems = {
        "Not enrolled, and so not heard": waiting - with_key,
        "Enrolled, but not yet running with the new credentials": waiting & with_key,
    }
    found = [warning(f"{text}: {', '.join(sorted(names[i] for i in ids))}.") for text, ids in problems.items() if ids]
    return found or [ok(f"All {len(names)} host(s) are enrolled.")]
