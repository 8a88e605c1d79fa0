"""History goes by itself, but never while a host or a neighbour service still holds something of the server."""

import dataclasses

import pytest

from tests.simulator.drain_operator import DrainOperator
from wharfinger.apidb.hosts.sites import Reach
from wharfinger.apidb.servers import commands
from wharfinger.common.errors import Unreachable
from wharfinger.conductor import options

KEPT_SECONDS = 5


@pytest.fixture
def layout(monkeypatch):
    usual, brief = (
        options.load_settings,
        dict.fromkeys(["keep_deleted_servers", "keep_actions", "keep_drains", "keep_fences"], KEPT_SECONDS),
    )
    monkeypatch.setattr(options, "load_settings", lambda conf: dataclasses.replace(usual(conf), **brief))
    return {"hosts": 2, "cells": 1}


def delete(sim, server_id):
    sim.users.ask(server_id, commands.Delete)
    sim.cloud.until(lambda: sim.cloud.server(server_id).deleted_at, 400)


def test_a_living_server_outlives_its_history(sim, cloud):
    server_id = sim.boot(new_ports=1)
    emptying = DrainOperator(sim)
    emptying.end()
    cloud.until(lambda: not (cloud.operations() or cloud.migrations() or emptying.drain or emptying.departures), 15)
    sim.users.set_service(emptying.host, disabled=False)
    assert sim.users.ask(server_id, commands.Migrate)
    sim.at_rest(server_id)
    sim.world.run(4 * KEPT_SECONDS)
    assert sim.users.say(server_id, commands.CONFIRM)
    assert sim.at_rest(server_id).host == "host1"
    sim.await_settled(5)


def test_a_deleted_server_stays_until_its_silent_host_has_removed_the_guest(sim, cloud):
    server_id, host = sim.boot(), cloud.host("host1")
    cloud.power_off(host)
    cloud.until(lambda: cloud.reach("host1") is Reach.DOWN)
    delete(sim, server_id)
    sim.world.run(4 * KEPT_SECONDS)
    assert (list(cloud.servers()), cloud.operations()[-1].kind) == ([server_id], "delete")
    host.switch("off", False)
    cloud.until(lambda: not cloud.servers())
    assert (host.guests(), cloud.claims(), cloud.operations()) == ({}, [], [])
    sim.world.run(30)
    assert not cloud.sites()["host1"].in_doubt


def test_a_deleted_server_stays_until_its_port_is_deleted(sim, cloud, monkeypatch):
    def away(effect):
        raise Unreachable("The network service is away.")

    server_id = sim.boot(new_ports=1)
    with monkeypatch.context() as outage:
        outage.setattr(cloud.neutron, "_write", away)
        delete(sim, server_id)
        sim.world.run(4 * KEPT_SECONDS)
        assert (list(cloud.servers()), len(cloud.neutron.ports), cloud.claims()) == ([server_id], 1, [])
    cloud.until(lambda: not cloud.servers())
    assert cloud.neutron.ports == {}


def test_an_evacuation_is_remembered_while_it_holds_its_source(sim, cloud):
    server_id, host = sim.boot(), cloud.host("host1")
    cloud.power_off(host)
    sim.users.set_service(host, forced_down=True)
    sim.users.ask(server_id, commands.Evacuate)
    sim.at_rest(server_id)
    sim.world.run(4 * KEPT_SECONDS)
    (migration,) = cloud.migrations()
    assert migration.id in {claim.holder_id for claim in cloud.claims()}
    host.switch("off", False)
    sim.users.set_service(host, forced_down=False)
    cloud.until(lambda: not cloud.migrations())
    sim.await_settled(5)


def test_a_fence_is_kept_while_it_is_in_force(sim, cloud):
    cloud.fence_devices.request("host1")
    cloud.until(lambda: cloud.fence_devices.last("host1").finished_at)
    sim.world.run(3 * KEPT_SECONDS)
    assert cloud.fence_devices.last("host1")
    sim.users.set_service(cloud.host("host1"), forced_down=False)
    cloud.until(lambda: not cloud.fence_devices.last("host1"), 15)
