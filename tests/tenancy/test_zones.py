import contextlib
import time
import uuid

import pytest

from harness import until
from tests.api.helpers import names, refusal
from tests.tenancy.steps import HOST, ZONE, Aggregate, ask, boot, host_of, outcome, providers_in, zones_of_hosts
from wharfinger.apidb.hosts import enrolments
from wharfinger.common.model import HostDescription, Inventory, Node
from wharfinger.common.protocol.messages import HostState
from wharfinger.conductor.cells.host_sync import record_hosts


def zones(user):
    listed = user.compute.read("/os-availability-zone")["availabilityZoneInfo"]
    return [(zone["zoneName"], zone["zoneState"]["available"]) for zone in listed]


@contextlib.contextmanager
def disabled(cloud, host):
    (service,) = cloud.admin.compute.read(f"/os-services?host={host}")["services"]
    cloud.admin.compute.put(f"/os-services/{service['id']}", {"status": "disabled"}, expect=200)
    try:
        yield
    finally:
        cloud.admin.compute.put(f"/os-services/{service['id']}", {"status": "enabled"}, expect=200)


def test_an_aggregate_is_made_changed_and_deleted(cloud):
    compute, aggregate, other = cloud.admin.compute, Aggregate(cloud, hosts=["host2", "host1"]), Aggregate(cloud)
    aggregate.set(ssd="true", rack="7")
    aggregate.set(rack=None, absent=None, availability_zone="east")
    shown = aggregate.update(name="fäst 🚢").json()["aggregate"]
    assert (shown["name"], shown["availability_zone"], shown["hosts"]) == ("fäst 🚢", "east", ["host1", "host2"])
    assert shown["metadata"] == {"ssd": "true", "availability_zone": "east"}
    assert compute.read("/os-aggregates")["aggregates"] == [shown, other.show()]

    refusal(other.update(name="fäst 🚢", expect=None), 409)
    refusal(compute.post("/os-aggregates", {"aggregate": {"name": other.name}}), 409)
    refusal(aggregate.add("host1", expect=None), 409)
    refusal(aggregate.add("host9", expect=None), 404)
    refusal(aggregate.remove("host3", expect=None), 404)
    assert "not empty" in refusal(compute.delete(aggregate.path), 400)
    compute.delete(other.path, expect=200)
    for reply in (compute.get(other.path), compute.delete(other.path), other.add("host1", expect=None)):
        refusal(reply, 404)


def test_placement_shows_an_aggregates_hosts_and_keeps_what_an_operator_added(cloud):
    placement, own = cloud.admin.placement, str(uuid.uuid4())
    path = f"/resource_providers/{cloud.providers()['host1']}/aggregates"
    placement.put(path, placement.read(path) | {"aggregates": [own]}, expect=200)
    aggregate = Aggregate(cloud, hosts=["host1", "host3"])
    assert providers_in(cloud, aggregate) == ["host1", "host3"]
    aggregate.remove("host1")
    assert providers_in(cloud, aggregate) == ["host3"]
    assert placement.read(path)["aggregates"] == [own]


def test_a_server_goes_to_the_zone_that_it_asks_for(cloud, user):
    Aggregate(cloud, "east", ["host2"])
    Aggregate(cloud, "west", ["host3"])
    for zone, host in (("east", "host2"), ("west", "host3"), ("nova", "host1")):
        server = boot(user, name=zone, availability_zone=zone, min_count=2)
        assert (server[ZONE], server["pinned_availability_zone"], host_of(cloud, server)) == (zone, zone, host)
    assert outcome(cloud, user) == ["host1", "host1", "host2", "host2", "host3", "host3"]
    assert names(user.servers("availability_zone=east")) == ["east-2", "east-1"]
    assert names(cloud.admin.servers("all_tenants=1&host=host3")) == ["west-2", "west-1"]


