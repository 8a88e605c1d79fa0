"""Resize, and cold migration, which is a resize to the same flavor on another host.

The source keeps its disks until the user confirms. Any failure before the guest has started on the destination returns
the server to its source, with its old flavor and power state. A failed revert leaves it on the destination.

Each side disconnects the volumes as soon as its guest is stopped, because Cinder protects only one attachment of each
volume.

Hosts of cells that are not peers never contact each other. The source uploads the root disk to an image, and the
destination builds the guest from that.
"""

import msgspec

from wharfinger.apidb.hosts.sites import Reach
from wharfinger.apidb.records.attachment import ImageRequest
from wharfinger.apidb.records.claim import Claim, FenceEvidence
from wharfinger.apidb.records.operation import MigrationStatus, Signal
from wharfinger.apidb.records.server import Fault, VmState
from wharfinger.apidb.servers import commands
from wharfinger.apidb.servers.request_spec import possible_scope
from wharfinger.common.actions import Action, CheckPower, PowerOff, PowerOn, Rebuild, Receive, Send, unpack
from wharfinger.common.model import Flavor, Power
from wharfinger.common.protocol.messages import CellScope, Purpose
from wharfinger.conductor.engine import attachments, claims, devices
from wharfinger.conductor.engine.step_context import FENCING_SECONDS, StepContext
from wharfinger.conductor.engine.waits import StepName, Wait
from wharfinger.conductor.engine.workflow import End, Then, Workflow
from wharfinger.conductor.operations.host_search import HostSearch
from wharfinger.conductor.operations.shelve import image_to_restore
from wharfinger.conductor.operations.snapshot import upload_image


class Resize(commands.ColdMove, HostSearch):
    fault: Fault | None = None
    old_flavor: Flavor | None = None
    was_running: bool = False
    source_stopped: bool = False
    # Set once the destination has failed to prove that it has the guest. The resize is then never confirmed
    # automatically.
    needs_user_confirm: bool = msgspec.field(name="distrusted", default=False)
    # The revert in progress stands in for an evacuation, so the operator has stated that the destination is off.
    evacuates: bool = False
    # The destination's cell is not a peer of the source's.
    by_image: bool = False
    # The complete or incomplete image of the root disk. A later attempt on another host uses it again.
    image_id: str = ""


RESIZE = Workflow(commands.Resize, Resize)


@RESIZE.step("begin")
def begin(ctx: StepContext[Resize]) -> Then:
    ctx.data.old_flavor, ctx.data.was_running = ctx.server.flavor, ctx.server.vm_state is VmState.ACTIVE
    return ctx.go_to(find_host)


@RESIZE.step("find_host")
def find_host(ctx: StepContext[Resize]) -> Then:
    state = ctx.data
    ctx.set_task_state("resize_prep", MigrationStatus.PRE_MIGRATING)
    may_stay = bool(state.flavor) and ctx.settings.resize_in_place and not state.failed_nodes
    purpose = Purpose.RESIZE if state.flavor else Purpose.MIGRATION
    spec = state.request_spec(purpose, ctx.server.pinned_zone, flavor=state.flavor, may_stay=may_stay)
    return ctx.await_host(spec, then=send, otherwise=roll_back)


@RESIZE.step("send")
def send(ctx: StepContext[Resize]) -> Then:
    ctx.set_task_state("resize_migrating", MigrationStatus.MIGRATING)
    if _needs_image(ctx):
        ctx.data.by_image = True
        return ctx.go_to(create_image)
    ctx.data.source_stopped, ctx.data.by_image = True, False
    action = Send(ctx.shutdown_timeout, devices.without_volumes(ctx.state, ctx.source))
    return ctx.order(ctx.source, action, within=ctx.settings.transfer_timeout, then=bind_ports, otherwise=roll_back)


@RESIZE.step("bind_ports")
def bind_ports(ctx: StepContext[Resize]) -> Then:
    return ctx.attach(
        ctx.destination,
        then=build_from_image if ctx.data.by_image else receive,
        otherwise=release_failed_host,
        overdue=roll_back,
    )


