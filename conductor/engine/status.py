"""Derives the status that users see from a server's claims and attachments."""

from wharfinger.apidb.records.server import VmState
from wharfinger.common.model import Power
from wharfinger.conductor.engine import devices
from wharfinger.conductor.engine.server_state import ServerState

VM_STATE_OF_POWER = {
    Power.RUNNING: VmState.ACTIVE,
    Power.RESCUED: VmState.RESCUED,
    Power.PAUSED: VmState.PAUSED,
    Power.SUSPENDED: VmState.SUSPENDED,
    Power.STOPPED: VmState.STOPPED,
    Power.CRASHED: VmState.STOPPED,
}
WITHOUT_GUEST = (VmState.SHELVED_OFFLOADED, VmState.DELETED, VmState.ERROR)
GUEST_MISSING = "The guest is no longer on its host."


def idle_vm_state(state: ServerState) -> VmState:
    """Return the `vm_state` that the server shows once no operation is running."""
    server, current_claim = state.server, state.current_claim
    if current_claim is None:
        return server.vm_state if server.vm_state in WITHOUT_GUEST else VmState.ERROR
    recovered = server.vm_state is VmState.ERROR and server.fault and server.fault.passing and current_claim.is_done
    if current_claim.report.power is Power.HELD or not (
        recovered or server.vm_state in (*VM_STATE_OF_POWER.values(), VmState.RESIZED)
    ):
        return server.vm_state
    return VM_STATE_OF_POWER.get(
        current_claim.report.power, VmState.ERROR if current_claim.order.action is None else server.vm_state
    )


def update_shown_fields(state: ServerState) -> None:
    devices.update_shown_devices(state)
    if current_claim := state.current_claim:
        state.server.power = Power.PAUSED if current_claim.report.power is Power.HELD else current_claim.report.power
