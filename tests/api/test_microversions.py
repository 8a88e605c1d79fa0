import pytest

from harness import Client, until
from tests.api.helpers import NO_SUCH_ID, act, refusal, set_quota
from tests.standalone.services import volume_steps

HEADER, LEGACY_HEADER = "OpenStack-API-Version", "X-OpenStack-Nova-API-Version"


def test_version_documents_need_no_token(sqlite_cloud):
    url = sqlite_cloud.admin.compute.url
    site = url.removesuffix("/v2.1")
    legacy, current = Client(site).read("/")["versions"]
    assert (legacy["id"], legacy["status"], legacy["version"]) == ("v2.0", "DEPRECATED", "")
    assert (current["min_version"], current["version"]) == ("2.1", "2.104")
    for listed, root in ((legacy, f"{site}/v2"), (current, url)):
        assert listed["links"][0]["href"] == f"{root}/"
        for path in ("", "/"):
            assert listed.items() <= Client(root).read(path)["version"].items()


def test_the_legacy_root_serves_2_1_whatever_is_asked(sqlite_cloud):
    demo = sqlite_cloud.demo
    url = demo.compute.url.removesuffix(".1")
    for path in ("/flavors/1", f"/{demo.project_id}/flavors/1"):
        reply = Client(url, demo.token, "compute").get(path, version="2.100", expect=200)
        oldest, newest = (demo.compute.get(path, version=version).text for version in ("2.1", "2.100"))
        assert reply.text == oldest.replace("/v2.1/", "/v2/") != newest.replace("/v2.1/", "/v2/")
        assert HEADER not in reply.headers
        assert LEGACY_HEADER not in reply.headers
        Client(url).get(path, expect=401)


def test_an_id_left_empty_does_not_name_the_collection(sqlite_cloud):
    demo = sqlite_cloud.demo
    tags = f"/servers/{demo.create(tags=['kept'])}/tags"
    refusal(demo.compute.delete(f"{tags}/"), 404)
    assert demo.compute.read(tags) == {"tags": ["kept"]}
    refusal(sqlite_cloud.admin.compute.get("/os-simple-tenant-usage/"), 404)


@pytest.mark.parametrize(
    ("headers", "served"),
    [
        ({}, "2.1"),
        ({HEADER: "compute 2.9"}, "2.9"),
        ({HEADER: "compute latest"}, "2.104"),
        ({HEADER: "volume 3.0, compute 2.60"}, "2.60"),
        ({HEADER: "volume 3.0"}, "2.1"),
        ({LEGACY_HEADER: "2.30"}, "2.30"),
        ({HEADER: "compute 2.40", LEGACY_HEADER: "2.30"}, "2.40"),
    ],
)
def test_the_reply_names_its_microversion(sqlite_cloud, headers, served):
    reply = sqlite_cloud.demo.compute.get("/flavors", version=None, headers=headers, expect=200)
    assert (reply.headers[HEADER], reply.headers[LEGACY_HEADER]) == (f"compute {served}", served)
    assert HEADER in reply.headers["Vary"]


@pytest.mark.parametrize(
    ("version", "status"), [("2.0", 406), ("2.105", 406), ("3.1", 406), ("2", 400), ("2.x", 400), ("2.²", 400)]
)
def test_a_microversion_that_is_not_served(sqlite_cloud, version, status):
    assert version in refusal(sqlite_cloud.demo.compute.get("/flavors", version=version), status)


def test_every_reply_has_a_request_id_that_is_in_the_log(sqlite_cloud):
    compute, callers = sqlite_cloud.demo.compute, f"req-{NO_SUCH_ID}"
    replies = [
        compute.post("/servers", sqlite_cloud.demo.server_body(name=""), expect=400),
        compute.post("/servers", headers={"X-Auth-Token": "wrong"}, expect=401),
        compute.post("/nonsense", headers={"X-OpenStack-Request-ID": "not an ID"}, expect=404),
        compute.patch("/servers", expect=405),
        compute.post("/servers", version="2.999", expect=406),
        compute.post("/servers", data=b"<a/>", headers={"Content-Type": "text/xml"}, expect=415),
        compute.post("/os-aggregates", {"aggregate": {"name": "a"}}, headers={"X-OpenStack-Request-ID": callers}),
    ]
    ids = [reply.headers["X-OpenStack-Request-ID"] for reply in replies]
    assert ids == [reply.headers["X-Compute-Request-ID"] for reply in replies]
    assert len({*ids, callers}) == len(ids) + 1
    until(lambda: all(words in sqlite_cloud.logs() for words in (*ids, f"{ids[-1]} for {callers}")))
    assert "not an ID" not in sqlite_cloud.logs()