@RESIZE.step("receive")
def receive(ctx: StepContext[Resize]) -> Then:
    ctx.set_task_state("resize_migrated", MigrationStatus.POST_MIGRATING)
    action = Receive(ctx.guest_spec(ctx.destination, flavor=ctx.data.flavor), ctx.source.report.offer, ctx.copies_disks)
    steps = {"then": start, "otherwise": release_failed_host, "overdue": roll_back}
    return ctx.order(ctx.destination, action, within=ctx.settings.transfer_timeout, **steps)


@RESIZE.step("start")
def start(ctx: StepContext[Resize]) -> Then:
    ctx.set_task_state("resize_finish")
    return _restore_power(
        ctx, ctx.destination, then=switch_to_destination, otherwise=release_failed_host, overdue=roll_back
    )


@RESIZE.step("arrive")
def switch_to_destination(ctx: StepContext[Resize]) -> Then:
    ctx.make_current(ctx.destination, ctx.data.flavor)
    if ctx.data.image_id:
        attachments.release(ctx.image(ctx.data.image_id))
    ctx.server.vm_state, ctx.server.launched_at = VmState.RESIZED, ctx.now
    ctx.set_task_state(None)
    ctx.send_notifications("resize.end", "resize_finish.end")
    return ctx.go_to(await_confirm)


@RESIZE.step("await_verdict")
def await_confirm(ctx: StepContext[Resize]) -> Then:
    ctx.set_task_state(None, MigrationStatus.FINISHED)
    window = 0 if ctx.data.confirms else ctx.settings.confirm_after
    wait = ctx.await_confirm(None if ctx.data.needs_user_confirm else window, overdue=confirm)
    return _unless_evacuated(ctx, wait.interrupt_on(Signal.CONFIRM, confirm).interrupt_on(Signal.REVERT, begin_revert))


@RESIZE.step("confirm")
def confirm(ctx: StepContext[Resize]) -> Then:
    """The source's disks are deleted only after the destination has reported that it still has the guest."""
    if ctx.state.source is None:
        # The resize was already confirmed, but the restored database did not record that.
        return ctx.go_to(finish_confirm)
    ctx.set_task_state("resize_confirming", MigrationStatus.CONFIRMING)
    action = unpack(ctx.current_claim.order.action) if ctx.current_claim.order.action else CheckPower()
    return _unless_evacuated(ctx, ctx.order(ctx.current_claim, action, then=release_source, otherwise=reject_confirm))


@RESIZE.step("drop_source")
def release_source(ctx: StepContext[Resize]) -> Then:
    if ctx.current_claim.report.power is Power.ABSENT and not ctx.server.planned:
        return ctx.go_to(
            reject_confirm, Fault(code=409, message="The resized guest is no longer on its host. Revert the resize.")
        )
    ctx.release(ctx.source)
    return ctx.await_cleanup(then=finish_confirm)


@RESIZE.step("refuse_confirm")
def reject_confirm(ctx: StepContext[Resize]) -> Then:
    if ctx.server.planned:
        return ctx.go_to(release_source)
    ctx.data.needs_user_confirm = True
    return ctx.go_to(fail_confirm_or_revert)


@RESIZE.step("confirmed")
def finish_confirm(ctx: StepContext[Resize]) -> Then:
    return _finish(ctx, MigrationStatus.CONFIRMED)


# Steps that carry the root disk to a cell that is not a peer.


@RESIZE.step("create_image")
def create_image(ctx: StepContext[Resize]) -> Then:
    """This comes before the guest is stopped, so that it keeps running if the image service is down."""
    if ctx.server.image.on_volume or ctx.data.image_id:
        return ctx.go_to(stop_source)
    image = ctx.add_image(ImageRequest(shelf=False, in_transit=True, create_as=ctx.server.image.disk_format))
    ctx.data.image_id = image.id
    return ctx.verify_image(image, then=stop_source, otherwise=roll_back)


@RESIZE.step("stop_source")
def stop_source(ctx: StepContext[Resize]) -> Then:
    ctx.data.source_stopped = True
    action = PowerOff(ctx.shutdown_timeout, devices.without_volumes(ctx.state, ctx.source))
    return ctx.order(ctx.source, action, then=upload, otherwise=roll_back)


