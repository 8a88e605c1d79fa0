"""What a server's request is checked against in the network service, and what that service learns of the server."""

import pytest

from harness import until
from tests.api.helpers import unique
from wharfinger.conductor.reconcilers import name_watch
from wharfinger.standalone.services import network_api


def add(user, kind, **fields):
    path = "rbac-policies" if kind == "rbac_policy" else f"{kind.replace('_', '-')}s"
    return user.network.post(f"/v2.0/{path}", {kind: fields}, expect=201).json()[kind]["id"]


def add_network(user, **fields):
    network_id = add(user, "network", **fields)
    add(user, "subnet", network_id=network_id, cidr="192.0.2.0/24", ip_version=4)
    return network_id


def ports(user):
    return {port["id"]: port for port in user.network.read("/v2.0/ports")["ports"]}


def dns_names(user):
    return sorted(port["dns_name"] for port in ports(user).values())


def attach(user, server_id, expect, **wish):
    return user.compute.post(f"/servers/{server_id}/os-interface", {"interfaceAttachment": wish}, expect=expect)


def test_a_taken_address_is_refused_up_front(user):
    network_id = add_network(user)
    networks = [{"uuid": network_id, "fixed_ip": "192.0.2.9"}]
    server_id = user.boot(networks=networks)["id"]
    assert (
        "192.0.2.9 is already in use"
        in user.compute.post("/servers", user.server_body(networks=networks), expect=400).text
    )
    attach(user, server_id, 409, net_id=network_id, fixed_ips=[{"ip_address": "192.0.2.9"}])
    assert (len(user.servers()), len(ports(user))) == (1, 1)


def test_the_port_quota_refuses_a_request_or_lowers_its_count(cloud, user):
    cloud.admin.network.put(f"/v2.0/quotas/{user.project_id}", {"quota": {"port": 5}}, expect=200)
    brought, two = add(user, "port", network_id=user.network_id), [{"uuid": user.network_id}] * 2
    refusal = user.compute.post("/servers", user.server_body(networks=two, min_count=3), expect=403)
    assert "Maximum number of ports exceeded" in refusal.text
    user.create(networks=two, max_count=5)
    until(lambda: [server["status"] for server in user.servers()] == ["ACTIVE"] * 2)
    user.compute.post("/servers", user.server_body(), expect=403)
    attach(user, user.boot(networks=[{"port": brought}])["id"], 403, net_id=user.network_id)


def test_a_port_quota_that_is_set_or_lifted_applies_at_once(cloud, user):
    user.boot()
    for limit, status in ((1, 403), (-1, 202), (0, 403)):
        cloud.admin.network.put(f"/v2.0/quotas/{user.project_id}", {"quota": {"port": limit}}, expect=200)
        user.compute.post("/servers", user.server_body(), expect=status)


def test_a_server_without_a_port_gets_no_security_group_and_no_port_on_one_of_several_networks(user):
    server_id = user.boot(networks="none")["id"]
    add(user, "security_group", name="web")
    user.act(server_id, "addSecurityGroup", {"name": "web"}, expect=404)
    add_network(user)
    assert "Multiple possible networks" in attach(user, server_id, 400).text


def test_a_shared_security_group_can_be_used_and_the_projects_own_comes_first(cloud, user):
    owner, name = cloud.new_user(), unique("group")
    shared = add(owner, "security_group", name=name)
    body = user.server_body(security_groups=[{"name": name}])
    user.compute.post("/servers", body, expect=400)
    grant = {"object_type": "security_group", "action": "access_as_shared", "target_tenant": user.project_id}
    add(owner, "rbac_policy", object_id=shared, **grant)
    server = user.boot(security_groups=[{"name": name}])
    assert server["security_groups"] == [{"name": name}]

    own = add(user, "security_group", name=name)
    user.act(server["id"], "addSecurityGroup", {"name": name})
    assert [port["security_groups"] for port in ports(user).values()] == [[shared, own]]
    user.act(server["id"], "removeSecurityGroup", {"name": shared})
    assert [port["security_groups"] for port in ports(user).values()] == [[own]]


def test_a_renamed_network_or_security_group_is_shown_under_its_new_name(user, monkeypatch):
    monkeypatch.setattr(name_watch, "NAMES_PER_PAGE", 3)
    monkeypatch.setattr(network_api, "MAX_PAGE", 2)
    for _ in range(3):
        add(user, "security_group")
    network_id, group_id = add_network(user, name="old"), add(user, "security_group", name="old")
    server_id = user.boot(networks=[{"uuid": network_id}], security_groups=[{"name": "old"}])["id"]
    user.network.put(f"/v2.0/security-groups/{group_id}", {"security_group": {"name": "web"}}, expect=200)
    until(lambda: user.server(server_id)["security_groups"] == [{"name": "web"}], 120, interval=1)
    user.network.put(f"/v2.0/networks/{network_id}", {"network": {"name": "lab"}}, expect=200)
    until(lambda: list(user.server(server_id)["addresses"]) == ["lab"], 120, interval=1)


@pytest.mark.parametrize("dns_domain", ["", "example.org."])
def test_ports_have_their_servers_hostname_unless_the_user_has_named_them(user, dns_domain):
    network_id = add_network(user, dns_domain=dns_domain)
    plain, named = (add(user, "port", network_id=network_id, dns_name=name) for name in ("", "own"))
    server_id = user.boot(name="Web 1", networks=[{"uuid": network_id}, {"port": plain}, {"port": named}])["id"]
    attach(user, server_id, 200, net_id=network_id)
    assert dns_names(user) == ["own", *["web-1"] * 3]
    assert {port["status"] for port in ports(user).values()} == {"ACTIVE"}

    user.compute.put(f"/servers/{server_id}", {"server": {"hostname": "WWW"}}, expect=200)
    assert dns_names(user) == ["own", *["www"] * 3]
    user.act(server_id, "rebuild", {"imageRef": user.image_id, "hostname": "zed"})
    user.wait_for(server_id, "ACTIVE")
    assert dns_names(user) == ["own", *["zed"] * 3]

    user.delete(server_id)
    assert {key: port["dns_name"] for key, port in ports(user).items()} == {plain: "", named: "own"}


def test_the_conductor_renames_a_port_that_the_request_has_missed(user):
    server_id = user.boot(name="first")["id"]
    (port_id,) = ports(user)
    user.compute.put(f"/servers/{server_id}", {"server": {"hostname": "second"}}, expect=200)
    user.network.put(f"/v2.0/ports/{port_id}", {"port": {"dns_name": "first"}}, expect=200)
    until(lambda: dns_names(user) == ["second"], 60, interval=2)


def test_a_hostname_that_is_no_dns_name_leaves_the_port_unnamed(user):
    brought = add(user, "port", network_id=user.network_id)
    user.boot(hostname="a_b", networks=[{"uuid": user.network_id}, {"port": brought}])
    assert dns_names(user) == ["", ""]
