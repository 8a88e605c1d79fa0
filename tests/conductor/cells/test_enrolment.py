"""A host's joining, removal, reinstallation and move to another cell."""

import pytest

from tests.simulator.world import Violation
from wharfinger.apidb.hosts import aggregate_changes, enrolments
from wharfinger.apidb.hosts.aggregates import Aggregate, load_host_aggregates
from wharfinger.apidb.records.server import VmState
from wharfinger.common.model import HostDescription
from wharfinger.common.protocol.messages import HostState
from wharfinger.common.protocol.signing import Signer
from wharfinger.conductor.cells import host_sync
from wharfinger.placement.providers import load_providers


def add_aggregate(sim, name, *hosts, **metadata):
    def work(db):
        made = aggregate_changes.add_aggregate(
            db, Aggregate(uuid=sim.world.new_id(), name=name, metadata=metadata, created_at=0)
        )
        for host in hosts:
            aggregate_changes.AggregateEditor(db, made.id, "nova", sim.world.now).add_host(host)
        return made

    return sim.cloud.write(work)


def aggregates_of(sim, name):
    site = sim.cloud.sites()[name]
    its = sim.cloud.read(lambda db: load_host_aggregates(db, [site.host_id])).get(site.host_id, ())
    provider = sim.cloud.read(lambda db: load_providers(db, [site.node_id]))[site.node_id]
    assert set(provider.aggregates) == {aggregate.uuid for aggregate in its}
    return sorted(aggregate.name for aggregate in its)


def take_out(sim, name="host1", seconds=1):
    """Its daemon is stopped and its service deleted. It starts again after that time."""
    sim.cloud.processes[name].kill("for good", back_after=seconds)
    sim.users.remove(host := sim.cloud.host(name))
    assert name not in sim.cloud.sites()
    return host


def first_seen(sim, name="host1"):
    """The host as the transaction that admits it leaves it."""
    seen = []
    sim.world.after_step = lambda: seen.extend(filter(None, [sim.cloud.sites().get(name)]))
    sim.cloud.until(lambda: seen)
    sim.world.after_step = sim.invariants.check
    return seen[0]


def test_an_enrolled_host_is_in_its_zone_before_it_can_take_a_server(sim, cloud):
    add_aggregate(sim, "east", availability_zone="east"), add_aggregate(sim, "ssd")
    sim.users.enrol(take_out(sim), aggregates=["east", "ssd"])
    site = first_seen(sim)
    assert (site.zone, site.enabled, aggregates_of(sim, "host1")) == ("east", True, ["east", "ssd"])
    assert cloud.server(sim.boot()).zone == "east"


def test_a_reinstalled_host_returns_to_the_aggregates_that_it_had_last(sim, cloud):
    add_aggregate(sim, "ssd")
    sim.users.enrol(cloud.host("host1"), aggregates=["ssd"])
    add_aggregate(sim, "gold", "host1", filter_tenant_id="another")
    host = take_out(sim)
    host.id = host.signer.host_id = sim.world.new_id()
    cloud.enrol(host)
    assert first_seen(sim).host_id == cloud.host("host1").id
    assert aggregates_of(sim, "host1") == ["gold", "ssd"]
    assert sim.at_rest(sim.users.create(host="host1")).vm_state is VmState.ERROR


@pytest.mark.parametrize("layout", [{"hosts": 1, "cells": 1, "enable_new_services": False}])
def test_a_new_host_can_wait_for_the_operator(sim, cloud):
    site = cloud.sites()["host1"]
    provider = cloud.read(lambda db: load_providers(db, [site.node_id]))[site.node_id]
    assert ("enable_new_services" in site.disabled_reason, "COMPUTE_STATUS_DISABLED" in provider.traits) == (True, True)
    assert "1 disabled" in sim.at_rest(sim.users.create()).fault.message
    sim.users.set_service(cloud.host("host1"), disabled=False)
    cloud.processes["host1"].kill("by a signal", back_after=1)
    sim.world.run(5)
    sim.boot()


