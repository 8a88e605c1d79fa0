"""One request for several servers."""

import itertools

import pytest

from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers import commands
from wharfinger.common.protocol.messages import Order

ROOM = 6


@pytest.fixture
def layout():
    return {"hosts": 2, "cells": 1, "vcpus": ROOM // 2}


def states(sim, server_ids):
    return [sim.at_rest(server_id).vm_state for server_id in server_ids]


def test_no_guest_is_ordered_for_a_request_that_does_not_fit_and_the_room_stays_free(sim, cloud):
    orders = []
    sim.world.loss_plan = lambda message: isinstance(message, Order) and orders.append(message)
    server_ids = sim.users.create_several(ROOM + 2, new_ports=1, volumes=["made doomed"])
    assert states(sim, server_ids) == [VmState.ERROR] * (ROOM + 2)
    assert (orders, cloud.claims()) == ([], [])
    (message,) = {cloud.server(server_id).fault.message for server_id in server_ids}
    assert ("No valid host" in message, "all get a host or all fail" in message) == (True, True)
    assert states(sim, sim.users.create_several(ROOM)) == [VmState.ACTIVE] * ROOM
    sim.await_settled(60)


def test_the_others_do_not_wait_for_a_server_that_is_deleted(sim, cloud):
    doomed, *others = sim.users.create_several(ROOM + 1)
    sim.users.ask(doomed, commands.Delete)
    assert states(sim, others) == [VmState.ACTIVE] * ROOM
    sim.await_settled(10)


def test_a_failed_spawn_is_its_own_servers_affair(sim, cloud):
    cloud.host("host1").switch("fail/spawn", True)
    assert sorted(states(sim, sim.users.create_several(ROOM))) == [VmState.ACTIVE] * 3 + [VmState.ERROR] * 3
    sim.await_settled(60)


@pytest.mark.parametrize(("count", "end"), [(ROOM, VmState.ACTIVE), (ROOM + 1, VmState.ERROR)])
def test_all_end_alike_wherever_a_daemon_dies(sim, cloud, count, end):
    for point in range(10):
        cloud.until(lambda: all(process.life for process in cloud.processes.values()))
        passed = itertools.count()
        sim.world.crash_plan = lambda _, passed=passed, point=point: next(passed) == point
        server_ids = sim.users.create_several(count)
        assert states(sim, server_ids) == [end] * count
        sim.world.crash_plan = lambda _: False
        for server_id in server_ids:
            sim.users.ask(server_id, commands.Delete)
        sim.await_settled(60)
