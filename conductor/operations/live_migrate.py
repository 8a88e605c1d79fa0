"""Live migration. It goes only forward once the guest has switched.

The source decides: the destination holds its copy paused until it has proof that the source's guest is gone. The
source's driver gives that proof, and the conductor gives it again. While it is not known whether the guest has
switched, the server keeps both claims and both hosts are asked.
"""

from wharfinger.apidb.records import Fault, MigrationStatus, Signal, VmState
from wharfinger.common.actions import Listen, SendLive, StopListening, TakeOver, Urge
from wharfinger.common.messages import Purpose
from wharfinger.conductor import devices
from wharfinger.conductor.job import Job
from wharfinger.conductor.search import Search
from wharfinger.conductor.waits import Plugged
from wharfinger.conductor.workflow import End, Then, Workflow

TOO_LATE = Fault(code=409, message="The guest had already switched to its destination.")


class LiveMigration(Search):
    # Remembered while the server shows ERROR.
    paused: bool = False


LIVE_MIGRATE = Workflow("live-migrate", LiveMigration)


@LIVE_MIGRATE.step("find_host")
def find_host(job: Job[LiveMigration]) -> Then:
    wish = job.state.wish(Purpose.LIVE_MIGRATION, job.server.pinned_zone)
    return job.place(wish, then=attach, otherwise=stay).unless(Signal.ABORT, stay)


@LIVE_MIGRATE.step("attach")
def attach(job: Job[LiveMigration]) -> Then:
    job.show("migrating", MigrationStatus.PREPARING)
    # OVN may send its event as soon as it hears of the destination.
    for device in devices.kept(job.account):
        device.plugged = False
    wait = job.attach(job.destination, live=True, then=prepare, otherwise=leave_host, overdue=stay)
    return wait.unless(Signal.ABORT, stay)


@LIVE_MIGRATE.step("prepare")
def prepare(job: Job[LiveMigration]) -> Then:
    if devices.leftovers(job.account, job.home):
        # The guest cannot take along what the destination will not have.
        wait = job.order(job.home, devices.setting(job.account, job.home), then=prepare, otherwise=stay)
        return wait.unless(Signal.ABORT, stay)
    action = Listen(job.guest_spec(job.destination), job.copies_disks)
    wait = job.order(job.destination, action, within=job.settings.build_timeout, then=await_ports, otherwise=leave_host)
    return wait.unless(Signal.ABORT, stay)


@LIVE_MIGRATE.step("await_ports")
def await_ports(job: Job[LiveMigration]) -> Then:
    if not (job.settings.live_migration_awaits_ports and job.settings.plugging_timeout):
        return job.go(copy)
    deadline = job.now + job.settings.plugging_timeout
    return Plugged(then=copy, otherwise=stay, overdue=stay, deadline=deadline).unless(Signal.ABORT, stay)


@LIVE_MIGRATE.step("leave_host")
def leave_host(job: Job[LiveMigration]) -> Then:
    job.bind_ports_to(job.home)
    return job.tidy(then=find_host if job.state.leave_destination(job) else stay)


@LIVE_MIGRATE.step("copy")
def copy(job: Job[LiveMigration]) -> Then:
    job.show("migrating", MigrationStatus.RUNNING)
    wait = job.send_live(_send(job, Urge.NONE), then=arrive, otherwise=ask_both)
    return wait.unless(Signal.ABORT, ask_both).unless(Signal.COMPLETE, hurry)


@LIVE_MIGRATE.step("hurry")
def hurry(job: Job[LiveMigration]) -> Then:
    return job.send_live(_send(job, Urge.COMPLETE), then=arrive, otherwise=ask_both).unless(Signal.ABORT, ask_both)


@LIVE_MIGRATE.step("ask_both")
def ask_both(job: Job[LiveMigration]) -> Then:
    job.state.remember(job.fault)
    if job.source.action:
        job.tell(job.source, _send(job, Urge.ABORT))
    job.tell(job.destination, StopListening())
    return job.locate_guest(switched=arrive, stayed=find_it_stayed, overdue=show_doubt)


@LIVE_MIGRATE.step("show_doubt")
def show_doubt(job: Job[LiveMigration]) -> Then:
    """The user sees why. Whoever cannot wait for the hosts can delete or evacuate the server."""
    job.state.paused |= job.server.vm_state is VmState.PAUSED
    job.server.vm_state, job.server.fault = VmState.ERROR, job.fault and job.fault.dated(job.now)
    job.tell(job.destination, StopListening())
    return job.locate_guest(switched=arrive, stayed=find_it_stayed, overdue=show_doubt)


@LIVE_MIGRATE.step("find_it_stayed")
def find_it_stayed(job: Job[LiveMigration]) -> Then:
    _end_doubt(job)
    # Only its own word proves that nothing runs there.
    job.destination.fenced = job.destination.is_done
    return job.go(stay)


@LIVE_MIGRATE.step("stay")
def stay(job: Job[LiveMigration]) -> Then:
    job.state.remember(job.fault)
    if job.account.destination:
        job.release(job.destination)
    job.bind_ports_to(job.home)
    return job.tidy(then=fail)


@LIVE_MIGRATE.step("fail")
def fail(job: Job[LiveMigration]) -> Then:
    if job.operation.signal is Signal.ABORT:
        job.show(None, MigrationStatus.CANCELLED)
        return End()
    return End(job.state.fault)


@LIVE_MIGRATE.step("arrive")
def arrive(job: Job[LiveMigration]) -> Then:
    _end_doubt(job)
    source = job.source
    # A source that has lost its guest cannot say whether that ran on after the copy.
    keep_memory = source.is_done or job.destination.power.arrived
    source.fenced = True
    job.live_on(job.destination)
    job.release(source)
    action = TakeOver(run=job.server.vm_state is not VmState.PAUSED, keep_memory=keep_memory)
    return job.order_if_heard(job.home, action, then=clear_up)


@LIVE_MIGRATE.step("clear_up")
def clear_up(job: Job[LiveMigration]) -> Then:
    return job.tidy(then=succeed)


@LIVE_MIGRATE.step("succeed")
def succeed(job: Job[LiveMigration]) -> Then:
    if job.operation.signal is Signal.ABORT:
        job.answer_signal(TOO_LATE)
    job.show(None, MigrationStatus.COMPLETED)
    return End()


def _send(job: Job[LiveMigration], urge: Urge) -> SendLive:
    return SendLive(job.destination.offer, job.copies_disks, urge, job.settings.live_migration_timeout)


def _end_doubt(job: Job[LiveMigration]) -> None:
    if job.server.vm_state is VmState.ERROR:
        job.server.vm_state = VmState.PAUSED if job.state.paused else VmState.ACTIVE
