"""Unshelve: a build from the shelved image, in any cell. After a failure it is shelved still, with its image."""

from msgspec.structs import replace

from wharfinger.apidb import kinds
from wharfinger.apidb.records import VmState
from wharfinger.common.actions import PowerOff, PowerOn, Spawn
from wharfinger.common.messages import Purpose
from wharfinger.conductor.job import Job
from wharfinger.conductor.operations.shelve import shelf, verify_shelf
from wharfinger.conductor.search import Search
from wharfinger.conductor.workflow import End, Then, Workflow


class Unshelve(Search):
    # Whether the request pins the server anew: to `zone`, or to none.
    repin: bool = False
    zone: str | None = None


UNSHELVE = Workflow("unshelve", Unshelve)


@UNSHELVE.step("begin")
def begin(job: Job[Unshelve]) -> Then:
    if not job.state.repin:
        job.state.zone = job.server.pinned_zone
    if job.account.home:
        return job.order(job.home, PowerOn(), then=succeed, otherwise=stay_shelved)
    return verify_shelf(job, then=find_host, otherwise=give_up)


@UNSHELVE.step("stay_shelved")
def stay_shelved(job: Job[Unshelve]) -> Then:
    # A late start would run a guest that is newer than its image, and an offload would then lose its data.
    job.tell(job.home, PowerOff(0))
    return End(job.fault)


@UNSHELVE.step("find_host")
def find_host(job: Job[Unshelve]) -> Then:
    image = job.server.image
    if not image.on_volume and (shelved := shelf(job.account.attachments).image):
        # The last host's driver chose the format.
        image = replace(image, disk_format=shelved.disk_format)
    return job.place(job.state.wish(Purpose.UNSHELVE, job.state.zone, image=image), then=bind_ports, otherwise=give_up)


@UNSHELVE.step("bind_ports")
def bind_ports(job: Job[Unshelve]) -> Then:
    return job.attach(job.destination, then=spawn, otherwise=leave_host, overdue=give_up)


@UNSHELVE.step("spawn")
def spawn(job: Job[Unshelve]) -> Then:
    job.show("spawning")
    image = None if job.server.image.on_volume else shelf(job.account.attachments).image
    action = Spawn(job.guest_spec(job.destination, image=image))
    return job.make_guest(action, then=arrive, otherwise=leave_host, overdue=give_up)


@UNSHELVE.step("arrive")
def arrive(job: Job[Unshelve]) -> Then:
    job.live_on(job.destination)
    job.server.launched_at = job.now
    return job.go(succeed)


@UNSHELVE.step("succeed")
def succeed(job: Job[Unshelve]) -> Then:
    server = job.server
    server.vm_state, server.pinned_zone = VmState.ACTIVE, job.state.zone
    if server.planned and server.planned.kind == kinds.OFFLOAD.operation:
        server.planned = None
    return End()


@UNSHELVE.step("leave_host")
def leave_host(job: Job[Unshelve]) -> Then:
    return job.tidy(then=find_host if job.state.leave_destination(job) else give_up)


@UNSHELVE.step("give_up")
def give_up(job: Job[Unshelve]) -> Then:
    job.state.remember(job.fault)
    job.leave_hosts()
    job.bind_ports_to(None)
    return job.tidy(then=fail)


@UNSHELVE.step("fail")
def fail(job: Job[Unshelve]) -> Then:
    return End(job.state.fault)
