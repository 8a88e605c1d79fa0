"""What the cloud does by itself once a set time has passed."""

import pytest

from harness import until
from tests.scenarios import moves, steps
from tests.scenarios.steps import SMALL

CONFIG = "[DEFAULT]\nresize_confirm_window = 2\nreclaim_instance_interval = 2\nshelved_offload_time = 2\n"


@pytest.fixture
def cloud(share_cloud):
    return share_cloud("--hosts", 2, config=CONFIG)


def test_a_resize_that_gets_no_verdict_is_confirmed(cloud):
    server_id = steps.boot_on(cloud, "host1")
    with steps.only_enabled(cloud, "host2"):
        moves.resize(cloud, server_id)
        steps.wait_until_on(cloud, server_id, "host2", resources=SMALL)
    assert moves.latest(cloud, server_id)["status"] == "confirmed"
    cloud.assert_consistent()


def test_a_softly_deleted_server_is_reclaimed(cloud):
    server_id = steps.boot_on(cloud, "host1")
    cloud.admin.delete(server_id)
    steps.wait_until_nowhere(cloud, server_id)
    cloud.admin.act(server_id, "restore", expect=404)
    cloud.assert_consistent()


def test_a_shelved_server_is_offloaded(cloud):
    server_id = steps.boot_on(cloud, "host1")
    cloud.admin.act(server_id, "shelve")
    until(lambda: cloud.admin.server(server_id)["status"] == "SHELVED_OFFLOADED")
    assert (cloud.allocations(server_id), steps.guests_of(cloud, server_id)) == ({}, {})
    cloud.assert_consistent()
