"""Delete. It cannot fail: a claim whose host does not answer outlives the server, awaiting release.

A soft delete only stops the guest, and plans the delete.
"""

from wharfinger.apidb.schema.records import Planned, VmState
from wharfinger.apidb.servers import kinds
from wharfinger.common.actions import PowerOff
from wharfinger.conductor.engine.reconcile_idle import own_request
from wharfinger.conductor.engine.step_context import StepContext
from wharfinger.conductor.engine.workflow import End, Stateless, Then, Workflow

DELETE = Workflow("delete", Stateless)


@DELETE.step("vacate")
def vacate(ctx: StepContext[Stateless]) -> Then:
    ctx.vacate()
    return ctx.tidy(then=vanish)


@DELETE.step("vanish")
def vanish(ctx: StepContext[Stateless]) -> Then:
    ctx.server.vm_state, ctx.server.deleted_at = VmState.DELETED, ctx.now
    return End()


SOFT_DELETE = Workflow("soft-delete", Stateless)


@SOFT_DELETE.step("stop")
def stop(ctx: StepContext[Stateless]) -> Then:
    if ctx.state.home is None:
        return _plan_delete(ctx, 0)
    return ctx.order_if_heard(ctx.home, PowerOff(0), then=hide)


@SOFT_DELETE.step("hide")
def hide(ctx: StepContext[Stateless]) -> Then:
    ctx.server.vm_state = VmState.SOFT_DELETED
    return _plan_delete(ctx, ctx.settings.reclaim_after)


def _plan_delete(ctx: StepContext[Stateless], delay: float) -> Then:
    ctx.server.planned = Planned(kind=kinds.DELETE.operation, at=ctx.now + delay, request=own_request(ctx.state))
    return End()
