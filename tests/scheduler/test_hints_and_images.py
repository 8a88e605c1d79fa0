"""The filters and weighers that read a query, a host's address or version, or images."""

import json

import pytest
from msgspec.structs import replace

from tests.scheduler.world import World, request
from wharfinger.apidb.schema import tables
from wharfinger.common.errors import SetupError
from wharfinger.common.model import Image
from wharfinger.common.protocol.messages import DryRun, Purpose
from wharfinger.scheduler.cache.image_properties import SECONDS_KEPT


def start(folder, options):
    world = World(folder, f"[filter_scheduler]\n{options}\n")
    world.add("a", cpu_info={"vendor": "AMD"})
    world.add("b", MEMORY_MB=8192)
    return world


def chosen(world, wanted):
    (proposal,) = world.scheduler.answer(DryRun((wanted,))).proposals
    return "".join(world.names[node_id] for node_id in proposal.node_ids)


def test_a_query_compares_the_facts_of_each_host(tmp_path):
    world = start(tmp_path, "enabled_filters = JsonFilter")
    for query, hosts in [
        ([], "ba"),
        ([">", "$free_ram_mb", 4096], "b"),
        (["<=", "$free_ram_mb", 4096, 8192], "a"),
        (["=", "$cpu_info.vendor", "AMD"], "a"),
        (["in", "$host", "b", "c"], "b"),
        (["and", ["not", ["=", "$host", "b"]], [">=", "$vcpus_total", 8]], "a"),
        (["or", ["=", "$host", "b"], ["<", "$host", 1]], "b"),
        (["=", "$unknown", "a"], ""),
    ]:
        assert chosen(world, request(hints={"query": json.dumps(query)})) == hosts, query


def test_an_address_selects_the_hosts_of_its_network(tmp_path):
    world = start(tmp_path, "enabled_filters = SimpleCIDRAffinityFilter")
    world.add("c")
    world.update("a", address="192.0.2.1")
    world.update("b", address="2001:db8::1")
    for near, cidr, hosts in [("192.0.2.200", None, "a"), ("192.0.2.200", "/25", ""), ("2001:db8::9", "/64", "b")]:
        assert chosen(world, request(hints={"build_near_host_ip": near, "cidr": cidr})) == hosts


@pytest.mark.parametrize(("restricts", "for_others"), [(True, "b"), (False, "ba")])
def test_an_isolated_image_runs_only_on_isolated_hosts(tmp_path, restricts, for_others):
    options = f"isolated_hosts = a\nisolated_images = i\nrestrict_isolated_hosts_to_isolated_images = {restricts}"
    world = start(tmp_path, f"enabled_filters = IsolatedHostsFilter\n{options}")
    assert chosen(world, request()) == "a"
    assert chosen(world, replace(request(), image=Image(id="other"))) == for_others
    assert chosen(world, request(purpose=Purpose.REBUILD, source_node_id=world.node_ids["b"])) == ""


def test_a_newer_hypervisor_outweighs_some_free_memory(tmp_path):
    world = start(tmp_path, "")
    assert chosen(world, request()) == "ba"
    world.execute(tables.nodes.update().filter_by(name="a").values(hypervisor_version=2))
    world.update("a")
    assert chosen(world, request()) == "ab"


def test_servers_gather_by_their_images_properties(tmp_path):
    weights = "image_props_weight_multiplier = 9\nimage_props_weight_setting = os_distro=1, hw_disk_bus=3"
    world, debian = start(tmp_path, weights), {"os_distro": "debian", "hw_disk_bus": "scsi"}
    assert chosen(world, request(properties=debian)) == "ba"
    for _ in range(2):
        world.claim("a", request(properties={"os_distro": "debian"}))
    assert chosen(world, request(properties=debian)) == "ab"
    assert chosen(world, request(properties={"os_distro": "fedora"})) == "ba"
    rebuilt = world.claim("b", request(properties={"hw_disk_bus": "scsi"}))
    assert chosen(world, request(properties=debian)) == "ba"
    world.execute(tables.servers.update().filter_by(id=rebuilt.server_id).values(image=Image(id="other")))
    world.now += SECONDS_KEPT
    world.pulse("cell1")
    assert chosen(world, request(properties=debian)) == "ab"


def test_a_weight_that_is_no_number_stops_the_scheduler(tmp_path):
    with pytest.raises(SetupError, match="PROPERTY=NUMBER"):
        start(tmp_path, "image_props_weight_setting = os_distro")
