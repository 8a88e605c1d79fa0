import base64
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import until
from harness.keypairs import add_keypair
from tests.api.helpers import NO_SUCH_ID, names, refusal, set_quota


def test_a_server_shows_what_was_asked_for(cloud, user):
    add_keypair(user, "mine")
    user_data = base64.b64encode(b"#cloud-config\n\xff\0").decode()
    asked = {"name": "Café Web.1", "description": "front", "metadata": {"a": "b"}, "tags": ["x"], "key_name": "mine"}
    reply = user.compute.post("/servers", user.server_body(**asked, user_data=user_data), expect=202)
    created = reply.json()["server"]
    assert reply.headers["Location"] == created["links"][0]["href"]

    server = user.wait_for(created["id"], "ACTIVE")
    assert asked.items() <= server.items()
    assert (server["tenant_id"], server["user_id"], server["image"]["id"]) == (user.project_id, user.id, user.image_id)
    assert server["OS-EXT-SRV-ATTR:hostname"] == "cafe-web-1"
    (port,) = user.network.read(f"/v2.0/ports?device_id={server['id']}")["ports"]
    assert server["addresses"]["private"][0]["addr"] == port["fixed_ips"][0]["ip_address"]
    assert cloud.admin.server(server["id"])["OS-EXT-SRV-ATTR:user_data"] == user_data
    assert created["adminPass"] not in cloud.logs()


def test_power_actions_reach_the_guest(cloud):
    admin = cloud.admin
    server = admin.boot()
    server_id, host = server["id"], cloud.hosts[server["OS-EXT-SRV-ATTR:host"]]
    for action, body, status, running in [
        ("os-stop", None, "SHUTOFF", False),
        ("os-start", None, "ACTIVE", True),
        ("reboot", {"type": "SOFT"}, "ACTIVE", True),
        ("os-stop", None, "SHUTOFF", False),
        ("reboot", {"type": "HARD"}, "ACTIVE", True),
    ]:
        admin.act(server_id, action, body)
        admin.wait_for(server_id, status)
        assert host.guests()[server_id]["running"] is running

    def console(length):
        return admin.act(server_id, "os-getConsoleOutput", {"length": length}, expect=200).json()["output"]

    assert console(None).count("GUEST-READY") == 4
    assert (console(1), console(0)) == (f"GUEST-READY {server_id}", "")

    admin.delete(server_id)
    assert server_id not in host.guests()
    assert cloud.allocations(server_id) == {}


def test_an_action_in_the_wrong_state_is_a_conflict(cloud):
    admin = cloud.admin
    with cloud.hosts["host1"].switched("hold/spawn"):
        server_id = admin.create(host="host1")
        assert "vm_state building" in refusal(admin.act(server_id, "os-stop", expect=None), 409)
        assert "not ready" in refusal(admin.act(server_id, "os-getConsoleOutput", {}, expect=None), 409)
    admin.wait_for(server_id, "ACTIVE")
    assert "vm_state active" in refusal(admin.act(server_id, "os-start", expect=None), 409)


@pytest.mark.process
def test_of_racing_stops_one_is_accepted(user):
    server_id = user.boot()["id"]
    with ThreadPoolExecutor(8) as pool:
        statuses = sorted(pool.map(lambda _: user.act(server_id, "os-stop", expect=None).status_code, range(8)))
    assert statuses == [202] + [409] * 7


def test_several_servers_in_one_request(user):
    body = user.server_body(name="node", min_count=3, return_reservation_id=True)
    reservation_id = user.compute.post("/servers", body, expect=202).json()["reservation_id"]
    user.create(name="other")
    assert names(user.servers(f"reservation_id={reservation_id}")) == ["node-3", "node-2", "node-1"]


@pytest.mark.process
def test_of_servers_racing_for_a_port_one_gets_it_and_hands_it_back(user):
    port = user.network.post("/v2.0/ports", {"port": {"network_id": user.network_id}}, expect=201).json()["port"]
    body = user.server_body(networks=[{"port": port["id"]}])
    with ThreadPoolExecutor(4) as pool:
        statuses = sorted(pool.map(lambda _: user.compute.post("/servers", body).status_code, range(4)))
    assert statuses == [202, 409, 409, 409]
    (server,) = user.servers()
    user.wait_for(server["id"], "ACTIVE")
    user.delete(server["id"])
    until(lambda: user.network.read(f"/v2.0/ports/{port['id']}")["port"]["device_id"] == "")


def test_an_update_changes_only_what_it_names(user):
    before = user.boot(description="kept")
    reply = user.compute.put(f"/servers/{before['id']}", {"server": {"name": "renamed"}}, expect=200).json()["server"]
    assert reply == user.server(before["id"]) == before | {"name": "renamed", "updated": reply["updated"]}


def test_a_server_that_fits_nowhere_says_why(cloud, user, new_flavor):
    set_quota(cloud, user, ram=-1)
    server = user.wait_for(user.create(flavorRef=new_flavor(ram=2**31 - 1)["id"]), "ERROR")
    assert "No valid host" in server["fault"]["message"]
    assert "details" not in server["fault"]


def test_a_deleted_or_unknown_server_is_not_found(user):
    server_id = user.create()
    user.delete(server_id)
    for path in (f"/servers/{server_id}", f"/servers/{NO_SUCH_ID}", "/servers/vm"):
        assert "could not be found" in refusal(user.compute.get(path), 404)
        refusal(user.compute.delete(path), 404)
        refusal(user.compute.put(path, {"server": {"name": "x"}}), 404)
        refusal(user.compute.post(f"{path}/action", {"os-start": None}), 404)


def test_hints_are_shown_as_text_whatever_was_sent(user):
    body = user.server_body() | {"os:scheduler_hints": {"number": 1, "nested": [["a"], "b"]}}
    server_id = user.compute.post("/servers", body, expect=202).json()["server"]["id"]
    assert user.server(server_id)["scheduler_hints"] == {"number": ["1"], "nested": ['["a"]', "b"]}


def test_a_server_is_not_pinned_while_it_may_still_change_zones(cloud):
    admin, pin = cloud.admin, {"server": {"pinned_availability_zone": "nova"}}
    server_id = admin.boot()["id"]
    admin.act(server_id, "migrate", None)
    admin.wait_for(server_id, "VERIFY_RESIZE")
    admin.compute.put(f"/servers/{server_id}", pin, version="2.104", expect=409)
    admin.act(server_id, "revertResize", None)
    admin.wait_for(server_id, "ACTIVE")
    admin.compute.put(f"/servers/{server_id}", pin, version="2.104", expect=200)
