"""Rebuild: new disks from an image, on the same claim.

Nothing changes until the host has fetched and checked the image. The guest is then shut down cleanly, because its
volumes are kept.
"""

import msgspec

from wharfinger.apidb.records.server import Fault, VmState
from wharfinger.apidb.servers import commands
from wharfinger.apidb.servers.request_spec import RequestSpec
from wharfinger.common import actions
from wharfinger.common.protocol.messages import Purpose
from wharfinger.conductor.engine.step_context import StepContext
from wharfinger.conductor.engine.workflow import End, Then, Workflow


class Rebuild(commands.Rebuild):
    fault: Fault | None = None


REBUILD = Workflow(commands.Rebuild, Rebuild)


@REBUILD.step("check_host")
def check_host(ctx: StepContext[Rebuild]) -> Then:
    if ctx.data.image.is_same_as(ctx.server.image):
        return ctx.go_to(prepare)
    spec = RequestSpec(purpose=Purpose.REBUILD, zone=None, image=ctx.data.image)
    return ctx.await_host(spec, then=prepare, otherwise=fail_unchanged)


@REBUILD.step("prepare")
def prepare(ctx: StepContext[Rebuild]) -> Then:
    action = actions.PrepareRebuild(ctx.guest_spec(ctx.current_claim, image=ctx.data.image))
    return ctx.order(
        ctx.current_claim, action, within=ctx.settings.build_timeout, then=shut_down, otherwise=fail_unchanged
    )


@REBUILD.step("shut_down")
def shut_down(ctx: StepContext[Rebuild]) -> Then:
    if not ctx.current_claim.runs_or_is_starting:
        return ctx.go_to(replace_guest)
    # Without volumes, a hard power-off harms only disks that are about to be replaced.
    failed = restart if ctx.server.volumes else replace_guest
    return ctx.order(
        ctx.current_claim, actions.PowerOff(ctx.shutdown_timeout), then=replace_guest, otherwise=failed, overdue=restart
    )


@REBUILD.step("restart")
def restart(ctx: StepContext[Rebuild]) -> Then:
    ctx.data.fault = ctx.fault
    return ctx.order_best_effort(ctx.current_claim, actions.PowerOn(), then=fail_unchanged)


@REBUILD.step("refuse")
def fail_unchanged(ctx: StepContext[Rebuild]) -> Then:
    return End(ctx.data.fault or ctx.fault)


@REBUILD.step("replace_guest")
def replace_guest(ctx: StepContext[Rebuild]) -> Then:
    server, state = ctx.server, ctx.data
    server.image, server.image_id, server.boot = state.image, state.image.id, state.boot or server.boot
    if state.image.needs_config_drive:
        server.boot = msgspec.structs.replace(server.boot, config_drive=True, no_config_drive=False)
    server.boot = msgspec.structs.replace(server.boot, files=state.files if server.boot.no_config_drive else ())
    server.key_name = server.boot.keypair.name if server.boot.keypair else None
    ctx.set_task_state("rebuild_spawning")
    spec = ctx.guest_spec(ctx.current_claim, with_password=True, files=state.files)
    action = actions.Rebuild(spec, keep_disks=False, start=server.vm_state is not VmState.STOPPED)
    return ctx.order(ctx.current_claim, action, within=ctx.settings.build_timeout, then=succeed, otherwise=fail)


@REBUILD.step("succeed")
def succeed(ctx: StepContext[Rebuild]) -> Then:
    ctx.server.vm_state, ctx.server.launched_at = VmState.ACTIVE, ctx.now
    return End()


@REBUILD.step("fail")
def fail(ctx: StepContext[Rebuild]) -> Then:
    # The old disks may be gone. If the order is only late, its success clears the error.
    ctx.server.vm_state = VmState.ERROR
    return End(ctx.fault and msgspec.structs.replace(ctx.fault, passing=True))
