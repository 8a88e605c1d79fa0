"""A host is down only when it is silent, and never because of trouble of our own."""

import pytest

from tests.simulator.cloud import DOWN_TIME
from tests.simulator.faults import hangs
from tests.simulator.simulation import simulation
from wharfinger.common.bus import interface as topics
from wharfinger.common.errors import Unreachable
from wharfinger.common.protocol.messages import Heartbeat, HostState, QueueProbe, Rejected

pytestmark = pytest.mark.simulator


@pytest.fixture
def sim():
    with simulation(hosts=4, cells=1, replicas=2) as simulated:
        yield simulated


@pytest.fixture
def fallen(sim):
    """The hosts that a cell has called down."""
    ids = []

    def watch(message):
        if isinstance(message, HostState) and not message.up:
            ids.append(message.host_id)

    sim.world.loss_plan = watch
    return ids


def divert(cloud, replica, kind):
    """The broker deals messages out in turn, so one replica may get all of a kind. This one does nothing with them."""
    cloud.processes[replica].kill("for good", back_after=10**6)
    cast = cloud.broker.cast

    def without(sender, url, topic, messages):
        cast(sender, url, topic, [item for item in messages if topic != topics.REPORTS or not isinstance(item, kind)])

    cloud.broker.cast = without


def test_a_replica_that_swallows_heartbeats_takes_no_host_down(sim, cloud, fallen):
    divert(cloud, "cell1-2", Heartbeat)
    sim.world.run(6 * DOWN_TIME)
    assert not fallen
    cloud.power_off(cloud.hosts[0])
    cloud.until(lambda: fallen, DOWN_TIME + 5)
    assert fallen == [cloud.hosts[0].id]


@pytest.mark.long
def test_a_replica_without_its_database_takes_no_host_down_and_holds_up_no_build(sim, cloud, fallen):
    class Away:
        def write(self, work):
            raise Unreachable("Its node has left the cluster.")

    cloud.processes["cell1-2"].life.actor._database = Away()
    for _ in range(10):
        began = sim.world.now
        sim.boot()
        assert sim.world.now - began < 5
    sim.world.run(60 * DOWN_TIME)
    assert not fallen


def test_a_forged_probe_does_not_make_a_cell_that_hears_nothing_take_hosts_down(sim, cloud, fallen):
    sim.world.run(2 * DOWN_TIME)
    cast = cloud.broker.cast
    cloud.broker.cast = lambda sender, url, topic, items: (
        topic.startswith(topics.REPORTS) or cast(sender, url, topic, items)
    )
    for _ in range(4 * DOWN_TIME):
        for name in ("reports.cell1-1", "reports.cell1-2"):
            cast("forger", "cell1", name, [QueueProbe(sim.world.database_now - 0.5, name, "a guess")])
        sim.world.run(1)
    assert not fallen


def test_a_late_rejection_does_not_stop_a_daemon_that_has_been_repaired(sim, cloud):
    host, rejections, cast = cloud.hosts[0], [], cloud.broker.cast

    def hold_rejections(sender, url, topic, messages):
        rejections.extend(item for item in messages if isinstance(item, Rejected))
        cast(sender, url, topic, [item for item in messages if not isinstance(item, Rejected)])

    cloud.broker.cast = hold_rejections
    conf = cloud.processes[host.name].life.actor._conf
    conf.set_override("host", "renamed")
    sim.world.after_step = lambda: None
    cloud.until(lambda: rejections)
    conf.clear_override("host")
    cloud.processes[host.name].kill("to be repaired", back_after=1)
    sim.world.run(5)
    cloud.errors.clear()
    for topic in (topics.host_topic(host.id), topics.CELL):
        cast("conductor1", "cell1", topic, rejections)
    sim.world.run(1)
    sim.boot()


def test_a_replica_that_hangs_as_it_judges_a_host_does_not_take_it_down_once_it_is_back(sim, cloud, fallen):
    world, host, cell = sim.world, cloud.hosts[0], cloud.processes["cell1-1"].life.actor
    database = cell._database

    class Hanging:
        def write(self, work):
            if cell._liveness.unanswered() and not world.counts["hangs"]:
                host.switch("off", False)
                world.after(3 * DOWN_TIME, fallen.clear)
                world.hang_point("before its verdict")
            return database.write(work)

    cell._database = Hanging()
    hangs.at_next(world, "before its verdict", ["cell1-1"], 4 * DOWN_TIME)
    world.run(2 * DOWN_TIME)
    cloud.power_off(host)
    cloud.until(lambda: world.counts["hangs"])
    world.run(DOWN_TIME)
    assert not fallen
