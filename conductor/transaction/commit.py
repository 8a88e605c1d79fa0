"""The only function that changes claims and allocations.

`commit` writes them in one transaction with the server's state and the resulting orders. Allocations are derived from
the claims, so the two cannot differ. The API records requests through the same `store.save`, under the same lock on the
server's row, but writes no claim. The scheduler, cells and hosts write none of these records.
"""

import contextlib
import dataclasses
import functools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, assert_never

import msgspec
import sqlalchemy as sa

from wharfinger.apidb.catalog.group_policy import GroupPlacement
from wharfinger.apidb.catalog.server_groups import load_group_placements, lock_groups
from wharfinger.apidb.hosts.nodes import load_sites
from wharfinger.apidb.records.server import Server
from wharfinger.apidb.servers import reservations
from wharfinger.common.concurrency.actor import Runtime
from wharfinger.common.protocol.messages import HostRequest, Outcome, Proposal, Wake
from wharfinger.conductor.engine import admission, attachments, claims, guest_resolution, timers
from wharfinger.conductor.engine.advance import advance
from wharfinger.conductor.engine.allocations import AllocationKey, allocations_of, apply_inventory_change
from wharfinger.conductor.engine.events import (
    Event,
    InventoryChanged,
    NodeTakenOver,
    OperatorDecision,
    Outbox,
    PortChanged,
    ProposalReceived,
    ReconcileResult,
    ReportMissing,
    ReportReceived,
)
from wharfinger.conductor.engine.server_state import ServerState, Transaction
from wharfinger.conductor.engine.settings import Settings
from wharfinger.conductor.operations import WORKFLOWS
from wharfinger.conductor.transaction import storage
from wharfinger.placement.allocations import Consumer, Ledger
from wharfinger.placement.model import Allocations, beyond, choose_for, choose_providers


class _Batch(NamedTuple):
    """Everything that one transaction has locked and loaded."""

    stored: storage.LoadedRecords
    txn: Transaction
    states: dict[str, ServerState]
    groups: dict[str, GroupPlacement]
    ledger: Ledger
    # What the ledger holds for each server: its allocations when it was loaded, and those taken since.
    allocated: dict[str, Counter[AllocationKey]]


def commit(connection: sa.Connection, events: Sequence[Event], settings: Settings, runtime: Runtime) -> Outbox:
    """Load the servers that the events name, apply the events, advance each server, and save the result.

    It runs in the caller's write transaction, and takes every lock that it needs. Events may be repeated, late or out
    of order. Those about an unknown server are ignored. It writes each server's state, operations, claims, allocations
    and attachments, and sends nothing: the caller sends the returned outbox, but only after the transaction has
    committed.

    It changes nothing outside the database, so the transaction can be retried. If it raises, the caller must roll back.
    RuntimeError means a bug: a claim grew without a check of capacity.
    """
    batch = _load(connection, events, settings, runtime)
    for state in batch.states.values():
        timers.adjust_for_clock_change(state)
    for event in events:
        if event.server_id in batch.states:
            _apply(batch, batch.states[event.server_id], event)
    for state in batch.states.values():
        advance(state, WORKFLOWS)
    _save(connection, batch)
    return batch.txn.outbox


def _load(connection: sa.Connection, events: Sequence[Event], settings: Settings, runtime: Runtime) -> _Batch:
    """Locks servers, reservations, groups and providers, in that order."""
    stored = storage.lock_and_load(connection, {event.server_id for event in events})
    open_reservations = reservations.lock_and_load(connection, stored.servers)
    proposals = [event for event in events if isinstance(event, ProposalReceived) and event.proposal.node_ids]
    placing = {event.server_id for event in proposals}
    group_ids = {server.group_id for server in stored.servers if server.group_id and server.id in placing}
    lock_groups(connection, group_ids)
    groups = load_group_placements(connection, group_ids)
    proposed = {node_id for event in proposals for node_id in event.proposal.node_ids}
    proposed |= {event.claim.node_id for event in events if isinstance(event, OperatorDecision)}
    touched = placing | {event.server_id for event in events if _reports_guest_gone(event)}
    ledger = Ledger(connection)
    children = {key for event in proposals for ids in event.proposal.child_ids.values() for key in ids}
    held = {key for claim in stored.claims if claim.server_id in touched for key in (claim.node_id, *claim.resources)}
    ledger.lock(proposed | children | held)
    # Read under the providers' locks, which a change to a host also takes.
    sites = load_sites(connection, proposed | {claim.node_id for claim in stored.claims})
    volumes = storage.lock_shared_volumes(connection, stored)
    shared, restoring = storage.load_shared_storage(connection, stored), storage.is_restoring(connection, stored)
    if any(timers.could_end_early(attachment, runtime.now()) for attachment in stored.attachments):
        runtime.set_clock()
    now = runtime.now()
    attached = storage.load_attached(connection, events, now)
    txn = Transaction(
        now, runtime.new_id, settings, sites, Outbox(), open_reservations, shared, restoring, attached, volumes
    )
    states = storage.server_states(txn, stored)
    allocated = {server_id: allocations_of(state.claims) for server_id, state in states.items()}
    return _Batch(stored, txn, states, groups, ledger, allocated)


