"""Unshelve: build from the shelved image, in any cell. After a failure the server stays shelved, with its image."""

from wharfinger.apidb.records.operation import Signal
from wharfinger.apidb.records.server import Fault, VmState
from wharfinger.apidb.servers import commands
from wharfinger.common.actions import PowerOff, PowerOn, Spawn
from wharfinger.common.model import Image
from wharfinger.common.protocol.messages import Purpose
from wharfinger.conductor.engine.step_context import StepContext
from wharfinger.conductor.engine.workflow import End, Then, Workflow
from wharfinger.conductor.operations.host_search import HostSearch, abandon_destination
from wharfinger.conductor.operations.shelve import (
    image_to_restore,
    image_to_schedule,
    shelved_image,
    verify_shelved_image,
)


class Unshelve(commands.Unshelve, HostSearch):
    fault: Fault | None = None
    evacuated_host_id: str | None = None


UNSHELVE = Workflow(commands.Unshelve, Unshelve)


@UNSHELVE.step("begin")
def begin(ctx: StepContext[Unshelve]) -> Then:
    if not ctx.data.repin:
        ctx.data.zone = ctx.server.pinned_zone
    if ctx.state.current_claim:
        return ctx.order(ctx.current_claim, PowerOn(), then=succeed, otherwise=stay_shelved)
    return verify_shelved_image(ctx, then=find_host, otherwise=roll_back)


@UNSHELVE.step("stay_shelved")
def stay_shelved(ctx: StepContext[Unshelve]) -> Then:
    # A late start would make the guest's disks newer than its image, and an offload would then lose that data.
    ctx.order_without_waiting(ctx.current_claim, PowerOff(0))
    return End(ctx.fault)


@UNSHELVE.step("find_host")
def find_host(ctx: StepContext[Unshelve]) -> Then:
    more = {"image": image_to_schedule(ctx.server, _saved_image(ctx)), "evacuated_host_id": ctx.data.evacuated_host_id}
    spec = ctx.data.request_spec(Purpose.UNSHELVE, ctx.data.zone, **more)
    return ctx.await_host(spec, then=bind_ports, otherwise=roll_back)


@UNSHELVE.step("bind_ports")
def bind_ports(ctx: StepContext[Unshelve]) -> Then:
    ctx.set_shown_host(ctx.destination)
    wait = ctx.attach(ctx.destination, then=spawn, otherwise=release_failed_host, overdue=roll_back)
    return wait.interrupt_on(Signal.EVACUATE, leave_dead_host)


@UNSHELVE.step("spawn")
def spawn(ctx: StepContext[Unshelve]) -> Then:
    ctx.set_task_state("spawning")
    action = Spawn(ctx.guest_spec(ctx.destination, image=image_to_restore(ctx.server, _saved_image(ctx))))
    wait = ctx.create_guest(action, then=switch_to_destination, otherwise=release_failed_host, overdue=roll_back)
    return wait.interrupt_on(Signal.EVACUATE, leave_dead_host)


@UNSHELVE.step("arrive")
def switch_to_destination(ctx: StepContext[Unshelve]) -> Then:
    ctx.make_current(ctx.destination)
    ctx.server.launched_at = ctx.now
    return ctx.go_to(succeed)


@UNSHELVE.step("succeed")
def succeed(ctx: StepContext[Unshelve]) -> Then:
    server = ctx.server
    server.vm_state, server.pinned_zone = VmState.ACTIVE, ctx.data.zone
    if server.planned and server.planned.kind == commands.Offload.kind:
        server.planned = None
    return End()


@UNSHELVE.step("leave_host")
def release_failed_host(ctx: StepContext[Unshelve]) -> Then:
    ctx.set_shown_host(None)
    return ctx.await_cleanup(then=find_host if ctx.data.release_destination(ctx) else roll_back)


@UNSHELVE.step("leave_dead_host")
def leave_dead_host(ctx: StepContext[Unshelve]) -> Then:
    ctx.data.evacuated_host_id = abandon_destination(ctx)
    return ctx.await_cleanup(then=find_host)


@UNSHELVE.step("give_up")
def roll_back(ctx: StepContext[Unshelve]) -> Then:
    ctx.data.record_fault(ctx.fault)
    ctx.release_all_claims()
    ctx.set_shown_host(None)
    ctx.bind_ports_to(None)
    return ctx.await_cleanup(then=fail)


@UNSHELVE.step("fail")
def fail(ctx: StepContext[Unshelve]) -> Then:
    return End(ctx.data.fault)


def _saved_image(ctx: StepContext[Unshelve]) -> Image | None:
    return None if ctx.server.image.on_volume else shelved_image(ctx.state.images).image
