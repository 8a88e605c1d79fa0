"""Operations that are one order to the server's host. None sets a status: the server shows what its host reports."""

from collections.abc import Callable

import msgspec

from wharfinger.apidb.records import VmState
from wharfinger.common import actions
from wharfinger.common.model import Image
from wharfinger.conductor.job import Job
from wharfinger.conductor.workflow import End, Then, Workflow


class Switch(msgspec.Struct):
    hard: bool = False
    # For a rescue.
    image: Image | None = None
    admin_password: str | None = None


def _grace(job: Job[Switch]) -> int:
    return 0 if job.state.hard else job.grace


def _rescue(job: Job[Switch]) -> actions.Action:
    spec = job.guest_spec(job.home, password=job.state.admin_password)
    return actions.Rescue(job.state.image or job.server.image, spec, _grace(job))


ORDERS: dict[str, Callable[[Job[Switch]], actions.Action]] = {
    "start": lambda job: actions.PowerOn(),
    "stop": lambda job: actions.PowerOff(_grace(job)),
    "reboot": lambda job: actions.Reboot(_grace(job)),
    "pause": lambda job: actions.Pause(),
    "unpause": lambda job: actions.PowerOn(),
    "suspend": lambda job: actions.Suspend(),
    "resume": lambda job: actions.PowerOn(),
    "rescue": _rescue,
    "unrescue": lambda job: actions.Reboot(0),
    "restore": lambda job: actions.PowerOn(),
}
SWITCH = Workflow("start", Switch)


@SWITCH.step("switch")
def switch(job: Job[Switch]) -> Then:
    action = ORDERS[job.operation.kind](job)
    moves_data = isinstance(action, actions.Rescue | actions.Suspend)
    within = job.settings.build_timeout if moves_data else 0
    return job.order(job.home, action, within=within, then=succeed, otherwise=fail)


@SWITCH.step("succeed")
def succeed(job: Job[Switch]) -> Then:
    # Out of ERROR, if it was in it.
    job.server.vm_state = VmState.ACTIVE
    return End()


@SWITCH.step("fail")
def fail(job: Job[Switch]) -> Then:
    return End(job.fault)


WORKFLOWS = [SWITCH.under(kind) for kind in ORDERS]
