"""Neutron's DNS names, routed networks, trunks and shared security groups."""

import pytest

from harness import until
from tests.api.helpers import HOST
from tests.clients.neutron.site import DNS_DOMAIN
from tests.cloud import consistency
from tests.cloud.steps import do, fenced, live_migrate, refused

CIDRS = {"rack1": "10.1.0.0/24", "rack2": "10.2.0.0/24"}


@pytest.fixture(scope="module")
def routed(site):
    """The ID of a shared network with a segment in each rack, once Neutron has put the hosts into aggregates."""
    admin = site.admin
    vlan = 100 + len(admin.network.read("/v2.0/networks")["networks"])
    first = {"provider:network_type": "vlan", "provider:physical_network": "rack1", "provider:segmentation_id": vlan}
    network_id = admin.add("network", name="routed", **first)["id"]
    admin.add("segment", network_id=network_id, network_type="vlan", physical_network="rack2", segmentation_id=vlan)
    segments = admin.network.read(f"/v2.0/segments?network_id={network_id}")["segments"]
    for segment in segments:
        cidr = CIDRS[segment["physical_network"]]
        admin.add("subnet", network_id=network_id, segment_id=segment["id"], cidr=cidr, ip_version=4)

    def members():
        aggregates = admin.compute.read("/os-aggregates")["aggregates"]
        return sorted(sorted(item["hosts"]) for item in aggregates if any(s["id"] in item["name"] for s in segments))

    until(lambda: members() == [["host1", "host3"], ["host2"]], interval=0.5)
    return network_id


def share(owner, kind, object_id, user):
    policy = {
        "object_type": kind,
        "object_id": object_id,
        "action": "access_as_shared",
        "target_tenant": user.project_id,
    }
    owner.network.post("/v2.0/rbac-policies", {"rbac_policy": policy}, expect=201)


def test_a_port_has_its_servers_hostname_for_as_long_as_it_is_attached(user):
    def names():
        return sorted(port["dns_assignment"][0]["fqdn"] for port in user.ports().values() if port["dns_name"])

    server_id = user.boot(name="Web 1", networks=[{"uuid": user.network_id}, {"port": user.add_port()}])["id"]
    assert names() == [f"web-1.{DNS_DOMAIN}"] * 2
    user.compute.put(f"/servers/{server_id}", {"server": {"hostname": "www"}}, expect=200)
    assert names() == [f"www.{DNS_DOMAIN}"] * 2
    user.delete(server_id)
    assert (len(user.ports()), names()) == (1, [])
    user.boot(hostname="no_dns_name")
    assert names() == []


@pytest.mark.parametrize("brought", [False, True])
def test_a_servers_record_is_published_in_its_users_own_zone(cloud, user, brought):
    def records():
        return {record.name: record.read_text() for record in zone.iterdir()}

    (zone := cloud.neighbours.zones / user.project_id / f"{user.project_id}.example.").mkdir(parents=True)
    network_id = user.add("network", name="own", dns_domain=zone.name)["id"]
    user.add("subnet", network_id=network_id, cidr="192.168.0.0/24", ip_version=4, dns_publish_fixed_ip=True)
    wish = {"port": user.add("port", network_id=network_id)["id"]} if brought else {"uuid": network_id}
    server = user.boot(name="web", networks=[wish])
    address = server["addresses"]["own"][0]["addr"]
    assert records() == {"web": address}
    user.compute.put(f"/servers/{server['id']}", {"server": {"hostname": "www"}}, expect=200)
    assert records() == {"www": address}
    user.delete(server["id"])
    assert records() == {}


