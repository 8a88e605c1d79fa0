import hashlib
import tracemalloc

import pytest

from harness import Client, image_gateway, until
from tests.api.servers.test_backups import back_up, backups
from tests.cloud import configs, consistency
from tests.cloud.steps import client_of, do, refused, switched
from wharfinger.clients.image import CHUNK_BYTES, ImageClient
from wharfinger.common.protocol.image_tickets import HEADER


def disk(cloud, server_id):
    return cloud.dir / consistency.guest(cloud, server_id)["disks"]


def test_an_image_must_be_active_and_fit_the_flavor(cloud, user):
    assert "queued" in refused(user, 400, imageRef=user.add_image(data=None))
    assert "memory" in refused(user, 400, imageRef=user.add_image(min_ram=513))
    assert "disk" in refused(user, 400, imageRef=user.add_image(min_disk=2))
    image_id = user.add_image()
    user.image.post(f"/v2/images/{image_id}/actions/deactivate", expect=204)
    assert "deactivated" in refused(user, 400, imageRef=image_id)


def test_an_image_can_be_used_by_those_it_is_shared_with(cloud, user):
    image_id = cloud.demo.add_image(visibility="shared")
    refused(user, 400, imageRef=image_id)
    cloud.demo.image.post(f"/v2/images/{image_id}/members", {"member": user.project_id}, expect=200)
    user.boot(imageRef=image_id, networks="none")


def test_a_private_snapshot_has_the_guests_data_and_its_images_properties(cloud, user):
    original = user.add_image(visibility="private", os_distro="mine", min_ram=128)
    server_id = user.boot(imageRef=original, networks="none")["id"]
    disk(cloud, server_id).write_bytes(b"What the guest wrote.")
    image_id = user.act(server_id, "createImage", {"name": "copy", "metadata": {"a": "b"}}).json()["image_id"]
    user.wait_for(server_id, "ACTIVE")
    expected = {"status": "active", "visibility": "private", "owner": user.project_id, "os_distro": "mine", "a": "b"}
    assert (expected | {"min_ram": 128, "min_disk": 1}).items() <= user.image.read(f"/v2/images/{image_id}").items()
    assert disk(cloud, user.boot(imageRef=image_id, networks="none")["id"]).read_bytes() == b"What the guest wrote."


def test_a_shelved_servers_data_comes_back_and_its_image_goes(cloud, user):
    server_id = user.boot(networks="none")["id"]
    disk(cloud, server_id).write_bytes(b"What the guest wrote.")
    own = f"/v2/images?owner={user.project_id}"
    do(user, server_id, "shelve", then="SHELVED_OFFLOADED")
    assert [image["status"] for image in user.image.read(own)["images"]] == ["active"]
    do(user, server_id, "unshelve")
    assert disk(cloud, server_id).read_bytes() == b"What the guest wrote."
    until(lambda: user.image.read(own)["images"] == [], interval=0.3)

    with switched(cloud.hosts.values(), "fail/snapshot"):
        do(user, server_id, "createImage", {"name": "copy"})
    until(lambda: user.image.read(own)["images"] == [], interval=0.3)


def test_a_large_image_goes_up_and_down_in_little_memory(cloud, user, tmp_path):
    client = client_of(ImageClient, tmp_path, configs.login(cloud.neighbours, "wharfinger"))
    image_id, digest, chunks = user.add_image(data=None), hashlib.sha512(), 96
    client.find(image_id)
    tracemalloc.start()
    try:
        client.upload(image_id, (bytes([number]) * CHUNK_BYTES for number in range(chunks)))
        for chunk in client.download(image_id):
            digest.update(chunk)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    image = user.image.read(f"/v2/images/{image_id}")
    assert (image["size"], image["os_hash_value"]) == (chunks * CHUNK_BYTES, digest.hexdigest())
    assert peak < 8 * CHUNK_BYTES
    user.image.delete(f"/v2/images/{image_id}", expect=204)


def test_a_host_fills_a_snapshot_once_and_glance_keeps_no_part_of_a_broken_upload(cloud, user):
    image_id, other = user.add_image(data=None, visibility="private"), user.add_image(data=None, visibility="private")
    given = image_gateway.access(cloud, image_id)
    host, gateway = image_gateway.client(given), Client(given.url)

    def status(image_id):
        return user.image.read(f"/v2/images/{image_id}")["status"]

    def broken():
        yield from [bytes(CHUNK_BYTES)] * 4
        until(lambda: status(image_id) == "saving", interval=0.3)
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        host.upload(image_id, broken())
    until(lambda: status(image_id) == "queued", interval=0.3)
    host.upload(image_id, [b"whole"], "raw")
    for target, statuses in ((image_id, {403, 409}), (other, {403})):
        path = f"/v1/images/{target}/file"
        assert {gateway.put(path, data=b"x", headers={HEADER: each}).status_code for each in given.tickets} == statuses
    assert (b"".join(host.download(image_id)), status(other)) == (b"whole", "queued")
    for each in (image_id, other):
        user.image.delete(f"/v2/images/{each}", expect=204)
    with pytest.raises(LookupError):
        host.upload(image_id, [b"again"])


def test_backups_are_rotated(cloud, user):
    server_id = user.boot(networks="none")["id"]
    for name in "123":
        back_up(user, server_id, name, 2)
    until(lambda: backups(user, server_id) == ["2", "3"])
