import pytest

from harness import until
from tests.api.helpers import act, actions, add_image, names, refusal


def back_up(user, server_id, name, rotation, kind="daily", version="2.100", **more):
    reply = act(
        user, server_id, "createBackup", {"name": name, "backup_type": kind, "rotation": rotation, **more}, version
    )
    assert reply.status_code == 202, reply.text
    user.wait_for(server_id, "ACTIVE")
    return reply


def backups(user, server_id):
    return sorted(names(user.image.read(f"/v2/images?instance_uuid={server_id}&image_type=backup")["images"]))


def test_only_the_newest_of_each_type_are_kept(user):
    server_id = user.boot()["id"]
    back_up(user, server_id, "week", 1, "weekly")
    for day in "12345":
        image_id = back_up(user, server_id, day, "2", metadata={"by": "cron", "image_type": "x"}).json()["image_id"]
    assert backups(user, server_id) == ["4", "5", "week"]
    image = user.image.read(f"/v2/images/{image_id}")
    assert (image["status"], image["backup_type"], image["by"]) == ("active", "daily", "cron")
    assert actions(user, server_id) == ["create", *["createBackup"] * 6]

    assert "Location" not in back_up(user, server_id, "none", 0, version="2.44").headers
    assert backups(user, server_id) == ["week"]
    assert "/images/" in back_up(user, server_id, "6", 1, version="2.44").headers["Location"]


def test_a_backup_that_fails_pushes_none_out(cloud, user):
    server_id = user.boot()["id"]
    back_up(user, server_id, "good", 1)
    with cloud.hosts[cloud.admin.server(server_id)["OS-EXT-SRV-ATTR:host"]].switched("fail/snapshot"):
        image_id = back_up(user, server_id, "bad", 1).json()["image_id"]
    until(lambda: user.image.get(f"/v2/images/{image_id}").status_code == 404)
    assert backups(user, server_id) == ["good"]


def test_rotation_takes_over_novas_backups_and_leaves_what_is_protected_or_anothers(cloud, user):
    server_id = user.boot()["id"]
    like_one = {"instance_uuid": server_id, "image_type": "backup", "backup_type": "daily"}
    add_image(user, name="from Nova", **like_one)
    protected = add_image(user, name="protected", protected=True, **like_one)
    add_image(cloud.demo, name="theirs", **like_one)
    back_up(user, server_id, "new", 1)
    assert backups(cloud.admin, server_id) == ["new", "protected", "theirs"]
    assert f"refused to delete image {protected}" in cloud.logs()


@pytest.mark.parametrize("change", [{"rotation": -1}, {"rotation": "x"}, {"name": ""}, {"metadata": {"owner": "x"}}])
def test_a_bad_request_makes_no_image(user, change):
    server_id = user.boot()["id"]
    refusal(act(user, server_id, "createBackup", {"name": "b", "backup_type": "daily", "rotation": 1} | change), 400)
    assert (backups(user, server_id), actions(user, server_id)) == ([], ["create"])


@pytest.mark.parametrize("action", ["createImage", "createBackup"])
def test_what_an_admin_takes_of_another_projects_server_is_shared_with_that_project(cloud, user, action):
    server_id, stranger = user.boot()["id"], cloud.new_user()
    body = {"name": "taken"} | ({"backup_type": "daily", "rotation": 1} if action == "createBackup" else {})

    def take(caller):
        image_id = act(caller, server_id, action, body).json()["image_id"]
        user.wait_for(server_id, "ACTIVE")
        return image_id, f"/v2/images/{image_id}"

    def listed():
        return names(user.image.read("/v2/images?name=taken")["images"])

    image_id, path = take(cloud.admin)
    assert (user.image.read(path)["visibility"], user.image.read(path)["owner"]) == ("shared", cloud.admin.project_id)
    user.boot(imageRef=image_id)
    stranger.image.get(path, expect=404)
    user.image.delete(path, expect=403)
    user.image.post(f"{path}/members", {"member": stranger.project_id}, expect=403)
    assert listed() == []
    user.image.put(member := f"{path}/members/{user.project_id}", {"status": "accepted"}, expect=200)
    assert listed() == ["taken"]
    assert [each["status"] for each in cloud.admin.image.read(f"{path}/members")["members"]] == ["accepted"]
    cloud.admin.image.delete(member, expect=204)
    user.image.get(path, expect=404)
    assert user.image.read(take(user)[1])["visibility"] == "private"
