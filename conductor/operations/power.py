"""Power operations, each one order to the server's host. The server's status then follows what the host reports."""

from collections.abc import Callable

import msgspec

from wharfinger.apidb.schema.records import VmState
from wharfinger.common import actions
from wharfinger.common.model import Image
from wharfinger.conductor.engine.step_context import StepContext
from wharfinger.conductor.engine.workflow import End, Then, Workflow


class PowerChange(msgspec.Struct):
    hard: bool = False
    # For a rescue.
    image: Image | None = None
    admin_password: str | None = None


def _grace(ctx: StepContext[PowerChange]) -> int:
    return 0 if ctx.data.hard else ctx.grace


def _rescue(ctx: StepContext[PowerChange]) -> actions.Action:
    spec = ctx.guest_spec(ctx.home, password=ctx.data.admin_password)
    return actions.Rescue(ctx.data.image or ctx.server.image, spec, _grace(ctx))


ORDERS: dict[str, Callable[[StepContext[PowerChange]], actions.Action]] = {
    "start": lambda ctx: actions.PowerOn(),
    "stop": lambda ctx: actions.PowerOff(_grace(ctx)),
    "reboot": lambda ctx: actions.Reboot(_grace(ctx)),
    "pause": lambda ctx: actions.Pause(),
    "unpause": lambda ctx: actions.PowerOn(),
    "suspend": lambda ctx: actions.Suspend(),
    "resume": lambda ctx: actions.PowerOn(),
    "rescue": _rescue,
    "unrescue": lambda ctx: actions.Reboot(0),
    "restore": lambda ctx: actions.PowerOn(),
}
POWER_CHANGE = Workflow("start", PowerChange)


@POWER_CHANGE.step("switch")
def change_power(ctx: StepContext[PowerChange]) -> Then:
    action = ORDERS[ctx.operation.kind](ctx)
    moves_data = isinstance(action, actions.Rescue | actions.Suspend)
    within = ctx.settings.build_timeout if moves_data else 0
    return ctx.order(ctx.home, action, within=within, then=succeed, otherwise=fail)


@POWER_CHANGE.step("succeed")
def succeed(ctx: StepContext[PowerChange]) -> Then:
    # This clears ERROR. `reconcile_idle` then sets the state from the guest's power state.
    ctx.server.vm_state = VmState.ACTIVE
    return End()


@POWER_CHANGE.step("fail")
def fail(ctx: StepContext[PowerChange]) -> Then:
    return End(ctx.fault)


WORKFLOWS = [POWER_CHANGE.for_kind(kind) for kind in ORDERS]
