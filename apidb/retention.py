"""Deleting old records. A record is kept while it has a claim, an attachment or an inconsistency.

Each kind of record is found through an index on its age, without a lock. So nothing is written when there is nothing to
delete.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from wharfinger.apidb.drain.drains import drains
from wharfinger.apidb.hosts.fences import SHOWS_WRONG_DEVICE, fences
from wharfinger.apidb.paging import Column, Condition
from wharfinger.apidb.records.claim import InconsistencyKind
from wharfinger.apidb.schema.server_locks import lock_servers
from wharfinger.apidb.schema.tables import attachments, claims, doubts, hosts, migrations, operations, servers
from wharfinger.apidb.servers.passwords import passwords
from wharfinger.apidb.servers.usage import archive_usage, past_usage

BATCH = 100
# The tables whose rows are deleted with their server.
SERVER_CHILD_TABLES = (migrations, operations, passwords)


@dataclass(frozen=True)
class History:
    """How to find and delete the expired rows of one table."""

    table: sa.Table
    ended_at: Column
    # A row that meets any of these conditions is kept, whatever its age.
    needed: Sequence[Condition] = ()
    # Takes the rows' locks.
    lock: Callable[[sa.Connection, Sequence[str]], None] | None = None
    # Deletes or archives the data that depends on the rows.
    detach: Callable[[sa.Connection, Sequence[str]], None] | None = None

    def find(self, connection: sa.Connection, before: float) -> list[str]:
        return list(connection.scalars(self._expired(before).order_by(self.ended_at).limit(BATCH)))

    def remove(self, connection: sa.Connection, ids: Sequence[str], before: float) -> int:
        """Lock the rows, delete those that are still expired, and return how many were deleted."""
        if self.lock:
            self.lock(connection, ids)
        ids = connection.scalars(self._expired(before).where(self.table.c.id.in_(ids))).all()
        if self.detach:
            self.detach(connection, ids)
        return connection.execute(self.table.delete().where(self.table.c.id.in_(ids))).rowcount

    def _expired(self, before: float) -> sa.Select[str]:
        return sa.select(self.table.c.id).where(self.ended_at < before, *(~reason for reason in self.needed))


def _detach_servers(connection: sa.Connection, ids: Sequence[str]) -> None:
    archive_usage(connection, ids)
    for table in SERVER_CHILD_TABLES:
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
# An action, its operation and its migration share one ID, and are deleted together.
ACTIONS = History(
    operations,
    operations.c.finished_at,
    [
        sa.exists().where(claims.c.server_id == operations.c.server_id, claims.c.releasing),
        sa.exists().where(doubts.c.server_id == operations.c.server_id),
        sa.exists().where(attachments.c.id == operations.c.id),
        # It has the password for a pending order.
        operations.c.state != {},
    ],
    detach=_detach_operations,
)
DRAINS = History(drains, drains.c.finished_at)
FENCES = History(fences, fences.c.finished_at, [sa.exists().where(hosts.c.fence_id == fences.c.id), SHOWS_WRONG_DEVICE])
USAGE = History(past_usage, past_usage.c.deleted_at)

# The other kinds of inconsistency are deleted when the host stops reporting the guest. This kind is about a claim.
_OBSOLETE = (
    doubts.c.kind == InconsistencyKind.FUTURE_EPOCH,
    doubts.c.settled,
    ~sa.exists().where(claims.c.server_id == doubts.c.server_id, claims.c.host_id == doubts.c.host_id),
)


def has_obsolete_inconsistencies(connection: sa.Connection) -> bool:
    return connection.scalar(sa.select(doubts.c.server_id).where(*_OBSOLETE).limit(1)) is not None


def remove_obsolete_inconsistencies(connection: sa.Connection) -> None:
    connection.execute(doubts.delete().where(*_OBSOLETE))
