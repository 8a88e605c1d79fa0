"""A replica that hangs delays only the servers that it held, and does no harm when it thaws."""

import pytest

from tests.simulator.faults import hangs
from tests.simulator.simulation import simulation
from tests.simulator.world import Violation
from wharfinger.apidb.hosts.sites import Reach
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers import commands
from wharfinger.conductor.engine import attachments

pytestmark = pytest.mark.simulator

SECONDS = 60


@pytest.fixture
def sim():
    with simulation(hosts=2, cells=1, replicas=2) as simulated:
        yield simulated


@pytest.mark.parametrize("name", ["conductor1", "cell1-1", "scheduler1"])
def test_builds_go_on_and_every_host_stays_up(sim, cloud, name):
    hangs.between_steps(cloud.processes[name], SECONDS)
    ends_at = sim.world.now + SECONDS + 15
    while sim.world.now < ends_at:
        assert sim.at_rest(sim.users.create(), 6).vm_state is VmState.ACTIVE
        for _ in range(16):
            sim.world.run(0.25)
            assert {cloud.reach(host.name) for host in cloud.hosts} == {Reach.UP}
    sim.await_settled(10)


@pytest.mark.parametrize("device", [{"new_ports": 1}, {"volumes": ["brought"]}], ids=["port", "volume"])
@pytest.mark.parametrize("deleted", [pytest.param(False, marks=pytest.mark.slow), True])
@pytest.mark.parametrize("point", hangs.POINTS)
def test_a_conductor_that_thaws_in_mid_build_leaves_nothing_behind(sim, cloud, point, deleted, device):
    """Meanwhile the other has finished the build, and perhaps the delete, with all of its clean-up."""
    server_id = hang_in_mid_build(sim, point, deleted, device)
    assert cloud.server(server_id).vm_state is (VmState.DELETED if deleted else VmState.ACTIVE)


def test_a_planted_mistake_is_caught(sim, monkeypatch):
    """The late answer of a conductor that has thawed is dropped, as if it could have had no effect."""
    monkeypatch.setattr(attachments, "_recheck_after_late_result", lambda *_: None)
    with pytest.raises(Violation, match="has leaked"):
        hang_in_mid_build(sim, "before a call to a neighbour", True, {"new_ports": 1})


def hang_in_mid_build(sim, point, deleted, device):
    server_id = sim.users.create(**device)
    hangs.at_next(sim.world, point, ["conductor1", "conductor2"], SECONDS)
    if deleted:
        sim.world.after(15, lambda: sim.users.ask(server_id, commands.Delete))
    sim.world.run(SECONDS + 5)
    assert sim.world.counts["hangs"] == 1
    sim.await_settled(60)
    return server_id
