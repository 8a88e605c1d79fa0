"""Live migration. It goes only forward once the guest has switched.

The source decides: the destination holds its copy paused until it has proof that the source's guest is gone. The
source's driver gives that proof, and the conductor gives it again. While it is not known whether the guest has
switched, the server keeps both claims and both hosts are asked.
"""

from wharfinger.apidb.schema.records import Fault, MigrationStatus, Signal, VmState
from wharfinger.common.actions import Listen, SendLive, StopListening, TakeOver, Urge
from wharfinger.common.protocol.messages import Purpose
from wharfinger.conductor.engine import devices
from wharfinger.conductor.engine.host_search import Search
from wharfinger.conductor.engine.step_context import StepContext
from wharfinger.conductor.engine.waits import AwaitPortsActive
from wharfinger.conductor.engine.workflow import End, Then, Workflow

TOO_LATE = Fault(code=409, message="The guest had already switched to its destination.")


class LiveMigration(Search):
    # Remembered while the server shows ERROR.
    paused: bool = False


LIVE_MIGRATE = Workflow("live-migrate", LiveMigration)


@LIVE_MIGRATE.step("find_host")
def find_host(ctx: StepContext[LiveMigration]) -> Then:
    wish = ctx.data.wish(Purpose.LIVE_MIGRATION, ctx.server.pinned_zone)
    return ctx.place(wish, then=attach, otherwise=stay).unless(Signal.ABORT, stay)


@LIVE_MIGRATE.step("attach")
def attach(ctx: StepContext[LiveMigration]) -> Then:
    ctx.show("migrating", MigrationStatus.PREPARING)
    # OVN may send its event as soon as it hears of the destination.
    for device in devices.kept(ctx.state):
        device.plugged = False
    wait = ctx.attach(ctx.destination, live=True, then=prepare, otherwise=leave_host, overdue=stay)
    return wait.unless(Signal.ABORT, stay)


@LIVE_MIGRATE.step("prepare")
def prepare(ctx: StepContext[LiveMigration]) -> Then:
    if devices.leftovers(ctx.state, ctx.home):
        # The guest cannot take along what the destination will not have.
        wait = ctx.order(ctx.home, devices.setting(ctx.state, ctx.home), then=prepare, otherwise=stay)
        return wait.unless(Signal.ABORT, stay)
    action = Listen(ctx.guest_spec(ctx.destination), ctx.copies_disks)
    wait = ctx.order(ctx.destination, action, within=ctx.settings.build_timeout, then=await_ports, otherwise=leave_host)
    return wait.unless(Signal.ABORT, stay)


@LIVE_MIGRATE.step("await_ports")
def await_ports(ctx: StepContext[LiveMigration]) -> Then:
    if not (ctx.settings.live_migration_awaits_ports and ctx.settings.plugging_timeout):
        return ctx.go(copy)
    deadline = ctx.now + ctx.settings.plugging_timeout
    return AwaitPortsActive(then=copy, otherwise=stay, overdue=stay, deadline=deadline).unless(Signal.ABORT, stay)


@LIVE_MIGRATE.step("leave_host")
def leave_host(ctx: StepContext[LiveMigration]) -> Then:
    ctx.bind_ports_to(ctx.home)
    return ctx.tidy(then=find_host if ctx.data.leave_destination(ctx) else stay)


@LIVE_MIGRATE.step("copy")
def copy(ctx: StepContext[LiveMigration]) -> Then:
    ctx.show("migrating", MigrationStatus.RUNNING)
    wait = ctx.send_live(_send(ctx, Urge.NONE), then=arrive, otherwise=ask_both)
    return wait.unless(Signal.ABORT, ask_both).unless(Signal.COMPLETE, hurry)


@LIVE_MIGRATE.step("hurry")
def hurry(ctx: StepContext[LiveMigration]) -> Then:
    return ctx.send_live(_send(ctx, Urge.COMPLETE), then=arrive, otherwise=ask_both).unless(Signal.ABORT, ask_both)


@LIVE_MIGRATE.step("ask_both")
def ask_both(ctx: StepContext[LiveMigration]) -> Then:
    ctx.data.remember(ctx.fault)
    if ctx.source.action:
        ctx.tell(ctx.source, _send(ctx, Urge.ABORT))
    ctx.tell(ctx.destination, StopListening())
    return ctx.locate_guest(switched=arrive, stayed=find_it_stayed, overdue=show_doubt)


@LIVE_MIGRATE.step("show_doubt")
def show_doubt(ctx: StepContext[LiveMigration]) -> Then:
    """The user sees why. Whoever cannot wait for the hosts can delete or evacuate the server."""
    ctx.data.paused |= ctx.server.vm_state is VmState.PAUSED
    ctx.server.vm_state, ctx.server.fault = VmState.ERROR, ctx.fault and ctx.fault.dated(ctx.now)
    ctx.tell(ctx.destination, StopListening())
    return ctx.locate_guest(switched=arrive, stayed=find_it_stayed, overdue=show_doubt)


@LIVE_MIGRATE.step("find_it_stayed")
def find_it_stayed(ctx: StepContext[LiveMigration]) -> Then:
    _end_doubt(ctx)
    # Only its own word proves that nothing runs there.
    ctx.destination.fenced = ctx.destination.is_done
    return ctx.go(stay)


@LIVE_MIGRATE.step("stay")
def stay(ctx: StepContext[LiveMigration]) -> Then:
    ctx.data.remember(ctx.fault)
    if ctx.state.destination:
        ctx.release(ctx.destination)
    ctx.bind_ports_to(ctx.home)
    return ctx.tidy(then=fail)


@LIVE_MIGRATE.step("fail")
def fail(ctx: StepContext[LiveMigration]) -> Then:
    if ctx.operation.signal is Signal.ABORT:
        ctx.show(None, MigrationStatus.CANCELLED)
        return End()
    return End(ctx.data.fault)


@LIVE_MIGRATE.step("arrive")
def arrive(ctx: StepContext[LiveMigration]) -> Then:
    _end_doubt(ctx)
    source = ctx.source
    # A source that has lost its guest cannot say whether that ran on after the copy.
    keep_memory = source.is_done or ctx.destination.power.arrived
    source.fenced = True
    ctx.live_on(ctx.destination)
    ctx.release(source)
    action = TakeOver(run=ctx.server.vm_state is not VmState.PAUSED, keep_memory=keep_memory)
    return ctx.order_if_heard(ctx.home, action, then=clear_up)


@LIVE_MIGRATE.step("clear_up")
def clear_up(ctx: StepContext[LiveMigration]) -> Then:
    return ctx.tidy(then=succeed)


@LIVE_MIGRATE.step("succeed")
def succeed(ctx: StepContext[LiveMigration]) -> Then:
    if ctx.operation.signal is Signal.ABORT:
        ctx.answer_signal(TOO_LATE)
    ctx.show(None, MigrationStatus.COMPLETED)
    return End()


def _send(ctx: StepContext[LiveMigration], urge: Urge) -> SendLive:
    return SendLive(ctx.destination.offer, ctx.copies_disks, urge, ctx.settings.live_migration_timeout)


def _end_doubt(ctx: StepContext[LiveMigration]) -> None:
    if ctx.server.vm_state is VmState.ERROR:
        ctx.server.vm_state = VmState.PAUSED if ctx.data.paused else VmState.ACTIVE
