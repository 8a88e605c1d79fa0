"""What the actions that leave a server on its host accept, refuse and show."""

import pytest

from harness import until
from harness.keypairs import add_keypair
from tests.api.helpers import LIVE, NO_SUCH_ID, act, actions, add_image, names, refusal, set_quota


def test_each_state_has_novas_status_and_is_found_by_it(user):
    server_id = user.boot()["id"]
    user.boot(name="other")
    for action, reverse, status, vm_state, power_state in [
        ("pause", "unpause", "PAUSED", "paused", 3),
        ("suspend", "resume", "SUSPENDED", "suspended", 7),
        ("rescue", "unrescue", "RESCUE", "rescued", 1),
        ("shelve", "unshelve", "SHELVED_OFFLOADED", "shelved_offloaded", 4),
    ]:
        user.act(server_id, action, expect=200 if action == "rescue" else 202)
        server = user.wait_for(server_id, status)
        assert (server["OS-EXT-STS:vm_state"], server["OS-EXT-STS:power_state"]) == (vm_state, power_state)
        for query in (f"status={status}", f"vm_state={vm_state}&power_state={power_state}"):
            assert names(user.servers(query)) == ["vm"]
        assert names(user.servers("status=ACTIVE")) == ["other"]
        again = refusal(act(user, server_id, action), 409)
        assert again == f"Cannot '{action}' instance {server_id} while it is in vm_state {vm_state}"
        user.act(server_id, reverse)
        user.wait_for(server_id, "ACTIVE")
        assert actions(user, server_id)[-2:] == [action, reverse]


def test_an_action_that_does_not_suit_the_state_or_the_task_is_a_conflict(cloud):
    admin = cloud.admin
    server_id = admin.boot(host="host1")["id"]
    for action in ("unpause", "resume", "unrescue", "unshelve", "shelveOffload", "restore", "confirmResize"):
        expected = f"Cannot '{action}' instance {server_id} while it is in vm_state active"
        assert refusal(act(admin, server_id, action), 409) == expected
    with cloud.hosts["host1"].switched("hold/spawn"):
        admin.act(server_id, "rebuild", {"imageRef": admin.image_id})
        assert names(admin.servers("status=REBUILD")) == ["vm"]
        for action, body in [("createImage", {"name": "a"}), ("os-migrateLive", LIVE), ("resize", {"flavorRef": "2"})]:
            expected = f"Cannot '{action}' instance {server_id} while it is in task_state rebuild"
            assert refusal(act(admin, server_id, action, body), 409).startswith(expected)
    assert actions(admin, server_id) == ["create", "rebuild"]


def test_a_rescue_takes_an_image_that_the_user_can_see_and_gives_its_password(cloud, user):
    server_id = user.boot()["id"]
    for image_id in (NO_SUCH_ID, add_image(cloud.demo, visibility="private")):
        assert "could not be found" in refusal(act(user, server_id, "rescue", {"rescue_image_ref": image_id}), 400)
    reply = user.act(server_id, "rescue", {"rescue_image_ref": add_image(user), "adminPass": "s3cr3t-r"}, expect=200)
    assert reply.json() == {"adminPass": "s3cr3t-r"}
    assert user.wait_for(server_id, "RESCUE")["image"]["id"] == user.image_id
    assert "s3cr3t-r" not in cloud.logs()


def test_a_rebuild_changes_what_it_names_and_its_reply_shows_that(cloud, user):
    add_keypair(user, "old")
    add_keypair(user, "new")
    server_id = user.boot(key_name="old", user_data="b2xk", metadata={"old": "x"}, description="kept")["id"]
    image_id = add_image(user)
    asked = {"name": "fresh", "metadata": {"new": "y"}, "key_name": "new", "accessIPv4": "192.0.2.7"}
    body = asked | {"imageRef": image_id, "hostname": "fresh.example", "user_data": "bmV3"}
    reply = user.act(server_id, "rebuild", body).json()["server"]
    assert (reply["status"], reply["user_data"]) == ("REBUILD", "bmV3")
    for server in (reply, user.wait_for(server_id, "ACTIVE")):
        assert (asked | {"description": "kept", "OS-EXT-SRV-ATTR:hostname": "fresh.example"}).items() <= server.items()
        assert server["image"]["id"] == image_id
    assert reply["adminPass"] not in cloud.logs()

    for changes, expected in [({}, ("new", "bmV3")), ({"key_name": None, "user_data": None}, (None, None))]:
        user.act(server_id, "rebuild", {"imageRef": image_id, **changes})
        server = cloud.admin.wait_for(server_id, "ACTIVE")
        assert (server["key_name"], server["OS-EXT-SRV-ATTR:user_data"]) == expected


