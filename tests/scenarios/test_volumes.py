"""Servers with volumes of the built-in volume service."""

import pytest

from harness import until
from tests.scenarios import steps
from tests.simulator.api.cloud import SimulatedCloud
from tests.standalone.services import volume_steps as volumes
from wharfinger.standalone.services.volume import views


@pytest.fixture
def user(cloud):
    return cloud.new_user()


def exported_to(cloud, volume_id):
    return sorted(each["host_name"] for each in volumes.show(cloud.admin, volume_id)["attachments"])


def in_guest(cloud, server_id):
    """The size of each volume that the guest has."""
    return cloud.hosts[steps.host_of(cloud, server_id)].guests()[server_id]["volumes"]


def test_a_volume_is_attached_extended_and_detached(cloud, user):
    server_id, volume_id = user.boot()["id"], volumes.create(user)
    volumes.attach(user, server_id, volume_id)
    (use,) = volumes.show(user, volume_id)["attachments"]
    assert (use["server_id"], use["device"], use["host_name"]) == (server_id, "/dev/vdb", None)
    assert in_guest(cloud, server_id) == {volume_id: 1}

    volumes.act(user, volume_id, "os-extend", new_size=3)
    until(lambda: in_guest(cloud, server_id) == {volume_id: 3})

    user.volume.delete(f"/volumes/{volume_id}", expect=400)
    user.volume.delete(f"/attachments/{use['attachment_id']}", expect=409)
    volumes.detach(user, server_id, volume_id)
    assert in_guest(cloud, server_id) == {}
    assert volumes.attachments(user) == []


def test_a_root_volume_follows_its_server_through_every_move_and_is_deleted_with_it(cloud, user):
    server_id = user.boot(**volumes.root("image", user.image_id, volume_size=2, delete_on_termination=True))["id"]
    (volume_id,) = in_guest(cloud, server_id)
    assert volumes.show(user, volume_id)["volume_image_metadata"]["image_id"] == user.image_id

    def never_available():
        assert volumes.show(user, volume_id)["status"] != "available"

    with steps.throughout(never_available):
        for action, body, status in (
            ("os-migrateLive", {"host": None, "block_migration": "auto"}, "ACTIVE"),
            ("resize", {"flavorRef": "2"}, "VERIFY_RESIZE"),
            ("revertResize", None, "ACTIVE"),
            ("shelve", None, "SHELVED_OFFLOADED"),
            ("unshelve", None, "ACTIVE"),
        ):
            before = steps.host_of(cloud, server_id)
            assert cloud.admin.act(server_id, action, body, expect=None).ok
            host = cloud.admin.wait_for(server_id, status)["OS-EXT-SRV-ATTR:host"]
            assert host != before
            if status != "VERIFY_RESIZE":
                until(lambda host=host: exported_to(cloud, volume_id) == ([host] if host else []))
    user.delete(server_id)
    volumes.wait_until_gone(user, volume_id)


def test_a_volume_that_the_user_brought_is_available_again_after_its_server(user):
    volume_id = volumes.create(user, imageRef="demo")
    server_id = user.boot(**volumes.root("volume", volume_id))["id"]
    assert volumes.show(user, volume_id)["status"] == "in-use"
    assert "in-use" in user.compute.post("/servers", user.server_body(**volumes.root("volume", volume_id))).text
    user.delete(server_id)
    volumes.wait_for(user, volume_id, "available")


def test_a_soft_deleted_server_gives_up_and_takes_volumes(retaining_cloud):
    user = retaining_cloud.new_user()
    server_id, first, second = user.boot()["id"], volumes.create(user), volumes.create(user)
    volumes.attach(user, server_id, first)
    user.compute.delete(f"/servers/{server_id}", expect=204)
    user.wait_for(server_id, "SOFT_DELETED")
    volumes.detach(user, server_id, first)
    volumes.attach(user, server_id, second)
    user.wait_for(server_id, "SOFT_DELETED")
    user.act(server_id, "restore")
    user.wait_for(server_id, "ACTIVE")
    assert in_guest(retaining_cloud, server_id) == {second: 1}


