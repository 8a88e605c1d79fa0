"""Bringing a database's schema up to date with Alembic.

A migration that sets `additive = True` promises that the code before it still runs afterwards: it adds only tables,
indexes, and columns that are optional or have a server default. A step that changes rows must be safe to repeat. One
that changes an encrypted value finds the keys in the config's attribute `keys`.
"""

import contextlib
import importlib.resources
from collections.abc import Iterator
from typing import Any

import alembic.command
import alembic.config
import alembic.util
import pymysql
import sqlalchemy as sa
from alembic import context
from alembic.script import ScriptDirectory

from wharfinger.common.db import encryption, revisions
from wharfinger.common.db.database import Database
from wharfinger.common.errors import SetupError

# The table, column, index or constraint exists already, or has been dropped already.
MYSQL_ALREADY_DONE = frozenset({1050, 1051, 1060, 1061, 1091, 1826, 3822})


def upgrade(database: Database, migrations: str) -> None:
    """Apply the revisions in the package `migrations` that the database lacks."""

    def run(connection: sa.Connection) -> None:
        config = alembic_config(connection, migrations)
        config.attributes["keys"] = encryption.keys_of(connection.dialect)
        # Mark first, so that a daemon that connects during the upgrade never finds an unmarked revision.
        _mark_compatible(connection, ScriptDirectory.from_config(config))
        alembic.command.upgrade(config, "head")

    try:
        with _resuming(database.engine):
            database.write(run, idle_seconds=3600)
    except alembic.util.CommandError as error:
        raise SetupError(f"This database belongs to another role or a later release: {error}") from error


def _mark_compatible(connection: sa.Connection, scripts: ScriptDirectory) -> None:
    pairs: set[tuple[str, str]] = set()
    earlier: list[str] = []
    for script in reversed(list(scripts.walk_revisions())):
        if not getattr(script.module, "additive", False):
            earlier.clear()
        pairs.update((script.revision, revision) for revision in earlier)
        earlier.append(script.revision)
    revisions.metadata.create_all(connection)
    for pair in sorted(pairs - set(map(tuple, connection.execute(revisions.compatibility.select())))):
        connection.execute(revisions.compatibility.insert().values(pair))


@contextlib.contextmanager
def _resuming(engine: sa.Engine) -> Iterator[None]:
    """Skip DDL that is already applied.

    MariaDB commits each DDL statement separately, so an interrupted upgrade leaves some of them done.
    """

    def execute(cursor: Any, statement: str, parameters: Any, execution: Any) -> bool:
        if not execution.isddl:
            return False
        try:
            cursor.execute(statement, parameters)
        except pymysql.MySQLError as error:
            if error.args[0] not in MYSQL_ALREADY_DONE:
                raise
        return True

    sa.event.listen(engine, "do_execute", execute)
    try:
        yield
    finally:
        sa.event.remove(engine, "do_execute", execute)


def alembic_config(connection: sa.Connection, migrations: str) -> alembic.config.Config:
    config = alembic.config.Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(importlib.resources.files(migrations)).replace("%", "%%"))
    return config


def run_environment() -> None:
    """The body of each database's `env.py`."""
    context.configure(connection=context.config.attributes["connection"])
    context.run_migrations()
