"""Live migration. It goes only forward once the guest has switched.

While it is not known whether the guest has, the server keeps both claims and both hosts are asked.
"""

from wharfinger.apidb.records import Fault, MigrationStatus, Signal, VmState
from wharfinger.common.actions import Listen, SendLive, StopListening, Urge
from wharfinger.common.messages import Purpose
from wharfinger.conductor import devices
from wharfinger.conductor.job import Job
from wharfinger.conductor.search import Search
from wharfinger.conductor.workflow import End, Then, Workflow

TOO_LATE = Fault(code=409, message="The guest had already switched to its destination.")

LIVE_MIGRATE = Workflow("live-migrate", Search)


@LIVE_MIGRATE.step("find_host")
def find_host(job: Job[Search]) -> Then:
    wish = job.state.wish(Purpose.LIVE_MIGRATION, job.server.pinned_zone)
    return job.place(wish, then=attach, otherwise=stay).unless(Signal.ABORT, stay)


@LIVE_MIGRATE.step("attach")
def attach(job: Job[Search]) -> Then:
    job.show("migrating", MigrationStatus.PREPARING)
    wait = job.attach(job.destination, live=True, then=prepare, otherwise=leave_host, overdue=stay)
    return wait.unless(Signal.ABORT, stay)


@LIVE_MIGRATE.step("prepare")
def prepare(job: Job[Search]) -> Then:
    if devices.leftovers(job.account, job.home):
        # The guest cannot take along what the destination will not have.
        wait = job.order(job.home, devices.setting(job.account, job.home), then=prepare, otherwise=stay)
        return wait.unless(Signal.ABORT, stay)
    action = Listen(job.guest_spec(job.destination), job.copies_disks)
    wait = job.order(job.destination, action, within=job.settings.build_timeout, then=copy, otherwise=leave_host)
    return wait.unless(Signal.ABORT, stay)


@LIVE_MIGRATE.step("leave_host")
def leave_host(job: Job[Search]) -> Then:
    job.bind_ports_to(job.home)
    return job.tidy(then=find_host if job.state.leave_destination(job) else stay)


@LIVE_MIGRATE.step("copy")
def copy(job: Job[Search]) -> Then:
    job.show("migrating", MigrationStatus.RUNNING)
    wait = job.send_live(_send(job, Urge.NONE), then=arrive, otherwise=ask_both)
    return wait.unless(Signal.ABORT, ask_both).unless(Signal.COMPLETE, hurry)


@LIVE_MIGRATE.step("hurry")
def hurry(job: Job[Search]) -> Then:
    return job.send_live(_send(job, Urge.COMPLETE), then=arrive, otherwise=ask_both).unless(Signal.ABORT, ask_both)


@LIVE_MIGRATE.step("ask_both")
def ask_both(job: Job[Search]) -> Then:
    job.state.remember(job.fault)
    if job.source.action:
        job.tell(job.source, _send(job, Urge.ABORT))
    job.tell(job.destination, StopListening())
    return job.locate_guest(switched=arrive, stayed=find_it_stayed, overdue=show_doubt)


@LIVE_MIGRATE.step("show_doubt")
def show_doubt(job: Job[Search]) -> Then:
    """The user sees why. Whoever cannot wait for the hosts can delete or evacuate the server."""
    job.server.vm_state, job.server.fault = VmState.ERROR, job.fault and job.fault.dated(job.now)
    job.tell(job.destination, StopListening())
    return job.locate_guest(switched=arrive, stayed=find_it_stayed, overdue=show_doubt)


@LIVE_MIGRATE.step("find_it_stayed")
def find_it_stayed(job: Job[Search]) -> Then:
    _end_doubt(job)
    job.destination.fenced = True
    return job.go(stay)


@LIVE_MIGRATE.step("stay")
def stay(job: Job[Search]) -> Then:
    job.state.remember(job.fault)
    if job.account.destination:
        job.release(job.destination)
    job.bind_ports_to(job.home)
    return job.tidy(then=fail)


@LIVE_MIGRATE.step("fail")
def fail(job: Job[Search]) -> Then:
    if job.operation.signal is Signal.ABORT:
        job.show(None, MigrationStatus.CANCELLED)
        return End()
    return End(job.state.fault)


@LIVE_MIGRATE.step("arrive")
def arrive(job: Job[Search]) -> Then:
    _end_doubt(job)
    source = job.source
    source.fenced = True
    job.live_on(job.destination)
    job.release(source)
    return job.order_if_heard(job.home, StopListening(), then=clear_up)


@LIVE_MIGRATE.step("clear_up")
def clear_up(job: Job[Search]) -> Then:
    return job.tidy(then=succeed)


@LIVE_MIGRATE.step("succeed")
def succeed(job: Job[Search]) -> Then:
    if job.operation.signal is Signal.ABORT:
        job.answer_signal(TOO_LATE)
    job.show(None, MigrationStatus.COMPLETED)
    return End()


def _send(job: Job[Search], urge: Urge) -> SendLive:
    return SendLive(job.destination.offer, job.copies_disks, urge)


def _end_doubt(job: Job[Search]) -> None:
    if job.server.vm_state is VmState.ERROR:
        job.server.vm_state = VmState.ACTIVE
