"""Behaviour that takes minutes, or a daemon that misbehaves, which simulated time and buses make cheap."""

import msgspec
import pytest
import sqlalchemy as sa

from tests.simulator.world import Violation
from wharfinger.apidb.hosts.sites import Reach
from wharfinger.apidb.records.operation import Result
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.schema.tables import operations
from wharfinger.apidb.servers import commands
from wharfinger.common import actions
from wharfinger.common.bus import interface as topics
from wharfinger.common.model import HostDescription, Power
from wharfinger.common.protocol.messages import HostState, Order, Outcome, Report
from wharfinger.conductor.engine.events import ReportMissing
from wharfinger.drivers.base import DriverError
from wharfinger.drivers.fake import FakeDriver


def ordered_but_unheard(sim, cloud):
    """A build whose order is committed while its cell's bus is away."""
    cloud.broker.cut.add("cell1")
    server_id = sim.users.create(host="host1")
    cloud.until(lambda: cloud.servers()[server_id].task_state == "spawning")
    return server_id


def test_a_cell_that_cannot_hear_calls_no_host_down(cloud):
    cloud.broker.cut.add("cell1")
    cloud.world.run(120)
    assert cloud.reach("host1") is Reach.UNKNOWN
    cloud.broker.cut.clear()
    for _ in range(60):
        cloud.world.run(0.25)
        assert cloud.sites()["host1"].up
    assert cloud.reach("host1") is Reach.UP


def test_a_host_that_died_while_its_cell_lost_its_database_is_still_found_down(cloud):
    cloud.hosts[0].switch("off", True)
    cloud.world.run(3)
    cloud.wipe_cell_database("cell1")
    cloud.until(lambda: cloud.reach("host1") is Reach.DOWN, 45)


def test_a_build_outwaits_a_silent_cell(sim, cloud):
    server_id = ordered_but_unheard(sim, cloud)
    cloud.world.run(280)
    cloud.broker.cut.clear()
    assert sim.at_rest(server_id, 20).vm_state is VmState.ACTIVE
    sim.await_settled(30)


@pytest.mark.long
def test_a_build_on_a_host_that_stays_silent_fails_with_a_cause_and_keeps_its_claim(sim, cloud):
    server_id = ordered_but_unheard(sim, cloud)
    server = sim.at_rest(server_id, 340)
    assert (server.vm_state, server.host) == (VmState.ERROR, None)
    assert server.fault.message == "The host cannot be reached."
    assert "host1" in server.fault.details
    cloud.world.run(600)
    assert [claim.releasing for claim in cloud.claims()] == [True]
    cloud.broker.cut.clear()
    sim.await_settled(30)
    assert cloud.claims() == []


@pytest.mark.long
def test_time_without_a_conductor_does_not_count_against_an_operation(sim, cloud):
    server_id = ordered_but_unheard(sim, cloud)
    cloud.world.run(20)
    cloud.processes["conductor1"].kill("for ten minutes", back_after=600)
    cloud.broker.cut.clear()
    assert sim.at_rest(server_id, 630).vm_state is VmState.ACTIVE


def test_a_build_waits_for_the_scheduler_and_then_says_so(sim, cloud):
    cloud.processes["scheduler1"].kill("for good", back_after=10**6)
    server_id = sim.users.create()
    cloud.world.run(290)
    assert cloud.servers()[server_id].vm_state is VmState.BUILDING
    assert "scheduler" in sim.at_rest(server_id, 20).fault.message


@pytest.mark.long
def test_a_build_whose_ports_cannot_be_had_fails_and_leaves_none(sim, cloud):
    cloud.world.fault_rates.neighbour = 1
    server_id = sim.users.create(new_ports=2, bring_port=True)
    assert "network service" in sim.at_rest(server_id, 340).fault.message
    assert cloud.claims() == []
    cloud.world.fault_rates.neighbour = 0
    sim.await_settled(60)


def test_no_other_host_is_tried_while_a_failed_guest_may_be_running(sim, cloud, monkeypatch):
    spawn = FakeDriver.spawn

    def refuse(*_, **__):
        raise DriverError("It broke.")

    with monkeypatch.context() as patch:
        patch.setattr(FakeDriver, "spawn", lambda *arguments: (spawn(*arguments), refuse()))
        patch.setattr(FakeDriver, "destroy", refuse)
        server = sim.at_rest(sim.users.create())
    assert "could not be stopped" in server.fault.message
    assert "It broke." in server.fault.message
    assert len(cloud.claims()) == 1
    sim.await_settled(30)


