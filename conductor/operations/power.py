"""Power operations, each one order to the server's host. The server's status then follows what the host reports."""

from collections.abc import Callable
from typing import TypeVar

from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers import commands
from wharfinger.apidb.servers.commands import Command
from wharfinger.common import actions
from wharfinger.conductor.engine.step_context import StepContext
from wharfinger.conductor.engine.workflow import End, Then, Workflow

C = TypeVar("C", bound=Command)


def _power_change(
    command: type[Command], options: type[C], order: Callable[[StepContext[C]], actions.Action]
) -> Workflow[C]:
    workflow = Workflow(command, options)

    @workflow.step("switch")
    def change_power(ctx: StepContext[C]) -> Then:
        action = order(ctx)
        moves_data = isinstance(action, actions.Rescue | actions.Suspend)
        within = ctx.settings.build_timeout if moves_data else 0
        return ctx.order(ctx.current_claim, action, within=within, then=succeed, otherwise=fail)

    @workflow.step("succeed")
    def succeed(ctx: StepContext[C]) -> Then:
        # This clears ERROR. `reconcile_idle` then sets the state from the guest's power state.
        ctx.server.vm_state = VmState.ACTIVE
        return End()

    @workflow.step("fail")
    def fail(ctx: StepContext[C]) -> Then:
        return End(ctx.fault)

    return workflow


def _rescue(ctx: StepContext[commands.Rescue]) -> actions.Action:
    spec = ctx.guest_spec(ctx.current_claim, with_password=True)
    return actions.Rescue(ctx.data.image or ctx.server.image, spec, ctx.shutdown_timeout)


START = _power_change(commands.Start, Command, lambda ctx: actions.PowerOn())
STOP = _power_change(commands.Stop, Command, lambda ctx: actions.PowerOff(ctx.shutdown_timeout))
REBOOT = _power_change(
    commands.SoftReboot, commands.Reboot, lambda ctx: actions.Reboot(0 if ctx.data.hard else ctx.shutdown_timeout)
)
PAUSE = _power_change(commands.Pause, Command, lambda ctx: actions.Pause())
UNPAUSE = START.for_command(commands.Unpause)
SUSPEND = _power_change(commands.Suspend, Command, lambda ctx: actions.Suspend())
RESUME = START.for_command(commands.Resume)
RESCUE = _power_change(commands.Rescue, commands.Rescue, _rescue)
UNRESCUE = _power_change(commands.Unrescue, Command, lambda ctx: actions.Reboot(0))
RESTORE = START.for_command(commands.Restore)
