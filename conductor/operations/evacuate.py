"""Evacuate: make the guest anew elsewhere, on the operator's word that its host is fenced.

Disks on shared storage are kept, so only a host that reaches them will do. The source keeps its claim until its host
returns and removes the guest. After a failure the server is on its source still, and in ERROR until that host is back
or another evacuation succeeds.
"""

import msgspec

from wharfinger.apidb.hosts import Reach
from wharfinger.apidb.records import Claim, Fault, MigrationStatus, Operation, VmState
from wharfinger.common.actions import Look, PowerOff, PowerOn, Rebuild, SendLive, StopListening, TakeOver, Urge
from wharfinger.common.messages import Purpose
from wharfinger.common.model import Offer, Power
from wharfinger.conductor.job import FENCING_SECONDS, Job
from wharfinger.conductor.search import Search
from wharfinger.conductor.waits import StepName
from wharfinger.conductor.workflow import End, Then, Workflow

HOST_IS_BACK = Fault(code=409, message="The server's host is up again, so the server was left on it.")
UNKNOWN_OUTCOME = Fault(
    code=504,
    message="It is not known yet whether the live migration reached its destination.",
    details="Its destination is silent too. Once that host is fenced, force it down.",
)
OUT_OF_REACH = Fault(message="The chosen host cannot reach the server's disks.")
ASK_AGAIN_SECONDS = 5


class Evacuate(Search):
    arrive_stopped: bool = False
    admin_password: str | None = None
    # Where its disks are. None if they cannot be kept, or the operator has given them up.
    storage_id: str | None = None
    # It was accepted before `storage_id` was recorded, so its destination may not reach the disks.
    storage_unknown: bool = False
    # It took over from a live migration.
    may_have_switched: bool = False
    was_running: bool = False


EVACUATE = Workflow("evacuate", Evacuate)


@EVACUATE.upgrade
def _note_unknown_storage(operation: Operation) -> None:
    operation.state = {**operation.state, "storage_unknown": True}


@EVACUATE.step("begin")
def begin(job: Job[Evacuate]) -> Then:
    server = job.server
    job.state.was_running = server.vm_state is VmState.ACTIVE or server.power.live or job.home.lost_power
    if job.home.action:
        # What the pre-empted operation ordered must not be carried out if the host returns.
        job.tell(job.home, Look())
    others = [claim for claim in job.account.claims if claim is not job.home and not claim.releasing]
    if job.state.may_have_switched and others and others[0].may_run:
        others[0].holder_id = job.operation.id
        return job.go(ask_other_end)
    job.release_leftovers()
    return job.go(find_host)


@EVACUATE.step("ask_other_end")
def ask_other_end(job: Job[Evacuate]) -> Then:
    """The live migration's destination may have the guest, and its newest data."""
    return job.order(_other_end(job), StopListening(), then=hear_other_end, otherwise=show_doubt)


@EVACUATE.step("show_doubt")
def show_doubt(job: Job[Evacuate]) -> Then:
    if job.account.site(_other_end(job)).forced_down:
        return job.go(hear_other_end)
    job.server.vm_state, job.server.fault = VmState.ERROR, UNKNOWN_OUTCOME.dated(job.now)
    return job.await_signal(ASK_AGAIN_SECONDS, overdue=ask_other_end)


@EVACUATE.step("hear_other_end")
def hear_other_end(job: Job[Evacuate]) -> Then:
    other = _other_end(job)
    if other.power.arrived:
        _leave_source(job)
        return _arrive(job, other)
    if other.power is Power.ABSENT or job.account.site(other).forced_down:
        job.release(other)
        return job.go(find_host)
    if job.account.reach(job.account.site(job.home)) is Reach.UP:
        question = SendLive(Offer(), copy_disks=False, urge=Urge.ABORT)
        return job.order_if_heard(job.home, question, then=stop_for_held_copy, otherwise=hear_source)
    return job.go(stop_for_held_copy)


@EVACUATE.step("hear_source")
def hear_source(job: Job[Evacuate]) -> Then:
    if job.home.action or job.home.power is Power.ABSENT:
        return job.go(stop_for_held_copy)
    other = _other_end(job)
    other.fenced = True
    job.release(other)
    return job.go(give_up, HOST_IS_BACK)


@EVACUATE.step("stop_for_held_copy")
def stop_for_held_copy(job: Job[Evacuate]) -> Then:
    return _stop(job, job.home, then=take_held_copy)


@EVACUATE.step("take_held_copy")
def take_held_copy(job: Job[Evacuate]) -> Then:
    """Its disks are whole. Its memory is given up, since the source may have run on after the copy."""
    other = _other_end(job)
    if job.home.action is None and job.home.may_run:
        job.release(other)
        return job.go(give_up)
    return job.order(other, TakeOver(run=False, keep_memory=False), then=start_held_copy, otherwise=show_doubt)


