import json
import re
from concurrent.futures import ThreadPoolExecutor

from harness import until
from tests.cloud import consistency
from tests.cloud.steps import device, do, last_action, on_volume, refused, switched
from tests.guests.helpers import headers_for, metadata_service


def test_a_volume_is_attached_extended_and_detached(cloud, user):
    server_id, volume_id = user.boot(networks="none")["id"], user.add_volume()
    assert user.attach(server_id, volume_id).json()["volumeAttachment"]["device"] == "/dev/vdb"
    (shown,) = user.wait_for_volume(volume_id, "in-use")["attachments"]
    assert (shown["server_id"], shown["device"]) == (server_id, "/dev/vdb")
    consistency.assert_agree(cloud, user)

    # Cinder asks the Compute API whether the attachment is in use.
    user.volume.delete(f"/attachments/{shown['attachment_id']}", expect=409)
    user.volume.post(f"/volumes/{volume_id}/action", {"os-extend": {"new_size": 3}}, expect=202)
    until(lambda: consistency.guest(cloud, server_id)["volumes"] == {volume_id: 3})
    assert last_action(user, server_id)["action"] == "extend_volume"

    user.detach(server_id, volume_id)
    user.wait_for_volume(volume_id, "available")
    user.attach(server_id, volume_id)
    user.wait_for_volume(volume_id, "in-use")


def test_a_multiattach_volume_stays_exported_to_a_host_until_its_last_server_detaches(cloud, user):
    kind = {"name": f"shared-{user.id}", "extra_specs": {"multiattach": "<is> True"}}
    cloud.admin.volume.post("/types", {"volume_type": kind}, expect=200)
    volume_id = user.add_volume(volume_type=kind["name"])
    # There are three hosts, so at least two of these share one.
    servers = [user.boot(networks="none")["id"] for _ in range(4)]

    def wait_for_users(expected):
        def is_so():
            volume = user.volumes()[volume_id]
            return volume["status"] == "in-use" and {each["server_id"] for each in volume["attachments"]} == {*expected}

        until(is_so, interval=0.3)
        consistency.assert_agree(cloud, user)

    for count, server_id in enumerate(servers, 1):
        user.attach(server_id, volume_id)
        wait_for_users(servers[:count])
    do(cloud.admin, servers[0], "os-migrateLive", {"host": None, "block_migration": "auto"})
    wait_for_users(servers)
    user.detach(servers[0], volume_id)
    wait_for_users(servers[1:])
    for server_id in servers[1:]:
        user.detach(server_id, volume_id)
    user.wait_for_volume(volume_id, "available")


def test_a_server_starts_with_volumes_from_every_source_and_takes_only_the_doomed_with_it(cloud, user):
    kept, doomed, changed = (user.add_volume() for _ in range(3))
    snapshot = user.volume.post("/snapshots", {"snapshot": {"volume_id": kept}}, expect=202).json()["snapshot"]["id"]
    until(lambda: user.volume.read(f"/snapshots/{snapshot}")["snapshot"]["status"] == "available")
    mapping = [
        device("image", user.image_id, root=True, volume_size=2),
        device("volume", kept),
        device("volume", doomed, doomed=True),
        device("volume", changed),
        device("snapshot", snapshot, doomed=True),
        device("blank", volume_size=3, doomed=True),
    ]
    server = user.boot(imageRef=None, block_device_mapping_v2=mapping)
    assert server["image"] == ""
    attached, volumes = user.attached(server["id"]), user.volumes()
    assert [volumes[volume_id]["size"] for volume_id in attached] == [2, 1, 1, 1, 1, 3]
    assert volumes[attached[0]]["volume_image_metadata"]["image_id"] == user.image_id
    assert volumes[attached[4]]["snapshot_id"] == snapshot
    consistency.assert_agree(cloud, user)

    user.detach(server["id"], attached[0], expect=400)
    change = {"volumeAttachment": {"volumeId": changed, "delete_on_termination": True}}
    user.compute.put(f"/servers/{server['id']}/os-volume_attachments/{changed}", change, expect=202)
    user.delete(server["id"])
    until(lambda: user.volumes().keys() == {attached[0], kept}, interval=0.3)


