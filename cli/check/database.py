"""Checks that a database answers, has this release's schema, and grants the privileges that the daemon needs."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy as sa
from oslo_config import cfg

from wharfinger.cli.check import privileges
from wharfinger.cli.check.results import CheckResult, Severity, failed, ok, warning
from wharfinger.common.config import options
from wharfinger.common.db.clock import SKEW_WARNING_SECONDS, Clock, read_server_time
from wharfinger.common.db.database import Database
from wharfinger.common.db.revisions import SCHEMAS, IncompatibleSchema
from wharfinger.common.errors import Unreachable


def probe(conf: cfg.ConfigOpts, section: str, kind: str, workers: int = 1) -> Iterator[CheckResult]:
    with contextlib.closing(Database.from_config(conf, section)) as database:
        url = database.engine.url
        if url.get_backend_name() != "sqlite":
            yield from database.read(lambda connection: list(_server(connection, url)))
            each = conf[section].max_pool_size + conf[section].max_overflow
            yield database.read(lambda connection: _connections(connection, workers, each))
        elif not Path(url.database or "").is_file():
            # Connecting would create the file.
            raise Unreachable(f"There is no file {url.database}: run `wharfinger db sync`.")
        yield (schema := database.read(lambda connection: _schema(connection, section)))
        if schema.severity is Severity.OK:
            yield from privileges.probe(database, kind)


def _server(connection: sa.Connection, url: sa.URL) -> Iterator[CheckResult]:
    version = connection.exec_driver_sql("SELECT VERSION()").scalar_one()
    clock = Clock(lambda: read_server_time(connection))
    clock.set()
    encrypted = connection.exec_driver_sql("SHOW SESSION STATUS LIKE 'Ssl_cipher'").one()[1]
    verified = url.query.keys() & {"ssl_ca", "ssl_capath"}
    channel = "without TLS" if not encrypted else "over TLS" if verified else "over TLS that is not verified"
    yield ok(f"Logged in to {url.database} on {url.host or 'localhost'} ({version}), {channel}.")
    if (skew := abs(clock.skew)) > SKEW_WARNING_SECONDS:
        yield warning(f"Its clock and this machine's are {skew:.0f} s apart. Daemons use the database's.")


def _connections(connection: sa.Connection, workers: int, each: int) -> CheckResult:
    """Check the connection limit.

    Other daemons' pools are not known here, so use the server's counts of open and refused connections.
    """
    limit, account_limit = connection.exec_driver_sql("SELECT @@max_connections, @@max_user_connections").one()
    names = "'Threads_connected', 'Connection_errors_max_connections'"
    rows = connection.exec_driver_sql(f"SHOW GLOBAL STATUS WHERE Variable_name IN ({names})")
    status = {name: int(value) for name, value in rows}
    others, refused = status["Threads_connected"] - 1, status.get("Connection_errors_max_connections", 0)
    needed = workers * each
    facts = f"This daemon may open {needed} connections, {each} for each worker. The server allows {limit}"
    advice = "Raise its max_connections, or lower max_pool_size and max_overflow."
    if needed > limit:
        return failed(f"{facts}. {advice}")
    if 0 < account_limit < needed:
        return failed(f"{facts}, but its max_user_connections only {account_limit} for this account.")
    if needed + others > limit:
        return warning(f"{facts}, and {others} are open. {advice}")
    if refused:
        return warning(f"{facts}, and has refused {refused} for that reason since it started. {advice}")
    return ok(f"{facts}, and {others} are open.")


def _schema(connection: sa.Connection, section: str) -> CheckResult:
    schema = SCHEMAS[section]
    if not sa.inspect(connection).has_table("alembic_version"):
        return failed(f"The {schema.name} has no tables: run `wharfinger db sync`.")
    try:
        schema.check(connection.connection.cursor())
    except IncompatibleSchema as error:
        return failed(str(error))
    return ok(f"The {schema.name} is up to date.")


def is_usable(conf: cfg.ConfigOpts, kind: str) -> bool:
    """Whether the API database is usable. If not, the database probe has already reported why."""
    with contextlib.suppress(Unreachable):
        return all(result.severity is not Severity.FAILED for result in probe(conf, options.API_DATABASE, kind))
    return False
