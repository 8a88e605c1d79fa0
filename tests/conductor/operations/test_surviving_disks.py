"""An evacuation keeps a disk that has outlived its host, unless the operator says otherwise."""

import pytest

from tests.conductor.test_drains import LARGE, boot_group, fill, hosts_of, kill_host
from tests.simulator.drain_operator import DrainOperator
from tests.simulator.world import Violation
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.schema.tables import operations
from wharfinger.apidb.servers import commands
from wharfinger.apidb.servers.precondition_facts import DatabaseFacts


@pytest.fixture
def layout():
    return {"hosts": 3, "cells": 1, "vcpus": 6, "shared": ("host1", "host2")}


def bring_back(sim, name="host1"):
    sim.cloud.host(name).switch("off", False)
    sim.await_settled(60)


def test_a_host_that_reaches_the_disk_is_chosen_over_an_emptier_one(sim, cloud):
    fill(sim, "host2", 4)
    server_id = sim.boot()
    kill_host(sim)
    assert sim.users.ask(server_id, commands.Evacuate)
    assert sim.at_rest(server_id).host == "host2"
    bring_back(sim)


def test_the_simulator_catches_an_evacuation_that_leaves_its_disk(sim, monkeypatch):
    monkeypatch.setattr(DatabaseFacts, "surviving_storage", None)
    fill(sim, "host2", 4)
    server_id = sim.boot()
    kill_host(sim)
    assert sim.users.ask(server_id, commands.Evacuate)
    with pytest.raises(Violation, match="leaves disks that it could keep"):
        sim.at_rest(server_id)


@pytest.mark.parametrize("next_step", [None, "bind_ports", "stop_source", "arrive"])
def test_an_evacuation_that_was_accepted_with_no_thought_of_the_disk_keeps_it(sim, cloud, monkeypatch, next_step):
    """As version 1 stored it. It is left on its way to the emptier host until it waits for that step."""
    fill(sim, "host2", 4)
    server_id = sim.boot(new_ports=1)
    kill_host(sim)
    monkeypatch.setattr(sim.invariants, "_check_evacuation", lambda *_: None)
    assert sim.users.ask(server_id, commands.Evacuate, storage_id=None)
    while (cloud.operations()[-1].wait or {}).get("then") != next_step:
        assert cloud.operations()[-1].active_for
        cloud.world.run(0.0005)
    state = {key: value for key, value in cloud.operations()[-1].state.items() if not key.startswith("storage_")}
    cloud.write(
        lambda db: db.execute(operations.update().filter_by(active_for=server_id).values(version=1, state=state))
    )
    assert sim.at_rest(server_id).host == "host2"
    bring_back(sim)


def test_with_no_such_host_the_server_stays_with_its_disk(sim, cloud):
    fill(sim, "host2", 6)
    server_id = sim.boot()
    kill_host(sim)
    assert sim.users.ask(server_id, commands.Evacuate)
    server = sim.at_rest(server_id)
    assert (server.host, server.vm_state) == ("host1", VmState.ERROR)
    assert "1 without access to the server's disks" in server.fault.message
    bring_back(sim)


def test_a_server_that_is_all_on_volumes_may_go_anywhere(sim, cloud):
    fill(sim, "host2", 6)
    server_id = sim.boot(volumes=["root brought"])
    kill_host(sim)
    assert DrainOperator(sim, evacuates=True).end() == "done"
    assert cloud.server(server_id).host == "host3"


def test_a_member_on_volumes_does_not_lead_its_affinity_group_away_from_their_disks(sim, cloud):
    fill(sim, "host2", 3)
    group_id = sim.users.create_group("affinity")
    members = [sim.boot(group_id=group_id, volumes=volumes) for volumes in (["root brought"], [], ["root brought"])]
    kill_host(sim)
    assert DrainOperator(sim, evacuates=True).end() == "done"
    assert hosts_of(cloud, members) == {"host2"}
    bring_back(sim)


def test_local_disks_hold_a_server_back_until_the_operator_gives_them_up(sim, cloud):
    local, on_volume = sim.boot(host="host3"), sim.boot(host="host3", volumes=["root brought"])
    kill_host(sim, "host3")
    first = DrainOperator(sim, "host3", evacuates=True)
    assert first.end() == "incomplete"
    assert {key: item.progress for key, item in first.departures.items()} == {local: "stuck", on_volume: "moved"}
    assert "--discard-disks" in first.departures[local].reason
    assert [move.server_id for move in cloud.migrations()] == [on_volume]

    sim.users.forfeit(local)
    second = DrainOperator(sim, "host3", evacuates=True, discards_disks=True)
    assert (second.end(), second.departures[local].way) == ("done", "rebuild")
    bring_back(sim, "host3")


def test_leave_to_discard_disks_is_used_only_where_they_cannot_be_kept(sim, cloud):
    fill(sim, "host2", 5)
    small, members = sim.boot(), boot_group(sim, 2, flavor=LARGE)
    kill_host(sim)
    for server_id in members:
        sim.users.forfeit(server_id)
    emptying = DrainOperator(sim, evacuates=True, discards_disks=True)
    assert emptying.end() == "done"
    assert {key: (item.way, item.destination) for key, item in emptying.departures.items()} == {
        small: ("evacuation", "host2"),
        **dict.fromkeys(members, ("rebuild", "host3")),
    }
    bring_back(sim)
