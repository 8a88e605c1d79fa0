"""Every route's replies, at every microversion, against Nova's own response schemas."""

import re

import pytest

from conformance.nova.installed import ask_nova, load_schemas
from harness import until
from harness.floating_ips import add_pool
from harness.keypairs import add_keypair, public_key
from tests.api.helpers import HOST, add_image
from tests.api.reply_checker import BARE_METAL, VOLUMES, ReplyChecker, assert_none, edges
from tests.guests.helpers import TYPES, console_url, token_in
from tests.standalone.services import volume_steps
from wharfinger.api.versions import SERVED
from wharfinger.common.http.microversion import Version

pytestmark = [pytest.mark.real, pytest.mark.slow, pytest.mark.timeout(1800)]

# Each call of these takes a move or a host, so they are made only where one of Nova's schemas for them begins or ends.
COSTLY = re.compile(r"POST /servers/{\w*}/action|\w+ .*migrations.*|DELETE /os-services/.*")
OLD_NAME = re.compile(r"\w+ /os-volumes_boot.*")


@pytest.fixture(scope="module")
def schemas():
    return load_schemas()


def servers(ask, cloud, standing):
    admin, demo = cloud.admin, cloud.demo
    server_id = ask(demo, "POST", "/servers", body=demo.server_body())["server"]["id"]
    ask(demo, "DELETE", "/servers/{}", server_id)
    for tail in ("diagnostics", "topology", "os-server-password"):
        ask(admin, "GET", f"/servers/{{}}/{tail}", standing[0])
    ask(demo, "DELETE", "/servers/{}/os-server-password", standing[0])
    for user, scope in ((demo, ""), (admin, "all_tenants=1")):
        for path in ("/servers", "/servers/detail"):
            ask(user, "GET", path, query=scope)
            ask(user, "GET", path, query=f"{scope}&limit=2&changes-since=2000-01-01T00:00:00Z")
        for server_id in standing:
            ask(user, "GET", "/servers/{}", server_id)
            ask(user, "PUT", "/servers/{}", server_id, body={"server": {"name": "renamed"}})
            paging = "limit=1" if ask.has("2.58") else ""
            (action,) = ask(user, "GET", "/servers/{}/os-instance-actions", server_id, query=paging)["instanceActions"]
            ask(user, "GET", "/servers/{}/os-instance-actions/{}", server_id, action["request_id"])


def consoles(ask, cloud, server_id):
    token = token_in(console_url(cloud.demo, server_id))
    for protocol, kind in TYPES.items():
        body = {"remote_console": {"protocol": protocol, "type": kind}}
        ask(cloud.demo, "POST", "/servers/{}/remote-consoles", server_id, body=body)
    ask(cloud.admin, "GET", "/os-console-auth-tokens/{}", token)


def live_migrations(ask, cloud, server_id):
    admin, one = cloud.admin, "/servers/{}/migrations/{}"
    live = {"host": None, "block_migration": False, **({} if ask.has("2.25") else {"disk_over_commit": False})}

    def running():
        return admin.compute.read(f"/os-migrations?instance_uuid={server_id}&status=running")["migrations"]

    for method, path, body in (("DELETE", one, None), ("POST", f"{one}/action", {"force_complete": None})):
        with cloud.hosts[admin.server(server_id)[HOST]].switched("hold/live"):
            ask(admin, "POST", "/servers/{}/action", server_id, body={"os-migrateLive": live})
            (migration,) = until(running)
            ask(admin, "GET", "/os-migrations", query="limit=9")
            for shown in ("/servers/{}", "/servers/{}/migrations", one):
                ask(admin, "GET", shown, server_id, migration["id"])
            ask(admin, method, path, server_id, migration["id"], body=body)
        admin.wait_for(server_id, "ACTIVE")


