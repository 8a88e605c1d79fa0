"""Unshelve: build from the shelved image, in any cell. After a failure the server stays shelved, with its image."""

from msgspec.structs import replace

from wharfinger.apidb.schema.records import Fault, VmState
from wharfinger.apidb.servers import commands
from wharfinger.common.actions import PowerOff, PowerOn, Spawn
from wharfinger.common.properties import IMAGE_PROPERTIES, table_name
from wharfinger.common.protocol.messages import Purpose
from wharfinger.conductor.engine.step_context import StepContext
from wharfinger.conductor.engine.workflow import End, Then, Workflow
from wharfinger.conductor.operations.host_search import HostSearch
from wharfinger.conductor.operations.shelve import shelved_image, verify_shelved_image


class Unshelve(commands.Unshelve, HostSearch):
    fault: Fault | None = None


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
    image = ctx.server.image
    if not image.on_volume and (shelved := shelved_image(ctx.state.images).image):
        # The last host's driver chose the format.
        image = replace(image, disk_format=shelved.disk_format)
    return ctx.await_host(
        ctx.data.request_spec(Purpose.UNSHELVE, ctx.data.zone, image=image), then=bind_ports, otherwise=roll_back
    )


@UNSHELVE.step("bind_ports")
def bind_ports(ctx: StepContext[Unshelve]) -> Then:
    return ctx.attach(ctx.destination, then=spawn, otherwise=release_failed_host, overdue=roll_back)


@UNSHELVE.step("spawn")
def spawn(ctx: StepContext[Unshelve]) -> Then:
    ctx.set_task_state("spawning")
    image = None if ctx.server.image.on_volume else shelved_image(ctx.state.images).image
    if image:
        # The host was chosen for the server's properties, and anyone in the project can edit the shelved image's.
        others = {key: value for key, value in image.properties.items() if table_name(key) not in IMAGE_PROPERTIES}
        image = replace(image, properties=others | ctx.server.image.properties)
    action = Spawn(ctx.guest_spec(ctx.destination, image=image))
    return ctx.create_guest(action, then=switch_to_destination, otherwise=release_failed_host, overdue=roll_back)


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
    return ctx.await_cleanup(then=find_host if ctx.data.release_destination(ctx) else roll_back)


@UNSHELVE.step("give_up")
def roll_back(ctx: StepContext[Unshelve]) -> Then:
    ctx.data.record_fault(ctx.fault)
    ctx.release_all_claims()
    ctx.bind_ports_to(None)
    return ctx.await_cleanup(then=fail)


@UNSHELVE.step("fail")
def fail(ctx: StepContext[Unshelve]) -> Then:
    return End(ctx.data.fault)
