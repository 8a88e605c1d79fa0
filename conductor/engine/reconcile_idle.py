"""A server between operations: it shows what its guest does, and its ports and its charge follow where it is."""

import msgspec

from wharfinger.apidb.schema.records import Claim, Fault, Operation, Request, VmState
from wharfinger.apidb.servers import kinds, requests
from wharfinger.apidb.servers.devices import subject
from wharfinger.common.actions import TakeOver
from wharfinger.common.model import Power
from wharfinger.conductor.engine import claims, devices
from wharfinger.conductor.engine.server_state import ServerState

SHOWN = {
    Power.RUNNING: VmState.ACTIVE,
    Power.RESCUED: VmState.RESCUED,
    Power.PAUSED: VmState.PAUSED,
    Power.SUSPENDED: VmState.SUSPENDED,
    Power.STOPPED: VmState.STOPPED,
    Power.CRASHED: VmState.STOPPED,
}
WITHOUT_GUEST = (VmState.SHELVED_OFFLOADED, VmState.DELETED, VmState.ERROR)
MISSING = "The guest is no longer on its host."


def follow(state: ServerState) -> Operation | None:
    """Returns an operation that the cloud begins by itself."""
    server, home = state.server, state.home
    # An order that still stands will decide, so the guest is not resumed under it.
    interrupted = home and home.lost_power and home.action is None and server.vm_state is VmState.ACTIVE
    if home and home.power is Power.HELD:
        _take_over(state, home)
    elif home:
        _show_guest(state)
    elif server.vm_state not in WITHOUT_GUEST:
        _fail(state, Fault(message=MISSING))
    if server.vm_state is not VmState.ERROR and server.deleted_at is None:
        server.fault = None
    server.charge(server.flavor)
    devices.follow_server(state)
    if waiting := _take_asked(state) or _take_planned(state):
        return waiting
    if interrupted and state.settings.resume_guests:
        server.vm_state = VmState.STOPPED
        return requests.begin(server, kinds.START, state.txn.new_id(), own_request(state))
    return None


def state_at_rest(state: ServerState) -> VmState:
    """What the server shows once no operation is under way."""
    server, home = state.server, state.home
    if home is None:
        return server.vm_state if server.vm_state in WITHOUT_GUEST else VmState.ERROR
    recovered = server.vm_state is VmState.ERROR and server.fault and server.fault.passing and home.is_done
    if home.power is Power.HELD or not (recovered or server.vm_state in (*SHOWN.values(), VmState.RESIZED)):
        return server.vm_state
    return SHOWN.get(home.power, VmState.ERROR if home.action is None else server.vm_state)


def show_facts(state: ServerState) -> None:
    devices.show(state)
    if home := state.home:
        state.server.power = Power.PAUSED if home.power is Power.HELD else home.power


def own_request(state: ServerState) -> Request:
    return Request(id=f"req-{state.txn.new_id()}", user_id=None, project_id=None, now=state.now)


def _take_over(state: ServerState, home: Claim) -> None:
    """A later order replaced the one that was to end a live migration. Its memory may be out of date."""
    if home.action is None and home.send_at > state.now:
        state.look_again_at(home.send_at)
    elif home.action is None:
        claims.order(state, home, TakeOver(run=state.server.vm_state is VmState.ACTIVE, keep_memory=False))


def _show_guest(state: ServerState) -> None:
    vm_state = state_at_rest(state)
    if vm_state is VmState.ERROR and state.server.vm_state is not VmState.ERROR:
        _fail(state, Fault(message=f"{MISSING} Rebuild the server, or delete it.", passing=True))
    state.server.vm_state = vm_state


def _fail(state: ServerState, fault: Fault) -> None:
    state.note(fault.message)
    state.server.vm_state = VmState.ERROR
    state.server.fault = fault.dated(state.now)


def _take_asked(state: ServerState) -> Operation | None:
    """The change to a port or a volume that has queued longest."""
    queue = [(item.asked, item) for item in state.attachments if item.asked]
    if state.home and not devices.is_ready(state.home):
        # Nobody waits for these, and a guest must not miss one.
        queue = [(asked, item) for asked, item in queue if asked.kind != kinds.EXTEND_VOLUME.operation]
    if not queue:
        return None
    asked, attachment = min(queue, key=lambda entry: entry[0].at)
    if asked.kind not in kinds.DEVICE_CHANGES:
        return None
    kind, request = kinds.DEVICE_CHANGES[asked.kind], msgspec.structs.replace(asked.request, now=state.now)
    return requests.begin(state.server, kind, state.txn.new_id(), request, subject(attachment))


def _take_planned(state: ServerState) -> Operation | None:
    server, planned = state.server, state.server.planned
    if planned is None or planned.kind not in kinds.PLANNABLE:
        return None
    kind = kinds.PLANNABLE[planned.kind]
    if server.deleted_at or server.vm_state not in kind.allowed_in:
        server.planned = None
    elif planned.at > state.now:
        state.look_again_at(planned.at)
    else:
        server.planned, request = None, msgspec.structs.replace(planned.request, now=state.now)
        return requests.begin(server, kind, state.txn.new_id(), request)
    return None
