"""Helpers shared by the commands that use the API database."""

import contextlib
from collections.abc import Iterator, Sequence

import sqlalchemy as sa
from oslo_config import cfg

from wharfinger.common.bus import rabbit
from wharfinger.common.config import loading, options
from wharfinger.common.db.database import Database
from wharfinger.common.db.revisions import SCHEMAS
from wharfinger.common.errors import SetupError


@contextlib.contextmanager
def api_database(config_arguments: Sequence[str]) -> Iterator[tuple[cfg.ConfigOpts, Database]]:
    conf = loading.load("wharfinger-conductor", config_arguments, rabbit.register)
    if not loading.is_set(conf, options.API_DATABASE, "connection"):
        raise SetupError("Give a --config-file that sets [api_database] connection, such as the conductor's.")
    with contextlib.closing(Database.from_config(conf, options.API_DATABASE)) as database:
        try:
            yield conf, SCHEMAS[options.API_DATABASE].enforce(database)
        except sa.exc.DBAPIError as error:
            raise SetupError(f"The API database cannot be used: {error.orig}") from error


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