def evacuation(ask, admin, server_id):
    (service,) = admin.compute.read(f"/os-services?host={admin.server(server_id)[HOST]}")["services"]
    admin.compute.put(f"/os-services/{service['id']}", {"forced_down": True}, expect=200)
    details = {} if ask.has("2.14") else {"onSharedStorage": False}
    ask(admin, "POST", "/servers/{}/action", server_id, body={"evacuate": details})
    admin.wait_for(server_id, "SHUTOFF" if ask.has("2.95") else "ACTIVE")
    admin.compute.put(f"/os-services/{service['id']}", {"forced_down": False}, expect=200)


def other_actions(ask, admin, server_id):
    for action, details, status in [
        ("reboot", {"type": "HARD"}, "ACTIVE"),
        ("changePassword", {"adminPass": "new"}, "ACTIVE"),
        ("os-getConsoleOutput", {}, "ACTIVE"),
        ("os-getVNCConsole", {"type": "novnc"}, "ACTIVE"),
        ("os-getSerialConsole", {"type": "serial"}, "ACTIVE"),
        ("lock", {"locked_reason": "why"}, "ACTIVE"),
        ("rebuild", {"imageRef": admin.image_id}, "ACTIVE"),
        ("unlock", None, "ACTIVE"),
        ("createImage", {"name": "copy"}, "ACTIVE"),
        ("createBackup", {"name": "copy", "backup_type": "daily", "rotation": 1}, "ACTIVE"),
        ("injectNetworkInfo", None, "ACTIVE"),
        ("trigger_crash_dump", None, "ACTIVE"),
        ("removeSecurityGroup", {"name": "default"}, "ACTIVE"),
        ("addSecurityGroup", {"name": "default"}, "ACTIVE"),
        ("os-stop", None, "SHUTOFF"),
        ("os-start", None, "ACTIVE"),
        ("pause", None, "PAUSED"),
        ("unpause", None, "ACTIVE"),
        ("suspend", None, "SUSPENDED"),
        ("resume", None, "ACTIVE"),
        ("rescue", None, "RESCUE"),
        ("unrescue", None, "ACTIVE"),
        ("resize", {"flavorRef": "2"}, "VERIFY_RESIZE"),
        ("revertResize", None, "ACTIVE"),
        ("migrate", None, "VERIFY_RESIZE"),
        ("confirmResize", None, "ACTIVE"),
        ("shelve", None, "SHELVED"),
        ("shelveOffload", None, "SHELVED_OFFLOADED"),
        ("unshelve", None, "ACTIVE"),
        ("os-resetState", {"state": "error"}, "ERROR"),
    ]:
        ask(admin, "POST", "/servers/{}/action", server_id, body={action: details})
        admin.wait_for(server_id, status)
        ask(admin, "GET", "/servers/{}", server_id)
    ask(admin, "DELETE", "/servers/{}", server_id)
    until(lambda: admin.server(server_id)["status"] == "SOFT_DELETED")
    ask(admin, "GET", "/servers/{}", server_id)
    for action in ("restore", "forceDelete"):
        ask(admin, "POST", "/servers/{}/action", server_id, body={action: None})


def flavors(ask, admin):
    asked = {"name": "mine", "id": "mine", "vcpus": 1, "ram": 1, "disk": 1, "os-flavor-access:is_public": False}
    ask(admin, "POST", "/flavors", body={"flavor": asked})
    for method, tail, body in [
        ("POST", "/os-extra_specs", {"extra_specs": {"mine": "a"}}),
        ("PUT", "/os-extra_specs/{}", {"mine": "b"}),
        ("GET", "/os-extra_specs/{}", None),
        ("GET", "/os-extra_specs", None),
        ("GET", "", None),
        ("PUT", "", {"flavor": {"description": "d"}}),
        ("DELETE", "/os-extra_specs/{}", None),
        ("POST", "/action", {"addTenantAccess": {"tenant": admin.project_id}}),
        ("GET", "/os-flavor-access", None),
        ("POST", "/action", {"removeTenantAccess": {"tenant": admin.project_id}}),
    ]:
        ask(admin, method, "/flavors/{}" + tail, "mine", "mine", body=body)
    for path in ("/flavors", "/flavors/detail"):
        ask(admin, "GET", path, query="limit=3&is_public=None")
    ask(admin, "DELETE", "/flavors/{}", "mine")


