"""Checks that the daemon's keys can decrypt every value in the API database."""

import contextlib
from collections.abc import Iterator

from oslo_config import cfg

from wharfinger.apidb import key_rotation
from wharfinger.cli.check.results import CheckResult, failed, ok, warning
from wharfinger.common.config import options
from wharfinger.common.db import encryption
from wharfinger.common.db.database import Database


def probe(conf: cfg.ConfigOpts) -> Iterator[CheckResult]:
    with contextlib.closing(Database.from_config(conf, options.API_DATABASE)) as database:
        counts = database.snapshot(key_rotation.count_by_key)
        first, *others = encryption.keys_of(database.engine.dialect).ids
    yield ok(f"The first key, {first}, has encrypted {counts.pop(first, 0)} value(s).")
    for key_id in others:
        if count := counts.pop(key_id, 0):
            yield warning(f"The key {key_id} is still needed for {count} value(s). `wharfinger db sync` changes them.")
        else:
            yield ok(f"No value needs the key {key_id}.")
    if count := counts.pop(None, 0):
        yield failed(f"{count} secret value(s) are stored in the clear: run `wharfinger db sync`.")
    for unknown, count in counts.items():
        yield failed(f"{encryption.OPTION} lacks the key {unknown}, which has encrypted {count} value(s).")
