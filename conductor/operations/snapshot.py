"""Snapshot: the host fills an image that the API has made. One that is not whole when the operation ends is deleted.

For a server that boots from a volume, the API asks for a snapshot of each volume, once the guest has been frozen. The
image names them, and becomes active only when all are made.

A backup is a snapshot whose attachment has a rotation. Letting go of that deletes the older backups, so this happens
however the operation ends, if only the image is whole.
"""

from typing import Any

import msgspec

from wharfinger.apidb import kinds
from wharfinger.apidb.records import Fault, Goal, ImageRequest, Signal
from wharfinger.common import actions
from wharfinger.conductor import attachments
from wharfinger.conductor.job import Job
from wharfinger.conductor.waits import StepName
from wharfinger.conductor.workflow import End, Then, Workflow

NO_IMAGE = Fault(code=503, message="The image service did not make the image.")
# The user's request waits for the freeze.
SILENT_HOST_SECONDS = 10


class Snapshot(msgspec.Struct):
    image_id: str
    # The host has been told to freeze the guest, and not yet to thaw it.
    frozen: bool = False
    fault: Fault | None = None


SNAPSHOT = Workflow("snapshot", Snapshot)


def await_image(job: Job[Any], *, then: StepName, otherwise: StepName) -> Then:
    wait = job.await_signal(job.settings.lease, overdue=otherwise)
    return wait.unless(Signal.PROCEED, then).unless(Signal.ABORT, otherwise)


def upload_image(job: Job[Any], image_id: str, *, then: StepName, otherwise: StepName) -> Then:
    # The image is known to exist, so no late call can make it after it has been deleted.
    job.image(image_id).recheck_at = None
    action = actions.Snapshot(image_id)
    return job.order(job.home, action, within=job.settings.transfer_timeout, then=then, otherwise=otherwise)


@SNAPSHOT.step("begin")
def begin(job: Job[Snapshot]) -> Then:
    if job.operation.signal or not kinds.snapshot_begins_with_freeze(job.server):
        return await_image(job, then=upload, otherwise=fail)
    job.state.frozen = True
    otherwise = _unless_required(job, let_api_proceed)
    wait = job.order_if_heard(
        job.home, actions.Freeze(), then=let_api_proceed, otherwise=otherwise, patience=SILENT_HOST_SECONDS
    )
    return wait.unless(Signal.ABORT, fail)


@SNAPSHOT.step("let_api_proceed")
def let_api_proceed(job: Job[Snapshot]) -> Then:
    job.show(kinds.FROZEN_FOR_SNAPSHOT)
    return await_image(job, then=upload, otherwise=fail)


@SNAPSHOT.step("upload")
def upload(job: Job[Snapshot]) -> Then:
    if job.server.image.on_volume:
        wait = job.verify_image(job.image(job.state.image_id), then=thaw, otherwise=fail)
        wait.deadline = job.now + job.settings.volume_timeout
        return wait
    job.show("image_uploading")
    return upload_image(job, job.state.image_id, then=let_go, otherwise=fail)


@SNAPSHOT.step("thaw")
def thaw(job: Job[Snapshot]) -> Then:
    return _thaw(job, then=publish, otherwise=_unless_required(job, publish)) if job.state.frozen else job.go(publish)


@SNAPSHOT.step("publish")
def publish(job: Job[Snapshot]) -> Then:
    image = job.image(job.state.image_id)
    image.request = ImageRequest(shelf=False, of_volumes=True, publish=True)
    image.refresh()
    return job.verify_image(image, then=hand_over, otherwise=fail)


@SNAPSHOT.step("hand_over")
def hand_over(job: Job[Snapshot]) -> Then:
    job.account.attachments.remove(job.image(job.state.image_id))
    return End()


@SNAPSHOT.step("let_go")
def let_go(job: Job[Snapshot]) -> Then:
    if job.operation.kind == SNAPSHOT.kind:
        return End()
    attachments.aim(job.image(job.state.image_id), Goal.FREED)
    return job.tidy(then=succeed)


@SNAPSHOT.step("succeed")
def succeed(job: Job[Snapshot]) -> Then:
    return End()


@SNAPSHOT.step("fail")
def fail(job: Job[Snapshot]) -> Then:
    job.state.fault = job.fault or NO_IMAGE
    return _thaw(job, then=end_failed, otherwise=end_failed) if job.state.frozen else End(job.state.fault)


@SNAPSHOT.step("end_failed")
def end_failed(job: Job[Snapshot]) -> Then:
    return End(job.state.fault)


def _thaw(job: Job[Snapshot], *, then: StepName, otherwise: StepName) -> Then:
    job.state.frozen = False
    return job.order(job.home, actions.Thaw(), then=then, otherwise=otherwise)


def _unless_required(job: Job[Snapshot], step: StepName) -> StepName:
    """As in Nova, a failure to quiesce counts only if the image says so."""
    return fail if job.server.image.requires_quiesce else step


BACKUP = SNAPSHOT.under("backup")