@RESIZE.step("upload")
def upload(ctx: StepContext[Resize]) -> Then:
    if not ctx.data.image_id or ctx.image(ctx.data.image_id).image:
        return ctx.go_to(bind_ports)
    return upload_image(ctx, ctx.data.image_id, then=verify_image, otherwise=roll_back)


@RESIZE.step("verify_image")
def verify_image(ctx: StepContext[Resize]) -> Then:
    image = ctx.image(ctx.data.image_id)
    image.request = ImageRequest(shelf=False, in_transit=True)
    image.refresh()
    return ctx.verify_image(image, then=bind_ports, otherwise=roll_back)


@RESIZE.step("build_from_image")
def build_from_image(ctx: StepContext[Resize]) -> Then:
    ctx.set_task_state("resize_migrated", MigrationStatus.POST_MIGRATING)
    saved = ctx.image(ctx.data.image_id).image if ctx.data.image_id else None
    assert saved or ctx.server.image.on_volume, "The server's original image would lose its data."
    spec = ctx.guest_spec(ctx.destination, flavor=ctx.data.flavor, image=image_to_restore(ctx.server, saved))
    action = Rebuild(spec, keep_disks=False, start=False)
    steps = {"then": start, "otherwise": release_failed_host, "overdue": roll_back}
    return ctx.order(ctx.destination, action, within=ctx.settings.transfer_timeout, **steps)


# Steps that handle a failure during the move.


@RESIZE.step("leave_host")
def release_failed_host(ctx: StepContext[Resize]) -> Then:
    return ctx.await_cleanup(then=find_host) if ctx.data.release_destination(ctx) else ctx.go_to(restart_source)


@RESIZE.step("go_back")
def roll_back(ctx: StepContext[Resize]) -> Then:
    ctx.data.record_fault(ctx.fault)
    if ctx.state.destination:
        ctx.release(ctx.destination)
    return ctx.go_to(restart_source)


@RESIZE.step("restart_source")
def restart_source(ctx: StepContext[Resize]) -> Then:
    if not ctx.data.source_stopped:
        return ctx.go_to(clean_up)
    _return_devices(ctx, ctx.current_claim)
    return ctx.order_best_effort(ctx.current_claim, _old_power(ctx), then=clean_up)


@RESIZE.step("clear_up")
def clean_up(ctx: StepContext[Resize]) -> Then:
    return ctx.await_cleanup(then=fail)


@RESIZE.step("fail")
def fail(ctx: StepContext[Resize]) -> Then:
    return End(ctx.data.fault)


# Steps of a revert.


@RESIZE.step("reach_source")
def begin_revert(ctx: StepContext[Resize]) -> Then:
    """The guest keeps running until the source has shown that it can take the guest back."""
    if ctx.state.destination is None:
        # The resize was already reverted, but the restored database did not record that.
        ctx.make_current(ctx.source, ctx.data.old_flavor)
        return ctx.go_to(finish_revert)
    ctx.data.evacuates = ctx.operation.signal is Signal.EVACUATE
    if ctx.current_claim.report.power is not Power.ABSENT:
        ctx.data.was_running = ctx.current_claim.runs_or_is_starting or ctx.current_claim.report.lost_power
    wait = ctx.order(ctx.source, PowerOff(0), then=stop_destination, otherwise=fail_confirm_or_revert)
    return _unless_evacuated(ctx, wait)


@RESIZE.step("stop_destination")
def stop_destination(ctx: StepContext[Resize]) -> Then:
    action = PowerOff(ctx.shutdown_timeout, devices.without_volumes(ctx.state, ctx.destination))
    if ctx.state.site(ctx.destination).forced_down or _is_evacuated(ctx):
        return ctx.order_best_effort(ctx.destination, action, then=check_stopped, unreachable_timeout=FENCING_SECONDS)
    return _unless_evacuated(ctx, ctx.order(ctx.destination, action, then=check_stopped, otherwise=check_stopped))


@RESIZE.step("check_stopped")
def check_stopped(ctx: StepContext[Resize]) -> Then:
    claims.fence_if_forced_down(ctx.state, ctx.destination)
    if _is_evacuated(ctx):
        ctx.fence(ctx.destination, FenceEvidence.EVACUATED)
    return ctx.go_to(undo_revert if ctx.destination.may_run else bind_ports_back)


