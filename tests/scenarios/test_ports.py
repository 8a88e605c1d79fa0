import pytest

from harness import until
from tests.scenarios import steps


def one_brought_and_two_made(user, port_id):
    return [{"port": port_id}, {"uuid": user.network_id}, {"uuid": user.network_id}]


def assert_handed_back(cloud, port_id):
    port = steps.ports(cloud)[port_id]
    assert (port["device_id"], port["device_owner"], port["binding:host_id"]) == ("", "", "")


def test_a_retry_on_another_host_ends_with_exactly_the_ports_asked_for(cloud):
    brought = steps.create_port(cloud.demo)
    server_id = steps.begin_held_build(cloud, "host1", networks=one_brought_and_two_made(cloud.demo, brought))
    first = steps.ports(cloud, device_id=server_id)
    assert len(first) == 3
    with steps.only_enabled(cloud, "host2"), cloud.hosts["host1"].switched("fail/spawn"):
        cloud.hosts["host1"].clear("hold/spawn")
        steps.wait_until_on(cloud, server_id, "host2")

    ports = steps.ports(cloud, device_id=server_id)
    assert ports.keys() == first.keys()
    shown = [address["OS-EXT-IPS-MAC:mac_addr"] for address in cloud.demo.server(server_id)["addresses"]["private"]]
    assert sorted(shown) == sorted(port["mac_address"] for port in ports.values())
    assert shown[0] == ports[brought]["mac_address"]


def test_a_build_that_fails_everywhere_leaves_no_port_that_it_made_and_hands_back_the_users(cloud):
    brought = steps.create_port(cloud.demo)
    before = steps.ports(cloud).keys()
    for host in cloud.hosts.values():
        host.set("fail/spawn")
    server_id = cloud.demo.create(networks=one_brought_and_two_made(cloud.demo, brought))
    assert "told to fail each spawn" in cloud.demo.wait_for(server_id, "ERROR")["fault"]["message"]
    steps.wait_until_nowhere(cloud, server_id)
    assert steps.ports(cloud).keys() == before
    assert_handed_back(cloud, brought)


def test_a_users_port_serves_one_server_at_a_time_and_outlives_it(cloud):
    port_id = steps.create_port(cloud.demo)
    networks = [{"port": port_id}]
    first = cloud.demo.create(networks=networks)
    cloud.demo.compute.post("/servers", cloud.demo.server_body(networks=networks), expect=409)
    addresses = cloud.demo.wait_for(first, "ACTIVE")["addresses"]

    cloud.demo.delete(first)
    cloud.assert_consistent()
    assert_handed_back(cloud, port_id)
    assert cloud.demo.boot(networks=networks)["addresses"] == addresses


def test_an_address_that_neutron_refuses_fails_the_build_with_the_cause_and_leaves_no_other_port(cloud):
    admin, outside = cloud.admin, "203.0.113.9"
    server_id = admin.create(networks=[{"uuid": admin.network_id}, {"uuid": admin.network_id, "fixed_ip": outside}])
    assert f"{outside} is in no subnet" in admin.wait_for(server_id, "ERROR")["fault"]["message"]
    steps.wait_until_nowhere(cloud, server_id)


def test_a_server_whose_port_the_user_has_deleted_is_deleted_all_the_same(cloud):
    brought = steps.create_port(cloud.demo)
    server_id = cloud.demo.boot(networks=one_brought_and_two_made(cloud.demo, brought))["id"]
    made = next(port_id for port_id in steps.ports(cloud, device_id=server_id) if port_id != brought)
    for port_id in (brought, made):
        cloud.demo.network.delete(f"/v2.0/ports/{port_id}", expect=204)
    cloud.demo.delete(server_id)
    steps.wait_until_nowhere(cloud, server_id)


def test_a_port_that_only_claims_to_be_the_servers_is_left_alone(cloud):
    server_id, port_id = steps.boot_on(cloud, "host1"), steps.create_port(cloud.demo)
    cloud.demo.network.put(f"/v2.0/ports/{port_id}", {"port": {"device_id": server_id}}, expect=200)
    cloud.admin.delete(server_id)
    cloud.assert_consistent()
    assert list(steps.ports(cloud, device_id=server_id)) == [port_id]


@pytest.mark.real
@pytest.mark.slow
def test_a_retry_waits_out_a_crash_of_the_network_service(distributed):
    server_id = steps.begin_held_build(distributed, "host1")
    first = steps.ports(distributed, device_id=server_id).keys()
    with steps.only_enabled(distributed, "host3"), distributed.hosts["host1"].switched("fail/spawn"):
        with distributed.paused("services"):
            distributed.hosts["host1"].clear("hold/spawn")
            until(lambda: f"Server {server_id} must wait for another OpenStack service" in distributed.logs())
            distributed.kill("services")
        until(lambda: steps.guests_of(distributed, server_id) == {"host3": True})
    steps.wait_until_on(distributed, server_id, "host3")
    assert steps.ports(distributed, device_id=server_id).keys() == first
