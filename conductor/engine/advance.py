"""Taking one account as far as it can go. This is pure: it changes the account and fills the outbox.

The same look follows a message, a timer and a crash, so recovery has no code of its own.
"""

import msgspec

from wharfinger.apidb.schema.records import Fault, MigrationStatus, Operation, Result, Server, Signal, Stage, VmState
from wharfinger.apidb.servers import kinds
from wharfinger.common.model import Power
from wharfinger.conductor.engine import (
    allocations,
    attachments,
    claims,
    devices,
    notify,
    reconcile_idle,
    timers,
    volume_connections,
    waits,
)
from wharfinger.conductor.engine.server_state import MissingRecord, ServerState
from wharfinger.conductor.engine.step_context import StepContext
from wharfinger.conductor.engine.workflow import End, Then, Workflows

# Lateness beyond this is an outage of ours, not the ordinary delay of a sweep.
PUNCTUAL_SECONDS = 5.0
LATER_RELEASE_SECONDS = 10.0
STAGES_KEPT = 50


def advance(state: ServerState, workflows: Workflows) -> None:
    was_alive = state.server.deleted_at is None
    claims.take_operators_word(state)
    if state.server.claim_id and state.home is None:
        _lose_home(state)
    devices.follow_claims(state)
    if operation := state.operation:
        _run(state, operation, workflows)
    while state.operation is None and (operation := reconcile_idle.follow(state)):
        state.operations.append(operation)
        _run(state, operation, workflows)
    if state.reservation and not (state.operation and state.operation.kind == kinds.BUILD.operation):
        state.reservation.leave(state.server)
    claims.release_unwanted(state)
    allocations.assign_holders(state)
    volume_connections.confirm(state)
    claims.send_orders(state)
    devices.follow_claims(state)
    devices.forget_refusals(state)
    attachments.send_tasks(state)
    reconcile_idle.show_facts(state)
    notify.note_state(state)
    if was_alive and state.server.deleted_at is not None:
        _drop_bulk(state.server)
    state.server.due_at = state.due_at
    state.server.timed_at = None if state.due_at is None else state.now


def _drop_bulk(server: Server) -> None:
    """No quota counts a deleted server, so it keeps nothing that a user can make large."""
    server.metadata, server.tags = {}, ()
    server.boot = msgspec.structs.replace(server.boot, keypair=None, user_data=None, hints={})
    server.image = msgspec.structs.replace(server.image, properties={})


def _run(state: ServerState, operation: Operation, workflows: Workflows) -> None:
    workflow = workflows.get(operation.kind)
    if workflow is None or operation.version > workflow.version:
        state.note(f"its {operation.kind} operation, version {operation.version}, is left to a later release.")
        state.look_again_at(state.now + LATER_RELEASE_SECONDS)
        return
    workflow.bring_up_to_date(operation)
    if operation.wait is None:
        notify.began(state, operation)
    data = msgspec.convert(operation.state, workflow.state)
    then: Then = waits.Next(workflow.first_step) if operation.wait is None else _resume(state, operation)
    if isinstance(then, waits.Wait) and state.in_doubt and state.destination:
        # Any of its guests may have the only copy by now, so it must give up none. The hold is not held against it.
        then.excuse(claims.HELD_BACK_SECONDS)
        operation.wait = waits.dump(then)
        state.look_again_at(state.now + claims.HELD_BACK_SECONDS)
        return
    while not isinstance(then, End):
        if isinstance(then, waits.Next):
            _note_stage(operation, then, state.now)
            try:
                then = workflow.steps[then.step](StepContext(state, operation, data, then.fault))
                devices.follow_claims(state)
            except MissingRecord:
                then = End(Fault(message=reconcile_idle.MISSING))
        elif operation.signal in then.on_signal:
            then = waits.Next(then.on_signal[operation.signal])
        elif following := then.check(state):
            then = following
        else:
            operation.state, operation.wait = msgspec.to_builtins(data), waits.dump(then)
            return
    _end(state, operation, then)


def _note_stage(operation: Operation, then: waits.Next, now: float) -> None:
    cause = (then.fault.details or then.fault.message) if then.fault else ""
    operation.history = (*operation.history[1 - STAGES_KEPT :], Stage(then.step, now, cause))


def _lose_home(state: ServerState) -> None:
    """The host has destroyed the guest, on an order that a restored database has forgotten.

    If that was one end of a move, the other end is kept.
    """
    server, operation = state.server, state.operation
    kept = next((claim for claim in state.claims if not claim.releasing), None)
    server.claim_id = kept.id if kept else None
    state.show_on(kept)
    if operation and operation.kind == kinds.DELETE.operation:
        return
    if kept and operation and state.migration and state.awaits_verdict:
        # Only a revert destroys this end alone.
        operation.signal, server.task_state = Signal.REVERT, kinds.REVERT.task_state
        state.migration.status = MigrationStatus.REVERTING
        return
    message = (
        "A move of the server could not be traced, so an operator must check it." if kept else reconcile_idle.MISSING
    )
    server.vm_state, server.power = VmState.ERROR, Power.ABSENT
    server.fault = Fault(message=message, created_at=state.now)
    if operation:
        _end(state, operation, End(server.fault))


def _resume(state: ServerState, operation: Operation) -> waits.Wait:
    wait = waits.load(operation.wait or {})
    lateness = state.now - (state.server.due_at or state.now)
    if lateness > PUNCTUAL_SECONDS:
        wait.excuse(lateness)
    if seconds := timers.set_back_by(state):
        wait.set_back(seconds)
    return wait


def _end(state: ServerState, operation: Operation, end: End) -> None:
    server = state.server
    server.task_state = None
    fault = end.fault and end.fault.dated(state.now)
    if operation.signal_action_id:
        state.txn.ended_actions[operation.signal_action_id] = fault
    if fault:
        state.note(f"{operation.kind} failed: {fault.message} {fault.details}")
        if state.migration and state.migration.id == operation.id:
            state.migration.status = MigrationStatus.ERROR
        if server.vm_state is VmState.ERROR:
            server.fault = fault
    notify.ended(state, operation, fault)
    operation.end(Result.FAILED if fault else Result.DONE, state.now, fault)
