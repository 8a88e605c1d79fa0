from conformance.nova.installed import load_schemas
from tests.api.reply_checker import VOLUMES, ReplyChecker, assert_none, edges
from tests.cloud.steps import on_volume


def test_replies_about_volumes_fit_novas_schemas(cloud, user):
    schemas, problems = load_schemas(), {}
    server_id, volume_id = user.boot(**on_volume(user.add_volume(bootable=True)))["id"], user.add_volume()
    path, body = "/servers/{}/os-volume_attachments", {"volumeAttachment": {"volumeId": volume_id}}
    tagged = {"volumeAttachment": {"volumeId": volume_id, "tag": "data"}}
    for version in edges(schemas, VOLUMES):
        ask = ReplyChecker(schemas, version, problems)
        ask(user, "POST", path, server_id, body=tagged if ask.has("2.49") else body)
        user.wait_for_volume(volume_id, "in-use")
        for shown in (path, path + "/{}", "/servers/{}", "/servers/detail"):
            ask(cloud.admin, "GET", shown, server_id, volume_id)
        # Before 2.85 a PUT is a swap, which is refused.
        if ask.has("2.85"):
            ask(user, "PUT", path + "/{}", server_id, volume_id, body=body)
        ask(user, "DELETE", path + "/{}", server_id, volume_id)
        user.wait_for_volume(volume_id, "available")
        assert [route.method for route in ask.matching(VOLUMES)] == ([] if ask.has("2.85") else ["PUT"])
    assert_none(problems)
