"""Live migrations whose links break at the switch. The simulator checks at each step that one guest runs at most."""

from dataclasses import replace

import pytest

from tests.conductor.operations.test_moves import deafen_conductor_to, on_order, running_on
from wharfinger.apidb.hosts.sites import Reach
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers import commands
from wharfinger.common.model import Power
from wharfinger.common.protocol.messages import Order
from wharfinger.drivers.fake import FakeDriver


@pytest.fixture(params=[False, True], ids=["apart", "shared"])
def layout(request):
    return {"hosts": 2, "cells": 1, "shared": request.param}


def migrate(sim, server_id, fail=None):
    """Returns once the destination has the copy."""
    source, destination = sim.cloud.hosts
    if fail:
        source.switch(f"fail/{fail}", True)
    assert sim.users.ask(server_id, commands.LiveMigrate)
    ended = []
    sim.world.crash_plan = lambda point: ended.extend(g for g in destination.guests_of(server_id) if g["boots"])
    while not ended:
        sim.world.run(0.001)


def outcome(sim, server_id):
    sim.world.loss_plan = lambda message: False
    sim.cloud.broker.cut.clear()
    sim.await_settled(60)
    server = sim.cloud.server(server_id)
    return server.host, server.vm_state, sim.cloud.host(server.host).guests()[server_id]["boots"]


def test_a_source_that_misses_the_last_answer_keeps_the_guest_once_the_destination_has_said_so(sim, cloud):
    server_id = sim.boot()
    on_order(cloud, "SendLive", lambda: deafen_conductor_to(cloud, "host2"))
    migrate(sim, server_id, "switch")
    sim.write_to_disk(server_id)
    cloud.broker.cut.add("cell1-1")
    cloud.world.run(60)
    assert (cloud.server(server_id).task_state, running_on(cloud, server_id)) == ("migrating", ["host1"])
    assert outcome(sim, server_id) == ("host1", VmState.ACTIVE, 1)


def test_a_destination_that_never_answered_is_not_taken_to_be_empty(sim, cloud):
    server_id = sim.boot()
    migrate(sim, server_id, "switch")
    cloud.broker.cut.add("host2")
    assert sim.at_rest(server_id, 60).host == "host1"
    assert [claim.may_run for claim in cloud.claims() if claim.releasing] == [True]
    assert outcome(sim, server_id) == ("host1", VmState.ACTIVE, 1)


def test_a_guest_that_its_destination_cannot_look_at_is_not_taken_to_have_arrived(sim, cloud, monkeypatch):
    def guessing(driver):
        guessed = {"power": Power.RUNNING, "unreadable": True}
        return [replace(each, **guessed) if each.power is Power.ABSENT else each for each in guests(driver)]

    server_id, guests = sim.boot(), FakeDriver.guests
    monkeypatch.setattr(FakeDriver, "guests", guessing)
    cloud.world.loss_plan = lambda message: isinstance(message, Order) and message.action["kind"] == "SendLive"
    assert sim.users.ask(server_id, commands.LiveMigrate)
    cloud.world.run(20)
    assert (cloud.server(server_id).host, running_on(cloud, server_id)) == ("host1", ["host1"])
    assert outcome(sim, server_id) == ("host2", VmState.ACTIVE, 1)


def test_the_guest_runs_on_its_destination_without_any_conductor(sim, cloud):
    server_id = sim.boot()
    on_order(cloud, "SendLive", lambda: cloud.world.after(0, lambda: cloud.broker.cut.add("conductor1")))
    migrate(sim, server_id)
    cloud.world.run(1)
    assert (cloud.server(server_id).host, running_on(cloud, server_id)) == ("host1", ["host2"])
    assert outcome(sim, server_id) == ("host2", VmState.ACTIVE, 1)


@pytest.mark.parametrize("state", [VmState.ACTIVE, VmState.PAUSED])
@pytest.mark.long
def test_the_conductor_gives_the_proof_that_the_source_could_not(sim, cloud, state):
    server_id = sim.boot()
    if state is VmState.PAUSED:
        sim.users.ask(server_id, commands.Pause)
        sim.at_rest(server_id)
    on_order(cloud, "SendLive", lambda: deafen_conductor_to(cloud, "host1"))
    migrate(sim, server_id, "proof")
    cloud.broker.cut.add("cell1")
    cloud.until(lambda: cloud.server(server_id).vm_state is VmState.ERROR, 650)
    assert running_on(cloud, server_id) == []
    assert outcome(sim, server_id) == ("host2", state, 1)


def test_a_held_copy_is_not_stranded_when_another_order_replaces_the_proof(sim, cloud):
    server_id = sim.boot()
    cloud.world.loss_plan = lambda message: isinstance(message, Order) and message.action["kind"] == "TakeOver"
    migrate(sim, server_id, "proof")
    assert sim.at_rest(server_id, 400).host == "host2"
    assert sim.users.ask(server_id, commands.Stop)
    assert outcome(sim, server_id) == ("host2", VmState.STOPPED, 1)
    assert sim.users.ask(server_id, commands.Start)
    assert outcome(sim, server_id) == ("host2", VmState.ACTIVE, 2)


@pytest.mark.parametrize("fail", ["switch", "proof"])
@pytest.mark.parametrize("fate", ["evacuated", "wiped"])
def test_a_held_copy_boots_from_its_disks_when_its_source_is_lost(sim, cloud, fail, fate):
    server_id, source = sim.boot(), cloud.host("host1")
    mark = sim.users.written[server_id]
    on_order(cloud, "SendLive", lambda: deafen_conductor_to(cloud, "host1"))
    migrate(sim, server_id, fail)
    cloud.power_off(source, wipe=fate == "wiped")
    cloud.until(lambda: cloud.reach("host1") is Reach.DOWN)
    cloud.world.run(5)
    assert running_on(cloud, server_id) == []
    if fate == "evacuated":
        assert sim.users.ask(server_id, commands.Evacuate)
        assert sim.at_rest(server_id, 30).host == "host2"
    source.switch("off", False)
    sim.users.written[server_id] = mark
    if fate == "wiped":
        assert outcome(sim, server_id) == ("host2", VmState.STOPPED, 1)
        assert sim.users.ask(server_id, commands.Start)
    assert outcome(sim, server_id) == ("host2", VmState.ACTIVE, 2)


def test_a_source_that_returns_during_an_evacuation_keeps_the_guest_that_it_had_resumed(sim, cloud):
    server_id = sim.boot()
    on_order(cloud, "SendLive", lambda: deafen_conductor_to(cloud, "host1"))
    migrate(sim, server_id, "switch")
    sim.write_to_disk(server_id)
    mark = sim.users.written[server_id]
    cloud.broker.cut |= {"host1", "host2"}
    cloud.until(lambda: cloud.reach("host1") is Reach.DOWN)
    assert sim.users.ask(server_id, commands.Evacuate)
    cloud.broker.cut.remove("host1")
    cloud.until(lambda: cloud.reach("host1") is Reach.UP)
    sim.users.written[server_id] = mark
    assert outcome(sim, server_id) == ("host1", VmState.ACTIVE, 1)
