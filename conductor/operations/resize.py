"""Resize, and cold migration, which is a resize to the same flavor on another host.

The source keeps its disks until the user confirms. Any failure before the guest has started on the destination
returns the server to its source, with its old flavor and power state. A revert that fails leaves it where it was.

An end lets go of the volumes as soon as it is stopped, since Cinder protects only one attachment of each.
"""

from wharfinger.apidb.records import Claim, Fault, MigrationStatus, Signal, VmState
from wharfinger.common.actions import Action, Look, PowerOff, PowerOn, Receive, Send, unpack
from wharfinger.common.messages import Purpose
from wharfinger.common.model import Flavor, Power
from wharfinger.conductor import devices
from wharfinger.conductor.job import FENCING_SECONDS, Job
from wharfinger.conductor.search import Search
from wharfinger.conductor.waits import StepName
from wharfinger.conductor.workflow import End, Then, Workflow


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
def begin(job: Job[Resize]) -> Then:
    job.state.old_flavor, job.state.was_running = job.server.flavor, job.server.vm_state is VmState.ACTIVE
    return job.go(find_host)


@RESIZE.step("find_host")
def find_host(job: Job[Resize]) -> Then:
    state = job.state
    job.show("resize_prep", MigrationStatus.PRE_MIGRATING)
    may_stay = bool(state.flavor) and job.settings.resize_in_place and not state.failed_nodes
    purpose = Purpose.RESIZE if state.flavor else Purpose.MIGRATION
    wish = state.wish(purpose, job.server.pinned_zone, flavor=state.flavor, may_stay=may_stay)
    return job.place(wish, then=send, otherwise=go_back)


@RESIZE.step("send")
def send(job: Job[Resize]) -> Then:
    job.show("resize_migrating", MigrationStatus.MIGRATING)
    job.state.source_stopped = True
    action = Send(job.grace, devices.without_volumes(job.account, job.source))
    return job.order(job.source, action, within=job.settings.transfer_timeout, then=bind_ports, otherwise=go_back)


@RESIZE.step("bind_ports")
def bind_ports(job: Job[Resize]) -> Then:
    return job.attach(job.destination, then=receive, otherwise=leave_host, overdue=go_back)


@RESIZE.step("receive")
def receive(job: Job[Resize]) -> Then:
    job.show("resize_migrated", MigrationStatus.POST_MIGRATING)
    action = Receive(job.guest_spec(job.destination, flavor=job.state.flavor), job.source.offer, job.copies_disks)
    steps = {"then": start, "otherwise": leave_host, "overdue": go_back}
    return job.order(job.destination, action, within=job.settings.transfer_timeout, **steps)


@RESIZE.step("start")
def start(job: Job[Resize]) -> Then:
    job.show("resize_finish")
    return _restore_power(job, job.destination, then=arrive, otherwise=leave_host, overdue=go_back)


@RESIZE.step("arrive")
def arrive(job: Job[Resize]) -> Then:
    job.live_on(job.destination, job.state.flavor)
    job.server.vm_state, job.server.launched_at = VmState.RESIZED, job.now
    job.show(None)
    job.announce("resize.end", "resize_finish.end")
    return job.go(await_verdict)


@RESIZE.step("await_verdict")
def await_verdict(job: Job[Resize]) -> Then:
    job.show(None, MigrationStatus.FINISHED)
    window = 0 if job.state.confirms else job.settings.confirm_after
    wait = job.await_verdict(None if job.state.distrusted else window, overdue=confirm)
    return wait.unless(Signal.CONFIRM, confirm).unless(Signal.REVERT, reach_source)


@RESIZE.step("confirm")
def confirm(job: Job[Resize]) -> Then:
    """The source's disks go only once the destination has shown that it still has the guest."""
    if job.account.source is None:
        # A restored database had forgotten the confirm.
        return job.go(confirmed)
    job.show("resize_confirming", MigrationStatus.CONFIRMING)
    action = unpack(job.home.action) if job.home.action else Look()
    return job.order(job.home, action, then=drop_source, otherwise=refuse_confirm)


@RESIZE.step("drop_source")
def drop_source(job: Job[Resize]) -> Then:
    if job.home.power is Power.ABSENT and not job.server.planned:
        return job.go(refuse_confirm, Fault(code=409, message="The resized guest is no longer on its host. Revert."))
    job.release(job.source)
    return job.tidy(then=confirmed)


@RESIZE.step("refuse_confirm")
def refuse_confirm(job: Job[Resize]) -> Then:
    if job.server.planned:
        return job.go(drop_source)
    job.state.distrusted = True
    return job.go(refuse_verdict)


