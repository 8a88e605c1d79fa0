"""Requests for hardware that no host builds, and what hosts measure of their guests."""

import contextlib
import json
import struct

from msgspec.structs import replace

from harness import until
from tests.api.helpers import LIVE, act, actions, add_image, refusal
from tests.standalone.services import volume_steps as volumes
from wharfinger.apidb.schema import tables
from wharfinger.apidb.servers.queries import find_server

UNBUILT = [
    ("cpu_policy", "dedicated", "pinned CPUs"),
    ("mem_page_size", "1GB", "huge pages"),
    ("numa_nodes", "2", "a NUMA topology"),
    ("redirected_usb_ports", "1", "SPICE"),
    ("serial_port_count", "5", "serial_port_count=5"),
]


def test_what_is_not_built_is_refused_before_a_create_resize_or_rebuild_begins(cloud, user, new_flavor):
    server_id = user.boot()["id"]
    held = cloud.allocations(server_id)
    in_flavors = [(f"hw:{name}", value, words) for name, value, words in UNBUILT]
    for key, value, words in [*in_flavors, ("pci_passthrough:alias", "gpu:1", "passed-through devices")]:
        flavor_id = new_flavor()["id"]
        cloud.admin.compute.post(f"/flavors/{flavor_id}/os-extra_specs", {"extra_specs": {key: value}}, expect=200)
        assert words in refusal(user.compute.post("/servers", user.server_body(flavorRef=flavor_id)), 400)
        assert words in refusal(act(user, server_id, "resize", {"flavorRef": flavor_id}), 400)
    for name, value, words in UNBUILT:
        image_id = add_image(user, **{f"hw_{name}": value})
        assert words in refusal(user.compute.post("/servers", user.server_body(imageRef=image_id)), 400)
        assert words in refusal(act(user, server_id, "rebuild", {"imageRef": image_id}), 400)
    assert [(server["id"], server["status"]) for server in user.servers()] == [(server_id, "ACTIVE")]
    assert (actions(user, server_id), cloud.allocations(server_id)) == (["create"], held)


UNBOOTABLE = {
    "cinder_encryption_key_id": "00000000-0000-0000-0000-000000000000",
    "architecture": "64-bit",
    "hw_architecture": "aarch64",
    "hw_disk_bus": "virtio-scsi",
    "hw_firmware_type": "efi",
    "os_shutdown_timeout": "nan",
    "kernel_id": "00000000-0000-0000-0000-000000000000",
    "disk_format": "iso",
    "hypervisor_type": "vmware",
}


def test_an_image_that_cannot_boot_is_refused_by_its_property_and_nothing_changes(user):
    before = user.boot()
    server_id = before["id"]
    for key, value in UNBOOTABLE.items():
        image_id = add_image(user, **{key: value})
        assert key in refusal(user.compute.post("/servers", user.server_body(imageRef=image_id)), 400)
        assert key in refusal(act(user, server_id, "rebuild", {"imageRef": image_id, "name": "changed"}), 400)
        if key != "hypervisor_type":
            assert key in refusal(act(user, server_id, "rescue", {"rescue_image_ref": image_id}), 400)
    assert (len(user.servers()), user.server(server_id), actions(user, server_id)) == (1, before, ["create"])


def test_an_image_must_fit_the_flavor_when_it_is_unpacked(user, new_flavor):
    header = struct.pack(">4sIQIIQ", b"QFI\xfb", 2, 0, 0, 16, 2 * 2**30 + 512)
    image_id = add_image(user, disk_format="qcow2", data=header.ljust(1024, b"\0"))
    small, large = (new_flavor(disk=size)["id"] for size in (2, 3))
    body = user.server_body(imageRef=image_id, flavorRef=small)
    assert "virtual size is 3 GiB" in refusal(user.compute.post("/servers", body), 400)
    server_id = user.boot(flavorRef=small)["id"]
    assert "virtual size is 3 GiB" in refusal(act(user, server_id, "rebuild", {"imageRef": image_id}), 400)
    user.boot(imageRef=image_id, flavorRef=large)


def test_a_root_volume_is_judged_by_its_image_metadata(user):
    image_id = add_image(user, hw_firmware_type="efi")
    volume_id = volumes.create(user, imageRef=image_id)
    for source in volumes.root("volume", volume_id), volumes.root("image", image_id, volume_size=1):
        assert "hw_firmware_type=efi" in refusal(user.compute.post("/servers", user.server_body(**source)), 400)
    listed = user.volume.read("/volumes/detail")["volumes"]
    assert (user.servers(), [(each["id"], each["status"]) for each in listed]) == ([], [(volume_id, "available")])
    image_id = add_image(user, img_config_drive="mandatory")
    assert user.boot(**volumes.root("image", image_id, volume_size=1))["config_drive"] == "True"


