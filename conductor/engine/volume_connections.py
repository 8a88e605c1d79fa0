"""No host connects a volume on details that the volume service has not just confirmed.

Once an attachment is deleted, its LUN may be given to another project's volume. So an order that connects volumes is
committed first, which makes its attachments the ones that Cinder protects. It is held back while errands read them
again and replace any that is gone, and it then leaves with what they found.
"""

import msgspec

from wharfinger.apidb.schema.records import Claim
from wharfinger.common import actions
from wharfinger.common.model import Power
from wharfinger.conductor.engine import claims, devices
from wharfinger.conductor.engine.server_state import MissingRecord, ServerState

WITH_SPEC = (actions.Spawn, actions.Rebuild, actions.Receive, actions.Listen)
WITH_DEVICES = (actions.PowerOn, actions.Reboot, actions.Rescue)


def confirm(state: ServerState) -> None:
    volumes = [item for item in devices.kept(state) if item.is_volume]
    for claim in state.claims if volumes else ():
        if not (claim.action and actions.is_kind(claim.action, *WITH_SPEC, *WITH_DEVICES)):
            continue
        devices.hold(claim, *volumes)
        if claims.is_held_back(state, claim):
            continue
        boot_id = state.site(claim).boot_id
        if claims.connects_volumes(claim) and (claim.send_at == 0 or claim.sent_to_boot != boot_id):
            # It is new, or its host has been away.
            claim.send_at, claim.sent_to_boot = state.now, boot_id
            for item in volumes:
                item.refresh()
        elif claims.awaited_device(state, claim) is None:
            _fill_in(state, claim, actions.unpack(claim.action))


def _fill_in(state: ServerState, claim: Claim, action: actions.Action) -> None:
    # A suspended guest's devices cannot change, so it cannot be given the list while one of them is leaving.
    if isinstance(action, actions.PowerOn) and claim.power is Power.SUSPENDED and devices.leftovers(state, claim):
        return
    try:
        now = devices.setting(state, claim)
    except MissingRecord:
        # Only for a guest that is running or paused, and keeps the connections that it has.
        return
    if isinstance(action, WITH_SPEC):
        told = action.spec.volumes
        action = msgspec.structs.replace(action, spec=msgspec.structs.replace(action.spec, volumes=now.volumes))
    else:
        assert isinstance(action, WITH_DEVICES)
        told = action.devices.volumes if action.devices else ()
        action = msgspec.structs.replace(action, devices=now)
    exports = {volume.id: volume.export_id for volume in now.volumes}
    if claim.sends == 0:
        claim.action = actions.pack(action)
    elif any(exports.get(volume.id, volume.export_id) != volume.export_id for volume in told):
        # The host may have the order already, and would ignore another with the same epoch.
        claims.order(state, claim, action)
