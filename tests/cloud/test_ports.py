import re

import pytest

from harness import until
from tests.cloud import consistency
from tests.cloud.steps import refused, switched


@pytest.fixture(scope="module")
def outside(site):
    """The default external network."""
    found = site.admin.network.read("/v2.0/networks?name=outside")["networks"]
    external = {"router:external": True, "is_default": True}
    return found[0]["id"] if found else site.admin.add_network("203.0.113.0/24", name="outside", **external)


def addresses(user, server_id):
    listed = user.server(server_id)["addresses"]
    return {name: [(item["OS-EXT-IPS:type"], item["addr"]) for item in items] for name, items in listed.items()}


def events_answered(cloud, name, port_id):
    """Neutron logs our answer to each event."""
    lines = [line for line in cloud.neighbours.log("neutron").splitlines() if name in line and port_id in line]
    return [int(code) for line in lines for code in re.findall(r"'code': (\d+)", line)]


def test_a_server_joins_a_network_at_an_address_and_a_port_with_the_groups_asked_for(cloud, user):
    own, brought = user.add_network(), user.add_port()
    web = user.add("security_group", name="web")["id"]
    networks = [{"uuid": own, "fixed_ip": "192.168.0.77"}, {"port": brought}]
    server_id = user.boot(networks=networks, security_groups=[{"name": "web"}])["id"]
    given = user.port(brought)["fixed_ips"][0]["ip_address"]
    assert addresses(user, server_id) == {"own": [("fixed", "192.168.0.77")], "private": [("fixed", given)]}
    (made,) = (port for port in user.ports().values() if port["id"] != brought)
    assert (made["security_groups"], made["status"], made["device_owner"]) == ([web], "ACTIVE", "compute:nova")
    consistency.assert_agree(cloud, user)

    assert "192.168.0.77 is already in use" in refused(user, 400, networks=networks[:1])
    user.delete(server_id)
    until(lambda: list(user.ports()) == [brought], interval=0.3)


def test_auto_takes_the_only_network_and_none_takes_none(user):
    assert list(user.boot(networks="auto")["addresses"]) == ["private"]
    assert user.boot(networks="none")["addresses"] == {}
    user.add_network()
    assert "Multiple possible networks" in refused(user, 409, networks="auto")


def test_auto_has_neutron_make_a_network_for_a_project_that_has_none(cloud, user, outside):
    admin, shared = cloud.admin, f"/v2.0/networks/{cloud.admin.network_id}"
    pool = {"name": "pool", "prefixes": ["172.20.0.0/16"], "default_prefixlen": 26, "shared": True, "is_default": True}
    for port in admin.network.read(f"/v2.0/ports?network_id={admin.network_id}")["ports"]:
        admin.network.delete(f"/v2.0/ports/{port['id']}", expect=204)
    admin.network.put(shared, {"network": {"shared": False}}, expect=200)
    try:
        body = {"server": {"name": "vm", "imageRef": user.image_id, "flavorRef": "1", "networks": "auto"}}
        assert "none could be created" in user.compute.post("/servers", body, expect=400).text
        pool_id = admin.add("subnetpool", **pool)["id"]
        server_id = user.compute.post("/servers", body, expect=202).json()["server"]["id"]
    finally:
        admin.network.put(shared, {"network": {"shared": True}}, expect=200)
    admin.network.put(f"/v2.0/subnetpools/{pool_id}", {"subnetpool": {"is_default": False}}, expect=200)
    user.wait_for(server_id, "ACTIVE")
    ((_, address),) = addresses(user, server_id)["auto_allocated_network"]
    assert address.startswith("172.20.")


def test_interfaces_and_security_groups_change_on_a_running_server(cloud, user):
    server_id, own, brought = user.boot()["id"], user.add_network(), user.add_port()
    path = f"/servers/{server_id}/os-interface"
    wishes = {"net_id": own, "fixed_ips": [{"ip_address": "192.168.0.9"}]}, {"port_id": brought}
    made, _ = (user.compute.post(path, {"interfaceAttachment": wish}, expect=200).json() for wish in wishes)
    assert addresses(user, server_id)["own"] == [("fixed", "192.168.0.9")]
    assert "192.168.0.9" in user.compute.post(path, {"interfaceAttachment": wishes[0]}, expect=409).text
    consistency.assert_agree(cloud, user)

    def groups():
        return sorted(group["name"] for group in user.server(server_id)["security_groups"])

    web = user.add("security_group", name="web")["id"]
    user.act(server_id, "addSecurityGroup", {"name": "web"})
    until(lambda: groups() == ["default", "web"])
    user.act(server_id, "removeSecurityGroup", {"name": "default"})
    until(lambda: groups() == ["web"])
    assert [port["security_groups"] for port in user.ports().values()] == [[web]] * 3

    for port_id in (made["interfaceAttachment"]["port_id"], brought):
        user.compute.delete(f"{path}/{port_id}", expect=202)
    until(lambda: sorted(port["device_id"] for port in user.ports().values()) == ["", server_id], interval=0.3)
    assert brought in user.ports()
    consistency.assert_agree(cloud, user)


