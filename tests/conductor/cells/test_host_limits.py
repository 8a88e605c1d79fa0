"""A host that describes itself, or answers an order, with values that cannot be stored or computed with."""

import functools

import pytest
from msgspec.structs import replace

from wharfinger.apidb.hosts.inconsistencies import load_inconsistencies
from wharfinger.apidb.records.server import VmState
from wharfinger.common.bus import interface as topics
from wharfinger.common.model import LARGEST_AMOUNT, HostDescription, Inventory, Node, Offer, Power
from wharfinger.common.protocol import host_limits
from wharfinger.common.protocol.messages import HostSnapshot, HostState, Outcome, Report
from wharfinger.placement.providers import load_providers
from wharfinger.scheduler.filters.specs import matches

ID = "11111111-1111-4111-8111-111111111111"
NODE = Node(id=ID, name="node", hypervisor_type="fake", inventory={"VCPU": Inventory(total=1)})
OVERFLOWING = {"inventory": {"VCPU": Inventory(total=LARGEST_AMOUNT, allocation_ratio=1e308)}}


def nested(levels):
    return functools.reduce(lambda inner, _: {"a": inner}, range(levels), 1)


def snapshot_of(node, host_id=ID, digest=None, **fields):
    description = HostDescription(name="host2", nodes=(node,), **fields)
    return HostSnapshot(host_id=host_id, description=description, reports=(), description_digest=digest)


def describe_host2(cloud, node, **fields):
    """Its daemon is stopped, so that nothing corrects the description."""
    cloud.processes["host2"].kill("for long", back_after=100)
    cloud.broker.cast("host2", "cell2", topics.REPORTS, [snapshot_of(node, cloud.host("host2").id, **fields)])
    cloud.world.run(1)


@pytest.mark.parametrize(
    ("largest", "excessive", "word"),
    [
        ({"architecture": "x" * 200}, {"architecture": "x" * 201}, "architecture"),
        ({"traits": ("A",) * 1000}, {"traits": ("A",) * 1001}, "traits"),
        ({"inventory": {"VCPU": Inventory(total=1, allocation_ratio=3.4e38)}}, OVERFLOWING, "ratio"),
        ({}, {"inventory": {"VCPU": Inventory(total=1, allocation_ratio=-1.0)}}, "ratio"),
        ({"cpu_info": nested(16)}, {"cpu_info": nested(17)}, "cpu_info"),
        ({"connector": {"a": "x" * 65_000}}, {"connector": {"a": "x" * 66_000}}, "connector"),
    ],
)
def test_a_node_beyond_a_limit_is_left_out_and_the_host_says_why(largest, excessive, word):
    allowed = snapshot_of(replace(NODE, **largest), digest=2**32 - 1)
    assert host_limits.limited(allowed) == allowed
    description = host_limits.limited(snapshot_of(replace(NODE, **excessive))).description
    assert (description.nodes, word in description.problem) == ((), True)


def test_a_long_error_is_cut_and_a_huge_offer_fails_its_step():
    report = Report(host_id=ID, claim_id=ID, server_id=ID, serial=1, epoch=1, outcome=Outcome.DONE, power=Power.ABSENT)
    assert host_limits.limited(replace(report, error="x" * 20_000)) == replace(report, error="x" * 16_384)
    failed = host_limits.limited(replace(report, offer=Offer({"a": "x" * 300_000})))
    assert (failed.outcome, failed.offer) == (Outcome.FAILED, Offer())


@pytest.mark.parametrize("sender", ["host", "cell"])
def test_a_capacity_that_overflows_stops_no_scheduling(sim, cloud, sender):
    node = replace(NODE, **OVERFLOWING)
    if sender == "host":
        describe_host2(cloud, node)
    else:
        description = snapshot_of(node).description
        state = HostState(host_id=cloud.host("host2").id, revision=2**50, up=True, description=description)
        cloud.broker.cast("cell2-1", "cell2", topics.UPWARD, [state])
        sim.world.run(1)
    server = sim.at_rest(sim.users.create(), 5)
    assert (server.vm_state, server.host) == (VmState.ACTIVE, "host1")
    assert "allocation ratio" in cloud.sites()["host2"].problem


def test_a_digest_and_names_that_fit_no_column_fail_no_transaction(cloud):
    describe_host2(cloud, NODE, digest=2**64 - 1, unknown_guests=("x" * 300, "a", "a "))
    found = cloud.read(lambda db: load_inconsistencies(db, "host_id", [cloud.host("host2").id]))
    assert sorted(item.server_id for item in found) == ["a", "x" * 200]


def test_the_guests_that_a_host_invents_one_by_one_are_not_kept(cloud, monkeypatch):
    def stored():
        return cloud.cell_databases["cell2"].connection.execute("SELECT count(*) FROM guests").fetchone()[0]

    monkeypatch.setattr(host_limits, "MAX_GUESTS", 3)
    cloud.processes["host2"].kill("for long", back_after=100)
    fields = {"host_id": cloud.host("host2").id, "server_id": ID, "serial": 1, "epoch": 1, "power": Power.RUNNING}
    reports = [Report(claim_id=cloud.world.new_id(), outcome=Outcome.DONE, **fields) for _ in range(4)]
    cloud.broker.cast("host2", "cell2", topics.REPORTS, reports)
    cloud.until(lambda: stored() == 4, 2)
    cloud.until(lambda: stored() == 0, 20)


def test_a_node_cannot_offer_its_inventory_to_other_nodes(cloud):
    node = replace(NODE, id=cloud.sites()["host2"].node_id, name="host2")
    describe_host2(cloud, replace(node, traits=("CUSTOM_GOLD", "MISC_SHARES_VIA_AGGREGATE")))
    assert cloud.read(load_providers)[node.id].traits == ("CUSTOM_GOLD",)


@pytest.mark.parametrize(
    ("fact", "spec"),
    [("-" * 9000 + "1", "<all-in> aes"), ("1" + "+1" * 9000, "<all-in> aes"), ("9" * 400, "<range-in> [ 1 2 ]")],
    ids=["too deep to parse", "too deep to build", "too large"],
)
def test_a_capability_that_cannot_be_parsed_only_rules_out_its_host(fact, spec):
    assert not matches(fact, spec)