def test_a_volume_that_cinder_is_working_on_is_not_detached(tmp_path, monkeypatch, starts_simulator):
    with SimulatedCloud(tmp_path / "cloud") as cloud:
        user = cloud.demo
        server_id, volume_id = user.boot()["id"], volumes.create(user)
        volumes.attach(user, server_id, volume_id)
        # The built-in service makes no backups.
        shown = views.volume
        monkeypatch.setattr(views, "volume", lambda *arguments: shown(*arguments) | {"status": "backing-up"})
        refusal = user.compute.delete(f"/servers/{server_id}/os-volume_attachments/{volume_id}", expect=400)
        assert "is backing-up" in refusal.text


def test_a_volume_type_must_exist_and_be_for_a_new_volume(user):
    volume_id = volumes.create(user, imageRef=user.image_id)
    for source in (("volume", volume_id), ("image", user.image_id)):
        body = user.server_body(**volumes.root(*source, volume_size=1, volume_type="fast"))
        assert "type" in user.compute.post("/servers", body, expect=400).text
    until(lambda: user.servers() == [])

    blank = {"source_type": "blank", "destination_type": "volume", "volume_size": 1, "volume_type": "__DEFAULT__"}
    server_id = user.boot(block_device_mapping_v2=[blank])["id"]
    assert user.volume.read("/volumes?status=in-use")["volumes"][0]["name"] == f"{server_id}-blank-vol"


def test_the_image_of_a_volume_backed_server_boots_from_a_copy(cloud, user):
    server_id = user.boot(**volumes.root("image", user.image_id, volume_size=2))["id"]
    (root_id,) = in_guest(cloud, server_id)
    user.volume.put(f"/volumes/{root_id}", {"volume": {"description": "The system"}}, expect=200)
    image_id = user.act(server_id, "createImage", {"name": "copy"}).json()["image_id"]
    until(lambda: user.image.read(f"/v2/images/{image_id}")["status"] == "active")
    (snapshot,) = user.volume.read("/snapshots")["snapshots"]
    assert (snapshot["volume_id"], snapshot["description"]) == (root_id, "The system")

    (copy_id,) = in_guest(cloud, user.boot(imageRef=image_id)["id"])
    by_hand = volumes.create(user, size=2, imageRef=image_id)
    assert {volumes.show(user, key)["snapshot_id"] for key in (copy_id, by_hand)} == {snapshot["id"]}


def test_an_image_that_maps_its_own_root_disk_is_copied_to_a_volume(cloud, user):
    mapping = '[{"boot_index": 0, "source_type": "image", "destination_type": "local", "snapshot_id": null}]'
    fields = {"disk_format": "raw", "container_format": "bare", "block_device_mapping": mapping}
    image_id = user.image.post("/v2/images", fields, expect=201).json()["id"]
    headers = {"Content-Type": "application/octet-stream"}
    user.image.put(f"/v2/images/{image_id}/file", data=b"data", headers=headers, expect=204)
    assert volumes.show(user, volumes.create(user, imageRef=image_id))["volume_image_metadata"]["image_id"] == image_id


@pytest.mark.slow
def test_volumes_outlive_the_process_of_their_service(distributed):
    user = distributed.new_user()
    server_id = user.boot(**volumes.root("image", user.image_id, volume_size=1))["id"]
    volume_id = volumes.create(user)
    volumes.attach(user, server_id, volume_id)
    distributed.kill("services")
    steps.wait_for_neighbours(distributed)
    volumes.act(user, volume_id, "os-extend", new_size=2)
    until(lambda: in_guest(distributed, server_id)[volume_id] == 2)
    volumes.detach(user, server_id, volume_id)


