from collections import Counter

import pytest

from tests.scheduler.world import World, request
from wharfinger.apidb.schema import tables
from wharfinger.common.db.database import Database
from wharfinger.common.model import Inventory
from wharfinger.common.protocol.messages import Failure, Ping, Place
from wharfinger.placement import compute_nodes
from wharfinger.placement.model import Provider
from wharfinger.placement.providers import LockedProviders
from wharfinger.scheduler.manager import Scheduler


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


def test_the_three_emptiest_hosts_are_proposed_best_first(world):
    for name, memory in {"a": 1024, "b": 8192, "c": 2048, "d": 4096}.items():
        world.add(name, MEMORY_MB=memory)
    assert world.ranking(request()) == ["b", "d", "c"]


def test_a_negative_multiplier_packs_without_piling_a_burst_on_a_full_host(tmp_path):
    world = World(tmp_path, "[filter_scheduler]\nram_weight_multiplier = -10")
    world.add("small", MEMORY_MB=1024)
    world.add("large")
    assert world.first_choices(*(request() for _ in range(4))) == ["small", "small", "large", "large"]


def test_a_burst_spreads_before_any_claim_is_made(world):
    world.add("a", "b", "c", "d")
    choices = [world.ranking(request())[0] for _ in range(4)] + world.first_choices(*(request() for _ in range(8)))
    assert Counter(choices) == dict.fromkeys("abcd", 3)


def test_proposals_alone_never_cause_a_refusal(world):
    world.add("a", VCPU=1)
    assert world.first_choices(*(request() for _ in range(5))) == ["a"] * 5


@pytest.mark.parametrize("ending", ["claimed", "asked again", "expired"])
def test_a_proposal_is_counted_once_and_not_for_ever(tmp_path, ending):
    world = World(tmp_path, "[filter_scheduler]\nweight_classes = RAMWeigher")
    world.add("a", VCPU=100, MEMORY_MB=4096, DISK_GB=10_000)
    world.add("b", VCPU=100, MEMORY_MB=2560, DISK_GB=10_000)
    first = request(memory_mb=1024)
    assert world.ranking(first)[0] == "a"
    if ending == "claimed":
        world.claim("a", first)
    elif ending == "asked again":
        assert world.ranking(first)[0] == "a"
    else:
        world.now += 6
        assert world.ranking(request(memory_mb=1024))[0] == "a"
    assert world.first_choices(request(memory_mb=1024), request()) == ["a", "b"]


def test_claims_and_new_hosts_are_seen_at_once(world):
    assert world.refusal(request()).reason == "No valid host was found. There are no compute hosts."
    world.add("a", VCPU=1)
    wanted = request()
    assert world.ranking(wanted) == ["a"]
    world.claim("a", wanted)
    assert world.refusal(request()).reason == "No valid host was found. Of 1 host: 1 short of VCPU."
    world.add(*(f"new{number}" for number in range(40)))
    assert world.ranking(request()) == ["new0", "new1", "new2"]


@pytest.mark.parametrize(
    ("change", "back", "detail"),
    [
        ({"up": False}, {"up": True}, "a: down"),
        ({"forced_down": True}, {"forced_down": False}, "a: forced down"),
        ({"disabled": True}, {"disabled": False}, "a: disabled"),
        ({"in_doubt": True}, {"in_doubt": False}, "a: quarantined until an operator resolves an inconsistency"),
        ({"problem": "No disk."}, {"problem": None}, "a: impaired: No disk."),
        ({"removed": True}, {"removed": False}, "a: no longer reported by the hypervisor"),
    ],
)
def test_a_host_out_of_service_is_never_proposed_even_with_no_filters(tmp_path, change, back, detail):
    world = World(tmp_path, "[filter_scheduler]\nenabled_filters =")
    world.add("a")
    assert world.ranking(request()) == ["a"]
    world.update("a", **change)
    refusal = world.refusal(request(host="a", forced=True))
    assert (refusal.details, refusal.worth_waiting) == (detail, False)
    world.update("a", **back)
    assert world.ranking(request()) == ["a"]


def test_absent_and_removed_nodes_and_other_providers_are_not_proposed(world):
    world.add("absent", "removed", "kept")
    assert len(world.ranking(request())) == 3

    def work(connection):
        connection.execute(tables.nodes.update().where(tables.nodes.c.name == "absent").values(present=False))
        compute_nodes.touch(connection, [world.node_ids["absent"]])
        connection.execute(tables.nodes.delete().where(tables.nodes.c.name == "removed"))
        compute_nodes.remove(connection, [world.node_ids["removed"]])
        roomy = dict.fromkeys(["VCPU", "MEMORY_MB", "DISK_GB"], Inventory(total=10**6))
        providers = LockedProviders(connection)
        providers.lock(["x"])
        providers.create(Provider(id="x", name="x", root_id="x", inventories=roomy))

    world.database.write(work)
    assert world.ranking(request()) == ["kept"]
    assert "Of 2 hosts:" in world.refusal(request(vcpus=9)).reason


