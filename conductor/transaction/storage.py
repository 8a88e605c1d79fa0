"""Loads a batch of servers and saves what changed, in a few statements regardless of the batch's size."""

import copy
from collections.abc import Mapping
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from wharfinger.apidb.hosts import inconsistencies
from wharfinger.apidb.hosts.inconsistencies import Inconsistency
from wharfinger.apidb.hosts.nodes import update_host
from wharfinger.apidb.hosts.shared_storage import load_shared
from wharfinger.apidb.schema.records import Attachment, Claim, Migration, Operation, Result, Server
from wharfinger.apidb.schema.tables import ATTACHMENTS, CLAIMS, MIGRATIONS, OPERATIONS, SERVERS
from wharfinger.apidb.servers import kinds
from wharfinger.apidb.servers.notifications import NOTIFICATIONS
from wharfinger.apidb.servers.requests import end_action, lock_servers
from wharfinger.conductor.engine.server_state import ServerState, Transaction


class LoadedRecords(NamedTuple):
    """The records as they were loaded. The engine changes copies, which `save` compares with these."""

    servers: list[Server]
    operations: list[Operation]
    migrations: list[Migration]
    claims: list[Claim]
    attachments: list[Attachment]
    inconsistencies: list[Inconsistency]


def lock_and_load(connection: sa.Connection, server_ids: set[str]) -> LoadedRecords:
    lock_servers(connection, server_ids)
    ids = sorted(server_ids)
    operations = OPERATIONS.having(connection, "active_for", ids)
    return LoadedRecords(
        sorted(SERVERS.having(connection, "id", ids), key=lambda server: server.number),
        operations,
        MIGRATIONS.having(
            connection, "id", [operation.id for operation in operations if operation.kind in kinds.MOVES]
        ),
        sorted(CLAIMS.having(connection, "server_id", ids), key=lambda claim: claim.id),
        sorted(ATTACHMENTS.having(connection, "server_id", ids), key=lambda attachment: attachment.position),
        inconsistencies.load_inconsistencies(connection, "server_id", ids),
    )


def is_attached(connection: sa.Connection, resource_id: str) -> bool:
    return bool(ATTACHMENTS.having(connection, "resource_id", [resource_id]))


def load_shared_storage(connection: sa.Connection, stored: LoadedRecords) -> dict[str, str]:
    evacuated = {operation.server_id for operation in stored.operations if operation.kind == kinds.EVACUATE.operation}
    node_ids = sorted({claim.node_id for claim in stored.claims if claim.server_id in evacuated})
    return load_shared(connection, node_ids) if node_ids else {}


def is_restoring(connection: sa.Connection, stored: LoadedRecords) -> bool:
    return any(item.is_volume for item in stored.attachments) and inconsistencies.is_restoring(connection)


def server_states(txn: Transaction, stored: LoadedRecords) -> dict[str, ServerState]:
    states = {server.id: ServerState(txn, copy.copy(server)) for server in stored.servers}
    for operation in stored.operations:
        states[operation.server_id].operations.append(copy.copy(operation))
    for migration in stored.migrations:
        states[migration.server_id].migration = copy.copy(migration)
    for claim in stored.claims:
        states[claim.server_id].claims.append(copy.copy(claim))
    for attachment in stored.attachments:
        states[attachment.server_id].attachments.append(copy.copy(attachment))
    for inconsistency in stored.inconsistencies:
        if inconsistency.server_id in states:
            states[inconsistency.server_id].inconsistencies.append(inconsistency)
    return states


def save(connection: sa.Connection, stored: LoadedRecords, by_id: Mapping[str, ServerState], txn: Transaction) -> None:
    for old in stored.servers:
        server = by_id[old.id].server
        if server != msgspec.structs.replace(old, due_at=server.due_at, timed_at=server.timed_at):
            server.updated_at = txn.now
    for before in stored.migrations:
        if (migration := by_id[before.server_id].migration) and migration != before:
            migration.updated_at = txn.now
    states = by_id.values()
    SERVERS.save(connection, stored.servers, [state.server for state in states])
    OPERATIONS.save(connection, stored.operations, [item for state in states for item in state.operations])
    MIGRATIONS.save(connection, stored.migrations, [state.migration for state in states if state.migration])
    CLAIMS.save(connection, stored.claims, [item for state in states for item in state.claims])
    ATTACHMENTS.save(connection, stored.attachments, [item for state in states for item in state.attachments])
    _save_side_effects(connection, txn)


def _save_side_effects(connection: sa.Connection, txn: Transaction) -> None:
    NOTIFICATIONS.insert(connection, txn.notifications)
    for action_id, fault in txn.ended_actions.items():
        end_action(connection, action_id, Result.FAILED if fault else Result.DONE, txn.now, fault)
    for host_id, server_id in sorted(txn.reports_ahead):
        inconsistencies.record_and_log(connection, host_id, inconsistencies.Kind.FUTURE_EPOCH, [server_id], txn.now)
    for host_id, count in sorted(txn.failed_builds.items()):
        update_host(connection, host_id, txn.now, failed_builds=count, build_failed_at=txn.now if count else 0)
