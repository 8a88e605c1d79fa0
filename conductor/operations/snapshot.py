"""Snapshot: the host fills an image that the API has made. One that is not whole when the operation ends is deleted.

For a server that boots from a volume, the API asks for a snapshot of each volume, once the guest has been frozen. The
image names them, and becomes active only when all are made.

A backup is a snapshot whose attachment has a rotation. Letting go of that deletes the older backups, so this happens
however the operation ends, if only the image is whole.
"""

from typing import Any

import msgspec

from wharfinger.apidb.schema.records import Fault, Goal, ImageRequest, Signal
from wharfinger.apidb.servers import kinds
from wharfinger.common import actions
from wharfinger.conductor.engine import attachments
from wharfinger.conductor.engine.step_context import StepContext
from wharfinger.conductor.engine.waits import StepName
from wharfinger.conductor.engine.workflow import End, Then, Workflow

NO_IMAGE = Fault(code=503, message="The image service did not make the image.")
# The user's request waits for the freeze.
SILENT_HOST_SECONDS = 10


class Snapshot(msgspec.Struct):
    image_id: str
    # The host has been told to freeze the guest, and not yet to thaw it.
    frozen: bool = False
    fault: Fault | None = None


SNAPSHOT = Workflow("snapshot", Snapshot)


def await_image(ctx: StepContext[Any], *, then: StepName, otherwise: StepName) -> Then:
    wait = ctx.await_signal(ctx.settings.lease, overdue=otherwise)
    return wait.unless(Signal.PROCEED, then).unless(Signal.ABORT, otherwise)


def upload_image(ctx: StepContext[Any], image_id: str, *, then: StepName, otherwise: StepName) -> Then:
    # The image is known to exist, so no late call can make it after it has been deleted.
    ctx.image(image_id).recheck_at = None
    action = actions.Snapshot(image_id)
    return ctx.order(ctx.home, action, within=ctx.settings.transfer_timeout, then=then, otherwise=otherwise)


@SNAPSHOT.step("begin")
def begin(ctx: StepContext[Snapshot]) -> Then:
    if ctx.operation.signal or not kinds.snapshot_begins_with_freeze(ctx.server):
        return await_image(ctx, then=upload, otherwise=fail)
    ctx.data.frozen = True
    otherwise = _unless_required(ctx, let_api_proceed)
    wait = ctx.order_if_heard(
        ctx.home, actions.Freeze(), then=let_api_proceed, otherwise=otherwise, patience=SILENT_HOST_SECONDS
    )
    return wait.unless(Signal.ABORT, fail)


@SNAPSHOT.step("let_api_proceed")
def let_api_proceed(ctx: StepContext[Snapshot]) -> Then:
    ctx.show(kinds.FROZEN_FOR_SNAPSHOT)
    return await_image(ctx, then=upload, otherwise=fail)


@SNAPSHOT.step("upload")
def upload(ctx: StepContext[Snapshot]) -> Then:
    if ctx.server.image.on_volume:
        wait = ctx.verify_image(ctx.image(ctx.data.image_id), then=thaw, otherwise=fail)
        wait.deadline = ctx.now + ctx.settings.volume_timeout
        return wait
    ctx.show("image_uploading")
    return upload_image(ctx, ctx.data.image_id, then=let_go, otherwise=fail)


@SNAPSHOT.step("thaw")
def thaw(ctx: StepContext[Snapshot]) -> Then:
    return _thaw(ctx, then=publish, otherwise=_unless_required(ctx, publish)) if ctx.data.frozen else ctx.go(publish)


@SNAPSHOT.step("publish")
def publish(ctx: StepContext[Snapshot]) -> Then:
    image = ctx.image(ctx.data.image_id)
    image.request = ImageRequest(shelf=False, of_volumes=True, publish=True)
    image.refresh()
    return ctx.verify_image(image, then=hand_over, otherwise=fail)


@SNAPSHOT.step("hand_over")
def hand_over(ctx: StepContext[Snapshot]) -> Then:
    ctx.state.attachments.remove(ctx.image(ctx.data.image_id))
    return End()


@SNAPSHOT.step("let_go")
def let_go(ctx: StepContext[Snapshot]) -> Then:
    if ctx.operation.kind == SNAPSHOT.kind:
        return End()
    attachments.aim(ctx.image(ctx.data.image_id), Goal.FREED)
    return ctx.tidy(then=succeed)


@SNAPSHOT.step("succeed")
def succeed(ctx: StepContext[Snapshot]) -> Then:
    return End()


@SNAPSHOT.step("fail")
def fail(ctx: StepContext[Snapshot]) -> Then:
    ctx.data.fault = ctx.fault or NO_IMAGE
    return _thaw(ctx, then=end_failed, otherwise=end_failed) if ctx.data.frozen else End(ctx.data.fault)


@SNAPSHOT.step("end_failed")
def end_failed(ctx: StepContext[Snapshot]) -> Then:
    return End(ctx.data.fault)


def _thaw(ctx: StepContext[Snapshot], *, then: StepName, otherwise: StepName) -> Then:
    ctx.data.frozen = False
    return ctx.order(ctx.home, actions.Thaw(), then=then, otherwise=otherwise)


def _unless_required(ctx: StepContext[Snapshot], step: StepName) -> StepName:
    """As in Nova, a failure to quiesce counts only if the image says so."""
    return fail if ctx.server.image.requires_quiesce else step


BACKUP = SNAPSHOT.under("backup")
