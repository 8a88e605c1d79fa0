import ipaddress
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.standalone.services.helpers import addresses, ids, make, make_network


def update(user, port, fields, expect=200, **headers):
    return user.network.put(f"/v2.0/ports/{port['id']}", {"port": fields}, headers=headers, expect=expect).json()


def ports(user, query=""):
    return ids(user.network.read(f"/v2.0/ports?{query}")["ports"])


def test_any_member_gets_a_port_on_the_private_network(alice):
    port = make(alice, "port", network_id=alice.network_id)
    (address,) = addresses(port)
    (default_group,) = alice.network.read("/v2.0/security-groups")["security_groups"]
    assert ipaddress.ip_address(address) in ipaddress.ip_network("10.0.0.0/16")
    assert (port["project_id"], port["status"]) == (alice.project_id, "DOWN")
    assert port["security_groups"] == [default_group["id"]]


def test_racing_ports_get_each_address_once_and_a_deleted_port_gives_its_own_back(alice):
    network_id = make_network(alice, "192.0.2.0/28")
    with ThreadPoolExecutor(8) as pool:
        body = {"port": {"network_id": network_id}}
        replies = list(pool.map(lambda _: alice.network.post("/v2.0/ports", body), range(20)))
    made = [reply.json()["port"] for reply in replies if reply.status_code == 201]
    assert sorted(addresses(port)[0] for port in made) == sorted(f"192.0.2.{number}" for number in range(2, 15))
    assert {reply.json()["NeutronError"]["type"] for reply in replies if not reply.ok} == {"IpAddressGenerationFailure"}

    alice.network.delete(f"/v2.0/ports/{made[0]['id']}", expect=204)
    assert addresses(make(alice, "port", network_id=network_id)) == addresses(made[0])


def test_a_port_on_a_dual_stack_network_has_an_address_of_each_version(alice):
    network_id = make_network(alice, "2001:db8::/64")
    make(alice, "subnet", network_id=network_id, cidr="192.0.2.0/24", ip_version=4)
    port = make(alice, "port", network_id=network_id)
    assert [ipaddress.ip_address(address).version for address in addresses(port)] == [4, 6]


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"fixed_ips": [{"ip_address": "192.0.2.9"}]}, 409),
        ({"fixed_ips": [{"ip_address": "192.0.2.1"}]}, 409),
        ({"fixed_ips": [{"ip_address": "192.0.2.5"}] * 2}, 409),
        ({"fixed_ips": [{"ip_address": "192.0.2.255"}]}, 400),
        ({"fixed_ips": [{"ip_address": "198.51.100.9"}]}, 400),
        ({"fixed_ips": [{"ip_address": "192.0.2"}]}, 400),
        ({"fixed_ips": [{"subnet_id": "unknown"}]}, 400),
        ({"mac_address": "FA:16:3E:00:00:09"}, 409),
        ({"mac_address": "ff:ff:ff:ff:ff:ff"}, 400),
        ({"security_groups": ["unknown"]}, 404),
        ({"colour": "red"}, 400),
    ],
)
def test_a_port_that_cannot_be_had_is_refused_and_not_made(alice, fields, status):
    network_id = make_network(alice)
    taken = {"fixed_ips": [{"ip_address": "192.0.2.9"}], "mac_address": "fa:16:3e:00:00:09"}
    first = make(alice, "port", network_id=network_id, **taken)
    assert make(alice, "port", status, network_id=network_id, **fields)["message"]
    assert ports(alice) == [first["id"]]


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"cidr": "192.0.2.128/25"}, 400),
        ({"cidr": "198.51.100.0/33"}, 400),
        ({"cidr": "198.51.100.0/31"}, 400),
        ({"cidr": "2001:db8::/64"}, 400),
        ({"gateway_ip": "203.0.113.1"}, 400),
        ({"allocation_pools": [{"start": "198.51.100.9", "end": "198.51.100.5"}]}, 400),
        ({"allocation_pools": [{"start": "198.51.100.1", "end": "198.51.100.5"}]}, 409),
    ],
)
def test_a_subnet_that_makes_no_sense_is_refused(alice, fields, status):
    network_id = make_network(alice)
    make(alice, "subnet", status, **{"network_id": network_id, "cidr": "198.51.100.0/24", "ip_version": 4} | fields)
    assert len(alice.network.read(f"/v2.0/networks/{network_id}")["network"]["subnets"]) == 1