def test_an_image_that_is_named_beside_a_root_volume_only_describes_it(cloud, user):
    unmarked, image_id = user.add_volume(), user.add_image(os_distro="mine", min_disk=50)
    asked = on_volume(unmarked) | {"networks": "none"}
    assert "memory is too small" in refused(user, 400, **asked | {"imageRef": user.add_image(min_ram=1 << 20)})
    server = user.boot(**asked | {"imageRef": image_id})
    assert (server["image"], user.attached(server["id"])) == ("", [unmarked])
    assert [sorted(held) for held in cloud.allocations(server["id"]).values()] == [["MEMORY_MB", "VCPU"]]
    consistency.assert_agree(cloud, user)

    copy_id = user.act(server["id"], "createImage", {"name": "copy"}).json()["image_id"]
    user.wait_for(server["id"], "ACTIVE")
    assert user.image.read(f"/v2/images/{copy_id}")["os_distro"] == "mine"
    # This image brings a root volume of its own.
    assert "same boot_index" in refused(user, 400, **on_volume(user.add_volume()) | {"imageRef": copy_id})


def test_a_snapshot_of_a_server_on_volumes_boots_another(cloud, user):
    root = user.add_volume(imageRef=user.add_image(os_distro="mine", min_ram=256))
    server_id = user.boot(**on_volume(root, device("blank", volume_size=2)), networks="none")["id"]
    image_id = user.act(server_id, "createImage", {"name": "copy"}).json()["image_id"]
    user.wait_for(server_id, "ACTIVE")
    image = user.image.read(f"/v2/images/{image_id}")
    assert (image["status"], image["size"], image["os_distro"], image["min_ram"]) == ("active", 0, "mine", 256)
    snapshots = [entry["snapshot_id"] for entry in json.loads(image["block_device_mapping"])]
    assert [item["status"] for item in user.volume.read("/snapshots")["snapshots"]] == ["available"] * 2

    copy = user.boot(imageRef=image_id, networks="none")
    volumes = user.volumes()
    assert [volumes[volume_id]["snapshot_id"] for volume_id in user.attached(copy["id"])] == snapshots
    consistency.assert_agree(cloud, user)


def test_a_server_that_requires_quiescing_is_snapshotted_only_while_it_is_frozen(cloud, user):
    root = user.add_volume(imageRef=user.add_image(os_require_quiesce="yes", hw_qemu_guest_agent="yes"))
    server_id = user.boot(**on_volume(root), networks="none")["id"]
    with switched(cloud.hosts.values(), "fail/freeze"):
        user.act(server_id, "createImage", {"name": "copy"}, expect=409)
    assert user.volume.read("/snapshots")["snapshots"] == []
    image_id = user.act(server_id, "createImage", {"name": "copy"}).json()["image_id"]
    user.wait_for(server_id, "ACTIVE")
    assert user.image.read(f"/v2/images/{image_id}")["status"] == "active"


def test_a_snapshot_that_runs_out_of_quota_leaves_none_of_its_parts(cloud, user):
    server_id = user.boot(**on_volume(user.add_volume(bootable=True), device("blank", volume_size=1)))["id"]
    cloud.admin.volume.put(f"/os-quota-sets/{user.project_id}", {"quota_set": {"snapshots": 1}}, expect=200)
    user.act(server_id, "createImage", {"name": "copy"}, expect=403)
    until(lambda: user.volume.read("/snapshots")["snapshots"] == [], interval=0.3)
    assert user.image.read("/v2/images?name=copy")["images"] == []
    user.wait_for(server_id, "ACTIVE")


def test_a_boot_that_runs_out_of_volume_quota_is_refused_and_leaves_nothing(cloud, user):
    brought = user.add_volume(bootable=True)
    cloud.admin.volume.put(f"/os-quota-sets/{user.project_id}", {"quota_set": {"volumes": 2}}, expect=200)
    body = user.server_body(**on_volume(brought, *[device("blank", volume_size=1)] * 2))
    assert "volumes" in user.compute.post("/servers", body, expect=403).text.lower()
    until(lambda: (user.servers(), list(user.volumes())) == ([], [brought]), interval=0.3)


def test_a_volume_that_cannot_be_made_fails_the_build_and_is_removed(user):
    root = device("image", user.add_image(fail_on_volume="yes"), root=True, volume_size=1)
    server = user.wait_for(user.create(imageRef=None, block_device_mapping_v2=[root]), "ERROR")
    assert "failed to create volume" in server["fault"]["message"]
    until(lambda: user.volumes() == {}, interval=0.3)


