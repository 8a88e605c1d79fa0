"""Shelve: stop the guest, put its disks in an image, and then offload, which gives up the host.

The guest is destroyed only just after the image service has said that the image is whole. A server that boots
from a volume needs no image.
"""

from typing import Any

import msgspec

from wharfinger.apidb import kinds
from wharfinger.apidb.records import Attachment, Fault, Goal, ImageRequest, Planned, VmState
from wharfinger.common.actions import Look, PowerOff, PowerOn
from wharfinger.conductor.account import MissingRecord
from wharfinger.conductor.job import Job
from wharfinger.conductor.operations.snapshot import NO_IMAGE, await_image, upload_image
from wharfinger.conductor.resting import own_request
from wharfinger.conductor.waits import StepName
from wharfinger.conductor.workflow import End, Then, Workflow


class Shelve(msgspec.Struct):
    image_id: str = ""
    was_running: bool = False
    fault: Fault | None = None


SHELVE = Workflow("shelve", Shelve)


def shelf(attachments: list[Attachment]) -> Attachment:
    for attachment in attachments:
        if attachment.request == ImageRequest(shelf=True) and attachment.goal is not Goal.FREED:
            return attachment
    raise MissingRecord


def verify_shelf(job: Job[Any], *, then: StepName, otherwise: StepName) -> Then:
    if job.server.image.on_volume:
        return job.go(then)
    return job.verify_image(shelf(job.account.attachments), then=then, otherwise=otherwise)


@SHELVE.step("begin")
def begin(job: Job[Shelve]) -> Then:
    return job.go(stop) if job.server.image.on_volume else await_image(job, then=stop, otherwise=fail)


@SHELVE.step("stop")
def stop(job: Job[Shelve]) -> Then:
    job.state.was_running = job.home.power.live
    return job.order(job.home, PowerOff(job.grace), then=upload, otherwise=restart)


@SHELVE.step("upload")
def upload(job: Job[Shelve]) -> Then:
    if job.server.image.on_volume:
        return job.go(verify)
    job.show("shelving_image_uploading")
    return upload_image(job, job.state.image_id, then=verify, otherwise=restart)


@SHELVE.step("verify")
def verify(job: Job[Shelve]) -> Then:
    then = offload if job.settings.offload_after == 0 else rest
    return verify_shelf(job, then=then, otherwise=restart)


@SHELVE.step("rest")
def rest(job: Job[Shelve]) -> Then:
    server, delay = job.server, job.settings.offload_after
    server.vm_state = VmState.SHELVED
    if delay is not None and server.planned is None:
        server.planned = Planned(kind=kinds.OFFLOAD.operation, at=job.now + delay, request=own_request(job.account))
    return End()


@SHELVE.step("verify_again")
def verify_again(job: Job[Shelve]) -> Then:
    return verify_shelf(job, then=offload, otherwise=fail)


@SHELVE.step("offload")
def offload(job: Job[Shelve]) -> Then:
    job.show("shelving_offloading")
    job.leave_hosts()
    job.bind_ports_to(None)
    return job.tidy(then=succeed, persistent=True)


@SHELVE.step("succeed")
def succeed(job: Job[Shelve]) -> Then:
    job.server.vm_state = VmState.SHELVED_OFFLOADED
    job.show_on(None)
    return End()


@SHELVE.step("restart")
def restart(job: Job[Shelve]) -> Then:
    job.state.fault = job.fault
    return job.order_if_heard(job.home, PowerOn() if job.state.was_running else Look(), then=fail)


@SHELVE.step("fail")
def fail(job: Job[Shelve]) -> Then:
    return End(job.state.fault or job.fault or NO_IMAGE)


OFFLOAD = SHELVE.under("offload", verify_again)
