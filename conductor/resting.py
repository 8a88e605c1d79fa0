"""A server between operations: it shows what its guest does, and its ports and its charge follow where it is."""

import msgspec

from wharfinger.apidb import kinds, requests
from wharfinger.apidb.devices import subject
from wharfinger.apidb.records import Claim, Fault, Operation, Request, VmState
from wharfinger.common.actions import TakeOver
from wharfinger.common.model import Power
from wharfinger.conductor import claims, devices
from wharfinger.conductor.account import Account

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


def follow(account: Account) -> Operation | None:
    """Returns an operation that the cloud begins by itself."""
    server, home = account.server, account.home
    # An order that still stands will decide, so the guest is not resumed under it.
    interrupted = home and home.lost_power and home.action is None and server.vm_state is VmState.ACTIVE
    if home and home.power is Power.HELD:
        _take_over(account, home)
    elif home:
        _show_guest(account)
    elif server.vm_state not in WITHOUT_GUEST:
        _fail(account, Fault(message=MISSING))
    if server.vm_state is not VmState.ERROR and server.deleted_at is None:
        server.fault = None
    server.charge(server.flavor)
    devices.follow_server(account)
    if waiting := _take_asked(account) or _take_planned(account):
        return waiting
    if interrupted and account.settings.resume_guests:
        server.vm_state = VmState.STOPPED
        return requests.begin(server, kinds.START, account.turn.new_id(), own_request(account))
    return None


def state_at_rest(account: Account) -> VmState:
    """What the server shows once no operation is under way."""
    server, home = account.server, account.home
    if home is None:
        return server.vm_state if server.vm_state in WITHOUT_GUEST else VmState.ERROR
    recovered = server.vm_state is VmState.ERROR and server.fault and server.fault.passing and home.is_done
    if home.power is Power.HELD or not (recovered or server.vm_state in (*SHOWN.values(), VmState.RESIZED)):
        return server.vm_state
    return SHOWN.get(home.power, VmState.ERROR if home.action is None else server.vm_state)


def show_facts(account: Account) -> None:
    devices.show(account)
    if home := account.home:
        account.server.power = Power.PAUSED if home.power is Power.HELD else home.power


def own_request(account: Account) -> Request:
    return Request(id=f"req-{account.turn.new_id()}", user_id=None, project_id=None, now=account.now)


def _take_over(account: Account, home: Claim) -> None:
    """A later order replaced the one that was to end a live migration. Its memory may be out of date."""
    if home.action is None and home.send_at > account.now:
        account.look_again_at(home.send_at)
    elif home.action is None:
        claims.order(account, home, TakeOver(run=account.server.vm_state is VmState.ACTIVE, keep_memory=False))


def _show_guest(account: Account) -> None:
    state = state_at_rest(account)
    if state is VmState.ERROR and account.server.vm_state is not VmState.ERROR:
        _fail(account, Fault(message=f"{MISSING} Rebuild the server, or delete it.", passing=True))
    account.server.vm_state = state


def _fail(account: Account, fault: Fault) -> None:
    account.note(fault.message)
    account.server.vm_state = VmState.ERROR
    account.server.fault = fault.dated(account.now)


def _take_asked(account: Account) -> Operation | None:
    """The change to a port or a volume that has queued longest."""
    queue = [(item.asked, item) for item in account.attachments if item.asked]
    if account.home and not devices.is_ready(account.home):
        # Nobody waits for these, and a guest must not miss one.
        queue = [(asked, item) for asked, item in queue if asked.kind != kinds.EXTEND_VOLUME.operation]
    if not queue:
        return None
    asked, attachment = min(queue, key=lambda entry: entry[0].at)
    if asked.kind not in kinds.DEVICE_CHANGES:
        return None
    kind, request = kinds.DEVICE_CHANGES[asked.kind], msgspec.structs.replace(asked.request, now=account.now)
    return requests.begin(account.server, kind, account.turn.new_id(), request, subject(attachment))


def _take_planned(account: Account) -> Operation | None:
    server, planned = account.server, account.server.planned
    if planned is None or planned.kind not in kinds.PLANNABLE:
        return None
    kind = kinds.PLANNABLE[planned.kind]
    if server.deleted_at or server.vm_state not in kind.allowed_in:
        server.planned = None
    elif planned.at > account.now:
        account.look_again_at(planned.at)
    else:
        server.planned, request = None, msgspec.structs.replace(planned.request, now=account.now)
        return requests.begin(server, kind, account.turn.new_id(), request)
    return None
