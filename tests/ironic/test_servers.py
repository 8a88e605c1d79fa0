"""Bare-metal servers' lives, through the APIs."""

import json

import pytest

from harness import until
from tests.ironic.service import unpack
from tests.ironic.site import HOST, NODE

pytestmark = pytest.mark.real


def test_a_server_is_deployed_switched_rebuilt_and_wiped_off_its_node(site):
    admin, ironic = site.admin, site.ironic
    resource_class, flavor, node_id = site.rack()
    free = site.inventory(node_id)
    server = admin.boot(flavorRef=flavor)
    server_id = server["id"]
    assert (server[HOST], server[NODE]) == ("host1", node_id)
    assert site.cloud.allocations(server_id) == {node_id: {resource_class: 1}}
    for action, body, status, power in (
        ("os-stop", None, "SHUTOFF", "power off"),
        ("os-start", None, "ACTIVE", "power on"),
        ("reboot", {"type": "HARD"}, "ACTIVE", "power on"),
        ("rebuild", {"imageRef": (image_id := site.new_image())}, "ACTIVE", "power on"),
    ):
        admin.act(server_id, action, body)
        admin.wait_for(server_id, status)
        assert ironic.node(node_id)["power_state"] == power
    assert site.instance_info(node_id)["image_source"] == image_id
    assert site.inventory(node_id) == free
    assert site.has_no_room_for(flavor)

    with ironic.cleanings_end_in("clean wait", node_id):
        admin.delete(server_id)
        ironic.wait_for(node_id, "clean wait")
    until(lambda: not site.cloud.allocations(server_id))
    assert site.candidates(resource_class) == set()
    assert site.has_no_room_for(flavor)
    ironic.force(node_id, provision_state="available")
    until(lambda: site.candidates(resource_class))
    assert admin.boot(flavorRef=flavor)[NODE] == node_id


def test_ironic_gives_each_port_a_nic_and_the_config_drive_knows_it(site, tmp_path):
    admin, ironic = site.admin, site.ironic
    _, flavor, node_id = site.rack(network_interface="flat")
    macs = {"52:54:00:00:01:01", "52:54:00:00:01:02"}
    for mac in macs:
        ironic.call("POST", "/ports", {"node_uuid": node_id, "address": mac})
    brought = admin.network.post("/v2.0/ports", {"port": {"network_id": admin.network_id}}).json()["port"]["id"]
    server_id = admin.boot(flavorRef=flavor, networks=[{"uuid": admin.network_id}, {"port": brought}])["id"]
    ports = admin.network.read(f"/v2.0/ports?device_id={server_id}")["ports"]
    assert {vif["id"] for vif in ironic.call("GET", f"/nodes/{node_id}/vifs")["vifs"]} == {port["id"] for port in ports}
    assert {(port["mac_address"], port["binding:host_id"]) for port in ports} == {(mac, node_id) for mac in macs}
    links = json.loads(unpack(site.instance_info(node_id)["configdrive"], tmp_path)["network_data.json"])["links"]
    assert {(link["vif_id"], link["ethernet_mac_address"]) for link in links} == {
        (port["id"], port["mac_address"]) for port in ports
    }
    until(lambda: {each["OS-EXT-IPS-MAC:mac_addr"] for each in admin.server(server_id)["addresses"]["private"]} == macs)

    admin.act(server_id, "rebuild", {"imageRef": admin.image_id})
    admin.wait_for(server_id, "ACTIVE")
    assert admin.network.read(f"/v2.0/ports?device_id={server_id}")["ports"] == ports
    admin.delete(server_id)
    ironic.wait_for(node_id, "available")
    assert ironic.call("GET", f"/nodes/{node_id}/vifs")["vifs"] == []
    port = admin.network.read(f"/v2.0/ports/{brought}")["port"]
    assert (port["device_id"], port["binding:host_id"], port["mac_address"] in macs) == ("", "", False)


