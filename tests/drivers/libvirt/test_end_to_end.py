"""A real guest's life under `wharfinger up`, through the unmodified `openstack` command."""

import base64
import json
import re

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from harness import is_alive, until
from harness.drivers.libvirt_sandbox import emulators, files_of, require_demo_image, require_libvirt
from harness.drivers.sandbox import BOOT_TIMEOUT

pytestmark = pytest.mark.real

LAYOUTS = {"one process": (), "distributed": ("--distributed", "--cells", 2, "--hosts", 4)}
TINY = {"VCPU": 1, "MEMORY_MB": 512, "DISK_GB": 1}
CREATE = ("server", "create", "--image", "demo", "--flavor", "m1.tiny", "--network", "private", "--wait")


@pytest.fixture(autouse=True)
def _libvirt():
    require_libvirt()
    require_demo_image()


def wait_for_boot(cloud, server_id, count):
    def booted():
        output = cloud.admin.act(server_id, "os-getConsoleOutput", {}, expect=200).json()["output"]
        assert output.count(f"GUEST-READY {server_id}") == count, output
        return output

    return until(booted, BOOT_TIMEOUT, interval=0.5)


@pytest.mark.parametrize("layout", ["one process", pytest.param("distributed", marks=pytest.mark.slow)])
def test_a_server_boots_stops_starts_reboots_and_leaves_nothing(start_cloud, tmp_path, layout):
    cloud = start_cloud("--driver", "libvirt", *LAYOUTS[layout])
    key = Ed25519PrivateKey.generate().public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()
    (tmp_path / "key.pub").write_text(key)
    (tmp_path / "user-data").write_text('#!/bin/sh\necho "HELLO $((6 * 7)) $(cat /sys/class/net/eth0/address)"\n')
    cloud.openstack("keypair", "create", "--public-key", tmp_path / "key.pub", "mine")

    server = cloud.openstack_json(*CREATE, "--key-name", "mine", "--user-data", tmp_path / "user-data", "vm1")
    server_id = server["id"]
    assert server["status"] == "ACTIVE"
    quitter_id = cloud.admin.create(user_data=base64.b64encode(b"poweroff -f\n").decode())

    wait_for_boot(cloud, server_id, 1)
    console = cloud.openstack("console", "log", "show", "vm1")
    (port,) = cloud.admin.network.read(f"/v2.0/ports?device_id={server_id}")["ports"]
    assert f"GUEST-READY {server_id}" in console
    assert f"HELLO 42 {port['mac_address']}" in console
    assert json.loads(re.search("GUEST-META (.*)", console)[1])["public_keys"] == {"mine": key}

    (allocation,) = cloud.openstack_json("resource", "provider", "allocation", "show", server_id)
    assert allocation["resource_provider"] == cloud.providers()[server["OS-EXT-SRV-ATTR:host"]]
    assert allocation["resources"] == TINY

    cloud.openstack("server", "stop", "vm1")
    cloud.admin.wait_for(server_id, "SHUTOFF")
    assert not emulators(server_id)
    assert list(cloud.allocations(server_id).values()) == [TINY]

    cloud.openstack("server", "start", "vm1")
    cloud.admin.wait_for(server_id, "ACTIVE")
    wait_for_boot(cloud, server_id, 2)

    cloud.openstack("server", "reboot", "--wait", "vm1")
    assert wait_for_boot(cloud, server_id, 3).count("GUEST-STOPPING") == 2

    cloud.admin.wait_for(quitter_id, "SHUTOFF", BOOT_TIMEOUT)
    listed = {each["ID"]: each["Status"] for each in cloud.openstack_json("server", "list")}
    assert listed == {server_id: "ACTIVE", quitter_id: "SHUTOFF"}

    assert emulators(server_id)
    assert files_of(cloud, server_id)
    cloud.openstack("server", "delete", "--wait", "vm1", quitter_id)
    for each in (server_id, quitter_id):
        assert (emulators(each), files_of(cloud, each), cloud.allocations(each)) == ([], [], {})
    cloud.assert_consistent()
    assert "Traceback" not in cloud.logs()


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_guests_end_with_the_cloud_and_their_servers_outlast_it(start_cloud, layout):
    cloud = start_cloud("--driver", "libvirt", "--shared-storage", *LAYOUTS[layout])
    server_id = cloud.admin.boot()["id"]
    wait_for_boot(cloud, server_id, 1)
    (emulator,) = emulators(server_id)
    assert cloud.stop() == 0
    assert not is_alive(emulator)
    cloud.start()
    wait_for_boot(cloud, server_id, 2)
    cloud.admin.wait_for(server_id, "ACTIVE")
    cloud.admin.delete(server_id)
    assert (emulators(server_id), files_of(cloud, server_id)) == ([], [])
    cloud.assert_consistent()


@pytest.mark.slow
def test_a_server_whose_qemu_is_killed_is_restarted_and_one_that_powers_off_is_not(start_cloud):
    cloud, metadata = start_cloud("--driver", "libvirt"), {"wharfinger:restart_on_crash": "true"}
    server_id = cloud.admin.boot(metadata=metadata)["id"]
    quitter_id = cloud.admin.create(metadata=metadata, user_data=base64.b64encode(b"poweroff -f\n").decode())
    wait_for_boot(cloud, server_id, 1)
    until(lambda: cloud.admin.server(quitter_id)["status"] == "SHUTOFF", BOOT_TIMEOUT)
    emulators(server_id)[0].kill()
    wait_for_boot(cloud, server_id, 2)
    cloud.admin.wait_for(server_id, "ACTIVE")
    for each, expected in ((server_id, ["restart", "create"]), (quitter_id, ["create"])):
        actions = cloud.admin.compute.read(f"/servers/{each}/os-instance-actions")["instanceActions"]
        assert [action["action"] for action in actions] == expected
    assert cloud.admin.server(quitter_id)["OS-EXT-STS:power_state"] == 4
