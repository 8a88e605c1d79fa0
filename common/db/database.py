"""Transactions that retry, on MariaDB, MySQL and SQLite.

Writers run at READ COMMITTED, and lock a row that they rely on by writing to it, which also works on Galera. A
statement that follows such a write sees everything that the lock's previous holder committed. The server ends the
transaction of a hung process, so its locks are released within a few seconds.
"""

import contextlib
import logging
import math
import random
import sqlite3
import ssl
import threading
import time
import weakref
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import sqlalchemy as sa
from oslo_config import cfg

from wharfinger.common import sizes
from wharfinger.common.concurrency.fair_pool import Busy, FairPool, current_owner, working_for
from wharfinger.common.db import encryption, sessions
from wharfinger.common.db.clock import Clock, read_server_time
from wharfinger.common.db.rows import text_size
from wharfinger.common.errors import SetupError, Unreachable
from wharfinger.common.monitoring.progress import waiting_for_service

LOG = logging.getLogger(__name__)
T = TypeVar("T")
Work = Callable[[sa.Connection], T]

ATTEMPTS = 12
# As long as SQLAlchemy waits for a connection.
SHARE_SECONDS = 30
RECONNECTIONS = 3
# Enough retries to use up the pool's connections to a bad node, and then for a load balancer to choose another node.
WRONG_SERVERS = 8
# How long a transaction may be idle between two statements. A snapshot locks no rows, so its limit is longer.
WRITE_IDLE_SECONDS = 1
SNAPSHOT_IDLE_SECONDS = 60
# An overloaded process would hit the idle limit and run each transaction twice, which adds to its load. So after one
# such retry, all its transactions get a longer limit for a while.
BUSY_SECONDS = 60
BUSY_IDLE_SECONDS = 5
# How long the server may take for one statement before it is considered dead.
STATEMENT_SECONDS = 120
# An attempt that took longer than this is not retried: the process has probably hung, and the request is out of date.
STALE_SECONDS = 20
# Record changed since last read, lock wait timeout, deadlock (Galera's certification failures too).
MYSQL_CONFLICTS = frozenset({1020, 1205, 1213})
MYSQL_NO_SUCH_TABLE = 1146
MYSQL_PACKET_TOO_LARGE = 1153
# This server is unusable, but a new connection may reach another: not synced, shutting down, read-only (two codes).
MYSQL_WRONG_SERVER = frozenset({1047, 1053, 1290, 1836})
MYSQL_OUTAGES = frozenset(
    {
        *(1044, 1045, 1049, 1129, 1142, 1143),  # access
        *(1021, 1030, 1037, 1038, 1040, 1041, 1114, 1203, 1226),  # out of disk, memory or connections
        *(1028, 1317, 1927, 1969, 3024),  # killed, by an operator or for taking too long
        *(1152, 1158, 1159, 1160, 1161, 1180, 1184, 4031),  # the connection or the cluster broke
        *range(2000, 3000),  # the client's own
    }
)
SQLITE_OUTAGES = frozenset(
    {sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY}
)
TLS_PARAMETERS = {f"ssl_{name}" for name in ("ca", "capath", "cert", "key", "cipher", "check_hostname", "disabled")}

# SQLite makes a second writer sleep and poll, so writers in one process wait on these locks instead.
_sqlite_writers: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


class Conflict(Exception):
    """Raised inside a transaction that lost a race, so that the whole transaction is retried."""


class TooLarge(Exception):
    """The database works, but one of the rows is too large for it."""


