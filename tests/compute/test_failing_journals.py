"""Hosts whose journal cannot be written, is damaged, or has lost its last writes."""

import contextlib
import sqlite3

import pytest

from tests.conductor.operations.test_moves import on_order
from wharfinger.apidb.hosts.sites import Reach
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers import commands
from wharfinger.common.model import Image
from wharfinger.drivers.fake import FakeDriver


@pytest.fixture
def layout():
    return {"hosts": 2, "cells": 1}


def problem(cloud):
    return cloud.sites()["host1"].problem


def agent(cloud):
    return cloud.processes["host1"].life.actor


def test_a_result_is_kept_until_it_can_be_written(sim, cloud, monkeypatch):
    server_id, host, rebuilds, rebuild = sim.boot(), cloud.host("host1"), [], FakeDriver.rebuild

    def then_the_disk_fails(*arguments, **options):
        rebuilds.append(rebuild(*arguments, **options))
        host.switch("fail/journal", True)

    monkeypatch.setattr(FakeDriver, "rebuild", then_the_disk_fails)
    assert sim.users.ask(server_id, commands.Rebuild, image=Image(id="x"))
    cloud.world.run(60)
    assert (cloud.reach("host1"), cloud.server(server_id).task_state is None) == (Reach.UP, False)
    assert problem(cloud).startswith("The host's journal cannot be written")
    assert {sim.at_rest(sim.users.create()).host for _ in range(3)} == {"host2"}
    host.switch("fail/journal", False)
    assert sim.at_rest(server_id, 5).vm_state is VmState.ACTIVE
    cloud.until(lambda: not problem(cloud), 5)
    sim.await_settled(10)
    assert len(rebuilds) == 1


def test_an_order_that_cannot_be_recorded_waits(sim, cloud):
    server_id, host = sim.boot(), cloud.host("host1")
    on_order(cloud, "PowerOff", lambda: host.switch("fail/journal", True))
    assert sim.users.ask(server_id, commands.Stop)
    cloud.until(lambda: problem(cloud), 5)
    assert host.guests()[server_id]["running"]
    cloud.world.loss_plan = lambda message: False
    host.switch("fail/journal", False)
    assert sim.at_rest(server_id, 20).vm_state is VmState.STOPPED


def test_an_idle_host_finds_out_before_a_build_does(sim, cloud):
    cloud.host("host1").switch("fail/journal", True)
    cloud.until(lambda: problem(cloud), 40)
    cloud.host("host1").switch("fail/journal", False)
    cloud.until(lambda: not problem(cloud), 5)
    sim.boot()


@pytest.mark.parametrize("restarts", [False, True])
def test_a_damaged_page_closes_the_host_until_the_journal_is_removed(sim, cloud, restarts):
    server_id, path = sim.boot(), cloud.host("host1").path / "journal.sqlite"
    with contextlib.closing(sqlite3.connect(path)) as other:
        other.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        ((page,),) = other.execute("SELECT rootpage FROM sqlite_schema WHERE name LIKE 'sqlite_autoindex%'")
        ((size,),) = other.execute("PRAGMA page_size")
    with path.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)
    if restarts:
        cloud.processes["host1"].kill("by a signal", 1)
    assert sim.users.ask(server_id, commands.Stop)
    cloud.world.run(60)
    assert cloud.reach("host1") is Reach.UP
    assert "journal is damaged" in problem(cloud)
    cloud.processes["host1"].kill("by its operator", 1)
    for file in path.parent.glob("journal.sqlite*"):
        file.unlink()
    assert sim.at_rest(server_id, 30).vm_state is VmState.STOPPED
    sim.await_settled(20)
    assert problem(cloud) is None


def shut_down(host, server_id):
    host.put_guest(server_id, host.guests()[server_id] | {"running": False})


@pytest.mark.parametrize("lost", [[commands.SoftReboot], [commands.Stop, commands.Start]], ids=["one write", "two"])
def test_a_lost_tail_hides_no_later_change(sim, cloud, lost):
    server_id, host = sim.boot(), cloud.host("host1")
    go_back = host.remember_journal()
    for kind in lost:
        assert sim.users.ask(server_id, kind)
        sim.at_rest(server_id)
    cloud.processes["host1"].kill("with its disk's cache", 1)
    go_back()
    shut_down(host, server_id)
    cloud.until(lambda: cloud.server(server_id).vm_state is VmState.STOPPED, 40)
    sim.await_settled(10)


def test_a_lost_tail_leaves_no_entry_of_a_guest_that_has_gone(sim, cloud):
    server_id, host = sim.boot(), cloud.host("host1")
    go_back = host.remember_journal()
    assert sim.users.ask(server_id, commands.Delete)
    sim.await_settled(10)
    cloud.processes["host1"].kill("with its disk's cache", 1)
    go_back()
    cloud.world.run(2)
    assert agent(cloud)._journal.live
    cloud.until(lambda: not agent(cloud)._journal.live, 40)
    sim.await_settled(10)
