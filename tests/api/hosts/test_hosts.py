import uuid

import pytest

from harness import until
from tests.api.helpers import HOST, NO_SUCH_ID, act, pages, refusal


def hypervisor(cloud, name, query="", version="2.87"):
    path = f"/os-hypervisors/detail?hypervisor_hostname_pattern={name}&{query}"
    (found,) = cloud.admin.compute.read(path, version=version)["hypervisors"]
    return found


def test_services_have_novas_binary_name(cloud):
    def listed(query):
        services = cloud.admin.compute.read(f"/os-services?{query}")["services"]
        return sorted((item["binary"], item["host"], item["status"], item["state"]) for item in services)

    both = [("nova-compute", host, "enabled", "up") for host in ("host1", "host2")]
    assert listed("")[:2] == listed("binary=nova-compute") == both
    assert listed("host=host1") == both[:1]
    assert listed("binary=nova-api") == listed("host=host1%20") == listed("host=HOST1") == []


@pytest.mark.parametrize(
    ("change", "shown", "host_status"),
    [
        ({"status": "disabled", "disabled_reason": "new fans 🐳"}, ("disabled", "up"), "MAINTENANCE"),
        ({"forced_down": True}, ("enabled", "down"), "DOWN"),
    ],
)
def test_a_host_taken_out_of_use_gets_no_server_until_it_is_put_back(cloud, service, change, shown, host_status):
    admin, path = cloud.admin, f"/os-services/{service['id']}"
    resident = admin.boot(host="host2")
    changed = admin.compute.put(path, change, expect=200).json()["service"]
    assert change.items() <= changed.items()
    for view in (changed, hypervisor(cloud, "host2")):
        assert (view["status"], view["state"]) == shown
    assert admin.server(resident["id"])["host_status"] == host_status
    assert [admin.boot()[HOST] for _ in range(3)] == ["host1"] * 3

    restored = admin.compute.put(path, {"status": "enabled", "forced_down": False}, expect=200).json()["service"]
    assert restored == service | {"updated_at": restored["updated_at"]}
    assert admin.boot(host="host2")[HOST] == "host2"


def test_before_2_53_a_service_is_named_in_the_body(cloud, service):
    compute, named = cloud.admin.compute, {"host": "host2", "binary": "nova-compute"}
    for verb, more, expected in [
        ("disable", {}, {"status": "disabled"}),
        ("disable-log-reason", {"disabled_reason": "why"}, {"status": "disabled", "disabled_reason": "why"}),
        ("enable", {}, {"status": "enabled"}),
        ("force-down", {"forced_down": True}, {"forced_down": True}),
    ]:
        reply = compute.put(f"/os-services/{verb}", named | more, version="2.52", expect=200)
        assert reply.json()["service"] == named | expected
        assert expected.items() <= compute.read("/os-services?host=host2")["services"][0].items()
    refusal(compute.put("/os-services/disable", named | {"host": "host9"}, version="2.52"), 404)
    assert "forced_down" in refusal(compute.put("/os-services/force-down", named, version="2.52"), 400)
    refusal(compute.put("/os-services/disable", named, version="2.53"), 404)


def test_bad_changes_to_a_service(cloud, service):
    compute = cloud.admin.compute
    for body in ({}, {"status": "off"}, {"disabled_reason": "x"}, {"status": "enabled", "disabled_reason": "x"}):
        refusal(compute.put(f"/os-services/{service['id']}", body), 400)
    refusal(compute.put("/os-services/host2", {"status": "disabled"}), 400)
    refusal(compute.put(f"/os-services/{NO_SUCH_ID}", {"status": "disabled"}), 404)


def test_a_hypervisors_figures_follow_its_servers(cloud):
    cloud.assert_consistent()
    before = hypervisor(cloud, "host1")
    server = cloud.admin.boot(host="host1", flavorRef="2")
    after = hypervisor(cloud, "host1", "with_servers=true")
    growth = {"vcpus_used": 1, "memory_mb_used": 2048, "free_ram_mb": -2048, "local_gb_used": 20, "running_vms": 1}
    assert {name: after[name] - before[name] for name in growth} == growth
    assert after["servers"] == [{"uuid": server["id"], "name": server["OS-EXT-SRV-ATTR:instance_name"]}]
    assert after["id"] == cloud.providers()["host1"]
    assert "vcpus" not in hypervisor(cloud, "host1", version="2.88")
    totals = cloud.admin.compute.read("/os-hypervisors/statistics", version="2.87")["hypervisor_statistics"]
    assert (totals["count"], totals["running_vms"], totals["vcpus"]) == (2, 1, 2 * after["vcpus"])