def _apply(batch: _Batch, state: ServerState, event: Event) -> None:
    """Record what the event says. What follows from it is decided later, by `advance`."""
    ledger, allocated = batch.ledger, batch.allocated[event.server_id]
    match event:
        case Wake():
            pass
        case ReportReceived():
            claims.apply_report(state, event)
        case ReportMissing():
            claims.handle_missing_report(state, event)
        case NodeTakenOver():
            claims.apply_node_takeover(state, event)
        case InventoryChanged():
            with _covering_existing_guest(ledger, state, allocated):
                apply_inventory_change(state, event)
        case OperatorDecision():
            with _covering_existing_guest(ledger, state, allocated):
                guest_resolution.apply_decision(state, _with_providers(ledger, event))
        case ReconcileResult():
            attachments.apply_result(state, event)
        case PortChanged():
            attachments.apply_port_change(state, event)
        case ProposalReceived():
            reserve = functools.partial(_reserve, ledger, state.server, allocated, event.proposal)
            admission.apply_proposal(state, event, batch.groups.get(state.server.group_id or ""), reserve)
        case _:
            assert_never(event)


def _save(connection: sa.Connection, batch: _Batch) -> None:
    stored, txn, states, _, ledger, allocated = batch
    _sync_allocations(ledger, states, allocated)
    ledger.drop_unclaimed([old.id for old in stored.servers if states[old.id].server.deleted_at != old.deleted_at])
    ledger.write()
    storage.save(connection, stored, states, txn)
    txn.outbox.wakes += map(Wake, reservations.save(connection, txn.reservations.values()))
    ended_before = {operation.id for item in stored.records for operation in item.operations if operation.result}
    for state in states.values():
        txn.outbox.ended += [item for item in state.operations if item.result and item.id not in ended_before]


def _reports_guest_gone(event: Event) -> bool:
    return isinstance(event, ReportReceived) and event.report.outcome is Outcome.GONE


def _consumer(server: Server, holder_id: str) -> Consumer:
    return Consumer(holder_id, server.project_id, server.user_id, "INSTANCE" if holder_id == server.id else "MIGRATION")


def _reserve(
    ledger: Ledger,
    server: Server,
    allocated: Counter[AllocationKey],
    proposal: Proposal,
    node_id: str,
    request: HostRequest,
) -> Allocations | None:
    if (node := ledger.providers.get(node_id)) is None:
        return None
    # A child may have been deleted, or moved to another tree, since the scheduler saw it.
    children = filter(None, map(ledger.providers.get, proposal.child_ids.get(node_id, ())))
    tree, reused = [node, *(child for child in children if child.root_id == node_id)], request.reused_on(node_id)
    shares = choose_for(tree, request)
    if shares is None or not ledger.take(_consumer(server, server.id), shares, reused):
        return None
    for provider_id, share in beyond(shares, reused).items():
        for name, amount in share.items():
            allocated[AllocationKey(server.id, provider_id, name)] += amount
    return shares


def _with_providers(ledger: Ledger, decision: OperatorDecision) -> OperatorDecision:
    """A host reports a guest's flavor but not its providers, so they are chosen again."""
    claim = decision.claim
    shares = choose_providers(ledger.providers.subtree(claim.node_id), claim.totals, {})
    return dataclasses.replace(decision, claim=msgspec.structs.replace(claim, resources=shares))


@contextlib.contextmanager
def _covering_existing_guest(ledger: Ledger, state: ServerState, allocated: Counter[AllocationKey]) -> Iterator[None]:
    """Allocate what the claims gain in this block. A guest already uses it, so capacity is not checked."""
    before = allocations_of(state.claims)
    yield
    for slot, amount in (allocations_of(state.claims) - before).items():
        ledger.take_over(_consumer(state.server, slot.holder_id), slot.provider_id, {slot.resource_class: amount})
        allocated[slot] += amount


def _sync_allocations(
    ledger: Ledger, states: Mapping[str, ServerState], allocated: Mapping[str, Counter[AllocationKey]]
) -> None:
    """Make the allocations match the claims. Apart from what `_reserve` took, they only shrink or change consumer."""
    changes, ended_moves = [], set()
    for server_id, state in states.items():
        before, after = allocated[server_id], allocations_of(state.claims)
        if _by_provider(after) - _by_provider(before):
            raise RuntimeError(f"The claims of server {server_id} grew without a check of capacity.")
        ended_moves |= {slot.holder_id for slot in before} - {slot.holder_id for slot in after} - {server_id}
        changes += [(state.server, slot, -amount) for slot, amount in (before - after).items()]
        changes += [(state.server, slot, amount) for slot, amount in (after - before).items()]
    ledger.drop_unclaimed(ended_moves)
    ledger.lock(slot.provider_id for _, slot, _ in changes)
    for server, slot, amount in changes:
        if amount < 0:
            ledger.give_back(slot.holder_id, slot.provider_id, {slot.resource_class: -amount})
        else:
            ledger.take_over(_consumer(server, slot.holder_id), slot.provider_id, {slot.resource_class: amount})


def _by_provider(held: Counter[AllocationKey]) -> Counter[tuple[str, str]]:
    totals: Counter[tuple[str, str]] = Counter()
    for slot, amount in held.items():
        totals[slot.provider_id, slot.resource_class] += amount
    return totals
