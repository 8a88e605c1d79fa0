"""What a server's image decides: how long it may take to shut down, and whose fault a failure is."""

import pytest

from wharfinger.apidb.records.operation import Result
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers import commands
from wharfinger.common.model import Image
from wharfinger.common.protocol.messages import Order


@pytest.fixture
def layout():
    return {"hosts": 2, "cells": 1}


@pytest.fixture
def orders(cloud):
    """Each order's action, once."""
    seen = {}

    def plan(message):
        if isinstance(message, Order):
            seen[message.claim_id, message.epoch] = message.action
        return False

    cloud.world.loss_plan = plan
    return seen


def rebuild(sim, server_id, **properties):
    assert sim.users.ask(server_id, commands.Rebuild, image=Image(id="other", properties=properties))
    return sim.at_rest(server_id, 600)


def test_a_rebuild_checks_the_image_and_then_shuts_the_guest_down_cleanly(sim, orders):
    server_id = sim.boot(volumes=["brought"])
    orders.clear()
    assert rebuild(sim, server_id).vm_state is VmState.ACTIVE
    steps = [(action["kind"], action.get("grace_seconds")) for action in orders.values()]
    assert steps == [("PrepareRebuild", None), ("PowerOff", 60), ("Rebuild", None)]


@pytest.mark.parametrize("switch", ["fail/image", "fail/stop"])
def test_a_rebuild_that_cannot_begin_leaves_the_server_as_it_was(sim, cloud, switch):
    server_id, host = sim.boot(volumes=["brought"]), cloud.host("host1")
    guest, written = host.guests()[server_id], sim.users.written[server_id]
    host.switch(switch, True)
    server = rebuild(sim, server_id)
    assert (server.vm_state, server.image_id, server.fault) == (VmState.ACTIVE, "x", None)
    assert [operation.result for operation in cloud.operations() if operation.kind == "rebuild"] == [Result.FAILED]
    assert host.guests()[server_id] == guest
    sim.users.written[server_id] = written
    sim.await_settled(30)


@pytest.mark.parametrize(
    "kind", [commands.Stop, commands.SoftReboot, commands.Rescue, commands.Shelve, commands.Migrate, commands.Rebuild]
)
def test_the_images_shutdown_timeout_is_heeded_wherever_a_guest_is_stopped(sim, orders, kind):
    server_id = sim.boot()
    rebuild(sim, server_id, os_shutdown_timeout="900")
    orders.clear()
    assert sim.users.ask(server_id, kind, **{"image": Image(id="third")} if kind is commands.Rebuild else {})
    if sim.at_rest(server_id).vm_state is VmState.RESIZED:
        sim.users.say(server_id, commands.REVERT)
        sim.at_rest(server_id)
    # A revert also stops its source, which does not run.
    graces = [action["grace_seconds"] for action in orders.values() if "grace_seconds" in action]
    assert graces == ([900, 0, 900] if kind is commands.Migrate else [900])


@pytest.mark.long
def test_a_stop_does_not_time_out_while_its_guest_may_still_be_shutting_down(sim, cloud):
    server_id = sim.boot()
    rebuild(sim, server_id, os_shutdown_timeout="900")
    cloud.world.loss_plan = lambda message: isinstance(message, Order)
    sim.users.ask(server_id, commands.Stop)
    cloud.world.run(900)
    assert cloud.server(server_id).task_state == "powering-off"


@pytest.mark.parametrize(("value", "seconds"), [("0", 0), (" 5 ", 5), ("-1", 0), ("nan", 60), ("9" * 30, 3600)])
def test_a_shutdown_timeout_is_read_as_nova_does_up_to_an_hour(value, seconds):
    assert Image(id="x", properties={"os_shutdown_timeout": value}).shutdown_timeout(60) == seconds


@pytest.mark.parametrize(("switch", "failures"), [("fail/image", 0), ("fail/spawn", 1)])
def test_only_a_hosts_own_fault_counts_against_it(sim, cloud, switch, failures):
    for host in cloud.hosts:
        host.switch(switch, True)
    assert sim.at_rest(sim.users.create()).vm_state is VmState.ERROR
    assert [site.failed_builds for site in cloud.sites().values()] == [failures] * 2


@pytest.mark.long
def test_a_port_that_stays_down_does_not_count_against_the_host(sim, cloud):
    cloud.neutron.is_plugged = lambda port: False
    assert sim.at_rest(sim.users.create(new_ports=1), 1200).vm_state is VmState.ERROR
    assert [site.failed_builds for site in cloud.sites().values()] == [0, 0]
