"""Snapshot: the host fills an image that the API has made. One that is not whole when the operation ends is deleted.

For a server that boots from a volume, the API makes the whole image, of snapshots of the volumes.

A backup is a snapshot whose attachment has a rotation. Letting go of that deletes the older backups, so this happens
however the operation ends, if only the image is whole.
"""

from typing import Any

import msgspec

from wharfinger.apidb.records import Fault, Goal, Signal
from wharfinger.common import actions
from wharfinger.conductor import attachments
from wharfinger.conductor.job import Job
from wharfinger.conductor.waits import StepName
from wharfinger.conductor.workflow import End, Then, Workflow

NO_IMAGE = Fault(code=503, message="The image service did not make the image.")


class Snapshot(msgspec.Struct):
    image_id: str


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
    return await_image(job, then=upload, otherwise=fail)


@SNAPSHOT.step("upload")
def upload(job: Job[Snapshot]) -> Then:
    if job.server.image.on_volume:
        job.account.attachments.remove(job.image(job.state.image_id))
        return End()
    job.show("image_uploading")
    return upload_image(job, job.state.image_id, then=let_go, otherwise=fail)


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
    return End(job.fault or NO_IMAGE)


BACKUP = SNAPSHOT.under("backup")
