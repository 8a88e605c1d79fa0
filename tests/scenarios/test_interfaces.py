import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import until
from tests.scenarios import steps


def attach(user, server_id, expect=200, **wish):
    reply = user.compute.post(f"/servers/{server_id}/os-interface", {"interfaceAttachment": wish}, expect=expect)
    return reply.json().get("interfaceAttachment")


def listed(user, server_id):
    return [item["port_id"] for item in user.compute.read(f"/servers/{server_id}/os-interface")["interfaceAttachments"]]


def plugged(cloud, server_id):
    return cloud.hosts[steps.host_of(cloud, server_id)].guests()[server_id]["ports"]


def test_a_detach_deletes_a_port_that_was_made_and_hands_back_one_that_was_brought(cloud):
    user, brought = cloud.demo, steps.create_port(cloud.demo)
    server_id = user.boot()["id"]
    (first,) = listed(user, server_id)
    made = attach(user, server_id, net_id=user.network_id)
    assert attach(user, server_id, port_id=brought)["port_state"] == "ACTIVE"
    assert listed(user, server_id) == plugged(cloud, server_id) == [first, made["port_id"], brought]
    assert made["fixed_ips"][0]["ip_address"] in [
        item["addr"] for item in user.server(server_id)["addresses"]["private"]
    ]

    for port_id in (made["port_id"], brought):
        user.compute.delete(f"/servers/{server_id}/os-interface/{port_id}", expect=202)
    until(lambda: list(steps.ports(cloud, device_id=server_id)) == [first])
    assert listed(user, server_id) == plugged(cloud, server_id) == [first]
    assert steps.ports(cloud).keys() & {made["port_id"], brought} == {brought}
    user.compute.delete(f"/servers/{server_id}/os-interface/{brought}", expect=404)
    attach(user, server_id, port_id=brought)


@pytest.mark.process
def test_attaches_and_detaches_that_race_leave_the_server_and_the_network_service_agreeing(cloud):
    user = cloud.demo
    server_id = user.boot()["id"]

    def attach_and_maybe_detach(number):
        port_id = attach(user, server_id, net_id=user.network_id)["port_id"]
        if number % 2:
            user.compute.delete(f"/servers/{server_id}/os-interface/{port_id}", expect=202)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(attach_and_maybe_detach, range(6)))
    cloud.assert_consistent()
    assert len(listed(user, server_id)) == 4
    assert (
        set(listed(user, server_id)) == set(plugged(cloud, server_id)) == steps.ports(cloud, device_id=server_id).keys()
    )


@pytest.mark.process
def test_two_servers_that_race_for_one_port_do_not_both_get_it(cloud):
    user, port_id = cloud.demo, steps.create_port(cloud.demo)
    body = {"interfaceAttachment": {"port_id": port_id}}
    paths = [f"/servers/{user.boot()['id']}/os-interface" for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(lambda path: user.compute.post(path, body).status_code, paths)) == [200, 409]


def test_an_attach_that_the_host_fails_says_why_and_leaves_no_port(cloud):
    server_id = steps.boot_on(cloud, "host1")
    before = listed(cloud.admin, server_id)
    with cloud.hosts["host1"].switched("fail/plug"):
        reply = cloud.admin.compute.post(f"/servers/{server_id}/os-interface", {}, expect=500)
    assert "told to fail each plug" in reply.text
    until(lambda: list(steps.ports(cloud, device_id=server_id)) == before)


def test_wishes_that_cannot_be_met_are_refused(cloud):
    user, server_id = cloud.demo, cloud.demo.boot()["id"]
    attach(user, server_id, 404, port_id=steps.create_port(cloud.admin))
    attach(user, server_id, 404, net_id=server_id)
    attach(user, server_id, 409, port_id=listed(user, server_id)[0])
    attach(user, server_id, 400, port_id=server_id, net_id=server_id)
    attach(user, server_id, 400, fixed_ips=[{"ip_address": "192.0.2.1"}])


def test_a_batch_of_thousands_of_events_is_taken_whole(cloud):
    user, server_id = cloud.demo, cloud.demo.boot()["id"]
    (port_id,) = listed(user, server_id)
    user.network.delete(f"/v2.0/ports/{port_id}", expect=204)
    strangers = [{"name": "network-changed", "server_uuid": str(uuid.UUID(int=n % 120))} for n in range(3000)]
    events = [*strangers, {"name": "network-vif-deleted", "server_uuid": server_id, "tag": port_id}]
    answers = cloud.admin.compute.post("/os-server-external-events", {"events": events}, expect=207).json()["events"]
    assert [answer["code"] for answer in answers] == [404] * 3000 + [200]
    until(lambda: plugged(cloud, server_id) == [])


def test_a_port_that_its_owner_deletes_is_unplugged_on_the_network_services_word(cloud):
    user, server_id = cloud.demo, cloud.demo.boot()["id"]
    (port_id,) = listed(user, server_id)
    event = {"name": "network-vif-deleted", "server_uuid": server_id, "tag": port_id}
    user.compute.post("/os-server-external-events", {"events": [event]}, expect=403)
    user.network.delete(f"/v2.0/ports/{port_id}", expect=204)
    events = {"events": [event, event | {"server_uuid": port_id}]}
    answers = cloud.admin.compute.post("/os-server-external-events", events, expect=207).json()["events"]
    assert [(answer["code"], answer["status"]) for answer in answers] == [(200, "completed"), (404, "failed")]
    until(lambda: plugged(cloud, server_id) == [])
    assert user.server(server_id)["addresses"] == {}


def test_security_groups_are_added_to_every_port_and_removed(cloud):
    user = cloud.demo
    server_id = user.boot(networks=[{"uuid": user.network_id}] * 2)["id"]
    user.network.post("/v2.0/security-groups", {"security_group": {"name": "web"}}, expect=201)

    def shown():
        return sorted(group["name"] for group in user.server(server_id)["security_groups"])

    user.act(server_id, "addSecurityGroup", {"name": "web"})
    assert [len(port["security_groups"]) for port in steps.ports(cloud, device_id=server_id).values()] == [2, 2]
    until(lambda: shown() == ["default", "web"])
    user.act(server_id, "removeSecurityGroup", {"name": "default"})
    until(lambda: shown() == ["web"])
    groups = user.compute.read(f"/servers/{server_id}/os-security-groups")["security_groups"]
    assert [group["name"] for group in groups] == ["web"]
    user.act(server_id, "removeSecurityGroup", {"name": "default"}, expect=404)
    user.act(server_id, "addSecurityGroup", {"name": "nothing"}, expect=404)
