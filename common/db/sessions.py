"""Session settings for MariaDB and MySQL, so that no daemon depends on the server's configuration."""

import contextlib
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

# Short, so that the waiting threads of a hung process all time out, instead of each getting the lock in turn.
LOCK_WAIT_SECONDS = 2

_OPTIONAL = "SHOW VARIABLES WHERE Variable_name IN ('wsrep_on', 'idle_transaction_timeout')"


def prepare(connection: Any, record: Any) -> None:
    """Apply the session settings to a new connection."""
    with connection.cursor() as cursor:
        cursor.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        cursor.execute(_OPTIONAL)
        found = dict(cursor.fetchall())
        # A Galera node then applies what the others have committed, before each transaction or lone SELECT.
        galera = ", wsrep_sync_wait = @@wsrep_sync_wait | 1" if found.get("wsrep_on") == "ON" else ""
        cursor.execute(f"SET innodb_lock_wait_timeout = {LOCK_WAIT_SECONDS}{galera}")
    record.info["limits_transactions"] = "idle_transaction_timeout" in found


@contextlib.contextmanager
def idle_limit(connection: sa.Connection, seconds: int) -> Iterator[None]:
    """Have the server end a transaction, and so free its locks, if the transaction is idle for `seconds`."""
    on_the_wire = f"net_read_timeout = {seconds}, net_write_timeout = {seconds}"
    if connection.info["limits_transactions"]:
        if connection.info.get("idle_limit") != seconds:
            connection.exec_driver_sql(f"SET idle_transaction_timeout = {seconds}, {on_the_wire}")
            connection.info["idle_limit"] = seconds
        yield
        return
    # MySQL has only a limit for the whole session, which must not stay on a connection in the pool.
    connection.exec_driver_sql(f"SET wait_timeout = {seconds}, {on_the_wire}")
    try:
        yield
    finally:
        undo(connection, "SET wait_timeout = DEFAULT")


def undo(connection: sa.Connection, statement: str) -> None:
    """Undo something in the session. If that fails, closing the connection undoes it too."""
    if connection.invalidated:
        return
    try:
        connection.exec_driver_sql(statement)
    except sa.exc.DBAPIError:
        connection.invalidate()
