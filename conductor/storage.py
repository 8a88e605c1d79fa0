"""Loading a batch of accounts and writing back what changed, in a few statements however many there are."""

import copy
from collections.abc import Mapping
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from wharfinger.apidb import doubts, kinds
from wharfinger.apidb.hosts import update_host
from wharfinger.apidb.notifications import NOTIFICATIONS
from wharfinger.apidb.records import Attachment, Claim, Migration, Operation, Result, Server
from wharfinger.apidb.requests import end_action, lock_servers
from wharfinger.apidb.shared_storage import load_shared
from wharfinger.apidb.tables import ATTACHMENTS, CLAIMS, MIGRATIONS, OPERATIONS, SERVERS
from wharfinger.conductor import contradictions
from wharfinger.conductor.account import Account, Turn


class Stored(NamedTuple):
    servers: list[Server]
    operations: list[Operation]
    migrations: list[Migration]
    claims: list[Claim]
    attachments: list[Attachment]
    doubts: list[doubts.Doubt]


def lock_and_load(connection: sa.Connection, server_ids: set[str]) -> Stored:
    lock_servers(connection, server_ids)
    ids = sorted(server_ids)
    operations = OPERATIONS.having(connection, "active_for", ids)
    return Stored(
        sorted(SERVERS.having(connection, "id", ids), key=lambda server: server.number),
        operations,
        MIGRATIONS.having(
            connection, "id", [operation.id for operation in operations if operation.kind in kinds.MOVES]
        ),
        sorted(CLAIMS.having(connection, "server_id", ids), key=lambda claim: claim.id),
        sorted(ATTACHMENTS.having(connection, "server_id", ids), key=lambda attachment: attachment.position),
        doubts.load_doubts(connection, "server_id", ids),
    )


def is_taken(connection: sa.Connection, resource_id: str) -> bool:
    return bool(ATTACHMENTS.having(connection, "resource_id", [resource_id]))


def load_shared_storage(connection: sa.Connection, stored: Stored) -> dict[str, str]:
    evacuated = {operation.server_id for operation in stored.operations if operation.kind == kinds.EVACUATE.operation}
    node_ids = sorted({claim.node_id for claim in stored.claims if claim.server_id in evacuated})
    return load_shared(connection, node_ids) if node_ids else {}


def is_restoring(connection: sa.Connection, stored: Stored) -> bool:
    return any(item.is_volume for item in stored.attachments) and doubts.is_restoring(connection)


def open_accounts(turn: Turn, stored: Stored) -> dict[str, Account]:
    accounts = {server.id: Account(turn, copy.copy(server)) for server in stored.servers}
    for operation in stored.operations:
        accounts[operation.server_id].operations.append(copy.copy(operation))
    for migration in stored.migrations:
        accounts[migration.server_id].migration = copy.copy(migration)
    for claim in stored.claims:
        accounts[claim.server_id].claims.append(copy.copy(claim))
    for attachment in stored.attachments:
        accounts[attachment.server_id].attachments.append(copy.copy(attachment))
    for doubt in stored.doubts:
        if doubt.server_id in accounts:
            accounts[doubt.server_id].doubts.append(doubt)
    return accounts


def save(connection: sa.Connection, stored: Stored, by_id: Mapping[str, Account], turn: Turn) -> None:
    for old in stored.servers:
        server = by_id[old.id].server
        if server != msgspec.structs.replace(old, due_at=server.due_at, timed_at=server.timed_at):
            server.updated_at = turn.now
    for before in stored.migrations:
        if (migration := by_id[before.server_id].migration) and migration != before:
            migration.updated_at = turn.now
    accounts = by_id.values()
    SERVERS.save(connection, stored.servers, [account.server for account in accounts])
    OPERATIONS.save(connection, stored.operations, [item for account in accounts for item in account.operations])
    MIGRATIONS.save(connection, stored.migrations, [account.migration for account in accounts if account.migration])
    CLAIMS.save(connection, stored.claims, [item for account in accounts for item in account.claims])
    ATTACHMENTS.save(connection, stored.attachments, [item for account in accounts for item in account.attachments])
    _save_beside(connection, turn)


def _save_beside(connection: sa.Connection, turn: Turn) -> None:
    NOTIFICATIONS.insert(connection, turn.notifications)
    for action_id, fault in turn.ended_actions.items():
        end_action(connection, action_id, Result.FAILED if fault else Result.DONE, turn.now, fault)
    for host_id, server_id in sorted(turn.contradictions):
        contradictions.record(connection, host_id, doubts.Kind.AHEAD, [server_id], turn.now)
    for host_id, count in sorted(turn.failed_builds.items()):
        update_host(connection, host_id, turn.now, failed_builds=count, build_failed_at=turn.now if count else 0)