def test_a_rescue_or_rebuild_is_refused_if_the_servers_host_lacks_the_hardware(start_cloud):
    cloud = start_cloud("--hosts", 1)
    admin, image_id = cloud.admin, add_image(cloud.admin)
    before = admin.boot(imageRef=image_id)
    (provider,) = admin.placement.read("/resource_providers")["resource_providers"]
    traits = admin.placement.read(path := f"/resource_providers/{provider['uuid']}/traits")
    admin.placement.put(path, traits | {"traits": [*traits["traits"], "COMPUTE_FIRMWARE_BIOS"]}, expect=200)
    # It is still the server's own image.
    patch = {"data": json.dumps([{"op": "add", "path": "/hw_firmware_type", "value": "uefi"}])}
    headers = {"Content-Type": "application/openstack-images-v2.1-json-patch"}
    admin.image.patch(f"/v2/images/{image_id}", **patch, headers=headers, expect=200)
    for action, key in ("rescue", "rescue_image_ref"), ("rebuild", "imageRef"):
        assert "hw_firmware_type=uefi" in refusal(act(admin, before["id"], action, {key: image_id}), 400)
    assert admin.server(before["id"]) == before


def test_a_rescue_needs_room_on_its_bus(user, new_flavor):
    flavor_id = new_flavor(swap=64, **{"OS-FLV-EXT-DATA:ephemeral": 1})["id"]
    server_id = user.boot(imageRef=add_image(user, hw_disk_bus="ide"), flavorRef=flavor_id, config_drive=True)["id"]
    assert "ide bus is full" in refusal(act(user, server_id, "rescue", {}), 400)
    cdrom = {"hw_rescue_device": "cdrom", "hw_disk_bus": "virtio"}
    assert "ide bus" in refusal(act(user, server_id, "rescue", {"rescue_image_ref": add_image(user, **cdrom)}), 400)
    assert act(user, server_id, "rescue", {"rescue_image_ref": add_image(user, hw_cdrom_bus="usb", **cdrom)}).ok
    user.wait_for(server_id, "RESCUE")


def test_a_rescue_heeds_only_the_properties_that_a_rescue_uses(user):
    server_id = user.boot(imageRef=add_image(user, hw_rescue_device="floppy"))["id"]
    assert "hw_rescue_device" in refusal(act(user, server_id, "rescue", {}), 400)
    image_id = add_image(user, hw_rescue_device="cdrom", hw_rescue_bus="virtio")
    assert "together" in refusal(act(user, server_id, "rescue", {"rescue_image_ref": image_id}), 400)
    image_id = add_image(user, hw_rescue_bus="xen")
    assert "hw_rescue_bus=xen" in refusal(act(user, server_id, "rescue", {"rescue_image_ref": image_id}), 400)
    image_id = add_image(user, hw_tpm_version="2.0", hw_rescue_bus="usb", hw_disk_bus="xen")
    assert act(user, server_id, "rescue", {"rescue_image_ref": image_id}).status_code == 200
    user.wait_for(server_id, "RESCUE")


def test_what_nova_ignores_is_ignored(user):
    ignored = {
        "hw_disk_discard": "unmap",
        "hw_dsik_bus": "scsi",
        "hw_tpm_model": "tpm-crb",
        "block_device_mapping": "[]",
    }
    server = user.boot(imageRef=add_image(user, auto_disk_config="True", **ignored))
    assert server["OS-DCF:diskConfig"] == "AUTO"
    image_id = add_image(user, img_config_drive="mandatory", **ignored)
    user.act(server["id"], "rebuild", {"imageRef": image_id})
    rebuilt = user.wait_for(server["id"], "ACTIVE")
    assert (rebuilt["image"]["id"], rebuilt["config_drive"]) == (image_id, "True")


