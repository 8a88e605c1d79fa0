"""Build: wait for the volumes, claim a node, attach, spawn. After a failure on one host, another is tried.

The servers of one request wait for each other after their first claim. If one gets none, all fail, as in Nova.
"""

import msgspec

from wharfinger.apidb.schema.records import Fault, VmState
from wharfinger.common.actions import Spawn
from wharfinger.common.protocol.messages import Outcome, Purpose
from wharfinger.conductor.engine import devices
from wharfinger.conductor.engine.host_search import Search
from wharfinger.conductor.engine.step_context import StepContext
from wharfinger.conductor.engine.workflow import End, Then, Workflow

CALLED_OFF = "The servers of one request all get a host or all fail."


class Build(Search):
    admin_password: str | None = None


BUILD = Workflow("build", Build)


@BUILD.step("await_volumes")
def await_volumes(ctx: StepContext[Build]) -> Then:
    ctx.show("block_device_mapping")
    return ctx.await_volumes(then=find_host, otherwise=give_up)


@BUILD.step("find_host")
def find_host(ctx: StepContext[Build]) -> Then:
    if any(claim.may_run for claim in ctx.state.claims):
        return ctx.go(give_up, Fault(message="The failed guest could not be stopped, so no other host was tried."))
    ctx.show("scheduling")
    wish = ctx.data.wish(Purpose.BUILD, ctx.server.pinned_zone)
    if ctx.state.reservation:
        return ctx.place(wish, then=await_others, otherwise=call_off)
    return ctx.place(wish, then=bind_ports, otherwise=give_up)


@BUILD.step("await_others")
def await_others(ctx: StepContext[Build]) -> Then:
    return ctx.await_reservation(then=bind_ports, otherwise=call_off)


@BUILD.step("call_off")
def call_off(ctx: StepContext[Build]) -> Then:
    reservation, cause = ctx.state.reservation, ctx.fault
    if not (reservation and cause):
        return ctx.go(give_up)
    reservation.call_off(msgspec.structs.replace(cause, message=f"{cause.message} {CALLED_OFF}"))
    return ctx.go(give_up, reservation.fault)


@BUILD.step("bind_ports")
def bind_ports(ctx: StepContext[Build]) -> Then:
    ctx.show("networking")
    ctx.show_on(ctx.destination)
    return ctx.attach(ctx.destination, then=spawn, otherwise=leave_host, overdue=give_up)


@BUILD.step("spawn")
def spawn(ctx: StepContext[Build]) -> Then:
    ctx.show("spawning")
    action = Spawn(ctx.guest_spec(ctx.destination, password=ctx.data.admin_password))
    # A host that has not answered may be running the guest, so no other is tried.
    return ctx.make_guest(action, then=activate, otherwise=blame_host, overdue=give_up)


@BUILD.step("activate")
def activate(ctx: StepContext[Build]) -> Then:
    ctx.count_build(ctx.destination, failed=False)
    devices.reread_ports(ctx.state, ctx.destination)
    ctx.live_on(ctx.destination)
    ctx.server.vm_state, ctx.server.launched_at = VmState.ACTIVE, ctx.now
    return End()


@BUILD.step("blame_host")
def blame_host(ctx: StepContext[Build]) -> Then:
    # Whatever a tenant can bring about, such as a bad image or a port that stays down, must not steer others' servers.
    if ctx.destination.outcome is Outcome.FAILED:
        ctx.count_build(ctx.destination, failed=True)
    return ctx.go(leave_host)


@BUILD.step("leave_host")
def leave_host(ctx: StepContext[Build]) -> Then:
    ctx.show_on(None)
    return ctx.tidy(then=find_host if ctx.data.leave_destination(ctx) else give_up)


@BUILD.step("give_up")
def give_up(ctx: StepContext[Build]) -> Then:
    ctx.data.remember(ctx.fault)
    ctx.vacate()
    ctx.show_on(None)
    return ctx.tidy(then=fail)


@BUILD.step("fail")
def fail(ctx: StepContext[Build]) -> Then:
    ctx.server.vm_state = VmState.ERROR
    return End(ctx.data.fault)
