"""Evacuate: recreate the guest on another host, after the operator has stated that its host is fenced.

Disks on shared storage are kept, so the destination must have access to them. The source keeps its claim until its host
returns and removes the guest. After a failure the server stays on the source, in ERROR, until that host returns or
another evacuation succeeds.
"""

import msgspec

from wharfinger.apidb.hosts.sites import Reach
from wharfinger.apidb.records.attachment import Goal
from wharfinger.apidb.records.claim import Claim, FenceEvidence
from wharfinger.apidb.records.operation import MigrationStatus, Operation
from wharfinger.apidb.records.server import Fault, VmState
from wharfinger.apidb.servers import commands
from wharfinger.common.actions import CheckPower, PowerOff, PowerOn, Rebuild, SendLive, StopListening, TakeOver, Urge
from wharfinger.common.model import Image, Offer, Power
from wharfinger.common.protocol.messages import Purpose
from wharfinger.conductor.engine.step_context import FENCING_SECONDS, StepContext
from wharfinger.conductor.engine.waits import StepName
from wharfinger.conductor.engine.workflow import End, Then, Workflow
from wharfinger.conductor.operations.host_search import HostSearch
from wharfinger.conductor.operations.shelve import image_to_restore, image_to_schedule

HOST_IS_BACK = Fault(code=409, message="The server's host is up again, so the server was left on it.")
UNKNOWN_OUTCOME = Fault(
    code=504,
    message="It is not known yet whether the live migration reached its destination.",
    details="Its destination is not responding either. Once that host is fenced, force it down.",
)
DISKS_UNREACHABLE = Fault(message="The chosen host cannot reach the server's disks.")
RETRY_SECONDS = 5


class Evacuate(commands.Evacuate, HostSearch, kw_only=True):
    # The storage that holds the server's disks. None if they cannot be kept, or the operator has chosen to discard
    # them.
    storage_id: str | None = None
    # The evacuation began before `storage_id` was recorded, so its destination may have no access to the disks.
    storage_unknown: bool = False
    fault: Fault | None = None
    was_running: bool = False
    was_in_error: bool = False

    @property
    def starts(self) -> bool:
        return (self.was_running or (self.was_in_error and self.starts_from_error)) and not self.arrive_stopped


EVACUATE = Workflow(commands.Evacuate, Evacuate)


@EVACUATE.upgrade
def _note_unknown_storage(operation: Operation) -> None:
    operation.state = {**operation.state, "storage_unknown": True}


@EVACUATE.step("begin")
def begin(ctx: StepContext[Evacuate]) -> Then:
    server = ctx.server
    ctx.data.was_running = server.vm_state is VmState.ACTIVE or server.power.live or ctx.current_claim.report.lost_power
    ctx.data.was_in_error = server.vm_state is VmState.ERROR
    if ctx.current_claim.order.action:
        # What the pre-empted operation ordered must not be carried out if the host returns.
        ctx.order_without_waiting(ctx.current_claim, CheckPower())
    others = [claim for claim in ctx.state.claims if claim is not ctx.current_claim and not claim.releasing]
    if ctx.data.may_have_switched and others and others[0].may_run:
        others[0].holder_id = ctx.operation.id
        return ctx.go_to(query_migration_target)
    ctx.release_unused_claims()
    return ctx.go_to(find_host)


@EVACUATE.step("ask_other_end")
def query_migration_target(ctx: StepContext[Evacuate]) -> Then:
    """The destination of the pre-empted live migration may have the guest, and its newest data."""
    return ctx.order(
        _migration_target(ctx), StopListening(), then=check_migration_target, otherwise=report_unknown_outcome
    )


@EVACUATE.step("show_doubt")
def report_unknown_outcome(ctx: StepContext[Evacuate]) -> Then:
    if ctx.state.site(_migration_target(ctx)).forced_down:
        return ctx.go_to(check_migration_target)
    ctx.server.vm_state, ctx.server.fault = VmState.ERROR, UNKNOWN_OUTCOME.dated(ctx.now)
    return ctx.await_signal(RETRY_SECONDS, overdue=query_migration_target)


