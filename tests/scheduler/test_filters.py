from collections import Counter

import pytest

from tests.scheduler.world import World, new_id, request
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.schema import tables
from wharfinger.apidb.schema.catalog_tables import aggregate_hosts
from wharfinger.common.protocol.messages import Purpose


@pytest.fixture
def world_with(tmp_path):
    return lambda filters, more="": World(tmp_path, f"[filter_scheduler]\nenabled_filters = {filters}\n{more}")


def test_capabilities_are_matched_with_the_operators_of_extra_specs(tmp_path):
    world = World(tmp_path)
    world.add("a", VCPU=4, cpu_info={"vendor": "Intel", "features": ["aes", "avx"], "topology": {"cores": 2}})
    world.add("b", VCPU=16, cpu_info={"vendor": "AMD", "features": ["aes"], "model": "EPYC Rome"})
    for specs, hosts in [
        ({"capabilities:cpu_info:vendor": "AMD"}, "b"),
        ({"capabilities:cpu_info:vendor": "<or> AMD <or> Intel"}, "ab"),
        ({"capabilities:cpu_info:features": "<all-in> aes avx"}, "a"),
        ({"capabilities:cpu_info:topology:cores": "== 2"}, "a"),
        ({"capabilities:hypervisor_type": "s== QEMU", "vcpus_total": ">= 8"}, "b"),
        ({"capabilities:free_ram_mb": "= 4096", "capabilities:num_instances": "== 0"}, "ab"),
        ({"ssd": "true", "hw:rng": "yes"}, "ab"),
        ({"capabilities:cpu_info:model": "EPYC Rome"}, "b"),
        ({"capabilities:cpu_info:vendor": "AMD or not"}, ""),
        ({"capabilities:cpu_info:vendor": ">="}, ""),
        ({"capabilities:unknown": "1"}, ""),
        ({"capabilities:host:deeper": "a"}, ""),
    ]:
        assert world.passing(request(extra_specs=specs)) == set(hosts), specs
    nonsense = world.refusal(request(extra_specs={"capabilities:cpu_info:vendor": ">= 3"}))
    assert nonsense.reason.endswith("2 refused by ComputeCapabilitiesFilter.")
    world.execute(tables.nodes.update().values(cpu_info={"vendor": "AMD"}))
    world.update("a")
    assert world.passing(request(extra_specs={"capabilities:cpu_info:vendor": "AMD"})) == {"a", "b"}


def test_hints_name_servers_to_be_with_or_apart_from(world_with):
    world = world_with("SameHostFilter, DifferentHostFilter")
    world.add("a", "b", "c")
    on_a, on_b = (world.claim(name, request()).server_id for name in "ab")
    gone = world.claim("c", request(), releasing=True).server_id
    assert world.passing(request(hints={"same_host": [on_a, on_b]})) == {"a", "b"}
    assert world.passing(request(hints={"different_host": [on_a, gone]})) == {"b", "c"}
    assert world.passing(request(hints={"same_host": on_a, "different_host": on_b})) == {"a"}
    assert world.refusal(request(hints={"same_host": [new_id()]})).reason.endswith("3 refused by SameHostFilter.")


def test_hints_count_a_server_that_is_only_proposed(world_with):
    world = world_with("SameHostFilter, DifferentHostFilter")
    world.add("a", "b")
    first = request()
    assert world.first_choices(first, request(hints={"same_host": [first.server_id]})) == ["a", "a"]
    assert world.refusal(request(host="a", hints={"different_host": [first.server_id]})).worth_waiting


def test_extra_specs_must_be_met_by_some_aggregate_of_the_host(world_with):
    world = world_with("AggregateInstanceExtraSpecsFilter")
    world.add("a", "b", "c")
    world.aggregate("a", "b", disk="ssd, nvme", speed="fast")
    world.aggregate("b", speed="10")
    assert world.passing(request(extra_specs={"hw:rng": "yes"})) == {"a", "b", "c"}
    assert world.passing(request(extra_specs={"aggregate_instance_extra_specs:disk": "nvme"})) == {"a", "b"}
    assert world.passing(request(extra_specs={"disk": "ssd", "speed": ">= 5"})) == {"b"}
    assert world.passing(request(extra_specs={"disk": "tape"})) == set()


