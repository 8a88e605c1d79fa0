"""Applies the operator's decision to keep or remove a guest that is missing from a restored database.

The guest is removed like any other: it gets a claim, which is then released.
"""

import copy

import msgspec

from wharfinger.apidb.records.attachment import Goal, Phase, VolumeAttachment
from wharfinger.apidb.records.claim import Claim, Release
from wharfinger.apidb.records.operation import MigrationStatus, Result
from wharfinger.common import actions
from wharfinger.conductor.engine import claims, devices
from wharfinger.conductor.engine.events import OperatorDecision
from wharfinger.conductor.engine.server_state import ServerState
from wharfinger.conductor.engine.status import VM_STATE_OF_POWER


def apply_decision(state: ServerState, decision: OperatorDecision) -> None:
    action_id = state.txn.new_id()
    if claim := state.claim(decision.claim.id):
        _update_known_claim(state, claim, decision)
    else:
        claim = copy.copy(decision.claim)
        claim.operation_id = claim.holder_id = action_id
        # No order is recorded yet. The destroy is ordered when it can be sent, and then knows whether the disks are in
        # use.
        claim.release = None if decision.keep else Release(since=state.now)
        state.claims.append(claim)
        if decision.keep:
            _adopt(state, claim, decision)
    _restore_devices(state, claim, decision)
    request = msgspec.structs.replace(decision.request, now=state.now)
    state.record_action("keep-guest" if decision.keep else "remove-guest", action_id, request)


def _update_known_claim(state: ServerState, claim: Claim, decision: OperatorDecision) -> None:
    state.server.image, state.server.image_id = decision.image, decision.image.id
    claim.order = msgspec.structs.replace(claim.order, epoch=max(claim.order.epoch, decision.claim.order.epoch))
    claims.order(state, claim, actions.CheckPower())


def _adopt(state: ServerState, claim: Claim, decision: OperatorDecision) -> None:
    server = state.server
    state.end_operation(Result.PREEMPTED, state.now)
    if state.migration:
        # The move did not produce this guest, however far it had got.
        state.migration.status = MigrationStatus.CANCELLED
    for other in (other for other in state.claims if other is not claim):
        other.holder_id = claim.operation_id
        if other.releasing:
            # Its pending destroy may delete disks that the server now uses.
            other.order = msgspec.structs.replace(other.order, action=None)
    server.claim_id, server.vm_state, server.planned = claim.id, VM_STATE_OF_POWER[claim.report.power], None
    server.flavor, server.flavor_id = decision.flavor, decision.flavor.id
    server.image, server.image_id = decision.image, decision.image.id
    server.launched_at = server.launched_at or state.now
    server.note_size(state.now)
    claim.holder_id = server.id
    state.set_shown_host(claim)
    claims.order(state, claim, actions.CheckPower())


def _restore_devices(state: ServerState, claim: Claim, decision: OperatorDecision) -> None:
    """Record the exports that the guest uses. An export missing from the records would be deleted while in use."""
    for volume in state.volumes:
        if found := decision.volumes.get(volume.resource_id or ""):
            volume.volume = msgspec.structs.replace(found, exports=volume.exports | found.exports)
            devices.add_to_claim(claim, volume)
        if decision.keep:
            volume.delete_on_release = False
    for item in state.devices if decision.keep else ():
        in_use = item.resource_id in decision.volumes
        if isinstance(item, VolumeAttachment) and not in_use:
            item.mark_detaching()
        elif in_use or item.phase is not Phase.DETACHING:
            item.goal, item.phase, item.queued_change = Goal.NONE, Phase.ATTACHED, None
            # A first attempt would create a port without looking for one from an attempt that the restore lost.
            item.attempts = max(item.attempts, 1)
            devices.add_to_claim(claim, item)
