"""Evacuate: make the guest anew elsewhere, on the operator's word that its host is fenced.

Disks on shared storage are kept, so only a host that reaches them will do. The source keeps its claim until its host
returns and removes the guest. After a failure the server is on its source still, and in ERROR until that host is back
or another evacuation succeeds.
"""

import msgspec

from wharfinger.apidb.hosts.nodes import Reach
from wharfinger.apidb.schema.records import Claim, Fault, MigrationStatus, Operation, VmState
from wharfinger.common.actions import Look, PowerOff, PowerOn, Rebuild, SendLive, StopListening, TakeOver, Urge
from wharfinger.common.model import Offer, Power
from wharfinger.common.protocol.messages import Purpose
from wharfinger.conductor.engine.host_search import Search
from wharfinger.conductor.engine.step_context import FENCING_SECONDS, StepContext
from wharfinger.conductor.engine.waits import StepName
from wharfinger.conductor.engine.workflow import End, Then, Workflow

HOST_IS_BACK = Fault(code=409, message="The server's host is up again, so the server was left on it.")
UNKNOWN_OUTCOME = Fault(
    code=504,
    message="It is not known yet whether the live migration reached its destination.",
    details="Its destination is silent too. Once that host is fenced, force it down.",
)
OUT_OF_REACH = Fault(message="The chosen host cannot reach the server's disks.")
ASK_AGAIN_SECONDS = 5


class Evacuate(Search):
    arrive_stopped: bool = False
    admin_password: str | None = None
    # Where its disks are. None if they cannot be kept, or the operator has given them up.
    storage_id: str | None = None
    # It was accepted before `storage_id` was recorded, so its destination may not reach the disks.
    storage_unknown: bool = False
    # It took over from a live migration.
    may_have_switched: bool = False
    was_running: bool = False


EVACUATE = Workflow("evacuate", Evacuate)


@EVACUATE.upgrade
def _note_unknown_storage(operation: Operation) -> None:
    operation.state = {**operation.state, "storage_unknown": True}


@EVACUATE.step("begin")
def begin(ctx: StepContext[Evacuate]) -> Then:
    server = ctx.server
    ctx.data.was_running = server.vm_state is VmState.ACTIVE or server.power.live or ctx.home.lost_power
    if ctx.home.action:
        # What the pre-empted operation ordered must not be carried out if the host returns.
        ctx.tell(ctx.home, Look())
    others = [claim for claim in ctx.state.claims if claim is not ctx.home and not claim.releasing]
    if ctx.data.may_have_switched and others and others[0].may_run:
        others[0].holder_id = ctx.operation.id
        return ctx.go(ask_other_end)
    ctx.release_leftovers()
    return ctx.go(find_host)


@EVACUATE.step("ask_other_end")
def ask_other_end(ctx: StepContext[Evacuate]) -> Then:
    """The live migration's destination may have the guest, and its newest data."""
    return ctx.order(_other_end(ctx), StopListening(), then=hear_other_end, otherwise=show_doubt)


@EVACUATE.step("show_doubt")
def show_doubt(ctx: StepContext[Evacuate]) -> Then:
    if ctx.state.site(_other_end(ctx)).forced_down:
        return ctx.go(hear_other_end)
    ctx.server.vm_state, ctx.server.fault = VmState.ERROR, UNKNOWN_OUTCOME.dated(ctx.now)
    return ctx.await_signal(ASK_AGAIN_SECONDS, overdue=ask_other_end)


@EVACUATE.step("hear_other_end")
def hear_other_end(ctx: StepContext[Evacuate]) -> Then:
    other = _other_end(ctx)
    if other.power.arrived:
        _leave_source(ctx)
        return _arrive(ctx, other)
    if other.power is Power.ABSENT or ctx.state.site(other).forced_down:
        ctx.release(other)
        return ctx.go(find_host)
    if ctx.state.reach(ctx.state.site(ctx.home)) is Reach.UP:
        question = SendLive(Offer(), copy_disks=False, urge=Urge.ABORT)
        return ctx.order_if_heard(ctx.home, question, then=stop_for_held_copy, otherwise=hear_source)
    return ctx.go(stop_for_held_copy)


@EVACUATE.step("hear_source")
def hear_source(ctx: StepContext[Evacuate]) -> Then:
    if ctx.home.action or ctx.home.power is Power.ABSENT:
        return ctx.go(stop_for_held_copy)
    other = _other_end(ctx)
    other.fenced = True
    ctx.release(other)
    return ctx.go(give_up, HOST_IS_BACK)


@EVACUATE.step("stop_for_held_copy")
def stop_for_held_copy(ctx: StepContext[Evacuate]) -> Then:
    return _stop(ctx, ctx.home, then=take_held_copy)


@EVACUATE.step("take_held_copy")
def take_held_copy(ctx: StepContext[Evacuate]) -> Then:
    """Its disks are whole. Its memory is given up, since the source may have run on after the copy."""
    other = _other_end(ctx)
    if ctx.home.action is None and ctx.home.may_run:
        ctx.release(other)
        return ctx.go(give_up)
    return ctx.order(other, TakeOver(run=False, keep_memory=False), then=start_held_copy, otherwise=show_doubt)


