"""Replies about servers and their history that were once different from Nova's."""

import pytest

from harness import until
from tests.api.helpers import LIVE, NO_SUCH_ID, act, add_image, names, refusal


def events(user, server_id, request_id, **options):
    path = f"/servers/{server_id}/os-instance-actions/{request_id}"
    return user.compute.read(path, **options)["instanceAction"]["events"]


def request_id(response):
    return response.headers["X-OpenStack-Request-ID"]


def test_an_event_names_its_host_to_an_admin_and_its_host_id_to_the_owner(cloud, user):
    created = user.compute.post("/servers", user.server_body(), expect=202)
    server_id = created.json()["server"]["id"]
    host_id = user.wait_for(server_id, "ACTIVE")["hostId"]
    (source,) = [event["host"] for event in events(cloud.admin, server_id, request_id(created))]
    assert source == cloud.admin.server(server_id)["OS-EXT-SRV-ATTR:host"]
    (event,) = events(user, server_id, request_id(created))
    assert (event["event"], event["hostId"], "host" in event) == ("compute__do_build_and_run_instance", host_id, False)
    assert not {"host", "hostId"} & events(cloud.admin, server_id, request_id(created), version="2.61")[0].keys()

    moved = cloud.admin.act(server_id, "os-migrateLive", LIVE)
    destination = cloud.admin.wait_for(server_id, "ACTIVE")["OS-EXT-SRV-ATTR:host"]
    shelved = user.act(server_id, "shelve")
    user.wait_for(server_id, "SHELVED_OFFLOADED")
    deleted = user.compute.delete(f"/servers/{server_id}", expect=204)
    until(lambda: not user.servers())
    found = [events(cloud.admin, server_id, request_id(reply))[0] for reply in (created, moved, shelved, deleted)]
    assert [event.get("host") for event in found] == [source, destination, destination, None]
    assert (found[-1]["event"], found[-1]["hostId"]) == ("compute_terminate_instance", "")


def test_a_confirm_names_the_source(cloud):
    admin = cloud.admin
    server_id = admin.boot(host="host1")["id"]
    admin.act(server_id, "migrate")
    admin.wait_for(server_id, "VERIFY_RESIZE")
    confirmed = admin.act(server_id, "confirmResize", expect=204)
    admin.wait_for(server_id, "ACTIVE")
    assert [event["host"] for event in events(admin, server_id, request_id(confirmed))] == ["host1"]


def test_a_reset_has_no_event(cloud):
    server_id = cloud.admin.boot()["id"]
    reset = cloud.admin.act(server_id, "os-resetState", {"state": "error"})
    assert events(cloud.admin, server_id, request_id(reset)) == []


def test_a_deleted_servers_migrations_are_listed_only_on_request(cloud):
    admin = cloud.new_user("admin")
    kept, deleted = (admin.boot()["id"] for _ in range(2))
    for server_id in (kept, deleted):
        admin.act(server_id, "os-migrateLive", LIVE)
        admin.wait_for(server_id, "ACTIVE")
    admin.delete(deleted)

    def listed(query=""):
        found = admin.compute.read(f"/os-migrations?project_id={admin.project_id}&{query}")["migrations"]
        return [migration["instance_uuid"] for migration in found]

    assert listed() == [kept]
    assert listed(f"instance_uuid={deleted}") == [deleted]
    assert listed("changes-since=2000") == listed("changes-before=2999") == [deleted, kept]


def test_a_disabled_host_is_in_maintenance_even_if_it_is_silent(cloud, service):
    admin = cloud.admin
    server_id = admin.boot(host="host2")["id"]
    with cloud.hosts["host2"].switched("off"):
        until(lambda: admin.server(server_id)["host_status"] == "UNKNOWN")
        admin.compute.put(f"/os-services/{service['id']}", {"status": "disabled"}, expect=200)
        assert admin.server(server_id)["host_status"] == "MAINTENANCE"


def test_a_filter_with_a_leading_underscore_is_refused_only_to_an_admin_from_2_75(cloud, user):
    user.boot()
    for version in ("2.74", "2.75"):
        assert names(user.compute.read("/servers?_context=a", version=version)["servers"]) == ["vm"]
    cloud.admin.compute.get("/servers?_context=a", version="2.74", expect=200)
    assert "_context" in refusal(cloud.admin.compute.get("/servers/detail?_context=a", version="2.75"), 400)


