"""Who may do what. The cases come from the table of routes, so a new route is tested by being added."""

import pytest

from harness import Client, until
from tests.api.examples import ROUTES, Examples, belongings
from tests.api.helpers import LIVE, NO_SUCH_ID, names, refusal
from wharfinger.api.policy.defaults import ADMIN, MANAGER, RULES

CHECKS = {name: rule.check for name, rule in RULES.items()}
SERVER_ROUTES = [route for route in ROUTES if route.path.startswith(("/servers/{", "/os-volumes_boot/{"))]


def send(client, route, **things):
    return Examples(**things).send(client, route)


def history(user, server_id):
    return user.compute.read(f"/servers/{server_id}/os-instance-actions")["instanceActions"]


@pytest.mark.parametrize("token", [None, "wrong", "é" * 5000])
def test_every_route_needs_a_valid_token(sqlite_cloud, token):
    client = Client(sqlite_cloud.demo.compute.url, token, "compute")
    for route in ROUTES:
        reply = send(client, route)
        assert reply.status_code == 401, route
        assert "authentication" in reply.json()["error"]["message"]


def test_identity_headers_from_the_client_count_for_nothing(sqlite_cloud):
    claimed = {"X-Roles": "admin", "X-Project-Id": sqlite_cloud.admin.project_id, "X-Identity-Status": "Confirmed"}
    refusal(sqlite_cloud.demo.compute.get("/os-services", headers=claimed), 403)
    Client(sqlite_cloud.demo.compute.url).get("/os-services", headers=claimed, expect=401)


def test_another_projects_server_looks_like_none_on_every_route(cloud, user):
    server = user.boot()
    before = history(user, server["id"])
    for route in SERVER_ROUTES:
        theirs, unknown = (
            refusal(send(cloud.demo.compute, route, server_id=server_id, request_id=before[0]["request_id"]), 404)
            for server_id in (server["id"], NO_SUCH_ID)
        )
        assert theirs.replace(server["id"], NO_SUCH_ID) == unknown
    assert (user.server(server["id"]), history(user, server["id"])) == (server, before)

    through_own = f"/servers/{cloud.demo.create()}/os-instance-actions"
    refusal(cloud.demo.compute.get(f"{through_own}/{before[0]['request_id']}"), 404)
    refusal(cloud.demo.compute.get(f"{through_own}?marker={before[0]['request_id']}"), 400)


def test_no_list_reaches_another_project(cloud, user):
    server_id, compute = user.create(), cloud.demo.compute
    for path in ("/servers", "/servers/detail"):
        for query in ("", f"project_id={user.project_id}", f"tenant_id={user.project_id}", f"user_id={user.id}"):
            assert compute.read(f"{path}?{query}")["servers"] == []
        assert server_id not in compute.get(f"{path}?uuid={server_id}&changes-since=2000-01-01", expect=200).text
        assert "get_all_tenants" in refusal(compute.get(f"{path}?all_tenants=1"), 403)
        assert "not found" in refusal(compute.get(f"{path}?marker={server_id}"), 400)
    assert cloud.admin.servers() == []
    assert names(cloud.admin.servers("all_tenants")) == ["vm"]


def test_another_projects_port_network_and_image_cannot_be_used(cloud, user):
    port = user.network.post("/v2.0/ports", {"port": {"network_id": user.network_id}}, expect=201).json()["port"]
    network = user.network.post("/v2.0/networks", {"network": {"name": "theirs"}}, expect=201).json()["network"]
    image = user.image.post("/v2/images", {"name": "theirs"}, expect=201).json()
    for fields in (
        {"networks": [{"port": port["id"]}]},
        {"networks": [{"uuid": network["id"]}]},
        {"imageRef": image["id"]},
    ):
        assert "could not be found" in refusal(
            cloud.demo.compute.post("/servers", cloud.demo.server_body(**fields)), 400
        )