@pytest.mark.parametrize(("version", "id_type"), [("2.52", int), ("2.53", str)])
def test_hypervisors_in_pages_and_by_id(cloud, version, id_type):
    compute = cloud.admin.compute
    (first,), (second,), () = pages(compute, "/os-hypervisors/detail?limit=1", "hypervisors", version=version)
    assert {first["hypervisor_hostname"], second["hypervisor_hostname"]} == {"host1", "host2"}
    assert type(second["id"]) is id_type
    assert compute.read(f"/os-hypervisors/{second['id']}", version=version)["hypervisor"]["id"] == second["id"]
    refusal(compute.get(f"/os-hypervisors/{NO_SUCH_ID}", version=version), 404)
    refusal(compute.get("/os-hypervisors?marker=9999", version=version), 400)


@pytest.mark.real
@pytest.mark.slow
def test_a_host_in_a_silent_cell_is_unknown(mariadb_cloud):
    def shown(version):
        services = mariadb_cloud.admin.compute.read("/os-services?binary=nova-compute", version=version)["services"]
        return {(service["status"], service["state"]) for service in services}

    admin = mariadb_cloud.admin
    server_id = admin.boot()["id"]
    with mariadb_cloud.paused("cell1"):
        until(lambda: shown("2.69") == {("UNKNOWN", "up")})
        assert shown("2.68") == {("enabled", "up")}
        message = refusal(act(admin, server_id, "evacuate", {}), 400)
        assert "is silent" in message
        assert "forced-down" in message
    until(lambda: shown("2.69") == {("enabled", "up")})
    admin.delete(server_id)


def test_a_host_in_doubt_shows_as_disabled_and_cannot_be_enabled(cloud, service):
    compute, stranger = cloud.admin.compute, cloud.hosts["host2"].folder / "guests" / f"{uuid.uuid4()}.json"

    def shown():
        return compute.read("/os-services?host=host2")["services"][0]

    stranger.write_text('{"vcpus": 1, "memory_mb": 512, "running": true}')
    try:
        until(lambda: shown()["status"] == "disabled")
        reason, node = shown()["disabled_reason"], hypervisor(cloud, "host2")
        assert all(words in reason for words in ("a guest that no order made", stranger.stem, "wharfinger audit"))
        assert (node["status"], node["service"]["disabled_reason"]) == ("disabled", reason)
        assert "guest keep" in compute.put(f"/os-services/{service['id']}", {"status": "enabled"}, expect=409).text
        compute.put("/os-services/enable", {"host": "host2", "binary": "nova-compute"}, version="2.52", expect=409)
        assert shown()["disabled_reason"] == reason
    finally:
        stranger.unlink()
    until(lambda: shown()["status"] == "enabled")


def test_a_service_is_deleted_once_no_server_lives_on_it_and_its_provider_goes_with_it(start_cloud):
    cloud = start_cloud("--hosts", 3)
    admin, compute = cloud.admin, cloud.admin.compute
    server_id = admin.boot(host="host1")["id"]
    (service,) = compute.read("/os-services?host=host1")["services"]
    path = f"/os-services/{service['id']}"
    assert server_id in refusal(compute.delete(path), 409)
    assert len(cloud.host_states()) == 3

    # The dead host still holds a claim, which only a conductor may drop.
    cloud.hosts["host1"].set("off")
    compute.put(path, {"forced_down": True}, expect=200)
    admin.act(server_id, "evacuate", {"host": "host2"}, expect=200)
    admin.wait_for(server_id, "SHUTOFF")
    compute.delete(path, expect=204)
    assert set(cloud.providers()) == set(cloud.host_states()) == {"host2", "host3"}
    refusal(compute.delete(path), 404)

    (service,) = compute.read("/os-services?host=host3", version="2.52")["services"]
    refusal(compute.delete(f"/os-services/{service['id']}", version="2.53"), 400)
    refusal(compute.delete(f"/os-services/{NO_SUCH_ID}", version="2.52"), 400)
    compute.delete(f"/os-services/{service['id']}", version="2.52", expect=204)
    assert [node["hypervisor_hostname"] for node in compute.read("/os-hypervisors")["hypervisors"]] == ["host2"]