@EVACUATE.step("start_held_copy")
def start_held_copy(ctx: StepContext[Evacuate]) -> Then:
    other = _other_end(ctx)
    _leave_source(ctx)
    ctx.live_on(other)
    starts = ctx.data.was_running and not ctx.data.arrive_stopped
    return ctx.order_if_heard(other, PowerOn() if starts else Look(), then=end_on_held_copy)


@EVACUATE.step("end_on_held_copy")
def end_on_held_copy(ctx: StepContext[Evacuate]) -> Then:
    return _arrive(ctx, ctx.home)


@EVACUATE.step("find_host")
def find_host(ctx: StepContext[Evacuate]) -> Then:
    ctx.show("rebuilding", MigrationStatus.PRE_MIGRATING)
    wish = ctx.data.wish(Purpose.EVACUATION, ctx.server.pinned_zone, storage_id=_storage_to_reach(ctx))
    return ctx.place(wish, then=bind_ports, otherwise=give_up)


@EVACUATE.step("bind_ports")
def bind_ports(ctx: StepContext[Evacuate]) -> Then:
    return ctx.attach(ctx.destination, then=stop_source, otherwise=leave_host, overdue=give_up)


@EVACUATE.step("stop_source")
def stop_source(ctx: StepContext[Evacuate]) -> Then:
    if ctx.state.reach(ctx.state.site(ctx.source)) is Reach.UP:
        return ctx.go(give_up, HOST_IS_BACK)
    return _stop(ctx, ctx.source, then=spawn)


@EVACUATE.step("spawn")
def spawn(ctx: StepContext[Evacuate]) -> Then:
    state, source = ctx.data, ctx.source
    if source.action is None and source.may_run:
        # The host is alive after all, and could not stop the guest.
        return ctx.go(give_up)
    if _abandons_disks(ctx):
        return ctx.go(leave_host, OUT_OF_REACH)
    for claim in ctx.state.claims:
        claim.fenced |= claim.host_id == source.host_id
    ctx.show("rebuild_spawning")
    spec = ctx.guest_spec(ctx.destination, password=state.admin_password)
    action = Rebuild(spec, keep_disks=not ctx.copies_disks, start=state.was_running and not state.arrive_stopped)
    return ctx.make_guest(action, then=arrive, otherwise=leave_host, overdue=give_up)


@EVACUATE.step("arrive")
def arrive(ctx: StepContext[Evacuate]) -> Then:
    if _abandons_disks(ctx):
        return ctx.go(leave_host, OUT_OF_REACH)
    ctx.server.launched_at = ctx.now
    return _arrive(ctx, ctx.destination)


@EVACUATE.step("leave_host")
def leave_host(ctx: StepContext[Evacuate]) -> Then:
    return ctx.tidy(then=find_host if ctx.data.leave_destination(ctx) else give_up)


@EVACUATE.step("give_up")
def give_up(ctx: StepContext[Evacuate]) -> Then:
    ctx.data.remember(ctx.fault)
    if ctx.state.destination:
        ctx.release(ctx.destination)
    ctx.bind_ports_to(ctx.home)
    return ctx.tidy(then=restore_source)


@EVACUATE.step("restore_source")
def restore_source(ctx: StepContext[Evacuate]) -> Then:
    action = PowerOn() if ctx.data.was_running else Look()
    return ctx.order_if_heard(ctx.home, action, then=fail, otherwise=fail_on_dead_host)


@EVACUATE.step("fail")
def fail(ctx: StepContext[Evacuate]) -> Then:
    ctx.server.vm_state = VmState.ACTIVE
    return End(ctx.data.fault)


@EVACUATE.step("fail_on_dead_host")
def fail_on_dead_host(ctx: StepContext[Evacuate]) -> Then:
    ctx.server.vm_state = VmState.ERROR
    return End(ctx.data.fault and msgspec.structs.replace(ctx.data.fault, passing=True))


def _storage_to_reach(ctx: StepContext[Evacuate]) -> str | None:
    if ctx.data.storage_unknown and ctx.server.has_data_on_host:
        return ctx.state.txn.shared_storage.get(ctx.home.node_id)
    return ctx.data.storage_id


def _abandons_disks(ctx: StepContext[Evacuate]) -> bool:
    return _storage_to_reach(ctx) not in (None, ctx.state.site(ctx.destination).storage_id)


def _other_end(ctx: StepContext[Evacuate]) -> Claim:
    # The migration holds it, as it will hold the source once it has a destination of its own.
    return ctx.source


def _stop(ctx: StepContext[Evacuate], source: Claim, *, then: StepName) -> Then:
    patience = FENCING_SECONDS if ctx.state.site(source).takes_orders else 0
    return ctx.order_if_heard(source, PowerOff(0), then=then, patience=patience)


def _leave_source(ctx: StepContext[Evacuate]) -> None:
    ctx.home.holder_id, ctx.home.fenced = ctx.operation.id, True
    ctx.release(ctx.home)


def _arrive(ctx: StepContext[Evacuate], claim: Claim) -> Then:
    ctx.live_on(claim)
    ctx.server.vm_state = VmState.ACTIVE
    ctx.show(None, MigrationStatus.DONE)
    return End()
