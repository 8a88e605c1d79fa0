"""A host whose daemon is still the release's: it takes no order and no server, and is never taken for dead."""

import msgspec
import pytest

from tests.simulator.simulation import simulation
from wharfinger.apidb.hosts.sites import Reach
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers import commands
from wharfinger.common.protocol import messages

pytestmark = pytest.mark.simulator


@pytest.fixture
def sim():
    with simulation(hosts=2, cells=1, replicas=1) as simulated:
        yield simulated


def make_old(sim, patch):
    """The cloud knows host1 with the release, and hears no more from it."""
    cloud = sim.cloud
    cast = sim.cloud.broker.cast

    def as_released(message):
        if isinstance(message, messages.HostSnapshot):
            description = msgspec.structs.replace(message.description, release="0.1.0")
            return msgspec.structs.replace(message, description=description, description_digest=None)
        return message

    def cast_as_released(sender, url, topic, items, *rest):
        cast(sender, url, topic, list(map(as_released, items)) if sender == "host1" else items, *rest)

    patch.setattr(cloud.broker, "cast", cast_as_released)
    cloud.processes["host1"].kill("to run the release")
    cloud.until(lambda: cloud.sites()["host1"].awaits_upgrade)
    patch.setattr(cloud.broker, "cast", lambda sender, *rest: sender == "host1" or cast(sender, *rest))


def test_it_gets_its_orders_once_it_is_upgraded(sim):
    cloud, server_id = sim.cloud, sim.boot()
    with pytest.MonkeyPatch.context() as patch:
        make_old(sim, patch)
        assert "awaits its upgrade" in cloud.sites()["host1"].problem
        assert {sim.at_rest(sim.users.create()).host for _ in range(3)} == {"host2"}
        assert sim.users.ask(server_id, commands.Stop)
        sim.world.run(100)
        assert cloud.host("host1").guests()[server_id]["running"]
        cloud.processes["host1"].kill("to be upgraded")
    assert sim.at_rest(server_id).vm_state is VmState.STOPPED
    assert cloud.sites()["host1"].problem is None
    sim.await_settled(30)


def test_its_silence_is_not_taken_for_death(sim, monkeypatch):
    make_old(sim, monkeypatch)
    sim.cloud.broker.cut |= {"host1", "host2"}
    sim.world.run(100)
    assert (sim.cloud.reach("host1"), sim.cloud.reach("host2")) == (Reach.UP, Reach.DOWN)
    sim.users.set_service(sim.cloud.host("host1"), forced_down=True)
    assert sim.cloud.reach("host1") is Reach.DOWN


def test_an_operation_that_needs_it_fails_in_time_and_names_the_cause(sim, monkeypatch):
    server_id = sim.boot()
    make_old(sim, monkeypatch)
    assert sim.users.ask(server_id, commands.Stop)
    assert sim.at_rest(server_id, sim.cloud.outage_timeout + 30).vm_state is VmState.ACTIVE
    assert "awaits its upgrade" in str(sim.cloud.operations()[-1].fault)


def test_if_it_dies_it_can_be_forced_down_and_evacuated(sim, monkeypatch):
    server_id, doomed, host = sim.boot(), sim.boot(), sim.cloud.host("host1")
    make_old(sim, monkeypatch)
    sim.cloud.power_off(host)
    sim.world.run(100)
    sim.users.set_service(host, forced_down=True)
    assert sim.users.ask(server_id, commands.Evacuate)
    assert sim.users.ask(doomed, commands.Delete)
    assert sim.at_rest(server_id, 3).host == "host2"
    assert sim.at_rest(doomed, 3).vm_state is VmState.DELETED
