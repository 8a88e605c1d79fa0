"""An API database restored from a backup, which has forgotten claims and epochs."""

import contextlib
import sqlite3

import pytest

from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers import commands


@pytest.fixture
def layout():
    return {"hosts": 2, "cells": 1}


@contextlib.contextmanager
def forgotten(cloud):
    """The database goes back to before the block."""
    with contextlib.closing(sqlite3.connect(":memory:")) as backup:
        cloud.api_database.connection.backup(backup)
        yield
        cloud.world.after_step = lambda: None
        backup.backup(cloud.api_database.connection)


def in_doubt(cloud):
    return sorted(name for name, site in cloud.sites().items() if site.in_doubt)


def test_a_forgotten_guest_is_kept_and_closes_its_host_until_the_operator_decides(sim, cloud):
    with forgotten(cloud):
        lost = sim.boot()
    cloud.until(lambda: in_doubt(cloud) == ["host1"], 20)
    assert {sim.at_rest(sim.users.create()).host for _ in range(3)} == {"host2"}
    sim.users.settle_doubts(cloud.host("host1"))
    cloud.world.run(40)
    assert in_doubt(cloud) == []
    sim.boot(host="host1")
    assert cloud.host("host1").guests()[lost]["running"]


def test_a_host_opens_again_when_its_forgotten_guest_is_removed_by_hand(sim, cloud):
    with forgotten(cloud):
        lost = sim.boot()
    cloud.until(lambda: in_doubt(cloud) == ["host1"], 20)
    (cloud.host("host1").path / "guests" / f"{lost}.json").unlink()
    cloud.until(lambda: in_doubt(cloud) == [], 20)


def test_an_epoch_from_the_future_holds_back_a_destroy_until_the_operator_decides(sim, cloud):
    server_id = sim.boot()
    with forgotten(cloud):
        for kind in (commands.Stop, commands.Start):
            sim.users.ask(server_id, kind)
            sim.at_rest(server_id)
    cloud.until(lambda: in_doubt(cloud) == ["host1"], 20)
    sim.users.ask(server_id, commands.Delete)
    cloud.world.run(120)
    assert cloud.server(server_id).deleted_at
    assert server_id in cloud.host("host1").guests()
    assert len(cloud.claims()) == 1
    sim.users.settle_doubts(cloud.host("host1"))
    sim.await_settled(30)
    assert cloud.claims() == []


def test_a_forgotten_move_neither_starts_nor_destroys_anything(sim, cloud):
    server_id = sim.boot()
    with forgotten(cloud):
        sim.users.ask(server_id, commands.LiveMigrate)
        assert sim.at_rest(server_id).host == "host2"
    cloud.until(lambda: in_doubt(cloud) == ["host1", "host2"], 40)
    for host in cloud.hosts:
        sim.users.settle_doubts(host)
    cloud.until(lambda: cloud.server(server_id).vm_state is VmState.ERROR, 40)
    assert "no longer on its host" in cloud.server(server_id).fault.message
    assert cloud.claims() == []
    assert cloud.host("host2").guests()[server_id]["running"]


@pytest.mark.long
def test_a_restored_move_does_not_destroy_the_guest_that_it_led_to(sim, cloud):
    server_id = sim.boot()
    sim.users.ask(server_id, commands.Migrate)
    while len(cloud.claims()) < 2:
        cloud.world.run(0.005)
    with forgotten(cloud):
        sim.at_rest(server_id)
        sim.users.say(server_id, commands.CONFIRM)
        sim.at_rest(server_id)
    cloud.world.run(700)
    assert "host2" in in_doubt(cloud)
    # The source may contradict the records only once orders go to it again.
    while doubted := in_doubt(cloud):
        for name in doubted:
            sim.users.settle_doubts(cloud.host(name))
        cloud.world.run(20)
    sim.await_settled(60)
    assert sim.users.reset_state(server_id, VmState.ACTIVE)
    sim.await_settled(10)
    assert (cloud.server(server_id).host, cloud.server(server_id).vm_state) == ("host2", VmState.ACTIVE)
    assert cloud.host("host2").guests()[server_id]["running"]
