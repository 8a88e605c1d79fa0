"""Resize and cold migration that go well, and what is deleted or left over on the way."""

import pytest

from harness import until
from tests.scenarios import moves, steps
from tests.scenarios.steps import SMALL, TINY


def resized(cloud):
    """A server that has gone from an m1.tiny on host1 to an m1.small on host2, and awaits the verdict."""
    server_id = steps.boot_on(cloud, "host1")
    with steps.only_enabled(cloud, "host2"):
        moves.resize(cloud, server_id)
        moves.wait_for_verdict(cloud, server_id, source="host1", resources=SMALL)
    return server_id


@pytest.mark.parametrize("status", ["ACTIVE", "SHUTOFF"])
@pytest.mark.parametrize("storage", ["cloud", "shared"])
def test_a_resize_holds_both_hosts_until_it_is_confirmed_and_keeps_data_and_power_state(request, storage, status):
    cloud = request.getfixturevalue(storage)
    server_id = steps.boot_on(cloud, "host1")
    data = steps.write_data(cloud, server_id)
    if status == "SHUTOFF":
        steps.stop(cloud, server_id)
    with moves.one_guest_runs_at_most(cloud, server_id), steps.only_enabled(cloud, "host2"):
        moves.resize(cloud, server_id)
        moves.wait_for_verdict(cloud, server_id, source="host1", resources=SMALL)
    assert steps.guests_of(cloud, server_id) == {"host1": False, "host2": status == "ACTIVE"}
    cloud.assert_consistent()

    cloud.admin.act(server_id, "confirmResize", expect=204)
    steps.wait_until_on(cloud, server_id, "host2", status=status, resources=SMALL)
    assert cloud.admin.server(server_id)["flavor"]["original_name"] == "m1.small"
    assert steps.disk(cloud, server_id).read_text() == data
    assert moves.latest(cloud, server_id)["status"] == "confirmed"


@pytest.mark.parametrize("storage", ["cloud", "shared"])
def test_a_revert_returns_to_the_source_and_the_old_flavor_even_if_that_host_is_now_full_and_disabled(request, storage):
    cloud = request.getfixturevalue(storage)
    steps.leave_room_for(cloud, "host1", 1)
    server_id = resized(cloud)
    data = steps.disk(cloud, server_id, "host1").read_text()
    assert "No valid host" in cloud.admin.wait_for(cloud.admin.create(host="host1"), "ERROR")["fault"]["message"]
    steps.set_service(cloud, "host1", status="disabled")

    with moves.one_guest_runs_at_most(cloud, server_id):
        cloud.admin.act(server_id, "revertResize")
        steps.wait_until_on(cloud, server_id, "host1")
    assert cloud.admin.server(server_id)["flavor"]["original_name"] == "m1.tiny"
    assert steps.disk(cloud, server_id).read_text() == data
    assert moves.latest(cloud, server_id)["status"] == "reverted"


def test_a_revert_that_fails_leaves_the_server_running_where_it_was_and_can_be_asked_again(cloud):
    server_id = resized(cloud)
    data = steps.write_data(cloud, server_id)
    with moves.one_guest_runs_at_most(cloud, server_id), cloud.hosts["host1"].switched("fail/start"):
        cloud.admin.act(server_id, "revertResize")
        assert "told to fail each start" in steps.cause_of_failure(cloud.admin, server_id, "revertResize")
        moves.wait_for_verdict(cloud, server_id, source="host1", resources=SMALL)
        until(lambda: steps.guests_of(cloud, server_id) == {"host1": False, "host2": True})
    assert steps.disk(cloud, server_id).read_text() == data

    cloud.admin.act(server_id, "revertResize")
    steps.wait_until_on(cloud, server_id, "host1")


def test_a_revert_starts_the_guest_even_if_it_is_still_being_restarted_after_a_failed_revert(cloud):
    server_id = resized(cloud)
    with cloud.hosts["host2"].switched("hold/start"):
        with cloud.hosts["host1"].switched("fail/start"):
            cloud.admin.act(server_id, "revertResize")
            steps.cause_of_failure(cloud.admin, server_id, "revertResize")
        cloud.admin.act(server_id, "revertResize")
        until(lambda: cloud.admin.server(server_id)["status"] == "REVERT_RESIZE")
        assert steps.guests_of(cloud, server_id) == {"host1": False, "host2": False}
    steps.wait_until_on(cloud, server_id, "host1")


