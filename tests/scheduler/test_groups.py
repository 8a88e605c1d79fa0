from collections import Counter

import pytest

from tests.scheduler.world import World, new_id, request
from wharfinger.common.protocol.messages import Purpose


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


def members(group_id, count, **fields):
    return [request(group_id=group_id, **fields) for _ in range(count)]


@pytest.mark.parametrize("together", [True, False])
def test_anti_affine_members_get_a_seat_each_and_the_rest_wait_for_the_claims(world, together):
    world.add("a", MEMORY_MB=10**6)
    world.add("b")
    wanted = members(world.group("anti-affinity", max_per_host=2), 5)
    *placed, extra = world.place(*wanted) if together else [world.place(one)[0] for one in wanted]
    choices = [world.names[proposal.node_ids[0]] for proposal in placed]
    assert Counter(choices) == {"a": 2, "b": 2}
    assert (extra.node_ids, extra.worth_waiting) == ((), True)
    for name, member in zip(choices, wanted, strict=False):
        world.claim(name, member)
    refusal = world.refusal(wanted[-1])
    assert refusal.reason.endswith("Of 2 hosts: 2 refused by ServerGroupAntiAffinityFilter.")
    assert not refusal.worth_waiting


def test_a_proposal_that_is_never_claimed_gives_up_its_seat(world):
    world.add("a")
    lost, second = members(world.group("anti-affinity"), 2)
    assert world.ranking(lost) == ["a"]
    assert world.refusal(second).worth_waiting
    world.forget_proposals()
    assert world.ranking(second) == ["a"]


def test_affine_members_share_the_host_that_holds_most_of_them(world):
    world.add("roomy", VCPU=2, MEMORY_MB=10**6, DISK_GB=10**4)
    world.add("fitting", VCPU=3)
    wanted = members(world.group("affinity"), 4)
    assert world.first_choices(*wanted) == ["fitting"] * 4
    for member in wanted[:3]:
        world.claim("fitting", member)
    refusal = world.refusal(wanted[3])
    assert refusal.reason.endswith("1 short of VCPU; 1 refused by ServerGroupAffinityFilter.")
    assert not refusal.worth_waiting


def test_affine_members_follow_the_claim_and_not_the_proposal(world):
    world.add("a", "b")
    first, second = members(world.group("affinity"), 2)
    assert world.ranking(first) == ["a", "b"]
    world.update("a", disabled=True)
    assert world.refusal(second).worth_waiting
    world.claim("b", first)
    assert world.ranking(second) == ["b"]


@pytest.mark.parametrize(("policy", "allowed"), [("affinity", "a"), ("anti-affinity", "b")])
def test_hard_policies_bind_with_no_filters_enabled_and_bind_a_forced_request(tmp_path, policy, allowed):
    world = World(tmp_path, "[filter_scheduler]\nenabled_filters =")
    world.add("a", "b")
    group_id = world.group(policy)
    world.claim("a", request(group_id=group_id))
    assert world.passing(request(group_id=group_id)) == {allowed}
    assert [name for name in "ab" if world.passing(request(group_id=group_id, host=name, forced=True))] == [allowed]


def test_a_deleted_group_and_a_guest_that_awaits_release_constrain_nothing(world):
    world.add("a")
    group_id = world.group("anti-affinity")
    world.claim("a", request(group_id=group_id), releasing=True)
    assert world.passing(request(group_id=group_id)) == {"a"}
    assert world.first_choices(*members(new_id(), 2)) == ["a", "a"]


@pytest.mark.parametrize("policy", ["affinity", "anti-affinity"])
def test_a_member_in_mid_move_counts_on_both_ends_and_is_not_waited_for(world, policy):
    world.add("a", "b")
    mover, newcomer = members(world.group(policy), 2)
    world.claim("a", mover)
    world.claim("b", mover)
    assert not world.refusal(newcomer).worth_waiting


def test_a_final_refusal_names_the_group_and_not_the_silence_of_a_cell(world):
    world.add("a")
    first, second = members(world.group("anti-affinity"), 2)
    world.claim("a", first)
    world.now += 61
    refusal = world.refusal(second)
    assert refusal.reason.endswith("Of 1 host: 1 refused by ServerGroupAntiAffinityFilter.")
    assert not refusal.worth_waiting


def test_two_anti_affine_movers_are_not_sent_to_one_host(world):
    world.add("a", "b", "c")
    one, two = members(world.group("anti-affinity"), 2)
    first, second = world.place(world.move("a", world.claim("a", one)), world.move("b", world.claim("b", two)))
    assert first.node_ids == (world.node_ids["c"],)
    assert (second.node_ids, second.worth_waiting) == ((), True)
    world.claim("c", one)
    assert not world.refusal(world.move("b", two)).worth_waiting


def test_only_an_evacuation_leaves_affine_members_behind_and_the_rest_follow_it(world):
    world.add("a", "b", "c")
    residents = [world.claim("a", member) for member in members(world.group("affinity"), 3)]
    assert not world.refusal(world.move("a", residents[0])).worth_waiting
    world.update("a", up=False)
    assert world.first_choices(*(world.move("a", one, Purpose.EVACUATION) for one in residents)) == ["b"] * 3


def test_a_lone_affine_member_may_move(world):
    world.add("a", "b")
    assert world.ranking(world.move("a", world.claim("a", request(group_id=world.group("affinity"))))) == ["b"]


def test_soft_affinity_gathers_members_until_the_host_is_full(world):
    world.add("a", "b", VCPU=3)
    assert world.first_choices(*members(world.group("soft-affinity"), 5)) == ["a", "a", "a", "b", "b"]


def test_soft_anti_affinity_spreads_members_over_unequal_hosts_and_then_shares_them(world):
    world.add("large", VCPU=100, MEMORY_MB=10**6, DISK_GB=10**4)
    world.add("b", "c")
    choices = world.first_choices(*members(world.group("soft-anti-affinity"), 6))
    assert sorted(choices[:3]) == sorted(choices[3:]) == ["b", "c", "large"]


def test_the_one_host_that_a_group_allows_is_found_among_more_than_a_thousand(world):
    world.add(*(f"x{number}" for number in range(1100)))
    world.add("last", VCPU=2)
    first, second = members(world.group("affinity"), 2)
    world.claim("last", first)
    assert world.ranking(second) == ["last"]
    assert world.ranking(request(extra_specs={"capabilities:host": "last"})) == ["last"]
