"""Ensures that a host connects a volume only with connection details that Cinder has just confirmed.

Once a Cinder attachment is deleted, its LUN may be reused for another project's volume. An order that connects volumes
is therefore committed first, which makes Cinder protect its attachments from deletion. The order is held back while
reconcile tasks read those attachments again and replace any that is gone. It is then sent with the details that they
found.
"""

import msgspec

from wharfinger.apidb.records.claim import Claim
from wharfinger.common import actions
from wharfinger.common.model import Power
from wharfinger.conductor.engine import claims, devices
from wharfinger.conductor.engine.server_state import MissingRecord, ServerState

WITH_SPEC = (actions.Spawn, actions.Rebuild, actions.Receive, actions.Listen)
WITH_DEVICES = (actions.PowerOn, actions.Reboot, actions.Rescue)


def confirm(state: ServerState) -> None:
    volumes = devices.attached(state.volumes)
    for claim in state.claims if volumes else ():
        action = claim.order.action
        if not (action and isinstance(claim.order.pending, (*WITH_SPEC, *WITH_DEVICES))):
            continue
        devices.add_to_claim(claim, *volumes)
        if claims.is_held_back(state, claim):
            continue
        boot_id = state.site(claim).boot_id
        if claims.connects_volumes(claim) and (claim.order.send_at == 0 or claim.order.sent_to_boot != boot_id):
            # The order is new, or the host has restarted since it was sent.
            claim.order = msgspec.structs.replace(claim.order, send_at=state.now, sent_to_boot=boot_id)
            for item in volumes:
                item.refresh()
        elif claims.awaited_device(state, claim) is None:
            _update_order(state, claim, actions.unpack(action))


def _update_order(state: ServerState, claim: Claim, action: actions.Action) -> None:
    # A suspended guest's devices cannot change, so it cannot get the device list while one is being detached.
    if (
        isinstance(action, actions.PowerOn)
        and claim.report.power is Power.SUSPENDED
        and devices.pending_unplug(state, claim)
    ):
        return
    try:
        now = devices.desired_devices(state, claim)
    except MissingRecord:
        # This happens only for a running or paused guest, which keeps its existing connections.
        return
    if isinstance(action, WITH_SPEC):
        ordered = action.spec.volumes
        action = msgspec.structs.replace(action, spec=msgspec.structs.replace(action.spec, volumes=now.volumes))
    else:
        assert isinstance(action, WITH_DEVICES)
        ordered = action.devices.volumes if action.devices else ()
        action = msgspec.structs.replace(action, devices=now)
    exports = {volume.id: volume.export_id for volume in now.volumes}
    if claim.order.sends == 0:
        claim.order = msgspec.structs.replace(claim.order, action=actions.pack(action))
    elif any(exports.get(volume.id, volume.export_id) != volume.export_id for volume in ordered):
        # The host may have the order already, and would ignore another with the same epoch.
        claims.order(state, claim, action)
