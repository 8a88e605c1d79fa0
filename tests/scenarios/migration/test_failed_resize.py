"""After a failure on either host the server is on its source with its old flavor, data and power state."""

import pytest

from harness import until
from tests.scenarios import moves, steps
from tests.scenarios.steps import SMALL, TINY


def assert_as_it_was(cloud, server_id, data, status="ACTIVE"):
    steps.wait_until_on(cloud, server_id, "host1", status=status)
    assert cloud.admin.server(server_id)["flavor"]["original_name"] == "m1.tiny"
    assert steps.disk(cloud, server_id).read_text() == data
    moves.wait_until_only(cloud, host1=TINY)


def fail_a_resize(cloud, step, status):
    server_id = steps.boot_on(cloud, "host1")
    data = steps.write_data(cloud, server_id)
    if status == "SHUTOFF":
        steps.stop(cloud, server_id)
    for name, host in cloud.hosts.items():
        if (name == "host1") == (step == "send"):
            host.set(f"fail/{step}")
    with moves.one_guest_runs_at_most(cloud, server_id), steps.only_enabled(cloud, "host3"):
        moves.resize(cloud, server_id)
        assert f"told to fail each {step}" in moves.wait_for_failure(cloud, server_id)
        assert_as_it_was(cloud, server_id, data, status)
    return server_id


def assert_a_delete_leaves_nothing(cloud, server_id):
    cloud.admin.delete(server_id)
    moves.wait_until_only(cloud)


def test_a_resize_to_a_smaller_disk_is_refused_and_changes_nothing(cloud):
    server_id = steps.boot_on(cloud, "host1", flavorRef="2")
    assert "disk" in moves.resize(cloud, server_id, "1", expect=400).text
    steps.wait_until_on(cloud, server_id, "host1", resources=SMALL)
    assert steps.boots(cloud.admin, server_id) == 1


@pytest.mark.parametrize(
    ("step", "status"),
    [("send", "ACTIVE"), ("send", "SHUTOFF"), ("receive", "ACTIVE"), ("receive", "SHUTOFF"), ("start", "ACTIVE")],
)
def test_a_resize_that_fails_on_either_host_leaves_the_server_as_it_was(cloud, step, status):
    assert_a_delete_leaves_nothing(cloud, fail_a_resize(cloud, step, status))


def test_a_failed_destination_leaves_shared_disks_alone(shared):
    assert_a_delete_leaves_nothing(shared, fail_a_resize(shared, "receive", "ACTIVE"))


@pytest.mark.real
@pytest.mark.slow
@pytest.mark.parametrize("step", ["send", "receive"])
def test_a_resize_that_fails_between_separate_daemons_leaves_the_server_as_it_was(distributed, step):
    assert_a_delete_leaves_nothing(distributed, fail_a_resize(distributed, step, "ACTIVE"))


def test_the_owner_sees_the_cause_in_the_openstack_client_and_is_charged_for_the_old_flavor(cloud):
    user = cloud.demo
    with steps.only_enabled(cloud, "host1"):
        server_id = user.boot()["id"]
    with cloud.hosts["host1"].switched("fail/send"):
        user.act(server_id, "resize", {"flavorRef": "2"})
        moves.wait_for_failure(cloud, server_id)
    request_id = steps.last_request(user, server_id, "resize")
    shown = cloud.openstack("server", "event", "show", server_id, request_id, cloud="wharfinger-demo")
    assert "told to fail each send" in shown
    assert "host1" not in shown
    assert steps.quota_used(user) == {"instances": 1, "cores": 1, "ram": 512}


def test_when_one_destination_fails_the_next_is_tried_and_the_first_is_left_empty(cloud):
    server_id = steps.boot_on(cloud, "host1")
    data = steps.write_data(cloud, server_id)
    moves.begin_held(cloud, server_id, moves.resize, "host2", "receive")
    cloud.hosts["host2"].set("fail/receive")
    cloud.hosts["host2"].clear("hold/receive")
    assert moves.wait_for_verdict(cloud, server_id, source="host1", resources=SMALL) == "host3"
    moves.wait_until_only(cloud, host1=TINY, host3=SMALL)
    assert steps.guests_of(cloud, server_id) == {"host1": False, "host3": True}
    assert steps.disk(cloud, server_id).read_text() == data


def test_a_destination_that_dies_returns_the_server_to_its_source_and_stays_held_until_it_is_back(cloud):
    server_id = steps.boot_on(cloud, "host1")
    data = steps.write_data(cloud, server_id)
    moves.begin_held(cloud, server_id, moves.resize, "host2", "receive")
    with moves.one_guest_runs_at_most(cloud, server_id):
        steps.fence(cloud, "host2")
        assert "cannot be reached" in moves.wait_for_failure(cloud, server_id)
        until(lambda: steps.guests_of(cloud, server_id) == {"host1": True, "host2": False})
        moves.wait_until_only(cloud, host1=TINY, host2=SMALL)

        cloud.hosts["host2"].clear("hold/receive")
        steps.unfence(cloud, "host2")
        assert_as_it_was(cloud, server_id, data)
