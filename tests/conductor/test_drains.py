"""Emptying a host: what moves and how, what stays and why, and that no crash changes either."""

import pytest

from tests.simulator.drain_operator import DrainOperator
from tests.simulator.simulation import simulation
from tests.simulator.storm import STORM_SECONDS, Storm
from tests.simulator.users import FLAVORS
from tests.simulator.world import FaultRates, World
from wharfinger.apidb.drain.drains import AlreadyDraining
from wharfinger.apidb.hosts.sites import Reach
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers import commands, requests
from wharfinger.apidb.servers.refusals import Unsuitable

SMALL, LARGE, WIDE = FLAVORS


@pytest.fixture
def layout():
    return {"hosts": 3, "cells": 1, "vcpus": 6}


def boot_then(sim, kind, **options):
    server_id = sim.boot(**options)
    assert sim.users.ask(server_id, kind)
    sim.at_rest(server_id)
    return server_id


def boot_group(sim, size, policy="affinity", **options):
    group_id = sim.users.create_group(policy)
    return [sim.boot(group_id=group_id, **options) for _ in range(size)]


def fill(sim, host, vcpus):
    for flavor in [LARGE] * (vcpus // 2) + [SMALL] * (vcpus % 2):
        sim.boot(host=host, flavor=flavor)


def hosts_of(cloud, server_ids):
    return {cloud.server(server_id).host for server_id in server_ids}


def moving(cloud):
    return [item for item in cloud.migrations() if cloud.server(item.server_id).task_state]


def kill_host(sim, name="host1"):
    sim.cloud.power_off(sim.cloud.host(name))
    sim.cloud.until(lambda: sim.cloud.reach(name) is Reach.DOWN)


def test_each_server_goes_its_own_way_and_keeps_its_state(sim, cloud):
    running, paused, stopped = sim.boot(new_ports=1), boot_then(sim, commands.Pause), boot_then(sim, commands.Stop)
    emptying = DrainOperator(sim, parallel=3)
    assert emptying.end() == "done"
    assert {key: (item.way, cloud.server(key).vm_state) for key, item in emptying.departures.items()} == {
        running: ("live", "active"),
        paused: ("live", "paused"),
        stopped: ("cold", "stopped"),
    }
    assert all(cloud.server(key).host == item.destination != "host1" for key, item in emptying.departures.items())
    assert (cloud.host("host1").guests(), cloud.sites()["host1"].disabled) == ({}, True)
    sim.await_settled(10)


def test_no_more_move_at_once_than_was_asked(sim, cloud):
    for _ in range(5):
        sim.boot()
    at_once = []
    sim.world.after_step = lambda: at_once.append(len(moving(cloud)))
    assert DrainOperator(sim, parallel=2).end() == "done"
    assert max(at_once) == 2


@pytest.mark.parametrize(
    ("options", "outcome"), [({"live_only": False}, ("done", "moved", "cold")), ({}, ("incomplete", "stuck", "live"))]
)
def test_a_failed_live_migration_is_followed_by_a_cold_one_only_if_that_is_allowed(sim, cloud, options, outcome):
    server_id = sim.boot()
    cloud.host("host1").switch("fail/live", True)
    emptying = DrainOperator(sim, **options)
    status, departure = emptying.end(), emptying.departures[server_id]
    assert (status, departure.progress, departure.way) == outcome
    assert departure.reason.startswith("Its live migration failed: ")
    assert cloud.server(server_id).vm_state is VmState.ACTIVE
    sim.await_settled(30)


def test_each_server_that_cannot_go_has_a_reason_and_holds_up_no_other(sim, cloud):
    fill(sim, "host2", 5)
    fill(sim, "host3", 5)
    suspended, large, resized, free = boot_then(sim, commands.Suspend), sim.boot(flavor=LARGE), sim.boot(), sim.boot()
    sim.users.ask(resized, commands.Migrate)
    sim.at_rest(resized)
    emptying = DrainOperator(sim)
    assert emptying.end() == "incomplete"
    departures = emptying.departures
    assert [key for key, item in departures.items() if item.progress != "stuck"] == [free]
    assert "Resume it" in departures[suspended].reason
    assert "No valid host" in departures[large].reason
    assert "awaits confirm" in departures[resized].reason
    sim.await_settled(10)


def test_a_busy_server_is_waited_for_and_a_deleted_one_is_not_missed(sim, cloud):
    doomed = sim.boot()
    cloud.broker.cut.add("host1")
    building = sim.users.create(host="host1")
    cloud.until(lambda: len(cloud.claims()) == 2)
    sim.users.ask(doomed, commands.Stop)
    emptying = DrainOperator(sim)
    sim.world.run(3)
    assert {item.progress for item in emptying.departures.values()} == {"waiting"}
    sim.users.ask(doomed, commands.Delete)
    cloud.broker.cut.clear()
    assert emptying.end() == "done"
    assert {key: item.progress for key, item in emptying.departures.items()} == {doomed: "gone", building: "moved"}


def test_an_affinity_group_goes_to_a_host_with_room_for_all_of_it(sim, cloud):
    fill(sim, "host2", 4)
    members = boot_group(sim, 3)
    sim.users.ask(members[0], commands.Stop)
    sim.boot(host="host3", flavor=WIDE)
    assert DrainOperator(sim, parallel=1).end() == "done"
    assert hosts_of(cloud, members) == {"host3"}
    sim.await_settled(10)


def test_an_affinity_group_that_fits_nowhere_is_not_touched(sim, cloud):
    fill(sim, "host2", 4)
    fill(sim, "host3", 4)
    members = boot_group(sim, 3)
    before = cloud.host("host1").guests()
    emptying = DrainOperator(sim)
    assert emptying.end() == "incomplete"
    assert cloud.host("host1").guests() == before
    reasons = [emptying.departures[member].reason for member in members]
    assert any("the group needs 3 VCPU, 2 free" in reason for reason in reasons), reasons
    assert all(reasons)
    sim.await_settled(10)


def test_one_member_that_cannot_go_keeps_its_affinity_group_whole(sim, cloud):
    members = boot_group(sim, 2)
    sim.users.ask(members[0], commands.Suspend)
    emptying = DrainOperator(sim)
    assert emptying.end() == "incomplete"
    assert "must move together" in emptying.departures[members[1]].reason
    assert cloud.migrations() == []


def test_a_refusal_that_the_plan_did_not_foresee_holds_up_only_its_own_group(sim, cloud, monkeypatch):
    def check(locked, kind, usual=requests.LockedServer.check):
        if locked.server.id == members[0]:
            raise Unsuitable("Not today.")
        usual(locked, kind)

    members, free = boot_group(sim, 2), sim.boot()
    monkeypatch.setattr(requests.LockedServer, "check", check)
    emptying = DrainOperator(sim, live_only=False)
    assert emptying.end() == "incomplete"
    assert emptying.departures[members[0]].reason == "Its cold migration was refused: Not today."
    assert (hosts_of(cloud, members), emptying.departures[free].progress) == ({"host1"}, "moved")
    sim.await_settled(10)


@pytest.mark.parametrize("broken", ["host2", "host3"])
def test_an_affinity_group_tries_another_host_when_one_fails(sim, cloud, broken):
    members = boot_group(sim, 2)
    cloud.host(broken).switch("fail/listen", True)
    emptying = DrainOperator(sim)
    assert emptying.end() == "done"
    assert hosts_of(cloud, members) == {"host2", "host3"} - {broken}
    assert {item.way for item in emptying.departures.values()} == {"live"}


def test_a_split_affinity_group_is_joined_by_the_next_drain(sim, cloud):
    running, stopped = members = boot_group(sim, 2)
    sim.users.ask(stopped, commands.Stop)
    cloud.host("host1").switch("fail/send", True)
    first = DrainOperator(sim)
    assert first.end() == "incomplete"
    assert "group is split" in first.departures[stopped].reason
    cloud.host("host1").switch("fail/send", False)
    assert DrainOperator(sim).end() == "done"
    assert hosts_of(cloud, members) == {first.departures[running].destination}


@pytest.mark.parametrize("how", ["cancel", "enable"])
def test_a_cancelled_drain_finishes_its_move_and_begins_no_other(sim, cloud, how):
    for _ in range(3):
        sim.boot()
    emptying = DrainOperator(sim, parallel=1)
    with pytest.raises(AlreadyDraining):
        DrainOperator(sim)
    cloud.until(cloud.migrations)
    emptying.cancel() if how == "cancel" else sim.users.set_service(emptying.host, disabled=False)
    assert emptying.end() == "cancelled"
    assert sorted(item.progress for item in emptying.departures.values()) == ["moved", "skipped", "skipped"]
    assert not emptying.cancel()
    sim.await_settled(10)


@pytest.mark.parametrize("layout", [{"hosts": 3, "cells": 1, "vcpus": 6, "shared": True}])
def test_a_dead_host_is_evacuated_with_its_groups_and_disks(sim, cloud):
    members, stopped = boot_group(sim, 3, new_ports=1), boot_then(sim, commands.Stop)
    kill_host(sim)
    refused = DrainOperator(sim)
    assert refused.end() == "incomplete"
    assert {item.reason for item in refused.departures.values()} == {"Its host is down. Evacuate it."}

    assert DrainOperator(sim, evacuates=True).end() == "done"
    assert hosts_of(cloud, members) in ({"host2"}, {"host3"})
    assert [cloud.server(key).vm_state for key in (*members, stopped)] == [*["active"] * 3, "stopped"]
    cloud.host("host1").switch("off", False)
    sim.await_settled(60)
    assert cloud.host("host1").guests() == {}


def test_an_evacuation_takes_over_from_the_drain_of_a_host_that_dies(sim, cloud):
    server_ids = [*boot_group(sim, 2), sim.boot()]
    for server_id in server_ids:
        sim.users.forfeit(server_id)
    drain = DrainOperator(sim)
    cloud.until(cloud.migrations)
    cloud.power_off(drain.host)
    sim.users.set_service(drain.host, forced_down=True)
    assert DrainOperator(sim, evacuates=True, discards_disks=True).end() == "done"
    assert drain.drain.status == "cancelled"
    assert "host1" not in hosts_of(cloud, server_ids)
    sim.await_settled(60)


@pytest.mark.simulator
@pytest.mark.parametrize("evacuates", [False, True])
@pytest.mark.parametrize("seed", [*range(2), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 8))])
def test_crashing_conductors_move_each_server_once(seed, evacuates):
    with simulation(World(seed), hosts=3, cells=1, replicas=3, vcpus=12, shared=True) as sim:
        members = boot_group(sim, 3)
        server_ids = [*members, sim.boot(new_ports=1), sim.boot(), boot_then(sim, commands.Stop)]
        if evacuates:
            kill_host(sim)
        sim.world.fault_rates = FaultRates(loss=0.05, repeat=0.2, database=0.02)
        conductors = [process for name, process in sim.cloud.processes.items() if name.startswith("conductor")]
        emptying, rng = DrainOperator(sim, evacuates=evacuates, parallel=2), sim.world.random
        sim.world.crash_plan = lambda point: "commit" in point and rng.random() < 0.1
        for moment in range(2, 30, 2):
            sim.world.after(moment, lambda: rng.choice(conductors).kill("by a signal"))

        assert emptying.end(900) == "done"
        assert sorted(item.server_id for item in sim.cloud.migrations()) == sorted(server_ids)
        assert len(hosts_of(sim.cloud, members)) == 1
        sim.world.fault_rates, sim.world.crash_plan = FaultRates(), lambda point: False
        sim.await_settled(60)


class DrainingStorm(Storm):
    """Hosts are drained, and drains cancelled, amid every other request and fault."""

    def _storm(self):
        self.begun, self.hosts_fail = [], True
        for _ in range(6):
            self.world.after(self.random.uniform(5, STORM_SECONDS), self._drain)
        super()._storm()

    def _drain(self):
        host = self.random.choice(self.cloud.hosts)
        if not any(other.host is host and not other.drain.finished_at for other in self.begun):
            options = {"parallel": self.random.choice([1, 4]), "live_only": self.random.choice([False, True])}
            self.begun.append(emptying := DrainOperator(self.simulation, host.name, **options))
            if self.random.random() < 0.3:
                self.world.after(self.random.uniform(0, 10), emptying.cancel)
            self.world.after(self.random.uniform(10, 30), lambda: self.users.set_service(host, disabled=False))

    def _calm(self):
        super()._calm()
        for emptying in self.begun:
            emptying.end(5)
            assert all(item.reason for item in emptying.departures.values() if item.progress == "stuck")


@pytest.mark.simulator
@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_drains_keep_the_promise_in_a_storm(seed):
    DrainingStorm(World(seed)).blow()
