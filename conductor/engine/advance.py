"""Advances one server as far as it can go, by changing its `ServerState` and filling the outbox.

The same code runs after a message, a timer and a crash, so there is no separate recovery code.
"""

import copy

import msgspec

from wharfinger.apidb.records.operation import HistoryEntry, MigrationStatus, Operation, Result, Signal
from wharfinger.apidb.records.server import Fault, Server, VmState
from wharfinger.apidb.servers import commands
from wharfinger.common.model import Power
from wharfinger.conductor.engine import (
    allocations,
    attachments,
    claims,
    devices,
    notify,
    order_secrets,
    reconcile_idle,
    status,
    timers,
    volume_connections,
    waits,
)
from wharfinger.conductor.engine.server_state import MissingRecord, ServerState
from wharfinger.conductor.engine.step_context import StepContext
from wharfinger.conductor.engine.workflow import End, Then, Workflows

# A server that is processed later than this was delayed by a conductor outage, not by ordinary polling.
MAX_NORMAL_DELAY_SECONDS = 5.0
UNKNOWN_VERSION_RETRY_SECONDS = 10.0
MAX_HISTORY = 50
QUARANTINED = "the operator's decision, since a host contradicts the database: see the audit"


def advance(state: ServerState, workflows: Workflows) -> None:
    """Run the server's operation until it waits or ends, then update its claims, orders and devices to match.

    The transaction's events must have been applied to `state`. This changes its records in place, adds orders,
    scheduler requests and tasks to the outbox, and sets when the server is next due. It is safe to call at any time.

    An operation that fails ends with a fault, and raises nothing. An exception means a bug: the caller rolls the
    transaction back and postpones the server. The order of the five stages matters, and the comment on each says why.
    """
    server = state.server
    was_undeleted = server.deleted_at is None
    # Steps choose by the server's state, so they must not see an ERROR that an operator has set in the meantime.
    reset = server.undo_reset()

    # 1. Settle what the events mean for the claims, because steps and waits trust them. Fences come first: they decide
    # which guests may still run, and so which devices are still held. A wait then sees the devices' new goals.
    claims.apply_forced_down(state)
    if server.claim_id and state.current_claim is None:
        _handle_lost_claim(state)
    devices.sync_with_claims(state)

    # 2. Run operations until one waits. Only an idle server is reconciled, which may begin the next operation. A server
    # leaves its reservation afterwards, when it is known whether its build goes on.
    wait = _run(state, operation, workflows) if (operation := state.operation) else None
    if reset and (state.operation or (server.claim_id and server.vm_state in commands.Evacuate.allowed_in)):
        server.reset_to_error(reset, busy=state.operation is not None)
    while state.operation is None and (operation := reconcile_idle.reconcile(state)):
        wait = _run(state, operation, workflows)
    if state.reservation and not (state.operation and state.operation.kind == commands.Build.kind):
        state.reservation.leave(server)

    # 3. Only now is it known which claims are still needed. A release recognises a move's source by its holder, so
    # holders change after it. Orders are sent last: a superseded order then never leaves, a release's destroy leaves at
    # once, law 8 is checked against the final claims, and `confirm` can hold back an order that connects volumes.
    claims.release_unused(state)
    allocations.assign_holders(state)
    volume_connections.confirm(state)
    claims.send_orders(state)
    order_secrets.drop_unneeded_passwords(state)

    # 4. Stage 3 has changed which claims list which devices, so goals are set again before tasks start. A fault is
    # cleared after the waits of stage 2 have seen it, and before tasks start, because it would block the retry.
    devices.sync_with_claims(state)
    devices.clear_faults(state)
    attachments.send_tasks(state)

    # 5. Describe the result. The notification copies the shown fields, including those that a deleted server then
    # drops. The due time comes last, because any stage may have asked for an earlier one.
    status.update_shown_fields(state)
    notify.emit_state_change(state)
    if was_undeleted and server.deleted_at is not None:
        _drop_large_fields(server)
    if wait:
        server.waits_for = QUARANTINED if state.quarantined else wait.describe(state)
    server.due_at = state.due_at
    server.timed_at = None if state.due_at is None else state.now


def _drop_large_fields(server: Server) -> None:
    """No quota counts a deleted server, so it must not keep fields that a user can make large."""
    server.metadata, server.tags, server.hardware = {}, (), None
    server.boot = msgspec.structs.replace(server.boot, keypair=None, user_data=None, files=(), hints={})
    server.image = msgspec.structs.replace(server.image, properties={})


