"""Demo guests under `wharfinger up`: reached through their loopback ports, and measured through the API."""

import base64
import re
import socket

import pytest

from harness import Cloud, until
from harness.drivers.guest_http import ask, ask_guest, loopback_address
from harness.drivers.libvirt_sandbox import require_demo_image, require_libvirt
from harness.machine import missing
from tests.api.helpers import HOST, LIVE

pytestmark = [pytest.mark.real, pytest.mark.slow]

SHOW_HARDWARE = b"""#!/bin/sh
cpu=/sys/devices/system/cpu/cpu0/topology
echo "SEEN $(ls /sys/firmware | grep -c efi) $(ls -d /sys/block/?da) $(cat $cpu/core_siblings_list)" \\
    "$(sed s/0x29c0/Q35/ /sys/bus/pci/devices/0000:00:00.0/device)"
"""


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    require_libvirt()
    require_demo_image()
    # So slow that a live migration is still copying when it is looked at.
    config = "[libvirt]\nlive_migration_bandwidth = 1\n"
    with Cloud(tmp_path_factory.mktemp("up") / "cloud", "--driver", "libvirt", "--hosts", 2, config=config) as cloud:
        yield cloud
        assert "Traceback" not in cloud.logs()


@pytest.fixture
def admin(cloud):
    yield cloud.admin
    cloud.admin.delete(*(server["id"] for server in cloud.admin.servers()))


def test_a_guest_answers_on_the_port_that_its_user_is_told_wherever_it_moves(cloud, admin):
    server = admin.boot(name='my "vm"')
    server_id, address = server["id"], loopback_address(server)
    assert "loopback:80" in cloud.output()
    assert cloud.openstack_json("server", "show", server_id, "-c", "properties")["properties"]["loopback:80"] == address
    first = ask(address)
    assert (first["uuid"], first["name"]) == (server_id, 'my "vm"')
    assert first["address"] == server["addresses"]["private"][0]["addr"]

    path = f"/servers/{server_id}/diagnostics"
    measured = admin.compute.read(path, version="2.48")
    assert (measured["driver"], measured["hypervisor"], measured["state"]) == ("libvirt", "qemu", "running")
    assert 0 < measured["memory_details"]["used"] <= measured["memory_details"]["maximum"] == 512
    assert measured["uptime"] >= int(first["uptime"])
    assert (measured["num_cpus"], measured["num_disks"], measured["num_nics"]) == (1, 2, 1)
    assert measured["cpu_details"][0]["time"] > 0 < measured["disk_details"][0]["read_bytes"]
    assert measured["nic_details"][0]["mac_address"] == server["addresses"]["private"][0]["OS-EXT-IPS-MAC:mac_addr"]
    flat = admin.compute.read(path, version="2.47")
    assert flat["memory"] == 512 * 1024
    assert flat["disk0_read"] >= measured["disk_details"][0]["read_bytes"]

    admin.act(server_id, "os-migrateLive", LIVE)
    listing = f"/servers/{server_id}/migrations"
    (copying,) = until(
        lambda: [row for row in admin.compute.read(listing)["migrations"] if row["disk_processed_bytes"]]
    )
    assert copying["disk_processed_bytes"] + copying["disk_remaining_bytes"] == copying["disk_total_bytes"]
    assert copying["memory_processed_bytes"] is None
    assert admin.compute.read(path)["state"] == "running"
    admin.compute.delete(f"{listing}/{copying['id']}", expect=202)
    admin.wait_for(server_id, "ACTIVE")
    assert ask(address)["boot_id"] == first["boot_id"]

    admin.act(server_id, "os-stop")
    admin.wait_for(server_id, "SHUTOFF")
    admin.act(server_id, "migrate")
    admin.wait_for(server_id, "VERIFY_RESIZE")
    admin.act(server_id, "confirmResize", expect=204)
    moved = admin.wait_for(server_id, "SHUTOFF")
    assert (moved[HOST] != server[HOST], loopback_address(moved)) == (True, address)
    assert "which is in use" not in cloud.logs()
    # A port that something else has taken does not stop the guest, and is opened once it is free.
    with socket.create_server(("127.0.0.1", int(address.rpartition(":")[2]))):
        admin.act(server_id, "os-start")
        admin.wait_for(server_id, "ACTIVE")
    assert "which is in use" in cloud.logs()
    assert ask(address)["boot_id"] != first["boot_id"]


def test_a_guest_boots_on_the_hardware_that_its_image_names(cloud, admin):
    traits = admin.placement.read(f"/resource_providers/{cloud.providers()['host1']}/traits")["traits"]
    if "COMPUTE_FIRMWARE_UEFI" not in traits:
        missing("ovmf is not installed")

    def image_with(**properties):
        fields = {"name": "odd", "disk_format": "qcow2", "container_format": "bare", **properties}
        image_id = admin.image.post("/v2/images", fields, expect=201).json()["id"]
        data = {"data": require_demo_image().read_bytes(), "headers": {"Content-Type": "application/octet-stream"}}
        admin.image.put(f"/v2/images/{image_id}/file", **data, expect=204)
        return image_id

    refused = admin.wait_for(admin.create(imageRef=image_with(hw_machine_type="pc-q35-99.0")), "ERROR")
    assert "2 unable to build the image's hw_machine_type=pc-q35-99.0" in refused["fault"]["message"]

    flavor = {"name": "two", "id": "two", "vcpus": 2, "ram": 512, "disk": 1}
    admin.compute.post("/flavors", {"flavor": flavor}, expect=200)
    image_id = image_with(hw_machine_type="q35", hw_firmware_type="uefi", hw_disk_bus="scsi", hw_cpu_cores="2")
    server = admin.boot(imageRef=image_id, flavorRef="two", user_data=base64.b64encode(SHOW_HARDWARE).decode())
    assert ask_guest(server)["uuid"] == server["id"]
    console = admin.act(server["id"], "os-getConsoleOutput", {}, expect=200).json()["output"]
    assert re.findall("SEEN (.*)", console) == ["1 /sys/block/sda 0-1 Q35"]