def keypairs(ask, user):
    key = {"public_key": public_key()} if ask.has("2.92") else {}
    ask(user, "POST", "/os-keypairs", body={"keypair": {"name": "new", **key}})
    ask(user, "GET", "/os-keypairs", query="limit=1")
    ask(user, "GET", "/os-keypairs/{}", "new")
    ask(user, "DELETE", "/os-keypairs/{}", "new")


def hosts(ask, admin):
    service, *_ = ask(admin, "GET", "/os-services")["services"]
    named = {"host": "host1", "binary": "nova-compute"}
    ask(admin, "PUT", "/os-services/force-down", body=named | {"forced_down": False})
    ask(admin, "PUT", "/os-services/disable-log-reason", body=named | {"disabled_reason": "why"})
    ask(admin, "PUT", "/os-services/disable", body=named)
    ask(admin, "PUT", "/os-services/enable", body=named)
    ask(admin, "PUT", "/os-services/{}", service["id"], body={"status": "enabled"})
    for query in ("", "with_servers=true"):
        ask(admin, "GET", "/os-hypervisors/detail", query=f"{query}&limit=1")
        (node,) = ask(admin, "GET", "/os-hypervisors", query=query)["hypervisors"]
        ask(admin, "GET", "/os-hypervisors/{}", node["id"], query=query)
    for path in ("/os-hypervisors/statistics", "/os-hypervisors/{}/search", "/os-hypervisors/{}/servers"):
        ask(admin, "GET", path, "host")
    ask(admin, "GET", "/os-hypervisors/{}/uptime", node["id"])
    ask(admin, "PUT", "/os-hosts/{}", "host1", body={"status": "enable"})
    for path in ("/os-hosts", "/os-hosts/{}"):
        ask(admin, "GET", path, "host1")


def discovery(ask, user):
    for template in ("/", "/versions/{}"):
        ask.check(user.compute.read(template.format("v2.1"), version=str(ask.version)), "GET", template)
    ask(user, "GET", "/extensions")
    ask(user, "GET", "/extensions/{}", "os-hosts")


def server_groups(ask, user):
    rules = {"max_server_per_host": 2}
    policy = {"policy": "anti-affinity", "rules": rules} if ask.has("2.64") else {"policies": ["affinity"]}
    group = ask(user, "POST", "/os-server-groups", body={"server_group": {"name": "mine", **policy}})["server_group"]
    body = user.server_body(networks="none") | {"os:scheduler_hints": {"group": group["id"]}}
    member = user.compute.post("/servers", body, expect=202).json()["server"]["id"]
    ask(user, "GET", "/os-server-groups")
    ask(user, "GET", "/os-server-groups/{}", group["id"])
    ask(user, "GET", "/servers/{}", user.wait_for(member, "ACTIVE")["id"])
    ask(user, "DELETE", "/os-server-groups/{}", group["id"])
    user.delete(member)


def aggregates(ask, admin):
    asked = {"aggregate": {"name": "mine", "availability_zone": "nova"}}
    aggregate_id = ask(admin, "POST", "/os-aggregates", body=asked)["aggregate"]["id"]
    ask(admin, "PUT", "/os-aggregates/{}", aggregate_id, body={"aggregate": {"name": "renamed"}})
    for action in ({"set_metadata": {"metadata": {"a": "b"}}}, {"add_host": {"host": "host1"}}):
        ask(admin, "POST", "/os-aggregates/{}/action", aggregate_id, body=action)
    for path in ("/os-aggregates", "/os-aggregates/{}", "/os-availability-zone", "/os-availability-zone/detail"):
        ask(admin, "GET", path, aggregate_id)
    ask(admin, "POST", "/os-aggregates/{}/images", aggregate_id, body={"cache": [{"id": admin.image_id}]})
    ask(admin, "POST", "/os-aggregates/{}/action", aggregate_id, body={"remove_host": {"host": "host1"}})
    ask(admin, "DELETE", "/os-aggregates/{}", aggregate_id)


