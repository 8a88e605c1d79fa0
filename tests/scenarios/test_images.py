"""Snapshots, and rebuilding from them."""

import pytest

from harness import until
from tests.scenarios import steps


def begin_snapshot(cloud, server_id):
    return cloud.admin.act(server_id, "createImage", {"name": "snapshot"}).json()["image_id"]


def snapshot(cloud, server_id):
    image_id = begin_snapshot(cloud, server_id)
    until(lambda: cloud.admin.server(server_id)["OS-EXT-STS:task_state"] is None)
    assert cloud.admin.image.read(f"/v2/images/{image_id}")["status"] == "active"
    return image_id


def wait_until_gone(cloud, image_id):
    until(lambda: cloud.admin.image.get(f"/v2/images/{image_id}").status_code == 404)


def test_a_snapshot_outlives_its_server_and_boots_another_with_the_same_data(cloud):
    server_id = steps.boot_on(cloud, "host1")
    data = steps.write_data(cloud, server_id)
    image_id = snapshot(cloud, server_id)
    steps.wait_until_on(cloud, server_id, "host1")
    assert steps.boots(cloud.admin, server_id) == 1
    cloud.admin.delete(server_id)
    cloud.assert_consistent()
    assert steps.disk(cloud, steps.boot_on(cloud, "host2", imageRef=image_id)).read_text() == data


def test_a_failed_snapshot_says_why_and_leaves_the_server_running_and_no_image(cloud):
    server_id = steps.boot_on(cloud, "host1")
    with cloud.hosts["host1"].switched("fail/snapshot"):
        image_id = begin_snapshot(cloud, server_id)
        assert "told to fail each snapshot" in steps.cause_of_failure(cloud.admin, server_id, "createImage")
    steps.wait_until_on(cloud, server_id, "host1")
    wait_until_gone(cloud, image_id)


def test_a_delete_during_a_snapshot_leaves_no_half_made_image(cloud):
    server_id = steps.boot_on(cloud, "host1")
    with cloud.hosts["host1"].switched("hold/snapshot"):
        image_id = begin_snapshot(cloud, server_id)
        until(lambda: cloud.admin.server(server_id)["OS-EXT-STS:task_state"] == "image_uploading")
        cloud.admin.delete(server_id)
        wait_until_gone(cloud, image_id)
    steps.wait_until_nowhere(cloud, server_id)


@pytest.mark.parametrize("status", ["ACTIVE", "SHUTOFF"])
def test_a_rebuild_replaces_the_disks_and_keeps_host_addresses_and_power_state_on_a_full_host(cloud, status):
    steps.leave_room_for(cloud, "host1", 1)
    server_id = steps.boot_on(cloud, "host1")
    data, addresses = steps.write_data(cloud, server_id), cloud.admin.server(server_id)["addresses"]
    image_id = snapshot(cloud, server_id)
    steps.write_data(cloud, server_id)
    if status == "SHUTOFF":
        steps.stop(cloud, server_id)

    cloud.admin.act(server_id, "rebuild", {"imageRef": image_id})
    steps.wait_until_on(cloud, server_id, "host1", status=status)
    server = cloud.admin.server(server_id)
    assert (server["image"]["id"], server["addresses"]) == (image_id, addresses)
    assert steps.disk(cloud, server_id).read_text() == data


def test_a_failed_rebuild_says_why_keeps_its_host_and_can_be_repeated(cloud):
    server_id, body = steps.boot_on(cloud, "host1"), {"imageRef": cloud.admin.image_id}
    with cloud.hosts["host1"].switched("fail/spawn"):
        cloud.admin.act(server_id, "rebuild", body)
        assert "told to fail each spawn" in steps.cause_of_failure(cloud.admin, server_id, "rebuild")
    assert "told to fail each spawn" in cloud.admin.wait_for(server_id, "ERROR")["fault"]["message"]
    assert cloud.allocations(server_id) == {"host1": steps.TINY}
    cloud.assert_consistent()

    cloud.admin.act(server_id, "rebuild", body)
    steps.wait_until_on(cloud, server_id, "host1")
