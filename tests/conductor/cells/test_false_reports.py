"""A host that lists the guest of a server which is not its own."""

import pytest
from msgspec.structs import replace

from tests.conductor.test_restore import forgotten, in_doubt
from tests.operator.test_restore import audit, say
from tests.simulator.users import FLAVORS
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers import commands
from wharfinger.common.bus import interface as topics
from wharfinger.common.concurrency.actor import of_type
from wharfinger.common.model import Image, Power
from wharfinger.common.protocol.messages import ForgetClaims, Outcome, Report
from wharfinger.common.protocol.operator_calls import FindingKind, Guests, ListedGuest, Origin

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
def test_a_host_that_a_server_has_left_closes_only_itself(sim, cloud):
    server_id = sim.boot()
    assert sim.users.ask(server_id, commands.LiveMigrate)
    sim.world.run(5)
    sim.await_settled(10)
    pretend(sim, "host1", server_id)
    assert is_stopped_in_time(sim, server_id)


def send_report(cloud, claim, **fields):
    names = {"host_id": claim.host_id, "claim_id": claim.id, "server_id": claim.server_id}
    report = Report(**names, serial=1000, power=Power.ABSENT, **fields)
    sender = next(host.name for host in cloud.hosts if host.id == report.host_id)
    cloud.broker.cast(sender, "cell1", topics.REPORTS, [report])
    cloud.world.run(1)


@pytest.mark.parametrize("layout", [{"hosts": 2, "cells": 1}])
def test_a_host_holds_a_server_only_until_its_claim_there_is_released(sim, cloud):
    server_id = sim.boot()
    cloud.host("host1").switch("fail/destroy", True)
    assert sim.users.ask(server_id, commands.LiveMigrate)
    assert sim.at_rest(server_id).host == "host2"
    sim.world.after_step = lambda: None
    sim.world.run(1)
    (old,) = (claim for claim in cloud.claims() if claim.releasing)
    send_report(cloud, old, epoch=1000, outcome=Outcome.DONE)
    assert not is_stopped_in_time(sim, server_id)
    (old,) = (claim for claim in cloud.claims() if claim.releasing)
    send_report(cloud, old, epoch=old.order.epoch, outcome=Outcome.GONE)
    assert (cloud.server(server_id).vm_state, in_doubt(cloud)) == (VmState.STOPPED, ["host1"])


@pytest.mark.parametrize("layout", [{"hosts": 2, "cells": 1}])
def test_a_host_is_not_told_how_many_orders_a_claim_on_another_host_has_had(sim, cloud):
    sim.boot()
    (claim,), liar, received = cloud.claims(), cloud.host("host2"), []
    address = "cell1", topics.host_topic(liar.id)
    cloud.broker.listeners[address] = [(cloud.processes["host2"].life, received.extend, None)]
    send_report(cloud, replace(claim, host_id=liar.id), epoch=77, outcome=Outcome.DONE, node_id=claim.node_id)
    cloud.until(lambda: of_type(ForgetClaims, received), 20)
    assert of_type(ForgetClaims, received)[0].claims == {claim.id: 77}


def list_on_host2(cloud, **fields):
    names, node_id = dict.fromkeys(["name", "hostname", "project_id"], "x"), cloud.sites()["host2"].node_id
    origin = Origin(node_id=node_id, disks_id=CLONE, flavor=FLAVORS[0], image=Image(id="bad"), **names)
    reply, host = Guests((ListedGuest(epoch=9, origin=origin, **fields),)), cloud.host("host2")
    cloud.broker.listeners[host.cell, topics.host_topic(host.id)] = [
        (cloud.processes["host2"].life, None, lambda _: reply)
    ]


@pytest.mark.parametrize(("claim_id", "power", "status"), [(CLONE, Power.HELD, 409), (None, Power.RUNNING, 200)])
def test_a_guest_that_has_never_run_or_has_no_claim_id_becomes_no_server(sim, cloud, claim_id, power, status):
    list_on_host2(cloud, server_id=CLONE, claim_id=claim_id, power=power)
    assert (say(sim, "host2", CLONE, keep=True).status, cloud.servers()) == (status, {})


@pytest.mark.parametrize("layout", [{"hosts": 2, "cells": 1}])
@pytest.mark.parametrize("false", ["server", "claim of another server", "claim on another host"])
def test_the_operators_decision_about_one_guest_reaches_no_other(sim, cloud, false):
    server_id = sim.boot()
    before = cloud.server(server_id), cloud.claims()
    claim_id = before[1][0].id
    asked, named, claim_id = {
        "server": (CLONE, server_id, CLONE),
        "claim of another server": (CLONE, CLONE, claim_id),
        "claim on another host": (server_id, server_id, claim_id),
    }[false]
    list_on_host2(cloud, server_id=named, claim_id=claim_id, power=Power.RUNNING)
    assert say(sim, "host2", asked, keep=True).status in (404, 409)
    assert (cloud.server(server_id), cloud.claims()) == before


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
