"""Attach or detach one port or volume, or tell a guest that a volume has been extended.

If an attach fails, the host unplugs the device, and it is then released. If the guest does not release a device during
a detach, the device stays attached.
"""

from wharfinger.apidb.records.attachment import DeviceAttachment, Goal, Phase, PortAttachment, VolumeAttachment
from wharfinger.apidb.records.server import Fault
from wharfinger.apidb.servers import commands
from wharfinger.apidb.servers.commands import DeviceChange
from wharfinger.common.actions import SetDevices
from wharfinger.conductor.engine import devices
from wharfinger.conductor.engine.step_context import StepContext
from wharfinger.conductor.engine.workflow import End, Then, Workflow

DEVICE_GONE = Fault(code=409, message="The port or volume is no longer available to attach.")


ATTACH = Workflow(commands.AttachVolume, DeviceChange)


@ATTACH.step("connect")
def connect(ctx: StepContext[DeviceChange]) -> Then:
    device = _dequeue(ctx)
    if device is None or device.phase is not Phase.ATTACHING:
        return End(DEVICE_GONE)
    if fault := _state_conflict(ctx):
        return End(fault)
    return ctx.attach_one(device, ctx.state.current_claim, then=confirm_export, otherwise=cancel_attach)


@ATTACH.step("confirm_export")
def confirm_export(ctx: StepContext[DeviceChange]) -> Then:
    """Read the export again: its owner could delete it until it was committed, and so shown to Cinder as in use."""
    device = _find(ctx)
    if not (isinstance(device, VolumeAttachment) and ctx.state.current_claim):
        return ctx.go_to(plug)
    device.refresh()
    return ctx.attach_one(device, None, then=plug, otherwise=cancel_attach)


@ATTACH.step("plug")
def plug(ctx: StepContext[DeviceChange]) -> Then:
    device = _find(ctx)
    if device is None or device.phase is not Phase.ATTACHING:
        return ctx.go_to(cancel_attach, DEVICE_GONE)
    if ctx.state.current_claim is None:
        return ctx.go_to(mark_attached)
    if _other_order_pending(ctx):
        return ctx.await_report(ctx.current_claim, then=plug, overdue=cancel_attach)
    return ctx.order(
        ctx.current_claim,
        devices.desired_devices(ctx.state, ctx.current_claim, device),
        then=mark_attached,
        otherwise=roll_back_attach,
    )


@ATTACH.step("keep")
def mark_attached(ctx: StepContext[DeviceChange]) -> Then:
    device = _find(ctx)
    if device is None or device.phase is not Phase.ATTACHING:
        return End(DEVICE_GONE)
    # The volume is shown as in use only now, so that a client that waits for that finds the server idle.
    device.phase = Phase.ATTACHED
    if isinstance(device, VolumeAttachment):
        device.refresh()
    return End()


@ATTACH.step("hand_back")
def cancel_attach(ctx: StepContext[DeviceChange]) -> Then:
    """No order has named the device, so the host has nothing to unplug."""
    if (device := _find(ctx)) and ctx.state.current_claim:
        devices.remove_from_claim(ctx.current_claim, device)
    return End(ctx.fault)


@ATTACH.step("pull_out")
def roll_back_attach(ctx: StepContext[DeviceChange]) -> Then:
    if device := _find(ctx):
        device.mark_detaching()
    ctx.order_without_waiting(ctx.current_claim, devices.desired_devices(ctx.state, ctx.current_claim))
    return End(ctx.fault)


DETACH = Workflow(commands.DetachVolume, DeviceChange)


@DETACH.step("unplug")
def begin_detach(ctx: StepContext[DeviceChange]) -> Then:
    device = _dequeue(ctx)
    if device is None:
        return End()
    if fault := _state_conflict(ctx):
        return End(fault)
    device.mark_detaching()
    return ctx.go_to(unplug_device) if ctx.state.current_claim else End()


@DETACH.step("take_out")
def unplug_device(ctx: StepContext[DeviceChange]) -> Then:
    if _other_order_pending(ctx):
        return ctx.await_report(ctx.current_claim, then=unplug_device, overdue=detach_in_background)
    action = devices.desired_devices(ctx.state, ctx.current_claim)
    return ctx.order(
        ctx.current_claim, action, then=finish_detach, otherwise=roll_back_detach, overdue=detach_in_background
    )


@DETACH.step("unplugged")
def finish_detach(ctx: StepContext[DeviceChange]) -> Then:
    return End()


@DETACH.step("put_back")
def roll_back_detach(ctx: StepContext[DeviceChange]) -> Then:
    if (device := _find(ctx)) and device.id in ctx.current_claim.devices and _can_stay(device):
        device.phase = Phase.ATTACHED
        device.refresh()
        ctx.order_without_waiting(ctx.current_claim, devices.desired_devices(ctx.state, ctx.current_claim))
    return End(ctx.fault)


@DETACH.step("go_on_later")
def detach_in_background(ctx: StepContext[DeviceChange]) -> Then:
    """The guest may have released the device already, so the detach cannot be rolled back."""
    return End(ctx.fault)


EXTEND = Workflow(commands.ExtendVolume, DeviceChange)


@EXTEND.step("measure")
def read_new_size(ctx: StepContext[DeviceChange]) -> Then:
    device = _dequeue(ctx)
    if device is None or device.phase is not Phase.ATTACHED:
        return End()
    device.refresh()
    return ctx.attach_one(device, ctx.state.current_claim, then=extend_in_guest, otherwise=finish_extend)


@EXTEND.step("grow")
def extend_in_guest(ctx: StepContext[DeviceChange]) -> Then:
    current_claim = ctx.state.current_claim
    if current_claim is None:
        return End()
    return ctx.order(
        current_claim, devices.desired_devices(ctx.state, current_claim), then=finish_extend, otherwise=finish_extend
    )


@EXTEND.step("end")
def finish_extend(ctx: StepContext[DeviceChange]) -> Then:
    return End(ctx.fault)


def _find(ctx: StepContext[DeviceChange]) -> DeviceAttachment | None:
    return next((item for item in ctx.state.devices if item.id == ctx.data.attachment_id), None)


def _can_stay(device: DeviceAttachment) -> bool:
    """False if the port's owner has taken it away, or the device is already being released."""
    state = (
        device.volume if isinstance(device, VolumeAttachment) else isinstance(device, PortAttachment) and device.port
    )
    return bool(state) and device.goal is not Goal.RELEASED


def _dequeue(ctx: StepContext[DeviceChange]) -> DeviceAttachment | None:
    device = _find(ctx)
    if device and device.queued_change and device.queued_change.kind == ctx.operation.kind:
        device.queued_change = None
    return device


def _other_order_pending(ctx: StepContext[DeviceChange]) -> bool:
    """Whether an earlier operation left an order pending, such as a stop. A new order would supersede it."""
    return not isinstance(ctx.current_claim.order.pending, SetDevices | None)


def _state_conflict(ctx: StepContext[DeviceChange]) -> Fault | None:
    """A queued change was validated against the server's state at that time, so check the state again."""
    if ctx.server.vm_state in commands.DEVICE_CHANGES[ctx.operation.kind].allowed_in:
        return None
    return Fault(code=409, message=f"The server became {ctx.server.vm_state} while this change was queued.")


ATTACH_INTERFACE = ATTACH.for_command(commands.AttachInterface)
DETACH_INTERFACE = DETACH.for_command(commands.DetachInterface)
