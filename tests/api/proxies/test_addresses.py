"""Networks, floating IPs and fixed IPs."""

import pytest

from harness.floating_ips import add_pool
from tests.api.helpers import NO_SUCH_ID, act, refusal, unique


def shown(user, server_id):
    networks = user.server(server_id)["addresses"].values()
    return [(address["OS-EXT-IPS:type"], address["addr"]) for addresses in networks for address in addresses]


def ask(user, server_id, action, **body):
    return act(user, server_id, action, body, version="2.43")


@pytest.fixture
def own_network(user):
    """It has room for three addresses: one in its first subnet, and two in its second."""
    network_id = user.network.post("/v2.0/networks", {"network": {"name": "own"}}, expect=201).json()["network"]["id"]
    for cidr, gateway in (("192.0.2.0/30", "192.0.2.1"), ("192.0.2.4/30", None)):
        subnet = {"network_id": network_id, "cidr": cidr, "ip_version": 4, "gateway_ip": gateway}
        user.network.post("/v2.0/subnets", {"subnet": subnet}, expect=201)
    return network_id


@pytest.mark.parametrize("path", ["/os-networks", "/os-tenant-networks"])
def test_a_user_sees_the_networks_that_the_network_service_shows_them(cloud, user, old, own_network, path):
    listed = {network["id"]: network for network in old("GET", path).json()["networks"]}
    assert listed.keys() == {network["id"] for network in user.network.read("/v2.0/networks")["networks"]}
    assert old("GET", f"{path}/{own_network}").json() == {"network": listed[own_network]}
    assert listed[own_network]["label"] == "own"
    refusal(cloud.demo.compute.get(f"{path}/{own_network}", version="2.35"), 404)


def test_a_floating_ip_moves_between_servers_and_each_shows_that_at_once(cloud, user, old):
    add_pool(cloud)
    first, second = user.boot()["id"], user.boot()["id"]
    (fixed,), (other_fixed,) = shown(user, first), shown(user, second)
    assert {"name": "public"} in old("GET", "/os-floating-ip-pools").json()["floating_ip_pools"]
    made = old("POST", "/os-floating-ips", {"pool": "public"}, expect=200).json()["floating_ip"]
    assert (made["pool"], made["fixed_ip"], made["instance_id"]) == ("public", None, None)
    path, floating = f"/os-floating-ips/{made['id']}", ("floating", made["ip"])

    assert ask(user, first, "addFloatingIp", address=made["ip"]).status_code == 202
    assert shown(user, first) == [fixed, floating]
    assert old("GET", "/os-floating-ips").json() == {
        "floating_ips": [made | {"fixed_ip": fixed[1], "instance_id": first}]
    }
    refusal(ask(user, second, "removeFloatingIp", address=made["ip"]), 409)
    refusal(ask(user, second, "addFloatingIp", address=made["ip"], fixed_address=fixed[1]), 400)
    refusal(ask(user, second, "addFloatingIp", address="203.0.113.1"), 404)
    spare = old("POST", "/os-floating-ips", {"pool": "public"}).json()["floating_ip"]
    assert "already" in refusal(ask(user, first, "addFloatingIp", address=spare["ip"]), 400)

    ask(user, second, "addFloatingIp", address=made["ip"], fixed_address=other_fixed[1])
    assert (shown(user, first), shown(user, second)) == ([fixed], [other_fixed, floating])
    ask(user, second, "removeFloatingIp", address=made["ip"])
    assert (shown(user, second), old("GET", path).json()["floating_ip"]) == ([other_fixed], made)

    ask(user, second, "addFloatingIp", address=made["ip"])
    user.delete(second)
    cloud.assert_consistent()
    assert old("GET", path).json()["floating_ip"] == made
    ask(user, first, "addFloatingIp", address=made["ip"])
    old("DELETE", path, expect=202)
    assert shown(user, first) == [fixed]
    refusal(old("GET", path), 404)


def test_a_pool_that_is_unknown_or_empty_is_not_found(cloud, old):
    pool_id = add_pool(cloud, unique("small"), "203.0.113.0/30")
    assert old("POST", "/os-floating-ips", {"pool": pool_id}, expect=200).json()["floating_ip"]["ip"] == "203.0.113.2"
    assert "No more" in refusal(old("POST", "/os-floating-ips", {"pool": pool_id}), 404)
    for body, pool in (({"pool": "private"}, "private"), ({}, "nova"), (None, "nova")):
        assert f"pool {pool} " in refusal(old("POST", "/os-floating-ips", body), 404)


def test_the_operator_names_the_default_pool(start_cloud):
    cloud = start_cloud("--hosts", 1, config="[neutron]\ndefault_floating_pool = public\n[ironic]\nshard = a\n")
    add_pool(cloud)
    assert cloud.demo.compute.post("/os-floating-ips", version=None).json()["floating_ip"]["pool"] == "public"
    assert "[ironic]" in refusal(cloud.admin.compute.get("/os-baremetal-nodes", version=None), 501)


def test_fixed_ips_are_added_until_every_subnet_is_full(user, own_network):
    server_id = user.boot(networks=[{"uuid": own_network}])["id"]
    for _ in range(2):
        assert ask(user, server_id, "addFixedIp", networkId=own_network).status_code == 202
    assert sorted(address for _, address in shown(user, server_id)) == ["192.0.2.2", "192.0.2.5", "192.0.2.6"]
    assert "free address" in refusal(ask(user, server_id, "addFixedIp", networkId=own_network), 400)
    assert "no port" in refusal(ask(user, server_id, "addFixedIp", networkId=NO_SUCH_ID), 400)

    assert ask(user, server_id, "removeFixedIp", address="192.0.2.5").status_code == 202
    assert sorted(address for _, address in shown(user, server_id)) == ["192.0.2.2", "192.0.2.6"]
    refusal(ask(user, server_id, "removeFixedIp", address="192.0.2.5"), 400)


def test_a_member_adds_no_fixed_ip_on_a_network_whose_addresses_are_anothers_to_give(user):
    refusal(ask(user, user.boot()["id"], "addFixedIp", networkId=user.network_id), 403)
