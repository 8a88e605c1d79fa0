"""Locking servers' rows, and changing when a conductor next processes them. Neither changes a server's state."""

from collections.abc import Collection

import sqlalchemy as sa

from wharfinger.apidb.schema.tables import servers
from wharfinger.common.db.rows import chunks

_LOCK = (
    servers.update()
    .where(servers.c.id.in_(sa.bindparam("ids", expanding=True)))
    .values(revision=servers.c.revision + 1)
)


def lock_servers(connection: sa.Connection, server_ids: Collection[str]) -> None:
    """Lock these servers, with their operations, claims and attachments, until the transaction ends."""
    for ids in chunks(sorted(server_ids)):
        connection.execute(_LOCK, {"ids": ids})


def wake_servers(
    connection: sa.Connection, server_ids: Collection[str], now: float, *, only_waiting: bool = False
) -> None:
    """Lock these servers and make them due now. With `only_waiting`, skip those that have nothing pending.

    As in `Server.make_due`, an earlier due time is kept. Such a server is still locked: a conductor may be about to
    postpone it, based on older data.
    """
    waking = _LOCK.values(due_at=sa.case((servers.c.due_at < now, servers.c.due_at), else_=now))
    if only_waiting:
        waking = waking.where(servers.c.due_at.is_not(None))
    for ids in chunks(sorted(server_ids)):
        connection.execute(waking, {"ids": ids})


def postpone_servers(connection: sa.Connection, server_ids: Collection[str], now: float, until: float) -> None:
    """Make those of these servers that are due now, due at a later time."""
    overdue = servers.update().where(servers.c.id.in_(server_ids), servers.c.due_at <= now)
    connection.execute(overdue.values(due_at=until))