def test_a_silent_cell_is_passed_over_and_waited_for_only_if_it_could_help(world):
    world.add("small", cell="cell1", VCPU=1)
    world.add("large", cell="cell2")
    world.now += 61
    world.pulse("cell1")
    assert world.ranking(request()) == ["small"]
    assert world.refusal(request(vcpus=2)).worth_waiting
    assert not world.refusal(request(vcpus=9)).worth_waiting
    assert not world.refusal(request(vcpus=2, properties={"hw_architecture": "s390x"})).worth_waiting
    world.pulse("cell2")
    assert world.ranking(request(vcpus=2)) == ["large"]


def test_a_pending_release_is_waited_for_only_on_a_live_host_that_has_not_failed(world):
    world.add("a", VCPU=1)
    nodes = (world.node_ids["a"],)
    again = {"server_id": world.claim("a", request(), releasing=True).server_id, "occupied_nodes": nodes}
    assert world.refusal(request(**again)).worth_waiting
    assert not world.refusal(request(**again, failed_nodes=nodes)).worth_waiting
    world.update("a", up=False)
    assert not world.refusal(request(**again)).worth_waiting


def test_the_requested_host_node_and_zone_are_obeyed(world):
    world.add("a", "b")
    assert world.ranking(request(host="b")) == ["b"]
    assert world.ranking(request(node="a", availability_zone="nova")) == ["a"]
    assert world.ranking(request(failed_nodes=(world.node_ids["a"], "long gone"))) == ["b"]
    assert "2 not the requested host" in world.refusal(request(host="c")).reason
    assert "2 outside the requested availability zone" in world.refusal(request(availability_zone="moon")).reason


def test_flavors_ask_for_traits_and_custom_classes(world):
    world.add("plain")
    world.add("fast", traits=("CUSTOM_FAST",), CUSTOM_GPU=1)
    assert world.ranking(request(extra_specs={"trait:CUSTOM_FAST": "required"})) == ["fast"]
    assert world.ranking(request(extra_specs={"trait:CUSTOM_FAST": "forbidden"})) == ["plain"]
    assert world.ranking(request(properties={"trait:CUSTOM_FAST": "required"})) == ["fast"]
    assert world.ranking(request(extra_specs={"resources:CUSTOM_GPU": "1"})) == ["fast"]
    assert world.refusal(request(extra_specs={"resources:CUSTOM_GPU": "2"})).details.splitlines() == [
        "fast: needs 2 CUSTOM_GPU, 1 free",
        "plain: needs 2 CUSTOM_GPU, has none",
    ]


def test_one_valid_host_is_found_at_the_bottom_of_the_ranking(world):
    world.add(*(f"x{number}" for number in range(100)))
    world.add("arm", architecture="aarch64", VCPU=1)
    assert world.ranking(request(properties={"hw_architecture": "ARM64", "img_hv_type": "kvm"})) == ["arm"]
    assert "101 refused by ImagePropertiesFilter" in world.refusal(request(properties={"img_hv_type": "lxc"})).reason


def test_a_refusal_counts_for_the_owner_and_names_hosts_only_for_operators(world):
    world.add("host1", "host2", MEMORY_MB=1024)
    world.add("host3", MEMORY_MB=2048)
    world.add("host4", VCPU=Inventory(total=8, max_unit=1))
    world.update("host1", disabled=True)
    refusal = world.refusal(request(vcpus=2, memory_mb=4096))
    assert refusal.reason == "No valid host was found. Of 4 hosts: 1 disabled; 1 short of VCPU; 2 short of MEMORY_MB."
    assert refusal.details.splitlines() == [
        "host3: needs 4096 MEMORY_MB, 2048 free",
        "host2: needs 4096 MEMORY_MB, 1024 free",
        "host4: needs 2 VCPU, gives 1 to 1 in steps of 1",
        "host1: disabled",
    ]


def test_zones_follow_their_hosts_and_do_not_bind_a_forced_request(tmp_path):
    world = World(tmp_path, "[DEFAULT]\ndefault_availability_zone = home")
    world.add("a", "b")
    assert world.passing(request(availability_zone="home")) == {"a", "b"}
    world.update("b", zone="east")
    assert world.passing(request(availability_zone="home")) == {"a"}
    assert world.passing(request(availability_zone="east")) == {"b"}
    assert world.passing(request()) == {"a", "b"}
    assert world.passing(request(availability_zone="east", host="a")) == set()
    assert world.passing(request(availability_zone="east", host="a", forced=True)) == {"a"}


def test_a_database_outage_is_a_failure_and_not_a_refusal(world, tmp_path):
    scheduler = Scheduler(world.conf, Database(f"sqlite:///{tmp_path}/missing/api.db"), lambda: 0)
    assert isinstance(scheduler.answer(Place((request(),))), Failure)
    assert scheduler.answer(Ping()) == Ping()
