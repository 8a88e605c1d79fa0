"""Shelve: stop the guest, upload its disks to an image, and then offload, which releases the host.

The guest is destroyed only right after Glance has confirmed that the image is complete. A server that boots from a
volume needs no image.
"""

from typing import Any

from msgspec.structs import replace

from wharfinger.apidb.records.attachment import Goal, ImageAttachment, ImageRequest
from wharfinger.apidb.records.server import Fault, Planned, Server, VmState
from wharfinger.apidb.servers import commands
from wharfinger.common.actions import CheckPower, PowerOff, PowerOn
from wharfinger.common.model import Image
from wharfinger.common.properties import IMAGE_PROPERTIES, table_name
from wharfinger.conductor.engine.server_state import MissingRecord
from wharfinger.conductor.engine.step_context import StepContext
from wharfinger.conductor.engine.waits import StepName
from wharfinger.conductor.engine.workflow import End, Then, Workflow
from wharfinger.conductor.operations.snapshot import NO_IMAGE, await_image, upload_image


class Shelve(commands.Shelve):
    was_running: bool = False
    fault: Fault | None = None


SHELVE = Workflow(commands.Shelve, Shelve)


def shelved_image(attachments: list[ImageAttachment]) -> ImageAttachment:
    for attachment in attachments:
        if attachment.request == ImageRequest(shelf=True) and attachment.goal is not Goal.RELEASED:
            return attachment
    raise MissingRecord


def image_to_schedule(server: Server, saved: Image | None) -> Image:
    """`saved` is the shelved image, whose format the last host's driver chose."""
    return replace(server.image, disk_format=saved.disk_format) if saved else server.image


def image_to_restore(server: Server, saved: Image | None) -> Image:
    if saved is None:
        return server.image
    # The host was chosen for the server's properties, and anyone in the project can edit the shelved image's.
    others = {key: value for key, value in saved.properties.items() if table_name(key) not in IMAGE_PROPERTIES}
    # The server's image may be a snapshot of another server, and a host must recognise this server's own.
    return replace(saved, properties=others | server.image.properties | {"instance_uuid": server.id})


def verify_shelved_image(ctx: StepContext[Any], *, then: StepName, otherwise: StepName) -> Then:
    if ctx.server.image.on_volume:
        return ctx.go_to(then)
    return ctx.verify_image(shelved_image(ctx.state.images), then=then, otherwise=otherwise)


@SHELVE.step("begin")
def begin(ctx: StepContext[Shelve]) -> Then:
    return ctx.go_to(stop) if ctx.server.image.on_volume else await_image(ctx, then=stop, otherwise=fail)


@SHELVE.step("stop")
def stop(ctx: StepContext[Shelve]) -> Then:
    ctx.data.was_running = ctx.current_claim.runs_or_is_starting
    return ctx.order(ctx.current_claim, PowerOff(ctx.shutdown_timeout), then=upload, otherwise=restart)


@SHELVE.step("upload")
def upload(ctx: StepContext[Shelve]) -> Then:
    if ctx.server.image.on_volume:
        return ctx.go_to(verify)
    ctx.set_task_state("shelving_image_uploading")
    return upload_image(ctx, ctx.data.image_id, then=verify, otherwise=restart)


@SHELVE.step("verify")
def verify(ctx: StepContext[Shelve]) -> Then:
    then = offload if ctx.settings.offload_after == 0 else mark_shelved
    return verify_shelved_image(ctx, then=then, otherwise=restart)


@SHELVE.step("rest")
def mark_shelved(ctx: StepContext[Shelve]) -> Then:
    server, delay = ctx.server, ctx.settings.offload_after
    server.vm_state = VmState.SHELVED
    if delay is not None and server.planned is None:
        server.planned = Planned(kind=commands.Offload.kind, at=ctx.now + delay, request=ctx.state.internal_request())
    return End()


@SHELVE.step("verify_again")
def verify_before_offload(ctx: StepContext[Shelve]) -> Then:
    return verify_shelved_image(ctx, then=offload, otherwise=fail)


@SHELVE.step("offload")
def offload(ctx: StepContext[Shelve]) -> Then:
    ctx.set_task_state("shelving_offloading")
    ctx.server.hardware = ctx.state.hardware
    ctx.release_all_claims()
    ctx.bind_ports_to(None)
    return ctx.await_cleanup(then=succeed, persistent=True)


@SHELVE.step("succeed")
def succeed(ctx: StepContext[Shelve]) -> Then:
    ctx.server.vm_state = VmState.SHELVED_OFFLOADED
    ctx.set_shown_host(None)
    return End()


@SHELVE.step("restart")
def restart(ctx: StepContext[Shelve]) -> Then:
    ctx.data.fault = ctx.fault
    return ctx.order_best_effort(ctx.current_claim, PowerOn() if ctx.data.was_running else CheckPower(), then=fail)


@SHELVE.step("fail")
def fail(ctx: StepContext[Shelve]) -> Then:
    return End(ctx.data.fault or ctx.fault or NO_IMAGE)


OFFLOAD = SHELVE.for_command(commands.Offload, verify_before_offload)
