"""Ephemeral and swap disks that a request or an image maps, as a fake host reports them."""

import contextlib
import json

import pytest

from harness import until
from tests.api.helpers import add_image, refusal, unique
from tests.scenarios import moves, steps
from tests.standalone.services import volume_steps as volumes
from wharfinger.apidb.schema.tables import claims
from wharfinger.apidb.servers.queries import find_server
from wharfinger.common.abilities import Ability
from wharfinger.common.guest import metadata_documents
from wharfinger.common.model import HardwareRecord
from wharfinger.drivers.fake.driver import FakeDriver

GIB = 1024


def blank(**fields):
    return {"source_type": "blank", "destination_type": "local", "boot_index": -1, **fields}


def flavor(cloud, ephemeral=3, swap=64, **fields):
    sizes = {"vcpus": 1, "ram": 64, "disk": 1, "OS-FLV-EXT-DATA:ephemeral": ephemeral, "swap": swap, **fields}
    body = {"flavor": {"name": unique("flavor"), **sizes}}
    return cloud.admin.compute.post("/flavors", body, expect=200).json()["flavor"]["id"]


def disks(cloud, server_id):
    return cloud.hosts[steps.host_of(cloud, server_id)].guests()[server_id]["local_disks"]


def tags(cloud, server_id):
    with contextlib.closing(cloud.api_database()) as database:
        spec = database.read(lambda connection: find_server(connection, server_id)).guest_spec()
    document = json.loads(metadata_documents.files(server_id, spec)["meta_data.json"])
    return {device["serial"]: device["tags"] for device in document["devices"] if device["type"] == "disk"}


def resize(cloud, server_id, flavor_id, verdict="confirmResize"):
    moves.resize(cloud, server_id, flavor_id)
    cloud.admin.wait_for(server_id, "VERIFY_RESIZE")
    cloud.admin.act(server_id, verdict, expect=None)
    cloud.admin.wait_for(server_id, "ACTIVE")


def test_mapped_disks_and_their_tags_last_through_every_move(cloud):
    admin = cloud.admin
    root = {"source_type": "image", "destination_type": "local", "uuid": admin.image_id, "boot_index": 0, "tag": "os"}
    mapping = [root, blank(volume_size=2, tag="etcd"), blank(volume_size=16, guest_format="swap")]
    server_id = admin.boot(flavorRef=flavor(cloud), block_device_mapping_v2=mapping)["id"]
    expected = {"root": GIB, "ephemeral": 2 * GIB, "swap": 16}, {"root": ["os"], "ephemeral": ["etcd"]}

    def check():
        admin.wait_for(server_id, "ACTIVE")
        assert (disks(cloud, server_id), tags(cloud, server_id)) == expected

    check()
    admin.act(server_id, "rebuild", {"imageRef": add_image(admin)})
    check()
    moves.live_migrate(cloud, server_id)
    check()
    resize(cloud, server_id, flavor(cloud, ephemeral=5))
    check()
    moves.shelve(cloud, server_id)
    moves.unshelve(cloud, server_id)
    check()
    steps.fence(cloud, source := steps.host_of(cloud, server_id))
    moves.evacuate(cloud, server_id)
    check()
    assert steps.host_of(cloud, server_id) != source


def test_a_resize_must_hold_the_ephemeral_disks_and_sets_the_swap(cloud):
    mapping = [blank(volume_size=2), blank(volume_size=16, guest_format="swap", tag="swap")]
    server_id = cloud.admin.boot(flavorRef=flavor(cloud), block_device_mapping_v2=mapping)["id"]
    assert "has 2 GiB, the flavor 1" in refusal(moves.resize(cloud, server_id, flavor(cloud, 1), expect=400), 400)
    resize(cloud, server_id, flavor(cloud, 2, swap=0), "revertResize")
    assert disks(cloud, server_id) == {"root": GIB, "ephemeral": 2 * GIB, "swap": 16}
    resize(cloud, server_id, flavor(cloud, 2, swap=32))
    assert disks(cloud, server_id) == {"root": GIB, "ephemeral": 2 * GIB, "swap": 32}
    resize(cloud, server_id, flavor(cloud, 2, swap=0))
    assert (disks(cloud, server_id), tags(cloud, server_id)) == ({"root": GIB, "ephemeral": 2 * GIB}, {})


