"""Snapshot: the host uploads to an image that the API has created. An image that is left incomplete is deleted.

For a server that boots from a volume, the API requests a snapshot of each volume once the guest is frozen. The image
lists those snapshots, and becomes active only when all have been created.

A backup is a snapshot whose attachment has a rotation. Releasing that attachment deletes the older backups, so they are
rotated however the operation ends, provided that the image is complete.
"""

from typing import Any

from wharfinger.apidb.records.attachment import ImageRequest
from wharfinger.apidb.records.operation import Signal
from wharfinger.apidb.records.server import Fault
from wharfinger.apidb.servers import commands
from wharfinger.common import actions
from wharfinger.conductor.engine import attachments
from wharfinger.conductor.engine.step_context import StepContext
from wharfinger.conductor.engine.waits import StepName
from wharfinger.conductor.engine.workflow import End, Then, Workflow

NO_IMAGE = Fault(code=503, message="The image service did not create the image.")
# Short, because the user's API request waits for the freeze.
SILENT_HOST_SECONDS = 10


class Snapshot(commands.Snapshot):
    # The host has been told to freeze the guest, and not yet to thaw it.
    frozen: bool = False
    fault: Fault | None = None


SNAPSHOT = Workflow(commands.Snapshot, Snapshot)


def await_image(ctx: StepContext[Any], *, then: StepName, otherwise: StepName) -> Then:
    """Wait for the API to signal that it has created the image."""
    wait = ctx.await_signal(ctx.settings.lease, overdue=otherwise)
    return wait.interrupt_on(Signal.PROCEED, then).interrupt_on(Signal.ABORT, otherwise)


def upload_image(ctx: StepContext[Any], image_id: str, *, then: StepName, otherwise: StepName) -> Then:
    # The image is known to exist, so no late call can create it again after it has been deleted.
    ctx.image(image_id).recheck_at = None
    action = actions.Snapshot(image_id)
    return ctx.order(ctx.current_claim, action, within=ctx.settings.transfer_timeout, then=then, otherwise=otherwise)


@SNAPSHOT.step("begin")
def begin(ctx: StepContext[Snapshot]) -> Then:
    if ctx.operation.signal or not commands.Snapshot.begins_with_freeze(ctx.server):
        return await_image(ctx, then=upload, otherwise=roll_back)
    ctx.data.frozen = True
    otherwise = _on_quiesce_failure(ctx, let_api_proceed)
    wait = ctx.order_best_effort(
        ctx.current_claim,
        actions.Freeze(),
        then=let_api_proceed,
        otherwise=otherwise,
        unreachable_timeout=SILENT_HOST_SECONDS,
    )
    return wait.interrupt_on(Signal.ABORT, roll_back)


@SNAPSHOT.step("let_api_proceed")
def let_api_proceed(ctx: StepContext[Snapshot]) -> Then:
    ctx.set_task_state(commands.Snapshot.frozen_task_state)
    return await_image(ctx, then=upload, otherwise=roll_back)


@SNAPSHOT.step("upload")
def upload(ctx: StepContext[Snapshot]) -> Then:
    if ctx.server.image.on_volume:
        wait = ctx.verify_image(ctx.image(ctx.data.image_id), then=thaw, otherwise=roll_back)
        wait.deadline = ctx.now + ctx.settings.volume_timeout
        return wait
    ctx.set_task_state("image_uploading")
    return upload_image(ctx, ctx.data.image_id, then=rotate_if_backup, otherwise=roll_back)


@SNAPSHOT.step("thaw")
def thaw(ctx: StepContext[Snapshot]) -> Then:
    return (
        _thaw(ctx, then=publish, otherwise=_on_quiesce_failure(ctx, publish)) if ctx.data.frozen else ctx.go_to(publish)
    )


@SNAPSHOT.step("publish")
def publish(ctx: StepContext[Snapshot]) -> Then:
    image = ctx.image(ctx.data.image_id)
    image.request = ImageRequest(shelf=False, of_volumes=True, publish=True)
    image.refresh()
    return ctx.verify_image(image, then=finish_volume_snapshot, otherwise=roll_back)


@SNAPSHOT.step("hand_over")
def finish_volume_snapshot(ctx: StepContext[Snapshot]) -> Then:
    ctx.state.attachments.remove(ctx.image(ctx.data.image_id))
    return End()


@SNAPSHOT.step("let_go")
def rotate_if_backup(ctx: StepContext[Snapshot]) -> Then:
    if ctx.operation.kind == SNAPSHOT.kind:
        return End()
    attachments.release(ctx.image(ctx.data.image_id))
    return ctx.await_cleanup(then=succeed)


@SNAPSHOT.step("succeed")
def succeed(ctx: StepContext[Snapshot]) -> Then:
    return End()


@SNAPSHOT.step("fail")
def roll_back(ctx: StepContext[Snapshot]) -> Then:
    ctx.data.fault = ctx.fault or NO_IMAGE
    return _thaw(ctx, then=fail_after_thaw, otherwise=fail_after_thaw) if ctx.data.frozen else End(ctx.data.fault)


@SNAPSHOT.step("end_failed")
def fail_after_thaw(ctx: StepContext[Snapshot]) -> Then:
    return End(ctx.data.fault)


def _thaw(ctx: StepContext[Snapshot], *, then: StepName, otherwise: StepName) -> Then:
    ctx.data.frozen = False
    return ctx.order(ctx.current_claim, actions.Thaw(), then=then, otherwise=otherwise)


def _on_quiesce_failure(ctx: StepContext[Snapshot], step: StepName) -> StepName:
    """As in Nova, a failure to quiesce fails the snapshot only if the image requires quiescing."""
    return roll_back if ctx.server.image.requires_quiesce else step


BACKUP = SNAPSHOT.for_command(commands.Backup)
