"""Exports on an array that is slow, and that ends connections by host."""

import pytest

from tests.conductor.operations.test_moves import on_order
from tests.conductor.reconcilers.test_devices import do, guest, links, only_volume
from wharfinger.apidb.records.operation import Result
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers import commands
from wharfinger.clients.neighbour import Refused
from wharfinger.common.errors import Unreachable


@pytest.fixture
def layout():
    return {"hosts": 2, "cells": 1, "outage_timeout": 60}


def mapped_hosts(cloud):
    return sorted(host for _, host in cloud.cinder.mappings)


def test_a_late_second_attachment_of_the_host_costs_the_guest_nothing_and_goes_when_it_moves(sim, cloud):
    server_id = sim.boot(volumes=["root brought"])
    cloud.cinder.create_attachment(only_volume(cloud), server_id, {"host": "host1"})
    volume_id = only_volume(cloud)
    assert sim.users.with_devices(server_id, None, lambda attached: attached.extend(attached.volume(volume_id)))
    sim.await_settled(60)
    assert mapped_hosts(cloud) == ["host1"]
    do(sim, server_id, commands.LiveMigrate)
    sim.await_settled(60)
    assert (links(cloud), mapped_hosts(cloud)) == ([("host2", "attached")], ["host2"])


def test_a_host_gets_no_new_export_while_its_old_one_cannot_be_deleted(sim, cloud, monkeypatch):
    def refuse(link_id):
        raise Refused(500, "The backend has failed.")

    server_id = sim.boot(volumes=["root brought"])
    monkeypatch.setattr(cloud.cinder, "delete_attachment", refuse)
    assert do(sim, server_id, commands.LiveMigrate).result is Result.DONE
    assert do(sim, server_id, commands.LiveMigrate).result is Result.FAILED
    monkeypatch.undo()
    sim.await_settled(90)
    assert do(sim, server_id, commands.LiveMigrate).result is Result.DONE
    sim.await_settled(60)
    assert mapped_hosts(cloud) == ["host1"]


def test_a_delete_that_is_still_under_way_does_not_cut_off_the_hosts_next_export(sim, cloud):
    server_id = sim.boot(volumes=["root brought"])
    cloud.cinder.slow_seconds = 15
    assert sim.users.ask(server_id, commands.Shelve)
    sim.world.run(2)
    cloud.cinder.slow_seconds = None
    sim.at_rest(server_id)
    assert do(sim, server_id, commands.Unshelve, host="host1").result is Result.DONE
    sim.world.run(20)
    sim.await_settled(60)
    assert mapped_hosts(cloud) == ["host1"]


def test_a_server_boots_gets_a_volume_moves_and_goes_on_an_array_that_outlasts_every_call(sim, cloud):
    cloud.cinder.slow_seconds = 15
    server_id = sim.boot(volumes=["root brought"])
    for kind in (commands.AttachVolume, commands.LiveMigrate):
        assert do(sim, server_id, kind).result is Result.DONE
    sim.await_settled(90)
    assert (links(cloud), mapped_hosts(cloud)) == ([("host2", "attached")] * 2, ["host2"] * 2)
    do(sim, server_id, commands.Delete)
    sim.await_settled(90)
    assert (links(cloud), mapped_hosts(cloud)) == ([], [])


@pytest.mark.parametrize("conductor_dies", [False, True])
def test_a_server_that_is_deleted_during_a_slow_export_leaves_no_mapping(sim, cloud, conductor_dies):
    cloud.cinder.slow_seconds = 18
    server_id = sim.users.create(volumes=["root brought"])
    while len(links(cloud)) < 2:
        sim.world.run(0.001)
    if conductor_dies:
        cloud.processes["conductor1"].kill("by a signal")
    assert do(sim, server_id, commands.Delete).result is Result.DONE
    sim.world.run(20)
    sim.await_settled(60)
    assert (cloud.server(server_id).vm_state, links(cloud), mapped_hosts(cloud)) == (VmState.DELETED, [], [])


