"""What operators do to nodes in ironic, as the cloud's APIs show it."""

import pytest

from harness import until
from harness.drivers.sandbox import new_id
from tests.ironic.service import PROPERTIES
from tests.ironic.site import HOST, NO_SIZES, NODE, in_ironic, new_class

pytestmark = [pytest.mark.real, pytest.mark.slow]


def is_listed(site, node_id):
    hypervisors = site.admin.compute.read("/os-hypervisors")["hypervisors"]
    return any(each["hypervisor_hostname"] == node_id for each in hypervisors)


def test_the_allocation_and_the_flavor_follow_the_class_of_a_node_in_use(site):
    admin, cloud = site.admin, site.cloud
    node_id = site.ironic.enrol("host1", properties=PROPERTIES | {"cpus": 3})
    free, sizes = until(lambda: site.inventory(node_id)), {"VCPU": 3, "MEMORY_MB": 16384, "DISK_GB": 100}
    logged = len(cloud.logs())
    server_id = admin.boot(flavorRef=site.flavor(vcpus=3))["id"]
    assert (site.inventory(node_id), cloud.allocations(server_id)) == (free, {node_id: sizes})

    def whole_allocation():
        """One read, so one moment: it is never of both classes, nor of none."""
        [held] = admin.placement.read(f"/allocations/{server_id}")["allocations"].values()
        return held["resources"]

    # Ironic's API lets a node in use gain a class, but only its database lets one change it.
    for resource_class, change in ((new_class(), site.ironic.update), (new_class(), site.ironic.force)):
        old = whole_allocation()
        change(node_id, resource_class=in_ironic(resource_class))
        assert until(lambda old=old: (held := whole_allocation()) != old and held) == {resource_class: 1}
        assert list(site.inventory(node_id)) == [resource_class]
        admin.placement.get(f"/resource_classes/{resource_class}", expect=200)
        assert admin.server(server_id)["flavor"]["extra_specs"] == {f"resources:{resource_class}": "1", **NO_SIZES}
    admin.act(server_id, "rebuild", {"imageRef": (image_id := site.new_image())})
    assert admin.wait_for(server_id, "ACTIVE")["image"]["id"] == site.instance_info(node_id)["image_source"] == image_id
    assert not [line for line in cloud.logs()[logged:].splitlines() if "WARNING" in line and node_id in line]
    assert site.has_no_room_for(site.flavor_for(resource_class))


def test_maintenance_traits_and_capabilities_decide_which_node_a_server_gets(site):
    admin, ironic = site.admin, site.ironic
    resource_class, _, plain, raid, mended = site.rack(3)
    for node_id in (raid, mended):
        ironic.update(node_id, properties=PROPERTIES | {"capabilities": "boot_mode:uefi"})
        ironic.call("PUT", f"/nodes/{node_id}/traits", {"traits": ["CUSTOM_RAID1"]})
    ironic.call("PUT", f"/nodes/{mended}/maintenance", {})
    until(lambda: site.candidates(resource_class) == {plain, raid})
    flavor = site.flavor_for(resource_class, **{"trait:CUSTOM_RAID1": "required"})
    assert admin.boot(flavorRef=flavor)[NODE] == raid
    assert site.has_no_room_for(flavor)
    flavor = site.flavor_for(resource_class, **{"capabilities:boot_mode": "uefi"})
    assert site.has_no_room_for(flavor)
    ironic.call("DELETE", f"/nodes/{mended}/maintenance")
    until(lambda: mended in site.candidates(resource_class))
    assert admin.boot(flavorRef=flavor)[NODE] == mended


def test_a_node_that_is_deleted_and_enrolled_again_has_its_old_provider(site):
    resource_class, flavor, node_id = site.rack()
    site.ironic.call("DELETE", f"/nodes/{node_id}")
    until(lambda: not is_listed(site, node_id))
    assert site.has_no_room_for(flavor)
    site.ironic.enrol("host1", uuid=node_id, resource_class=in_ironic(resource_class))
    until(lambda: is_listed(site, node_id) and site.candidates(resource_class))
    assert site.cloud.allocations(site.admin.boot(flavorRef=flavor)["id"]) == {node_id: {resource_class: 1}}
    assert site.cloud.providers()[node_id] == node_id


