"""Resize, and cold migration, which is a resize to the same flavor on another host.

The source keeps its disks until the user confirms. Any failure before the guest has started on the destination
returns the server to its source, with its old flavor and power state. A revert that fails leaves it where it was.

An end lets go of the volumes as soon as it is stopped, since Cinder protects only one attachment of each.
"""

from wharfinger.apidb.schema.records import Claim, Fault, MigrationStatus, Signal, VmState
from wharfinger.common.actions import Action, Look, PowerOff, PowerOn, Receive, Send, unpack
from wharfinger.common.model import Flavor, Power
from wharfinger.common.protocol.messages import Purpose
from wharfinger.conductor.engine import devices
from wharfinger.conductor.engine.host_search import Search
from wharfinger.conductor.engine.step_context import FENCING_SECONDS, StepContext
from wharfinger.conductor.engine.waits import StepName
from wharfinger.conductor.engine.workflow import End, Then, Workflow


class Resize(Search):
    # None for a migration.
    flavor: Flavor | None = None
    old_flavor: Flavor | None = None
    was_running: bool = False
    source_stopped: bool = False
    # A drain's move confirms itself.
    confirms: bool = False
    # Once the destination has failed to show its guest, only the user confirms.
    distrusted: bool = False


RESIZE = Workflow("resize", Resize)


@RESIZE.step("begin")
def begin(ctx: StepContext[Resize]) -> Then:
    ctx.data.old_flavor, ctx.data.was_running = ctx.server.flavor, ctx.server.vm_state is VmState.ACTIVE
    return ctx.go(find_host)


@RESIZE.step("find_host")
def find_host(ctx: StepContext[Resize]) -> Then:
    state = ctx.data
    ctx.show("resize_prep", MigrationStatus.PRE_MIGRATING)
    may_stay = bool(state.flavor) and ctx.settings.resize_in_place and not state.failed_nodes
    purpose = Purpose.RESIZE if state.flavor else Purpose.MIGRATION
    wish = state.wish(purpose, ctx.server.pinned_zone, flavor=state.flavor, may_stay=may_stay)
    return ctx.place(wish, then=send, otherwise=go_back)


@RESIZE.step("send")
def send(ctx: StepContext[Resize]) -> Then:
    ctx.show("resize_migrating", MigrationStatus.MIGRATING)
    ctx.data.source_stopped = True
    action = Send(ctx.grace, devices.without_volumes(ctx.state, ctx.source))
    return ctx.order(ctx.source, action, within=ctx.settings.transfer_timeout, then=bind_ports, otherwise=go_back)


@RESIZE.step("bind_ports")
def bind_ports(ctx: StepContext[Resize]) -> Then:
    return ctx.attach(ctx.destination, then=receive, otherwise=leave_host, overdue=go_back)


@RESIZE.step("receive")
def receive(ctx: StepContext[Resize]) -> Then:
    ctx.show("resize_migrated", MigrationStatus.POST_MIGRATING)
    action = Receive(ctx.guest_spec(ctx.destination, flavor=ctx.data.flavor), ctx.source.offer, ctx.copies_disks)
    steps = {"then": start, "otherwise": leave_host, "overdue": go_back}
    return ctx.order(ctx.destination, action, within=ctx.settings.transfer_timeout, **steps)


@RESIZE.step("start")
def start(ctx: StepContext[Resize]) -> Then:
    ctx.show("resize_finish")
    return _restore_power(ctx, ctx.destination, then=arrive, otherwise=leave_host, overdue=go_back)


@RESIZE.step("arrive")
def arrive(ctx: StepContext[Resize]) -> Then:
    ctx.live_on(ctx.destination, ctx.data.flavor)
    ctx.server.vm_state, ctx.server.launched_at = VmState.RESIZED, ctx.now
    ctx.show(None)
    ctx.announce("resize.end", "resize_finish.end")
    return ctx.go(await_verdict)


@RESIZE.step("await_verdict")
def await_verdict(ctx: StepContext[Resize]) -> Then:
    ctx.show(None, MigrationStatus.FINISHED)
    window = 0 if ctx.data.confirms else ctx.settings.confirm_after
    wait = ctx.await_verdict(None if ctx.data.distrusted else window, overdue=confirm)
    return wait.unless(Signal.CONFIRM, confirm).unless(Signal.REVERT, reach_source)


@RESIZE.step("confirm")
def confirm(ctx: StepContext[Resize]) -> Then:
    """The source's disks go only once the destination has shown that it still has the guest."""
    if ctx.state.source is None:
        # A restored database had forgotten the confirm.
        return ctx.go(confirmed)
    ctx.show("resize_confirming", MigrationStatus.CONFIRMING)
    action = unpack(ctx.home.action) if ctx.home.action else Look()
    return ctx.order(ctx.home, action, then=drop_source, otherwise=refuse_confirm)


@RESIZE.step("drop_source")
def drop_source(ctx: StepContext[Resize]) -> Then:
    if ctx.home.power is Power.ABSENT and not ctx.server.planned:
        return ctx.go(refuse_confirm, Fault(code=409, message="The resized guest is no longer on its host. Revert."))
    ctx.release(ctx.source)
    return ctx.tidy(then=confirmed)


@RESIZE.step("refuse_confirm")
def refuse_confirm(ctx: StepContext[Resize]) -> Then:
    if ctx.server.planned:
        return ctx.go(drop_source)
    ctx.data.distrusted = True
    return ctx.go(refuse_verdict)