@EVACUATE.step("hear_other_end")
def check_migration_target(ctx: StepContext[Evacuate]) -> Then:
    other = _migration_target(ctx)
    if other.report.power.arrived:
        _release_source(ctx, FenceEvidence.MIGRATED_AWAY)
        return _finish_on(ctx, other)
    if other.report.power is Power.ABSENT or ctx.state.site(other).forced_down:
        ctx.release(other)
        return ctx.go_to(find_host)
    if ctx.state.reach(ctx.state.site(ctx.current_claim)) is Reach.UP:
        question = SendLive(Offer(), copy_disks=False, urge=Urge.ABORT)
        return ctx.order_best_effort(ctx.current_claim, question, then=stop_source_for_copy, otherwise=check_source)
    return ctx.go_to(stop_source_for_copy)


@EVACUATE.step("hear_source")
def check_source(ctx: StepContext[Evacuate]) -> Then:
    if ctx.current_claim.order.action or ctx.current_claim.report.power is Power.ABSENT:
        return ctx.go_to(stop_source_for_copy)
    other = _migration_target(ctx)
    ctx.fence(other, FenceEvidence.NEVER_ARRIVED)
    ctx.release(other)
    return ctx.go_to(roll_back, HOST_IS_BACK)


@EVACUATE.step("stop_for_held_copy")
def stop_source_for_copy(ctx: StepContext[Evacuate]) -> Then:
    return _stop(ctx, ctx.current_claim, then=take_over_copy)


@EVACUATE.step("take_held_copy")
def take_over_copy(ctx: StepContext[Evacuate]) -> Then:
    """The paused copy's disks are complete. Its memory is discarded, because the source may have run after the copy."""
    other = _migration_target(ctx)
    if ctx.current_claim.order.action is None and ctx.current_claim.may_run:
        ctx.release(other)
        return ctx.go_to(roll_back)
    return ctx.order(other, TakeOver(run=False, keep_memory=False), then=start_copy, otherwise=report_unknown_outcome)


@EVACUATE.step("start_held_copy")
def start_copy(ctx: StepContext[Evacuate]) -> Then:
    other = _migration_target(ctx)
    _release_source(ctx, FenceEvidence.EVACUATED)
    ctx.make_current(other)
    return ctx.order_best_effort(other, PowerOn() if ctx.data.starts else CheckPower(), then=finish_on_copy)


@EVACUATE.step("end_on_held_copy")
def finish_on_copy(ctx: StepContext[Evacuate]) -> Then:
    return _finish_on(ctx, ctx.current_claim)


@EVACUATE.step("find_host")
def find_host(ctx: StepContext[Evacuate]) -> Then:
    ctx.set_task_state("rebuilding", MigrationStatus.PRE_MIGRATING)
    needs = {"storage_id": _required_storage(ctx), "image": image_to_schedule(ctx.server, _saved_image(ctx))}
    spec = ctx.data.request_spec(Purpose.EVACUATION, ctx.server.pinned_zone, **needs)
    return ctx.await_host(spec, then=bind_ports, otherwise=roll_back)


@EVACUATE.step("bind_ports")
def bind_ports(ctx: StepContext[Evacuate]) -> Then:
    return ctx.attach(ctx.destination, then=stop_source, otherwise=release_failed_host, overdue=roll_back)


@EVACUATE.step("stop_source")
def stop_source(ctx: StepContext[Evacuate]) -> Then:
    if ctx.state.reach(ctx.state.site(ctx.source)) is Reach.UP:
        return ctx.go_to(roll_back, HOST_IS_BACK)
    return _stop(ctx, ctx.source, then=spawn)