def test_a_zone_is_available_while_it_has_an_enabled_host(cloud, user):
    Aggregate(cloud, "east", ["host2"])
    Aggregate(cloud, "empty")
    assert zones(user) == [("east", True), ("nova", True)]
    detail = cloud.admin.compute.read("/os-availability-zone/detail")["availabilityZoneInfo"]
    detail = [zone for zone in detail if zone["zoneName"] != "internal"]
    assert {zone["zoneName"]: set(zone["hosts"]) for zone in detail} == {"east": {"host2"}, "nova": {"host1", "host3"}}
    assert "host" not in user.compute.get("/os-availability-zone").text.replace('"hosts"', "")
    with disabled(cloud, "host2"):
        assert zones(user) == [("nova", True), ("east", False)]
        for zone in ("east", "empty", "East", "nowhere"):
            assert "not available" in refusal(ask(user, availability_zone=zone), 400)


def test_an_operator_names_the_host(cloud):
    admin = cloud.admin
    Aggregate(cloud, "east", ["host2"])
    for fields, zone in (
        ({"host": "host2"}, None),
        ({"hypervisor_hostname": "host2", "availability_zone": "east"}, "east"),
        ({"availability_zone": ":host2"}, None),
        ({"availability_zone": "east::host2"}, "east"),
        ({"availability_zone": "nova:host2:host2"}, "east"),
    ):
        server = boot(admin, **fields)
        assert (server[HOST], server[ZONE], server["pinned_availability_zone"]) == ("host2", "east", zone)
    boot(admin, status="ERROR", host="host2", availability_zone="nova")
    for fields in ({"host": "host9"}, {"availability_zone": "east:host2:host1"}):
        assert "could not be found" in refusal(ask(admin, **fields), 400)


def test_a_forced_host_passes_over_the_filters_and_a_requested_one_does_not(cloud):
    away = {"different_host": boot(cloud.admin, host="host1")["id"]}
    boot(cloud.admin, away, status="ERROR", host="host1")
    assert boot(cloud.admin, away, availability_zone="nova:host1")[HOST] == "host1"


def test_a_host_is_in_one_zone(cloud):
    east, plain = Aggregate(cloud, "east", ["host1"]), Aggregate(cloud, hosts=["host1", "host2"])
    assert "more than one" in refusal(Aggregate(cloud, "west").add("host1", expect=None), 409)
    assert "more than one" in refusal(plain.set(availability_zone="west", ssd="true", expect=None), 400)
    assert (plain.show()["metadata"], zones_of_hosts(cloud)["host2"]) == ({}, "nova")
    plain.set(availability_zone="east")
    east.remove("host1")
    assert zones_of_hosts(cloud) == {"host1": "east", "host2": "east", "host3": "nova"}


def test_a_zone_that_has_servers_cannot_be_renamed(cloud, user):
    east = Aggregate(cloud, "east", ["host1", "host2"])
    server, before = boot(cloud.admin, host="host2"), east.show()
    for zone in ("west", None):
        assert "host2 has servers" in refusal(east.update(name="new", availability_zone=zone, expect=None), 400)
        assert "host2 has servers" in refusal(east.set(availability_zone=zone, expect=None), 400)
    assert (east.show(), zones_of_hosts(cloud)["host1"]) == (before, "east")
    east.update(name="new", availability_zone="east")

    cloud.admin.delete(server["id"])
    east.update(availability_zone="west")
    assert boot(user, availability_zone="west")[ZONE] == "west"


def test_an_occupied_host_cannot_change_zone_but_may_change_aggregates(cloud):
    east, west = Aggregate(cloud, "east", ["host1"]), Aggregate(cloud, "west")
    with cloud.hosts["host2"].switched("hold/spawn"):
        building = ask(cloud.admin, host="host2").json()["server"]["id"]
        until(lambda: cloud.allocations(building))
        assert "from availability zone nova to west" in refusal(west.add("host2", expect=None), 409)
    boot(cloud.admin, host="host1")
    assert "from availability zone east to nova" in refusal(east.remove("host1", expect=None), 409)
    assert (providers_in(cloud, east), providers_in(cloud, west), west.show()["hosts"]) == (["host1"], [], [])

    Aggregate(cloud, "east", ["host1"])
    east.remove("host1")
    Aggregate(cloud, "nova", ["host2"])
    assert zones_of_hosts(cloud) == {"host1": "east", "host2": "nova", "host3": "nova"}


