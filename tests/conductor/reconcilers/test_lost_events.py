"""Neutron sends each event once."""

import pytest

from tests.conductor.reconcilers.test_devices import do, guest
from tests.simulator.simulation import simulation
from wharfinger.apidb.records.operation import Result
from wharfinger.apidb.servers import commands
from wharfinger.conductor.reconcilers import port_refresh


@pytest.fixture
def layout():
    return {"hosts": 2, "cells": 1}


@pytest.mark.simulator
def test_ports_that_changed_without_an_event_are_read_again_and_no_other_server_is_written(monkeypatch):
    monkeypatch.setattr(port_refresh, "SERVERS_PER_PAGE", 2)
    with simulation(hosts=1, cells=1, control_config="[conductor]\nport_refresh_interval = 20") as sim:
        cloud = sim.cloud
        same, deleted, changed = (cloud.server(sim.boot(new_ports=1)) for _ in range(3))
        sim.await_settled(30)
        same = cloud.server(same.id)
        cloud.neutron.network_names[changed.vifs[0].port_id] = "renamed"
        del cloud.neutron.ports[deleted.vifs[0].port_id]
        sim.world.run(30)
        assert cloud.server(changed.id).vifs[0].network_name == "renamed"
        assert (cloud.server(deleted.id).vifs, guest(cloud, deleted.id)["ports"]) == ((), [])
        assert cloud.server(same.id) == same


def test_a_live_migration_begins_its_copy_only_on_the_event_of_each_port(sim, cloud):
    server_id = sim.boot(new_ports=2)
    assert do(sim, server_id, commands.LiveMigrate).result is Result.DONE
    source, events, send = cloud.server(server_id).host, [], cloud.neutron.send_plugged
    cloud.neutron.send_plugged = events.append
    assert sim.users.ask(server_id, commands.LiveMigrate)
    for _ in range(2):
        sim.world.run(10)
        assert (cloud.server(server_id).host, guest(cloud, server_id)["running"]) == (source, True)
        send(events.pop())
    assert sim.at_rest(server_id, 10).host != source


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("config", "result"),
    [
        ("", Result.FAILED),
        ("vif_plugging_is_fatal = false", Result.DONE),
        ("[conductor]\nlive_migration_wait_for_vif_plug = false", Result.DONE),
    ],
)
def test_without_the_event_the_guest_stays_unless_the_operator_says_otherwise(config, result):
    with simulation(hosts=2, cells=1, outage_timeout=15, control_config=config) as sim:
        server_id = sim.boot(new_ports=1)
        sim.cloud.neutron.send_plugged = lambda port: None
        assert do(sim, server_id, commands.LiveMigrate).result is result
        assert guest(sim.cloud, server_id)["running"]
        sim.await_settled(30)
