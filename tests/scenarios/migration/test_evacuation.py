"""Evacuation, and the return of the host that was left."""

import pytest

from harness import until
from tests.operator.client import Operator
from tests.scenarios import moves, steps
from tests.scenarios.steps import TINY

APART_AND_BACK = ("'other'", "(SELECT storage_id FROM nodes WHERE name = 'host1')")


def stranded(cloud):
    """A server on host1, which is now off and forced down, and what its disks hold."""
    server_id = steps.boot_on(cloud, "host1")
    data = steps.write_data(cloud, server_id)
    steps.fence(cloud, "host1")
    return server_id, data


def never_runs_on_host1(cloud, server_id):
    def check():
        assert not steps.guests_of(cloud, server_id).get("host1")

    return steps.throughout(check)


def assert_only_on(cloud, server_id, host, data, status="ACTIVE"):
    steps.wait_until_on(cloud, server_id, host, status=status)
    moves.wait_until_only(cloud, **{host: TINY})
    assert steps.disk(cloud, server_id).read_text() == data


def test_a_server_whose_host_is_up_is_not_evacuated(cloud):
    server_id = steps.boot_on(cloud, "host1")
    moves.evacuate(cloud, server_id, expect=400)
    steps.wait_until_on(cloud, server_id, "host1")


@pytest.mark.parametrize(("version", "status"), [("2.94", "ACTIVE"), ("2.95", "SHUTOFF")])
def test_the_dead_host_stays_held_until_it_returns_and_removes_its_guest_but_not_the_disks(shared, version, status):
    server_id, data = stranded(shared)
    moves.evacuate(shared, server_id, "host2", version=version)
    assert shared.admin.wait_for(server_id, status)["OS-EXT-SRV-ATTR:host"] == "host2"
    assert shared.allocations(server_id) == {"host2": TINY}
    assert shared.allocations(moves.latest(shared, server_id)["uuid"]) == {"host1": TINY}

    with never_runs_on_host1(shared, server_id):
        steps.unfence(shared, "host1")
        assert_only_on(shared, server_id, "host2", data, status)


def test_without_shared_storage_the_server_is_made_anew_from_its_image_with_its_addresses(cloud):
    server_id = steps.boot_on(cloud, "host1")
    pristine, addresses = steps.disk(cloud, server_id).read_text(), cloud.admin.server(server_id)["addresses"]
    steps.write_data(cloud, server_id)
    steps.fence(cloud, "host1")
    moves.evacuate(cloud, server_id)
    host = moves.wait_for_arrival(cloud, server_id)
    steps.unfence(cloud, "host1")
    assert_only_on(cloud, server_id, host, pristine)
    assert cloud.admin.server(server_id)["addresses"] == addresses


def test_when_no_host_is_found_the_returning_host_keeps_the_only_copy(cloud):
    server_id, data = stranded(cloud)
    with steps.only_enabled(cloud, "host1"):
        moves.evacuate(cloud, server_id)
        assert "No valid host" in moves.wait_for_failure(cloud, server_id)
    assert cloud.allocations(server_id) == {"host1": TINY}

    steps.unfence(cloud, "host1")
    until(lambda: cloud.admin.server(server_id)["status"] == "ACTIVE")
    assert_only_on(cloud, server_id, "host1", data)


def test_a_host_that_returns_while_the_other_rebuilds_starts_nothing_and_harms_no_disk(shared):
    server_id, data = stranded(shared)
    moves.begin_held(shared, server_id, moves.evacuate, "host2", "spawn")
    with never_runs_on_host1(shared, server_id):
        steps.unfence(shared, "host1")
        steps.wait_for_audit(shared, "host1")
        assert steps.guests_of(shared, server_id) == {"host1": False, "host2": False}
        shared.hosts["host2"].clear("hold/spawn")
        assert_only_on(shared, server_id, "host2", data)


def test_a_host_that_returns_while_the_other_fails_to_rebuild_gets_the_server_back(cloud):
    server_id, data = stranded(cloud)
    moves.begin_held(cloud, server_id, moves.evacuate, "host2", "spawn")
    steps.unfence(cloud, "host1")
    steps.wait_for_audit(cloud, "host1")
    with moves.one_guest_runs_at_most(cloud, server_id), cloud.hosts["host2"].switched("fail/spawn"):
        cloud.hosts["host2"].clear("hold/spawn")
        assert "told to fail each spawn" in moves.wait_for_failure(cloud, server_id)
        assert_only_on(cloud, server_id, "host1", data)


@pytest.mark.parametrize("storage", ["cloud", "shared"])
def test_a_host_that_returns_after_its_evacuated_server_was_deleted_ends_holding_nothing(request, storage):
    cloud = request.getfixturevalue(storage)
    server_id, _ = stranded(cloud)
    moves.evacuate(cloud, server_id)
    moves.wait_for_arrival(cloud, server_id)
    cloud.admin.delete(server_id)
    moves.wait_until_only(cloud, host1=TINY)
    with never_runs_on_host1(cloud, server_id):
        steps.unfence(cloud, "host1")
        steps.wait_until_nowhere(cloud, server_id)
    moves.wait_until_only(cloud)