@pytest.mark.slow
def test_a_server_with_more_ports_than_the_node_has_nics_fails_and_leaves_the_node_free(site):
    admin = site.admin
    resource_class, flavor, node_id = site.rack(network_interface="flat")
    site.ironic.call("POST", "/ports", {"node_uuid": node_id, "address": "52:54:00:00:02:01"})
    server_id = admin.create(flavorRef=flavor, networks=[{"uuid": admin.network_id}] * 2)
    assert "could not attach port" in admin.wait_for(server_id, "ERROR")["fault"]["message"]
    until(lambda: site.candidates(resource_class) == {node_id})
    assert site.ironic.call("GET", f"/nodes/{node_id}/vifs")["vifs"] == []


@pytest.mark.slow
def test_a_failed_deploy_is_tried_on_another_node_and_tells_the_user_no_address(site):
    admin, ironic = site.admin, site.ironic
    resource_class, flavor, *node_ids = site.rack(2)
    since = len(site.proxy.requests)
    with ironic.deploys_end_in("deploy failed", *node_ids):
        server = admin.wait_for(admin.create(flavorRef=flavor), "ERROR")
    deploys = [each.path for each in site.proxy.writes(since) if each.method == "PUT" and "configdrive" in each.body]
    assert sorted(path.split("/")[3] for path in deploys) == sorted(node_ids)
    assert "could not deploy the image" in server["fault"]["message"]
    assert "10.0.0.9" not in json.dumps(server)
    until(lambda: site.candidates(resource_class) == set(node_ids))


@pytest.mark.slow
def test_a_delete_ends_a_deploy_that_waits_for_its_agent(site):
    resource_class, flavor, node_id = site.rack()
    with site.ironic.deploys_end_in("wait call-back", node_id):
        server_id = site.admin.create(flavorRef=flavor)
        site.ironic.wait_for(node_id, "wait call-back")
    site.admin.delete(server_id)
    until(lambda: site.candidates(resource_class) == {node_id})
    assert site.ironic.node(node_id)["instance_uuid"] is None


def test_what_bare_metal_cannot_do_is_refused_before_anything_changes(site):
    admin = site.admin
    _, flavor, _ = site.rack()
    server_id, since = admin.boot(flavorRef=flavor)["id"], len(site.proxy.requests)
    for action, body in {
        "pause": None,
        "suspend": None,
        "rescue": None,
        "shelve": None,
        "migrate": None,
        "resize": {"flavorRef": site.flavor()},
        "createImage": {"name": "snapshot"},
        "os-migrateLive": {"host": None, "block_migration": "auto"},
    }.items():
        assert "has a driver that cannot" in admin.act(server_id, action, body, expect=400).text
    admin.act(server_id, "evacuate", {}, expect=400)
    interface = {"interfaceAttachment": {"net_id": admin.network_id}}
    assert "driver that cannot" in admin.compute.post(f"/servers/{server_id}/os-interface", interface, expect=400).text
    admin.act(server_id, "os-getConsoleOutput", {}, expect=501)
    admin.compute.get(f"/servers/{server_id}/diagnostics", expect=501)
    actions = admin.compute.read(f"/servers/{server_id}/os-instance-actions")["instanceActions"]
    assert ([each["action"] for each in actions], site.proxy.writes(since)) == (["create"], [])


@pytest.mark.slow
def test_an_outage_of_ironic_deletes_nothing_and_requests_wait_for_its_end(site):
    admin, cloud = site.admin, site.cloud
    _, flavor, *_ = site.rack(2)
    kept, deleted = (admin.boot(flavorRef=flavor)["id"] for _ in range(2))

    def records():
        return cloud.providers(), cloud.allocations(kept), cloud.allocations(deleted)

    def services():
        return {
            (each["state"], each["status"])
            for each in admin.compute.read("/os-services?binary=nova-compute")["services"]
        }

    before = records()
    with site.proxy.away():
        until(lambda: services() == {("up", "disabled")})
        assert admin.server(kept)["status"] == "ACTIVE"
        admin.act(kept, "os-stop")
        admin.delete(deleted)
        assert records() == before
    until(lambda: records() == (*before[:2], {}))
    admin.wait_for(kept, "SHUTOFF")
    until(lambda: services() == {("up", "enabled")})
