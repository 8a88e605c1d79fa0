"""Requests that Nova accepts, or refuses, and that were once answered otherwise here."""

import pytest

from harness import Client
from tests.api.helpers import NO_SUCH_ID, act, actions, add_image, refusal, unique


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("2026-1-2T3:4:5", "2026-01-02T03:04:05.000000"),
        ("2026-1-2 3:4:5.6", "2026-01-02T03:04:05.600000"),
        ("2026-1-2T3:4:5+2:00", "2026-01-02T01:04:05.000000"),
        ("2025-02", "2025-02-01T00:00:00.000000"),
        ("2025", "2025-01-01T00:00:00.000000"),
    ],
)
def test_a_time_may_be_short(user, text, meaning):
    user.boot()
    usage = user.compute.read(f"/os-simple-tenant-usage/{user.project_id}", params={"start": text, "end": "2999"})
    assert usage["tenant_usage"]["start"] == meaning


def test_a_short_time_must_still_be_a_time(user):
    for text in ("1", "2026-13-1", "2026-1-1T25:0:0", "2026-1-1Tx"):
        assert "ISO 8601" in refusal(user.compute.get("/servers", params={"changes-since": text}), 400)


def test_a_filter_may_have_any_case_and_spaces_around_it(cloud):
    def listed(**filters):
        return cloud.admin.compute.read("/flavors", params=filters)["flavors"]

    assert listed(is_public="NONE") == listed(is_public="none") != []
    assert listed(is_public=" TRUE", minRam="1024 ") == listed(minRam="1024") != listed()


def test_a_quota_or_a_flavors_access_needs_a_project_that_exists(cloud, user):
    compute = cloud.admin.compute
    flavor = {"name": unique("flavor"), "vcpus": 1, "ram": 1, "disk": 1, "os-flavor-access:is_public": False}
    flavor_path = "/flavors/" + compute.post("/flavors", {"flavor": flavor}, expect=200).json()["flavor"]["id"]
    for project in (NO_SUCH_ID, user.project_name, "a b"):
        path = f"/os-quota-sets/{project}"
        for response in (
            compute.put(path, {"quota_set": {"cores": 1}}),
            *(compute.get(path + tail) for tail in ("", "/detail", "/defaults")),
            compute.post(f"{flavor_path}/action", {"addTenantAccess": {"tenant": project}}),
        ):
            assert "not a valid project" in refusal(response, 400)

    # What a deleted project has left can still be removed.
    access = {"tenant": user.project_id}
    compute.post(f"{flavor_path}/action", {"addTenantAccess": access}, expect=200)
    cloud.admin.identity.delete(f"/projects/{user.project_id}", expect=204)
    compute.post(f"{flavor_path}/action", {"removeTenantAccess": access}, expect=200)
    compute.delete(f"/os-quota-sets/{user.project_id}", expect=202)
    compute.delete(flavor_path, expect=202)


def test_a_whole_number_may_have_a_decimal_point(cloud, user):
    path = f"/os-quota-sets/{user.project_id}"
    assert '"cores":3,' in cloud.admin.compute.put(path, {"quota_set": {"cores": 3.0}}, expect=200).text
    refusal(cloud.admin.compute.put(path, {"quota_set": {"cores": 3.5}}), 400)


def test_an_image_can_forbid_automatic_disk_configuration(user):
    image_id, auto = add_image(user, auto_disk_config="Disabled"), {"OS-DCF:diskConfig": "AUTO"}
    server_id, other_id = user.boot(imageRef=image_id)["id"], user.boot()["id"]
    for response in (
        user.compute.post("/servers", user.server_body(imageRef=image_id, **auto)),
        act(user, server_id, "resize", {"flavorRef": "2", **auto}),
        act(user, other_id, "rebuild", {"imageRef": image_id, **auto}),
    ):
        assert "auto_disk_config=disabled" in refusal(response, 400)
    assert actions(user, server_id) == actions(user, other_id) == ["create"]