@pytest.mark.parametrize("change", [{"cell": "cell2"}, {"public_key": None}, {"public_key": "0" * 64}])
def test_a_host_is_not_heard_without_its_key_or_by_another_cell(sim, cloud, change):
    cloud.enrol(take_out(sim, seconds=5), **change)
    sim.world.run(30)
    assert "host1" not in cloud.sites()
    cloud.enrol(cloud.host("host1"))
    cloud.until(lambda: "host1" in cloud.sites(), 5)


@pytest.mark.parametrize(
    ("change", "reason"),
    [({"cell": "cell2"}, "enrolled in the cell cell2"), ({"public_key": None}, "not enrolled"), ({}, "enrolled as")],
)
def test_a_cell_cannot_admit_a_host_against_its_enrolment(sim, cloud, change, reason):
    cloud.enrol(host := take_out(sim), **change)
    description = HostDescription(name="host1" if change else "another", nodes=())
    state = HostState(host_id=host.id, revision=1, up=True, description=description)
    with pytest.raises(host_sync.HostRefused, match=reason):
        cloud.write(lambda db: host_sync.record_hosts(db, [("cell1", state)], 0))


def test_a_host_counts_as_connected_only_once_it_has_used_its_current_key(sim, cloud):
    host = cloud.host("host1")

    def is_connected():
        return cloud.read(lambda db: enrolments.connected(db, [host.id])) == {host.id}

    assert is_connected()
    cloud.broker.signers["host1"], host.signer = host.signer, Signer(host.id, "1" * 64)
    cloud.enrol(host)
    sim.world.run(30)
    assert (is_connected(), cloud.sites()["host1"].up) == (False, False)
    cloud.broker.signers["host1"] = host.signer
    cloud.processes["host1"].kill("to use its new key", back_after=1)
    cloud.until(is_connected, 10)
    cloud.write(lambda db: enrolments.revoke(db, "host1"))
    assert not is_connected()


def test_a_host_that_has_its_credentials_but_not_its_state_is_refused(sim, cloud):
    cloud.processes["host1"].life.actor._installation_id = "another"
    sim.world.after_step = lambda: None
    with pytest.raises(Violation, match="restore its state_path"):
        sim.world.run(10)


def test_a_cell_that_starts_while_no_conductor_answers_takes_no_host_down(sim, cloud):
    cloud.broker.cut |= (conductors := {name for name in cloud.processes if name.startswith("conductor")})
    for name in cloud.processes:
        if name.startswith("cell"):
            cloud.processes[name].kill("and forgets the keys", back_after=1)
    sim.world.run(60)
    cloud.broker.cut -= conductors
    fallen = []
    sim.world.loss_plan = lambda message: isinstance(message, HostState) and not message.up and fallen.append(message)
    sim.world.run(30)
    sim.boot()
    assert not fallen


def test_a_host_whose_aggregates_have_come_to_disagree_is_refused(sim, cloud):
    add_aggregate(sim, "east", availability_zone="east")
    other = add_aggregate(sim, "other")
    sim.users.enrol(take_out(sim), aggregates=["east", "other"])
    cloud.write(
        lambda db: aggregate_changes.AggregateEditor(db, other.id, "nova", 0).change_metadata(
            {"availability_zone": "west"}
        )
    )
    sim.world.after_step = lambda: None
    with pytest.raises(Violation, match="more than one availability zone"):
        sim.world.run(10)


def test_the_cell_that_a_host_has_left_stops_speaking_of_it(sim, cloud):
    host = take_out(sim)
    host.cell = "cell2"
    cloud.enrol(host)
    cloud.until(lambda: "host1" in cloud.sites())
    sim.world.run(40)
    states = []
    sim.world.loss_plan = lambda message: isinstance(message, HostState) and states.append(message)
    sim.world.run(60)
    assert (states, cloud.sites()["host1"].cell) == ([], "cell2")
    sim.boot()
    sim.await_settled(10)


def test_a_change_that_began_before_a_revocation_is_refused(cloud):
    seen = cloud.read(lambda db: enrolments.find(db, "host1"))
    cloud.write(lambda db: enrolments.require_unchanged(db, seen))
    cloud.write(lambda db: enrolments.revoke(db, "host1"))
    with pytest.raises(aggregate_changes.Refused, match="changed meanwhile"):
        cloud.write(lambda db: enrolments.require_unchanged(db, seen))
