"""Loads a batch of servers and saves what changed, in a few statements regardless of the batch's size."""

import copy
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from wharfinger.apidb.hosts import inconsistencies
from wharfinger.apidb.hosts.nodes import update_host
from wharfinger.apidb.hosts.shared_storage import load_shared
from wharfinger.apidb.notifications import usage_audit
from wharfinger.apidb.notifications.outbox import NOTIFICATIONS
from wharfinger.apidb.records.attachment import Attachment, VolumeAttachment
from wharfinger.apidb.records.claim import Claim, Inconsistency, InconsistencyKind
from wharfinger.apidb.records.server import Server
from wharfinger.apidb.schema import tables
from wharfinger.apidb.schema.named_locks import take_named_lock
from wharfinger.apidb.schema.tables import ATTACHMENTS, CLAIMS, OPERATIONS
from wharfinger.apidb.servers import store
from wharfinger.apidb.servers.server_records import ServerRecords
from wharfinger.common.db.documents import WideRecords
from wharfinger.common.db.lookups import Lookup
from wharfinger.common.protocol.messages import Purpose
from wharfinger.conductor.engine import notify, order_secrets
from wharfinger.conductor.engine.events import Event, ReconcileResult
from wharfinger.conductor.engine.server_state import ServerState, Transaction

_CLAIMS = WideRecords(tables.claims, Claim)
_LOOKUP = store.lookup_with(
    Lookup.of(CLAIMS, "server_id"), Lookup.of(ATTACHMENTS, "server_id"), inconsistencies.BY_SERVER
)
# A change to these fields of a server leaves its `updated_at` alone.
_NOT_SHOWN_TO_USERS = ("due_at", "timed_at", "waits_for")


class LoadedRecords(NamedTuple):
    """The records as they were loaded. The engine changes copies, which `save` compares with these."""

    records: list[ServerRecords]
    claims: list[Claim]
    attachments: list[Attachment]
    inconsistencies: list[Inconsistency]

    @property
    def servers(self) -> list[Server]:
        return [item.server for item in self.records]


def lock_and_load(connection: sa.Connection, server_ids: set[str]) -> LoadedRecords:
    records, (claims, attachments, disagreements) = store.lock_and_load_with(connection, server_ids, _LOOKUP)
    claims.sort(key=lambda claim: claim.id)
    attachments.sort(key=lambda attachment: attachment.position)
    _load_ended_operations(connection, records, claims)
    return LoadedRecords(records, claims, attachments, disagreements)


def _load_ended_operations(connection: sa.Connection, records: list[ServerRecords], claims: list[Claim]) -> None:
    """Add each operation that has ended, but still has the password for a pending order. Usually there is none."""
    loaded = {operation.id for item in records for operation in item.operations}
    needed = {ref for claim in claims if (ref := order_secrets.password_ref(claim))}
    by_server = {item.server.id: item for item in records}
    for operation in OPERATIONS.having(connection, "id", sorted(needed - loaded)):
        by_server[operation.server_id].operations.insert(0, operation)


def load_attached(connection: sa.Connection, events: Sequence[Event], now: float) -> set[str]:
    """Of the resources that late results name, return those that any server has. Usually no result is late."""
    late = [event.task.attachment for event in events if isinstance(event, ReconcileResult) and event.is_late(now)]
    resource_ids = sorted({item.resource_id for item in late if item.resource_id})
    return {str(item.resource_id) for item in ATTACHMENTS.having(connection, "resource_id", resource_ids)}


def lock_shared_volumes(connection: sa.Connection, stored: LoadedRecords) -> dict[str, dict[str, VolumeAttachment]]:
    """Lock the servers' multiattach volumes, and read the attachments that all servers have of them."""
    volume_ids = sorted({item.resource_id for item in stored.attachments if item.multiattach and item.resource_id})
    # A lock's row is never deleted, so volumes share 256 of them.
    for name in sorted({volume_id[:2] for volume_id in volume_ids}):
        take_named_lock(connection, "volume", name)
    found: dict[str, dict[str, VolumeAttachment]] = {volume_id: {} for volume_id in volume_ids}
    for item in ATTACHMENTS.having(connection, "resource_id", volume_ids):
        if isinstance(item, VolumeAttachment) and item.resource_id:
            found[item.resource_id][item.id] = item
    return found


