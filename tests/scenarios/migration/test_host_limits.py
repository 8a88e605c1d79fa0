"""How many copies a host makes at once, and that nothing else waits for them."""

from harness import until
from tests.scenarios import moves, steps
from wharfinger.compute.worker_pools import DEFAULT_LIMIT


def test_a_live_migration_waits_for_the_one_before_it_and_can_be_aborted_meanwhile(cloud):
    first, second, third = (steps.boot_on(cloud, "host1") for _ in range(3))
    for server_id in (first, second, third):
        moves.begin_held_copy(cloud, server_id, "host2")
    cloud.admin.compute.delete(moves.path_of_latest(cloud, third), expect=202)
    assert moves.wait_for_rest(cloud, third)["status"] == "cancelled"
    cloud.hosts["host1"].clear("hold/live")
    assert [moves.wait_for_arrival(cloud, server_id) for server_id in (first, second)] == ["host2"] * 2


def test_time_in_the_queue_does_not_count_against_a_live_migration(start_cloud):
    cloud = start_cloud("--hosts", 2, config="[conductor]\nlive_migration_timeout = 5\n")
    first, second = (steps.boot_on(cloud, "host1") for _ in range(2))
    for server_id in (first, second):
        moves.begin_held_copy(cloud, server_id, "host2")
    assert "in time" in moves.wait_for_failure(cloud, first)
    cloud.hosts["host1"].clear("hold/live")
    assert moves.wait_for_arrival(cloud, second) == "host2"


def test_a_stop_does_not_queue_behind_snapshots(cloud):
    stopped = steps.boot_on(cloud, "host1")
    copied = [cloud.admin.create(host="host1") for _ in range(DEFAULT_LIMIT)]
    with cloud.hosts["host1"].switched("hold/snapshot"):
        for server_id in copied:
            cloud.admin.wait_for(server_id, "ACTIVE")
            cloud.admin.act(server_id, "createImage", {"name": "copy"})
        until(lambda: cloud.admin.server(copied[-1])["OS-EXT-STS:task_state"] == "image_uploading")
        steps.stop(cloud, stopped)
