"""A host that lists the guest of a server which is not its own."""

import pytest

from tests.conductor.test_restore import forgotten, in_doubt
from tests.operator.test_restore import audit, say
from wharfinger.apidb.schema.records import VmState
from wharfinger.apidb.servers import commands
from wharfinger.common.protocol.operator_calls import FindingKind

CLONE = "11111111-1111-4111-8111-111111111111"


def pretend(sim, name, server_id):
    sim.world.after_step = lambda: None
    sim.cloud.host(name).put_guest(server_id, {"vcpus": 1, "memory_mb": 1, "running": False})
    sim.cloud.until(lambda: in_doubt(sim.cloud) == [name], 20)


def is_stopped_in_time(sim, server_id):
    assert sim.users.ask(server_id, commands.Stop)
    sim.world.run(5)
    return sim.cloud.server(server_id).vm_state is VmState.STOPPED


def test_a_host_that_never_held_a_server_closes_only_itself(sim, cloud):
    server_id = sim.boot()
    pretend(sim, "host2", server_id)
    assert is_stopped_in_time(sim, server_id)
    assert sim.users.ask(server_id, commands.Delete)
    cloud.until(lambda: not cloud.claims(), 5)
    assert (in_doubt(cloud), audit(sim)) == (["host2"], {(FindingKind.UNCOVERED_GUEST, "host2")})


@pytest.mark.parametrize("layout", [{"hosts": 2, "cells": 1}])
def test_a_host_that_has_held_a_server_puts_it_on_hold(sim, cloud):
    server_id = sim.boot()
    assert sim.users.ask(server_id, commands.LiveMigrate)
    sim.world.run(5)
    sim.await_settled(10)
    pretend(sim, "host1", server_id)
    assert not is_stopped_in_time(sim, server_id)


@pytest.mark.parametrize("declared", ["before", "after"])
def test_any_host_puts_a_server_on_hold_once_a_restore_is_declared(sim, cloud, declared):
    server_id = sim.boot()
    if declared == "before":
        sim.users.declare_restore()
    pretend(sim, "host2", server_id)
    if declared == "after":
        sim.users.declare_restore()
    assert not is_stopped_in_time(sim, server_id)
    assert say(sim, "host2", server_id, keep=True).status == 200
    assert sim.at_rest(server_id).vm_state is VmState.STOPPED


@pytest.mark.parametrize("layout", [{"hosts": 3, "cells": 1, "shared": True}])
def test_a_declared_restore_keeps_a_forgotten_evacuation_from_being_repeated(sim, cloud):
    server_id = sim.boot()
    cloud.power_off(cloud.host("host1"))
    sim.users.set_service(cloud.host("host1"), forced_down=True)
    with forgotten(cloud):
        assert sim.users.ask(server_id, commands.Evacuate, host="host2")
        sim.at_rest(server_id)
    sim.users.declare_restore()
    cloud.until(lambda: in_doubt(cloud) == ["host2"], 40)
    assert sim.users.ask(server_id, commands.Evacuate)
    sim.world.run(60)
    assert cloud.host("host3").guests() == {}


def test_a_clone_that_bears_its_originals_claim_is_an_unknown_guest(sim, cloud):
    server_id, host = sim.boot(), cloud.host("host1")
    sim.world.after_step = lambda: None
    for clone in (CLONE, CLONE.replace("1", "f")):
        host.put_guest(clone, host.guests()[server_id] | {"running": False})
    assert audit(sim) == {(FindingKind.UNKNOWN_GUEST, "host1")}
    cloud.until(lambda: in_doubt(cloud) == ["host1"], 20)
    assert cloud.server(server_id).vm_state is VmState.ACTIVE
    assert "remove it there by hand" in say(sim, "host1", CLONE, keep=False).message

    (host.path / "guests" / f"{server_id}.json").unlink()
    assert audit(sim) == {(FindingKind.UNKNOWN_GUEST, "host1"), (FindingKind.MISSING_GUEST, "host1")}
