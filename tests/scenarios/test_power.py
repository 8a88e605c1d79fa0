import pytest

from harness import until
from tests.scenarios import steps


def test_a_stopped_server_keeps_its_place_and_starts_again(cloud):
    user, server_id = cloud.admin, steps.boot_on(cloud, "host1")
    user.act(server_id, "os-start", expect=409)
    user.act(server_id, "os-stop")
    steps.wait_until_on(cloud, server_id, "host1", status="SHUTOFF")

    user.act(server_id, "os-stop", expect=409)
    user.act(server_id, "reboot", {"type": "SOFT"}, expect=409)
    user.act(server_id, "os-start")
    steps.wait_until_on(cloud, server_id, "host1")
    assert steps.boots(user, server_id) == 2


@pytest.mark.parametrize("kind", ["SOFT", "HARD"])
def test_a_reboot_boots_the_guest_once_more(cloud, kind):
    server_id = steps.boot_on(cloud, "host1")
    cloud.admin.act(server_id, "reboot", {"type": kind})
    steps.wait_until_on(cloud, server_id, "host1")
    assert steps.boots(cloud.admin, server_id) == 2


def test_a_guest_that_shuts_itself_down_shows_shutoff_and_a_hard_reboot_starts_it(cloud):
    server_id = steps.boot_on(cloud, "host1")
    steps.switch_from_inside(cloud, server_id, running=False)
    steps.wait_until_on(cloud, server_id, "host1", status="SHUTOFF")
    assert cloud.admin.server(server_id)["OS-EXT-STS:power_state"] == 4

    cloud.admin.act(server_id, "reboot", {"type": "HARD"})
    steps.wait_until_on(cloud, server_id, "host1")


def test_a_server_that_is_being_built_refuses_power_actions(cloud):
    server_id = steps.begin_held_build(cloud, "host1")
    for action, body in [("os-stop", None), ("os-start", None), ("reboot", {"type": "HARD"})]:
        assert "building" in cloud.demo.act(server_id, action, body, expect=409).text


def test_after_a_power_cut_only_the_servers_that_should_run_are_started(cloud):
    active, stopped, stopping = (steps.boot_on(cloud, "host1") for _ in range(3))
    cloud.admin.act(stopped, "os-stop")
    cloud.admin.wait_for(stopped, "SHUTOFF")
    cloud.hosts["host1"].set("off")
    until(lambda: steps.guests_of(cloud, active) == {"host1": False})
    cloud.admin.act(stopping, "os-stop")

    cloud.hosts["host1"].clear("off")
    steps.wait_until_on(cloud, active, "host1")
    for server_id in (stopped, stopping):
        steps.wait_until_on(cloud, server_id, "host1", status="SHUTOFF")
    assert [steps.boots(cloud.admin, server_id) for server_id in (active, stopped, stopping)] == [2, 1, 1]


@pytest.mark.parametrize(
    ("action", "status", "reverse", "boots"),
    [("pause", "PAUSED", "unpause", 1), ("suspend", "SUSPENDED", "resume", 1), ("rescue", "RESCUE", "unrescue", 3)],
)
def test_a_paused_suspended_or_rescued_server_keeps_its_place_and_its_data(cloud, action, status, reverse, boots):
    user, server_id = cloud.admin, steps.boot_on(cloud, "host1")
    data = steps.write_data(cloud, server_id)
    user.act(server_id, reverse, expect=409)
    user.act(server_id, action, expect=200 if action == "rescue" else 202)
    steps.wait_until_on(cloud, server_id, "host1", status=status)
    user.act(server_id, "resize", {"flavorRef": "2"}, expect=409)
    cloud.assert_consistent()

    user.act(server_id, reverse)
    steps.wait_until_on(cloud, server_id, "host1")
    assert (steps.disk(cloud, server_id).read_text(), steps.boots(user, server_id)) == (data, boots)


def test_a_start_that_fails_says_why_and_leaves_the_server_stopped(cloud):
    server_id = steps.boot_on(cloud, "host1")
    steps.stop(cloud, server_id)
    with cloud.hosts["host1"].switched("fail/start"):
        cloud.admin.act(server_id, "os-start")
        assert "told to fail each start" in steps.cause_of_failure(cloud.admin, server_id, "start")
    steps.wait_until_on(cloud, server_id, "host1", status="SHUTOFF")


def test_a_host_that_is_cut_off_is_down_while_its_guests_run(cloud):
    server_id = steps.boot_on(cloud, "host1")
    with cloud.hosts["host1"].switched("cut"):
        steps.wait_for_state(cloud, "host1", "down")
        assert steps.guests_of(cloud, server_id) == {"host1": True}
    steps.wait_for_state(cloud, "host1", "up")
    steps.wait_until_on(cloud, server_id, "host1")
    assert steps.boots(cloud.admin, server_id) == 1