def test_an_aggregate_keeps_out_other_projects_until_the_host_leaves_it(world_with):
    world = world_with("AggregateMultiTenancyIsolation", "[scheduler]\nisolate_tenant_aggregates = false")
    world.add("open", "kept")
    world.aggregate("kept", filter_tenant_id="one,two", filter_tenant_id_2="three")
    for project_id in "two", "three":
        assert world.passing(request(project_id=project_id)) == {"open", "kept"}
    assert world.passing(request(project_id="on")) == {"open"}
    world.execute(aggregate_hosts.delete())
    world.update("kept")
    assert world.passing(request(project_id="on")) == {"open", "kept"}


@pytest.mark.parametrize(("namespace", "key"), [("", "os_distro"), ("iso", "iso.os")])
def test_an_aggregate_keeps_out_images_that_contradict_it(world_with, namespace, key):
    setting = f"aggregate_image_properties_isolation_namespace = {namespace}"
    world = world_with("AggregateImagePropertiesIsolation", setting)
    world.add("open", "kept")
    world.aggregate("kept", **{key: "windows", "hw_disk_bus": "ide"})
    assert world.passing(request()) == world.passing(request(properties={key: "windows"})) == {"open", "kept"}
    assert world.passing(request(properties={key: "debian"})) == {"open"}
    assert ("kept" in world.passing(request(properties={"hw_disk_bus": "scsi"}))) == bool(namespace)


def test_an_aggregate_keeps_out_flavors_that_it_does_not_list(world_with):
    world = world_with("AllHostsFilter, AvailabilityZoneFilter, AggregateTypeAffinityFilter")
    world.add("open", "listed", "unlisted")
    world.aggregate("listed", instance_type="e, f")
    world.aggregate("unlisted", instance_type="g")
    assert world.passing(request()) == {"open", "listed"}


def test_a_host_takes_only_so_many_servers_but_may_resize_one(world_with):
    world = world_with("NumInstancesFilter", "max_instances_per_host = 2")
    world.add("a")
    world.aggregate("a", max_instances_per_host="9")
    first, second = world.claim("a", request()), request()
    placed, extra = world.place(second, request())
    assert (len(placed.node_ids), extra.node_ids, extra.worth_waiting) == (1, (), True)
    world.claim("a", second)
    assert not world.refusal(request()).worth_waiting
    assert world.ranking(world.move("a", first, Purpose.RESIZE, reusable=first.resources)) == ["a"]


@pytest.mark.parametrize(
    ("name", "key"),
    [("AggregateNumInstancesFilter", "max_instances_per_host"), ("AggregateIoOpsFilter", "max_io_ops_per_host")],
)
def test_the_lowest_limit_among_a_hosts_aggregates_replaces_the_option(world_with, name, key):
    world = world_with(name, f"{key} = 2")
    world.add("plain", "low", "high", "typo")
    world.aggregate("low", "high", **{key: "3"})
    world.aggregate("low", **{key: "1"})
    world.aggregate("typo", **{key: "many"})
    proposals = world.place(*(request() for _ in range(10)))
    choices = Counter(world.names[proposal.node_ids[0]] for proposal in proposals if proposal.node_ids)
    assert choices == {"plain": 2, "low": 1, "high": 3, "typo": 2}


def test_only_work_on_disks_counts_as_an_io_operation(world_with):
    world = world_with("IoOpsFilter", "max_io_ops_per_host = 1")
    world.add("copying", "stopping", "verifying")
    for name, kind in {"copying": "snapshot", "stopping": "stop", "verifying": "resize"}.items():
        server = world.claim(name, request())
        world.begin(kind, server)
    assert world.passing(request()) == {"stopping"}
    world.execute(
        tables.servers.update().where(tables.servers.c.id == server.server_id).values(vm_state=VmState.RESIZED)
    )
    assert world.passing(request()) == {"stopping", "verifying"}
    world.execute(tables.operations.update().values(active_for=None))
    assert world.passing(request()) == {"copying", "stopping", "verifying"}


def test_what_only_a_disabled_plugin_needs_is_never_read(world_with):
    world = world_with("ComputeCapabilitiesFilter", "io_ops_weight_multiplier = 0")
    world.add("a", "b")
    server = world.claim("a", request())
    with world.statements() as statements:
        assert world.ranking(request(hints={"same_host": [server.server_id]})) == ["b", "a"]
    assert statements
    assert not [text for text in statements if any(word in text for word in ("claims", "operations", "cpu_info"))]
