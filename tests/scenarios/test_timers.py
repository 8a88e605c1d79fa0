"""What the cloud does by itself once a set time has passed."""

import pytest

from harness import until
from tests.scenarios import moves, steps
from tests.scenarios.steps import SMALL

CONFIG = "[DEFAULT]\nresize_confirm_window = 2\nreclaim_instance_interval = 2\nshelved_offload_time = 2\n"


@pytest.fixture
def hasty(share_cloud):
    return share_cloud("--hosts", 2, config=CONFIG)


def test_a_resize_that_gets_no_verdict_is_confirmed(hasty):
    server_id = steps.boot_on(hasty, "host1")
    with steps.only_enabled(hasty, "host2"):
        moves.resize(hasty, server_id)
        steps.wait_until_on(hasty, server_id, "host2", resources=SMALL)
    assert moves.latest(hasty, server_id)["status"] == "confirmed"
    hasty.assert_books_balance()


def test_a_softly_deleted_server_is_reclaimed(hasty):
    server_id = steps.boot_on(hasty, "host1")
    hasty.admin.delete(server_id)
    steps.wait_until_nowhere(hasty, server_id)
    hasty.admin.act(server_id, "restore", expect=404)
    hasty.assert_books_balance()


def test_a_shelved_server_is_offloaded(hasty):
    server_id = steps.boot_on(hasty, "host1")
    hasty.admin.act(server_id, "shelve")
    until(lambda: hasty.admin.server(server_id)["status"] == "SHELVED_OFFLOADED")
    assert (hasty.allocations(server_id), steps.guests_of(hasty, server_id)) == ({}, {})
    hasty.assert_books_balance()
