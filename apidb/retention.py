"""Removing history that is old enough. What still has a claim, an attachment or a doubt is not history yet.

Each kind is looked for by an index on its age, without a lock. So when there is nothing to remove, nothing is written.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from wharfinger.apidb.drain.drains import drains
from wharfinger.apidb.hosts.inconsistencies import Kind
from wharfinger.apidb.paging import Column, Condition
from wharfinger.apidb.schema.tables import attachments, claims, doubts, migrations, operations, servers
from wharfinger.apidb.servers.passwords import passwords
from wharfinger.apidb.servers.requests import lock_servers
from wharfinger.apidb.servers.usage import keep_usage, past_usage

BATCH = 100
# What goes with a server.
OF_SERVERS = (migrations, operations, passwords)


@dataclass(frozen=True)
class History:
    table: sa.Table
    ended_at: Column
    # Which rows are needed still, however old.
    needed: Sequence[Condition] = ()
    # Takes the rows' locks.
    lock: Callable[[sa.Connection, Sequence[str]], None] | None = None
    # Deals with what refers to them.
    detach: Callable[[sa.Connection, Sequence[str]], None] | None = None

    def find(self, connection: sa.Connection, before: float) -> list[str]:
        return list(connection.scalars(self._expired(before).order_by(self.ended_at).limit(BATCH)))

    def remove(self, connection: sa.Connection, ids: Sequence[str], before: float) -> int:
        """Those of them that are still there to remove, now that they are locked."""
        if self.lock:
            self.lock(connection, ids)
        ids = connection.scalars(self._expired(before).where(self.table.c.id.in_(ids))).all()
        if self.detach:
            self.detach(connection, ids)
        return connection.execute(self.table.delete().where(self.table.c.id.in_(ids))).rowcount

    def _expired(self, before: float) -> sa.Select[str]:
        return sa.select(self.table.c.id).where(self.ended_at < before, *(~reason for reason in self.needed))


def _detach_servers(connection: sa.Connection, ids: Sequence[str]) -> None:
    keep_usage(connection, ids)
    for table in OF_SERVERS:
        connection.execute(table.delete().where(table.c.server_id.in_(ids)))


def _detach_operations(connection: sa.Connection, ids: Sequence[str]) -> None:
    connection.execute(migrations.delete().where(migrations.c.id.in_(ids)))


SERVERS = History(
    servers,
    servers.c.deleted_at,
    [
        servers.c.due_at.is_not(None),
        *(sa.exists().where(table.c.server_id == servers.c.id) for table in (claims, attachments, doubts)),
    ],
    lock_servers,
    _detach_servers,
)
# An action, its operation and its migration are one thing, under one ID.
ACTIONS = History(
    operations,
    operations.c.finished_at,
    [
        sa.exists().where(claims.c.server_id == operations.c.server_id, claims.c.releasing),
        sa.exists().where(doubts.c.server_id == operations.c.server_id),
        sa.exists().where(attachments.c.id == operations.c.id),
    ],
    detach=_detach_operations,
)
DRAINS = History(drains, drains.c.finished_at)
USAGE = History(past_usage, past_usage.c.deleted_at)

# The other kinds of doubt go when their host stops reporting the guest. This one is about a claim.
_SPENT = (
    doubts.c.kind == Kind.AHEAD,
    doubts.c.settled,
    ~sa.exists().where(claims.c.server_id == doubts.c.server_id, claims.c.host_id == doubts.c.host_id),
)


def has_spent_doubts(connection: sa.Connection) -> bool:
    return connection.scalar(sa.select(doubts.c.server_id).where(*_SPENT).limit(1)) is not None


def remove_spent_doubts(connection: sa.Connection) -> None:
    connection.execute(doubts.delete().where(*_SPENT))
