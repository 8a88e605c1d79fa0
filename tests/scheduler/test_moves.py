import functools

import pytest

from tests.scheduler.world import World, request
from wharfinger.common.abilities import ALL, Ability
from wharfinger.common.protocol.messages import Purpose


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


def test_a_move_leaves_its_host_but_not_its_cell(world):
    world.add("source", "near")
    world.add("far", cell="cell2", MEMORY_MB=10**6)
    assert world.passing(world.move("source")) == {"near"}
    refusal = world.refusal(world.move("source", vcpus=9))
    assert refusal.reason.endswith("1 in another cell; 1 the server's own host; 1 short of VCPU.")
    assert not refusal.worth_waiting


@pytest.mark.parametrize(
    ("purpose", "ability", "words"),
    [
        (Purpose.RESIZE, Ability.MIGRATE, "resize or migrate a server"),
        (Purpose.MIGRATION, Ability.MIGRATE, "resize or migrate a server"),
        (Purpose.LIVE_MIGRATION, Ability.LIVE_MIGRATE, "migrate a server live"),
        (Purpose.EVACUATION, Ability.EVACUATE, "evacuate a server"),
    ],
)
def test_a_destination_needs_the_ability_and_the_same_kind_of_hypervisor(world, purpose, ability, words):
    world.add("source")
    world.add("unable", driver=("QEMU", ALL - {ability}))
    world.add("foreign", driver=("hyperv", ALL))
    move = functools.partial(world.move, "source", purpose=purpose, source_hypervisor_type="QEMU")
    refusal = world.refusal(move())
    assert f"1 of another kind of hypervisor; 1 unable to {words}" in refusal.reason
    assert not refusal.worth_waiting
    for name in ("unable", "foreign"):
        assert world.passing(move(host=name, forced=True)) == set()
    assert world.passing(request()) == {"source", "unable", "foreign"}
    world.add("able", driver=("QEMU", {ability}))
    assert world.passing(move()) == {"able"}


def test_a_resize_in_place_needs_only_the_difference(world):
    world.add("a", VCPU=4)
    server = world.claim("a", request(vcpus=3))
    assert world.passing(world.move("a", server, Purpose.RESIZE, vcpus=4, reusable=server.resources)) == {"a"}
    refusal = world.refusal(world.move("a", server, Purpose.RESIZE, vcpus=5, reusable=server.resources))
    assert refusal.details == "a: needs 5 VCPU, holds 3, 1 free"


@pytest.mark.parametrize(("earlier", "others", "wanted", "waits"), [(2, 1, 3, True), (2, 1, 4, False), (4, 0, 1, True)])
def test_a_release_is_waited_for_if_what_it_frees_is_enough(world, earlier, others, wanted, waits):
    world.add("source", "b", VCPU=4)
    server = world.claim("source", request())
    world.claim("b", request(server_id=server.server_id, vcpus=earlier), releasing=True)
    world.claim("b", request(vcpus=others))
    refusal = world.refusal(world.move("source", server, vcpus=wanted, occupied_nodes=(world.node_ids["b"],)))
    assert refusal.worth_waiting == waits


@pytest.mark.parametrize(("wanted", "waits"), [(4, True), (5, False)])
def test_a_resize_in_place_waits_for_the_release_of_the_last_one(world, wanted, waits):
    world.add("a", VCPU=4)
    server = world.claim("a", request())
    world.claim("a", request(server_id=server.server_id, vcpus=3), releasing=True)
    in_place = {"reusable": server.resources, "occupied_nodes": (world.node_ids["a"],)}
    assert world.refusal(world.move("a", server, Purpose.RESIZE, vcpus=wanted, **in_place)).worth_waiting == waits


def test_a_forced_request_skips_filters_but_not_room(world):
    world.add("a")
    foreign = {"host": "a", "properties": {"hw_architecture": "s390x"}}
    assert world.passing(request(**foreign)) == set()
    assert world.passing(request(forced=True, **foreign)) == {"a"}
    assert world.passing(request(forced=True, vcpus=9, **foreign)) == set()


def test_a_rebuild_asks_only_whether_its_own_host_suits_the_image(tmp_path):
    filters = "ComputeFilter, ImagePropertiesFilter, AggregateImagePropertiesIsolation, AggregateMultiTenancyIsolation"
    world = World(tmp_path, f"[filter_scheduler]\nenabled_filters = {filters}")
    world.add("own", VCPU=1, traits=("CUSTOM_OWN",))
    world.add("other", architecture="aarch64", traits=("CUSTOM_OTHER",))
    group_id = world.group("affinity")
    server = world.claim("own", request(group_id=group_id))
    world.claim("other", request(group_id=group_id))
    world.aggregate("own", os_distro="debian", filter_tenant_id="another")
    world.update("own", disabled=True, up=False)

    def rebuild(**properties):
        lost = {"trait:CUSTOM_OTHER": "required"}
        return world.move("own", server, Purpose.REBUILD, extra_specs=lost, properties=properties)

    assert world.ranking(rebuild(**{"trait:CUSTOM_OWN": "required", "os_distro": "debian"})) == ["own"]
    for properties, words in [
        ({"trait:CUSTOM_OTHER": "required"}, "without the required trait CUSTOM_OTHER"),
        ({"hw_architecture": "aarch64"}, "refused by ImagePropertiesFilter"),
        ({"os_distro": "windows"}, "refused by AggregateImagePropertiesIsolation"),
    ]:
        refusal = world.refusal(rebuild(**properties))
        assert words in refusal.reason
        assert not refusal.worth_waiting


def test_a_rebuild_takes_no_room_from_the_next_server(world):
    world.add("a", "b")
    assert world.first_choices(world.move("a", purpose=Purpose.REBUILD), request()) == ["a", "a"]