def test_what_a_port_uses_cannot_be_deleted_before_it(alice):
    network_id, group = make_network(alice), make(alice, "security_group", name="web")
    port = make(alice, "port", network_id=network_id, security_groups=[group["id"]])
    used = [f"security-groups/{group['id']}", f"subnets/{port['fixed_ips'][0]['subnet_id']}", f"networks/{network_id}"]
    for path in used:
        alice.network.delete(f"/v2.0/{path}", expect=409)
    for path in [f"ports/{port['id']}", *used]:
        alice.network.delete(f"/v2.0/{path}", expect=204)
        alice.network.get(f"/v2.0/{path}", expect=404)


def test_a_project_neither_sees_nor_touches_anothers_resources(alice, bob):
    network_id = make_network(alice)
    port = make(alice, "port", network_id=network_id)
    for collection, item_id in {
        "networks": network_id,
        "subnets": port["fixed_ips"][0]["subnet_id"],
        "ports": port["id"],
        "security-groups": port["security_groups"][0],
    }.items():
        for query in ("", f"project_id={alice.project_id}"):
            assert item_id not in bob.network.get(f"/v2.0/{collection}?{query}", expect=200).text
        bob.network.get(f"/v2.0/{collection}/{item_id}", expect=404)
        bob.network.delete(f"/v2.0/{collection}/{item_id}", expect=404)
    update(bob, port, {"name": "mine"}, expect=404)
    make(bob, "port", 404, network_id=network_id)
    make(bob, "port", 404, network_id=bob.network_id, security_groups=port["security_groups"])
    make(bob, "port", 403, network_id=bob.network_id, project_id=alice.project_id)


def test_a_member_uses_the_shared_network_but_does_not_rule_it(alice):
    alice.network.delete(f"/v2.0/networks/{alice.network_id}", expect=403)
    make(alice, "subnet", 403, network_id=alice.network_id, cidr="192.0.2.0/24", ip_version=4)
    make(alice, "port", 403, network_id=alice.network_id, fixed_ips=[{"ip_address": "10.0.0.9"}])
    make(alice, "network", 403, shared=True)


def test_a_binding_makes_a_port_active_and_is_hidden_from_its_owner(services, alice):
    port = make(alice, "port", network_id=alice.network_id)
    update(alice, port, {"binding:host_id": "host1"}, expect=403)
    assert update(services.admin, port, {"binding:host_id": "host1"})["port"]["binding:vif_type"] == "ovs"

    shown = alice.network.get(f"/v2.0/ports/{port['id']}")
    assert shown.json()["port"]["status"] == "ACTIVE"
    assert "host1" not in shown.text
    assert ports(alice, "binding:host_id=host1") == []
    assert update(services.admin, port, {"binding:host_id": None})["port"]["status"] == "DOWN"


def test_an_update_of_an_older_revision_is_refused(alice):
    port = make(alice, "port", network_id=alice.network_id)
    condition = {"If-Match": f"revision_number={port['revision_number']}"}
    update(alice, port, {"name": "first"}, **condition)
    update(alice, port, {"name": "second"}, expect=412, **condition)
    assert ports(alice, "name=first") == [port["id"]]


def test_a_port_can_be_made_with_neither_security_nor_groups(alice):
    port = make(alice, "port", network_id=alice.network_id, port_security_enabled=False)
    assert port["security_groups"] == []


def test_ports_are_filtered_and_paged(alice):
    made = [make(alice, "port", network_id=alice.network_id, device_id=device) for device in ("a", "b", "a")]
    assert ports(alice, "device_id=a") == ids(made[::2])
    assert ports(alice, f"fixed_ips=ip_address={addresses(made[1])[0]}") == [made[1]["id"]]

    first = alice.network.read("/v2.0/ports?limit=2&fields=id")
    second = alice.network.read(first["ports_links"][0]["href"])
    assert first["ports"] + second["ports"] == [{"id": port["id"]} for port in made]
    assert "ports_links" not in second


def test_only_an_admin_limits_a_projects_ports(services, alice, bob):
    path = f"/v2.0/quotas/{alice.project_id}"
    assert alice.network.read(path)["quota"]["port"] == -1
    bob.network.get(path, expect=403)
    alice.network.delete(path, expect=403)
    alice.network.put(path, {"quota": {"port": 0}}, expect=403)
    services.admin.network.put(path, {"quota": {"network": 0}}, expect=400)
    services.admin.network.put(path, {"quota": {"port": 0}}, expect=200)
    port = {"port": {"network_id": alice.network_id}}
    assert "OverQuota" in alice.network.post("/v2.0/ports", port, expect=409).text
    services.admin.network.delete(path, expect=204)
    alice.network.post("/v2.0/ports", port, expect=201)
    assert alice.network.read(f"{path}/details")["quota"]["port"] == {"limit": -1, "used": 1, "reserved": 0}