def test_servers_on_a_routed_network_stay_with_their_segment(cloud, user, routed):
    admin = cloud.admin
    share(admin, "network", routed, user)
    ports = {
        rack: admin.add("port", network_id=routed, project_id=user.project_id, fixed_ips=[{"ip_address": address}])[
            "id"
        ]
        for rack, address in (("rack1", "10.1.0.9"), ("rack2", "10.2.0.9"))
    }
    alone = user.boot(networks=[{"port": ports["rack2"]}])["id"]
    assert consistency.host_of(cloud, alone) == "host2"

    server_id = user.boot(networks=[{"port": ports["rack1"]}])["id"]
    hosts = [consistency.host_of(cloud, server_id), live_migrate(cloud, server_id)[HOST]]
    hosts.append(do(admin, server_id, "migrate", then="VERIFY_RESIZE")[HOST])
    do(user, server_id, "confirmResize", expect=204)
    with fenced(cloud, hosts[-1]):
        hosts.append(do(admin, server_id, "evacuate", {}, then="SHUTOFF", expect=200)[HOST])
    assert hosts in (["host1", "host3"] * 2, ["host3", "host1"] * 2)


def test_a_new_port_on_a_routed_network_gets_its_address_on_its_hosts_segment(cloud, routed):
    admin = cloud.admin
    server = admin.boot(host="host2", networks=[{"uuid": routed}])
    assert server["addresses"]["routed"][0]["addr"].startswith("10.2.0.")

    elsewhere = admin.add("port", network_id=routed, fixed_ips=[{"ip_address": "10.1.0.10"}])["id"]
    wish = {"interfaceAttachment": {"port_id": elsewhere}}
    assert "segment" in admin.compute.post(f"/servers/{server['id']}/os-interface", wish, expect=409).text
    failed = admin.wait_for(admin.create(host="host2", networks=[{"uuid": routed, "fixed_ip": "10.1.0.11"}]), "ERROR")
    assert "not connected to a port's network segment" in failed["fault"]["message"]
    admin.delete(server["id"], failed["id"])


def test_a_trunk_moves_with_its_server_and_outlives_it(cloud, user):
    server_id = user.boot()["id"]
    (parent_id,), child_id = user.ports(), user.add_port()
    child = {"port_id": child_id, "segmentation_type": "vlan", "segmentation_id": 7}
    trunk_id = user.add("trunk", port_id=parent_id, sub_ports=[child])["id"]
    host = live_migrate(cloud, server_id)[HOST]
    until(lambda: cloud.neighbours.ovn.chassis_of(child_id) == [host], interval=0.3)

    user.delete(server_id)
    parent = cloud.admin.port(parent_id)
    assert [parent[name] for name in ("device_id", "binding:host_id", "description")] == ["", "", ""]
    for path in (f"trunks/{trunk_id}", f"ports/{parent_id}", f"ports/{child_id}"):
        user.network.delete(f"/v2.0/{path}", expect=204)


def test_a_shared_security_group_can_be_used_and_is_shown_under_its_current_name(cloud, user):
    owner, groups = cloud.new_user(), [{"name": "theirs"}]
    group_id = owner.add("security_group", name="theirs")["id"]
    assert "could not be found" in refused(user, 400, security_groups=groups)
    share(owner, "security_group", group_id, user)
    network_id = user.add_network()
    server = user.boot(security_groups=groups, networks=[{"uuid": network_id}])
    assert server["security_groups"] == groups

    owner.network.put(f"/v2.0/security-groups/{group_id}", {"security_group": {"name": "web"}}, expect=200)
    until(lambda: user.server(server["id"])["security_groups"] == [{"name": "web"}], interval=0.5)
    user.network.put(f"/v2.0/networks/{network_id}", {"network": {"name": "lab"}}, expect=200)
    until(lambda: list(user.server(server["id"])["addresses"]) == ["lab"], interval=0.5)
    user.act(server["id"], "removeSecurityGroup", {"name": "web"})
    assert not any(port["security_groups"] for port in user.ports().values())


def test_a_taken_address_and_a_full_quota_are_refused_up_front(cloud, user):
    networks = [{"uuid": user.add_network(), "fixed_ip": "192.168.0.7"}]
    user.add("port", network_id=networks[0]["uuid"], fixed_ips=[{"ip_address": "192.168.0.7"}])
    assert "already in use" in refused(user, 400, networks=networks)
    quota = {"quota": {"port": len(user.ports())}}
    cloud.admin.network.put(f"/v2.0/quotas/{user.project_id}", quota, expect=200)
    assert "Maximum number of ports exceeded" in refused(user, 403)
