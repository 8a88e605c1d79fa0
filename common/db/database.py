"""Transactions that retry, on MariaDB, MySQL and SQLite.

Writers run at READ COMMITTED and guard what they rely on by writing it, which holds on Galera too. So a statement
that follows a guard sees all that the guard's previous holder committed.
"""

import contextlib
import random
import sqlite3
import ssl
import threading
import time
import weakref
import zlib
from collections.abc import Callable
from typing import Any, TypeVar

import sqlalchemy as sa
from oslo_config import cfg

from wharfinger.common.errors import SetupError, Unreachable

T = TypeVar("T")
Work = Callable[[sa.Connection], T]

ATTEMPTS = 12
# Record changed since last read, lock wait timeout, deadlock (Galera's certification failures too).
MYSQL_CONFLICTS = frozenset({1020, 1205, 1213})
MYSQL_NO_SUCH_TABLE = 1146
# The access, shutdown, read-only, full-disk and not-synced errors, and all of the client's own.
MYSQL_OUTAGES = frozenset({1021, 1040, 1044, 1045, 1047, 1049, 1053, 1114, 1142, 1290, 1927, *range(2000, 3000)})
SQLITE_OUTAGES = frozenset(
    {sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY}
)
TLS_PARAMETERS = {f"ssl_{name}" for name in ("ca", "capath", "cert", "key", "cipher", "check_hostname", "disabled")}

# SQLite makes a second writer sleep and poll. Those of one process queue here instead.
_sqlite_writers: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


class Conflict(Exception):
    """Raised inside a transaction that lost a race, to have the whole of it tried again."""


