"""Routes that only older clients call, and those of Nova's that are refused."""

import re

import pytest

from harness import until
from tests.api.helpers import NO_SUCH_ID, act, actions, refusal
from wharfinger.api.routes import unsupported
from wharfinger.api.versions import SERVED, overlap
from wharfinger.common.http.microversion import Version

OLD = {"version": "2.42"}


def test_extensions_say_which_of_novas_are_not_available(sqlite_cloud):
    compute = sqlite_cloud.demo.compute
    listed = {extension["alias"]: extension for extension in compute.read("/extensions")["extensions"]}
    assert compute.read("/extensions/os-keypairs")["extension"] == listed["os-keypairs"]
    available = {alias for alias, extension in listed.items() if "does not have" not in extension["description"]}
    assert {"os-volumes", "os-floating-ips"} <= available
    assert "os-cells" in listed.keys() - available
    refusal(compute.get("/extensions/OS-EXT-VIF-NET"), 404)
    compute.read(compute.url.replace("/v2.1", "/v2") + "/extensions/OS-EXT-VIF-NET")


def test_a_version_can_be_asked_for_by_its_id(sqlite_cloud):
    compute = sqlite_cloud.demo.compute
    assert compute.read("/versions/v2.1") == compute.read("/")
    refusal(compute.get("/versions/v3"), 404)


def test_a_host_shows_what_each_project_has_on_it(cloud, user, new_flavor):
    flavor = new_flavor(vcpus=2, ram=96, disk=3)
    host = cloud.admin.server(user.boot(flavorRef=flavor["id"])["id"])["OS-EXT-SRV-ATTR:host"]
    rows = {
        row["resource"].pop("project"): row["resource"]
        for row in cloud.admin.compute.read(f"/os-hosts/{host}", **OLD)["host"]
    }
    used = {"host": host, "cpu": 2, "memory_mb": 96, "disk_gb": 3}
    assert rows.pop("(total)")["memory_mb"] > 96
    assert rows == dict.fromkeys(("(used_now)", "(used_max)", user.project_id), used)


def test_a_host_that_is_disabled_leaves_the_list(cloud, service):
    compute = cloud.admin.compute

    def listed(query=""):
        hosts = compute.read(f"/os-hosts?{query}", **OLD)["hosts"]
        return sorted(host["host_name"] for host in hosts if host["service"] == "compute")

    assert (listed("zone=nova"), listed("zone="), listed("zone=x")) == (["host1", "host2"], ["host1", "host2"], [])
    assert compute.put("/os-hosts/host2", {"status": "Disable"}, **OLD).json() == {
        "host": "host2",
        "status": "disabled",
    }
    assert "maintenance" in refusal(
        compute.put("/os-hosts/host2", {"status": "enable", "maintenance_mode": "enable"}, **OLD), 501
    )
    assert listed() == ["host1"]
    assert compute.read("/os-services?host=host2")["services"][0]["status"] == "disabled"
    refusal(compute.put("/os-hosts/host2", {}, **OLD), 400)
    refusal(compute.get("/os-hosts/host1/reboot", **OLD), 501)
    for path in ("/os-hosts/host9", "/os-hosts/host9/reboot"):
        assert "host9" in refusal(compute.get(path, **OLD), 404)
    refusal(compute.get("/os-hosts", version="2.43"), 404)


@pytest.mark.parametrize(
    ("before", "beginning", "ending"),
    [
        ("2026-01-31 12:00:00", "2025-12-01", "2026-01-01"),
        ("2026-03-01 00:00:00", "2026-01-01", "2026-02-01"),
        ("2026-03-01 00:00:00.5", "2026-02-01", "2026-03-01"),
    ],
)
def test_the_audit_log_is_of_the_last_whole_month_and_no_host_has_run(sqlite_cloud, before, beginning, ending):
    log = sqlite_cloud.admin.compute.read(f"/os-instance_usage_audit_log/{before}")["instance_usage_audit_log"]
    assert (log["period_beginning"], log["period_ending"]) == (f"{beginning} 00:00:00", f"{ending} 00:00:00")
    assert (log["num_hosts_not_run"], log["num_hosts_done"], log["log"]) == (2, 0, {})


