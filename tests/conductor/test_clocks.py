"""Clocks that are wrong, and deadlines across an outage."""

import logging

import pytest

from tests.simulator.cloud import DOWN_TIME
from wharfinger.apidb.hosts.sites import Reach
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.schema.tables import ATTACHMENTS
from wharfinger.apidb.servers import commands
from wharfinger.common.protocol.messages import Order, Wake
from wharfinger.conductor.cells import host_sync

HOUR = 3600


def attachment(cloud, server_id):
    (only,) = cloud.read(lambda db: ATTACHMENTS.having(db, "server_id", [server_id]))
    return only


@pytest.mark.parametrize("seconds", [-30, 30])
@pytest.mark.parametrize("name", ["conductor1", "scheduler1", "cell1-1", "host1"])
def test_a_machines_clock_does_not_matter(sim, cloud, caplog, name, seconds):
    sim.world.skews[name] = seconds
    cloud.processes[name].kill("to start with that clock", back_after=0)
    with caplog.at_level(logging.WARNING):
        for _ in range(3 * DOWN_TIME):
            sim.world.run(1)
            assert cloud.reach("host1") is Reach.UP
    assert sim.at_rest(sim.users.create(host="host1"), 1).vm_state is VmState.ACTIVE
    said = f"clock is 30 s {'ahead of' if seconds > 0 else 'behind'} the database's"
    assert caplog.text.count(said) == (name != "host1")


@pytest.mark.parametrize("clock", ["conductor1", "databases"])
def test_a_clock_that_jumps_ahead_and_back_strands_no_resend(sim, clock):
    server_id, world = sim.boot(), sim.world
    world.loss_plan = lambda message: isinstance(message, Order)
    sim.users.ask(server_id, commands.Stop)
    world.run(1)
    world.skews[clock] = HOUR
    world.run(20)
    world.skews[clock] = 0
    world.loss_plan = lambda message: False
    assert sim.at_rest(server_id, 30).vm_state is VmState.STOPPED


def test_a_clock_that_is_set_back_lengthens_no_deadline_and_hides_no_death(sim, cloud):
    server_id = sim.boot()
    cloud.power_off(cloud.host("host1"))
    sim.users.ask(server_id, commands.Stop)
    sim.world.run(3)
    sim.world.skews["databases"] = -HOUR
    cloud.until(lambda: cloud.reach("host1") is Reach.DOWN, 3 * DOWN_TIME)
    sim.world.run(cloud.outage_timeout - 3 * DOWN_TIME)
    assert cloud.server(server_id).task_state
    sim.at_rest(server_id, 4 * DOWN_TIME)


def test_a_lease_that_ran_out_unseen_does_not_come_back_when_the_clock_is_set_back(sim, cloud):
    server_id, world = sim.boot(new_ports=1), sim.world

    def refresh():
        assert sim.users.with_devices(server_id, None, lambda attached: attached.refresh_ports())

    refresh()
    while not attachment(cloud, server_id).leased_until:
        world.run(0.0002)
    cloud.processes["conductor1"].kill("with a lease", back_after=35)
    world.run(30)
    refresh()
    world.skews["databases"] = -HOUR
    sim.await_settled(90)


@pytest.mark.parametrize(
    "request_",
    [
        lambda users, server_id: users.with_devices(server_id, None, lambda attached: attached.refresh_ports()),
        lambda users, server_id: users.ask(server_id, commands.SoftDelete),
    ],
    ids=["an event", "a soft delete"],
)
def test_a_request_during_an_outage_shortens_no_deadline(sim, cloud, request_):
    server_id, world = sim.boot(), sim.world
    world.loss_plan = lambda message: isinstance(message, Order)
    sim.users.ask(server_id, commands.Stop)
    world.run(1)
    cloud.processes["conductor1"].kill("for an hour", back_after=HOUR)
    for name in sorted(cloud.processes.keys() - {"conductor1"}):
        cloud.processes[name].kill("to save the simulator's time", back_after=HOUR - 30)
    world.run(HOUR - 1)
    assert request_(sim.users, server_id)
    world.loss_plan = lambda message: False
    # Its cell's first pulse arrives before its first sweep.
    cloud.write(lambda db: host_sync.record_cell_heartbeats(db, ["cell1"], world.now))
    world.run(30)
    assert [item.result for item in cloud.operations() if item.kind == commands.Stop.kind] == ["done"]


@pytest.mark.parametrize("layout", [{"hosts": 2, "cells": 1, "replicas": 2}])
def test_a_conductor_that_has_not_seen_the_clock_set_back_gives_up_no_export_that_is_under_way(sim, cloud):
    server_id, world = sim.boot(volumes=["root brought"]), sim.world
    cloud.cinder.slow_seconds = 18
    assert sim.users.ask(server_id, commands.LiveMigrate)
    cloud.until(lambda: attachment(cloud, server_id).volume.pending_exports, 10)
    assert sim.users.say(server_id, commands.ABORT)
    cloud.cinder.slow_seconds = None
    world.run(1)
    # Only the first conductor reads the clock in time, and it moves the server's timers.
    world.skews["databases"] = -HOUR
    first, second = (cloud.processes[name].life for name in ("conductor1", "conductor2"))
    first.set_clock()
    for life in (first, second):
        life.post([Wake(server_id)])
        world.run(0.1)
    world.run(20)
    sim.await_settled(90)
    assert [host for _, host in cloud.cinder.mappings] == ["host1"]
