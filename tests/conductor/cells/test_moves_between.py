"""Moves from host1, in cell1, to host2, in cell2, while a cell is silent, lies, or stops being a peer."""

import itertools

import pytest

from tests.conductor.operations import test_every_step as every_step
from tests.conductor.operations.test_moves import on_order, running_on
from tests.simulator.cloud import DOWN_TIME
from tests.simulator.simulation import simulation
from wharfinger.apidb.hosts.sites import Reach
from wharfinger.apidb.records.operation import Result
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers import commands
from wharfinger.common.actions import Urge
from wharfinger.common.bus import interface as topics
from wharfinger.common.model import Power
from wharfinger.common.protocol.messages import CellScope, Order, Outcome, Report
from wharfinger.scheduler.select.batch import Batch

LAYOUT = {"hosts": 2, "cells": 2, "replicas": 1}


@pytest.fixture
def layout():
    return LAYOUT


def silence(cloud, cell, on=True):
    (cloud.broker.cut.add if on else cloud.broker.cut.discard)(cell)


def test_the_claim_refuses_a_cell_that_stopped_being_a_peer_after_the_scheduler_proposed_it(sim, cloud, monkeypatch):
    cloud.set_peers(True)
    server_id, propose, proposed = sim.boot(), Batch.propose, []

    def separating(batch, request):
        proposal = propose(batch, request)
        proposed.extend(proposal.node_ids)
        cloud.set_peers(False)
        return proposal

    monkeypatch.setattr(Batch, "propose", separating)
    assert sim.users.ask(server_id, commands.LiveMigrate, cell_scope=CellScope.PEERS)
    assert sim.at_rest(server_id).host == "host1"
    assert proposed == [cloud.sites()["host2"].node_id]
    assert cloud.migrations()[-1].dest_host is None


@pytest.mark.parametrize("cell", ["cell1", "cell2"])
@pytest.mark.parametrize(("kind", "order"), [(commands.LiveMigrate, "SendLive"), (commands.Migrate, "Snapshot")])
def test_a_move_waits_for_either_cell_and_keeps_both_claims(sim, cloud, cell, kind, order):
    cloud.set_peers(is_live := kind is commands.LiveMigrate)
    server_id = sim.boot(new_ports=1, volumes=["brought"])
    on_order(cloud, order, lambda: silence(cloud, cell))
    options = {"cell_scope": CellScope.PEERS} if is_live else {"cell_scope": CellScope.ANY, "confirms": True}
    assert sim.users.ask(server_id, kind, **options)
    sim.world.run(3 * DOWN_TIME)
    assert cloud.reach(f"host{cell[-1]}") is Reach.UNKNOWN
    # The source's own report that the guest has left is proof enough to release its claim.
    assert len(cloud.claims()) == (1 if is_live and cell == "cell2" else 2)
    silence(cloud, cell, on=False)
    sim.await_settled(120)
    assert (running_on(cloud, server_id), cloud.operations()[-1].result) == (["host2"], Result.DONE)


def test_a_server_is_evacuated_from_a_silent_cell_but_does_not_migrate_from_it(sim, cloud):
    cloud.set_peers(True)
    server_id = sim.boot(volumes=["root brought"])
    silence(cloud, "cell1")
    cloud.until(lambda: cloud.reach("host1") is Reach.UNKNOWN)
    assert sim.users.ask(server_id, commands.LiveMigrate, cell_scope=CellScope.PEERS)
    sim.world.run(5)
    assert len(cloud.claims()) == 1
    assert not sim.users.ask(server_id, commands.Evacuate, cell_scope=CellScope.PEERS)
    cloud.power_off(cloud.host("host1"))
    sim.users.set_service(cloud.host("host1"), forced_down=True)
    assert sim.users.ask(server_id, commands.Evacuate, cell_scope=CellScope.PEERS)
    assert sim.at_rest(server_id).vm_state is VmState.ACTIVE
    assert running_on(cloud, server_id) == ["host2"]
    assert sorted(claim.releasing for claim in cloud.claims()) == [False, True]


def test_the_destinations_cell_is_not_believed_about_the_source(sim, cloud):
    cloud.set_peers(True)
    server_id, source = sim.boot(), cloud.host("host1")
    sim.world.loss_plan = lambda message: isinstance(message, Order) and message.action["kind"] == "SendLive"
    assert sim.users.ask(server_id, commands.LiveMigrate, cell_scope=CellScope.PEERS)

    def sending():
        (claim,) = (claim for claim in cloud.claims() if claim.host_id == source.id)
        return getattr(claim.order.pending, "urge", None) is Urge.NONE and claim

    cloud.until(sending)
    claim = sending()
    names = {"claim_id": claim.id, "server_id": server_id, "host_id": source.id}
    left = Report(**names, epoch=claim.order.epoch, serial=10**6, outcome=Outcome.DONE, power=Power.ABSENT)
    cloud.broker.cast("cell2-1", "cell2", topics.UPWARD, [left])
    sim.world.run(5)
    assert sending().report == claim.report
    assert (cloud.server(server_id).host, running_on(cloud, server_id)) == ("host1", ["host1"])
    # The same report is believed from the source's own cell.
    cloud.broker.cast("cell1-1", "cell1", topics.UPWARD, [left])
    cloud.until(lambda: cloud.server(server_id).host == "host2")


@pytest.mark.slow
@pytest.mark.parametrize("cross_cell", [False, True])
def test_recovery_leaves_its_cell_only_if_told_to(starts_simulator, cross_cell):
    config = f"[recovery]\nauto_evacuate = true\ncross_cell = {cross_cell}\n"
    with simulation(**LAYOUT | {"hosts": 3, "vcpus": 1, "control_config": config}) as sim:
        cloud = sim.cloud
        cloud.set_peers(True)
        server_id = sim.boot(volumes=["root brought"])
        sim.boot(host="host3")
        cloud.power_off(cloud.host("host1"))
        sim.world.run(6 * DOWN_TIME)
        assert running_on(cloud, server_id) == ["host2"] * cross_cell


@pytest.mark.slow
@pytest.mark.simulator
@pytest.mark.parametrize("fault", every_step.FAULTS)
@pytest.mark.parametrize("name", ["migrate", "resize"])
def test_a_move_through_an_image_keeps_the_promise_wherever_a_fault_occurs(name, fault, monkeypatch):
    options = {**every_step.OPTIONS.get(name, {}), "cell_scope": CellScope.ANY, "host": "host2"}
    monkeypatch.setitem(every_step.OPTIONS, name, options)
    with simulation(**LAYOUT) as sim:
        for point in itertools.count():
            trial = every_step.Trial(sim, name, point)
            with monkeypatch.context() as patch:
                allowed = fault(trial, patch)
                operation = trial.run()
            assert (operation and operation.result) in allowed, (point, operation)
            if not trial.struck:
                break
        sim.await_settled(150)
        assert sim.cloud.glance.private_ids
        assert (sim.cloud.claims(), sim.cloud.glance.images) == ([], {})
