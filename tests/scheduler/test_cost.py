"""What a call costs, in counts, and that the short cuts lose nothing."""

import re

import pytest
import sqlalchemy as sa

from tests.scheduler.world import World, request
from wharfinger.apidb.hosts import nodes
from wharfinger.placement.allocations import Consumer, Ledger
from wharfinger.placement.providers import load_providers
from wharfinger.scheduler.filters.capabilities import ComputeCapabilitiesFilter
from wharfinger.scheduler.filters.image_properties import ImagePropertiesFilter
from wharfinger.scheduler.select import batch

FOREIGN = {"hw_architecture": "s390x"}


@pytest.fixture
def world(tmp_path):
    world = World(tmp_path)
    world.add(*(f"host{number}" for number in range(20)))
    world.place(request())
    return world


def tables_read(world, *requests):
    with world.statements() as statements:
        world.place(*requests)
    return [re.search(r"FROM (\w+)|$", statement)[1] or statement for statement in statements]


def calls_of(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(arguments) or real(*arguments))
    return calls


def test_a_batch_on_an_unchanged_cloud_costs_two_reads(world):
    assert tables_read(world, *(request() for _ in range(50))) == ["provider_stripes", "operations"]


def test_claims_cost_two_more_however_many_they_are(world):
    wanted = [request() for _ in range(15)]
    for one, name in zip(wanted, world.first_choices(*wanted), strict=True):
        world.claim(name, one)
    assert tables_read(world, request()) == ["provider_stripes", "resource_providers", "allocations", "operations"]
    indexed = {provider.id: provider for provider in world.scheduler._cache.index.providers.values()}
    assert indexed == world.database.read(load_providers)


@pytest.mark.parametrize("when", ["before a claim", "after a claim", "with a claim"])
def test_a_change_to_a_host_is_not_hidden_by_a_claim_on_it(world, when):
    node_id, wanted = world.node_ids["host3"], request(host="host3")

    def claim(connection):
        ledger = Ledger(connection)
        assert ledger.take(Consumer(request().server_id, "p", "u"), {node_id: wanted.resources}, {})
        ledger.write()

    def fence(connection):
        nodes.update_host(connection, node_id, world.now, forced_down=True)

    orders = {
        "before a claim": [[fence], [claim]],
        "after a claim": [[claim], [fence]],
        "with a claim": [[fence, claim]],
    }
    for steps in orders[when]:
        world.database.write(lambda connection, steps=steps: [step(connection) for step in steps])
    assert "1 down" in world.refusal(wanted).reason


def test_a_claim_that_lands_between_two_reads_is_counted_once(tmp_path):
    world = World(tmp_path, "[filter_scheduler]\nweight_classes = RAMWeigher", f"sqlite:///{tmp_path}/api.sqlite")
    world.add("a", MEMORY_MB=8192)
    world.add("b", MEMORY_MB=6000)
    late = [request(memory_mb=4096)]
    assert world.first_choices(*late) == ["a"]
    world.claim("a", request(memory_mb=1))

    @sa.event.listens_for(world.database.engine, "before_cursor_execute")
    def land(connection, cursor, statement, *rest):
        if late and "FROM allocations" in statement:
            world.claim("a", late.pop())

    assert world.first_choices(request(memory_mb=4000)) == ["b"]
    assert not late
    assert world.first_choices(request()) == ["a"]


def test_rules_judge_requests_that_are_alike_once(world, monkeypatch):
    judged = calls_of(monkeypatch, batch, "rules")
    world.place(*(request(vcpus=1 + number % 2, project_id=str(number)) for number in range(30)))
    assert len(judged) == 2


def test_filters_are_asked_about_three_hosts_or_none(world, monkeypatch):
    asked = calls_of(monkeypatch, ImagePropertiesFilter, "passes")
    unconcerned = calls_of(monkeypatch, ComputeCapabilitiesFilter, "passes")
    world.place(request())
    assert (len(asked), unconcerned) == (3, [])


def test_a_refusal_asks_again_only_about_hosts_with_open_proposals(world, monkeypatch):
    asked = calls_of(monkeypatch, ImagePropertiesFilter, "passes")
    assert "20 refused by ImagePropertiesFilter" in world.refusal(request(properties=FOREIGN)).reason
    assert len(asked) == 20 + 1
