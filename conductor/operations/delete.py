"""Delete. It cannot fail: if a host does not respond, its claim outlives the server and is released later.

A soft delete only stops the guest, and schedules the real delete.
"""

from wharfinger.apidb.records.server import Planned, VmState
from wharfinger.apidb.servers import commands
from wharfinger.common.actions import PowerOff
from wharfinger.conductor.engine.step_context import StepContext
from wharfinger.conductor.engine.workflow import End, Stateless, Then, Workflow

DELETE = Workflow(commands.Delete, Stateless)


@DELETE.step("vacate")
def release_resources(ctx: StepContext[Stateless]) -> Then:
    ctx.release_all()
    return ctx.await_cleanup(then=mark_deleted)


@DELETE.step("vanish")
def mark_deleted(ctx: StepContext[Stateless]) -> Then:
    ctx.server.vm_state, ctx.server.deleted_at = VmState.DELETED, ctx.now
    return End()


SOFT_DELETE = Workflow(commands.SoftDelete, Stateless)


@SOFT_DELETE.step("stop")
def stop(ctx: StepContext[Stateless]) -> Then:
    if ctx.state.current_claim is None:
        return _plan_delete(ctx, 0)
    return ctx.order_best_effort(ctx.current_claim, PowerOff(0), then=mark_soft_deleted)


@SOFT_DELETE.step("hide")
def mark_soft_deleted(ctx: StepContext[Stateless]) -> Then:
    ctx.server.vm_state = VmState.SOFT_DELETED
    return _plan_delete(ctx, ctx.settings.reclaim_after)


def _plan_delete(ctx: StepContext[Stateless], delay: float) -> Then:
    ctx.server.planned = Planned(kind=commands.Delete.kind, at=ctx.now + delay, request=ctx.state.internal_request())
    return End()
