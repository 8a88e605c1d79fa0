"""The restart of a crashed guest, on the simulator's clock."""

import itertools

import pytest

from wharfinger.apidb.records.operation import Result
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers import commands
from wharfinger.common.model import Power
from wharfinger.drivers.fake.driver import FakeDriver


@pytest.fixture
def layout():
    return {"hosts": 2, "cells": 1, "control_config": "[crash_restart]\nmax_delay = 20\nstable_time = 40"}


@pytest.fixture
def server_id(sim):
    server_id = sim.boot()
    sim.users.ask_for_restarts(server_id)
    return server_id


def restarts(cloud):
    return [operation for operation in cloud.operations() if operation.kind == "restart"]


def crash(cloud, server_id):
    """Returns when the conductor knows."""
    cloud.host("host1").crash(server_id)
    cloud.until(lambda: cloud.server(server_id).vm_state is VmState.STOPPED)


def await_active(cloud, server_id):
    cloud.until(lambda: cloud.server(server_id).vm_state is VmState.ACTIVE, 120)


def delay_after_a_crash(cloud, server_id):
    crash(cloud, server_id)
    seen = cloud.server(server_id).timed_at
    await_active(cloud, server_id)
    return restarts(cloud)[-1].started_at - seen


def test_the_delay_doubles_to_its_cap_and_is_reset_by_a_stable_run(sim, cloud, server_id):
    delays = [delay_after_a_crash(cloud, server_id) for _ in range(6)]
    sim.world.run(30)
    delays.append(delay_after_a_crash(cloud, server_id))
    sim.world.run(40)
    delays.append(delay_after_a_crash(cloud, server_id))
    for delay, expected in zip(delays, [2, 4, 8, 16, 20, 20, 20, 2], strict=True):
        assert expected <= delay < expected + 1.5, delays
    sim.await_settled(30)


def test_a_restart_that_fails_is_tried_again_later(sim, cloud, server_id):
    cloud.host("host1").switch("fail/start", True)
    crash(cloud, server_id)
    cloud.until(lambda: [item.result for item in restarts(cloud)] == [Result.FAILED] * 3)
    cloud.host("host1").switch("fail/start", False)
    await_active(cloud, server_id)
    gaps = [after.started_at - before.finished_at for before, after in itertools.pairwise(restarts(cloud))]
    assert all(gap >= least for gap, least in zip(gaps, [4, 8, 16], strict=True)), gaps


def test_a_host_that_answers_every_start_with_a_crash_gets_few_orders(sim, cloud, server_id, monkeypatch):
    monkeypatch.setattr(FakeDriver, "power", lambda driver, guest: Power.CRASHED)
    monkeypatch.setattr(FakeDriver, "power_on", lambda driver, guest: None)
    monkeypatch.setattr(FakeDriver, "power_off", lambda driver, guest, grace: None)
    crash(cloud, server_id)
    sim.world.run(65)
    assert len(restarts(cloud)) == 5
    assert sim.users.ask(server_id, commands.Stop)
    sim.world.run(30)
    assert (len(restarts(cloud)), cloud.server(server_id).due_at) == (5, None)


def test_a_host_that_flaps_only_lengthens_the_delay(sim, cloud, server_id):
    host = cloud.host("host1")
    for _ in range(12):
        crash(cloud, server_id)
        host.put_guest(server_id, host.guests()[server_id] | {"running": True, "mode": None})
        await_active(cloud, server_id)
    assert len(restarts(cloud)) <= 1
    assert delay_after_a_crash(cloud, server_id) >= 20


def test_a_crash_and_the_wait_outlast_the_daemons(sim, cloud, server_id):
    cloud.processes["host1"].kill("by a signal", 20)
    crash(cloud, server_id)
    cloud.processes["conductor1"].kill("by a signal", 20)
    await_active(cloud, server_id)
    assert [item.result for item in restarts(cloud)] == [Result.DONE]


@pytest.mark.parametrize("stop_fails", [False, True])
def test_a_stop_wins_over_a_crash_that_is_not_reported_yet(sim, cloud, server_id, stop_fails):
    cloud.host("host1").switch("fail/stop", stop_fails)
    cloud.host("host1").crash(server_id)
    assert sim.users.ask(server_id, commands.Stop)
    sim.world.run(10)
    assert (cloud.server(server_id).vm_state, restarts(cloud)) == (VmState.STOPPED, [])


def test_a_restart_waits_for_a_host_that_is_forced_down_and_can_be_stopped_meanwhile(sim, cloud, server_id):
    stopped = sim.boot()
    sim.users.ask_for_restarts(stopped)
    sim.users.set_service(cloud.host("host1"), forced_down=True)
    for each in (server_id, stopped):
        crash(cloud, each)
    sim.world.run(30)
    assert restarts(cloud) == []
    assert sim.users.ask(stopped, commands.Stop)
    sim.users.set_service(cloud.host("host1"), forced_down=False)
    sim.await_settled(60)
    assert [item.server_id for item in restarts(cloud)] == [server_id]


@pytest.mark.parametrize(("arrive_stopped", "expected"), [(False, VmState.ACTIVE), (True, VmState.STOPPED)])
def test_a_server_that_is_evacuated_during_the_wait_starts_only_there(sim, cloud, server_id, arrive_stopped, expected):
    crash(cloud, server_id)
    cloud.host("host1").switch("off", True)
    sim.users.set_service(cloud.host("host1"), forced_down=True)
    assert sim.users.ask(server_id, commands.Evacuate, arrive_stopped=arrive_stopped)
    sim.world.run(20)
    cloud.host("host1").switch("off", False)
    sim.users.set_service(cloud.host("host1"), forced_down=False)
    sim.await_settled(60)
    assert (cloud.server(server_id).host, cloud.server(server_id).vm_state) == ("host2", expected)