@pytest.mark.parametrize("stopped", [False, True])
def test_the_source_of_a_resize_lets_go_of_the_volume_and_a_revert_exports_it_anew(sim, cloud, stopped):
    server_id = sim.boot(new_ports=1, volumes=["root brought"])
    if stopped:
        do(sim, server_id, commands.Stop)
    before = guest(cloud, server_id)["exports"]
    do(sim, server_id, commands.Migrate)
    assert (links(cloud), mapped_hosts(cloud)) == ([("host2", "attached")], ["host2"])
    assert cloud.host("host1").guests_of(server_id)[0]["volumes"] == {}
    assert sim.users.say(server_id, commands.REVERT)
    sim.await_settled(30)
    after = guest(cloud, server_id)
    assert (mapped_hosts(cloud), after["running"]) == (["host1"], not stopped)
    assert list(after["exports"].values()) == list(cloud.cinder.attachments) != list(before.values())


def test_a_resize_that_fails_restarts_its_source_on_a_new_export(sim, cloud):
    server_id = sim.boot(new_ports=1, volumes=["root brought"])
    cloud.host("host2").switch("fail/receive", True)
    assert do(sim, server_id, commands.Migrate).result is Result.FAILED
    sim.await_settled(30)
    assert (mapped_hosts(cloud), guest(cloud, server_id)["running"]) == (["host1"], True)


@pytest.mark.parametrize(
    ("stop", "start"),
    [(commands.Stop, commands.Start), (commands.Stop, commands.Rescue), (commands.Suspend, commands.Resume)],
    ids=lambda kind: kind.kind,
)
def test_a_guest_whose_attachment_was_deleted_while_it_was_stopped_starts_on_a_new_one(sim, cloud, stop, start):
    server_id = sim.boot(volumes=["brought"])
    do(sim, server_id, stop)
    cloud.cinder.remove_all(server_id)
    assert do(sim, server_id, start).result is Result.DONE
    assert list(guest(cloud, server_id)["exports"].values()) == list(cloud.cinder.attachments)
    sim.await_settled(30)


def test_an_attachment_that_is_deleted_while_the_disks_are_copied_is_replaced_before_the_start(sim, cloud):
    server_id = sim.boot(volumes=["brought"])
    on_order(cloud, "Receive", lambda: cloud.cinder.remove_all(server_id, "host2"))
    do(sim, server_id, commands.Migrate)
    assert list(guest(cloud, server_id)["exports"].values()) == list(cloud.cinder.attachments) != []


def test_a_start_waits_for_the_volume_service_and_an_unpause_does_not(sim, cloud, monkeypatch):
    def away(*arguments):
        raise Unreachable("It is away.")

    server_id = sim.boot(volumes=["brought"])
    monkeypatch.setattr(cloud.cinder, "volume", away)
    for kind in (commands.Pause, commands.Unpause, commands.Stop):
        assert do(sim, server_id, kind).result is Result.DONE
    assert "volume service" in do(sim, server_id, commands.Start).fault.message
    assert not guest(cloud, server_id)["running"]
    monkeypatch.undo()
    sim.await_settled(30)
    assert cloud.server(server_id).vm_state is VmState.ACTIVE


@pytest.mark.parametrize(
    "move", [commands.Migrate, commands.LiveMigrate, commands.Evacuate], ids=lambda kind: kind.kind
)
def test_an_attachment_that_a_running_guest_uses_is_always_one_that_cinder_protects(sim, cloud, move):
    def check():
        sim.invariants.check()
        (shown,) = cloud.server(server_id).volumes
        for one in (one for host in cloud.hosts for one in host.guests_of(server_id) if one["running"]):
            protected = one["exports"][shown.id] == shown.attachment_id
            assert protected or (move is commands.LiveMigrate and shown.has_other_export)

    server_id = sim.boot(volumes=["root brought"])
    if move is commands.Evacuate:
        cloud.power_off(cloud.host("host1"))
        sim.users.set_service(cloud.host("host1"), forced_down=True)
    sim.world.after_step = check
    do(sim, server_id, move)
    assert (cloud.server(server_id).host, guest(cloud, server_id)["running"]) == ("host2", True)