@pytest.mark.parametrize("closing", [{"disabled": True}, {"forced_down": True}, {"in_doubt": True}])
def test_a_host_that_is_closed_just_after_it_was_proposed_takes_no_claim(sim, cloud, closing):
    def close(point):
        if point == "during a call":
            sim.users.set_service(cloud.hosts[0], **closing)
        return False

    cloud.world.crash_plan = close
    assert "No valid host" in sim.at_rest(sim.users.create(host="host1")).fault.message


def test_a_lost_report_of_a_shutdown_is_made_good(sim, cloud):
    server_id = sim.boot()
    host = cloud.hosts[0]
    cloud.broker.cut.add("host1")
    host.put_guest(server_id, host.guests()[server_id] | {"running": False})
    cloud.world.run(4)
    cloud.broker.cut = {"conductor1"}
    cloud.world.run(4)
    cloud.broker.cut.clear()
    assert cloud.servers()[server_id].vm_state is VmState.ACTIVE
    cloud.until(lambda: cloud.servers()[server_id].vm_state is VmState.STOPPED, 20)


def test_a_host_that_boots_starts_only_the_guests_that_the_conductor_confirms(sim, cloud):
    kept, stopped, deleted = (sim.boot() for _ in range(3))
    sim.users.ask(stopped, commands.Stop)
    sim.at_rest(stopped)
    host = cloud.hosts[0]
    host.switch("off", True)
    cloud.until(lambda: cloud.reach("host1") is Reach.DOWN, 15)
    sim.users.ask(deleted, commands.Delete)
    assert sim.at_rest(deleted, 1).deleted_at
    cloud.broker.cut.add("conductor1")
    host.switch("off", False)
    cloud.world.run(30)
    assert not any(guest["running"] for guest in host.guests().values())
    cloud.broker.cut.clear()
    cloud.world.run(20)
    sim.check_settled()
    assert [server_id for server_id, guest in host.guests().items() if guest["running"]] == [kept]


def test_a_guest_that_lost_its_power_is_started_even_while_its_host_is_being_asked_about_it(sim, cloud):
    server_id, host = sim.boot(), cloud.hosts[0]
    host.switch("off", True)
    cloud.until(lambda: cloud.reach("host1") is Reach.DOWN, 15)
    cloud.processes["conductor1"].life.actor._commit([ReportMissing(server_id, cloud.server(server_id).claim_id)])
    assert cloud.claims()[0].order.pending == actions.CheckPower()
    host.switch("off", False)
    cloud.world.run(20)
    sim.check_settled()
    assert cloud.server(server_id).vm_state is VmState.ACTIVE


def test_a_cell_is_not_believed_about_the_claims_or_hosts_of_another(sim, cloud):
    server_id = sim.boot()
    cloud.broker.cut.add("host1")
    sim.users.ask(server_id, commands.Delete)
    cloud.until(lambda: cloud.claims()[0].releasing)
    (claim,) = cloud.claims()
    names = {"host_id": claim.host_id, "claim_id": claim.id, "server_id": server_id}
    gone = Report(**names, serial=99, epoch=claim.order.epoch, outcome=Outcome.GONE, power=Power.ABSENT)
    down = HostState(host_id=claim.host_id, revision=2**62, up=False, description=None)
    cloud.world.after_step = lambda: None
    cloud.broker.cast("liar", "cell2", topics.UPWARD, [gone, down])
    cloud.broker.cast("liar", "top", topics.CONDUCTOR, [gone, down])
    cloud.world.run(2)
    assert len(cloud.claims()) == 1
    assert cloud.sites()["host1"].up
    cloud.broker.cast("liar", "cell2", topics.UPWARD, [msgspec.structs.replace(down, up=True)])
    cloud.world.run(2)
    assert "belongs to the cell cell1" in cloud.errors[0]


