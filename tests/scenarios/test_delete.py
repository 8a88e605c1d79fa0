from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import until
from tests.scenarios import steps
from tests.scenarios.steps import TINY


@pytest.mark.process
def test_a_delete_at_once_after_create_or_twice_at_once_leaves_nothing(cloud):
    def delete(server_id):
        return cloud.demo.compute.delete(f"/servers/{server_id}").status_code

    server_ids = []
    with ThreadPoolExecutor(2) as pool:
        for _ in range(10):
            server_ids.append(cloud.demo.create())
            assert sorted(pool.map(delete, server_ids[-1:] * 2)) in ([204, 204], [204, 404])
    until(lambda: not cloud.demo.servers())
    for server_id in server_ids:
        assert delete(server_id) == 404
        steps.wait_until_nowhere(cloud, server_id)


def test_a_delete_during_the_spawn_keeps_the_claim_until_the_spawn_has_ended(cloud):
    server_id = steps.begin_held_build(cloud, "host1")
    cloud.demo.delete(server_id)
    assert steps.guests_of(cloud, server_id) == {"host1": False}
    assert steps.usage(cloud, "host1") == TINY

    cloud.hosts["host1"].clear("hold/spawn")
    steps.wait_until_nowhere(cloud, server_id)


def test_a_delete_that_lands_as_the_spawn_finishes_wins(cloud):
    cloud.hosts["host1"].set("hold/spawn")
    server_ids = steps.create_several(cloud.admin, 3 * steps.BUILDS_AT_ONCE, host="host1")
    until(cloud.hosts["host1"].guests)
    cloud.hosts["host1"].clear("hold/spawn")
    cloud.admin.delete(*server_ids)
    for server_id in server_ids:
        steps.wait_until_nowhere(cloud, server_id)


def test_a_delete_on_a_host_that_is_down_ends_for_the_user_but_frees_the_host_only_on_its_return(cloud):
    server_id = steps.boot_on(cloud, "host1")
    steps.power_off(cloud, "host1")
    cloud.admin.delete(server_id)
    assert cloud.admin.servers() == []
    until(lambda: not steps.ports(cloud, device_id=server_id))
    assert steps.guests_of(cloud, server_id) == {"host1": False}
    assert steps.usage(cloud, "host1") == TINY

    def never_started():
        assert not steps.guests_of(cloud, server_id).get("host1")

    with steps.throughout(never_started):
        steps.power_on(cloud, "host1")
        steps.wait_until_nowhere(cloud, server_id)
    assert steps.usage(cloud, "host1") == {}


def test_a_delete_on_a_host_that_is_down_gives_the_quota_back_at_once(cloud):
    user = steps.user_with_quota(cloud, instances=1)
    with steps.only_enabled(cloud, "host1"):
        server_id = user.boot()["id"]
    user.compute.post("/servers", user.server_body(), expect=403)
    steps.fence(cloud, "host1")
    user.delete(server_id)
    assert steps.quota_used(user) == {"instances": 0, "cores": 0, "ram": 0}
    user.boot()
    assert steps.usage(cloud, "host1") == TINY


def test_the_room_of_a_guest_that_cannot_be_removed_goes_to_nobody_else_until_it_can(cloud):
    steps.leave_room_for(cloud, "host1", 1)
    server_id = steps.boot_on(cloud, "host1")
    with cloud.hosts["host1"].switched("fail/destroy"):
        cloud.admin.delete(server_id)
        refused = cloud.admin.wait_for(cloud.admin.create(host="host1"), "ERROR")
        assert "short of MEMORY_MB" in refused["fault"]["message"]
    steps.wait_until_nowhere(cloud, server_id)
    steps.boot_on(cloud, "host1")


@pytest.mark.real
@pytest.mark.slow
def test_a_delete_frees_all_that_a_dead_conductor_had_claimed(distributed):
    server_id = steps.begin_held_build(distributed, "host1")
    with distributed.paused("conductor"):
        distributed.hosts["host1"].clear("hold/spawn")
        distributed.kill("conductor")
    distributed.demo.delete(server_id)
    steps.wait_until_nowhere(distributed, server_id)


def delete_softly(cloud, user, server_id):
    user.compute.delete(f"/servers/{server_id}", expect=204)
    steps.wait_until_on(cloud, server_id, "host1", status="SOFT_DELETED")


def test_a_softly_deleted_server_keeps_its_place_and_is_restored_with_its_data(retaining_cloud):
    server_id = steps.boot_on(retaining_cloud, "host1")
    data = steps.write_data(retaining_cloud, server_id)
    delete_softly(retaining_cloud, retaining_cloud.admin, server_id)
    assert retaining_cloud.admin.servers() == []
    retaining_cloud.assert_consistent()

    retaining_cloud.admin.act(server_id, "restore")
    steps.wait_until_on(retaining_cloud, server_id, "host1")
    assert steps.disk(retaining_cloud, server_id).read_text() == data


def test_a_soft_delete_frees_the_quota_and_a_restore_needs_it_again(retaining_cloud):
    user = steps.user_with_quota(retaining_cloud, instances=1)
    with steps.only_enabled(retaining_cloud, "host1"):
        server_id = user.boot()["id"]
    delete_softly(retaining_cloud, user, server_id)
    successor = user.boot()["id"]
    user.act(server_id, "restore", expect=403)

    user.act(successor, "forceDelete")
    until(lambda: not user.servers())
    user.act(server_id, "restore")
    steps.wait_until_on(retaining_cloud, server_id, "host1")
    assert steps.quota_used(user)["instances"] == 1
