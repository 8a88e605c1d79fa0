"""Attaching and detaching one port or volume, and showing a guest that a volume has grown.

A device that fails to attach is left to leave: the host lets go of it, and then it is freed. One that the guest will
not give up stays attached.
"""

import msgspec

from wharfinger.apidb import kinds
from wharfinger.apidb.records import Attachment, Fault, Phase
from wharfinger.common.actions import SetDevices, is_kind
from wharfinger.conductor import devices
from wharfinger.conductor.job import Job
from wharfinger.conductor.workflow import End, Then, Workflow

GIVEN_UP = Fault(code=409, message="The port or volume is no longer there to be attached.")


class Change(msgspec.Struct):
    attachment_id: str
    # For notifications, which may outlast the attachment.
    resource_id: str | None = None


ATTACH = Workflow("attach-volume", Change)


@ATTACH.step("connect")
def connect(job: Job[Change]) -> Then:
    device = _take_up(job)
    if device is None or device.phase is not Phase.JOINING:
        return End(GIVEN_UP)
    if fault := _changed_state(job):
        return End(fault)
    return job.attach_one(device, job.account.home, then=confirm_export, otherwise=hand_back)


@ATTACH.step("confirm_export")
def confirm_export(job: Job[Change]) -> Then:
    """Its owner could delete the attachment until it was committed, and so shown to Cinder as the one in use."""
    device = _find(job)
    if not (device and device.is_volume and job.account.home):
        return job.go(plug)
    device.refresh()
    return job.attach_one(device, None, then=plug, otherwise=hand_back)


@ATTACH.step("plug")
def plug(job: Job[Change]) -> Then:
    device = _find(job)
    if device is None or device.phase is not Phase.JOINING:
        return job.go(hand_back, GIVEN_UP)
    if job.account.home is None:
        return job.go(keep)
    if _other_order_stands(job):
        return job.await_answer(job.home, then=plug, overdue=hand_back)
    return job.order(job.home, devices.setting(job.account, job.home, device), then=keep, otherwise=pull_out)


@ATTACH.step("keep")
def keep(job: Job[Change]) -> Then:
    device = _find(job)
    if device is None or device.phase is not Phase.JOINING:
        return End(GIVEN_UP)
    # Only now is a volume shown as in use, so that whoever waits for that finds the server free.
    device.phase = Phase.KEPT
    if device.is_volume:
        device.refresh()
    return End()


@ATTACH.step("hand_back")
def hand_back(job: Job[Change]) -> Then:
    """No order has named it."""
    if (device := _find(job)) and job.account.home:
        devices.let_go(job.home, device)
    return End(job.fault)


@ATTACH.step("pull_out")
def pull_out(job: Job[Change]) -> Then:
    if device := _find(job):
        devices.leave(device)
    job.tell(job.home, devices.setting(job.account, job.home))
    return End(job.fault)


DETACH = Workflow("detach-volume", Change)


@DETACH.step("unplug")
def unplug(job: Job[Change]) -> Then:
    device = _take_up(job)
    if device is None:
        return End()
    if fault := _changed_state(job):
        return End(fault)
    devices.leave(device)
    return job.go(take_out) if job.account.home else End()


@DETACH.step("take_out")
def take_out(job: Job[Change]) -> Then:
    if _other_order_stands(job):
        return job.await_answer(job.home, then=take_out, overdue=go_on_later)
    action = devices.setting(job.account, job.home)
    return job.order(job.home, action, then=unplugged, otherwise=put_back, overdue=go_on_later)


@DETACH.step("unplugged")
def unplugged(job: Job[Change]) -> Then:
    return End()


@DETACH.step("put_back")
def put_back(job: Job[Change]) -> Then:
    if (device := _find(job)) and device.id in job.home.devices and (device.vif or device.volume):
        device.phase = Phase.KEPT
        device.refresh()
        job.tell(job.home, devices.setting(job.account, job.home))
    return End(job.fault)


@DETACH.step("go_on_later")
def go_on_later(job: Job[Change]) -> Then:
    """The guest may have let go of it already, so there is no way back."""
    return End(job.fault)


EXTEND = Workflow("extend-volume", Change)


@EXTEND.step("measure")
def measure(job: Job[Change]) -> Then:
    device = _take_up(job)
    if device is None or device.phase is not Phase.KEPT:
        return End()
    device.refresh()
    return job.attach_one(device, job.account.home, then=grow, otherwise=end)


@EXTEND.step("grow")
def grow(job: Job[Change]) -> Then:
    home = job.account.home
    if home is None:
        return End()
    return job.order(home, devices.setting(job.account, home), then=end, otherwise=end)


@EXTEND.step("end")
def end(job: Job[Change]) -> Then:
    return End(job.fault)


def _find(job: Job[Change]) -> Attachment | None:
    return next((item for item in job.account.attachments if item.id == job.state.attachment_id), None)


def _take_up(job: Job[Change]) -> Attachment | None:
    device = _find(job)
    if device and device.asked and device.asked.kind == job.operation.kind:
        device.asked = None
    return device


def _other_order_stands(job: Job[Change]) -> bool:
    """An earlier operation has left it to be carried out later: a stop, say. A new order would supersede it."""
    return job.home.action is not None and not is_kind(job.home.action, SetDevices)


def _changed_state(job: Job[Change]) -> Fault | None:
    """A change that has queued was checked against the server as it was then."""
    if job.server.vm_state in kinds.DEVICE_CHANGES[job.operation.kind].allowed_in:
        return None
    return Fault(code=409, message=f"By the time that its turn came, the server was {job.server.vm_state}.")


WORKFLOWS = [ATTACH, ATTACH.under("attach-interface"), DETACH, DETACH.under("detach-interface"), EXTEND]