@pytest.mark.process
def test_a_host_that_returns_wiped_of_guests_and_journal_ends_holding_nothing_and_takes_servers(cloud):
    server_id, _ = stranded(cloud)
    moves.evacuate(cloud, server_id, "host2")
    moves.wait_for_arrival(cloud, server_id)
    cloud.stop()
    steps.wipe(cloud, "host1")
    for path in (cloud.hosts["host1"].folder / "state").glob("journal.*"):
        path.unlink()
    cloud.start()

    steps.unfence(cloud, "host1")
    moves.wait_until_only(cloud, host2=TINY)
    steps.boot_on(cloud, "host1")


def test_a_late_clean_up_never_destroys_the_guest_of_a_server_that_has_moved_back(shared):
    cloud, host1 = shared, shared.hosts["host1"]
    server_id = steps.boot_on(cloud, "host1")
    host1.set("hold/destroy")
    steps.set_service(cloud, "host1", forced_down=True)
    moves.evacuate(cloud, server_id, "host2")
    moves.wait_for_arrival(cloud, server_id)
    data = steps.write_data(cloud, server_id)

    steps.set_service(cloud, "host1", forced_down=False)
    moves.live_migrate(cloud, server_id, "host1")
    steps.wait_for_audit(cloud, "host1")
    assert steps.guests_of(cloud, server_id) == {"host1": False, "host2": True}
    host1.clear("hold/destroy")
    assert moves.wait_for_arrival(cloud, server_id) == "host1"
    cloud.assert_consistent()
    assert_only_on(cloud, server_id, "host1", data)


def test_a_failed_spawn_on_shared_storage_removes_only_what_it_made_and_a_retry_works(shared):
    server_id, data = stranded(shared)
    with shared.hosts["host2"].switched("fail/spawn"):
        moves.evacuate(shared, server_id, "host2")
        assert "told to fail each spawn" in moves.wait_for_failure(shared, server_id)
    moves.wait_until_only(shared, host1=TINY)
    assert steps.guests_of(shared, server_id) == {"host1": False}
    assert steps.disk(shared, server_id).read_text() == data

    moves.evacuate(shared, server_id, "host2")
    assert moves.wait_for_arrival(shared, server_id) == "host2"
    steps.unfence(shared, "host1")
    assert_only_on(shared, server_id, "host2", data)


def test_an_evacuation_takes_over_from_a_stop_that_the_dead_host_never_finished(shared):
    server_id = steps.boot_on(shared, "host1")
    data = steps.write_data(shared, server_id)
    with shared.hosts["host1"].switched("hold/stop"):
        shared.admin.act(server_id, "os-stop")
        # Unlike a host that is forced down, one that is only silent is waited for.
        steps.power_off(shared, "host1")
    assert shared.admin.server(server_id)["OS-EXT-STS:task_state"] == "powering-off"
    moves.evacuate(shared, server_id, "host2", version="2.95")
    shared.admin.wait_for(server_id, "SHUTOFF")
    assert "took the place" in steps.cause_of_failure(shared.admin, server_id, "stop")

    shared.admin.act(server_id, "os-start")
    steps.power_on(shared, "host1")
    assert_only_on(shared, server_id, "host2", data)


def test_a_server_is_evacuated_twice_before_either_host_returns(shared):
    server_id, data = stranded(shared)
    moves.evacuate(shared, server_id, "host2")
    moves.wait_for_arrival(shared, server_id)
    steps.fence(shared, "host2")
    moves.evacuate(shared, server_id)
    assert moves.wait_for_arrival(shared, server_id) == "host3"
    moves.wait_until_only(shared, host1=TINY, host2=TINY, host3=TINY)
    with moves.one_guest_runs_at_most(shared, server_id):
        for host in ("host1", "host2"):
            steps.unfence(shared, host)
        assert_only_on(shared, server_id, "host3", data)


def test_a_server_whose_new_host_dies_before_the_verdict_is_evacuated_and_frees_both(shared):
    server_id = steps.boot_on(shared, "host1")
    moves.migrate(shared, server_id, "host2")
    moves.wait_for_verdict(shared, server_id, source="host1")
    data = steps.write_data(shared, server_id)
    steps.fence(shared, "host2")
    moves.evacuate(shared, server_id, "host3")
    assert moves.wait_for_arrival(shared, server_id) == "host3"
    steps.unfence(shared, "host2")
    assert_only_on(shared, server_id, "host3", data)


@pytest.mark.parametrize(("version", "more"), [("2.13", {"onSharedStorage": False}), ("2.67", {"force": True})])
def test_a_named_host_that_cannot_reach_the_shared_disks_is_refused(shared, version, more):
    server_id, _ = stranded(shared)
    with Operator(shared).tampered(
        *(f"UPDATE nodes SET storage_id = {to} WHERE name = 'host2'" for to in APART_AND_BACK)
    ):
        body = {"evacuate": {"host": "host2", **more}}
        reply = shared.admin.compute.post(f"/servers/{server_id}/action", body, version=version, expect=400)
    assert "shared storage that host2 cannot reach" in reply.text
