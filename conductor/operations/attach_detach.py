"""Attaching and detaching one port or volume, and showing a guest that a volume has grown.

A device that fails to attach is left to leave: the host lets go of it, and then it is freed. One that the guest will
not give up stays attached.
"""

import msgspec

from wharfinger.apidb.schema.records import Attachment, Fault, Phase
from wharfinger.apidb.servers import kinds
from wharfinger.common.actions import SetDevices, is_kind
from wharfinger.conductor.engine import devices
from wharfinger.conductor.engine.step_context import StepContext
from wharfinger.conductor.engine.workflow import End, Then, Workflow

GIVEN_UP = Fault(code=409, message="The port or volume is no longer there to be attached.")


class Change(msgspec.Struct):
    attachment_id: str
    # For notifications, which may outlast the attachment.
    resource_id: str | None = None


ATTACH = Workflow("attach-volume", Change)


@ATTACH.step("connect")
def connect(ctx: StepContext[Change]) -> Then:
    device = _take_up(ctx)
    if device is None or device.phase is not Phase.JOINING:
        return End(GIVEN_UP)
    if fault := _changed_state(ctx):
        return End(fault)
    return ctx.attach_one(device, ctx.state.home, then=confirm_export, otherwise=hand_back)


@ATTACH.step("confirm_export")
def confirm_export(ctx: StepContext[Change]) -> Then:
    """Its owner could delete the attachment until it was committed, and so shown to Cinder as the one in use."""
    device = _find(ctx)
    if not (device and device.is_volume and ctx.state.home):
        return ctx.go(plug)
    device.refresh()
    return ctx.attach_one(device, None, then=plug, otherwise=hand_back)


@ATTACH.step("plug")
def plug(ctx: StepContext[Change]) -> Then:
    device = _find(ctx)
    if device is None or device.phase is not Phase.JOINING:
        return ctx.go(hand_back, GIVEN_UP)
    if ctx.state.home is None:
        return ctx.go(keep)
    if _other_order_stands(ctx):
        return ctx.await_answer(ctx.home, then=plug, overdue=hand_back)
    return ctx.order(ctx.home, devices.setting(ctx.state, ctx.home, device), then=keep, otherwise=pull_out)


@ATTACH.step("keep")
def keep(ctx: StepContext[Change]) -> Then:
    device = _find(ctx)
    if device is None or device.phase is not Phase.JOINING:
        return End(GIVEN_UP)
    # Only now is a volume shown as in use, so that whoever waits for that finds the server free.
    device.phase = Phase.KEPT
    if device.is_volume:
        device.refresh()
    return End()


@ATTACH.step("hand_back")
def hand_back(ctx: StepContext[Change]) -> Then:
    """No order has named it."""
    if (device := _find(ctx)) and ctx.state.home:
        devices.let_go(ctx.home, device)
    return End(ctx.fault)


@ATTACH.step("pull_out")
def pull_out(ctx: StepContext[Change]) -> Then:
    if device := _find(ctx):
        devices.leave(device)
    ctx.tell(ctx.home, devices.setting(ctx.state, ctx.home))
    return End(ctx.fault)


DETACH = Workflow("detach-volume", Change)


@DETACH.step("unplug")
def unplug(ctx: StepContext[Change]) -> Then:
    device = _take_up(ctx)
    if device is None:
        return End()
    if fault := _changed_state(ctx):
        return End(fault)
    devices.leave(device)
    return ctx.go(take_out) if ctx.state.home else End()


@DETACH.step("take_out")
def take_out(ctx: StepContext[Change]) -> Then:
    if _other_order_stands(ctx):
        return ctx.await_answer(ctx.home, then=take_out, overdue=go_on_later)
    action = devices.setting(ctx.state, ctx.home)
    return ctx.order(ctx.home, action, then=unplugged, otherwise=put_back, overdue=go_on_later)


@DETACH.step("unplugged")
def unplugged(ctx: StepContext[Change]) -> Then:
    return End()


@DETACH.step("put_back")
def put_back(ctx: StepContext[Change]) -> Then:
    if (device := _find(ctx)) and device.id in ctx.home.devices and (device.vif or device.volume):
        device.phase = Phase.KEPT
        device.refresh()
        ctx.tell(ctx.home, devices.setting(ctx.state, ctx.home))
    return End(ctx.fault)


@DETACH.step("go_on_later")
def go_on_later(ctx: StepContext[Change]) -> Then:
    """The guest may have let go of it already, so there is no way back."""
    return End(ctx.fault)


EXTEND = Workflow("extend-volume", Change)


@EXTEND.step("measure")
def measure(ctx: StepContext[Change]) -> Then:
    device = _take_up(ctx)
    if device is None or device.phase is not Phase.KEPT:
        return End()
    device.refresh()
    return ctx.attach_one(device, ctx.state.home, then=grow, otherwise=end)


@EXTEND.step("grow")
def grow(ctx: StepContext[Change]) -> Then:
    home = ctx.state.home
    if home is None:
        return End()
    return ctx.order(home, devices.setting(ctx.state, home), then=end, otherwise=end)


@EXTEND.step("end")
def end(ctx: StepContext[Change]) -> Then:
    return End(ctx.fault)


def _find(ctx: StepContext[Change]) -> Attachment | None:
    return next((item for item in ctx.state.attachments if item.id == ctx.data.attachment_id), None)


def _take_up(ctx: StepContext[Change]) -> Attachment | None:
    device = _find(ctx)
    if device and device.asked and device.asked.kind == ctx.operation.kind:
        device.asked = None
    return device


def _other_order_stands(ctx: StepContext[Change]) -> bool:
    """An earlier operation has left it to be carried out later: a stop, say. A new order would supersede it."""
    return ctx.home.action is not None and not is_kind(ctx.home.action, SetDevices)


def _changed_state(ctx: StepContext[Change]) -> Fault | None:
    """A change that has queued was checked against the server as it was then."""
    if ctx.server.vm_state in kinds.DEVICE_CHANGES[ctx.operation.kind].allowed_in:
        return None
    return Fault(code=409, message=f"By the time that its turn came, the server was {ctx.server.vm_state}.")


WORKFLOWS = [ATTACH, ATTACH.under("attach-interface"), DETACH, DETACH.under("detach-interface"), EXTEND]
