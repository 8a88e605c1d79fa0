"""Locking rows until the transaction ends.

A lock must change its row. Galera tells other nodes only of rows that changed, so neither `SELECT ... FOR UPDATE` nor
an UPDATE that writes the same value again keeps out a writer on another node.
"""

import sqlalchemy as sa

from wharfinger.common.db.schema import required


def lock_count() -> sa.Column[int]:
    """The column that a table needs for `lock_rows`."""
    return required("lock_count", sa.BigInteger, server_default="0")


def lock_rows(connection: sa.Connection, table: sa.Table, which: sa.ColumnElement[bool]) -> None:
    connection.execute(table.update().where(which).values(lock_count=table.c.lock_count + 1))
