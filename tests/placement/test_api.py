"""The Placement API as a client sees it. Placement's own suite, in `tox -e full`, covers each microversion."""

import random

import pytest

from harness import provider_trees
from tests.placement.service import Placement, error_of, holding, new_id
from wharfinger.placement.api import candidates, parameters


def groups(count, resources="VGPU:1"):
    return "&".join(f"resources{number + 1}={resources}" for number in range(count)) + "&group_policy=none"


def test_candidates_over_http_are_those_of_brute_force_as_forests_come_and_go(placement):
    answered = 0
    for seed in range(8):
        rng = random.Random(seed)
        forest = provider_trees.random_forest(rng)
        provider_trees.plant(placement, forest)
        for query in (provider_trees.random_query(rng, forest) for _ in range(15)):
            if query.nested and (expected := provider_trees.reference(forest, query)) is not None:
                path, version = provider_trees.as_request(query)
                found = placement.read(path, version=version)["allocation_requests"]
                assert set(map(provider_trees.canonical, found)) == expected, (seed, path)
                answered += bool(found)
        provider_trees.clear(placement, forest)
    assert answered > 10


def test_a_candidate_can_be_claimed_as_it_is_and_the_summaries_follow(placement):
    host = placement.provider(VCPU=4)
    device = placement.provider(host, VGPU=1)
    query = "resources=VCPU:1&resources_gpu=VGPU:1"
    (candidate,) = placement.candidates(query)
    assert candidate["mappings"] == {"": [host], "_gpu": [device]}
    placement.put(f"/allocations/{new_id()}", holding({}) | candidate, expect=204)
    assert placement.candidates(query) == []
    summaries = placement.read("/allocation_candidates?resources=VCPU:1")["provider_summaries"]
    assert summaries[host]["resources"] == {"VCPU": {"capacity": 4, "used": 1}}
    assert summaries[device]["resources"] == {"VGPU": {"capacity": 1, "used": 1}}


def test_a_subtree_moves_whole_and_never_into_itself(placement):
    old, new = placement.provider(VCPU=1), placement.provider(VCPU=1)
    middle = placement.provider(old)
    leaf = placement.provider(middle, VGPU=1)
    path = f"/resource_providers/{middle}"
    assert placement.hosts_for("resources=VCPU:1,VGPU:1") == {old, leaf}
    placement.put(path, {"name": "m", "parent_provider_uuid": leaf}, expect=400)
    placement.put(path, {"name": "m", "parent_provider_uuid": new}, version="1.36", expect=400)
    placement.put(path, {"name": old, "parent_provider_uuid": new}, expect=409)
    assert placement.read(f"/resource_providers/{leaf}")["root_provider_uuid"] == old
    placement.put(path, {"name": "m", "parent_provider_uuid": new}, expect=200)
    placement.delete(f"/resource_providers/{old}", expect=204)
    assert placement.hosts_for("resources=VCPU:1,VGPU:1") == {new, leaf}


def test_a_refused_write_changes_nothing_not_even_a_generation(placement):
    host, first, second = placement.provider(VCPU=4), new_id(), new_id()
    placement.allocate(first, {host: {"VCPU": 2}})
    before = placement.read(f"/resource_providers/{host}/allocations")
    both = {first: holding({host: {"VCPU": 3}}, 1), second: holding({host: {"VCPU": 2}})}
    assert "would exceed the capacity" in placement.post("/allocations", both, expect=409).text
    assert error_of(placement.allocate(first, {}, 7, expect=409))["code"] == "placement.concurrent_update"
    assert placement.read(f"/resource_providers/{host}/allocations") == before


def test_a_full_provider_passes_from_one_consumer_to_another_in_one_request(placement):
    host, first, second = placement.provider(VCPU=4), new_id(), new_id()
    placement.allocate(first, {host: {"VCPU": 4}})
    placement.post("/allocations", {second: holding({host: {"VCPU": 4}}), first: holding({}, 1)}, expect=204)
    assert (placement.held_by(first), placement.held_by(second)) == ({}, {host: {"VCPU": 4}})


def test_an_inventory_may_shrink_below_its_use_and_then_only_sheds_load(placement):
    host, consumer = placement.provider(VCPU=8), new_id()
    placement.allocate(consumer, {host: {"VCPU": 8}})
    placement.stock(host, VCPU=2)
    assert error_of(placement.stock(host, expect=409))["code"] == "placement.inventory.inuse"
    placement.allocate(new_id(), {host: {"VCPU": 1}}, expect=409)
    placement.allocate(consumer, {host: {"VCPU": 6}}, 1)
    assert placement.usages(host) == {"VCPU": 6}


