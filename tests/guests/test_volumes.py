"""A real guest on volumes of the built-in volume service."""

import base64
import subprocess

import pytest

from harness import until
from harness.drivers.disk_notes import KEEPER, read_note, write_note
from harness.drivers.guest_http import loopback_address
from harness.drivers.libvirt_sandbox import require_demo_image, require_libvirt
from tests.standalone.services import volume_steps as volumes

pytestmark = [pytest.mark.real, pytest.mark.slow]

# The guest says how large its second disk is, and writes to it.
SECOND_DISK = b"""
(while sleep 0.5; do
    [ -e /dev/vdb ] && printf 'from the guest' | dd of=/dev/vdb conv=sync,fsync 2>/dev/null &&
        echo "SECTORS $(cat /sys/block/vdb/size)."
done) &
"""
SECTORS_PER_GIB = 2**21


@pytest.fixture
def cloud(start_cloud):
    require_libvirt()
    require_demo_image()
    return start_cloud("--driver", "libvirt")


def volume_file(cloud, volume_id):
    return open(f"{cloud.config('services')['services']['volumes_path']}/{volume_id}", "rb")


def test_a_guest_boots_from_a_volume_and_keeps_its_data_through_a_move_a_restart_and_a_snapshot(cloud, tmp_path):
    user = cloud.admin
    user_data = base64.b64encode(KEEPER + SECOND_DISK).decode()
    server = user.boot(user_data=user_data, **volumes.root("image", user.image_id, volume_size=1))
    server_id, address = server["id"], loopback_address(server)
    note = write_note(address)

    def sees(gib):
        output = user.act(server_id, "os-getConsoleOutput", {}, expect=200).json()["output"]
        return f"SECTORS {gib * SECTORS_PER_GIB}." in output

    data_id = volumes.create(user)
    volumes.attach(user, server_id, data_id)
    until(lambda: sees(1))
    volumes.act(user, data_id, "os-extend", new_size=2)
    until(lambda: sees(2))
    user.act(server_id, "os-migrateLive", {"host": None, "block_migration": "auto"})
    assert user.wait_for(server_id, "ACTIVE", 300)["OS-EXT-SRV-ATTR:host"] != server["OS-EXT-SRV-ATTR:host"]
    volumes.detach(user, server_id, data_id)
    with volume_file(cloud, data_id) as file:
        assert file.read(14) == b"from the guest"

    cloud.restart()
    assert read_note(address) == note
    snapshot_id = volumes.snapshot(user, server["os-extended-volumes:volumes_attached"][0]["id"])
    user.delete(server_id)
    copy = user.boot(user_data=user_data, **volumes.root("snapshot", snapshot_id))
    assert read_note(loopback_address(copy)) == note

    # An image must not copy a file of the host into a volume.
    (secret := tmp_path / "secret").write_bytes(bytes(512))
    subprocess.run(
        ["qemu-img", "create", "-q", "-f", "qcow2", "-F", "raw", "-b", secret, tmp_path / "image"], check=True
    )
    image_id = user.image.post("/v2/images", {"disk_format": "qcow2", "container_format": "bare"}).json()["id"]
    headers = {"Content-Type": "application/octet-stream"}
    user.image.put(f"/v2/images/{image_id}/file", data=(tmp_path / "image").read_bytes(), headers=headers, expect=204)
    volumes.wait_for(user, volumes.request(user, imageRef=image_id)["volume"]["id"], "error")


def test_two_guests_on_one_host_share_a_volume_and_one_detaches(cloud):
    user, volume_id = cloud.admin, volumes.create(cloud.admin, volume_type="multiattach")
    fields = {
        "user_data": base64.b64encode(KEEPER.replace(b"/dev/vda", b"/dev/vdb")).decode(),
        "block_device_mapping_v2": [{"source_type": "volume", "uuid": volume_id}],
        "host": "host1",
    }
    first = user.boot(**fields)
    volumes.wait_for(user, volume_id, "in-use")
    second = user.boot(**fields)
    addresses = [loopback_address(server) for server in (first, second)]
    for writer, reader in (addresses, addresses[::-1]):
        note = write_note(writer)
        assert read_note(reader) == note

    volumes.act(user, volume_id, "os-extend", new_size=2)
    for server in (first, second):
        path = f"/servers/{server['id']}/os-instance-actions"
        until(lambda path=path: user.compute.read(path)["instanceActions"][0]["action"] == "extend_volume")
        user.wait_for(server["id"], "ACTIVE")
        assert user.compute.read(path)["instanceActions"][0]["message"] is None

    user.compute.delete(f"/servers/{first['id']}/os-volume_attachments/{volume_id}", expect=202)
    until(lambda: [each["server_id"] for each in volumes.show(user, volume_id)["attachments"]] == [second["id"]])
    assert read_note(addresses[0]) == ""
    note = write_note(addresses[1])
    with volume_file(cloud, volume_id) as file:
        file.seek(1000000 * 512)
        assert file.read(len(note)) == note.encode()
