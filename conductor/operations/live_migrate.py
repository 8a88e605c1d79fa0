"""Live migration. It cannot be rolled back once the guest has switched to the destination.

The source decides the outcome: the destination keeps its copy paused until it has proof that the source's guest is
gone. The source's driver sends that proof, and the conductor sends it again. While it is unknown whether the guest has
switched, the server keeps both claims and both hosts are queried.
"""

from wharfinger.apidb.records.claim import FenceEvidence
from wharfinger.apidb.records.operation import MigrationStatus, Signal
from wharfinger.apidb.records.server import Fault, VmState
from wharfinger.apidb.servers import commands
from wharfinger.common.actions import Listen, SendLive, StopListening, TakeOver, Urge
from wharfinger.common.protocol.messages import Purpose
from wharfinger.conductor.engine import devices
from wharfinger.conductor.engine.step_context import StepContext
from wharfinger.conductor.engine.waits import AwaitPortsActive
from wharfinger.conductor.engine.workflow import End, Then, Workflow
from wharfinger.conductor.operations.host_search import HostSearch

TOO_LATE = Fault(code=409, message="The guest had already switched to its destination.")


class LiveMigration(commands.LiveMigrate, HostSearch):
    fault: Fault | None = None
    # Whether the server was paused. Saved here while it shows ERROR.
    paused: bool = False


LIVE_MIGRATE = Workflow(commands.LiveMigrate, LiveMigration)


@LIVE_MIGRATE.step("find_host")
def find_host(ctx: StepContext[LiveMigration]) -> Then:
    spec = ctx.data.request_spec(Purpose.LIVE_MIGRATION, ctx.server.pinned_zone)
    return ctx.await_host(spec, then=attach, otherwise=roll_back).interrupt_on(Signal.ABORT, roll_back)


@LIVE_MIGRATE.step("attach")
def attach(ctx: StepContext[LiveMigration]) -> Then:
    ctx.set_task_state("migrating", MigrationStatus.PREPARING)
    # OVN may send its event as soon as the port has a binding on the destination.
    for port in devices.attached(ctx.state.ports):
        port.plug_confirmed = False
    wait = ctx.attach(ctx.destination, live=True, then=prepare, otherwise=release_failed_host, overdue=roll_back)
    return wait.interrupt_on(Signal.ABORT, roll_back)


@LIVE_MIGRATE.step("prepare")
def prepare(ctx: StepContext[LiveMigration]) -> Then:
    if devices.pending_unplug(ctx.state, ctx.current_claim):
        # Unplug detached devices first: the guest cannot migrate with a device that the destination will not have.
        wait = ctx.order(
            ctx.current_claim, devices.desired_devices(ctx.state, ctx.current_claim), then=prepare, otherwise=roll_back
        )
        return wait.interrupt_on(Signal.ABORT, roll_back)
    action = Listen(ctx.guest_spec(ctx.destination), ctx.copies_disks)
    wait = ctx.order(
        ctx.destination, action, within=ctx.settings.build_timeout, then=await_ports, otherwise=release_failed_host
    )
    return wait.interrupt_on(Signal.ABORT, roll_back)


@LIVE_MIGRATE.step("await_ports")
def await_ports(ctx: StepContext[LiveMigration]) -> Then:
    if not (ctx.settings.live_migration_awaits_ports and ctx.settings.plugging_timeout):
        return ctx.go_to(copy)
    deadline = ctx.now + ctx.settings.plugging_timeout
    return AwaitPortsActive(then=copy, otherwise=roll_back, overdue=roll_back, deadline=deadline).interrupt_on(
        Signal.ABORT, roll_back
    )


@LIVE_MIGRATE.step("leave_host")
def release_failed_host(ctx: StepContext[LiveMigration]) -> Then:
    ctx.bind_ports_to(ctx.current_claim)
    return ctx.await_cleanup(then=find_host if ctx.data.release_destination(ctx) else roll_back)


@LIVE_MIGRATE.step("copy")
def copy(ctx: StepContext[LiveMigration]) -> Then:
    ctx.set_task_state("migrating", MigrationStatus.RUNNING)
    wait = ctx.send_live(_send_action(ctx, Urge.NONE), then=switch_to_destination, otherwise=locate_guest)
    return wait.interrupt_on(Signal.ABORT, locate_guest).interrupt_on(Signal.COMPLETE, force_complete)