@pytest.mark.parametrize("name", ["project_id", "tenant_id"])
def test_an_empty_project_filter_matches_no_server(cloud, user, name):
    user.boot()
    assert cloud.admin.servers(f"all_tenants=1&{name}=") == []
    assert names(cloud.admin.servers(f"all_tenants=1&{name}={user.project_id}")) == ["vm"]


def test_only_an_admins_marker_may_be_another_projects_server(cloud, user):
    cloud.admin.boot(name="older")
    marker = user.boot()["id"]
    assert names(cloud.admin.servers(f"marker={marker}")) == ["older"]
    refusal(cloud.demo.compute.get(f"/servers?marker={marker}"), 400)


def test_a_change_without_parameters_ignores_its_query(user):
    path = f"/servers/{user.boot()['id']}?force=1"
    refusal(user.compute.get(path, version="2.102"), 400)
    refusal(user.compute.delete("/os-keypairs/key?force=1", version="2.102"), 400)
    user.compute.delete(path, version="2.102", expect=204)


@pytest.mark.parametrize("hints", [{"group": []}, {"group": ""}, {"_nova_check_type": "rebuild"}])
def test_an_empty_or_reserved_hint_is_dropped(user, hints):
    created = user.compute.post("/servers", user.server_body() | {"os:scheduler_hints": hints}, expect=202)
    assert user.wait_for(created.json()["server"]["id"], "ACTIVE")["scheduler_hints"] == {}


def test_a_rebuild_takes_the_disk_configuration_from_its_image_unless_it_sets_one(user):
    server_id, automatic = user.boot()["id"], add_image(user, auto_disk_config="true")
    for body, expected in (
        ({"imageRef": automatic}, "AUTO"),
        ({"imageRef": user.image_id}, "MANUAL"),
        ({"imageRef": automatic, "OS-DCF:diskConfig": "MANUAL"}, "MANUAL"),
    ):
        user.act(server_id, "rebuild", body)
        assert user.wait_for(server_id, "ACTIVE")["OS-DCF:diskConfig"] == expected


def test_a_backups_location_can_be_read(user):
    backup = {"name": "backup", "backup_type": "daily", "rotation": 1}
    location = act(user, user.boot()["id"], "createBackup", backup, version="2.1").headers["Location"]
    assert user.compute.read(location, version="2.1")["image"]["name"] == "backup"


def test_each_external_event_gets_its_own_answer(cloud):
    def answer(expected, server_id, name, **more):
        body = {"events": [{"server_uuid": server_id, "name": name, **more}]}
        (event,) = cloud.admin.compute.post("/os-server-external-events", body, expect=expected).json()["events"]
        return event["code"], event["status"]

    server_id = cloud.admin.boot()["id"]
    assert answer(207, NO_SUCH_ID, "network-changed") == (404, "failed")
    assert answer(207, server_id, "accelerator-request-bound") == (400, "failed")
    assert answer(200, server_id, "network-changed", status="failed") == (200, "completed")


def test_a_request_that_no_neighbour_could_serve_gets_400(user):
    server_id = user.boot(networks="none")["id"]
    assert "no fixed address" in refusal(act(user, server_id, "addFloatingIp", {"address": "192.0.2.1"}, "2.1"), 400)
    for action in ("addSecurityGroup", "removeSecurityGroup"):
        assert "blank" in refusal(act(user, server_id, action, {"name": " "}), 400)


def test_a_policy_can_keep_a_zone_for_some_users(start_cloud, tmp_path):
    policy = tmp_path / "policy.yaml"
    policy.write_text('"os_compute_api:servers:create": "role:admin or not \'nova\':%(availability_zone)s"\n')
    cloud = start_cloud("--hosts", 1, config=f"[oslo_policy]\npolicy_file = {policy}\n")
    refusal(cloud.demo.compute.post("/servers", cloud.demo.server_body(availability_zone="nova")), 403)
    cloud.demo.create()
    cloud.admin.create(availability_zone="nova")
