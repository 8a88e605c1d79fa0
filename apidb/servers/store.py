"""The only code that writes a server's state, its operations and its migrations.

The API's side calls `save` to record a request, and the conductor's `commit` calls it to record what follows.
import-linter lists the modules that may import this one. Elsewhere, these tables are only read, locked, made due
(see server_locks.py) and purged of expired rows (see retention.py).
"""

from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa

from wharfinger.apidb.records.operation import Migration, Operation
from wharfinger.apidb.records.server import Server
from wharfinger.apidb.schema import tables
from wharfinger.apidb.schema.server_locks import lock_servers
from wharfinger.apidb.schema.tables import MIGRATIONS, OPERATIONS, SERVERS
from wharfinger.apidb.servers import commands
from wharfinger.apidb.servers.server_records import ServerRecords
from wharfinger.common.db.lookups import JointLookup, Lookup
from wharfinger.common.db.rows import Records

_SERVERS = Records(tables.servers, Server)
_OPERATIONS = Records(tables.operations, Operation)
_MIGRATIONS = Records(tables.migrations, Migration)


def lookup_with(*others: Lookup) -> JointLookup:
    """For `lock_and_load_with`. The others read further tables by server ID."""
    return JointLookup(Lookup.of(SERVERS, "id"), Lookup.of(OPERATIONS, "active_for"), *others)


_ONLY_SERVERS = lookup_with()


def lock_and_load(connection: sa.Connection, server_ids: Collection[str]) -> list[ServerRecords]:
    """Lock these servers, and load each with its operation in progress and that operation's migration.

    The result is in order of creation. It includes deleted servers, and leaves out unknown IDs.
    """
    return lock_and_load_with(connection, server_ids, _ONLY_SERVERS)[0]


def lock_and_load_with(
    connection: sa.Connection, server_ids: Collection[str], lookup: JointLookup
) -> tuple[list[ServerRecords], list[list[Any]]]:
    """Like `lock_and_load`. The same statement also reads the records of the other lookups."""
    lock_servers(connection, server_ids)
    servers, operations, *others = lookup.read(connection, sorted(server_ids))
    servers.sort(key=lambda server: server.number)
    loaded = {server.id: ServerRecords(server=server) for server in servers}
    for operation in operations:
        loaded[operation.server_id].operations.append(operation)
    for migration in MIGRATIONS.having(
        connection, "id", [item.id for item in operations if item.kind in commands.MOVES]
    ):
        loaded[migration.server_id].migrations.append(migration)
    return list(loaded.values()), others


def save(connection: sa.Connection, before: Sequence[ServerRecords], after: Sequence[ServerRecords]) -> None:
    """Write the difference between servers as they were loaded and as they are now, in the caller's transaction.

    The caller holds the lock of each server in `before`, and passes all of them in `after` too. A server that is only
    in `after` is inserted. Only changed columns are written, with a few statements for the whole batch.

    Raises IntegrityError if a new server's ID is taken, or if a server would have two operations in progress.
    """
    _SERVERS.save(connection, [item.server for item in before], [item.server for item in after])
    _OPERATIONS.save(
        connection, *([operation for item in side for operation in item.operations] for side in (before, after))
    )
    _MIGRATIONS.save(
        connection, *([migration for item in side for migration in item.migrations] for side in (before, after))
    )
    for item in after:
        for action in item.ended_actions:
            ending = tables.operations.update().where(tables.operations.c.id == action.id)
            connection.execute(ending.values(result=action.result, finished_at=action.at, fault=action.fault))
