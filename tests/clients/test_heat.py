"""Heat from PyPI takes a stack through its life."""

from harness import until
from tests.clients import heat
from tests.clients.checks import assert_sound, contents
from tests.standalone.services import volume_steps as volumes


def server(**properties):
    usual = {
        "flavor": {"get_param": "flavor"},
        "networks": [{"network": "private"}],
        "scheduler_hints": {"group": {"get_resource": "group"}},
        # Other formats need a Keystone with a domain for Heat.
        "user_data_format": "RAW",
    }
    return {"type": "OS::Nova::Server", "properties": usual | properties}


TEMPLATE = {
    "heat_template_version": "2021-04-16",
    "parameters": {"flavor": {"type": "string"}, "image": {"type": "string"}},
    "resources": {
        "group": {"type": "OS::Nova::ServerGroup", "properties": {"policies": ["anti-affinity"]}},
        "root": {"type": "OS::Cinder::Volume", "properties": {"size": 1, "image": "demo"}},
        "data": {"type": "OS::Cinder::Volume", "properties": {"size": 1}},
        "web": server(image={"get_param": "image"}, image_update_policy="REBUILD"),
        "db": server(block_device_mapping_v2=[{"volume_id": {"get_resource": "root"}, "boot_index": 0}]),
        "attachment": {
            "type": "OS::Cinder::VolumeAttachment",
            "properties": {"instance_uuid": {"get_resource": "web"}, "volume_id": {"get_resource": "data"}},
        },
    },
}


def upload(user, name, **properties):
    fields = {"name": name, "disk_format": "raw", "container_format": "bare", **properties}
    image_id = user.image.post("/v2/images", fields, expect=201).json()["id"]
    headers = {"Content-Type": "application/octet-stream"}
    user.image.put(f"/v2/images/{image_id}/file", data=b"boots nothing", headers=headers, expect=204)
    return image_id


def test_a_stack_is_created_resized_rebuilt_and_deleted_and_an_impossible_update_fails(start_cloud, tmp_path):
    cloud = start_cloud("--hosts", 3)
    user, newer = cloud.demo, upload(cloud.demo, "newer")
    upload(user, "unfit", hw_disk_bus="virtio-scsi")
    huge = {"name": "huge", "vcpus": 1, "ram": 512, "disk": 10**8, "OS-FLV-EXT-DATA:ephemeral": 10**8}
    cloud.admin.compute.post("/flavors", {"flavor": huge}, expect=200)
    before = contents(cloud)

    with heat.running(cloud, tmp_path / "heat") as client:
        stack = heat.Stack(client, cloud.clouds["wharfinger-demo"]["auth"], TEMPLATE)
        status, reason = stack.create(flavor="m1.tiny", image="demo")
        assert status == "CREATE_COMPLETE", reason
        ids = stack.resources()

        def assert_servers_have(flavor, image_id):
            assert stack.resources() == ids
            web, db = (user.server(ids[name]) for name in ("web", "db"))
            assert {(each["status"], each["flavor"]["original_name"]) for each in (web, db)} == {("ACTIVE", flavor)}
            assert web["image"]["id"] == image_id
            assert web["hostId"] != db["hostId"]
            assert web["server_groups"] == db["server_groups"] == [ids["group"]]
            for volume, holder in (("data", web), ("root", db)):
                until(lambda volume=volume: len(volumes.show(user, ids[volume])["attachments"]) == 1)
                assert volumes.show(user, ids[volume])["attachments"][0]["server_id"] == holder["id"]

        assert_servers_have("m1.tiny", user.image_id)
        for change, image_id in (({"flavor": "m1.small"}, user.image_id), ({"image": "newer"}, newer)):
            status, reason = stack.update(**change)
            assert status == "UPDATE_COMPLETE", reason
            assert_servers_have("m1.small", image_id)

        status, reason = stack.update(flavor="m1.small", image="unfit")
        assert (status, "hw_disk_bus" in reason) == ("UPDATE_FAILED", True), reason
        assert_servers_have("m1.small", newer)

        status, reason = stack.update(flavor="huge", image="newer")
        assert (status, "No valid host" in reason) == ("UPDATE_FAILED", True), reason
        assert_servers_have("m1.small", newer)

        status, reason = stack.delete()
        assert status == "DELETE_COMPLETE", reason
    assert_sound(cloud)
    assert contents(cloud) == before
    assert user.volume.read("/volumes")["volumes"] == []