def load_shared_storage(connection: sa.Connection, stored: LoadedRecords) -> dict[str, str]:
    evacuated = {
        item.server.id for item in stored.records if item.migration and item.migration.type is Purpose.EVACUATION
    }
    node_ids = sorted({claim.node_id for claim in stored.claims if claim.server_id in evacuated})
    return load_shared(connection, node_ids) if node_ids else {}


def is_restoring(connection: sa.Connection, stored: LoadedRecords) -> bool:
    has_volumes = any(isinstance(item, VolumeAttachment) for item in stored.attachments)
    return has_volumes and inconsistencies.is_restoring(connection)


def server_states(txn: Transaction, stored: LoadedRecords) -> dict[str, ServerState]:
    states = {
        item.server.id: ServerState(txn=txn, server=item.server, operations=item.operations, migrations=item.migrations)
        for item in map(ServerRecords.copy, stored.records)
    }
    for claim in stored.claims:
        states[claim.server_id].claims.append(copy.copy(claim))
    for attachment in stored.attachments:
        states[attachment.server_id].attachments.append(copy.copy(attachment))
    for inconsistency in stored.inconsistencies:
        if inconsistency.server_id in states:
            states[inconsistency.server_id].inconsistencies.append(inconsistency)
    return states


def save(connection: sa.Connection, stored: LoadedRecords, by_id: Mapping[str, ServerState], txn: Transaction) -> None:
    """Write what the engine has changed since `stored` was loaded, in the caller's transaction.

    This is the only code that writes claims. It also writes the servers, operations and attachments, and the
    transaction's notifications, inconsistencies and counts of failed builds. It does not write allocations: `commit`
    does, just before.

    The caller still holds the servers' locks. Raises IntegrityError if a record would break a rule of the schema.
    """
    for old in stored.records:
        server, migration = by_id[old.server.id].server, by_id[old.server.id].migration
        unseen = {name: getattr(server, name) for name in _NOT_SHOWN_TO_USERS}
        if server != msgspec.structs.replace(old.server, **unseen):
            server.updated_at = txn.now
        if migration and migration != old.migration:
            migration.updated_at = txn.now
    states = list(by_id.values())
    store.save(connection, stored.records, states)
    _CLAIMS.save(connection, stored.claims, [item for state in states for item in state.claims])
    ATTACHMENTS.save(connection, stored.attachments, [item for state in states for item in state.attachments])
    if txn.settings.notifications.enabled:
        changes = [(old, by_id[old.id].server) for old in stored.servers]
        usage_audit.end_spans(connection, changes, lambda server: notify.notifier(by_id[server.id]))
    _save_side_effects(connection, txn)
    _end_quarantines(connection, stored.claims, by_id, txn.now)


def _end_quarantines(
    connection: sa.Connection, before: Sequence[Claim], by_id: Mapping[str, ServerState], now: float
) -> None:
    """A host keeps a server in quarantine only while the server has a claim on it."""
    for old in before:
        state = by_id[old.server_id]
        held = any(item.stops_orders and item.host_id == old.host_id for item in state.inconsistencies)
        if held and not any(claim.host_id == old.host_id for claim in state.claims):
            inconsistencies.end_server_quarantine(connection, old.host_id, old.server_id, now)


def _save_side_effects(connection: sa.Connection, txn: Transaction) -> None:
    # `instance.exists` describes the server as it was before this transaction, so it goes first.
    NOTIFICATIONS.insert(connection, sorted(txn.notifications, key=lambda item: not item.event.endswith(".exists")))
    for host_id, server_id in sorted(txn.reports_ahead):
        inconsistencies.record_and_log(connection, host_id, InconsistencyKind.FUTURE_EPOCH, [server_id], txn.now)
    for host_id, count in sorted(txn.failed_builds.items()):
        update_host(connection, host_id, txn.now, failed_builds=count, build_failed_at=txn.now if count else 0)