def test_the_openstack_command_manages_volumes(cloud):
    def run(*arguments):
        return cloud.openstack(*arguments, cloud="wharfinger-demo")

    def column(name, *arguments):
        return run(*arguments, "-f", "value", "-c", name).strip()

    user = cloud.demo
    run("server", "create", "--image", "demo", "--boot-from-volume", 1, "--flavor", "m1.tiny", "--no-network", "vm")
    server_id = user.wait_for(user.servers()[0]["id"], "ACTIVE")["id"]
    volume_id = column("id", "volume", "create", "--size", 1, "--property", "a=b", "data")
    volumes.wait_for(user, volume_id, "available")
    run("server", "add", "volume", "vm", "data")
    volumes.wait_for(user, volume_id, "in-use")
    assert "Attached to vm on /dev/vdb" in run("volume", "list", "--name", "data")
    run("volume", "snapshot", "create", "--volume", "data", "--force", "before")
    until(lambda: column("Status", "volume", "snapshot", "list") == "available")
    assert column("size", "volume", "create", "--snapshot", "before", "copy") == "1"
    run("volume", "set", "--size", 2, "--name", "larger", "--property", "c=d", "data")
    shown = cloud.openstack_json("volume", "show", "larger", cloud="wharfinger-demo")
    assert (shown["size"], shown["properties"]) == (2, {"a": "b", "c": "d"})
    assert "max_total_volumes" in run("limits", "show", "--absolute")
    assert "per-volume-gigabytes" in run("quota", "show", "--volume")

    user.delete(server_id)
    until(lambda: set(column("Status", "volume", "list").split()) == {"available"})
    run("volume", "delete", "--purge", *column("ID", "volume", "list").split())
    until(lambda: (column("ID", "volume", "list"), column("ID", "volume", "snapshot", "list")) == ("", ""))


def share(user, server_id, volume_id, version="2.60", expect=200):
    path, body = f"/servers/{server_id}/os-volume_attachments", {"volumeAttachment": {"volumeId": volume_id}}
    return user.compute.post(path, body, version=version, expect=expect)


def users_of(user, volume_id):
    volume = volumes.show(user, volume_id)
    return volume["status"] == "in-use" and sorted(each["server_id"] for each in volume["attachments"])


def test_a_multiattach_volume_is_shared_and_is_deleted_only_with_its_last_server(cloud, user):
    blank = {"source_type": "blank", "destination_type": "volume", "volume_size": 1, "volume_type": "multiattach"}
    first = user.boot(block_device_mapping_v2=[blank | {"delete_on_termination": True}])["id"]
    (volume_id,), second = in_guest(cloud, first), user.boot()["id"]
    assert "2.60" in share(user, second, volume_id, "2.59", 400).text
    assert "is attached" in share(user, first, volume_id, expect=400).text
    share(user, second, volume_id)
    until(lambda: users_of(user, volume_id) == sorted([first, second]))
    volumes.act(user, volume_id, "os-extend", new_size=2)
    until(lambda: in_guest(cloud, first) == in_guest(cloud, second) == {volume_id: 2})

    user.delete(first)
    until(lambda: users_of(user, volume_id) == [second])
    brought = {"source_type": "volume", "uuid": volume_id, "delete_on_termination": True}
    third = user.boot(block_device_mapping_v2=[brought])["id"]
    user.compute.delete(f"/servers/{second}/os-volume_attachments/{volume_id}", expect=202)
    until(lambda: users_of(user, volume_id) == [third])
    assert (in_guest(cloud, second), in_guest(cloud, third)) == ({}, {volume_id: 2})
    user.delete(third)
    volumes.wait_until_gone(user, volume_id)


def test_any_other_volume_is_not_shared(user):
    first, second, volume_id = user.boot()["id"], user.boot()["id"], volumes.create(user)
    volumes.attach(user, first, volume_id)
    assert "must be available" in share(user, second, volume_id, expect=400).text


def test_a_cd_rom_is_detached_only_from_a_stopped_server_and_a_bad_bus_is_refused(user):
    volume_id = volumes.create(user)
    cdrom = {"source_type": "volume", "uuid": volume_id, "device_type": "cdrom"}
    for wrong, words in (
        (cdrom | {"disk_bus": "virtio"}, "cdrom cannot be on a virtio bus"),
        (cdrom | {"device_type": "lun", "disk_bus": "sata"}, "lun cannot be on a sata bus"),
        ({"source_type": "blank", "disk_bus": "usb"}, "local device"),
    ):
        assert (
            words in user.compute.post("/servers", user.server_body(block_device_mapping_v2=[wrong]), expect=400).text
        )
    server_id = user.boot(block_device_mapping_v2=[cdrom | {"disk_bus": "usb"}])["id"]
    assert "stopped" in user.compute.delete(f"/servers/{server_id}/os-volume_attachments/{volume_id}", expect=400).text
    user.act(server_id, "os-stop")
    user.wait_for(server_id, "SHUTOFF")
    volumes.detach(user, server_id, volume_id)
