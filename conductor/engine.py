"""Taking one account as far as it can go. This is pure: it changes the account and fills the outbox.

The same look follows a message, a timer and a crash, so recovery has no code of its own.
"""

import msgspec

from wharfinger.apidb import kinds
from wharfinger.apidb.records import Fault, MigrationStatus, Operation, Result, Server, Signal, Stage, VmState
from wharfinger.common.model import Power
from wharfinger.conductor import attachments, claims, connections, devices, holdings, resting, timers, waits
from wharfinger.conductor.account import Account, MissingRecord
from wharfinger.conductor.job import Job
from wharfinger.conductor.notifications import events
from wharfinger.conductor.operations import WORKFLOWS
from wharfinger.conductor.workflow import End, Then

# Lateness beyond this is an outage of ours, not the ordinary delay of a sweep.
PUNCTUAL_SECONDS = 5.0
LATER_RELEASE_SECONDS = 10.0
STAGES_KEPT = 50


def advance(account: Account) -> None:
    was_alive = account.server.deleted_at is None
    claims.take_operators_word(account)
    if account.server.claim_id and account.home is None:
        _lose_home(account)
    devices.follow_claims(account)
    if operation := account.operation:
        _run(account, operation)
    while account.operation is None and (operation := resting.follow(account)):
        account.operations.append(operation)
        _run(account, operation)
    if account.reservation and not (account.operation and account.operation.kind == kinds.BUILD.operation):
        account.reservation.leave(account.server)
    claims.release_unwanted(account)
    holdings.assign_holders(account)
    connections.confirm(account)
    claims.send_orders(account)
    devices.follow_claims(account)
    devices.forget_refusals(account)
    attachments.send_errands(account)
    resting.show_facts(account)
    events.note_state(account)
    if was_alive and account.server.deleted_at is not None:
        _drop_bulk(account.server)
    account.server.due_at = account.due_at
    account.server.timed_at = None if account.due_at is None else account.now


def _drop_bulk(server: Server) -> None:
    """No quota counts a deleted server, so it keeps nothing that a user can make large."""
    server.metadata, server.tags = {}, ()
    server.boot = msgspec.structs.replace(server.boot, keypair=None, user_data=None, hints={})
    server.image = msgspec.structs.replace(server.image, properties={})


def _run(account: Account, operation: Operation) -> None:
    workflow = WORKFLOWS.get(operation.kind)
    if workflow is None or operation.version > workflow.version:
        account.note(f"its {operation.kind} operation, version {operation.version}, is left to a later release.")
        account.look_again_at(account.now + LATER_RELEASE_SECONDS)
        return
    workflow.bring_up_to_date(operation)
    if operation.wait is None:
        events.began(account, operation)
    state = msgspec.convert(operation.state, workflow.state)
    then: Then = waits.Next(workflow.first_step) if operation.wait is None else _resume(account, operation)
    if isinstance(then, waits.Wait) and account.in_doubt and account.destination:
        # Any of its guests may have the only copy by now, so it must give up none. The hold is not held against it.
        then.excuse(claims.HELD_BACK_SECONDS)
        operation.wait = waits.dump(then)
        account.look_again_at(account.now + claims.HELD_BACK_SECONDS)
        return
    while not isinstance(then, End):
        if isinstance(then, waits.Next):
            _note_stage(operation, then, account.now)
            try:
                then = workflow.steps[then.step](Job(account, operation, state, then.fault))
                devices.follow_claims(account)
            except MissingRecord:
                then = End(Fault(message=resting.MISSING))
        elif operation.signal in then.on_signal:
            then = waits.Next(then.on_signal[operation.signal])
        elif following := then.check(account):
            then = following
        else:
            operation.state, operation.wait = msgspec.to_builtins(state), waits.dump(then)
            return
    _end(account, operation, then)


def _note_stage(operation: Operation, then: waits.Next, now: float) -> None:
    cause = (then.fault.details or then.fault.message) if then.fault else ""
    operation.history = (*operation.history[1 - STAGES_KEPT :], Stage(then.step, now, cause))


def _lose_home(account: Account) -> None:
    """The host has destroyed the guest, on an order that a restored database has forgotten.

    If that was one end of a move, the other end is kept.
    """
    server, operation = account.server, account.operation
    kept = next((claim for claim in account.claims if not claim.releasing), None)
    server.claim_id = kept.id if kept else None
    account.show_on(kept)
    if operation and operation.kind == kinds.DELETE.operation:
        return
    if kept and operation and account.migration and account.awaits_verdict:
        # Only a revert destroys this end alone.
        operation.signal, server.task_state = Signal.REVERT, kinds.REVERT.task_state
        account.migration.status = MigrationStatus.REVERTING
        return
    message = "A move of the server could not be traced, so an operator must check it." if kept else resting.MISSING
    server.vm_state, server.power = VmState.ERROR, Power.ABSENT
    server.fault = Fault(message=message, created_at=account.now)
    if operation:
        _end(account, operation, End(server.fault))


def _resume(account: Account, operation: Operation) -> waits.Wait:
    wait = waits.load(operation.wait or {})
    lateness = account.now - (account.server.due_at or account.now)
    if lateness > PUNCTUAL_SECONDS:
        wait.excuse(lateness)
    if seconds := timers.set_back_by(account):
        wait.set_back(seconds)
    return wait


def _end(account: Account, operation: Operation, end: End) -> None:
    server = account.server
    server.task_state = None
    fault = end.fault and end.fault.dated(account.now)
    if operation.signal_action_id:
        account.turn.ended_actions[operation.signal_action_id] = fault
    if fault:
        account.note(f"{operation.kind} failed: {fault.message} {fault.details}")
        if account.migration and account.migration.id == operation.id:
            account.migration.status = MigrationStatus.ERROR
        if server.vm_state is VmState.ERROR:
            server.fault = fault
    events.ended(account, operation, fault)
    operation.end(Result.FAILED if fault else Result.DONE, account.now, fault)