def test_another_projects_flavor_group_and_neighbour_and_another_users_key_cannot_be_used(cloud, user):
    theirs, demo = belongings(cloud, user), cloud.demo
    for name in ("flavorRef", "key_name"):
        refusal(demo.compute.post("/servers", demo.server_body(**{name: theirs[name]})), 400)
    for name in ("group", "same_host"):
        body = demo.server_body() | {"os:scheduler_hints": {name: theirs[name]}}
        assert "could not be found" in refusal(demo.compute.post("/servers", body), 400)
    cloud.admin.compute.delete(f"/flavors/{theirs['flavor_id']}", expect=202)


def test_a_member_chooses_an_address_only_on_the_projects_own_network(user):
    body = user.server_body(networks=[{"uuid": user.network_id, "fixed_ip": "10.0.200.1"}])
    assert "network:choose_fixed_ip" in refusal(user.compute.post("/servers", body), 403)
    own = user.network.post("/v2.0/networks", {"network": {"name": "own"}}, expect=201).json()["network"]["id"]
    subnet = {"network_id": own, "cidr": "192.0.2.0/24", "ip_version": 4}
    user.network.post("/v2.0/subnets", {"subnet": subnet}, expect=201)
    server = user.boot(networks=[{"uuid": own, "fixed_ip": "192.0.2.9"}])
    assert server["addresses"]["own"][0]["addr"] == "192.0.2.9"


def test_a_reader_only_reads(cloud, user):
    server_id, reader = user.boot(metadata={"1": ""}, tags=["1"])["id"], cloud.new_user("reader", project_of=user)
    request_id = history(user, server_id)[0]["request_id"]
    (port,) = user.network.read(f"/v2.0/ports?device_id={server_id}")["ports"]
    named = {"server_id": server_id, "request_id": request_id, "port_id": port["id"], "network_label": "private"}
    for route in SERVER_ROUTES:
        readable = route.method == "GET" and CHECKS[route.rule] not in (ADMIN, MANAGER)
        found = 404 if "{volume_id}" in route.path else route.status
        assert send(reader.compute, route, **named).status_code == (found if readable else 403), route
    refusal(reader.compute.post("/servers", user.server_body()), 403)


def test_a_reader_is_kept_from_the_proxies_changes_by_the_compute_apis_own_policy(sqlite_cloud):
    reader = sqlite_cloud.new_user("reader")
    proxies = ("/os-floating-ips", "/os-security-group", "/os-volumes", "/os-snapshots")
    routes = [r for r in ROUTES if r.path.startswith(proxies) and r.method != "GET" and r not in SERVER_ROUTES]
    assert len(routes) > 10
    for route in routes:
        assert route.rule in refusal(send(reader.compute, route), 403)


def test_a_member_is_kept_from_what_is_the_operators(sqlite_cloud):
    server_id = sqlite_cloud.demo.create()
    for route in ROUTES:
        changes_a_flavor = route.path.startswith("/flavors") and route.method != "GET"
        if (
            changes_a_flavor
            or route.path.startswith(("/os-hypervisors", "/os-services", "/os-aggregates", "/os-quota-class-sets"))
            or CHECKS.get(route.rule) == ADMIN
        ):
            assert route.rule in refusal(send(sqlite_cloud.demo.compute, route, server_id=server_id), 403)
    sqlite_cloud.demo.delete(server_id)


def test_a_member_moves_no_server_and_a_manager_names_no_host(cloud, user):
    server_id, manager = user.boot()["id"], cloud.new_user("manager", project_of=user)
    for route in ROUTES:
        if CHECKS.get(route.rule) == MANAGER:
            assert route.rule in refusal(send(user.compute, route, server_id=server_id), 403)
    for action, body, rule in [
        ("migrate", {}, "migrate:host"),
        ("os-migrateLive", LIVE, "migrate_live:host"),
        ("unshelve", {}, "unshelve_to_host"),
    ]:
        assert rule in refusal(manager.act(server_id, action, body | {"host": "host9"}, expect=None), 403)
    manager.act(server_id, "os-migrateLive", LIVE)
    user.wait_for(server_id, "ACTIVE")

    own = f"/os-migrations?project_id={user.project_id}"
    (migration,) = manager.compute.read(own)["migrations"]
    assert (migration["instance_uuid"], migration["status"]) == (server_id, "completed")
    assert not any(word in str(migration) for word in (*cloud.hosts, "127.0.0.1"))
    for path in ("/os-migrations", f"/os-migrations?project_id={cloud.admin.project_id}", f"{own}&host=host1"):
        refusal(manager.compute.get(path), 403)