def _run(state: ServerState, operation: Operation, workflows: Workflows) -> waits.Wait | None:
    """Run the operation's steps until it ends, or has to wait. Returns that wait.

    It resumes from the stored wait, or begins with the first step, and stores the operation's data and its new wait. A
    signal that the wait names takes priority over the wait's own condition. A step that lacks a claim or an attachment
    fails the operation. An operation of a later release is left unchanged, for a conductor that knows it.
    """
    workflow = workflows.get(operation.kind)
    if workflow is None or operation.version > workflow.version:
        state.log(f"its {operation.kind} operation (version {operation.version}) needs a later release.")
        state.schedule_check(state.now + UNKNOWN_VERSION_RETRY_SECONDS)
        return None
    workflow.bring_up_to_date(operation)
    if operation.wait is None:
        notify.operation_started(state, operation)
    data = msgspec.convert(operation.state, workflow.data)
    then: Then = waits.Next(workflow.first_step) if operation.wait is None else _resume(state, operation)
    if isinstance(then, waits.Wait) and state.quarantined and state.destination:
        # Any of the server's guests may have the only copy of its data by now, so no step may release a claim. Time in
        # quarantine does not count against the operation's deadline.
        then.postpone(claims.HELD_BACK_SECONDS)
        operation.wait = waits.dump(then)
        state.schedule_check(state.now + claims.HELD_BACK_SECONDS)
        return then
    while not isinstance(then, End):
        if isinstance(then, waits.Next):
            step = workflow.steps[then.step]
            _record_step(operation, step.__name__, then.fault, state.now)
            notify.step_started(state, operation, then.step)
            try:
                then = step(StepContext(state, operation, data, then.fault))
                devices.sync_with_claims(state)
            except MissingRecord:
                then = End(Fault(message=status.GUEST_MISSING))
        elif operation.signal in then.on_signal:
            notify.signal_received(state, operation)
            then = waits.Next(then.on_signal[operation.signal])
        elif following := then.check(state):
            then = following
        else:
            operation.state, operation.wait = msgspec.to_builtins(data), waits.dump(then)
            return then
    _end(state, operation, then)
    return None


def _record_step(operation: Operation, name: str, fault: Fault | None, now: float) -> None:
    cause = (fault.details or fault.message) if fault else ""
    operation.history = (*operation.history[1 - MAX_HISTORY :], HistoryEntry(name, now, cause))


def _handle_lost_claim(state: ServerState) -> None:
    """Handle a guest that its host destroyed on an order that is missing from a restored database.

    If that guest was one side of a move, the server keeps the other side.
    """
    server, operation = state.server, state.operation
    kept = next((claim for claim in state.claims if not claim.releasing), None)
    server.claim_id = kept.id if kept else None
    state.set_shown_host(kept)
    if operation and operation.kind == commands.Delete.kind:
        return
    if kept and operation and state.migration and state.awaits_confirm:
        # Only a revert destroys the destination's guest and keeps the source's.
        operation.signal, server.task_state = Signal.REVERT, commands.REVERT.task_state
        state.migration.status = MigrationStatus.REVERTING
        return
    message = (
        "The outcome of a move of the server is unknown. An operator must check it." if kept else status.GUEST_MISSING
    )
    server.vm_state, server.power = VmState.ERROR, Power.ABSENT
    server.fault = Fault(message=message, created_at=state.now)
    if operation:
        _end(state, operation, End(server.fault))


def _resume(state: ServerState, operation: Operation) -> waits.Wait:
    """Load the stored wait, and adjust its deadlines for a conductor outage or a clock that was set back."""
    wait = waits.load(operation.wait or {})
    delay = state.now - (state.server.due_at or state.now)
    if delay > MAX_NORMAL_DELAY_SECONDS:
        wait.postpone(delay)
    if seconds := timers.set_back_by(state):
        wait.set_back(seconds)
    return wait


def _end(state: ServerState, operation: Operation, end: End) -> None:
    fault = end.fault and end.fault.dated(state.now)
    if fault:
        state.log(f"{operation.kind} failed: {fault.message} {fault.details}")
        if state.server.vm_state is VmState.ERROR:
            state.server.fault = fault
    # The notification needs the operation's options, which ending it clears.
    with_options = copy.copy(operation)
    state.end_operation(Result.FAILED if fault else Result.DONE, state.now, fault)
    order_secrets.keep_password(state, operation, with_options.state)
    notify.operation_ended(state, with_options, fault)