def test_a_reason_beside_forced_down_is_ignored(cloud):
    compute = cloud.admin.compute
    path = f"/os-services/{compute.read('/os-services?host=host1')['services'][0]['id']}"
    service = compute.put(path, {"forced_down": False, "disabled_reason": "repair"}, expect=200).json()["service"]
    assert (service["status"], service["disabled_reason"]) == ("enabled", None)
    refusal(compute.put(path, {"disabled_reason": "repair"}), 400)


def test_a_server_is_described_by_its_name_before_2_19(user):
    for version, description in (("2.18", "vm"), ("2.19", None)):
        created = user.compute.post("/servers", user.server_body(), version=version, expect=202).json()["server"]
        assert user.server(created["id"])["description"] == description


def test_the_legacy_root_drops_unknown_fields_trims_names_and_links_to_itself(user):
    legacy = Client(user.compute.url.removesuffix(".1"), user.token, "compute")
    body = user.server_body(name=" web ", colour="red", description="needs 2.19")
    refusal(user.compute.post("/servers", body, version="2.1"), 400)
    created = legacy.post("/servers", body, expect=202)
    server = user.server(created.json()["server"]["id"])
    assert (server["name"], server["description"]) == ("web", "web")
    assert created.headers["Location"] == f"{legacy.url}/servers/{server['id']}"
    assert legacy.read("/servers?limit=1")["servers_links"][0]["href"].startswith(f"{legacy.url}/servers?")
    refusal(legacy.post("/servers", user.server_body(name=" ")), 400)


def test_the_legacy_root_takes_a_keypair_name_of_2_92(user):
    legacy = Client(user.compute.url.removesuffix(".1"), user.token, "compute")
    body = {"keypair": {"name": " me@pc.home "}}
    refusal(user.compute.post("/os-keypairs", body, version="2.1"), 400)
    assert legacy.post("/os-keypairs", body, expect=200).json()["keypair"]["name"] == "me@pc.home"
    refusal(legacy.post("/os-keypairs", {"keypair": {"name": "a/b"}}), 400)


def test_flavors_with_the_same_sort_key_are_in_order_of_creation(cloud, new_flavor):
    prefix = unique("tie")
    created = [new_flavor(id=f"{prefix}-{letter}", name=f"{prefix}-{letter}")["id"] for letter in "bca"]
    listed = cloud.admin.compute.read(f"/flavors?sort_key=memory_mb&name={prefix}", version="2.102")["flavors"]
    assert [flavor["id"] for flavor in listed] == created


def test_only_a_new_tag_has_a_location(user):
    path = f"/servers/{user.boot()['id']}/tags/a"
    assert user.compute.put(path, expect=201).headers["Location"].endswith(path)
    assert "Location" not in user.compute.put(path, expect=204).headers


def test_the_project_is_checked_before_the_flavor(cloud):
    def add(flavor_id, project_id):
        return cloud.admin.compute.post(f"/flavors/{flavor_id}/action", {"addTenantAccess": {"tenant": project_id}})

    assert "not a valid project" in refusal(add("none", "a b"), 400)
    refusal(add("none", cloud.demo.project_id), 404)
    refusal(add("1", cloud.demo.project_id), 409)


def test_an_aggregates_new_name_is_trimmed(cloud):
    compute, name = cloud.admin.compute, unique("aggregate")
    created = compute.post("/os-aggregates", {"aggregate": {"name": name}}, expect=200).json()["aggregate"]
    path = f"/os-aggregates/{created['id']}"
    assert (
        compute.put(path, {"aggregate": {"name": f" {name}2 "}}, expect=200).json()["aggregate"]["name"] == f"{name}2"
    )
    refusal(compute.put(path, {"aggregate": {"name": " "}}), 400)
    refusal(cloud.demo.compute.put(path, {"aggregate": {}}), 400)
    compute.delete(path, expect=200)


def test_what_is_left_of_rdp_consoles_is_refused_as_by_nova(cloud):
    server_id = cloud.admin.boot()["id"]
    refusal(cloud.admin.compute.get("/os-console-auth-tokens/token", version="2.30"), 400)
    refusal(act(cloud.admin, server_id, "os-getRDPConsole", {"type": "rdp-html5"}, "2.5"), 400)
    refusal(act(cloud.admin, server_id, "os-getRDPConsole", {"type": "rdp-html5"}, "2.6"), 404)