@RESIZE.step("bind_ports_back")
def bind_ports_back(ctx: StepContext[Resize]) -> Then:
    return ctx.attach(ctx.source, then=start_source, otherwise=undo_revert, overdue=undo_revert)


@RESIZE.step("start_source")
def start_source(ctx: StepContext[Resize]) -> Then:
    steps = {"then": switch_to_source, "otherwise": undo_revert, "overdue": undo_revert}
    # Like any other server that is evacuated from ERROR, it is started even if it was stopped.
    return ctx.start_guest(ctx.source, **steps) if ctx.data.evacuates else _restore_power(ctx, ctx.source, **steps)


@RESIZE.step("return_to_source")
def switch_to_source(ctx: StepContext[Resize]) -> Then:
    ctx.make_current(ctx.source, ctx.data.old_flavor)
    ctx.release(ctx.destination)
    ctx.server.launched_at = ctx.now
    ctx.data.was_running |= ctx.data.evacuates
    return ctx.await_cleanup(then=finish_revert)


@RESIZE.step("reverted")
def finish_revert(ctx: StepContext[Resize]) -> Then:
    return _finish(ctx, MigrationStatus.REVERTED)


@RESIZE.step("undo_revert")
def undo_revert(ctx: StepContext[Resize]) -> Then:
    ctx.order_without_waiting(ctx.source, PowerOff(0, devices.without_volumes(ctx.state, ctx.source)))
    _return_devices(ctx, ctx.destination)
    ctx.order_without_waiting(ctx.destination, _old_power(ctx))
    return ctx.go_to(fail_confirm_or_revert)


@RESIZE.step("refuse_verdict")
def fail_confirm_or_revert(ctx: StepContext[Resize]) -> Then:
    ctx.finish_signal(ctx.fault)
    return ctx.go_to(await_confirm)


def _needs_image(ctx: StepContext[Resize]) -> bool:
    source = ctx.state.site(ctx.source)
    may_use_image = possible_scope(ctx.data.cell_scope, ctx.server, source) is CellScope.ANY
    return may_use_image and ctx.copies_disks and not source.is_peer_of(ctx.state.site(ctx.destination))


def _unless_evacuated(ctx: StepContext[Resize], wait: Wait) -> Wait:
    """An evacuation ends this wait and begins a revert, unless the revert in progress is that one."""
    return wait if ctx.operation.signal is Signal.EVACUATE else wait.interrupt_on(Signal.EVACUATE, begin_revert)


def _is_evacuated(ctx: StepContext[Resize]) -> bool:
    """A host that is up again has to stop the guest itself."""
    return ctx.data.evacuates and ctx.state.reach(ctx.state.site(ctx.destination)) is not Reach.UP


def _old_power(ctx: StepContext[Resize]) -> Action:
    return PowerOn() if ctx.data.was_running else PowerOff(0)


def _restore_power(
    ctx: StepContext[Resize], claim: Claim, *, then: StepName, otherwise: StepName, overdue: StepName
) -> Then:
    """Restore the guest's earlier power state, on a claim whose ports and volumes are ready."""
    if ctx.data.was_running:
        return ctx.start_guest(claim, then=then, otherwise=otherwise, overdue=overdue)
    plugged = devices.desired_devices(ctx.state, claim)
    action = PowerOff(0, plugged if plugged.volumes else None)
    return ctx.order(claim, action, then=then, otherwise=otherwise, overdue=overdue)


def _return_devices(ctx: StepContext[Resize], claim: Claim) -> None:
    """Move the devices back to the claim without waiting. The order that starts the guest waits for them."""
    devices.add_to_claim(claim, *devices.attached(ctx.state.devices))
    ctx.bind_ports_to(claim)


def _finish(ctx: StepContext[Resize], status: MigrationStatus) -> Then:
    ctx.set_task_state(None, status)
    ctx.server.vm_state = VmState.ACTIVE if ctx.data.was_running else VmState.STOPPED
    return End()


MIGRATE = RESIZE.for_command(commands.Migrate)
