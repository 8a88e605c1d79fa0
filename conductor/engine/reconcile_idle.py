"""Reconciles a server that has no operation.

Its status follows its guest's power state, its ports are bound to its host, and its quota usage follows its flavor.
"""

import msgspec

from wharfinger.apidb.records.claim import Claim
from wharfinger.apidb.records.operation import Operation
from wharfinger.apidb.records.server import Fault, VmState
from wharfinger.apidb.servers import commands
from wharfinger.apidb.servers.attachments import device_change
from wharfinger.common.actions import CheckPower, TakeOver
from wharfinger.common.model import Power
from wharfinger.conductor.engine import claims, crash_restarts, devices
from wharfinger.conductor.engine.server_state import ServerState
from wharfinger.conductor.engine.status import GUEST_MISSING, WITHOUT_GUEST, idle_vm_state


def reconcile(state: ServerState) -> Operation | None:
    """Bring an idle server in line with its guest. Begins and returns the next operation, if there is one.

    The server must have no operation. This sets its `vm_state`, fault and quota usage, and the goals of its
    attachments, and may issue an order to its current claim. A server whose guest is missing goes to ERROR. The next
    operation is a queued device change, or else a planned operation, or else the restart of a guest that has crashed
    or whose host lost power.
    """
    server, current_claim = state.server, state.current_claim
    # A pending order that changes the guest will decide its power state, so the guest is then not resumed.
    interrupted = (
        current_claim
        and current_claim.report.lost_power
        and isinstance(current_claim.order.pending, CheckPower | None)
        and server.vm_state is VmState.ACTIVE
    )
    if current_claim and current_claim.report.power is Power.HELD:
        _finish_live_migration(state, current_claim)
    elif current_claim:
        crash_restarts.note_crash(state, current_claim)
        _sync_vm_state(state)
    elif server.vm_state not in WITHOUT_GUEST:
        _fail(state, Fault(message=GUEST_MISSING))
    if server.vm_state is not VmState.ERROR and server.deleted_at is None:
        server.fault = None
    if current_claim and server.node:
        # The node may have been renamed.
        server.node = state.site(current_claim).node
    server.charge(server.flavor)
    devices.sync_with_server(state)
    if waiting := _begin_queued_change(state) or _begin_planned(state) or crash_restarts.begin_restart(state):
        return waiting
    if interrupted and state.settings.resume_guests:
        server.vm_state = VmState.STOPPED
        return state.begin_operation(commands.Start(), state.txn.new_id(), state.internal_request())
    return None


def _finish_live_migration(state: ServerState, current_claim: Claim) -> None:
    """A later order superseded the one that was to end a live migration. The guest's memory may be out of date."""
    if current_claim.order.action is None and current_claim.order.send_at > state.now:
        state.schedule_check(current_claim.order.send_at)
    elif current_claim.order.action is None:
        claims.order(state, current_claim, TakeOver(run=state.server.vm_state is VmState.ACTIVE, keep_memory=False))


def _sync_vm_state(state: ServerState) -> None:
    vm_state = idle_vm_state(state)
    if vm_state is VmState.ERROR and state.server.vm_state is not VmState.ERROR:
        _fail(state, Fault(message=f"{GUEST_MISSING} Rebuild the server, or delete it.", passing=True))
    state.server.vm_state = vm_state


def _fail(state: ServerState, fault: Fault) -> None:
    state.log(fault.message)
    state.server.vm_state = VmState.ERROR
    state.server.fault = fault.dated(state.now)


def _begin_queued_change(state: ServerState) -> Operation | None:
    """Begin the port or volume change that has been queued longest."""
    queue = [(item.queued_change, item) for item in state.devices if item.queued_change]
    if state.current_claim and not devices.can_change_devices(state.current_claim):
        # Volume extensions stay queued: nobody waits for them, and the guest must not miss one.
        queue = [(change, item) for change, item in queue if change.kind != commands.ExtendVolume.kind]
    if not queue:
        return None
    change, attachment = min(queue, key=lambda entry: entry[0].at)
    if change.kind not in commands.DEVICE_CHANGES:
        return None
    kind, request = commands.DEVICE_CHANGES[change.kind], msgspec.structs.replace(change.request, now=state.now)
    return state.begin_operation(device_change(kind, attachment), state.txn.new_id(), request)


def _begin_planned(state: ServerState) -> Operation | None:
    server, planned = state.server, state.server.planned
    if planned is None or planned.kind not in commands.BY_KIND:
        return None
    kind = commands.BY_KIND[planned.kind]
    if server.deleted_at or server.vm_state not in kind.allowed_in:
        server.planned = None
    elif planned.at > state.now:
        state.schedule_check(planned.at)
    else:
        server.planned, request = None, msgspec.structs.replace(planned.request, now=state.now)
        return state.begin_operation(kind(), state.txn.new_id(), request)
    return None
