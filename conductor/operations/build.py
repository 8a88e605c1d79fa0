"""Build: wait for the volumes, claim a node, attach, spawn. After a failure on one host, another is tried.

The servers of one request wait for each other after their first claim. If one gets no host, all fail, as in Nova.
"""

import msgspec

from wharfinger.apidb.records.operation import Signal
from wharfinger.apidb.records.server import Fault, VmState
from wharfinger.apidb.servers import commands
from wharfinger.common.actions import Spawn
from wharfinger.common.protocol.messages import Outcome, Purpose
from wharfinger.conductor.engine import devices
from wharfinger.conductor.engine.step_context import StepContext
from wharfinger.conductor.engine.workflow import End, Then, Workflow
from wharfinger.conductor.operations.host_search import HostSearch, abandon_destination

ALL_OR_NONE = "The servers of one request all get a host or all fail."


class Build(commands.Build, HostSearch):
    fault: Fault | None = None
    evacuated_host_id: str | None = None


BUILD = Workflow(commands.Build, Build)


@BUILD.step("await_volumes")
def await_volumes(ctx: StepContext[Build]) -> Then:
    ctx.set_task_state("block_device_mapping")
    return ctx.await_volumes(then=find_host, otherwise=roll_back)


@BUILD.step("find_host")
def find_host(ctx: StepContext[Build]) -> Then:
    if any(claim.may_run for claim in ctx.state.claims):
        return ctx.go_to(roll_back, Fault(message="The failed guest could not be stopped, so no other host was tried."))
    ctx.set_task_state("scheduling")
    if unread := [port for port in devices.attached(ctx.state.ports) if port.request.routed and port.vif is None]:
        return ctx.await_segments(unread, then=find_host, otherwise=cancel_reservation)
    spec = ctx.data.request_spec(Purpose.BUILD, ctx.server.pinned_zone, evacuated_host_id=ctx.data.evacuated_host_id)
    if ctx.state.reservation:
        return ctx.await_host(spec, then=await_other_servers, otherwise=cancel_reservation)
    return ctx.await_host(spec, then=bind_ports, otherwise=roll_back)


@BUILD.step("await_others")
def await_other_servers(ctx: StepContext[Build]) -> Then:
    return ctx.await_reservation(then=bind_ports, otherwise=cancel_reservation)


@BUILD.step("call_off")
def cancel_reservation(ctx: StepContext[Build]) -> Then:
    reservation, cause = ctx.state.reservation, ctx.fault
    if not (reservation and cause):
        return ctx.go_to(roll_back)
    reservation.call_off(msgspec.structs.replace(cause, message=f"{cause.message} {ALL_OR_NONE}"))
    return ctx.go_to(roll_back, reservation.fault)


@BUILD.step("bind_ports")
def bind_ports(ctx: StepContext[Build]) -> Then:
    ctx.set_task_state("networking")
    ctx.set_shown_host(ctx.destination)
    wait = ctx.attach(ctx.destination, then=spawn, otherwise=release_failed_host, overdue=roll_back)
    return wait.interrupt_on(Signal.EVACUATE, leave_dead_host)


@BUILD.step("spawn")
def spawn(ctx: StepContext[Build]) -> Then:
    ctx.set_task_state("spawning")
    action = Spawn(ctx.guest_spec(ctx.destination, with_password=True, files=ctx.data.files))
    # A host that has not reported may be running the guest, so no other host is tried after a timeout.
    wait = ctx.create_guest(action, then=activate, otherwise=count_host_failure, overdue=roll_back)
    return wait.interrupt_on(Signal.EVACUATE, leave_dead_host)


@BUILD.step("activate")
def activate(ctx: StepContext[Build]) -> Then:
    ctx.record_build_result(ctx.destination, failed=False)
    devices.refresh_ports_bound_by_driver(ctx.state, ctx.destination)
    ctx.make_current(ctx.destination)
    ctx.server.vm_state, ctx.server.launched_at = VmState.ACTIVE, ctx.now
    return End()


@BUILD.step("blame_host")
def count_host_failure(ctx: StepContext[Build]) -> Then:
    # A failure that a user can cause, such as a bad image or a port that stays down, must not affect the scheduling of
    # other users' servers.
    if ctx.destination.report.outcome is Outcome.FAILED:
        ctx.record_build_result(ctx.destination, failed=True)
    return ctx.go_to(release_failed_host)


@BUILD.step("leave_host")
def release_failed_host(ctx: StepContext[Build]) -> Then:
    ctx.set_shown_host(None)
    return ctx.await_cleanup(then=find_host if ctx.data.release_destination(ctx) else roll_back)


@BUILD.step("leave_dead_host")
def leave_dead_host(ctx: StepContext[Build]) -> Then:
    ctx.data.evacuated_host_id = abandon_destination(ctx)
    return ctx.await_cleanup(then=find_host)


@BUILD.step("give_up")
def roll_back(ctx: StepContext[Build]) -> Then:
    ctx.data.record_fault(ctx.fault)
    ctx.release_all()
    ctx.set_shown_host(None)
    return ctx.await_cleanup(then=fail)


@BUILD.step("fail")
def fail(ctx: StepContext[Build]) -> Then:
    ctx.server.vm_state = VmState.ERROR
    return End(ctx.data.fault)