def quotas(ask, admin):
    theirs = admin.add_user().project_id
    for query in ("", "user_id=someone"):
        ask(admin, "PUT", "/os-quota-sets/{}", theirs, body={"quota_set": {"cores": 1}}, query=query)
        for method, tail in (("GET", ""), ("GET", "/detail"), ("DELETE", "")):
            ask(admin, method, "/os-quota-sets/{}" + tail, theirs, query=query)
    ask(admin, "PUT", "/os-quota-class-sets/{}", "gold", body={"quota_class_set": {"server_groups": 1}})
    ask(admin, "GET", "/os-quota-sets/{}/defaults", theirs)
    for path in ("/os-quota-class-sets/{}", "/limits"):
        ask(admin, "GET", path, "gold")


def usage(ask, admin, project_id):
    period = "start=2000-01-01T00:00:00" + "&limit=9" * ask.has("2.40")
    for detailed in (0, 1):
        ask(admin, "GET", "/os-simple-tenant-usage", query=f"{period}&detailed={detailed}")
    for project in (project_id, "nobody"):
        ask(admin, "GET", "/os-simple-tenant-usage/{}", project, query=period)
    for path in ("/os-instance_usage_audit_log", "/os-instance_usage_audit_log/{}"):
        ask(admin, "GET", path, "2026-01-31 12:00:00")


def interfaces(ask, cloud, server_id):
    demo, one = cloud.demo, "/servers/{}/os-interface/{}"
    asked = {"interfaceAttachment": {"tag": "nic"} if ask.has("2.49") else {}}
    attached = ask(demo, "POST", "/servers/{}/os-interface", server_id, body=asked)
    port_id = attached["interfaceAttachment"]["port_id"]
    for path in ("/servers/{}/os-interface", one, "/servers/{}/os-security-groups", "/servers/{}/ips"):
        ask(demo, "GET", path, server_id, port_id)
    ask(demo, "GET", "/servers/{}/ips/{}", server_id, "private")
    event = {"name": "network-changed", "server_uuid": server_id, "tag": port_id}
    ask(cloud.admin, "POST", "/os-server-external-events", body={"events": [event]})
    ask(demo, "DELETE", one, server_id, port_id)


def labels(ask, user, server_id):
    for method, tail, body in [
        ("PUT", "/metadata", {"metadata": {"a": "b"}}),
        ("POST", "/metadata", {"metadata": {"c": "d"}}),
        ("PUT", "/metadata/{}", {"meta": {"a": "e"}}),
        ("PUT", "/tags", {"tags": ["b"]}),
        ("PUT", "/tags/{}", None),
        *(("GET", tail, None) for tail in ("/metadata", "/metadata/{}", "/tags", "/tags/{}")),
        *(("DELETE", tail, None) for tail in ("/metadata/{}", "/tags/{}", "/tags")),
    ]:
        ask(user, method, "/servers/{}" + tail, server_id, "a", body=body)


def image_proxy(ask, user, server_id):
    if ask.has("2.39"):
        return
    image_id = add_image(user, instance_uuid=server_id, auto_disk_config="True")
    for method, tail, body in [
        ("PUT", "/metadata/{}", {"meta": {"a": "e"}}),
        ("POST", "/metadata", {"metadata": {"c": "d"}}),
        *(("GET", tail, None) for tail in ("", "/metadata", "/metadata/{}")),
        ("DELETE", "/metadata/{}", None),
    ]:
        ask(user, method, "/images/{}" + tail, image_id, "a", body=body)
    for path in ("/images", "/images/detail"):
        ask(user, "GET", path, query="limit=2")
    ask(user, "PUT", "/images/{}/metadata", image_id, body={"metadata": {"a": "b"}})
    ask(user, "DELETE", "/images/{}", image_id)