def test_a_second_host_of_the_same_name_is_refused(cloud):
    twin = HostDescription(name="host1", nodes=())
    state = HostState(host_id=cloud.world.new_id(), revision=1, up=True, description=twin)
    cloud.broker.cast("cell1", "cell1", topics.UPWARD, [state])
    with pytest.raises(Violation, match="Another host is named host1"):
        cloud.world.run(3)
    assert cloud.sites()["host1"].host_id == cloud.hosts[0].id


@pytest.mark.parametrize("action", [{"kind": "Levitate", "version": 1}, {"kind": "PowerOff", "version": 2}])
def test_an_order_from_a_later_release_is_visibly_refused(sim, cloud, monkeypatch, action):
    server_id = sim.boot()
    monkeypatch.setattr(actions, "pack", lambda _: action | {"grace_seconds": 0})
    sim.users.ask(server_id, commands.Stop)
    assert sim.at_rest(server_id).vm_state is VmState.ACTIVE
    assert "does not know this order" in cloud.operations()[-1].fault.message


def test_an_unknown_field_of_an_order_is_ignored(sim, cloud, monkeypatch):
    server_id = sim.boot()
    monkeypatch.setattr(actions, "pack", lambda action: msgspec.to_builtins(action) | {"politely": True})
    sim.users.ask(server_id, commands.Stop)
    assert sim.at_rest(server_id).vm_state is VmState.STOPPED


def test_an_operation_from_a_later_release_is_left_alone_but_can_be_deleted(sim, cloud):
    server_id = sim.users.create()
    cloud.api_database.real.write(lambda db: db.execute(operations.update().values(version=2)))
    cloud.world.run(30)
    assert cloud.claims() == []
    sim.users.ask(server_id, commands.Delete)
    sim.await_settled(10)
    assert cloud.operations()[0].result is Result.PREEMPTED


def test_a_restarted_host_acts_on_no_old_epoch_and_repeats_no_work(sim, cloud):
    server_id = sim.boot()
    for kind in (commands.Stop, commands.Start, commands.HardReboot):
        sim.users.ask(server_id, kind)
        sim.at_rest(server_id)
    host, (claim,) = cloud.hosts[0], cloud.claims()
    before = host.guests()
    cloud.processes["host1"].kill("now", back_after=1)
    cloud.world.run(3)
    for epoch, action in [(2, actions.PowerOff(0)), (4, actions.Reboot(0))]:
        deliver(cloud, claim, epoch, action, cloud.sites()["host1"].boot_id)
    assert host.guests() == before
    deliver(cloud, claim, 5, actions.PowerOff(0), claim.order.sent_to_boot)
    assert host.guests() == before, "It acted on an order that was given before it started."
    deliver(cloud, claim, 5, actions.PowerOff(0), cloud.sites()["host1"].boot_id)
    assert host.guests() != before


def deliver(cloud, claim, epoch, action, boot_id):
    names = {"claim_id": claim.id, "server_id": claim.server_id, "node_id": claim.node_id, "disks_id": claim.disks_id}
    order = Order(**names, boot_id=boot_id, epoch=epoch, action=actions.pack(action))
    cloud.broker.cast("conductor1", "cell1", topics.host_topic(claim.host_id), [order])
    cloud.world.run(2)


def statements_during(cloud, action):
    statements = []

    def note(connection, cursor, statement, *_):
        statements.append(statement)

    cloud.world.after_step = lambda: None
    sa.event.listen(cloud.api_database.real.engine, "before_cursor_execute", note)
    action()
    sa.event.remove(cloud.api_database.real.engine, "before_cursor_execute", note)
    return statements


def test_an_idle_cloud_writes_nothing_for_any_host_or_server(sim, cloud):
    sim.boot(new_ports=1)
    statements = statements_during(cloud, lambda: cloud.world.run(120))
    writes = [statement.split()[:2] for statement in statements if statement.startswith(("INSERT", "UPDATE", "DELETE"))]
    assert {tuple(write) for write in writes} == {("UPDATE", "cells"), ("UPDATE", "control_services")}


def test_a_burst_of_builds_shares_its_statements(sim, cloud):
    for _ in range(90):
        sim.users.create()
    statements = statements_during(cloud, lambda: cloud.world.run(3))
    assert {server.vm_state for server in cloud.servers().values()} == {VmState.ACTIVE}
    assert len(statements) < 90 * 5