def test_a_lock_stops_every_route_that_would_change_the_server(cloud, user):
    server_id = user.boot()["id"]
    manager = cloud.new_user("manager", project_of=user)
    user.act(server_id, "lock")
    before = user.server(server_id), history(user, server_id)
    harmless = (
        "lock",
        "unlock",
        "createImage",
        "os-getConsoleOutput",
        "createBackup",
        "addSecurityGroup",
        "removeSecurityGroup",
        "addFloatingIp",
        "removeFloatingIp",
    )
    for route in SERVER_ROUTES:
        is_open = route.rule.split(":")[1] in ("os-remote-consoles", "os-server-password", "os-server-tags")
        if route.method != "GET" and route.action not in harmless and not is_open and CHECKS[route.rule] != ADMIN:
            assert refusal(send(manager.compute, route, server_id=server_id), 409) == f"Instance {server_id} is locked"
    assert (user.server(server_id), history(user, server_id)) == before
    user.act(server_id, "os-getConsoleOutput", {}, expect=200)
    user.act(server_id, "createImage", {"name": "backup"})


def test_a_member_neither_sees_nor_picks_hosts(cloud, user):
    server = user.boot()
    assert not any(host in str(server) for host in cloud.hosts)
    assert [len(user.servers(f"host={host}")) for host in cloud.hosts] == [1, 1]
    refusal(user.compute.get("/servers?sort_key=host"), 403)
    for fields in ({"host": "host1"}, {"hypervisor_hostname": "host9"}, {"availability_zone": "nova:host1"}):
        refusal(user.compute.post("/servers", user.server_body(**fields)), 403)


def test_a_policy_file_overrides_the_defaults_and_is_read_again(start_cloud, tmp_path):
    policy = tmp_path / "policy.yaml"
    policy.write_bytes(
        b"\xef\xbb\xbf# As a Windows editor saves it.\r\n"
        b'"os_compute_api:os-hypervisors:list": "role:member"\r\n'
        b'"os_compute_api:servers:stop": "user_id:%(user_id)s"\r\n'
        b'"os_compute_api:servers:show": "@"\r\n'
        b'"os_compute_api:os-services": "user_domain_id:default and is_admin:false"\r\n'
        b'"os_compute_api:os-aggregates:index": "rule:admin_or_owner"\r\n'
        b'"os_compute_api:os-floating-ips:list": "!"\r\n'
        b'"os_compute_api:os-extended-server-attributes": "rule:project_reader_api"\r\n'
    )
    cloud = start_cloud("--hosts", 1, config=f"[oslo_policy]\npolicy_file = {policy}\n")
    demo = cloud.demo
    server = demo.boot()
    assert server["OS-EXT-SRV-ATTR:host"] == "host1"
    demo.compute.get("/os-hypervisors", expect=200)
    refusal(demo.compute.get("/os-hypervisors/detail"), 403)
    # A rule's former name counts, and nobody owns an aggregate.
    demo.compute.get("/os-services", expect=200)
    refusal(demo.compute.get("/os-aggregates"), 403)
    refusal(cloud.new_user().compute.get(f"/servers/{server['id']}"), 404)
    refusal(cloud.new_user(project_of=demo).act(server["id"], "os-stop", expect=None), 403)
    demo.act(server["id"], "os-stop")

    policy.write_text('"os_compute_api:servers:index": "!"\n')
    until(lambda: demo.compute.get("/servers").status_code == demo.compute.get("/os-hypervisors").status_code == 403)
    refusal(demo.compute.get("/os-services"), 403)