def network_proxy(ask, cloud, server_id):
    if ask.has("2.36"):
        return
    demo, described = cloud.demo, {"security_group": {"name": "web", "description": "d"}}
    for user in (demo, cloud.admin):
        for path in ("/os-networks", "/os-networks/{}", "/os-tenant-networks", "/os-tenant-networks/{}"):
            ask(user, "GET", path, demo.network_id)

    floating_ip = ask(demo, "POST", "/os-floating-ips", body={"pool": "public"})["floating_ip"]
    ask(demo, "POST", "/servers/{}/action", server_id, body={"addFloatingIp": {"address": floating_ip["ip"]}})
    for path in ("/os-floating-ip-pools", "/os-floating-ips", "/os-floating-ips/{}"):
        ask(demo, "GET", path, floating_ip["id"])
    ask(demo, "DELETE", "/os-floating-ips/{}", floating_ip["id"])

    group_id = ask(demo, "POST", "/os-security-groups", body=described)["security_group"]["id"]
    for fields in ({"group_id": group_id}, {"ip_protocol": "tcp", "from_port": 80, "to_port": 80}):
        asked = {"security_group_rule": {"parent_group_id": group_id, **fields}}
        rule = ask(demo, "POST", "/os-security-group-rules", body=asked)["security_group_rule"]
    ask(demo, "PUT", "/os-security-groups/{}", group_id, body=described)
    for path in ("/os-security-groups", "/os-security-groups/{}"):
        ask(demo, "GET", path, group_id)
    ask(demo, "DELETE", "/os-security-group-rules/{}", rule["id"])
    ask(demo, "DELETE", "/os-security-groups/{}", group_id)


def volume_proxy(ask, user, server_id):
    if ask.has("2.36"):
        return
    volume_id = ask(user, "POST", "/os-volumes", body={"volume": {"size": 1}})["volume"]["id"]
    volume_steps.attach(user, server_id, volume_steps.wait_for(user, volume_id, "available"))
    asked = {"snapshot": {"volume_id": volume_id, "force": True}}
    snapshot_id = ask(user, "POST", "/os-snapshots", body=asked)["snapshot"]["id"]
    volume_steps.wait_for(user, snapshot_id, "available", "snapshot")
    for path, item_id in (("/os-snapshots", snapshot_id), ("/os-volumes", volume_id)):
        for tail in ("", "/detail", "/{}"):
            ask(user, "GET", path + tail, item_id)
    ask(user, "DELETE", "/os-snapshots/{}", snapshot_id)
    volume_steps.detach(user, server_id, volume_id)
    ask(user, "DELETE", "/os-volumes/{}", volume_id)


def addresses(ask, admin, server_id, floating_address):
    if ask.has("2.44"):
        return
    (first,) = admin.server(server_id)["addresses"]["private"]
    for action, details in [
        ("addFloatingIp", {"address": floating_address}),
        ("removeFloatingIp", {"address": floating_address}),
        ("addFixedIp", {"networkId": admin.network_id}),
        ("removeFixedIp", {"address": first["addr"]}),
    ]:
        ask(admin, "POST", "/servers/{}/action", server_id, body={action: details})


def test_the_extensions_are_novas(sqlite_cloud):
    (theirs,) = ask_nova("extensions", [{}])
    for root, names in theirs.items():
        listed = sqlite_cloud.demo.compute.read(sqlite_cloud.demo.compute.url.replace("/v2.1", root) + "/extensions")
        assert [[extension["alias"], extension["name"]] for extension in listed["extensions"]] == names


