"""The one function that changes the books.

`commit` alone writes claims and their allocations, and it writes them with the server's state and the orders that
follow. Allocations are derived from the claims, so the two cannot differ. The API adds operations and signals, and sets
the state that shows them, under the same lock on the server's row. The scheduler, cells and hosts write nothing here.
"""

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import sqlalchemy as sa

from wharfinger.apidb import reservations
from wharfinger.apidb.groups import load_seatings, lock_groups
from wharfinger.apidb.hosts import load_sites
from wharfinger.apidb.records import Server
from wharfinger.common.actor import Runtime
from wharfinger.common.messages import Outcome, Wake
from wharfinger.conductor import admission, adoption, attachments, claims, engine, storage, timers
from wharfinger.conductor.account import Account, Turn
from wharfinger.conductor.events import (
    ErrandDone,
    Event,
    HandedOver,
    Missed,
    Outbox,
    PortChanged,
    Proposed,
    Reclassed,
    Reported,
    Ruled,
)
from wharfinger.conductor.holdings import Slot, holdings, reclass
from wharfinger.conductor.settings import Settings
from wharfinger.placement.allocations import Consumer, Ledger


def commit(connection: sa.Connection, events: Sequence[Event], settings: Settings, runtime: Runtime) -> Outbox:
    """Apply a batch of events in the caller's transaction. It locks servers, reservations, groups, then providers."""
    stored = storage.lock_and_load(connection, {event.server_id for event in events})
    unsettled = reservations.lock_and_load(connection, stored.servers)
    proposals = [event for event in events if isinstance(event, Proposed) and event.proposal.node_ids]
    placing = {event.server_id for event in proposals}
    group_ids = {server.group_id for server in stored.servers if server.group_id and server.id in placing}
    lock_groups(connection, group_ids)
    seatings = load_seatings(connection, group_ids)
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
    turn = Turn(runtime.now(), runtime.new_id, settings, sites, Outbox(), unsettled, shared, restoring)
    accounts = storage.open_accounts(turn, stored)
    for opened in accounts.values():
        timers.follow_clock(opened)
    booked = {server_id: holdings(account.claims) for server_id, account in accounts.items()}

    for event in events:
        account = accounts.get(event.server_id)
        if account is None:
            continue
        if isinstance(event, Reported):
            claims.take_report(account, event)
        elif isinstance(event, Missed):
            claims.take_absence(account, event)
        elif isinstance(event, HandedOver):
            claims.take_handover(account, event)
        elif isinstance(event, Reclassed):
            _follow_guest(ledger, account, booked[event.server_id], functools.partial(reclass, account, event))
        elif isinstance(event, Ruled):
            ruling = functools.partial(adoption.take_ruling, account, event)
            _follow_guest(ledger, account, booked[event.server_id], ruling)
        elif isinstance(event, ErrandDone):
            attachments.take_result(account, event, functools.partial(storage.is_taken, connection))
        elif isinstance(event, PortChanged):
            attachments.take_change(account, event)
        elif isinstance(event, Proposed):
            reserve = functools.partial(_reserve, ledger, account.server, booked[event.server_id])
            admission.take_proposal(account, event, seatings.get(account.server.group_id or ""), reserve)
    for account in accounts.values():
        engine.advance(account)
        turn.outbox.ended += [operation for operation in account.operations if operation.result]

    _rebook(ledger, accounts, booked)
    ledger.drop_unclaimed([old.id for old in stored.servers if accounts[old.id].server.deleted_at != old.deleted_at])
    ledger.write()
    storage.save(connection, stored, accounts, turn)
    turn.outbox.wakes += map(Wake, reservations.save(connection, unsettled.values()))
    return turn.outbox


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


def _follow_guest(ledger: Ledger, account: Account, booked: Counter[Slot], change: Callable[[], None]) -> None:
    """Change claims to cover what a guest has already, which therefore needs no room."""
    before = holdings(account.claims)
    change()
    for slot, amount in (holdings(account.claims) - before).items():
        ledger.take_over(_consumer(account.server, slot.holder_id), slot.node_id, {slot.resource_class: amount})
        booked[slot] += amount


def _rebook(ledger: Ledger, accounts: Mapping[str, Account], booked: Mapping[str, Counter[Slot]]) -> None:
    """Make the allocations those of the claims. Beyond what `_reserve` took, they only shrink or change hands."""
    changes, ended_moves = [], set()
    for server_id, account in accounts.items():
        before, after = booked[server_id], holdings(account.claims)
        if _by_node(after) - _by_node(before):
            raise RuntimeError(f"The claims of server {server_id} grew without a check of capacity.")
        ended_moves |= {slot.holder_id for slot in before} - {slot.holder_id for slot in after} - {server_id}
        changes += [(account.server, slot, -amount) for slot, amount in (before - after).items()]
        changes += [(account.server, slot, amount) for slot, amount in (after - before).items()]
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