class Database:
    """Connects on first use. `work` may run more than once, so it must change nothing outside the database.

    With `long_statements` there is no statement timeout, which altering a large table requires.
    """

    def __init__(
        self,
        url: str,
        *,
        pool_size: int = 5,
        overflow: int = 50,
        recycle: int = 3600,
        keys: Sequence[str] = (),
        long_statements: bool = False,
    ) -> None:
        parsed = _parse(url)
        self._sqlite = parsed.get_backend_name() == "sqlite"
        self._busy_until = 0.0
        self._writer_lock: contextlib.AbstractContextManager[Any] = contextlib.nullcontext()
        self._shares = FairPool(pool_size + overflow, pool_size + overflow)
        self._in_use = threading.local()
        settings: dict[str, Any] = {"pool_size": pool_size, "max_overflow": overflow, "pool_recycle": recycle}
        if self._sqlite:
            self._writer_lock = _sqlite_writers.setdefault(parsed.database or "", threading.RLock())
            settings = settings if parsed.database else {"poolclass": sa.StaticPool}
            settings["connect_args"] = {"timeout": 10, "check_same_thread": False}
        else:
            _check_tls(parsed)
            settings["connect_args"] = {
                "connect_timeout": 5,
                "read_timeout": None if long_statements else STATEMENT_SECONDS,
                "write_timeout": STATEMENT_SECONDS,
            }
        # Transactions are begun and ended by hand, so that a plain read costs one round trip.
        self.engine = sa.create_engine(
            parsed, isolation_level="AUTOCOMMIT", skip_autocommit_rollback=True, hide_parameters=True, **settings
        )
        encryption.use_keys(self.engine, keys)
        # Only statements are marked, so a loop that hangs between those of a transaction still counts as stalled.
        for method in ("do_execute", "do_executemany", "do_execute_no_params"):
            setattr(self.engine.dialect, method, waiting_for_service()(getattr(self.engine.dialect, method)))
        self.clock = None if self._sqlite else Clock(self._read_time)
        if self._sqlite:
            sa.event.listen(self.engine, "connect", _prepare_sqlite)
        else:
            sa.event.listen(self.engine, "connect", sessions.prepare)
            sa.event.listen(self.engine, "handle_error", _disconnect_unusable_server)

    @classmethod
    def from_config(cls, conf: cfg.ConfigOpts, section: str, *, long_statements: bool = False) -> "Database":
        group = conf[section]
        keys = encryption.checked(group.encryption_keys) if "encryption_keys" in group else ()
        try:
            return cls(
                group.connection or "",
                pool_size=group.max_pool_size,
                overflow=group.max_overflow,
                recycle=group.connection_recycle_time,
                keys=keys,
                long_statements=long_statements,
            )
        except SetupError as error:
            raise SetupError(f"[{section}] connection: {error}") from None

    def now(self) -> float:
        """The time by the database's clock. SQLite's is that of this machine."""
        return self.clock.now() if self.clock else time.time()

    def set_clock(self) -> None:
        if self.clock:
            self.clock.set()

    def read(self, work: Work[T]) -> T:
        """Each statement sees the latest commit."""
        with self._project_share():
            return self._run(work, (), SNAPSHOT_IDLE_SECONDS)

    def snapshot(self, work: Work[T]) -> T:
        """All statements see the same commit."""
        mysql = ("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "START TRANSACTION READ ONLY")
        with self._project_share():
            return self._run(work, ("BEGIN",) if self._sqlite else mysql, SNAPSHOT_IDLE_SECONDS)

    def write(self, work: Work[T], idle_seconds: int = WRITE_IDLE_SECONDS) -> T:
        """Run `work` in one transaction, commit it, and return its result.

        After a deadlock, a Conflict or a lost connection, `work` runs again from the start. It must therefore change
        nothing outside the database, and must not wait: the server aborts a transaction that is idle for
        `idle_seconds`.

        Any other exception from `work` rolls the transaction back and is raised. Raises TooLarge for a row that the
        server refuses, and Unreachable if the database does not answer. After Unreachable, the transaction may or may
        not have been committed.
        """
        if time.monotonic() < self._busy_until:
            idle_seconds = max(idle_seconds, BUSY_IDLE_SECONDS)
        with self._project_share(), self._writer_lock:
            return self._run(work, ("BEGIN IMMEDIATE",) if self._sqlite else ("BEGIN",), idle_seconds)

    def close(self) -> None:
        self.engine.dispose()

    @contextlib.contextmanager
    def _project_share(self) -> Iterator[None]:
        """An API has more threads than connections, and one project's slow queries must not take them all."""
        owner = current_owner.get()
        if owner is None:
            yield
            return
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(self._shares.holding(owner, SHARE_SECONDS))
            except Busy:
                raise Unreachable("This project's connections to the database are all busy.") from None
            # A nested read must not wait for the slot that this thread already holds.
            stack.enter_context(working_for(None))
            yield

    def _read_time(self) -> float:
        """Reuses the thread's connection: the first call may come inside other work, when the pool has no free
        connection.
        """
        connection = getattr(self._in_use, "connection", None)
        return read_server_time(connection) if connection and not connection.closed else self.read(read_server_time)

    def _run(self, work: Work[T], begin: tuple[str, ...], idle_seconds: int) -> T:
        reconnections, cut_off_at = 0, math.inf
        for number in range(ATTEMPTS):
            attempt = _Attempt(begin, None if self._sqlite else idle_seconds)
            try:
                with waiting_for_service():
                    connection = self.engine.connect()
                with connection:
                    self._in_use.connection = connection
                    result = attempt.run(connection, work)
                if attempt.seconds >= cut_off_at:
                    self._busy_until = time.monotonic() + BUSY_SECONDS
                return result
            except Conflict:
                pass
            except sa.exc.TimeoutError as error:
                raise Unreachable("All connections to the database are busy.") from error
            except sa.exc.DBAPIError as error:
                # The connection may have died in the pool long ago, failed with one cluster node, or been closed
                # because this process was slow.
                most = WRONG_SERVERS if _code(error) in MYSQL_WRONG_SERVER else RECONNECTIONS
                if error.connection_invalidated and not attempt.committing and reconnections < most:
                    reconnections += 1
                    if idle_seconds <= attempt.seconds <= STALE_SECONDS:
                        LOG.warning("A transaction was cut off after %.1f s, and gets more time.", attempt.seconds)
                        cut_off_at, idle_seconds = min(cut_off_at, idle_seconds), math.ceil(2 * attempt.seconds)
                elif _is_too_large(error):
                    raise TooLarge("A row is larger than the database's max_allowed_packet allows.") from None
                elif not _is_conflict(error):
                    _raise_if_outage(error)
                    raise
            if attempt.seconds > max(STALE_SECONDS, idle_seconds):
                raise Unreachable(f"A transaction was cut off after {attempt.seconds:.0f} s.")
            time.sleep(random.uniform(0, min(0.002 * 2**number, 0.25)))
        raise Unreachable(f"A transaction had a conflict {ATTEMPTS} times in a row.")


class _Attempt:
    def __init__(self, begin: tuple[str, ...], idle_seconds: int | None) -> None:
        self._begin = begin
        self._idle_seconds = idle_seconds
        self._began = time.monotonic()
        self.committing = False

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def run(self, connection: sa.Connection, work: Work[T]) -> T:
        if not self._begin:
            return work(connection)
        limit = self._idle_seconds
        with sessions.idle_limit(connection, limit) if limit else contextlib.nullcontext():
            try:
                for statement in self._begin:
                    connection.exec_driver_sql(statement)
                result = work(connection)
                if limit and self.seconds > limit / 2:
                    # The server may have ended the transaction. Test that first, because after a failed COMMIT the
                    # outcome would be unknown.
                    connection.exec_driver_sql("DO 0")
                self.committing = True
                connection.exec_driver_sql("COMMIT")
                return result
            except BaseException:
                sessions.undo(connection, "ROLLBACK")
                raise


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
    """Check the TLS parameters early. PyMySQL would fail only on connecting, or silently skip verification."""
    given = {name: str(value) for name, value in url.query.items() if name.startswith("ssl")}
    if unknown := given.keys() - TLS_PARAMETERS:
        raise SetupError(f"{min(unknown)} is not known. For TLS, add ?ssl_ca=FILE, which verifies the server.")
    if given.keys() - {"ssl_disabled"}:
        if not given.keys() & {"ssl_ca", "ssl_capath"}:
            raise SetupError("TLS needs ssl_ca=FILE, to verify the server.")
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


def _disconnect_unusable_server(context: sa.engine.ExceptionContext) -> None:
    """Drop only this connection. Replacing the connections to good nodes could reach the bad node repeatedly."""
    error = context.sqlalchemy_exception
    if isinstance(error, sa.exc.DBAPIError) and _code(error) in MYSQL_WRONG_SERVER:
        context.is_disconnect, context.invalidate_pool_on_disconnect = True, False


def _code(error: sa.exc.DBAPIError) -> object:
    if isinstance(error.orig, sqlite3.Error):
        return getattr(error.orig, "sqlite_errorcode", 0) & 0xFF
    return error.orig.args[0] if error.orig and error.orig.args else None


def _is_conflict(error: sa.exc.DBAPIError) -> bool:
    return _code(error) in MYSQL_CONFLICTS | {sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED}


def _is_too_large(error: sa.exc.DBAPIError) -> bool:
    """The server closes the connection on an oversized statement, often before its error can be read.

    A batch is never this large, so one row is the cause.
    """
    if not (error.connection_invalidated or _code(error) == MYSQL_PACKET_TOO_LARGE):
        return False
    given: Any = error.params or ()
    rows = given if isinstance(given, list) else [given]
    return any(text_size(row.values() if isinstance(row, dict) else row) > sizes.BATCH_BYTES for row in rows)


def _raise_if_outage(error: sa.exc.DBAPIError) -> None:
    if _code(error) == MYSQL_NO_SUCH_TABLE or str(error.orig).startswith("no such table"):
        raise Unreachable("The database lacks its tables: run `wharfinger db sync`.") from error
    if error.connection_invalidated or _code(error) in MYSQL_OUTAGES | MYSQL_WRONG_SERVER | SQLITE_OUTAGES:
        raise Unreachable(f"The database cannot be used: {error.orig}") from error