def test_the_legacy_format_and_an_images_own_mappings_give_disks_too(cloud):
    admin, flavor_id = cloud.admin, flavor(cloud, swap=0)

    def ephemeral_gb(**fields):
        found = disks(cloud, admin.boot(flavorRef=flavor_id, **fields)["id"])
        return [size // GIB for name, size in found.items() if name != "root"]

    legacy = [
        {"device_name": f"/dev/vd{'bc'[n]}", "virtual_name": f"ephemeral{n}", "volume_size": n + 1} for n in (0, 1)
    ]
    assert ephemeral_gb(block_device_mapping=legacy) == [1, 2]
    assert ephemeral_gb(imageRef=add_image(admin, block_device_mapping=json.dumps(legacy))) == [1, 2]

    own = [blank(device_name="/dev/vdb", volume_size=1, no_device=None), blank(device_name="/dev/vdc", volume_size=2)]
    oldest = [{"virtual": "ami", "device": "vda"}, {"virtual": "ephemeral0", "device": "vdb"}]
    image_id = add_image(admin, block_device_mapping=json.dumps(own), mappings=json.dumps(oldest), bdm_v2="True")
    assert ephemeral_gb(imageRef=image_id) == [1, 2]
    assert ephemeral_gb(imageRef=image_id, block_device_mapping_v2=[blank(device_name="vdc", volume_size=1)]) == [1, 1]
    assert ephemeral_gb(imageRef=image_id, block_device_mapping_v2=[{"device_name": "vdb", "no_device": True}]) == [2]

    # A rebuild ignores them, as in Nova, and a snapshot does not inherit them.
    server_id = admin.boot(flavorRef=flavor_id)["id"]
    admin.act(server_id, "rebuild", {"imageRef": image_id})
    admin.wait_for(server_id, "ACTIVE")
    assert disks(cloud, server_id) == {"root": GIB, "ephemeral": 3 * GIB}
    snapshot_id = admin.act(server_id, "createImage", {"name": "s"}).json()["image_id"]
    assert not {"block_device_mapping", "mappings"} & admin.image.read(f"/v2/images/{snapshot_id}").keys()


def test_disks_that_cannot_be_had_are_refused_with_the_reason(cloud):
    admin, flavor_id = cloud.admin, flavor(cloud)
    other_image = add_image(admin)
    for reason, mapping in {
        "larger than the flavor's 3 GiB": [blank(volume_size=2), blank(volume_size=2)],
        "without a volume_size takes all": [blank(volume_size=1), blank()],
        "larger than the flavor's 64 MiB": [blank(guest_format="swap", volume_size=65)],
        "only one swap": [blank(guest_format="swap")] * 2,
        "at most 3 local disks": [blank(volume_size=1)] * 2,
        "at most 16 ephemeral": [blank(volume_size=1)] * 17,
        "a guest_format can be": [blank(guest_format="ext4 -O x")],
        "cannot be booted from": [blank(boot_index=0)],
        "no volume_type": [blank(volume_type="fast")],
        "has no uuid": [blank(uuid=other_image)],
        "or be the imageRef": [blank(source_type="image", uuid=other_image, boot_index=0)],
        "needs a source_type": [{"volume_size": 1}],
    }.items():
        body = admin.server_body(flavorRef=flavor_id, block_device_mapping_v2=mapping)
        assert reason in refusal(admin.compute.post("/servers", body), 400)
    broken = admin.server_body(imageRef=add_image(admin, mappings="[1]"))
    assert "property mappings" in refusal(admin.compute.post("/servers", broken), 400)
    assert not admin.servers()


def test_the_operators_limits_and_those_of_the_bus_apply(start_cloud):
    config = "[DEFAULT]\nmax_local_block_devices = -1\n[compute]\nmax_disk_devices_to_attach = 5"
    cloud = start_cloud("--hosts", 1, config=config)
    admin, flavor_id = cloud.admin, flavor(cloud, ephemeral=9, swap=0)
    ide = add_image(admin, hw_disk_bus="ide")

    def request(count, **fields):
        return {"flavorRef": flavor_id, "block_device_mapping_v2": [blank(volume_size=1)] * count, **fields}

    assert "disk devices (5)" in refusal(admin.compute.post("/servers", admin.server_body(**request(5))), 403)
    with_cd = admin.server_body(**request(3, imageRef=ide, config_drive=True))
    assert "ide bus has room for 4" in refusal(admin.compute.post("/servers", with_cd), 400)
    five = admin.boot(**request(4))["id"]
    assert list(disks(cloud, five)) == ["root", "ephemeral", "ephemeral1", "ephemeral2", "ephemeral3"]
    assert "ide bus" in refusal(admin.act(five, "rebuild", {"imageRef": ide}, expect=400), 400)
    four = admin.boot(**request(3, imageRef=ide))["id"]
    assert "ide bus" in refusal(moves.resize(cloud, four, flavor(cloud, ephemeral=9), expect=400), 400)


@pytest.mark.parametrize("able", [(), ("host2",)])
def test_a_host_whose_driver_cannot_map_disks_gets_no_such_server(start_cloud, monkeypatch, request, able):
    if request.config.getoption("--real-processes"):
        pytest.skip("It changes the driver of the simulated hosts.")
    usual = FakeDriver.abilities
    monkeypatch.setattr(
        FakeDriver,
        "abilities",
        lambda self: usual(self) - {Ability.LOCAL_DISKS} if self.context.conf.host not in able else usual(self),
    )
    cloud = start_cloud("--hosts", 2)
    admin, flavor_id = cloud.admin, flavor(cloud)
    # This asks for nothing more than the flavor gives.
    admin.boot(flavorRef=flavor_id, block_device_mapping_v2=[blank()])
    fields = {"flavorRef": flavor_id, "block_device_mapping_v2": [blank(volume_size=1)]}
    if able:
        assert {admin.boot(**fields)["OS-EXT-SRV-ATTR:host"] for _ in range(3)} == {"host2"}
    else:
        assert "No host of this cloud" in refusal(admin.compute.post("/servers", admin.server_body(**fields)), 400)


def test_a_server_takes_volumes_past_vdz_until_its_host_reports_no_free_slot(cloud):
    user = cloud.new_user()
    made = [{"source_type": "blank", "destination_type": "volume", "volume_size": 1, "delete_on_termination": True}]
    server_id = user.boot(block_device_mapping_v2=made * 25)["id"]
    volumes.attach(user, server_id, volumes.create(user))
    path, volume_id = f"/servers/{server_id}/os-volume_attachments", volumes.create(user)
    assert [each["device"] for each in user.compute.read(path)["volumeAttachments"]][-2:] == ["/dev/vdz", "/dev/vdaa"]

    # A fake host has no slots to count.
    full = HardwareRecord(driver="libvirt", version=1, data=b"", max_virtio_disks=27)
    with contextlib.closing(cloud.api_database()) as database:
        change = claims.update().where(claims.c.server_id == server_id).values(hardware=full)
        database.write(lambda connection: connection.execute(change))
    assert "no free PCI slot" in refusal(user.compute.post(path, {"volumeAttachment": {"volumeId": volume_id}}), 403)
    assert volumes.show(user, volume_id)["status"] == "available"
    steps.stop(cloud, server_id)
    user.compute.post(path, {"volumeAttachment": {"volumeId": volume_id}}, expect=200)
    volumes.wait_for(user, volume_id, "in-use")


def test_a_snapshot_of_a_server_on_a_volume_keeps_its_mapped_disks(cloud):
    user, flavor_id = cloud.new_user(), flavor(cloud)
    root = {"source_type": "image", "destination_type": "volume", "uuid": user.image_id, "volume_size": 1}
    mapping = [root | {"boot_index": 0}, blank(volume_size=2, tag="etcd"), blank(guest_format="swap", volume_size=8)]
    server_id = user.boot(imageRef="", flavorRef=flavor_id, block_device_mapping_v2=mapping)["id"]
    image_id = user.act(server_id, "createImage", {"name": "s"}).json()["image_id"]
    until(lambda: user.image.read(f"/v2/images/{image_id}")["status"] == "active")
    copy_id = user.boot(imageRef=image_id, flavorRef=flavor_id)["id"]
    assert (disks(cloud, copy_id), tags(cloud, copy_id)) == ({"ephemeral": 2 * GIB, "swap": 8}, {"ephemeral": ["etcd"]})