def test_a_resize_must_suit_the_servers_image(cloud, user, new_flavor):
    image_id = add_image(user, hw_cpu_max_sockets="2", hw_cpu_max_cores="1", hw_cpu_max_threads="1", hw_pmu="yes")
    server_id = user.boot(imageRef=image_id, flavorRef=new_flavor(vcpus=2)["id"])["id"]
    refused = act(user, server_id, "resize", {"flavorRef": new_flavor(vcpus=3)["id"]})
    assert "3 vCPUs cannot be laid out within the image's hw_cpu_max_sockets=2" in refusal(refused, 400)
    flavor_id = new_flavor()["id"]
    cloud.admin.compute.post(f"/flavors/{flavor_id}/os-extra_specs", {"extra_specs": {"hw:pmu": "no"}}, expect=200)
    assert "hw_pmu=yes conflicts" in refusal(act(user, server_id, "resize", {"flavorRef": flavor_id}), 400)


def test_a_server_that_was_stored_with_odd_properties_keeps_working(cloud, user, new_flavor):
    server_id = user.boot()["id"]
    odd = {"os_type": "ubuntu", "architecture": "64-bit", "vm_mode": "xen", "os_shutdown_timeout": "nan"}

    def store(connection):
        server = find_server(connection, server_id)
        flavor = replace(server.flavor, extra_specs={"hw:watchdog_action": "bark"})
        row = tables.servers.update().where(tables.servers.c.id == server_id)
        connection.execute(row.values(image=replace(server.image, properties=odd), flavor=flavor))

    with contextlib.closing(cloud.api_database()) as database:
        database.write(store)
    for action, body, status in [
        ("rescue", {}, "RESCUE"),
        ("unrescue", None, "ACTIVE"),
        ("os-migrateLive", LIVE, "ACTIVE"),
        ("resize", {"flavorRef": new_flavor(ram=640)["id"]}, "VERIFY_RESIZE"),
        ("revertResize", None, "ACTIVE"),
        ("rebuild", {"imageRef": add_image(user)}, "ACTIVE"),
    ]:
        assert act(cloud.admin, server_id, action, body).ok, action
        user.wait_for(server_id, status)
    listed = user.compute.read(f"/servers/{server_id}/os-instance-actions")["instanceActions"]
    assert [action["message"] for action in listed] == [None] * 7


def test_diagnostics_have_two_shapes_and_need_an_administrator_and_a_live_guest(cloud, user, new_flavor):
    server_id = user.boot(flavorRef=new_flavor(vcpus=2, ram=96)["id"])["id"]
    path, compute = f"/servers/{server_id}/diagnostics", cloud.admin.compute
    flat = compute.read(path, version="2.47")
    assert {"memory": 96 * 1024, "cpu1_time": 0, "disk0_read_req": 0}.items() <= flat.items()
    assert None not in flat.values()
    standard = compute.read(path, version="2.48")
    assert (standard["state"], standard["hypervisor"], standard["num_cpus"]) == ("running", "fake", 2)
    assert standard["memory_details"] == {"maximum": 96, "used": None}
    assert [cpu["id"] for cpu in standard["cpu_details"]] == [0, 1]
    refusal(user.compute.get(path), 403)

    user.act(server_id, "pause")
    user.wait_for(server_id, "PAUSED")
    assert compute.read(path)["state"] == "paused"
    user.act(server_id, "unpause")
    user.wait_for(server_id, "ACTIVE")
    user.act(server_id, "os-stop")
    user.wait_for(server_id, "SHUTOFF")
    assert "power_state" in refusal(compute.get(path), 409)
    user.act(server_id, "shelve")
    user.wait_for(server_id, "SHELVED_OFFLOADED")
    assert "on no host" in refusal(compute.get(path), 409)


def test_a_running_live_migration_shows_how_far_it_has_come(cloud):
    admin = cloud.admin
    server_id = admin.boot(host="host1")["id"]
    listing = f"/servers/{server_id}/migrations"
    with cloud.hosts["host1"].switched("hold/live"):
        with cloud.hosts["host2"].switched("hold/listen"):
            admin.act(server_id, "os-migrateLive", LIVE)
            (waiting,) = admin.compute.read(listing)["migrations"]
            assert [value for name, value in waiting.items() if name.endswith("_bytes")] == [None] * 6
        (listed,) = until(
            lambda: [row for row in admin.compute.read(listing)["migrations"] if row["memory_total_bytes"]]
        )
        counts = [listed[f"memory_{part}_bytes"] for part in ("total", "processed", "remaining")]
        assert counts == [512 << 20, 256 << 20, 256 << 20]
        shown = until(lambda: (row := admin.compute.read(f"{listing}/{listed['id']}")["migration"]) == listed and row)
        assert shown["disk_total_bytes"] is None
    admin.wait_for(server_id, "ACTIVE")