@pytest.mark.parametrize(("wanted", "status"), [(2, 204), (3, 409)])
def test_a_reshape_is_all_or_nothing(placement, wanted, status):
    host, consumer = placement.provider(VGPU=2), new_id()
    device = placement.provider(host)
    placement.allocate(consumer, {host: {"VGPU": 2}})
    shapes = {host: {}, device: {"VGPU": {"total": 2}}}
    inventories = {
        key: {"inventories": shape, "resource_provider_generation": placement.generation(key)}
        for key, shape in shapes.items()
    }
    body = {"inventories": inventories, "allocations": {consumer: holding({device: {"VGPU": wanted}}, 1)}}
    placement.post("/reshaper", body, expect=403)
    placement.post("/reshaper", body, headers={"X-Roles": "service"}, expect=status)
    holder, other = (device, host) if status == 204 else (host, device)
    assert placement.held_by(consumer) == {holder: {"VGPU": 2}}
    assert (placement.usages(holder), placement.usages(other)) == ({"VGPU": 2}, {})


def test_inventories_and_allocations_follow_a_renamed_class(placement):
    placement.put("/resource_classes/CUSTOM_OLD", expect=201)
    host, consumer = placement.provider(CUSTOM_OLD=3), new_id()
    placement.allocate(consumer, {host: {"CUSTOM_OLD": 2}})
    placement.put("/resource_classes/CUSTOM_OLD", {"name": "CUSTOM_NEW"}, version="1.6", expect=200)
    assert (placement.held_by(consumer), placement.usages(host)) == ({host: {"CUSTOM_NEW": 2}}, {"CUSTOM_NEW": 2})
    assert placement.hosts_for("resources=CUSTOM_NEW:1") == {host}
    placement.get("/resource_classes/CUSTOM_OLD", expect=404)


def test_a_reader_sees_the_usage_of_its_own_project_and_nothing_else(placement):
    host = placement.provider(VCPU=4)
    placement.allocate(new_id(), {host: {"VCPU": 3}})
    reader, role = Placement(placement.url, "user:project"), {"X-Roles": "reader"}
    usages = reader.read("/usages?project_id=project", headers=role)["usages"]
    assert usages == {"THING": {"VCPU": 3, "consumer_count": 1}}
    for path in "/usages?project_id=other", "/usages?project_id=project&project_id=other", "/resource_providers":
        reader.get(path, headers=role, expect=403)


def test_too_many_groups_are_refused(placement):
    placement.provider(VGPU=1000)
    assert len(placement.candidates(groups(parameters.MOST_GROUPS))) == 1
    error = error_of(placement.get(f"/allocation_candidates?{groups(parameters.MOST_GROUPS + 1)}", expect=400))
    assert (error["code"], "The limit is 128" in error["detail"]) == ("placement.query.too_complex", True)


def test_an_endless_answer_is_refused_with_a_limit_that_works(placement):
    host = placement.provider()
    for _ in range(16):
        placement.provider(host, VGPU=100)
    most = candidates.LARGEST_REPLY // 100
    error = error_of(placement.get(f"/allocation_candidates?{groups(100)}", expect=400))
    assert f"Set limit to {most} or less" in error["detail"]
    assert len(placement.candidates(f"{groups(100)}&limit={most}")) == most


def test_a_search_that_gets_nowhere_is_refused(placement):
    host = placement.provider()
    for _ in range(12):
        placement.provider(host, VGPU=301)
    amounts = [*range(64, 136, 2), 42]
    query = "&".join(f"resources{number + 1}=VGPU:{amount}" for number, amount in enumerate(amounts))
    error = error_of(placement.get(f"/allocation_candidates?{query}&group_policy=none", expect=400))
    assert (error["code"], "limit of work" in error["detail"]) == ("placement.query.too_complex", True)


def test_the_operator_may_limit_and_shuffle_candidates(start_placement):
    placement = start_placement("[placement]\nmax_allocation_candidates = 1\nrandomize_allocation_candidates = true\n")
    hosts = {placement.provider(VCPU=1) for _ in range(2)}
    answers = [placement.hosts_for("resources=VCPU:1&limit=5") for _ in range(40)]
    assert set(map(frozenset, answers)) == {frozenset([host]) for host in hosts}


def test_a_proxy_may_say_where_the_api_is(start_placement):
    placement = start_placement("[oslo_middleware]\nenable_proxy_headers_parsing = true\n")
    proxy = {"X-Forwarded-Proto": "https", "X-Forwarded-Host": "cloud.example", "X-Forwarded-Prefix": "/placement"}
    reply = placement.put("/traits/CUSTOM_A", headers=proxy, expect=201)
    assert reply.headers["Location"] == "https://cloud.example/placement/traits/CUSTOM_A"
    chain = proxy | {"X-Forwarded-Proto": "https, http", "X-Forwarded-Host": "cloud.example, inner:80"}
    reply = placement.put("/traits/CUSTOM_B", headers=chain, expect=201)
    assert reply.headers["Location"] == "https://cloud.example/placement/traits/CUSTOM_B"


def test_an_aggregate_without_hyphens_is_shown_and_found_as_it_was_sent(placement):
    host, aggregate = placement.provider(VCPU=1), new_id().replace("-", "")
    path = f"/resource_providers/{host}/aggregates"
    placement.put(path, [aggregate], version="1.1", expect=200)
    assert placement.read(path)["aggregates"] == [aggregate]
    for spelling in (aggregate, aggregate.upper()):
        assert set(placement.hosts_for(f"resources=VCPU:1&member_of={spelling}")) == {host}