def test_a_shelved_server_takes_no_volume_before_2_20(cloud):
    user = cloud.new_user()
    server_id, volume_id = user.boot()["id"], volume_steps.create(user)
    user.act(server_id, "shelve")
    user.wait_for(server_id, "SHELVED_OFFLOADED")
    path, body = f"/servers/{server_id}/os-volume_attachments", {"volumeAttachment": {"volumeId": volume_id}}

    def attached():
        return [volume["volumeId"] for volume in user.compute.read(path)["volumeAttachments"]]

    assert "2.20" in refusal(user.compute.post(path, body, version="2.19"), 409)
    assert attached() == []
    user.compute.post(path, body, version="2.20", expect=200)
    until(lambda: attached() == [volume_id])


def test_the_metadata_quota_limits_a_snapshot_before_2_39(sqlite_cloud):
    user = sqlite_cloud.new_user()
    server_id, image = user.boot()["id"], {"name": "copy", "metadata": {"a": "1", "b": "2"}}
    set_quota(sqlite_cloud, user, metadata_items=1)
    for action, more in (("createImage", {}), ("createBackup", {"backup_type": "daily", "rotation": 1})):
        assert "metadata items" in refusal(act(user, server_id, action, image | more, version="2.38"), 403)
    assert act(user, server_id, "createImage", image, version="2.39").status_code == 202
    user.delete(server_id)


def test_each_field_of_a_server_appears_at_its_microversion(cloud):
    path = f"/servers/{cloud.admin.boot()['id']}"
    first_seen, known = {}, set(cloud.admin.compute.read(path, version="2.1")["server"])
    for minor in range(2, 105):
        fields = set(cloud.admin.compute.read(path, version=f"2.{minor}")["server"])
        assert fields >= known
        if added := {name.removeprefix("OS-EXT-SRV-ATTR:") for name in fields - known}:
            first_seen[minor] = added
        known = fields
    assert first_seen == {
        3: {"hostname", "kernel_id", "launch_index", "ramdisk_id", "reservation_id", "root_device_name", "user_data"},
        9: {"locked"},
        16: {"host_status"},
        19: {"description"},
        26: {"tags"},
        63: {"trusted_image_certificates"},
        71: {"server_groups"},
        73: {"locked_reason"},
        96: {"pinned_availability_zone"},
        100: {"scheduler_hints"},
    }


def test_a_server_shows_its_own_copy_of_the_flavor_from_2_47(cloud, user, new_flavor):
    flavor = new_flavor(ram=96)
    path = f"/servers/{user.create(flavorRef=flavor['id'])}"
    cloud.admin.compute.delete(f"/flavors/{flavor['id']}", expect=202)
    assert user.compute.read(path, version="2.46")["server"]["flavor"]["id"] == flavor["id"]
    copy = user.compute.read(path, version="2.47")["server"]["flavor"]
    assert (copy["original_name"], copy["ram"]) == (flavor["name"], 96)


@pytest.mark.parametrize(
    ("field", "value", "first"), [("description", "d", 19), ("tags", ["t"], 52), ("hostname", "web", 90)]
)
def test_a_field_sent_too_early_names_the_microversion_that_it_needs(cloud, field, value, first):
    compute, body = cloud.demo.compute, cloud.demo.server_body(**{field: value})
    assert f"needs microversion 2.{first}" in refusal(compute.post("/servers", body, version=f"2.{first - 1}"), 400)
    compute.post("/servers", body, version=f"2.{first}", expect=202)


def test_networks_must_be_given_from_2_37(cloud, user):
    body = user.server_body(networks=None)
    assert "networks" in refusal(user.compute.post("/servers", body, version="2.37"), 400)
    server_id = user.compute.post("/servers", body, version="2.36", expect=202).json()["server"]["id"]
    assert list(user.wait_for(server_id, "ACTIVE")["addresses"]) == ["private"]


@pytest.mark.parametrize(
    ("path", "strict"),
    [("/servers", 75), ("/flavors", 75), ("/os-keypairs", 75), ("/os-hypervisors", 53), ("/flavors/1", 102)],
)
def test_an_unknown_query_parameter_is_refused_from_its_microversion(sqlite_cloud, path, strict):
    compute = sqlite_cloud.admin.compute
    compute.get(f"{path}?colour=red", version=f"2.{strict - 1}", expect=200)
    assert "colour" in refusal(compute.get(f"{path}?colour=red", version=f"2.{strict}"), 400)


def test_a_route_exists_only_in_its_microversions(sqlite_cloud):
    compute = sqlite_cloud.admin.compute
    compute.get("/os-hypervisors/statistics", version="2.87", expect=200)
    assert "2.88" in refusal(compute.get("/os-hypervisors/statistics", version="2.88"), 404)


def test_the_project_may_be_in_the_url(sqlite_cloud):
    demo = sqlite_cloud.demo
    link = demo.compute.read(f"/{demo.project_id}/flavors/1")["flavor"]["links"][0]["href"]
    assert link == f"{demo.compute.url}/{demo.project_id}/flavors/1"
    refusal(demo.compute.get(f"/{sqlite_cloud.admin.project_id}/servers"), 400)
