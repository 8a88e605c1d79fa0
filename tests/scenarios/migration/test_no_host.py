"""A resize, cold migration or rebuild that no host suits is refused at once, unless the cause is our own outage."""

import time

import pytest

from harness import until
from tests.api.helpers import add_image
from tests.scenarios import moves, steps


def history(cloud, server_id):
    compute = cloud.admin.compute
    actions = compute.read(f"/servers/{server_id}/os-instance-actions")
    return cloud.admin.server(server_id), actions, compute.read(f"/os-migrations?instance_uuid={server_id}")


def message(reply):
    return reply.json()["badRequest"]["message"]


def test_a_resize_without_room_changes_nothing_and_names_hosts_only_to_an_admin(shared):
    cloud, user = shared, shared.demo
    steps.leave_room_for(cloud, "host1", 1)
    with steps.only_enabled(cloud, "host1"):
        server_id = user.boot()["id"]
        before = history(cloud, server_id), steps.quota_used(user)
        body = {"flavorRef": "2", "OS-DCF:diskConfig": "AUTO"}
        refusal = message(user.act(server_id, "resize", body, expect=400))
        assert refusal.startswith("No valid host was found. Of 3 hosts: 2 disabled; 1 short of ")
        assert "host1" not in refusal
        assert "host1: needs" in message(moves.resize(cloud, server_id, expect=400))
        assert "the server's own host" in message(cloud.admin.act(server_id, "migrate", expect=400))
        assert (history(cloud, server_id), steps.quota_used(user)) == before
    user.act(server_id, "resize", body)
    assert moves.wait_for_arrival(cloud, server_id) != "host1"


def test_every_other_refusal_comes_first(cloud):
    user = steps.user_with_quota(cloud, ram=512)
    with steps.only_enabled(cloud, "host1"):
        server_id = user.boot()["id"]
        user.act(server_id, "resize", {"flavorRef": "2"}, expect=403)
        assert "must change flavor" in message(user.act(server_id, "resize", {"flavorRef": "1"}, expect=400))
        user.act(server_id, "pause")
        user.wait_for(server_id, "PAUSED")
        cloud.admin.act(server_id, "migrate", expect=409)


def test_a_rebuild_with_an_image_that_the_host_does_not_suit_changes_nothing(cloud):
    server_id = steps.boot_on(cloud, "host1")
    before = history(cloud, server_id)
    image_id = add_image(cloud.admin, **{"trait:CUSTOM_RARE": "required"})
    refusal = message(cloud.admin.act(server_id, "rebuild", {"imageRef": image_id, "name": "new"}, expect=400))
    assert "without the required trait CUSTOM_RARE" in refusal
    assert history(cloud, server_id) == before


@pytest.mark.parametrize("daemon", ["scheduler", "cell1"])
@pytest.mark.parametrize("move", [moves.resize, moves.migrate])
@pytest.mark.only_simulated
def test_a_move_waits_for_a_silent_scheduler_or_cell(cloud, daemon, move):
    server_id = steps.boot_on(cloud, "host1")
    with cloud.cut_off(daemon):
        until(lambda: daemon == "scheduler" or set(cloud.host_states().values()) == {"unknown"})
        move(cloud, server_id)
        time.sleep(5)
        assert cloud.admin.server(server_id)["OS-EXT-STS:task_state"] == "resize_prep"
    assert moves.wait_for_arrival(cloud, server_id) != "host1"


@pytest.mark.only_simulated
def test_a_resize_that_could_not_be_checked_fails_later_and_never_stops_the_guest(cloud):
    server_id = steps.boot_on(cloud, "host1")
    with steps.only_enabled(cloud, "host1"):
        with cloud.cut_off("scheduler"):
            moves.resize(cloud, server_id)
        assert "No valid host" in moves.wait_for_failure(cloud, server_id)
    steps.wait_until_on(cloud, server_id, "host1")
    assert steps.boots(cloud.admin, server_id) == 1
