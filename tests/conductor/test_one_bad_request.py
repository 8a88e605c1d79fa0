"""An unexpected error about one server fails that server, and stops no other."""

import pytest

from wharfinger.apidb.records.server import VmState
from wharfinger.common.protocol.messages import Place
from wharfinger.conductor.queues.scheduler_calls import CALLS_AT_ONCE
from wharfinger.scheduler.select.batch import Batch


def in_the_scheduler(patch, cloud, bad):
    ruling = Batch._rule_set
    patch.setattr(Batch, "_rule_set", lambda batch, wanted: 1 / 0 if wanted.server_id in bad else ruling(batch, wanted))


def in_the_call(patch, cloud, bad):
    bus = cloud.processes["conductor1"].life.actor._bus
    call = bus.call

    def failing(topic, query, timeout):
        if isinstance(query, Place) and any(request.server_id in bad for request in query.requests):
            raise ZeroDivisionError
        return call(topic, query, timeout)

    patch.setattr(bus, "call", failing)


@pytest.mark.parametrize("plant", [in_the_scheduler, in_the_call])
def test_an_error_in_scheduling_one_server_fails_only_that_one(sim, cloud, monkeypatch, plant):
    bad = set()
    plant(monkeypatch, cloud, bad)
    sim.world.after_step = lambda: None
    for _ in range(CALLS_AT_ONCE + 1):
        before, failing, after = (sim.users.create() for _ in range(3))
        bad.add(failing)
        states = [sim.at_rest(server_id, 5).vm_state for server_id in (before, failing, after)]
        assert states == [VmState.ACTIVE, VmState.ERROR, VmState.ACTIVE]
    assert all("ZeroDivisionError" in error for error in cloud.errors)
    cloud.errors.clear()
    sim.await_settled(10)
