"""The one function that changes the books.

`commit` alone writes claims and their allocations, and it writes them with the server's state and the orders that
follow. Allocations are derived from the claims, so the two cannot differ. The API adds operations and signals, and sets
the state that shows them, under the same lock on the server's row. The scheduler, cells and hosts write nothing here.
"""

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import sqlalchemy as sa

from wharfinger.apidb.catalog.group_policy import load_group_placements, lock_groups
from wharfinger.apidb.hosts.nodes import load_sites
from wharfinger.apidb.schema.records import Server
from wharfinger.apidb.servers import reservations
from wharfinger.common.concurrency.actor import Runtime
from wharfinger.common.protocol.messages import Outcome, Wake
from wharfinger.conductor.engine import admission, attachments, claims, guest_resolution, timers
from wharfinger.conductor.engine.advance import advance
from wharfinger.conductor.engine.allocations import Slot, holdings, reclass
from wharfinger.conductor.engine.events import (
    Event,
    HandedOver,
    Missed,
    Outbox,
    PortChanged,
    Proposed,
    Reclassed,
    ReconcileResult,
    Reported,
    Ruled,
)
from wharfinger.conductor.engine.server_state import ServerState, Transaction
from wharfinger.conductor.operations import WORKFLOWS
from wharfinger.conductor.settings import Settings
from wharfinger.conductor.transaction import storage
from wharfinger.placement.allocations import Consumer, Ledger


def commit(connection: sa.Connection, events: Sequence[Event], settings: Settings, runtime: Runtime) -> Outbox:
    """Apply a batch of events in the caller's transaction. It locks servers, reservations, groups, then providers."""
    stored = storage.lock_and_load(connection, {event.server_id for event in events})
    unsettled = reservations.lock_and_load(connection, stored.servers)
    proposals = [event for event in events if isinstance(event, Proposed) and event.proposal.node_ids]
    placing = {event.server_id for event in proposals}
    group_ids = {server.group_id for server in stored.servers if server.group_id and server.id in placing}
    lock_groups(connection, group_ids)
    seatings = load_group_placements(connection, group_ids)
    proposed = {node_id for event in proposals for node_id in event.proposal.node_ids}
    proposed |= {event.claim.node_id for event in events if isinstance(event, Ruled)}
    touched = placing | {event.server_id for event in events if _says_gone(event)}
    ledger = Ledger(connection)
    ledger.lock(proposed | {claim.node_id for claim in stored.claims if claim.server_id in touched})
    # Read under the providers' locks, which changing a host takes too.
    sites = load_sites(connection, proposed | {claim.node_id for claim in stored.claims})
    shared, restoring = storage.load_shared_storage(connection, stored), storage.is_restoring(connection, stored)
    if any(timers.could_end_early(attachment, runtime.now()) for attachment in stored.attachments):
        runtime.set_clock()
    txn = Transaction(runtime.now(), runtime.new_id, settings, sites, Outbox(), unsettled, shared, restoring)
    states = storage.server_states(txn, stored)
    for opened in states.values():
        timers.follow_clock(opened)
    booked = {server_id: holdings(state.claims) for server_id, state in states.items()}

    for event in events:
        state = states.get(event.server_id)
        if state is None:
            continue
        if isinstance(event, Reported):
            claims.take_report(state, event)
        elif isinstance(event, Missed):
            claims.take_absence(state, event)
        elif isinstance(event, HandedOver):
            claims.take_handover(state, event)
        elif isinstance(event, Reclassed):
            _follow_guest(ledger, state, booked[event.server_id], functools.partial(reclass, state, event))
        elif isinstance(event, Ruled):
            ruling = functools.partial(guest_resolution.take_ruling, state, event)
            _follow_guest(ledger, state, booked[event.server_id], ruling)
        elif isinstance(event, ReconcileResult):
            attachments.take_result(state, event, functools.partial(storage.is_taken, connection))
        elif isinstance(event, PortChanged):
            attachments.take_change(state, event)
        elif isinstance(event, Proposed):
            reserve = functools.partial(_reserve, ledger, state.server, booked[event.server_id])
            admission.take_proposal(state, event, seatings.get(state.server.group_id or ""), reserve)
    for state in states.values():
        advance(state, WORKFLOWS)
        txn.outbox.ended += [operation for operation in state.operations if operation.result]

    _rebook(ledger, states, booked)
    ledger.drop_unclaimed([old.id for old in stored.servers if states[old.id].server.deleted_at != old.deleted_at])
    ledger.write()
    storage.save(connection, stored, states, txn)
    txn.outbox.wakes += map(Wake, reservations.save(connection, unsettled.values()))
    return txn.outbox


def _says_gone(event: Event) -> bool:
    return isinstance(event, Reported) and event.report.outcome is Outcome.GONE


def _consumer(server: Server, holder_id: str) -> Consumer:
    return Consumer(holder_id, server.project_id, server.user_id, "INSTANCE" if holder_id == server.id else "MIGRATION")


def _reserve(
    ledger: Ledger,
    server: Server,
    booked: Counter[Slot],
    node_id: str,
    resources: Mapping[str, int],
    reusing: Mapping[str, int],
) -> bool:
    if not ledger.take(_consumer(server, server.id), node_id, resources, reusing):
        return False
    for name, amount in resources.items():
        booked[Slot(server.id, node_id, name)] += max(amount - reusing.get(name, 0), 0)
    return True


def _follow_guest(ledger: Ledger, state: ServerState, booked: Counter[Slot], change: Callable[[], None]) -> None:
    """Change claims to cover what a guest has already, which therefore needs no room."""
    before = holdings(state.claims)
    change()
    for slot, amount in (holdings(state.claims) - before).items():
        ledger.take_over(_consumer(state.server, slot.holder_id), slot.node_id, {slot.resource_class: amount})
        booked[slot] += amount


def _rebook(ledger: Ledger, states: Mapping[str, ServerState], booked: Mapping[str, Counter[Slot]]) -> None:
    """Make the allocations those of the claims. Beyond what `_reserve` took, they only shrink or change hands."""
    changes, ended_moves = [], set()
    for server_id, state in states.items():
        before, after = booked[server_id], holdings(state.claims)
        if _by_node(after) - _by_node(before):
            raise RuntimeError(f"The claims of server {server_id} grew without a check of capacity.")
        ended_moves |= {slot.holder_id for slot in before} - {slot.holder_id for slot in after} - {server_id}
        changes += [(state.server, slot, -amount) for slot, amount in (before - after).items()]
        changes += [(state.server, slot, amount) for slot, amount in (after - before).items()]
    ledger.drop_unclaimed(ended_moves)
    ledger.lock(slot.node_id for _, slot, _ in changes)
    for server, slot, amount in changes:
        if amount < 0:
            ledger.give_back(slot.holder_id, slot.node_id, {slot.resource_class: -amount})
        else:
            ledger.take_over(_consumer(server, slot.holder_id), slot.node_id, {slot.resource_class: amount})


def _by_node(held: Counter[Slot]) -> Counter[tuple[str, str]]:
    totals: Counter[tuple[str, str]] = Counter()
    for slot, amount in held.items():
        totals[slot.node_id, slot.resource_class] += amount
    return totals
