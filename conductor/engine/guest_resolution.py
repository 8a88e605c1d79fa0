"""What the operator's word on a guest does to its server's account. A guest is removed as any is: by way of a claim."""

import copy

import msgspec

from wharfinger.apidb.schema.records import Claim, Goal, MigrationStatus, Operation, Phase, Result
from wharfinger.common import actions
from wharfinger.conductor.engine import claims, devices
from wharfinger.conductor.engine.events import Ruled
from wharfinger.conductor.engine.reconcile_idle import SHOWN
from wharfinger.conductor.engine.server_state import ServerState


def take_ruling(state: ServerState, ruling: Ruled) -> None:
    record = _record(state, ruling)
    if claim := state.claim(ruling.claim.id):
        _catch_up(state, claim, ruling)
    else:
        claim = copy.copy(ruling.claim)
        claim.operation_id = claim.holder_id = record.id
        # With no order standing, a destroy is ordered when it can leave, and so knows whether the disks are in use.
        claim.releasing = not ruling.keep
        state.claims.append(claim)
        if ruling.keep:
            _adopt(state, claim, ruling)
    _take_devices(state, claim, ruling)
    state.operations.append(record)


def _catch_up(state: ServerState, claim: Claim, ruling: Ruled) -> None:
    state.server.image, state.server.image_id = ruling.image, ruling.image.id
    claim.epoch = max(claim.epoch, ruling.claim.epoch)
    claims.order(state, claim, actions.Look())


def _adopt(state: ServerState, claim: Claim, ruling: Ruled) -> None:
    server = state.server
    if operation := state.operation:
        if operation.signal_action_id:
            state.txn.ended_actions[operation.signal_action_id] = None
        operation.end(Result.PREEMPTED, state.now)
    if state.migration:
        state.migration.status = MigrationStatus.CANCELLED
    for other in (other for other in state.claims if other is not claim):
        other.holder_id = claim.operation_id
        if other.releasing:
            # Its destroy may name disks that the server now lives on.
            other.action = None
    server.claim_id, server.vm_state, server.task_state, server.planned = claim.id, SHOWN[claim.power], None, None
    server.flavor, server.flavor_id = ruling.flavor, ruling.flavor.id
    server.image, server.image_id = ruling.image, ruling.image.id
    server.launched_at = server.launched_at or state.now
    server.note_size(state.now)
    claim.holder_id = server.id
    state.show_on(claim)
    claims.order(state, claim, actions.Look())


def _take_devices(state: ServerState, claim: Claim, ruling: Ruled) -> None:
    """An export that the books did not name would be deleted, from under the guest that is using it."""
    for item in (item for item in state.attachments if item.is_device):
        if found := ruling.volumes.get(item.resource_id or ""):
            exports = (item.volume.exports if item.volume else {}) | found.exports
            item.volume = msgspec.structs.replace(found, exports=exports)
            devices.hold(claim, item)
        if not ruling.keep:
            continue
        item.discard = False
        if item.is_volume and not found:
            devices.leave(item)
        elif found or item.phase is not Phase.LEAVING:
            item.phase, item.asked, item.goal = Phase.KEPT, None, Goal.NONE
            # Only a first attempt makes a port without looking for the one that a forgotten attempt made.
            item.attempts = max(item.attempts, 1)
            devices.hold(claim, item)


def _record(state: ServerState, ruling: Ruled) -> Operation:
    request = ruling.request
    return Operation(
        id=state.txn.new_id(),
        server_id=state.server.id,
        active_for=None,
        kind="keep-guest" if ruling.keep else "remove-guest",
        request_id=request.id,
        user_id=request.user_id,
        project_id=request.project_id,
        started_at=state.now,
        finished_at=state.now,
        result=Result.DONE,
    )