def test_views_follow_neutrons_events_and_need_no_neutron(cloud, user, outside):
    own = user.add_network()
    router = user.add("router", external_gateway_info={"network_id": outside})["id"]
    (subnet,) = user.network.read(f"/v2.0/networks/{own}")["network"]["subnets"]
    user.network.put(f"/v2.0/routers/{router}/add_router_interface", {"subnet_id": subnet}, expect=200)
    server_id = user.boot(networks=[{"uuid": own, "fixed_ip": "192.168.0.5"}])["id"]
    (port_id,) = consistency.guest(cloud, server_id)["ports"]

    floating = user.add("floatingip", floating_network_id=outside, port_id=port_id)
    both = {"own": [("fixed", "192.168.0.5"), ("floating", floating["floating_ip_address"])]}
    until(lambda: addresses(user, server_id) == both)
    with cloud.neighbours.paused("neutron"):
        assert addresses(user, server_id) == both
        user.boot(networks="none")
    user.network.delete(f"/v2.0/floatingips/{floating['id']}", expect=204)
    until(lambda: addresses(user, server_id) == {"own": [("fixed", "192.168.0.5")]})

    cloud.admin.network.delete(f"/v2.0/ports/{port_id}", expect=204)
    until(lambda: (addresses(user, server_id), consistency.guest(cloud, server_id)["ports"]) == ({}, []))


def test_a_guest_is_held_paused_until_its_port_works(cloud, user):
    with switched(cloud.hosts.values(), "hold/wiring"):
        server_id = user.create()
        (host,) = until(lambda: [host for host in cloud.hosts.values() if server_id in host.guests()])
        until(lambda: host.guests()[server_id]["mode"] == "paused")
        (port_id,) = host.guests()[server_id]["ports"]
        assert (user.server(server_id)["status"], user.port(port_id)["status"]) == ("BUILD", "DOWN")
    user.wait_for(server_id, "ACTIVE")
    assert until(lambda: events_answered(cloud, "network-vif-plugged", port_id), interval=0.3) == [200]


def test_a_host_on_which_a_port_never_works_is_given_up_at_the_deadline(cloud):
    admin = cloud.admin
    with cloud.hosts["host1"].switched("hold/wiring"):
        server = admin.wait_for(admin.create(host="host1"), "ERROR")
    assert "working in time" in server["fault"]["message"]
    until(lambda: admin.network.read(f"/v2.0/ports?device_id={server['id']}")["ports"] == [], interval=0.3)
    admin.delete(server["id"])


def test_a_port_that_no_host_can_bind_fails_the_build_and_is_handed_back(cloud, user):
    port_id = user.add_port()
    with switched(cloud.hosts.values(), "fail/binding"):
        server = user.wait_for(user.create(networks=[{"port": port_id}]), "ERROR")
    assert "bind" in server["fault"]["message"]
    consistency.assert_agree(cloud, user)
    user.boot(networks=[{"port": port_id}])


def test_a_request_beyond_the_quota_of_ports_is_refused(cloud, user):
    cloud.admin.network.put(f"/v2.0/quotas/{user.project_id}", {"quota": {"port": 1}}, expect=200)
    user.add_port()
    assert "Maximum number of ports exceeded" in refused(user, 403)


def test_the_calls_of_a_boot_and_a_delete_are_few_and_carry_the_requests_id(cloud, user):
    def calls(reply):
        listed = cloud.neighbours.calls("neutron", reply.headers["X-OpenStack-Request-ID"])
        return [re.sub(r"(?<= )/(v2.0/)?|[0-9a-f-]{32,}", "", call) for call in listed if "extensions" not in call]

    details = ["GET security-groups", "GET networks", "GET subnets"]
    body = user.server_body()
    with switched(cloud.hosts.values(), "hold/wiring"):
        created = user.compute.post("/servers", body, expect=202)
        until(lambda: calls(created).count("GET ports") >= 2, interval=0.3)
        first, polls = calls(created)[:6], calls(created)[6:]
    assert first == ["GET networks/", "GET quotas//details", "POST ports", *details]
    assert set(polls) == {"GET ports"}
    server_id = user.wait_for(created.json()["server"]["id"], "ACTIVE")["id"]

    deleted = user.compute.delete(f"/servers/{server_id}", expect=204)
    until(lambda: calls(deleted)[-2:] == ["GET ports", "DELETE ports/"], interval=0.3)