@EVACUATE.step("start_held_copy")
def start_held_copy(job: Job[Evacuate]) -> Then:
    other = _other_end(job)
    _leave_source(job)
    job.live_on(other)
    starts = job.state.was_running and not job.state.arrive_stopped
    return job.order_if_heard(other, PowerOn() if starts else Look(), then=end_on_held_copy)


@EVACUATE.step("end_on_held_copy")
def end_on_held_copy(job: Job[Evacuate]) -> Then:
    return _arrive(job, job.home)


@EVACUATE.step("find_host")
def find_host(job: Job[Evacuate]) -> Then:
    job.show("rebuilding", MigrationStatus.PRE_MIGRATING)
    wish = job.state.wish(Purpose.EVACUATION, job.server.pinned_zone, storage_id=_storage_to_reach(job))
    return job.place(wish, then=bind_ports, otherwise=give_up)


@EVACUATE.step("bind_ports")
def bind_ports(job: Job[Evacuate]) -> Then:
    return job.attach(job.destination, then=stop_source, otherwise=leave_host, overdue=give_up)


@EVACUATE.step("stop_source")
def stop_source(job: Job[Evacuate]) -> Then:
    if job.account.reach(job.account.site(job.source)) is Reach.UP:
        return job.go(give_up, HOST_IS_BACK)
    return _stop(job, job.source, then=spawn)


@EVACUATE.step("spawn")
def spawn(job: Job[Evacuate]) -> Then:
    state, source = job.state, job.source
    if source.action is None and source.may_run:
        # The host is alive after all, and could not stop the guest.
        return job.go(give_up)
    if _abandons_disks(job):
        return job.go(leave_host, OUT_OF_REACH)
    for claim in job.account.claims:
        claim.fenced |= claim.host_id == source.host_id
    job.show("rebuild_spawning")
    spec = job.guest_spec(job.destination, password=state.admin_password)
    action = Rebuild(spec, keep_disks=not job.copies_disks, start=state.was_running and not state.arrive_stopped)
    return job.make_guest(action, then=arrive, otherwise=leave_host, overdue=give_up)


@EVACUATE.step("arrive")
def arrive(job: Job[Evacuate]) -> Then:
    if _abandons_disks(job):
        return job.go(leave_host, OUT_OF_REACH)
    job.server.launched_at = job.now
    return _arrive(job, job.destination)


@EVACUATE.step("leave_host")
def leave_host(job: Job[Evacuate]) -> Then:
    return job.tidy(then=find_host if job.state.leave_destination(job) else give_up)


@EVACUATE.step("give_up")
def give_up(job: Job[Evacuate]) -> Then:
    job.state.remember(job.fault)
    if job.account.destination:
        job.release(job.destination)
    job.bind_ports_to(job.home)
    return job.tidy(then=restore_source)


@EVACUATE.step("restore_source")
def restore_source(job: Job[Evacuate]) -> Then:
    action = PowerOn() if job.state.was_running else Look()
    return job.order_if_heard(job.home, action, then=fail, otherwise=fail_on_dead_host)


@EVACUATE.step("fail")
def fail(job: Job[Evacuate]) -> Then:
    job.server.vm_state = VmState.ACTIVE
    return End(job.state.fault)


@EVACUATE.step("fail_on_dead_host")
def fail_on_dead_host(job: Job[Evacuate]) -> Then:
    job.server.vm_state = VmState.ERROR
    return End(job.state.fault and msgspec.structs.replace(job.state.fault, passing=True))


def _storage_to_reach(job: Job[Evacuate]) -> str | None:
    if job.state.storage_unknown and job.server.has_data_on_host:
        return job.account.turn.shared_storage.get(job.home.node_id)
    return job.state.storage_id


def _abandons_disks(job: Job[Evacuate]) -> bool:
    return _storage_to_reach(job) not in (None, job.account.site(job.destination).storage_id)


def _other_end(job: Job[Evacuate]) -> Claim:
    # The migration holds it, as it will hold the source once it has a destination of its own.
    return job.source


def _stop(job: Job[Evacuate], source: Claim, *, then: StepName) -> Then:
    patience = FENCING_SECONDS if job.account.site(source).takes_orders else 0
    return job.order_if_heard(source, PowerOff(0), then=then, patience=patience)


def _leave_source(job: Job[Evacuate]) -> None:
    job.home.holder_id, job.home.fenced = job.operation.id, True
    job.release(job.home)


def _arrive(job: Job[Evacuate], claim: Claim) -> Then:
    job.live_on(claim)
    job.server.vm_state = VmState.ACTIVE
    job.show(None, MigrationStatus.DONE)
    return End()