def test_bad_aggregates_are_refused_and_change_nothing(cloud):
    compute, aggregate = cloud.admin.compute, Aggregate(cloud, "east")
    before = aggregate.show()
    for zone in ("", "a:b", " a", "a" * 256, 7):
        refusal(compute.post("/os-aggregates", {"aggregate": {"name": "new", "availability_zone": zone}}), 400)
        refusal(aggregate.update(availability_zone=zone, expect=None), 400)
        refusal(aggregate.set(availability_zone=zone, expect=None), 400)
    for metadata in ({"": "a"}, {"a/b": "a"}, {"a": 1}, {"a": "a" * 256}, {str(key): "" for key in range(1024)}):
        refusal(aggregate.set(expect=None, **metadata), 400)
    refusal(aggregate.update(expect=None), 400)
    for name, status in ((aggregate.name, 400), ("9" * 40, 400), ("9" * 18, 404), ("-1", 404)):
        refusal(compute.get(f"/os-aggregates/{name}"), status)
    assert compute.read("/os-aggregates")["aggregates"] == [before]


def test_default_schedule_zone_pins_a_server_that_names_no_zone(start_cloud):
    cloud = start_cloud("--hosts", 2, config="[DEFAULT]\ndefault_schedule_zone = east\n")
    assert "not available" in refusal(ask(cloud.demo), 400)
    Aggregate(cloud, "east", ["host2"])
    assert boot(cloud.demo, min_count=3)["pinned_availability_zone"] == "east"
    assert outcome(cloud, cloud.demo) == ["host2"] * 3
    assert host_of(cloud, boot(cloud.demo, availability_zone="nova")) == "host1"


def test_a_node_that_a_host_gains_later_joins_its_aggregates(start_cloud):
    cloud, host_id, nodes = start_cloud("--hosts", 1), str(uuid.uuid4()), []

    def gain():
        # The fake driver has one node, so this tells the conductor what a cell would of a host with several.
        inventory = {"VCPU": Inventory(total=1)}
        node_id = str(uuid.uuid4())
        nodes.append(Node(id=node_id, name=node_id, inventory=inventory, hypervisor_type="fake"))
        description = HostDescription(name="rack", nodes=tuple(nodes))
        state = HostState(host_id=host_id, revision=1000 * len(nodes), up=True, description=description)
        with contextlib.closing(cloud.api_database()) as database:
            enrolment = enrolments.Enrolment("rack", "cell1", host_id=host_id, public_key="0" * 64)
            database.write(lambda connection: enrolments.enrol(connection, enrolment))
            database.write(lambda connection: record_hosts(connection, [("cell1", state)], time.time()))

    gain()
    aggregate = Aggregate(cloud, "east", ["rack"])
    gain()
    assert providers_in(cloud, aggregate) == sorted(node.name for node in nodes)
    aggregate.remove("rack")
    assert providers_in(cloud, aggregate) == []
    cloud.assert_consistent()


@pytest.mark.process
def test_a_removed_host_leaves_its_aggregates(start_cloud):
    cloud = start_cloud("--hosts", 2)
    east = Aggregate(cloud, "east", ["host1", "host2"])
    (service,) = cloud.admin.compute.read("/os-services?host=host2")["services"]
    cloud.admin.compute.delete(f"/os-services/{service['id']}", expect=204)
    assert (east.show()["hosts"], providers_in(cloud, east)) == (["host1"], ["host1"])
    cloud.restart()
    assert zones_of_hosts(cloud) == {"host1": "east", "host2": "nova"}
    cloud.assert_consistent()
