"""Build: wait for the volumes, claim a node, attach, spawn. After a failure on one host, another is tried.

The servers of one request wait for each other after their first claim. If one gets none, all fail, as in Nova.
"""

import msgspec

from wharfinger.apidb.records import Fault, VmState
from wharfinger.common.actions import Spawn
from wharfinger.common.messages import Outcome, Purpose
from wharfinger.conductor import devices
from wharfinger.conductor.job import Job
from wharfinger.conductor.search import Search
from wharfinger.conductor.workflow import End, Then, Workflow

CALLED_OFF = "The servers of one request all get a host or all fail."


class Build(Search):
    admin_password: str | None = None


BUILD = Workflow("build", Build)


@BUILD.step("await_volumes")
def await_volumes(job: Job[Build]) -> Then:
    job.show("block_device_mapping")
    return job.await_volumes(then=find_host, otherwise=give_up)


@BUILD.step("find_host")
def find_host(job: Job[Build]) -> Then:
    if any(claim.may_run for claim in job.account.claims):
        return job.go(give_up, Fault(message="The failed guest could not be stopped, so no other host was tried."))
    job.show("scheduling")
    wish = job.state.wish(Purpose.BUILD, job.server.pinned_zone)
    if job.account.reservation:
        return job.place(wish, then=await_others, otherwise=call_off)
    return job.place(wish, then=bind_ports, otherwise=give_up)


@BUILD.step("await_others")
def await_others(job: Job[Build]) -> Then:
    return job.await_reservation(then=bind_ports, otherwise=call_off)


@BUILD.step("call_off")
def call_off(job: Job[Build]) -> Then:
    reservation, cause = job.account.reservation, job.fault
    if not (reservation and cause):
        return job.go(give_up)
    reservation.call_off(msgspec.structs.replace(cause, message=f"{cause.message} {CALLED_OFF}"))
    return job.go(give_up, reservation.fault)


@BUILD.step("bind_ports")
def bind_ports(job: Job[Build]) -> Then:
    job.show("networking")
    job.show_on(job.destination)
    return job.attach(job.destination, then=spawn, otherwise=leave_host, overdue=give_up)


@BUILD.step("spawn")
def spawn(job: Job[Build]) -> Then:
    job.show("spawning")
    action = Spawn(job.guest_spec(job.destination, password=job.state.admin_password))
    # A host that has not answered may be running the guest, so no other is tried.
    return job.make_guest(action, then=activate, otherwise=blame_host, overdue=give_up)


@BUILD.step("activate")
def activate(job: Job[Build]) -> Then:
    job.count_build(job.destination, failed=False)
    devices.reread_ports(job.account, job.destination)
    job.live_on(job.destination)
    job.server.vm_state, job.server.launched_at = VmState.ACTIVE, job.now
    return End()


@BUILD.step("blame_host")
def blame_host(job: Job[Build]) -> Then:
    # Whatever a tenant can bring about, such as a bad image or a port that stays down, must not steer others' servers.
    if job.destination.outcome is Outcome.FAILED:
        job.count_build(job.destination, failed=True)
    return job.go(leave_host)


@BUILD.step("leave_host")
def leave_host(job: Job[Build]) -> Then:
    job.show_on(None)
    return job.tidy(then=find_host if job.state.leave_destination(job) else give_up)


@BUILD.step("give_up")
def give_up(job: Job[Build]) -> Then:
    job.state.remember(job.fault)
    job.vacate()
    job.show_on(None)
    return job.tidy(then=fail)


@BUILD.step("fail")
def fail(job: Job[Build]) -> Then:
    job.server.vm_state = VmState.ERROR
    return End(job.state.fault)
