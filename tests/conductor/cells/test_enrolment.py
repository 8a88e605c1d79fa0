"""A host's joining, removal, reinstallation and move to another cell."""

import pytest

from tests.simulator.world import Violation
from wharfinger.apidb.hosts import aggregate_changes
from wharfinger.apidb.hosts.aggregates import Aggregate, load_host_aggregates
from wharfinger.apidb.records.server import VmState
from wharfinger.common.protocol.messages import HostState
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


def take_out(sim, name="host1"):
    """Its daemon is stopped and its service deleted. It starts again in a second."""
    sim.cloud.processes[name].kill("for good", back_after=1)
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
    take_out(sim).id = sim.world.new_id()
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


def test_a_host_is_refused_by_any_cell_but_the_one_that_it_is_enrolled_in(sim, cloud):
    sim.users.enrol(take_out(sim), cell="cell2")
    sim.world.after_step = lambda: None
    with pytest.raises(Violation, match="enrolled in the cell cell2"):
        sim.world.run(10)
    assert "host1" not in cloud.sites()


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


@pytest.mark.parametrize("enrolled", [True, False])
def test_the_cell_that_a_host_has_left_stops_speaking_of_it(sim, cloud, enrolled):
    if enrolled:
        sim.users.enrol(cloud.host("host1"), cell="cell2")
    host = take_out(sim)
    host.cell = "cell2"
    cloud.until(lambda: "host1" in cloud.sites())
    sim.world.run(40)
    states = []
    sim.world.loss_plan = lambda message: isinstance(message, HostState) and states.append(message)
    sim.world.run(60)
    assert (states, cloud.sites()["host1"].cell) == ([], "cell2")
    sim.boot()
    sim.await_settled(10)