def test_a_resize_is_charged_to_the_quota_and_a_revert_gives_it_back(cloud):
    user = steps.user_with_quota(cloud, ram=2048)
    server_id, other_id = user.boot()["id"], user.boot()["id"]
    user.act(server_id, "resize", {"flavorRef": "2"}, expect=403)
    user.delete(other_id)
    user.act(server_id, "resize", {"flavorRef": "2"})
    user.compute.post("/servers", user.server_body(), expect=403)
    user.wait_for(server_id, "VERIFY_RESIZE")

    user.act(server_id, "revertResize")
    user.wait_for(server_id, "ACTIVE")
    assert steps.quota_used(user) == {"instances": 1, "cores": 1, "ram": 512}


@pytest.mark.parametrize("storage", ["retaining_cloud", "shared"])
def test_a_resize_in_place_is_charged_the_larger_of_each_class_and_so_fits_a_nearly_full_host(request, storage):
    cloud = request.getfixturevalue(storage)
    cloud.resize_host("host1", **SMALL)
    server_id = steps.boot_on(cloud, "host1")
    data = steps.write_data(cloud, server_id)
    for verdict, answer, resources in (("revertResize", 202, TINY), ("confirmResize", 204, SMALL)):
        with steps.only_enabled(cloud, "host1"):
            moves.resize(cloud, server_id)
            host = moves.wait_for_verdict(cloud, server_id, source="host1", resources=SMALL, old_resources={})
        assert host == "host1"
        cloud.assert_consistent()

        cloud.admin.act(server_id, verdict, expect=answer)
        steps.wait_until_on(cloud, server_id, "host1", resources=resources)
        assert steps.disk(cloud, server_id).read_text() == data


def test_a_resize_in_place_to_less_memory_keeps_the_excess_for_a_revert(shared):
    flavor = {"name": "lean", "vcpus": 2, "ram": 512, "disk": 20}
    flavor_id = shared.admin.compute.post("/flavors", {"flavor": flavor}, expect=200).json()["flavor"]["id"]
    lean = {"VCPU": 2, "MEMORY_MB": 512, "DISK_GB": 20}
    server_id = steps.boot_on(shared, "host1", flavorRef="2")
    with steps.only_enabled(shared, "host1"):
        moves.resize(shared, server_id, flavor_id)
        moves.wait_for_verdict(shared, server_id, source="host1", resources=lean, old_resources={"MEMORY_MB": 1536})
    shared.assert_consistent()

    shared.admin.act(server_id, "revertResize")
    steps.wait_until_on(shared, server_id, "host1", resources=SMALL)


def test_the_source_is_held_after_a_confirm_until_its_clean_up_succeeds(cloud):
    server_id = resized(cloud)
    with cloud.hosts["host1"].switched("fail/destroy"):
        cloud.admin.act(server_id, "confirmResize", expect=204)
        cloud.admin.wait_for(server_id, "ACTIVE")
        assert steps.guests_of(cloud, server_id) == {"host1": False, "host2": True}
        assert cloud.allocations(moves.latest(cloud, server_id)["uuid"]) == {"host1": TINY}
        # The clean-up blocks nothing.
        steps.stop(cloud, server_id)
    steps.wait_until_on(cloud, server_id, "host2", status="SHUTOFF", resources=SMALL)
    moves.wait_until_only(cloud, host2=SMALL)


def test_a_delete_of_a_resize_that_awaits_its_verdict_cleans_both_hosts(cloud):
    server_id = resized(cloud)
    cloud.admin.delete(server_id)
    steps.wait_until_nowhere(cloud, server_id)
    moves.wait_until_only(cloud)


def test_a_soft_delete_confirms_a_resize_that_awaits_its_verdict(retaining_cloud):
    server_id = steps.boot_on(retaining_cloud, "host1")
    moves.migrate(retaining_cloud, server_id, "host3")
    moves.wait_for_verdict(retaining_cloud, server_id, source="host1")
    retaining_cloud.admin.compute.delete(f"/servers/{server_id}", expect=204)
    until(lambda: retaining_cloud.admin.server(server_id)["status"] == "SOFT_DELETED")
    steps.wait_until_on(retaining_cloud, server_id, "host3", status="SOFT_DELETED")
    moves.wait_until_only(retaining_cloud, host3=TINY)

    retaining_cloud.admin.act(server_id, "forceDelete")
    steps.wait_until_nowhere(retaining_cloud, server_id)
    moves.wait_until_only(retaining_cloud)
