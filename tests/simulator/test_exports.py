"""Exports on an array that is slow, and that ends connections by host."""

import pytest

from tests.simulator.test_devices import do, links, only_volume
from wharfinger.apidb import kinds
from wharfinger.apidb.records import Result, VmState
from wharfinger.clients.neighbour import Refused


@pytest.fixture
def layout():
    return {"hosts": 2, "cells": 1, "outage_timeout": 60}


def mapped_hosts(cloud):
    return sorted(host for _, host in cloud.cinder.mappings)


def test_a_late_second_attachment_of_the_host_costs_the_guest_nothing_and_goes_when_it_moves(sim, cloud):
    server_id = sim.boot(volumes=["root brought"])
    cloud.cinder.link(only_volume(cloud), server_id, {"host": "host1"})
    volume_id = only_volume(cloud)
    assert sim.people.at_devices(server_id, None, lambda books: books.extend(books.find(volume_id, port=False)))
    sim.await_settled(60)
    assert mapped_hosts(cloud) == ["host1"]
    do(sim, server_id, kinds.LIVE_MIGRATE)
    sim.await_settled(60)
    assert (links(cloud), mapped_hosts(cloud)) == ([("host2", "attached")], ["host2"])


def test_a_host_gets_no_new_export_while_its_old_one_cannot_be_deleted(sim, cloud, monkeypatch):
    def refuse(link_id):
        raise Refused(500, "The backend has failed.")

    server_id = sim.boot(volumes=["root brought"])
    monkeypatch.setattr(cloud.cinder, "unlink", refuse)
    assert do(sim, server_id, kinds.LIVE_MIGRATE).result is Result.DONE
    assert do(sim, server_id, kinds.LIVE_MIGRATE).result is Result.FAILED
    monkeypatch.undo()
    sim.await_settled(90)
    assert do(sim, server_id, kinds.LIVE_MIGRATE).result is Result.DONE
    sim.await_settled(60)
    assert mapped_hosts(cloud) == ["host1"]


def test_a_delete_that_is_still_under_way_does_not_cut_off_the_hosts_next_export(sim, cloud):
    server_id = sim.boot(volumes=["root brought"])
    cloud.cinder.slow_seconds = 15
    assert sim.people.ask(server_id, kinds.SHELVE)
    sim.world.run(2)
    cloud.cinder.slow_seconds = None
    sim.at_rest(server_id)
    assert do(sim, server_id, kinds.UNSHELVE, host="host1").result is Result.DONE
    sim.world.run(20)
    sim.await_settled(60)
    assert mapped_hosts(cloud) == ["host1"]


def test_a_server_boots_gets_a_volume_moves_and_goes_on_an_array_that_outlasts_every_call(sim, cloud):
    cloud.cinder.slow_seconds = 15
    server_id = sim.boot(volumes=["root brought"])
    for kind in (kinds.ATTACH_VOLUME, kinds.LIVE_MIGRATE):
        assert do(sim, server_id, kind).result is Result.DONE
    sim.await_settled(90)
    assert (links(cloud), mapped_hosts(cloud)) == ([("host2", "attached")] * 2, ["host2"] * 2)
    do(sim, server_id, kinds.DELETE)
    sim.await_settled(90)
    assert (links(cloud), mapped_hosts(cloud)) == ([], [])


@pytest.mark.parametrize("conductor_dies", [False, True])
def test_a_server_that_is_deleted_during_a_slow_export_leaves_no_mapping(sim, cloud, conductor_dies):
    cloud.cinder.slow_seconds = 18
    server_id = sim.people.create(volumes=["root brought"])
    while len(links(cloud)) < 2:
        sim.world.run(0.001)
    if conductor_dies:
        cloud.processes["conductor1"].kill("by a signal")
    assert do(sim, server_id, kinds.DELETE).result is Result.DONE
    sim.world.run(20)
    sim.await_settled(60)
    assert (cloud.server(server_id).vm_state, links(cloud), mapped_hosts(cloud)) == (VmState.DELETED, [], [])
