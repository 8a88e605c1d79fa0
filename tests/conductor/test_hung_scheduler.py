"""The conductor's calls to schedulers that hang, or are slow."""

import dataclasses
import itertools
from types import SimpleNamespace

from wharfinger.apidb.records.server import VmState
from wharfinger.conductor.queues.scheduler_calls import CALL_SECONDS


def delay_answers(cloud, delays):
    """Each call's answer takes the next of these seconds. Returns a list that gains each call."""
    life, calls = cloud.processes["conductor1"].life, []

    def submit(job):
        calls.append(job)
        answer = dataclasses.replace(job(), seconds=next(delays))
        life.later(answer.seconds, lambda: life.post([answer]))

    life.actor._scheduler_calls._callers = SimpleNamespace(submit=submit)
    return calls


def test_a_call_that_a_hung_scheduler_keeps_is_repeated_and_its_late_answer_is_ignored(sim, cloud):
    calls = delay_answers(cloud, iter([CALL_SECONDS, CALL_SECONDS, 0]))
    assert sim.at_rest(sim.users.create(), 4).vm_state is VmState.ACTIVE
    sim.world.run(CALL_SECONDS)
    assert (len(calls), len(cloud.claims())) == (3, 1)
    sim.await_settled(10)


def test_a_scheduler_that_is_always_slow_is_not_given_its_work_twice(sim, cloud):
    calls = delay_answers(cloud, itertools.repeat(3))
    sim.boot()
    calls.clear()
    sim.boot()
    assert len(calls) == 1
