"""A resource class that a node has only on its child providers."""

import msgspec
import pytest

from tests.scheduler.world import World, request
from wharfinger.common.protocol.messages import DryRun, Explain, Purpose

SLOT = "CUSTOM_SLOT"


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


def slots(amount):
    return {f"resources:{SLOT}": str(amount)}


def claim_slots(world, name, child_id, amount, releasing=False, **fields):
    wanted = request(extra_specs=slots(amount), **fields)
    shares = {world.node_ids[name]: request().resources, child_id: {SLOT: amount}}
    return world.claim(name, wanted, releasing=releasing, shares=shares)


def test_a_proposal_names_only_the_children_that_have_a_requested_class(world):
    world.add("plain", "tree")
    children = {world.add_child("tree", name, CUSTOM_SLOT=2) for name in ("left", "right")}
    world.add_child("tree", "other", CUSTOM_OTHER=1)
    ordinary, special = world.place(request(), request(extra_specs=slots(1)))
    assert (len(ordinary.node_ids), ordinary.child_ids) == (2, {})
    assert special.node_ids == (world.node_ids["tree"],)
    assert set(special.child_ids[world.node_ids["tree"]]) == children


def test_an_amount_is_not_split_between_children(world):
    world.add("a")
    world.add_child("a", "small", CUSTOM_SLOT=1)
    world.add_child("a", "large", CUSTOM_SLOT=2)
    refusal = world.refusal(request(extra_specs=slots(3)))
    assert refusal.details == f"a: needs 3 {SLOT} from one child provider, such as large, 2 free"
    assert not refusal.worth_waiting


def test_a_child_adds_nothing_to_a_class_that_its_node_has(world):
    world.add("a", VCPU=2)
    world.add_child("a", "more", VCPU=64)
    assert world.refusal(request(vcpus=3)).details == "a: needs 3 VCPU, 2 free"


def test_a_child_that_appears_or_fills_up_is_seen(world):
    world.add("a")
    assert world.passing(request(extra_specs=slots(1))) == set()
    child_id = world.add_child("a", "child", CUSTOM_SLOT=1)
    assert world.passing(request(extra_specs=slots(1))) == {"a"}
    claim_slots(world, "a", child_id, 1)
    assert world.passing(request(extra_specs=slots(1))) == set()


def test_a_burst_is_spread_by_the_room_on_children(world):
    world.add("big", MEMORY_MB=10**6, VCPU=1000, DISK_GB=10**4)
    world.add("small")
    for name in ("big", "small"):
        for side in ("left", "right"):
            world.add_child(name, f"{name}-{side}", CUSTOM_SLOT=1)
    assert world.first_choices(*(request(extra_specs=slots(1)) for _ in range(4))) == ["big"] * 2 + ["small"] * 2


def test_a_dry_run_counts_each_child_separately(world):
    world.add("a")
    for name in ("left", "right"):
        world.add_child("a", name, CUSTOM_SLOT=3)
    found = world.scheduler.answer(Explain(request(extra_specs=slots(2)), count=3))
    assert (list(found.ranking.values()), len(found.placed)) == ([2], 2)
    mixed = DryRun(tuple(request(extra_specs=slots(amount)) for amount in (1, 3, 2, 1)))
    assert [bool(each.node_ids) for each in world.scheduler.answer(mixed).proposals] == [True, True, True, False]


@pytest.mark.parametrize(("wanted", "fits"), [(3, True), (4, False)])
def test_a_resize_in_place_reuses_its_child_and_waits_for_its_own_release(world, wanted, fits):
    world.add("a")
    child_id = world.add_child("a", "child", CUSTOM_SLOT=3)
    server = claim_slots(world, "a", child_id, 2)
    held = {"reusable": server.resources, "source_providers": {SLOT: child_id}}
    resize = world.move("a", server, Purpose.RESIZE, extra_specs=slots(wanted), **held)
    assert bool(world.passing(resize)) == fits
    claim_slots(world, "a", child_id, 1, releasing=True, server_id=server.server_id)
    assert world.refusal(msgspec.structs.replace(resize, occupied_nodes=(world.node_ids["a"],))).worth_waiting == fits


def fast(demand="required", **more):
    return slots(1) | {"trait:CUSTOM_FAST": demand} | more


def test_only_the_traits_of_a_child_that_supplies_the_server_count(world):
    world.add("fast", "slow", "elsewhere")
    world.add("on_root", traits=("CUSTOM_FAST",))
    world.add_child("fast", "f", ("CUSTOM_FAST",), CUSTOM_SLOT=1)
    world.add_child("elsewhere", "unused", ("CUSTOM_FAST",), CUSTOM_OTHER=1)
    for name in ("slow", "elsewhere", "on_root"):
        world.add_child(name, f"plain-{name}", CUSTOM_SLOT=1)
    assert world.passing(request(extra_specs=fast())) == {"fast", "on_root"}
    assert world.passing(request(extra_specs=fast("forbidden"))) == {"slow", "elsewhere"}
    assert world.passing(request(extra_specs={"trait:CUSTOM_FAST": "required"})) == {"on_root"}


def test_room_and_traits_must_be_on_the_same_child(world):
    world.add("a")
    world.add_child("a", "plain", CUSTOM_SLOT=5)
    child_id = world.add_child("a", "f", ("CUSTOM_FAST",), CUSTOM_SLOT=2)
    found = world.scheduler.answer(Explain(request(extra_specs=fast()), count=4))
    assert (list(found.ranking.values()), len(found.placed)) == ([2], 2)
    claim_slots(world, "a", child_id, 2)
    refusal = world.refusal(request(extra_specs=fast()))
    assert refusal.reason.endswith("Of 1 host: 1 short of child providers with suitable traits.")
    assert not refusal.worth_waiting


def test_the_suppliers_of_two_classes_provide_the_required_traits_together(world):
    world.add("together", "only_apart")
    world.add_child("together", "both", ("CUSTOM_SAFE",), CUSTOM_SLOT=1, CUSTOM_OTHER=1)
    world.add_child("together", "f", ("CUSTOM_FAST",), CUSTOM_SLOT=9)
    world.add_child("only_apart", "one", ("CUSTOM_FAST",), CUSTOM_SLOT=1)
    world.add_child("only_apart", "two", ("CUSTOM_SAFE",), CUSTOM_SLOT=1)
    world.add_child("only_apart", "three", CUSTOM_OTHER=1)
    specs = fast(**{"trait:CUSTOM_SAFE": "required", "resources:CUSTOM_OTHER": "1"})
    assert world.passing(request(extra_specs=specs)) == {"together"}


@pytest.mark.parametrize(("demand", "suitable"), [("required", "f"), ("forbidden", "plain")])
def test_a_rebuild_is_checked_against_the_children_that_the_server_has(world, demand, suitable):
    world.add("a")
    children = {"plain": (), "f": ("CUSTOM_FAST",)}
    for name, traits in children.items():
        held = {"source_providers": {SLOT: world.add_child("a", name, traits, CUSTOM_SLOT=1)}}
        asked = {"extra_specs": slots(1), "properties": {"trait:CUSTOM_FAST": demand}}
        assert bool(world.passing(world.move("a", None, Purpose.REBUILD, **asked, **held))) == (name == suitable)