@RESIZE.step("confirmed")
def confirmed(ctx: StepContext[Resize]) -> Then:
    return _finish(ctx, MigrationStatus.CONFIRMED)


# A failure on the way.


@RESIZE.step("leave_host")
def leave_host(ctx: StepContext[Resize]) -> Then:
    return ctx.tidy(then=find_host) if ctx.data.leave_destination(ctx) else ctx.go(restart_source)


@RESIZE.step("go_back")
def go_back(ctx: StepContext[Resize]) -> Then:
    ctx.data.remember(ctx.fault)
    if ctx.state.destination:
        ctx.release(ctx.destination)
    return ctx.go(restart_source)


@RESIZE.step("restart_source")
def restart_source(ctx: StepContext[Resize]) -> Then:
    if not ctx.data.source_stopped:
        return ctx.go(clear_up)
    _return_devices(ctx, ctx.home)
    return ctx.order_if_heard(ctx.home, _old_power(ctx), then=clear_up)


@RESIZE.step("clear_up")
def clear_up(ctx: StepContext[Resize]) -> Then:
    return ctx.tidy(then=fail)


@RESIZE.step("fail")
def fail(ctx: StepContext[Resize]) -> Then:
    return End(ctx.data.fault)


# A revert.


@RESIZE.step("reach_source")
def reach_source(ctx: StepContext[Resize]) -> Then:
    """The guest is left running until the source has shown that it can take it back."""
    if ctx.state.destination is None:
        # A restored database had forgotten the revert.
        ctx.live_on(ctx.source, ctx.data.old_flavor)
        return ctx.go(reverted)
    if ctx.home.power is not Power.ABSENT:
        ctx.data.was_running = ctx.home.power.live or ctx.home.lost_power
    return ctx.order(ctx.source, PowerOff(0), then=stop_destination, otherwise=refuse_verdict)


@RESIZE.step("stop_destination")
def stop_destination(ctx: StepContext[Resize]) -> Then:
    action = PowerOff(ctx.grace, devices.without_volumes(ctx.state, ctx.destination))
    if ctx.state.site(ctx.destination).forced_down:
        return ctx.order_if_heard(ctx.destination, action, then=check_stopped, patience=FENCING_SECONDS)
    return ctx.order(ctx.destination, action, then=check_stopped, otherwise=check_stopped)


@RESIZE.step("check_stopped")
def check_stopped(ctx: StepContext[Resize]) -> Then:
    ctx.destination.fenced |= ctx.state.site(ctx.destination).forced_down
    return ctx.go(undo_revert if ctx.destination.may_run else bind_ports_back)


@RESIZE.step("bind_ports_back")
def bind_ports_back(ctx: StepContext[Resize]) -> Then:
    return ctx.attach(ctx.source, then=start_source, otherwise=undo_revert, overdue=undo_revert)


@RESIZE.step("start_source")
def start_source(ctx: StepContext[Resize]) -> Then:
    return _restore_power(ctx, ctx.source, then=return_to_source, otherwise=undo_revert, overdue=undo_revert)


@RESIZE.step("return_to_source")
def return_to_source(ctx: StepContext[Resize]) -> Then:
    ctx.live_on(ctx.source, ctx.data.old_flavor)
    ctx.release(ctx.destination)
    ctx.server.launched_at = ctx.now
    return ctx.tidy(then=reverted)


@RESIZE.step("reverted")
def reverted(ctx: StepContext[Resize]) -> Then:
    return _finish(ctx, MigrationStatus.REVERTED)


@RESIZE.step("undo_revert")
def undo_revert(ctx: StepContext[Resize]) -> Then:
    ctx.tell(ctx.source, PowerOff(0, devices.without_volumes(ctx.state, ctx.source)))
    _return_devices(ctx, ctx.destination)
    ctx.tell(ctx.destination, _old_power(ctx))
    return ctx.go(refuse_verdict)


@RESIZE.step("refuse_verdict")
def refuse_verdict(ctx: StepContext[Resize]) -> Then:
    ctx.answer_signal(ctx.fault)
    return ctx.go(await_verdict)


def _old_power(ctx: StepContext[Resize]) -> Action:
    return PowerOn() if ctx.data.was_running else PowerOff(0)


def _restore_power(
    ctx: StepContext[Resize], claim: Claim, *, then: StepName, otherwise: StepName, overdue: StepName
) -> Then:
    """On an end whose ports and volumes are ready."""
    if ctx.data.was_running:
        return ctx.start_guest(claim, then=then, otherwise=otherwise, overdue=overdue)
    plugged = devices.setting(ctx.state, claim)
    action = PowerOff(0, plugged if plugged.volumes else None)
    return ctx.order(claim, action, then=then, otherwise=otherwise, overdue=overdue)


def _return_devices(ctx: StepContext[Resize], claim: Claim) -> None:
    """Without waiting for them. The order that starts the guest does that."""
    devices.hold(claim, *devices.kept(ctx.state))
    ctx.bind_ports_to(claim)


def _finish(ctx: StepContext[Resize], status: MigrationStatus) -> Then:
    ctx.show(None, status)
    ctx.server.vm_state = VmState.ACTIVE if ctx.data.was_running else VmState.STOPPED
    return End()


MIGRATE = RESIZE.under("migrate")
