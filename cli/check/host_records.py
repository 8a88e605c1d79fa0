"""Checks that every host reports what the API database has recorded of it."""

import contextlib
from collections.abc import Iterator

import sqlalchemy as sa
from oslo_config import cfg

from wharfinger.apidb.hosts import differences
from wharfinger.cli.check.results import CheckResult, ok, warning
from wharfinger.common.config import options
from wharfinger.common.db.database import Database
from wharfinger.common.errors import Unreachable


def probe(conf: cfg.ConfigOpts) -> Iterator[CheckResult]:
    with contextlib.closing(Database.from_config(conf, options.API_DATABASE)) as database:
        try:
            problems = database.read(differences.load_impairing)
        except (Unreachable, sa.exc.DBAPIError):
            yield warning("They were not checked, because the database cannot be read.")
            return
    for name, problem in problems.items():
        yield warning(f"{name} is impaired. {problem}")
    if not problems:
        yield ok("No host reports an address, node, storage or connector that awaits your acceptance.")
