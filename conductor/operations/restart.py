"""Starts a guest that has crashed. engine/crash_restarts.py begins this operation, after the back-off."""

from msgspec.structs import replace

from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers import commands
from wharfinger.common.actions import PowerOn
from wharfinger.conductor.engine import crash_restarts
from wharfinger.conductor.engine.step_context import StepContext
from wharfinger.conductor.engine.workflow import End, Then, Workflow

RESTART = Workflow(commands.Restart, commands.Restart)


@RESTART.step("start")
def start(ctx: StepContext[commands.Restart]) -> Then:
    return ctx.order(ctx.current_claim, PowerOn(), then=succeed, otherwise=fail)


@RESTART.step("succeed")
def succeed(ctx: StepContext[commands.Restart]) -> Then:
    # If the guest has crashed again already, `reconcile_idle` sees that next.
    server = ctx.server
    server.vm_state = VmState.ACTIVE
    server.crashes = server.crashes and replace(server.crashes, restart_at=None, started_at=ctx.now)
    return End()


@RESTART.step("fail")
def fail(ctx: StepContext[commands.Restart]) -> Then:
    if ctx.server.awaits_restart:
        crash_restarts.schedule(ctx.state, "its restart has failed")
    return End(ctx.fault)
