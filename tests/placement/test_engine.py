"""The candidate engine, on an index alone."""

import itertools
import random

import msgspec
import pytest

from harness import provider_trees
from wharfinger.common.model import Inventory
from wharfinger.placement import tree_search
from wharfinger.placement.candidates import candidates
from wharfinger.placement.feed import Changes
from wharfinger.placement.index import Index
from wharfinger.placement.model import Provider
from wharfinger.placement.query import Group, Query, Wanted

ANCHOR = Group(traits=Wanted((frozenset(["HW_NUMA_ROOT"]),)))


def indexed(forest):
    index = Index()
    index.apply(Changes({}, forest, frozenset()))
    return index


def hosts(count, cells, devices, total=1):
    """Each host has NUMA cells, and each cell equal devices."""
    forest = []
    for host in map(str, range(count)):
        forest.append(Provider(id=host, name=host, root_id=host, inventories={"VCPU": Inventory(total=64)}))
        for cell in (f"{host}/{number}" for number in range(cells)):
            forest.append(Provider(id=cell, name=cell, parent_id=host, root_id=host, traits=("HW_NUMA_ROOT",)))
            for key in (f"{cell}/{number}" for number in range(devices)):
                inventories = {"VGPU": Inventory(total=total)}
                forest.append(Provider(id=key, name=key, parent_id=cell, root_id=host, inventories=inventories))
    return indexed(forest)


def asking(*amounts, in_one_cell=False, **settings):
    groups = {str(number + 1): Group(resources={"VGPU": amount}) for number, amount in enumerate(amounts)}
    if in_one_cell:
        groups["_cell"] = ANCHOR
        settings["same_subtrees"] = (frozenset(groups),)
    return Query(groups={"": Group(resources={"VCPU": 1}), **groups}, **settings)


@pytest.fixture
def little_waste(monkeypatch):
    """A hundredth of the usual allowance for dead ends, so that passing shows pruning and needs no clock."""
    monkeypatch.setattr(tree_search, "WASTED_STEPS", tree_search.WASTED_STEPS // 100)


@pytest.mark.parametrize("first", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(200, 4000, 200))])
def test_the_engine_finds_what_brute_force_finds_and_nothing_twice(first):
    answered = 0
    for seed in range(first, first + 200):
        rng = random.Random(seed)
        forest = provider_trees.random_forest(rng)
        index = indexed(forest)
        for _ in range(10):
            query = provider_trees.random_query(rng, forest)
            if (expected := provider_trees.reference(forest, query)) is None:
                continue
            found = [provider_trees.canonical(one) for one in msgspec.to_builtins(list(candidates(index, query)))]
            assert (len(found), set(found)) == (len(expected), expected), (
                f"seed {seed}: {provider_trees.as_request(query)}"
            )
            answered += bool(found)
    assert 500 < answered < 1500


@pytest.mark.parametrize(
    ("shape", "query"),
    [
        pytest.param((200, 1, 16), asking(*[1] * 17), id="a device short"),
        pytest.param((200, 1, 16, 4), asking(*[1] * 17, isolate=True), id="a device short of isolation"),
        pytest.param((200, 2, 8), asking(*[1] * 9, in_one_cell=True), id="enough, but in two cells"),
        pytest.param((200, 1, 8, 10), asking(*[7] * 7, 4, 4, 4), id="enough, but in pieces"),
    ],
)
def test_wide_trees_that_cannot_meet_a_query_say_so_with_little_work(little_waste, shape, query):
    assert list(candidates(hosts(*shape), query)) == []


@pytest.mark.parametrize(
    "query", [asking(*[1] * 16), asking(*[1] * 8, isolate=True), asking(*[1] * 6, in_one_cell=True)]
)
def test_the_first_of_billions_of_candidates_come_with_little_work(little_waste, query):
    found = msgspec.to_builtins(list(itertools.islice(candidates(hosts(1, 4, 8), query), 1000)))
    assert len(set(map(provider_trees.canonical, found))) == 1000


@pytest.mark.parametrize(
    "query", [asking(*[1] * 9, in_one_cell=True, isolate=True), asking(*[2] * 17, in_one_cell=True)]
)
def test_hosts_that_are_all_unlike_cannot_meet_a_query_with_little_work(little_waste, query):
    rng = random.Random(1)
    forest = hosts(200, 2, 8, 4).providers.values()
    used = [msgspec.structs.replace(one, used={"VGPU": rng.randrange(3)}) for one in forest]
    assert list(candidates(indexed(used), query)) == []


def test_small_groups_do_not_crowd_out_large_ones(little_waste):
    assert next(candidates(hosts(1, 1, 16, 4), asking(*[1] * 16, *[3] * 16)))


def provider(key, parent=None, *classes, traits=()):
    inventories = dict.fromkeys(classes, Inventory(total=1))
    return Provider(id=key, name=key, parent_id=parent, root_id=key[0], inventories=inventories, traits=traits)


def test_a_host_is_not_ruled_out_by_one_with_the_same_parts_in_other_places():
    forest = []
    for host, cell_of_disk in ("a", "a2"), ("b", "b1"):
        cells = [provider(host + number, host, traits=("HW_NUMA_ROOT",)) for number in "12"]
        forest += [provider(host), *cells, provider(f"{host}-gpu", f"{host}1", "VGPU")]
        forest.append(provider(f"{host}-disk", cell_of_disk, "DISK_GB"))
    groups = {"1": Group(resources={"VGPU": 1}), "2": Group(resources={"DISK_GB": 1}), "3": ANCHOR}
    (found,) = candidates(indexed(forest), Query(groups=groups, same_subtrees=(frozenset(groups),)))
    assert found.mappings == {"1": ["b-gpu"], "2": ["b-disk"], "3": ["b1"]}


def test_a_provider_is_not_ruled_out_by_a_twin_that_lacks_its_trait():
    twins = provider("a1", "a", "VCPU"), provider("a2", "a", "VCPU", traits=("HW_NUMA_ROOT",))
    query = Query(groups={"": Group(resources={"VCPU": 1, "DISK_GB": 1}, traits=ANCHOR.traits)})
    (found,) = candidates(indexed([provider("a", None, "DISK_GB"), *twins]), query)
    assert found.allocations.keys() == {"a", "a2"}


def test_a_limit_leaves_a_choice_of_hosts():
    found = itertools.islice(candidates(hosts(5, 1, 8), asking(1, 1, 1)), 5)
    assert sorted(one.mappings[""][0] for one in found) == ["0", "1", "2", "3", "4"]


def test_a_hopeless_packing_problem_is_given_up():
    # Every amount is even and every device odd, so each device wastes a unit, which no sum of capacities shows.
    with pytest.raises(tree_search.TooHard):
        next(candidates(hosts(1, 1, 12, 301), asking(*range(64, 136, 2), 42)))
