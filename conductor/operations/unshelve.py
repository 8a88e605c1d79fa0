"""Unshelve: a build from the shelved image, in any cell. After a failure it is shelved still, with its image."""

from msgspec.structs import replace

from wharfinger.apidb.schema.records import VmState
from wharfinger.apidb.servers import kinds
from wharfinger.common.actions import PowerOff, PowerOn, Spawn
from wharfinger.common.protocol.messages import Purpose
from wharfinger.conductor.engine.host_search import Search
from wharfinger.conductor.engine.step_context import StepContext
from wharfinger.conductor.engine.workflow import End, Then, Workflow
from wharfinger.conductor.operations.shelve import shelf, verify_shelf


class Unshelve(Search):
    # Whether the request pins the server anew: to `zone`, or to none.
    repin: bool = False
    zone: str | None = None


UNSHELVE = Workflow("unshelve", Unshelve)


@UNSHELVE.step("begin")
def begin(ctx: StepContext[Unshelve]) -> Then:
    if not ctx.data.repin:
        ctx.data.zone = ctx.server.pinned_zone
    if ctx.state.home:
        return ctx.order(ctx.home, PowerOn(), then=succeed, otherwise=stay_shelved)
    return verify_shelf(ctx, then=find_host, otherwise=give_up)


@UNSHELVE.step("stay_shelved")
def stay_shelved(ctx: StepContext[Unshelve]) -> Then:
    # A late start would run a guest that is newer than its image, and an offload would then lose its data.
    ctx.tell(ctx.home, PowerOff(0))
    return End(ctx.fault)


@UNSHELVE.step("find_host")
def find_host(ctx: StepContext[Unshelve]) -> Then:
    image = ctx.server.image
    if not image.on_volume and (shelved := shelf(ctx.state.attachments).image):
        # The last host's driver chose the format.
        image = replace(image, disk_format=shelved.disk_format)
    return ctx.place(ctx.data.wish(Purpose.UNSHELVE, ctx.data.zone, image=image), then=bind_ports, otherwise=give_up)


@UNSHELVE.step("bind_ports")
def bind_ports(ctx: StepContext[Unshelve]) -> Then:
    return ctx.attach(ctx.destination, then=spawn, otherwise=leave_host, overdue=give_up)


@UNSHELVE.step("spawn")
def spawn(ctx: StepContext[Unshelve]) -> Then:
    ctx.show("spawning")
    image = None if ctx.server.image.on_volume else shelf(ctx.state.attachments).image
    action = Spawn(ctx.guest_spec(ctx.destination, image=image))
    return ctx.make_guest(action, then=arrive, otherwise=leave_host, overdue=give_up)


@UNSHELVE.step("arrive")
def arrive(ctx: StepContext[Unshelve]) -> Then:
    ctx.live_on(ctx.destination)
    ctx.server.launched_at = ctx.now
    return ctx.go(succeed)


@UNSHELVE.step("succeed")
def succeed(ctx: StepContext[Unshelve]) -> Then:
    server = ctx.server
    server.vm_state, server.pinned_zone = VmState.ACTIVE, ctx.data.zone
    if server.planned and server.planned.kind == kinds.OFFLOAD.operation:
        server.planned = None
    return End()


@UNSHELVE.step("leave_host")
def leave_host(ctx: StepContext[Unshelve]) -> Then:
    return ctx.tidy(then=find_host if ctx.data.leave_destination(ctx) else give_up)


@UNSHELVE.step("give_up")
def give_up(ctx: StepContext[Unshelve]) -> Then:
    ctx.data.remember(ctx.fault)
    ctx.leave_hosts()
    ctx.bind_ports_to(None)
    return ctx.tidy(then=fail)


@UNSHELVE.step("fail")
def fail(ctx: StepContext[Unshelve]) -> Then:
    return End(ctx.data.fault)