def test_an_attach_that_the_storage_refuses_frees_the_volume(cloud, user):
    server_id, volume_id = user.boot(networks="none")["id"], user.add_volume()
    with switched(cloud.hosts.values(), "fail/export"):
        user.attach(server_id, volume_id)
        until(lambda: user.attached(server_id) == [])
    assert last_action(user, server_id)["events"][0]["result"] == "Error"
    consistency.assert_agree(cloud, user)
    user.attach(server_id, volume_id)
    user.wait_for_volume(volume_id, "in-use")


def test_attaches_and_detaches_that_race_leave_everyone_agreeing(cloud, user):
    servers = [user.boot()["id"], user.boot(networks="none")["id"]]
    volumes = [user.add_volume() for _ in range(4)]

    def contend(volume_id):
        with ThreadPoolExecutor(2) as pool:
            statuses = list(pool.map(lambda server_id: user.attach(server_id, volume_id, None).status_code, servers))
        assert sorted(statuses) == [200, 400]
        user.wait_for_volume(volume_id, "in-use")
        if volume_id in volumes[:2]:
            user.detach(servers[statuses.index(200)], volume_id)

    def plug_and_unplug():
        path = f"/servers/{servers[0]}/os-interface"
        port = user.compute.post(path, {"interfaceAttachment": {"net_id": user.network_id}}, expect=200).json()
        user.compute.delete(f"{path}/{port['interfaceAttachment']['port_id']}", expect=202)

    with ThreadPoolExecutor(6) as pool:
        tasks = [*(pool.submit(contend, item) for item in volumes), *(pool.submit(plug_and_unplug) for _ in range(2))]
    for task in tasks:
        task.result()
    until(lambda: sorted(user.attached(servers[0]) + user.attached(servers[1])) == sorted(volumes[2:]))
    until(lambda: len(user.ports()) == 1, interval=0.3)
    consistency.assert_agree(cloud, user)


def test_an_attach_survives_the_death_of_the_conductor(cloud, user):
    server_id, volume_id = user.boot(networks="none")["id"], user.add_volume()
    with switched(cloud.hosts.values(), "hold/plug"):
        user.attach(server_id, volume_id)
        until(lambda: cloud.neighbours.exported_to(volume_id))
        cloud.kill("conductor")
    user.wait_for_volume(volume_id, "in-use")
    consistency.assert_agree(cloud, user)


def test_a_rebuild_and_a_rescue_keep_the_volumes(cloud, user):
    volume_id = user.add_volume()
    server_id = user.boot(block_device_mapping_v2=[device("volume", volume_id)])["id"]
    before = consistency.links(cloud, volume_id)
    do(user, server_id, "rebuild", {"imageRef": user.add_image()})
    do(user, server_id, "rescue", then="RESCUE", expect=200)
    user.detach(server_id, volume_id, expect=409)
    do(user, server_id, "unrescue")
    assert consistency.links(cloud, volume_id) == before
    consistency.assert_agree(cloud, user)


def test_a_guest_is_told_the_tags_of_its_volumes(cloud, user):
    root, later = user.add_volume(bootable=True), user.add_volume()
    server = user.boot(imageRef=None, block_device_mapping_v2=[device("volume", root, root=True, tag="root")])
    assert user.attach(server["id"], later, tag="data").json()["volumeAttachment"]["tag"] == "data"
    user.wait_for_volume(later, "in-use")

    def told():
        document = metadata_service(cloud).read("/openstack/latest/meta_data.json", headers=headers_for(cloud, server))
        return {disk["serial"]: disk["tags"] for disk in document["devices"]}

    assert told() == {root: ["root"], later: ["data"]}
    user.detach(server["id"], later)
    until(lambda: told() == {root: ["root"]})


def test_cinder_logs_the_id_of_the_request_with_the_conductors_calls(cloud, user):
    server_id, volume_id = user.boot(networks="none")["id"], user.add_volume()
    request_id = user.attach(server_id, volume_id).headers["X-OpenStack-Request-ID"]
    user.wait_for_volume(volume_id, "in-use")
    until(lambda: re.search(rf"\[{request_id} req-.* POST \S+/attachments/\S+/action", cloud.neighbours.log("cinder")))