@EVACUATE.step("spawn")
def spawn(ctx: StepContext[Evacuate]) -> Then:
    state, source = ctx.data, ctx.source
    if source.order.action is None and source.may_run:
        # The host is alive after all, and could not stop the guest.
        return ctx.go_to(roll_back)
    if _would_lose_disks(ctx):
        return ctx.go_to(release_failed_host, DISKS_UNREACHABLE)
    for claim in ctx.state.claims:
        if claim.host_id == source.host_id:
            ctx.fence(claim, FenceEvidence.EVACUATED)
    ctx.set_task_state("rebuild_spawning")
    spec = ctx.guest_spec(ctx.destination, image=image_to_restore(ctx.server, _saved_image(ctx)), with_password=True)
    action = Rebuild(spec, keep_disks=not ctx.copies_disks, start=state.starts)
    return ctx.create_guest(action, then=finish_on_destination, otherwise=release_failed_host, overdue=roll_back)


@EVACUATE.step("arrive")
def finish_on_destination(ctx: StepContext[Evacuate]) -> Then:
    if _would_lose_disks(ctx):
        return ctx.go_to(release_failed_host, DISKS_UNREACHABLE)
    ctx.server.launched_at = ctx.now
    return _finish_on(ctx, ctx.destination)


@EVACUATE.step("leave_host")
def release_failed_host(ctx: StepContext[Evacuate]) -> Then:
    return ctx.await_cleanup(then=find_host if ctx.data.release_destination(ctx) else roll_back)


@EVACUATE.step("give_up")
def roll_back(ctx: StepContext[Evacuate]) -> Then:
    ctx.data.record_fault(ctx.fault)
    if ctx.state.destination:
        ctx.release(ctx.destination)
    ctx.bind_ports_to(ctx.current_claim)
    return ctx.await_cleanup(then=restore_source)


@EVACUATE.step("restore_source")
def restore_source(ctx: StepContext[Evacuate]) -> Then:
    action = PowerOn() if ctx.data.was_running else CheckPower()
    return ctx.order_best_effort(ctx.current_claim, action, then=fail, otherwise=fail_on_dead_host)


@EVACUATE.step("fail")
def fail(ctx: StepContext[Evacuate]) -> Then:
    ctx.server.vm_state = VmState.ACTIVE
    return End(ctx.data.fault)


@EVACUATE.step("fail_on_dead_host")
def fail_on_dead_host(ctx: StepContext[Evacuate]) -> Then:
    ctx.server.vm_state = VmState.ERROR
    return End(ctx.data.fault and msgspec.structs.replace(ctx.data.fault, passing=True))


def _required_storage(ctx: StepContext[Evacuate]) -> str | None:
    if ctx.data.storage_unknown and ctx.server.has_data_on_host:
        return ctx.state.txn.shared_storage.get(ctx.current_claim.node_id)
    return ctx.data.storage_id


def _saved_image(ctx: StepContext[Evacuate]) -> Image | None:
    """The image of a server that was shelved on the dead host, unless its disks survive."""
    saved = (item.image for item in ctx.state.images if item.request.shelf and item.goal is not Goal.RELEASED)
    return None if _required_storage(ctx) else next(saved, None)


def _would_lose_disks(ctx: StepContext[Evacuate]) -> bool:
    return _required_storage(ctx) not in (None, ctx.state.site(ctx.destination).storage_id)


def _migration_target(ctx: StepContext[Evacuate]) -> Claim:
    # This evacuation's migration holds that claim, just as it holds the source's once it has its own destination.
    return ctx.source


def _stop(ctx: StepContext[Evacuate], source: Claim, *, then: StepName) -> Then:
    unreachable_timeout = FENCING_SECONDS if ctx.state.site(source).takes_orders else 0
    return ctx.order_best_effort(source, PowerOff(0), then=then, unreachable_timeout=unreachable_timeout)


def _release_source(ctx: StepContext[Evacuate], evidence: FenceEvidence) -> None:
    ctx.current_claim.holder_id = ctx.operation.id
    ctx.fence(ctx.current_claim, evidence)
    ctx.release(ctx.current_claim)


def _finish_on(ctx: StepContext[Evacuate], claim: Claim) -> Then:
    ctx.make_current(claim)
    ctx.server.vm_state = VmState.ACTIVE
    ctx.set_task_state(None, MigrationStatus.DONE)
    return End()
