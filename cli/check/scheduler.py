"""Checks that the scheduler's plugins load, and finds aggregate metadata that no plugin or prefilter reads."""

import contextlib
from collections.abc import Iterator

from oslo_config import cfg

from wharfinger.cli.check import database
from wharfinger.cli.check.results import CheckResult, ok, warning
from wharfinger.common.config.options import API_DATABASE
from wharfinger.common.db.database import Database
from wharfinger.scheduler import plugin_loading
from wharfinger.scheduler.cache.prefilters import Prefilters, unread_keys


def probe(conf: cfg.ConfigOpts) -> Iterator[CheckResult]:
    filters, weighers = plugin_loading.load_filters(conf), plugin_loading.load_weighers(conf)
    yield ok(f"Loaded {len(filters)} filters and {len(weighers)} weighers.")
    if not database.is_usable(conf, "scheduler"):
        return
    with contextlib.closing(Database.from_config(conf, API_DATABASE)) as api_database:
        unread = api_database.read(lambda connection: unread_keys(connection, Prefilters.of(conf), filters, weighers))
    for name, keys in unread.items():
        yield warning(f"Nothing that is enabled reads these keys of the aggregate {name!r}: {', '.join(keys)}.")