def test_a_node_that_leaves_its_shard_is_its_hosts_until_another_lists_it(site):
    admin, ironic = site.admin, site.ironic
    resource_class, flavor, node_id = site.rack()
    server_id = admin.boot(flavorRef=flavor)["id"]
    ironic.update(node_id, shard="nobody")
    until(lambda: not is_listed(site, node_id))
    assert admin.server(server_id)["status"] == "ACTIVE"
    admin.act(server_id, "os-stop")
    assert admin.wait_for(server_id, "SHUTOFF")[HOST] == "host1"
    assert ironic.node(node_id)["power_state"] == "power off"

    ironic.update(node_id, shard="host2")
    until(lambda: admin.server(server_id)[HOST] == "host2")
    assert site.cloud.allocations(server_id) == {node_id: {resource_class: 1}}
    admin.act(server_id, "os-start")
    admin.wait_for(server_id, "ACTIVE")
    # Only the host that now watches the node can see this.
    ironic.call("PUT", f"/nodes/{node_id}/states/power", {"target": "power off"})
    admin.wait_for(server_id, "SHUTOFF")
    admin.delete(server_id)
    until(lambda: site.candidates(resource_class))
    assert admin.boot(flavorRef=flavor)[HOST] == "host2"


def test_a_node_does_not_pass_to_another_host_in_the_middle_of_a_deploy(site):
    admin, ironic = site.admin, site.ironic
    _, flavor, node_id = site.rack()
    since = len(site.proxy.requests)
    with ironic.deploys_end_in("wait call-back", node_id):
        server_id = admin.create(flavorRef=flavor)
        ironic.wait_for(node_id, "wait call-back")
    ironic.update(node_id, shard="host2")
    site.let_hosts_list()
    assert admin.server(server_id)[HOST] == "host1"
    ironic.force(node_id, provision_state="active")
    admin.wait_for(server_id, "ACTIVE")
    until(lambda: admin.server(server_id)[HOST] == "host2")
    assert sum("/provision" in request.path for request in site.proxy.writes(since)) == 1


def test_a_node_that_is_taken_between_two_listings_keeps_its_provider_and_its_taker(site):
    admin, ironic = site.admin, site.ironic
    resource_class, flavor, *node_ids = site.rack(2)
    rival, taken = new_id(), []

    def take_the_first_choice(request, forward):
        if request.method == "PATCH" and not taken:
            taken.append(request.path.rpartition("/")[2])
            ironic.update(taken[0], instance_uuid=rival)
        return forward()

    with site.proxy.intercepting(take_the_first_choice):
        server = admin.boot(flavorRef=flavor)
    assert {server[NODE], *taken} == set(node_ids)
    until(lambda: site.inventory(taken[0])[resource_class]["reserved"] == 1)
    assert ironic.node(taken[0])["instance_uuid"] == rival
    ironic.force(taken[0], instance_uuid=None)
    until(lambda: site.candidates(resource_class))
    assert admin.boot(flavorRef=flavor)[NODE] == taken[0]


def test_deleting_a_server_whose_node_has_gone_to_another_tenant_leaves_that_one_alone(site):
    admin, ironic = site.admin, site.ironic
    _, flavor, node_id = site.rack()
    server_id, tenant = admin.boot(flavorRef=flavor)["id"], new_id()
    ironic.move(node_id, "deleted", "available")
    ironic.update(node_id, instance_uuid=tenant)
    ironic.move(node_id, "active", "active")
    since = len(site.proxy.requests)
    admin.delete(server_id)
    until(lambda: not site.cloud.allocations(server_id))
    node = ironic.node(node_id)
    assert (node["provision_state"], node["instance_uuid"], site.proxy.writes(since)) == ("active", tenant, [])
    assert site.has_no_room_for(flavor)


def test_the_compute_api_shows_an_admin_the_nodes(site):
    _, flavor_id, node_id = site.rack()
    site.ironic.call("POST", "/ports", {"node_uuid": node_id, "address": "52:54:00:12:34:56"})
    compute, server_id = site.admin.compute, site.admin.boot(flavorRef=flavor_id)["id"]
    sizes = {"cpus": "8", "memory_mb": "16384", "disk_gb": "100"}
    listed = {"id": node_id, "host": "IRONIC MANAGED", "task_state": "active", "interfaces": [], **sizes}
    assert listed in compute.read("/os-baremetal-nodes", version="2.35")["nodes"]
    details = {"instance_uuid": server_id, "interfaces": [{"address": "52:54:00:12:34:56"}]}
    assert compute.read(f"/os-baremetal-nodes/{node_id}", version="2.35") == {"node": listed | details}
    compute.get(f"/os-baremetal-nodes/{new_id()}", version="2.35", expect=404)