@pytest.mark.parametrize("before", ["soon", "2026-02-30 00:00:00", "0001-01-01 00:00:00"])
def test_the_audit_log_of_no_real_time_is_refused(sqlite_cloud, before):
    refusal(sqlite_cloud.admin.compute.get(f"/os-instance_usage_audit_log/{before}"), 400)


def test_injecting_network_info_reads_the_ports_anew(cloud, user):
    server_id = user.boot()["id"]
    (port,) = user.network.read(f"/v2.0/ports?device_id={server_id}")["ports"]
    user.network.put(f"/v2.0/ports/{port['id']}", {"port": {"security_groups": []}}, expect=200)
    assert user.server(server_id)["security_groups"]
    cloud.admin.act(server_id, "injectNetworkInfo")
    until(lambda: not user.server(server_id).get("security_groups"))


def test_a_server_has_no_numa_nodes(user):
    path = f"/servers/{user.create()}/topology"
    assert user.compute.read(path, version="2.78") == {"nodes": [], "pagesize_kb": None}
    refusal(user.compute.get(path, version="2.77"), 404)


def test_what_is_not_served_says_so_and_is_not_found_outside_its_microversions(sqlite_cloud):
    demo = sqlite_cloud.demo
    server_id = demo.create()
    for route in unsupported.ROUTES:
        path = re.sub(r"{\w+}", NO_SUCH_ID, route.path.replace("{server_id}", server_id))
        body = {route.action: {}} if route.action else None
        first, last = overlap(route.versions, SERVED)
        for version in (first, last):
            reply = demo.compute.request(route.method, path, body, version=str(version))
            assert route.handler.feature in refusal(reply, route.status), route
        for version in filter(SERVED.covers, (Version(2, first.minor - 1), Version(2, last.minor + 1))):
            if route.path == "/os-console-auth-tokens/{token}":
                # Later microversions serve it.
                continue
            reply = demo.compute.request(route.method, path, body, version=str(version))
            assert "at microversion" in refusal(reply, 404), route
    assert "resetNetwork" not in refusal(act(demo, server_id, "dance"), 400)
    demo.delete(server_id)


def test_each_way_of_asking_for_an_accelerator_or_trusted_certificates_is_refused(cloud, user, new_flavor):
    def port(**fields):
        asked = {"port": {"network_id": user.network_id, **fields}}
        return user.network.post("/v2.0/ports", asked, expect=201).json()["port"]["id"]

    flavor_id, server_id = new_flavor()["id"], user.boot()["id"]
    specs = {"extra_specs": {"accel:device_profile": "fpga"}}
    cloud.admin.compute.post(f"/flavors/{flavor_id}/os-extra_specs", specs, expect=200)
    ports = port(device_profile="fpga"), port(**{"binding:vnic_type": "accelerator-direct"})
    trusted, action = {"trusted_image_certificates": [NO_SUCH_ID]}, f"/servers/{server_id}/action"
    for path, body in [
        ("/servers", user.server_body(flavorRef=flavor_id)),
        (action, {"resize": {"flavorRef": flavor_id}}),
        *(("/servers", user.server_body(networks=[{"port": port_id}])) for port_id in ports),
        *((f"/servers/{server_id}/os-interface", {"interfaceAttachment": {"port_id": port_id}}) for port_id in ports),
        ("/servers", user.server_body(**trusted)),
        (action, {"rebuild": {"imageRef": user.image_id, **trusted}}),
    ]:
        assert "does not support" in refusal(user.compute.post(path, body), 400), body
    assert (len(user.servers()), actions(user, server_id)) == (1, ["create"])
