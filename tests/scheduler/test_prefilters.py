"""Aggregates that keep hosts for some projects or some servers."""

import pytest

from tests.scheduler.world import World, request
from wharfinger.apidb.schema.catalog_tables import aggregate_hosts
from wharfinger.common.protocol.messages import Explain

LICENSED, FAST = ({f"trait:CUSTOM_{name}": "required"} for name in ("LICENSED", "FAST"))


@pytest.fixture
def world_with(tmp_path):
    def make(options=""):
        world = World(tmp_path, f"[scheduler]\n{options}")
        world.add("open", "kept", traits=("CUSTOM_LICENSED", "CUSTOM_FAST"))
        return world

    return make


def test_other_projects_stay_off_a_dedicated_host_until_it_leaves_the_aggregate(world_with):
    world = world_with()
    world.aggregate("kept", filter_tenant_id="one, two", filter_tenant_id_2="three")
    for project_id in "two", "three":
        assert world.passing(request(project_id=project_id)) == {"open", "kept"}
    member, stranger = world.place(request(project_id="one"), request(project_id="on"))
    assert (len(member.node_ids), stranger.node_ids) == (2, (world.node_ids["open"],))
    assert "1 dedicated to other projects" in world.refusal(world.move("open")).reason
    assert world.passing(request(host="kept")) == set()
    assert world.passing(request(host="kept", forced=True)) == {"kept"}
    world.execute(aggregate_hosts.delete())
    world.update("kept")
    assert world.passing(request()) == {"open", "kept"}


def test_an_isolated_host_takes_only_servers_that_require_all_its_traits(world_with):
    world = world_with()
    world.aggregate("kept", **LICENSED)
    assert world.passing(request()) == world.passing(request(extra_specs=FAST)) == {"open"}
    assert world.passing(request(properties=LICENSED)) == {"open", "kept"}
    world.aggregate("kept", **FAST)
    assert world.passing(request(properties=LICENSED)) == {"open"}
    assert world.passing(request(properties=LICENSED, extra_specs=FAST)) == {"open", "kept"}


@pytest.mark.parametrize(
    ("options", "metadata"),
    [
        ("isolate_tenant_aggregates = false", {"filter_tenant_id": "one"}),
        ("enable_isolated_aggregate_filtering = false", LICENSED),
    ],
)
def test_either_kind_of_isolation_can_be_turned_off(world_with, options, metadata):
    world = world_with(options)
    world.aggregate("kept", **metadata)
    assert world.passing(request()) == {"open", "kept"}


@pytest.mark.parametrize(("required", "for_others"), [(False, {"open"}), (True, set())])
def test_a_project_can_be_limited_to_its_aggregates(world_with, required, for_others):
    options = f"limit_tenants_to_placement_aggregate = true\nplacement_aggregate_required_for_tenants = {required}"
    world = world_with(options)
    world.aggregate("kept", filter_tenant_id="one")
    world.aggregate(filter_tenant_id="hostless")
    assert world.passing(request(project_id="one")) == {"kept"}
    assert world.passing(request(project_id="hostless")) == set()
    assert world.passing(request(project_id="other")) == for_others


@pytest.mark.parametrize(
    ("option", "trait", "properties"),
    [
        ("query_placement_for_image_type_support", "COMPUTE_IMAGE_TYPE_QCOW2", {}),
        ("image_metadata_prefilter", "COMPUTE_STORAGE_BUS_IDE", {"hw_disk_bus": "scsi"}),
    ],
)
@pytest.mark.parametrize("on", [True, False])
def test_the_rules_about_images_have_novas_switches(tmp_path, option, trait, properties, on):
    world = World(tmp_path, f"[scheduler]\n{option} = {on}")
    world.add("choosy", traits=(trait,))
    assert bool(world.passing(request(properties=properties))) != on


def test_explain_names_the_keys_that_nothing_reads(tmp_path):
    world = World(tmp_path, "[filter_scheduler]\nenabled_filters = AggregateIoOpsFilter, NumInstancesFilter")
    world.add("a")
    read = ["availability_zone", "filter_tenant_id2", "ram_weight_multiplier", "max_io_ops_per_host"]
    unread = ["filter_tennant_id", "instance_type", "max_instances_per_host", "trait:CUSTOM_X"]
    world.aggregate("a", **dict.fromkeys(read + unread, "1"), **LICENSED)
    (found,) = world.scheduler.answer(Explain(request())).unread_keys.values()
    assert list(found) == unread
