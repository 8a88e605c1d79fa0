"""What the operator's word on a guest does to its server's account. A guest is removed as any is: by way of a claim."""

import copy

import msgspec

from wharfinger.apidb.records import Claim, Goal, MigrationStatus, Operation, Phase, Result
from wharfinger.common import actions
from wharfinger.conductor import claims, devices
from wharfinger.conductor.account import Account
from wharfinger.conductor.events import Ruled
from wharfinger.conductor.resting import SHOWN


def take_ruling(account: Account, ruling: Ruled) -> None:
    record = _record(account, ruling)
    if claim := account.claim(ruling.claim.id):
        _catch_up(account, claim, ruling)
    else:
        claim = copy.copy(ruling.claim)
        claim.operation_id = claim.holder_id = record.id
        # With no order standing, a destroy is ordered when it can leave, and so knows whether the disks are in use.
        claim.releasing = not ruling.keep
        account.claims.append(claim)
        if ruling.keep:
            _adopt(account, claim, ruling)
    _take_devices(account, claim, ruling)
    account.operations.append(record)


def _catch_up(account: Account, claim: Claim, ruling: Ruled) -> None:
    account.server.image, account.server.image_id = ruling.image, ruling.image.id
    claim.epoch = max(claim.epoch, ruling.claim.epoch)
    claims.order(account, claim, actions.Look())


def _adopt(account: Account, claim: Claim, ruling: Ruled) -> None:
    server = account.server
    if operation := account.operation:
        if operation.signal_action_id:
            account.turn.ended_actions[operation.signal_action_id] = None
        operation.end(Result.PREEMPTED, account.now)
    if account.migration:
        account.migration.status = MigrationStatus.CANCELLED
    for other in (other for other in account.claims if other is not claim):
        other.holder_id = claim.operation_id
        if other.releasing:
            # Its destroy may name disks that the server now lives on.
            other.action = None
    server.claim_id, server.vm_state, server.task_state, server.planned = claim.id, SHOWN[claim.power], None, None
    server.flavor, server.flavor_id = ruling.flavor, ruling.flavor.id
    server.image, server.image_id = ruling.image, ruling.image.id
    server.launched_at = server.launched_at or account.now
    server.note_size(account.now)
    claim.holder_id = server.id
    account.show_on(claim)
    claims.order(account, claim, actions.Look())


def _take_devices(account: Account, claim: Claim, ruling: Ruled) -> None:
    """An export that the books did not name would be deleted, from under the guest that is using it."""
    for item in (item for item in account.attachments if item.is_device):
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


def _record(account: Account, ruling: Ruled) -> Operation:
    request = ruling.request
    return Operation(
        id=account.turn.new_id(),
        server_id=account.server.id,
        active_for=None,
        kind="keep-guest" if ruling.keep else "remove-guest",
        request_id=request.id,
        user_id=request.user_id,
        project_id=request.project_id,
        started_at=account.now,
        finished_at=account.now,
        result=Result.DONE,
    )