def test_a_rebuild_that_is_refused_changes_nothing(cloud, user):
    before = user.boot()
    set_quota(cloud, user, metadata_items=1)
    for fields, version, status, words in [
        ({"imageRef": NO_SUCH_ID}, "2.1", 400, "could not be found"),
        ({"imageRef": add_image(user, min_ram=513)}, "2.1", 400, "memory is too small"),
        ({"imageRef": add_image(user, hw_tpm_version="2.0")}, "2.1", 400, "does not support"),
        ({"preserve_ephemeral": True}, "2.1", 400, "does not support"),
        ({"metadata": {"a": "", "b": ""}}, "2.1", 403, "metadata items"),
        ({"key_name": "none"}, "2.53", 400, "needs microversion 2.54"),
        ({"key_name": "none"}, "2.54", 400, "no keypair"),
        ({"user_data": "YQ=="}, "2.56", 400, "needs microversion 2.57"),
    ]:
        body = {"imageRef": user.image_id, "name": "changed", **fields}
        assert words in refusal(act(user, before["id"], "rebuild", body, version), status)
    assert user.server(before["id"]) == before


def test_a_snapshot_is_the_users_private_image_and_inherits_what_is_still_true(cloud, user):
    base = add_image(user, min_ram=64, hw_disk_bus="scsi", img_signature="c2lnbmVk")
    server_id = user.boot(imageRef=base, flavorRef="2")["id"]
    body = {"name": "copy", "metadata": {"purpose": "backup", "instance_uuid": NO_SUCH_ID}}
    image_id = user.act(server_id, "createImage", body).json()["image_id"]
    user.wait_for(server_id, "ACTIVE")
    image = user.image.read(f"/v2/images/{image_id}")
    own = {"name": "copy", "status": "active", "visibility": "private", "owner": user.project_id, "min_disk": 20}
    inherited = {"min_ram": 64, "hw_disk_bus": "scsi", "disk_format": "raw", "base_image_ref": base}
    added = {"purpose": "backup", "instance_uuid": server_id, "image_type": "snapshot"}
    assert (own | inherited | added).items() <= image.items()
    assert "img_signature" not in image
    cloud.demo.image.get(f"/v2/images/{image_id}", expect=404)

    reply = act(user, server_id, "createImage", {"name": "older"}, "2.44")
    assert (reply.status_code, reply.content) == (202, b"")
    assert user.image.read(f"/v2/images/{reply.headers['Location'].rpartition('/')[2]}")["name"] == "older"


def test_a_snapshot_whose_image_is_refused_frees_the_server(user):
    server_id = user.boot()["id"]
    for key in ("visibility", "id", "os_glance_x"):
        assert "reserved" in refusal(act(user, server_id, "createImage", {"name": "a", "metadata": {key: "x"}}), 400)
    # With those that every snapshot has, these are more properties than the image service allows.
    refusal(act(user, server_id, "createImage", {"name": "a", "metadata": {f"k{n}": "" for n in range(128)}}), 400)
    user.wait_for(server_id, "ACTIVE")
    last, _ = user.compute.read(f"/servers/{server_id}/os-instance-actions")["instanceActions"]
    assert (last["action"], last["message"]) == ("createImage", "Error")
    assert user.image.read("/v2/images?name=a")["images"] == []


@pytest.fixture
def retaining_cloud(share_cloud):
    config = "[DEFAULT]\nreclaim_instance_interval = 3600\nshelved_offload_time = -1\n"
    return share_cloud("--hosts", 1, config=f"{config}[api]\nenable_instance_password = false\n")


def test_a_soft_deleted_server_is_listed_only_on_request_and_restored_within_quota(retaining_cloud):
    user = retaining_cloud.new_user()
    set_quota(retaining_cloud, user, instances=1)
    server_id = user.boot()["id"]
    user.compute.delete(f"/servers/{server_id}", expect=204)
    user.wait_for(server_id, "SOFT_DELETED")
    assert user.servers() == user.servers("deleted=False") == []
    assert names(user.servers("status=SOFT_DELETED")) == ["vm"]
    assert names(retaining_cloud.admin.servers(f"all_tenants&project_id={user.project_id}&deleted=true")) == ["vm"]

    other_id = user.boot(name="other")["id"]
    assert "Quota exceeded for instances" in refusal(act(user, server_id, "restore"), 403)
    user.act(other_id, "forceDelete")
    until(lambda: user.compute.get(f"/servers/{other_id}").status_code == 404)
    user.act(server_id, "restore")
    user.wait_for(server_id, "ACTIVE")
    assert actions(user, server_id) == ["create", "delete", "restore"]


def test_a_shelved_server_takes_a_zone_only_once_it_is_offloaded(retaining_cloud):
    user = retaining_cloud.new_user()
    server_id = user.boot(name="x" * 255)["id"]
    user.act(server_id, "shelve")
    user.wait_for(server_id, "SHELVED")
    (image,) = user.image.read("/v2/images?visibility=private")["images"]
    assert image["name"].endswith("x-shelved")
    assert "offloaded" in refusal(act(user, server_id, "unshelve", {"availability_zone": "nova"}), 409)
    retaining_cloud.admin.act(server_id, "shelveOffload")
    user.wait_for(server_id, "SHELVED_OFFLOADED")
    assert actions(user, server_id) == ["create", "shelve", "shelveOffload"]


def test_no_reply_has_a_password_if_the_operator_says_so(retaining_cloud):
    user = retaining_cloud.new_user()
    server_id = user.boot()["id"]
    assert "adminPass" not in user.act(server_id, "rebuild", {"imageRef": user.image_id}).json()["server"]
    user.wait_for(server_id, "ACTIVE")
    assert user.act(server_id, "rescue", expect=200).json() == {}
