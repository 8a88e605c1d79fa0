"""Delete. It cannot fail: a claim whose host does not answer outlives the server, awaiting release.

A soft delete only stops the guest, and plans the delete.
"""

from wharfinger.apidb import kinds
from wharfinger.apidb.records import Planned, VmState
from wharfinger.common.actions import PowerOff
from wharfinger.conductor.job import Job
from wharfinger.conductor.resting import own_request
from wharfinger.conductor.workflow import End, Stateless, Then, Workflow

DELETE = Workflow("delete", Stateless)


@DELETE.step("vacate")
def vacate(job: Job[Stateless]) -> Then:
    job.vacate()
    return job.tidy(then=vanish)


@DELETE.step("vanish")
def vanish(job: Job[Stateless]) -> Then:
    job.server.vm_state, job.server.deleted_at = VmState.DELETED, job.now
    return End()


SOFT_DELETE = Workflow("soft-delete", Stateless)


@SOFT_DELETE.step("stop")
def stop(job: Job[Stateless]) -> Then:
    if job.account.home is None:
        return _plan_delete(job, 0)
    return job.order_if_heard(job.home, PowerOff(0), then=hide)


@SOFT_DELETE.step("hide")
def hide(job: Job[Stateless]) -> Then:
    job.server.vm_state = VmState.SOFT_DELETED
    return _plan_delete(job, job.settings.reclaim_after)


def _plan_delete(job: Job[Stateless], delay: float) -> Then:
    job.server.planned = Planned(kind=kinds.DELETE.operation, at=job.now + delay, request=own_request(job.account))
    return End()
