"""A build or an unshelve whose host dies is recovered as Masakari asks, while messages are lost and daemons crash."""

import pytest

from tests.simulator.simulation import simulation
from tests.simulator.world import FaultRates
from wharfinger.apidb.hosts.sites import Reach
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers import commands

DEVICES = {"new_ports": 1, "volumes": ["brought"]}


@pytest.mark.simulator
@pytest.mark.parametrize("returns_at_once", [False, True])
@pytest.mark.parametrize("kind", [commands.Build, commands.Unshelve])
def test_the_server_runs_once_and_elsewhere_with_its_devices(kind, returns_at_once):
    with simulation(hosts=2, cells=1, replicas=1, outage_timeout=300, shelved_offload_time=0) as sim:
        cloud, users, host = sim.cloud, sim.users, sim.cloud.host("host1")
        if kind is commands.Build:
            server_id = users.create(host="host1", **DEVICES)
        else:
            server_id = sim.boot(**DEVICES)
            assert users.ask(server_id, commands.Shelve)
            sim.at_rest(server_id)
            assert users.ask(server_id, kind, host="host1")
        # The guest exists, but no conductor learns of it.
        sim.world.loss_plan = lambda message: bool(host.guests())
        cloud.until(host.guests)
        cloud.power_off(host)
        sim.world.loss_plan = lambda message: False
        cloud.until(lambda: cloud.reach("host1") is Reach.DOWN)

        assert users.recover(server_id)
        if returns_at_once:
            users.set_service(host, disabled=True)
            host.switch("off", False)
        sim.world.fault_rates = FaultRates(loss=0.2, repeat=0.2, crash=0.02)
        server = sim.at_rest(server_id)
        assert (server.vm_state, server.host) == (VmState.ACTIVE, "host2")
        sim.world.fault_rates = FaultRates()
        host.switch("off", False)
        sim.await_settled(150)
        assert host.guests() == {}