@LIVE_MIGRATE.step("hurry")
def force_complete(ctx: StepContext[LiveMigration]) -> Then:
    return ctx.send_live(
        _send_action(ctx, Urge.COMPLETE), then=switch_to_destination, otherwise=locate_guest
    ).interrupt_on(Signal.ABORT, locate_guest)


@LIVE_MIGRATE.step("ask_both")
def locate_guest(ctx: StepContext[LiveMigration]) -> Then:
    ctx.data.record_fault(ctx.fault)
    if ctx.source.order.action:
        ctx.order_without_waiting(ctx.source, _send_action(ctx, Urge.ABORT))
    ctx.order_without_waiting(ctx.destination, StopListening())
    return ctx.locate_guest(switched=switch_to_destination, stayed=confirm_on_source, overdue=report_unknown_outcome)


@LIVE_MIGRATE.step("show_doubt")
def report_unknown_outcome(ctx: StepContext[LiveMigration]) -> Then:
    """Show the fault and keep querying. A user who cannot wait for the hosts can delete or evacuate the server."""
    ctx.data.paused |= ctx.server.vm_state is VmState.PAUSED
    ctx.server.vm_state, ctx.server.fault = VmState.ERROR, ctx.fault and ctx.fault.dated(ctx.now)
    ctx.order_without_waiting(ctx.destination, StopListening())
    return ctx.locate_guest(switched=switch_to_destination, stayed=confirm_on_source, overdue=report_unknown_outcome)


@LIVE_MIGRATE.step("find_it_stayed")
def confirm_on_source(ctx: StepContext[LiveMigration]) -> Then:
    _clear_error_state(ctx)
    # Only the destination's own report proves that no guest runs there.
    if ctx.destination.is_done:
        ctx.fence(ctx.destination, FenceEvidence.NEVER_ARRIVED)
    return ctx.go_to(roll_back)


@LIVE_MIGRATE.step("stay")
def roll_back(ctx: StepContext[LiveMigration]) -> Then:
    ctx.data.record_fault(ctx.fault)
    if ctx.state.destination:
        ctx.release(ctx.destination)
    ctx.bind_ports_to(ctx.current_claim)
    return ctx.await_cleanup(then=fail)


@LIVE_MIGRATE.step("fail")
def fail(ctx: StepContext[LiveMigration]) -> Then:
    if ctx.operation.signal is Signal.ABORT:
        ctx.set_task_state(None, MigrationStatus.CANCELLED)
        return End()
    return End(ctx.data.fault)


@LIVE_MIGRATE.step("arrive")
def switch_to_destination(ctx: StepContext[LiveMigration]) -> Then:
    _clear_error_state(ctx)
    source = ctx.source
    # A source that has lost its guest cannot tell whether the guest kept running after the copy.
    keep_memory = source.is_done or ctx.destination.report.power.arrived
    ctx.fence(source, FenceEvidence.MIGRATED_AWAY)
    ctx.make_current(ctx.destination)
    ctx.release(source)
    action = TakeOver(run=ctx.server.vm_state is not VmState.PAUSED, keep_memory=keep_memory)
    return ctx.order_best_effort(ctx.current_claim, action, then=clean_up)


@LIVE_MIGRATE.step("clear_up")
def clean_up(ctx: StepContext[LiveMigration]) -> Then:
    return ctx.await_cleanup(then=succeed)


@LIVE_MIGRATE.step("succeed")
def succeed(ctx: StepContext[LiveMigration]) -> Then:
    if ctx.operation.signal is Signal.ABORT:
        ctx.finish_signal(TOO_LATE)
    ctx.set_task_state(None, MigrationStatus.COMPLETED)
    return End()


def _send_action(ctx: StepContext[LiveMigration], urge: Urge) -> SendLive:
    return SendLive(ctx.destination.report.offer, ctx.copies_disks, urge, ctx.settings.live_migration_timeout)


def _clear_error_state(ctx: StepContext[LiveMigration]) -> None:
    if ctx.server.vm_state is VmState.ERROR:
        ctx.server.vm_state = VmState.PAUSED if ctx.data.paused else VmState.ACTIVE