class Database:
    """Connects on first use. `work` may run more than once, so it must change nothing outside the database."""

    def __init__(self, url: str, *, pool_size: int = 5, overflow: int = 50, recycle: int = 3600) -> None:
        parsed = _parse(url)
        self._sqlite = parsed.get_backend_name() == "sqlite"
        self._turn: contextlib.AbstractContextManager[Any] = contextlib.nullcontext()
        settings: dict[str, Any] = {"pool_size": pool_size, "max_overflow": overflow, "pool_recycle": recycle}
        if self._sqlite:
            self._turn = _sqlite_writers.setdefault(parsed.database or "", threading.RLock())
            settings = settings if parsed.database else {"poolclass": sa.StaticPool}
            settings["connect_args"] = {"timeout": 10, "check_same_thread": False}
        else:
            _check_tls(parsed)
            settings["connect_args"] = {
                "connect_timeout": 5,
                "read_timeout": 120,
                "write_timeout": 120,
                "init_command": "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
            }
        # Transactions are begun and ended by hand, so that a plain read costs one round trip.
        self.engine = sa.create_engine(
            parsed, isolation_level="AUTOCOMMIT", skip_autocommit_rollback=True, hide_parameters=True, **settings
        )
        if self._sqlite:
            sa.event.listen(self.engine, "connect", _prepare_sqlite)

    @classmethod
    def from_config(cls, conf: cfg.ConfigOpts, section: str) -> "Database":
        group = conf[section]
        try:
            return cls(
                group.connection or "",
                pool_size=group.max_pool_size,
                overflow=group.max_overflow,
                recycle=group.connection_recycle_time,
            )
        except SetupError as error:
            raise SetupError(f"[{section}] connection: {error}") from None

    def read(self, work: Work[T]) -> T:
        """Each statement sees the latest commit."""
        return self._run(work, ())

    def snapshot(self, work: Work[T]) -> T:
        """All statements see the same commit."""
        mysql = ("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "START TRANSACTION READ ONLY")
        return self._run(work, ("BEGIN",) if self._sqlite else mysql)

    def write(self, work: Work[T]) -> T:
        """One transaction. After Unreachable, it may or may not have been committed."""
        with self._turn:
            return self._run(work, ("BEGIN IMMEDIATE",) if self._sqlite else ("BEGIN",))

    def close(self) -> None:
        self.engine.dispose()

    def _run(self, work: Work[T], begin: tuple[str, ...]) -> T:
        for attempt in range(ATTEMPTS):
            committing = False
            try:
                with self.engine.connect() as connection:
                    for statement in begin:
                        connection.exec_driver_sql(statement)
                    try:
                        result = work(connection)
                        if begin:
                            committing = True
                            connection.exec_driver_sql("COMMIT")
                        return result
                    except BaseException:
                        if begin:
                            _roll_back(connection)
                        raise
            except Conflict:
                pass
            except sa.exc.TimeoutError as error:
                raise Unreachable("All connections to the database are busy.") from error
            except sa.exc.DBAPIError as error:
                # A pooled connection may have died long ago, with a database that is back by now.
                stale = error.connection_invalidated and not committing and attempt == 0
                if not (stale or _is_conflict(error)):
                    _raise_if_outage(error)
                    raise
            time.sleep(random.uniform(0, min(0.002 * 2**attempt, 0.25)))
        raise Unreachable(f"A transaction met a conflict {ATTEMPTS} times in a row.")


def _parse(url: str) -> sa.URL:
    with contextlib.suppress(sa.exc.ArgumentError, ValueError):
        parsed = sa.make_url(url)
        if parsed.drivername == "sqlite":
            return parsed
        # With an unescaped @ in the password, the rest of it would be taken for the host, and logged.
        if parsed.drivername in ("mysql", "mysql+pymysql", "mariadb+pymysql") and "@" not in (parsed.host or ""):
            return parsed.set(drivername="mysql+pymysql").update_query_dict({"charset": "utf8mb4"})
    raise SetupError("expected mysql+pymysql://USER:PASSWORD@HOST/NAME (URL-encoded) or sqlite:///PATH.")


def _check_tls(url: sa.URL) -> None:
    """The driver would meet these mistakes only on connecting, or would quietly verify nothing."""
    given = {name: str(value) for name, value in url.query.items() if name.startswith("ssl")}
    if unknown := given.keys() - TLS_PARAMETERS:
        raise SetupError(f"{min(unknown)} is not known. For TLS, add ?ssl_ca=FILE, which verifies the server.")
    if given.keys() - {"ssl_disabled"}:
        if not given.keys() & {"ssl_ca", "ssl_capath"}:
            raise SetupError("TLS needs ssl_ca=FILE, to verify the server by.")
        try:
            context = ssl.create_default_context(cafile=given.get("ssl_ca"), capath=given.get("ssl_capath"))
            if "ssl_cert" in given:
                context.load_cert_chain(given["ssl_cert"], given.get("ssl_key"), password="")
        except OSError as error:
            raise SetupError(f"ssl_ca, ssl_cert or ssl_key cannot be read: {error.strerror}.") from error


def _prepare_sqlite(connection: sqlite3.Connection, record: object) -> None:
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")
    connection.create_function("crc32", 1, lambda text: zlib.crc32(text.encode()), deterministic=True)


def _roll_back(connection: sa.Connection) -> None:
    if connection.invalidated:
        return
    try:
        connection.exec_driver_sql("ROLLBACK")
    except sa.exc.DBAPIError:
        connection.invalidate()


def _code(error: sa.exc.DBAPIError) -> object:
    if isinstance(error.orig, sqlite3.Error):
        return getattr(error.orig, "sqlite_errorcode", 0) & 0xFF
    return error.orig.args[0] if error.orig and error.orig.args else None


def _is_conflict(error: sa.exc.DBAPIError) -> bool:
    return _code(error) in MYSQL_CONFLICTS | {sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED}


def _raise_if_outage(error: sa.exc.DBAPIError) -> None:
    if _code(error) == MYSQL_NO_SUCH_TABLE or str(error.orig).startswith("no such table"):
        raise Unreachable("The database lacks its tables: run `wharfinger db sync`.") from error
    if error.connection_invalidated or _code(error) in MYSQL_OUTAGES | SQLITE_OUTAGES:
        raise Unreachable(f"The database cannot be used: {error.orig}") from error
