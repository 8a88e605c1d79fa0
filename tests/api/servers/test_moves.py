"""What a request for a move accepts, refuses and shows. What its failures do is in tests/scenarios."""

import pytest

from tests.api.helpers import HOST, LIVE, act, actions, add_image, names, refusal, set_quota, unique

OLD_LIVE = {"block_migration": False, "disk_over_commit": False}


def change(cloud, service, **values):
    cloud.admin.compute.put(f"/os-services/{service['id']}", values, expect=200)


@pytest.fixture
def zone(cloud):
    """A zone that has only host2."""
    compute, name = cloud.admin.compute, unique("zone")
    made = compute.post("/os-aggregates", {"aggregate": {"name": name, "availability_zone": name}}, expect=200)
    path = f"/os-aggregates/{made.json()['aggregate']['id']}"
    compute.post(f"{path}/action", {"add_host": {"host": "host2"}}, expect=200)
    yield name
    cloud.admin.delete(*(server["id"] for server in cloud.admin.servers("all_tenants=1")))
    compute.post(f"{path}/action", {"remove_host": {"host": "host2"}}, expect=200)
    compute.delete(path, expect=200)


def test_a_resize_shows_each_stage_and_takes_one_verdict(cloud, user):
    server_id = user.boot()["id"]
    with cloud.hosts["host1"].switched("hold/send"), cloud.hosts["host2"].switched("hold/send"):
        user.act(server_id, "resize", {"flavorRef": 2})
        assert names(user.servers("status=RESIZE")) == ["vm"]
        refusal(act(user, server_id, "confirmResize"), 409)
    assert user.wait_for(server_id, "VERIFY_RESIZE")["flavor"]["original_name"] == "m1.small"
    assert "vm_state resized" in refusal(act(user, server_id, "os-stop"), 409)
    user.act(server_id, "revertResize")
    refusal(act(user, server_id, "confirmResize"), 409)
    assert user.wait_for(server_id, "ACTIVE")["flavor"]["original_name"] == "m1.tiny"

    cloud.admin.act(server_id, "migrate")
    user.wait_for(server_id, "VERIFY_RESIZE")
    user.act(server_id, "confirmResize", expect=204)
    user.wait_for(server_id, "ACTIVE")
    assert actions(user, server_id) == ["create", "resize", "revertResize", "migrate", "confirmResize"]


def test_a_resize_that_cannot_be_is_refused_and_changes_nothing(cloud, user, new_flavor):
    def flavor(**fields):
        return new_flavor(**{"ram": 128, "disk": 2, "OS-FLV-EXT-DATA:ephemeral": 1, **fields})["id"]

    own = flavor()
    before = user.boot(flavorRef=own, imageRef=add_image(user, min_ram=128))
    set_quota(cloud, user, cores=2)
    for flavor_id, status, words in [
        (own, 400, "must change flavor"),
        ("nothing", 400, "could not be found"),
        (flavor(**{"os-flavor-access:is_public": False}), 400, "could not be found"),
        (flavor(disk=1), 400, "root disk"),
        (flavor(disk=0), 400, "root disk"),
        (flavor(**{"OS-FLV-EXT-DATA:ephemeral": 0}), 400, "ephemeral disk"),
        (flavor(ram=64), 400, "memory is too small"),
        (flavor(vcpus=3), 403, "Quota exceeded for cores: Requested 2, but already used 1 of 2"),
    ]:
        body = {"flavorRef": flavor_id, "OS-DCF:diskConfig": "AUTO"}
        assert words in refusal(act(user, before["id"], "resize", body), status)
    assert (user.server(before["id"]), actions(user, before["id"])) == (before, ["create"])


@pytest.mark.only_simulated
def test_the_owner_sees_why_a_move_failed_but_no_host(cloud, user, new_flavor):
    set_quota(cloud, user, ram=-1)
    server_id = user.boot()["id"]
    with cloud.cut_off("scheduler"):
        reply = user.act(server_id, "resize", {"flavorRef": new_flavor(ram=2**30)["id"]})
    user.wait_for(server_id, "ACTIVE")
    path = f"/servers/{server_id}/os-instance-actions/{reply.headers['X-OpenStack-Request-ID']}"
    (event,) = user.compute.read(path)["instanceAction"]["events"]
    assert (event["result"], "No valid host" in event["details"]) == ("Error", True)
    assert not any(host in str(event) for host in cloud.hosts)


def test_a_named_host_must_exist_and_not_be_the_source(cloud):
    admin = cloud.admin
    server_id = admin.boot(host="host1")["id"]
    for action, body in [("migrate", {}), ("os-migrateLive", LIVE), ("evacuate", {})]:
        status = 404 if action == "evacuate" else 400
        assert "could not be found" in refusal(act(admin, server_id, action, body | {"host": "host9"}), status)
        assert "same one" in refusal(act(admin, server_id, action, body | {"host": "host1"}), 400)
    assert actions(admin, server_id) == ["create"]
    assert act(admin, server_id, "migrate", {"host": "host9"}, "2.55").status_code == 202
    assert admin.wait_for(server_id, "VERIFY_RESIZE")[HOST] == "host2"