def test_replies_under_the_old_name_of_servers_fit_novas_schemas(schemas, start_cloud):
    cloud = start_cloud("--hosts", 2)
    admin, problems, one = cloud.admin, {}, "/os-volumes_boot/{}"
    for version in edges(schemas, OLD_NAME)[:-1]:
        ask = ReplyChecker(schemas, version, problems)
        server_id = ask(admin, "POST", "/os-volumes_boot", body=admin.server_body())["server"]["id"]
        admin.wait_for(server_id, "ACTIVE")
        for action, details, status in [
            ("reboot", {"type": "HARD"}, "ACTIVE"),
            ("rebuild", {"imageRef": admin.image_id}, "ACTIVE"),
            ("createImage", {"name": "copy"}, "ACTIVE"),
            ("trigger_crash_dump", None, "ACTIVE"),
            ("os-stop", None, "SHUTOFF"),
            ("os-start", None, "ACTIVE"),
            ("resize", {"flavorRef": "2"}, "VERIFY_RESIZE"),
            ("revertResize", None, "ACTIVE"),
            ("resize", {"flavorRef": "2"}, "VERIFY_RESIZE"),
            ("confirmResize", None, "ACTIVE"),
        ]:
            ask(admin, "POST", one + "/action", server_id, body={action: details})
            admin.wait_for(server_id, status)
        for path in ("/os-volumes_boot", "/os-volumes_boot/detail", one):
            ask(admin, "GET", path, server_id)
        ask(admin, "PUT", one, server_id, body={"server": {"name": "renamed"}})
        ask(admin, "DELETE", one, server_id)
        until(lambda: not admin.servers())
        assert ask.matching(OLD_NAME) == []
    assert_none(problems)


def test_replies_fit_novas_schemas(schemas, start_cloud):
    # Every route at every microversion is more than a project may change in five minutes.
    cloud = start_cloud("--hosts", 1, config="[api]\nmax_changes = 0\n")
    demo, host = cloud.demo, cloud.hosts["host1"]
    add_keypair(demo, "key")
    add_pool(cloud)
    full = {"description": "d", "metadata": {"a": "b"}, "tags": ["t"], "key_name": "key", "user_data": "YQ=="}
    standing = [demo.boot(**full, accessIPv4="192.0.2.1", config_drive=True)["id"], demo.boot(networks="none")["id"]]
    with host.switched("fail/spawn"):
        standing.append(demo.wait_for(demo.create(), "ERROR")["id"])

    problems, wired = {}, demo.boot()["id"]
    for minor in range(SERVED.first.minor, SERVED.last.minor + 1):
        ask = ReplyChecker(schemas, Version(2, minor), problems)
        servers(ask, cloud, standing)
        consoles(ask, cloud, standing[0])
        flavors(ask, cloud.admin)
        keypairs(ask, demo)
        server_groups(ask, cloud.demo)
        aggregates(ask, cloud.admin)
        quotas(ask, cloud.admin)
        hosts(ask, cloud.admin)
        discovery(ask, demo)
        usage(ask, cloud.admin, demo.project_id)
        interfaces(ask, cloud, wired)
        labels(ask, demo, wired)
        image_proxy(ask, demo, wired)
        network_proxy(ask, cloud, standing[0])
        volume_proxy(ask, demo, wired)
        elsewhere = [route for pattern in (COSTLY, VOLUMES, OLD_NAME, BARE_METAL) for route in ask.matching(pattern)]
        assert [route for route in ask.unseen if route.is_served and route not in elsewhere] == []
    assert_none(problems)


def test_replies_to_actions_fit_novas_schemas(schemas, start_cloud):
    cloud = start_cloud("--hosts", 3, config="[DEFAULT]\nreclaim_instance_interval = 3600\nshelved_offload_time = -1\n")
    admin, problems = cloud.admin, {}
    add_keypair(admin, "key")
    add_pool(cloud)
    floating_ip = admin.compute.post("/os-floating-ips", {"pool": "public"}, version="2.1").json()["floating_ip"]
    (spare,) = admin.compute.read("/os-services?host=host3")["services"]
    ReplyChecker(schemas, SERVED.last, problems)(admin, "DELETE", "/os-services/{}", spare["id"])

    with_agent = add_image(admin, hw_qemu_guest_agent="yes")
    for version in edges(schemas, COSTLY):
        ask = ReplyChecker(schemas, version, problems)
        server_id = admin.boot(key_name="key", user_data="YQ==", imageRef=with_agent)["id"]
        addresses(ask, admin, server_id, floating_ip["ip"])
        live_migrations(ask, cloud, server_id)
        evacuation(ask, admin, server_id)
        other_actions(ask, admin, server_id)
        assert [route for route in ask.matching(COSTLY) if "/os-services" not in route.path] == []
    assert_none(problems)
