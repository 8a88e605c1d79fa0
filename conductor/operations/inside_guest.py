"""Operations that ask something of the guest's own software. They leave the server's status as it is."""

from collections.abc import Callable
from typing import TypeVar

from wharfinger.apidb.servers import commands
from wharfinger.common import actions
from wharfinger.conductor.engine.step_context import StepContext
from wharfinger.conductor.engine.workflow import End, Then, Workflow

C = TypeVar("C", bound=commands.Command)


def _request(command: type[C], order: Callable[[StepContext[C]], actions.Action]) -> Workflow[C]:
    workflow = Workflow(command, command)

    @workflow.step("ask")
    def ask(ctx: StepContext[C]) -> Then:
        return ctx.order_best_effort(ctx.current_claim, order(ctx), then=finish)

    @workflow.step("finish")
    def finish(ctx: StepContext[C]) -> Then:
        claim = ctx.state.current_claim
        if claim and claim.order.action is not None:
            # The user is told that it has failed, so it must not be sent again to a host that returns later.
            ctx.order_without_waiting(claim, actions.CheckPower())
        return End(ctx.fault)

    return workflow


def _set_password(ctx: StepContext[commands.ChangePassword]) -> actions.Action:
    return actions.SetPassword(ctx.server.image.admin_user, admin_password_ref=ctx.operation.id)


CRASH_DUMP = _request(commands.TriggerCrashDump, lambda ctx: actions.InjectNmi(ctx.operation.id))
CHANGE_PASSWORD = _request(commands.ChangePassword, _set_password)
