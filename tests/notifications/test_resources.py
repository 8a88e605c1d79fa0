"""The notifications that the API stores."""

import base64
import contextlib
import json

import pytest

from tests.notifications import helpers
from tests.notifications.helpers import BOTH, ON, data, sent


@pytest.fixture
def cloud(start_cloud):
    return start_cloud("--hosts", 2, config=f"{BOTH}notify_on_state_change = vm_state")


def events(cloud, prefix, **options):
    return " ".join(item.event.removeprefix(prefix) for item in sent(cloud, prefix, **options))


def phases(names):
    return " ".join(f"{name}.start {name}.end" for name in names.split())


def test_services_are_announced_when_they_join_change_and_leave(cloud):
    cloud.openstack("wharfinger", "host", "drain", "host1")
    helpers.change_services(cloud)
    shown = ("host", "disabled", "forced_down")
    found = [(item.event, *(data(item)[key] for key in shown)) for item in sent(cloud, "service.")]
    assert sorted(found[:2]) == [("service.create", host, False, False) for host in ("host1", "host2")]
    assert found[2:] == [
        ("service.update", "host1", True, False),
        ("service.update", "host2", True, False),
        ("service.update", "host2", True, True),
        ("service.delete", "host2", True, True),
    ]
    last = sent(cloud, "service.")[-1]
    assert (last.publisher, data(last)["disabled_reason"]) == ("nova-compute:host2", "A fan is broken.")


def test_each_change_of_the_catalog_is_announced_and_no_refused_one(cloud):
    helpers.change_aggregates(cloud)
    assert events(cloud, "aggregate.") == phases("create update_prop update_metadata add_host remove_host delete")
    old_names = "create updateprop updatemetadata addhost removehost delete"
    assert events(cloud, "aggregate.", versioned=False) == phases(old_names)
    assert [data(item)["hosts"] for item in sent(cloud, "aggregate.add_host")] == [[], ["host1"]]

    helpers.change_flavors(cloud)
    assert events(cloud, "flavor.") == "create update update delete"
    last = data(sent(cloud, "flavor.")[-1])
    assert (last["extra_specs"], last["projects"], last["is_public"]) == ({"a": "b"}, [cloud.demo.project_id], False)

    made = helpers.change_keypairs(cloud)
    assert events(cloud, "keypair.") == events(cloud, "keypair.", versioned=False) == phases("create import delete")
    assert data(sent(cloud, "keypair.")[-1])["fingerprint"] == made["fingerprint"]
    assert "PRIVATE" not in repr(sent(cloud, versioned=None))

    server_id = helpers.change_groups(cloud)
    assert events(cloud, "server_group.") == "create add_member delete"
    assert events(cloud, "servergroup.", versioned=False) == "create addmember delete"
    assert [data(item)["members"] for item in sent(cloud, "server_group.")] == [[], [server_id], [server_id]]


def test_edits_and_locks_of_a_server_are_announced(cloud):
    server = cloud.demo.boot()
    before = len(sent(cloud, "instance."))
    helpers.edit_server(cloud, server["id"])
    (address,) = sent(cloud, "compute.instance.create.end", versioned=False)[0].payload["fixed_ips"]
    assert address["address"] == server["addresses"]["private"][0]["addr"]
    renamed, tagged, _, locked, _, unlocked = sent(cloud, "instance.")[before:]
    assert (data(renamed)["display_name"], data(renamed)["old_display_name"]) == ("renamed", server["name"])
    assert (tagged.event, data(tagged)["tags"]) == ("instance.update", ["web"])
    assert (locked.event, data(locked)["locked"], data(locked)["locked_reason"]) == ("instance.lock", True, "Keep it.")
    assert (unlocked.event, data(unlocked)["locked"]) == ("instance.unlock", False)
    assert unlocked.context["project_id"] == cloud.demo.project_id


def test_a_servers_payloads_describe_its_flavor_and_keypair_and_have_no_secret(cloud):
    admin, secret = cloud.admin, "only-for-the-guest"
    flavor = {"id": "hidden", "name": "hidden", "vcpus": 1, "ram": 64, "disk": 1, "os-flavor-access:is_public": False}
    admin.compute.post("/flavors", {"flavor": flavor}, expect=200)
    key = admin.compute.post("/os-keypairs", {"keypair": {"name": "k"}}, version="2.2", expect=201).json()["keypair"]
    encoded = base64.b64encode(secret.encode()).decode()
    files = [{"path": "/etc/key", "contents": encoded}]
    fields = {"adminPass": secret, "user_data": encoded, "personality": files}
    body = admin.server_body(flavorRef="hidden", key_name="k", **fields)
    server_id = admin.compute.post("/servers", body, version="2.56", expect=202).json()["server"]["id"]
    admin.wait_for(server_id, "ACTIVE")
    with contextlib.ExitStack() as stack:
        for host in cloud.hosts.values():
            stack.enter_context(host.switched("fail/spawn"))
        admin.act(server_id, "rebuild", {"imageRef": admin.image_id, "adminPass": secret, "user_data": encoded})
        admin.wait_for(server_id, "ERROR")

    (created,) = (data(item) for item in sent(cloud, "instance.create.end") if data(item)["uuid"] == server_id)
    assert created["flavor"]["nova_object.data"]["is_public"] is False
    assert created["keypairs"][0]["nova_object.data"]["fingerprint"] == key["fingerprint"]
    assert sent(cloud, "compute_task.rebuild_server.error")
    everything = json.dumps([(item.payload, item.context) for item in sent(cloud, versioned=None)])
    assert [text for text in (secret, encoded, "PRIVATE KEY", admin.token) if text in everything] == []


@pytest.mark.parametrize(
    ("config", "formats"), [("", set()), (ON, {True}), (f"{ON}notification_format = unversioned", {False})]
)
def test_only_the_chosen_format_is_stored(start_cloud, config, formats):
    cloud = start_cloud("--hosts", 1, config=config)
    helpers.change_flavors(cloud)
    helpers.edit_server(cloud, helpers.change_groups(cloud))
    assert {item.is_versioned for item in sent(cloud, versioned=None)} == formats


@pytest.mark.process
@pytest.mark.slow
def test_image_caching_reports_each_host(start_cloud, absent_broker):
    cloud = start_cloud("--hosts", 2, config=ON + absent_broker)
    with cloud.hosts["host2"].switched("fail/cache"):
        helpers.cache_image(cloud)
    assert events(cloud, "aggregate.cache_images.") == "start progress progress end"
    progress = [data(item) for item in sent(cloud, "aggregate.cache_images.progress")]
    assert [(item["index"], item["total"]) for item in progress] == [(1, 2), (2, 2)]
    assert {item["host"]: item["images_failed"] for item in progress} == {"host1": [], "host2": [cloud.admin.image_id]}
