import contextlib
import sqlite3

import pytest

from harness import until
from tests.scenarios import moves, steps
from tests.scenarios.steps import TINY


def offloaded(cloud):
    """A server that was shelved on host1, and what its disks held."""
    server_id = steps.boot_on(cloud, "host1")
    data = steps.write_data(cloud, server_id)
    moves.shelve(cloud, server_id)
    return server_id, data


def images_of(cloud, server_id):
    return [image["status"] for image in cloud.admin.image.read(f"/v2/images?instance_uuid={server_id}")["images"]]


def assert_offloaded(cloud, server_id):
    server = cloud.admin.wait_for(server_id, "SHELVED_OFFLOADED")
    assert (server["OS-EXT-SRV-ATTR:host"], server["OS-EXT-SRV-ATTR:hypervisor_hostname"]) == (None, None)
    assert (server["OS-EXT-AZ:availability_zone"], server["hostId"]) == ("", "")
    assert (cloud.allocations(server_id), steps.guests_of(cloud, server_id)) == ({}, {})
    assert images_of(cloud, server_id) == ["active"]
    until(lambda: [port["binding:host_id"] for port in steps.ports(cloud, device_id=server_id).values()] == [""])


def assert_back(cloud, server_id, host, data):
    steps.wait_until_on(cloud, server_id, host)
    assert steps.disk(cloud, server_id).read_text() == data
    assert cloud.admin.server(server_id)["image"]["id"] == cloud.admin.image_id
    until(lambda: not images_of(cloud, server_id))


def test_an_offloaded_server_has_no_host_or_zone_and_comes_back_with_its_data_and_its_port(cloud):
    server_id = steps.boot_on(cloud, "host1")
    data, ports = steps.write_data(cloud, server_id), steps.ports(cloud, device_id=server_id).keys()
    moves.shelve(cloud, server_id)
    assert_offloaded(cloud, server_id)
    assert steps.quota_used(cloud.admin)["instances"] == 1
    cloud.assert_consistent()

    moves.unshelve(cloud, server_id, "host2")
    assert_back(cloud, server_id, "host2", data)
    assert steps.ports(cloud, device_id=server_id).keys() == ports


def test_when_the_spawn_fails_another_host_is_tried(cloud):
    server_id, data = offloaded(cloud)
    moves.begin_held(cloud, server_id, moves.unshelve, "host2", "spawn")
    with steps.only_enabled(cloud, "host2", "host3"), cloud.hosts["host2"].switched("fail/spawn"):
        cloud.hosts["host2"].clear("hold/spawn")
        assert_back(cloud, server_id, "host3", data)
    moves.wait_until_only(cloud, host3=TINY)


def test_an_unshelve_that_fails_everywhere_holds_nothing_keeps_the_image_and_works_later(cloud):
    server_id, data = offloaded(cloud)
    for host in cloud.hosts.values():
        host.set("fail/spawn")
    moves.unshelve(cloud, server_id)
    assert "told to fail each spawn" in steps.cause_of_failure(cloud.admin, server_id, "unshelve")
    assert_offloaded(cloud, server_id)
    request_id = steps.last_request(cloud.admin, server_id, "unshelve")
    assert "told to fail each spawn" in cloud.openstack("server", "event", "show", server_id, request_id)
    cloud.assert_consistent()

    cloud.hosts["host2"].clear("fail/spawn")
    moves.unshelve(cloud, server_id)
    assert_back(cloud, server_id, "host2", data)


def test_an_unshelve_that_finds_no_room_says_so_and_works_once_there_is_some(cloud):
    server_id, data = offloaded(cloud)
    steps.leave_room_for(cloud, "host2", 1)
    lodger = steps.boot_on(cloud, "host2")
    with steps.only_enabled(cloud, "host2"):
        moves.unshelve(cloud, server_id)
        assert "short of MEMORY_MB" in steps.cause_of_failure(cloud.admin, server_id, "unshelve")
        assert_offloaded(cloud, server_id)

        cloud.admin.delete(lodger)
        steps.wait_until_nowhere(cloud, lodger)
        moves.unshelve(cloud, server_id)
        assert_back(cloud, server_id, "host2", data)