def test_each_microversion_has_its_own_fields(cloud):
    server_id = cloud.admin.create()
    for action, body, version, words in [
        ("os-migrateLive", {"host": None, "block_migration": False}, "2.24", "disk_over_commit: it is required"),
        ("os-migrateLive", OLD_LIVE | LIVE, "2.24", "true or false"),
        ("os-migrateLive", OLD_LIVE | LIVE, "2.25", "removed after microversion 2.24"),
        ("os-migrateLive", LIVE | {"force": True}, "2.29", "needs microversion 2.30"),
        ("os-migrateLive", LIVE | {"force": True}, "2.30", "force needs a host"),
        ("os-migrateLive", LIVE | {"force": False}, "2.68", "removed after microversion 2.67"),
        ("evacuate", {}, "2.13", "onSharedStorage: it is required"),
        ("evacuate", {"onSharedStorage": True, "adminPass": "a"}, "2.13", "password cannot be changed"),
        ("evacuate", {"onSharedStorage": True}, "2.14", "removed after microversion 2.13"),
        ("evacuate", {"force": True}, "2.29", "force needs a host"),
        ("evacuate", {"force": False}, "2.68", "removed after microversion 2.67"),
        ("unshelve", {}, "2.77", "availability_zone: it is required"),
        ("unshelve", {"availability_zone": None}, "2.90", "must be a string"),
        ("unshelve", {"host": "host1"}, "2.90", "needs microversion 2.91"),
    ]:
        assert words in refusal(act(cloud.admin, server_id, action, body, version), 400)


def test_an_old_or_forced_live_migration_says_in_its_reply_that_there_is_no_host(cloud, service):
    admin = cloud.admin
    server_id = admin.boot(host="host1")["id"]
    change(cloud, service, status="disabled")
    for body, version in [
        (OLD_LIVE | {"host": "host2"}, "2.1"),
        (LIVE, "2.33"),
        (LIVE | {"host": "host2", "force": True}, "2.67"),
    ]:
        assert "No valid host" in refusal(act(admin, server_id, "os-migrateLive", body, version), 400)
    assert act(admin, server_id, "os-migrateLive", LIVE, "2.34").status_code == 202
    assert admin.wait_for(server_id, "ACTIVE")[HOST] == "host1"

    change(cloud, service, status="enabled")
    assert act(admin, server_id, "os-migrateLive", OLD_LIVE | {"host": None}, "2.1").status_code == 202
    assert admin.wait_for(server_id, "ACTIVE")[HOST] == "host2"


def test_only_an_evacuation_leaves_a_host_that_is_down(cloud, service):
    admin = cloud.admin
    old, running, stopped = (admin.boot(host="host2")["id"] for _ in range(3))
    assert "host2 is still in use" in refusal(act(admin, old, "evacuate", {}), 400)
    change(cloud, service, forced_down=True)
    for action, body, status in [
        ("migrate", None, 409),
        ("resize", {"flavorRef": 2}, 409),
        ("os-migrateLive", LIVE, 400),
    ]:
        assert "is down" in refusal(act(admin, old, action, body), status)
    assert "not on shared storage" in refusal(act(admin, old, "evacuate", {"onSharedStorage": True}, "2.13"), 400)

    for server_id, body, version, reply, status in [
        (old, {"onSharedStorage": False, "host": "host1", "adminPass": "a"}, "2.13", b'{"adminPass":"a"}', "ACTIVE"),
        (running, {}, "2.94", b"", "ACTIVE"),
        (stopped, {}, "2.95", b"", "SHUTOFF"),
    ]:
        response = act(admin, server_id, "evacuate", body, version)
        assert (response.status_code, response.content) == (200, reply)
        assert admin.wait_for(server_id, status)[HOST] == "host1"


def test_a_forced_evacuation_to_a_full_host_is_refused(cloud, service, new_flavor):
    admin = cloud.admin
    path = f"/resource_providers/{cloud.providers()['host1']}/inventories/MEMORY_MB"
    most_of_a_host = new_flavor(ram=admin.placement.read(path)["total"] * 2 // 3)["id"]
    _, server_id = (admin.boot(flavorRef=most_of_a_host, host=host)["id"] for host in cloud.hosts)
    change(cloud, service, forced_down=True)
    assert "No valid host" in refusal(act(admin, server_id, "evacuate", {"host": "host1", "force": True}, "2.67"), 400)
    assert admin.server(server_id)[HOST] == "host2"


def test_an_unshelve_pins_unpins_and_names_a_host(cloud, zone):
    admin = cloud.admin
    server_id = admin.boot(availability_zone="nova")["id"]

    def shelve():
        admin.act(server_id, "shelve")
        assert admin.wait_for(server_id, "SHELVED_OFFLOADED")["OS-EXT-AZ:availability_zone"] == ""

    def unshelve(body):
        admin.act(server_id, "unshelve", body)
        server = admin.wait_for(server_id, "ACTIVE")
        return server[HOST], server["OS-EXT-AZ:availability_zone"], server["pinned_availability_zone"]

    assert admin.compute.read("/os-services?host=host2")["services"][0]["zone"] == zone
    shelve()
    assert admin.servers("availability_zone=nova") == []
    for body, status, words in [
        ({"availability_zone": "mars"}, 400, "zone is not available"),
        ({"host": "host9"}, 400, "could not be found"),
        ({"host": "host2"}, 409, 'not in the availability zone "nova"'),
        ({"host": "host1", "availability_zone": zone}, 409, "not in the availability zone"),
    ]:
        assert words in refusal(act(admin, server_id, "unshelve", body), status)
    assert unshelve({"availability_zone": zone}) == ("host2", zone, zone)
    shelve()
    assert unshelve(None) == ("host2", zone, zone)
    shelve()
    assert unshelve({"availability_zone": None, "host": "host1"}) == ("host1", "nova", None)
