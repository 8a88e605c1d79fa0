"""The Compute API's proxy routes, on the real Glance, Neutron and Cinder."""

import functools

import pytest

from harness import until
from harness.floating_ips import add_pool
from tests.api.helpers import NO_SUCH_ID, names, pages, refusal, unique


@pytest.fixture
def old(user):
    return functools.partial(user.compute.request, version=None)


def test_images(user, old):
    image_id, _ = (user.add_image(name=name, batch=user.id) for name in "ab")
    query = f"property-batch={user.id}&changes-since=2001-01-01T00:00:00Z&status=ACTIVE&limit=1"
    listed = [
        image for page in pages(user.compute, f"/images/detail?{query}", "images", version=None) for image in page
    ]
    assert (sorted(names(listed)), listed[0]["metadata"]) == (["a", "b"], {"batch": user.id})
    path = f"/images/{image_id}"
    for metadata in ({"a": "1"}, {"a": "2"}, {"a": "2"}, {}):
        assert old("PUT", f"{path}/metadata", {"metadata": metadata}, expect=200).json() == {"metadata": metadata}
    refusal(old("GET", f"/images?marker={NO_SUCH_ID}"), 400)
    refusal(old("DELETE", f"/images/{user.image_id}"), 403)
    old("DELETE", path, expect=204)
    refusal(old("GET", path), 404)


def test_addresses(cloud, user, old):
    pool, own = unique("pool"), user.add_network()
    pool_id, server_id = add_pool(cloud, pool, "172.25.0.0/24"), user.boot(networks=[{"uuid": own}])["id"]
    act = functools.partial(old, "POST", f"/servers/{server_id}/action")

    def shown():
        return [address["addr"] for address in user.server(server_id)["addresses"]["own"]]

    assert old("GET", f"/os-networks/{own}").json()["network"]["label"] == "own"
    made = old("POST", "/os-floating-ips", {"pool": pool}, expect=200).json()["floating_ip"]
    cloud.admin.network.put(f"/v2.0/quotas/{user.project_id}", {"quota": {"floatingip": 1}}, expect=200)
    refusal(old("POST", "/os-floating-ips", {"pool": pool}), 403)
    assert "not reachable" in refusal(act({"addFloatingIp": {"address": made["ip"]}}), 400)

    router = user.add("router", external_gateway_info={"network_id": pool_id})["id"]
    (subnet,) = user.network.read(f"/v2.0/networks/{own}")["network"]["subnets"]
    user.network.put(f"/v2.0/routers/{router}/add_router_interface", {"subnet_id": subnet}, expect=200)
    (fixed,) = shown()
    act({"addFloatingIp": {"address": made["ip"]}}, expect=202)
    until(lambda: shown() == [fixed, made["ip"]])
    assert old("GET", "/os-floating-ips").json()["floating_ips"] == [
        made | {"fixed_ip": fixed, "instance_id": server_id}
    ]
    act({"removeFloatingIp": {"address": made["ip"]}}, expect=202)
    old("DELETE", f"/os-floating-ips/{made['id']}", expect=202)

    act({"addFixedIp": {"networkId": own}}, expect=202)
    act({"removeFixedIp": {"address": fixed}}, expect=202)
    until(lambda: len(shown()) == 1 and fixed not in shown())


def test_security_groups(old):
    described = {"security_group": {"name": "web", "description": "Web servers"}}
    group_id = old("POST", "/os-security-groups", described, expect=200).json()["security_group"]["id"]
    path, rules = f"/os-security-groups/{group_id}", []
    for fields in (
        {"ip_protocol": "tcp", "from_port": 1, "to_port": 65535, "cidr": "2001:db8::/32"},
        {"ip_protocol": "icmp", "from_port": -1, "to_port": -1},
        {"group_id": group_id},
    ):
        asked = {"security_group_rule": {"parent_group_id": group_id, **fields}}
        rules.append(old("POST", "/os-security-group-rules", asked, expect=200).json()["security_group_rule"])
        assert (rules[-1]["from_port"], rules[-1]["to_port"]) == (fields.get("from_port"), fields.get("to_port"))
        refusal(old("POST", "/os-security-group-rules", asked), 400)
    old("DELETE", f"/os-security-group-rules/{rules.pop()['id']}", expect=202)
    group = old("PUT", path, described, expect=200).json()["security_group"]
    assert sorted(group["rules"], key=str) == sorted(rules, key=str)
    assert names(old("GET", "/os-security-groups").json()["security_groups"]) == ["default", "web"]
    old("DELETE", path, expect=202)
    refusal(old("GET", path), 404)


def test_volumes(user, old):
    asked = {"volume": {"size": 1, "display_name": "data", "metadata": {"a": "b"}}}
    volume_id = old("POST", "/os-volumes", asked, expect=200).json()["volume"]["id"]
    user.wait_for_volume(volume_id, "available")
    (volume,) = old("GET", "/os-volumes").json()["volumes"]
    assert (volume["displayName"], volume["metadata"], volume["attachments"]) == ("data", {"a": "b"}, [{}])
    snapshot = old("POST", "/os-snapshots", {"snapshot": {"volume_id": volume_id}}, expect=200).json()["snapshot"]
    path = f"/os-snapshots/{snapshot['id']}"
    until(lambda: old("GET", path).json()["snapshot"]["status"] == "available")
    refusal(old("DELETE", f"/os-volumes/{volume_id}"), 400)
    old("DELETE", path, expect=202)
    until(lambda: not old("GET", "/os-snapshots/detail").json()["snapshots"])
    old("DELETE", f"/os-volumes/{volume_id}", expect=202)
    until(lambda: old("GET", f"/os-volumes/{volume_id}").status_code == 404)