@RESIZE.step("confirmed")
def confirmed(job: Job[Resize]) -> Then:
    return _finish(job, MigrationStatus.CONFIRMED)


# A failure on the way.


@RESIZE.step("leave_host")
def leave_host(job: Job[Resize]) -> Then:
    return job.tidy(then=find_host) if job.state.leave_destination(job) else job.go(restart_source)


@RESIZE.step("go_back")
def go_back(job: Job[Resize]) -> Then:
    job.state.remember(job.fault)
    if job.account.destination:
        job.release(job.destination)
    return job.go(restart_source)


@RESIZE.step("restart_source")
def restart_source(job: Job[Resize]) -> Then:
    if not job.state.source_stopped:
        return job.go(clear_up)
    _return_devices(job, job.home)
    return job.order_if_heard(job.home, _old_power(job), then=clear_up)


@RESIZE.step("clear_up")
def clear_up(job: Job[Resize]) -> Then:
    return job.tidy(then=fail)


@RESIZE.step("fail")
def fail(job: Job[Resize]) -> Then:
    return End(job.state.fault)


# A revert.


@RESIZE.step("reach_source")
def reach_source(job: Job[Resize]) -> Then:
    """The guest is left running until the source has shown that it can take it back."""
    if job.account.destination is None:
        # A restored database had forgotten the revert.
        job.live_on(job.source, job.state.old_flavor)
        return job.go(reverted)
    if job.home.power is not Power.ABSENT:
        job.state.was_running = job.home.power.live or job.home.lost_power
    return job.order(job.source, PowerOff(0), then=stop_destination, otherwise=refuse_verdict)


@RESIZE.step("stop_destination")
def stop_destination(job: Job[Resize]) -> Then:
    action = PowerOff(job.grace, devices.without_volumes(job.account, job.destination))
    if job.account.site(job.destination).forced_down:
        return job.order_if_heard(job.destination, action, then=check_stopped, patience=FENCING_SECONDS)
    return job.order(job.destination, action, then=check_stopped, otherwise=check_stopped)


@RESIZE.step("check_stopped")
def check_stopped(job: Job[Resize]) -> Then:
    job.destination.fenced |= job.account.site(job.destination).forced_down
    return job.go(undo_revert if job.destination.may_run else bind_ports_back)


@RESIZE.step("bind_ports_back")
def bind_ports_back(job: Job[Resize]) -> Then:
    return job.attach(job.source, then=start_source, otherwise=undo_revert, overdue=undo_revert)


@RESIZE.step("start_source")
def start_source(job: Job[Resize]) -> Then:
    return _restore_power(job, job.source, then=return_to_source, otherwise=undo_revert, overdue=undo_revert)


@RESIZE.step("return_to_source")
def return_to_source(job: Job[Resize]) -> Then:
    job.live_on(job.source, job.state.old_flavor)
    job.release(job.destination)
    job.server.launched_at = job.now
    return job.tidy(then=reverted)


@RESIZE.step("reverted")
def reverted(job: Job[Resize]) -> Then:
    return _finish(job, MigrationStatus.REVERTED)


@RESIZE.step("undo_revert")
def undo_revert(job: Job[Resize]) -> Then:
    job.tell(job.source, PowerOff(0, devices.without_volumes(job.account, job.source)))
    _return_devices(job, job.destination)
    job.tell(job.destination, _old_power(job))
    return job.go(refuse_verdict)


@RESIZE.step("refuse_verdict")
def refuse_verdict(job: Job[Resize]) -> Then:
    job.answer_signal(job.fault)
    return job.go(await_verdict)


def _old_power(job: Job[Resize]) -> Action:
    return PowerOn() if job.state.was_running else PowerOff(0)


def _restore_power(job: Job[Resize], claim: Claim, *, then: StepName, otherwise: StepName, overdue: StepName) -> Then:
    """On an end whose ports and volumes are ready."""
    if job.state.was_running:
        return job.start_guest(claim, then=then, otherwise=otherwise, overdue=overdue)
    plugged = devices.setting(job.account, claim)
    action = PowerOff(0, plugged if plugged.volumes else None)
    return job.order(claim, action, then=then, otherwise=otherwise, overdue=overdue)


def _return_devices(job: Job[Resize], claim: Claim) -> None:
    """Without waiting for them. The order that starts the guest does that."""
    devices.hold(claim, *devices.kept(job.account))
    job.bind_ports_to(claim)


def _finish(job: Job[Resize], status: MigrationStatus) -> Then:
    job.show(None, status)
    job.server.vm_state = VmState.ACTIVE if job.state.was_running else VmState.STOPPED
    return End()


MIGRATE = RESIZE.under("migrate")