@contextlib.contextmanager
def port_updates_failing(cloud):
    """The built-in network service cannot store a change. Its file is open to others only while it is stopped."""

    def alter(statement):
        cloud.stop()
        with contextlib.closing(sqlite3.connect(cloud.dir / "data" / "services" / "services.sqlite")) as database:
            database.execute(statement)
        cloud.start()

    alter(
        "CREATE TRIGGER broken BEFORE INSERT ON records WHEN NEW.kind LIKE 'port%' BEGIN SELECT RAISE(ABORT, ''); END"
    )
    yield
    alter("DROP TRIGGER broken")


@pytest.mark.process
@pytest.mark.slow
def test_an_unshelve_whose_port_update_fails_holds_nothing_and_works_later(start_cloud):
    cloud = start_cloud("--hosts", 2, config="[conductor]\noutage_timeout = 8\nrelease_timeout = 2\n")
    server_id, data = offloaded(cloud)
    ports = steps.ports(cloud, device_id=server_id).keys()
    cloud.assert_consistent()
    with port_updates_failing(cloud):
        moves.unshelve(cloud, server_id)
        assert "network service" in steps.cause_of_failure(cloud.admin, server_id, "unshelve")
        assert_offloaded(cloud, server_id)
        moves.wait_until_only(cloud)

    moves.unshelve(cloud, server_id, "host2")
    assert_back(cloud, server_id, "host2", data)
    assert steps.ports(cloud, device_id=server_id).keys() == ports
    cloud.assert_consistent()


def test_a_shelve_whose_upload_fails_leaves_the_server_running_and_no_image(cloud):
    server_id = steps.boot_on(cloud, "host1")
    data = steps.write_data(cloud, server_id)
    with cloud.hosts["host1"].switched("fail/snapshot"):
        cloud.admin.act(server_id, "shelve")
        assert "told to fail each snapshot" in steps.cause_of_failure(cloud.admin, server_id, "shelve")
    assert_back(cloud, server_id, "host1", data)


def test_a_shelve_whose_image_is_deleted_meanwhile_keeps_the_guest(cloud):
    server_id = steps.boot_on(cloud, "host1")
    data = steps.write_data(cloud, server_id)
    with cloud.hosts["host1"].switched("hold/snapshot"):
        cloud.admin.act(server_id, "shelve")
        until(lambda: cloud.admin.server(server_id)["OS-EXT-STS:task_state"] == "shelving_image_uploading")
        (image,) = cloud.admin.image.read(f"/v2/images?instance_uuid={server_id}")["images"]
        cloud.admin.image.delete(f"/v2/images/{image['id']}", expect=204)
    assert image["id"] in steps.cause_of_failure(cloud.admin, server_id, "shelve")
    assert_back(cloud, server_id, "host1", data)


@pytest.mark.parametrize("unshelving", [False, True])
def test_a_delete_takes_the_shelved_image_and_the_port_with_it(cloud, unshelving):
    server_id, _ = offloaded(cloud)
    if unshelving:
        moves.begin_held(cloud, server_id, moves.unshelve, "host2", "spawn")
    cloud.admin.delete(server_id)
    cloud.hosts["host2"].clear("hold/spawn")
    steps.wait_until_nowhere(cloud, server_id)
    until(lambda: not images_of(cloud, server_id))


def test_a_server_keeps_its_host_until_it_is_offloaded_and_then_comes_back_in_any_cell(retaining_cloud):
    cloud = retaining_cloud
    server_id = steps.boot_on(cloud, "host1")
    for offload, host in ((False, "host1"), (True, "host2")):
        data = steps.write_data(cloud, server_id)
        cloud.admin.act(server_id, "shelve")
        steps.wait_until_on(cloud, server_id, "host1", status="SHELVED")
        cloud.assert_consistent()
        if offload:
            cloud.admin.act(server_id, "shelveOffload")
            assert_offloaded(cloud, server_id)
        moves.unshelve(cloud, server_id, host if offload else None)
        assert_back(cloud, server_id, host, data)
