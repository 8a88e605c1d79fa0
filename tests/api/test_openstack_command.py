"""The unmodified client. Each call costs seconds, so each command is run once and checked over HTTP."""

import functools

import pytest

from harness.keypairs import public_key
from tests.api.helpers import HOST

pytestmark = pytest.mark.process


@pytest.fixture(scope="module")
def cloud(start_module_cloud):
    return start_module_cloud("--hosts", 2)


@pytest.mark.slow
def test_a_member_takes_a_server_through_its_life(cloud, tmp_path):
    demo = cloud.demo
    run = functools.partial(cloud.openstack, cloud="wharfinger-demo")
    read = functools.partial(cloud.openstack_json, cloud="wharfinger-demo")
    (key_file := tmp_path / "id.pub").write_bytes(f"{public_key()} me@pc\r\n".encode())
    run("keypair", "create", "--public-key", key_file, "mine")
    assert [key["Name"] for key in read("keypair", "list")] == ["mine"]

    choices = "--image demo --flavor m1.tiny --network private --key-name mine"
    server_id = read("server", "create", *choices.split(), "--wait", "vm1")["id"]
    (row,) = read("server", "list")
    assert (row["ID"], row["Status"], row["Image"], row["Flavor"]) == (server_id, "ACTIVE", "demo", "m1.tiny")
    assert "GUEST-READY" in run("console", "log", "show", "vm1")

    run("server", "stop", "vm1")
    demo.wait_for(server_id, "SHUTOFF")
    shown = read("server", "show", "vm1")
    assert (shown["status"], shown["key_name"], list(shown["addresses"])) == ("SHUTOFF", "mine", ["private"])
    run("server", "start", "vm1")
    demo.wait_for(server_id, "ACTIVE")
    run("server", "reboot", "vm1")
    demo.wait_for(server_id, "ACTIVE")
    assert [row["Action"] for row in read("server", "event", "list", "vm1")] == ["reboot", "start", "stop", "create"]
    (held,) = cloud.openstack_json("resource", "provider", "allocation", "show", server_id)
    assert held["resources"] == {"VCPU": 1, "MEMORY_MB": 512, "DISK_GB": 1}

    run("server", "delete", "--wait", "vm1")
    assert cloud.allocations(server_id) == {}
    run("keypair", "delete", "mine")
    assert demo.compute.read("/os-keypairs")["keypairs"] == []


def test_a_flavor_too_large_and_the_cause_of_its_failure(cloud):
    flavor = cloud.openstack_json("flavor", "create", "--ram", 64, "--disk", 2**30, "--property", "a=b", "huge")
    assert flavor["properties"] == {"a": "b"}
    assert {row["Name"] for row in cloud.openstack_json("flavor", "list")} == {"m1.tiny", "m1.small", "huge"}

    reply = cloud.demo.compute.post("/servers", cloud.demo.server_body(flavorRef=flavor["id"]), expect=202)
    server_id, request_id = reply.json()["server"]["id"], reply.headers["X-OpenStack-Request-ID"]
    cloud.demo.wait_for(server_id, "ERROR")
    assert "No valid host" in cloud.openstack("server", "event", "show", server_id, request_id, cloud="wharfinger-demo")
    cloud.demo.delete(server_id)

    cloud.openstack("flavor", "delete", "huge")
    cloud.admin.compute.get(f"/flavors/{flavor['id']}", expect=404)


@pytest.mark.slow
def test_a_server_is_moved_shelved_and_rebuilt(start_cloud):
    cloud = start_cloud("--hosts", 2)
    admin = cloud.admin
    server_id = admin.boot(host="host1")["id"]
    for command, status, host in [
        ("server migrate --host host2 --wait vm --os-compute-api-version 2.56", "VERIFY_RESIZE", "host2"),
        ("server resize revert vm", "ACTIVE", "host1"),
        ("server migrate --live-migration --wait vm", "ACTIVE", "host2"),
        ("server resize --flavor m1.small --wait vm", "VERIFY_RESIZE", None),
        ("server resize confirm vm", "ACTIVE", None),
        ("server image create --name copy --wait vm", "ACTIVE", None),
        ("server rebuild --image copy --wait vm", "ACTIVE", None),
        ("server rescue vm", "RESCUE", None),
        ("server unrescue vm", "ACTIVE", None),
        ("server lock --reason busy vm", "ACTIVE", None),
        ("server shelve --offload --wait vm", "SHELVED_OFFLOADED", None),
        ("server unshelve --host host1 --wait vm", "ACTIVE", "host1"),
        ("compute service set --down host1 nova-compute", "ACTIVE", "host1"),
        ("server evacuate vm --os-compute-api-version 2.94", "ACTIVE", "host2"),
    ]:
        cloud.openstack(*command.split())
        assert host in (admin.wait_for(server_id, status)[HOST], None), command
    server = admin.server(server_id)
    assert (server["flavor"]["original_name"], server["locked_reason"]) == ("m1.small", "busy")
    assert admin.image.read(f"/v2/images/{server['image']['id']}")["name"] == "copy"
    rows = cloud.openstack_json("server", "migration", "list", "--server", "vm")
    assert [row["Status"] for row in rows] == ["done", "confirmed", "completed", "reverted"]

    (service,) = admin.compute.read("/os-services?host=host1")["services"]
    cloud.openstack("compute", "service", "delete", service["id"])
    assert list(cloud.providers()) == ["host2"]


@pytest.mark.slow
def test_an_operator_takes_a_host_out_of_use(cloud):
    change = "compute service set --disable --disable-reason fans --down host2 nova-compute"
    cloud.openstack(*change.split())
    rows = cloud.openstack_json("compute", "service", "list", "--long", "--service", "nova-compute")
    assert {row["Host"]: (row["Status"], row["Disabled Reason"], row["Forced Down"]) for row in rows} == {
        "host1": ("enabled", None, False),
        "host2": ("disabled", "fans", True),
    }
    rows = cloud.openstack_json("hypervisor", "list")
    assert {row["Hypervisor Hostname"]: row["State"] for row in rows} == {"host1": "up", "host2": "down"}
