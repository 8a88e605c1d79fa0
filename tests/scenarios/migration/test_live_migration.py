import pytest

from harness import until
from tests.scenarios import moves, steps
from tests.scenarios.steps import TINY


def assert_runs_on(cloud, server_id, host, data):
    """As the guest that was first booted."""
    steps.wait_until_on(cloud, server_id, host)
    moves.wait_until_only(cloud, **{host: TINY})
    assert steps.disk(cloud, server_id).read_text() == data
    assert steps.boots(cloud.admin, server_id) == 1


def with_data(cloud):
    server_id = steps.boot_on(cloud, "host1")
    return server_id, steps.write_data(cloud, server_id)


def never_in_error(cloud, server_id):
    def check():
        assert cloud.admin.server(server_id)["status"] in ("ACTIVE", "MIGRATING")

    return steps.throughout(check)


@pytest.mark.parametrize(
    "shape", ["cloud", "shared", pytest.param("distributed", marks=[pytest.mark.real, pytest.mark.slow])]
)
def test_a_live_migration_holds_both_hosts_while_it_copies_and_the_guest_never_reboots(request, shape):
    cloud = request.getfixturevalue(shape)
    server_id, _ = with_data(cloud)
    with moves.one_guest_runs_at_most(cloud, server_id):
        moves.begin_held_copy(cloud, server_id, "host3")
        assert cloud.admin.server(server_id)["status"] == "MIGRATING"
        assert cloud.allocations(server_id) == {"host3": TINY}
        assert cloud.allocations(moves.latest(cloud, server_id)["uuid"]) == {"host1": TINY}
        assert steps.guests_of(cloud, server_id) == {"host1": True, "host3": False}
        data = steps.write_data(cloud, server_id)

        cloud.hosts["host1"].clear("hold/live")
        assert_runs_on(cloud, server_id, "host3", data)
    assert moves.latest(cloud, server_id)["status"] == "completed"


def test_a_paused_server_arrives_paused(cloud):
    server_id, data = with_data(cloud)
    cloud.admin.act(server_id, "pause")
    cloud.admin.wait_for(server_id, "PAUSED")
    moves.live_migrate(cloud, server_id, "host2")
    steps.wait_until_on(cloud, server_id, "host2", status="PAUSED")
    cloud.admin.act(server_id, "unpause")
    assert_runs_on(cloud, server_id, "host2", data)


def test_when_one_destination_cannot_prepare_the_next_is_tried(cloud):
    server_id, data = with_data(cloud)
    with never_in_error(cloud, server_id):
        moves.begin_held(cloud, server_id, moves.live_migrate, "host2", "listen")
        cloud.hosts["host2"].set("fail/listen")
        cloud.hosts["host2"].clear("hold/listen")
        assert_runs_on(cloud, server_id, "host3", data)


@pytest.mark.parametrize(("host", "step"), [("host2", "listen"), ("host1", "live")])
@pytest.mark.parametrize("storage", ["cloud", "shared"])
def test_a_failed_preparation_or_copy_leaves_the_server_active_on_its_source(request, storage, host, step):
    cloud = request.getfixturevalue(storage)
    server_id, data = with_data(cloud)
    with never_in_error(cloud, server_id), cloud.hosts[host].switched(f"fail/{step}"):
        moves.live_migrate(cloud, server_id, "host2")
        assert f"told to fail each {step}" in moves.wait_for_failure(cloud, server_id)
        assert_runs_on(cloud, server_id, "host1", data)


def test_a_destination_that_dies_in_mid_copy_leaves_the_server_active_on_its_source(cloud):
    server_id, data = with_data(cloud)
    with never_in_error(cloud, server_id):
        moves.begin_held_copy(cloud, server_id, "host2")
        cloud.hosts["host2"].set("off")
        cloud.hosts["host1"].clear("hold/live")
        assert "does not answer" in moves.wait_for_failure(cloud, server_id)
        assert cloud.allocations(server_id) == {"host1": TINY}
        assert steps.usage(cloud, "host2") == TINY

        cloud.hosts["host2"].clear("off")
        assert_runs_on(cloud, server_id, "host1", data)


@pytest.mark.parametrize(("host", "step"), [("host2", "listen"), ("host1", "live")])
@pytest.mark.long
def test_a_preparation_or_a_copy_that_never_ends_times_out_and_the_server_stays_active(start_cloud, host, step):
    config = """
[DEFAULT]
instance_build_timeout = 1
shutdown_timeout = 1
[conductor]
outage_timeout = 15
live_migration_timeout = 5
release_timeout = 2
"""
    cloud = start_cloud("--hosts", 2, config=config)
    server_id, data = with_data(cloud)
    with never_in_error(cloud, server_id), cloud.hosts[host].switched(f"hold/{step}"):
        moves.live_migrate(cloud, server_id)
        # A host has two minutes for any order, whatever the options say.
        until(lambda: moves.latest(cloud, server_id)["status"] in moves.AT_REST, timeout=300, interval=0.5)
        assert "in time" in moves.wait_for_failure(cloud, server_id)
    assert_runs_on(cloud, server_id, "host1", data)
    cloud.assert_consistent()


def abort(cloud, server_id):
    cloud.admin.compute.delete(moves.path_of_latest(cloud, server_id), expect=202)
    assert moves.wait_for_rest(cloud, server_id)["status"] == "cancelled"


@pytest.mark.real
@pytest.mark.slow
def test_a_queued_migration_that_is_aborted_takes_nothing_on_any_other_host(distributed):
    server_id, data = with_data(distributed)
    with distributed.paused("scheduler"):
        moves.live_migrate(distributed, server_id, "host3")
        assert moves.latest(distributed, server_id)["status"] == "queued"
        abort(distributed, server_id)
    # The scheduler has answered for the migration by the time that it has placed a later server.
    distributed.admin.delete(steps.boot_on(distributed, "host2"))
    assert_runs_on(distributed, server_id, "host1", data)


def test_a_migration_is_aborted_while_its_destination_prepares(cloud):
    server_id, data = with_data(cloud)
    moves.begin_held(cloud, server_id, moves.live_migrate, "host2", "listen")
    abort(cloud, server_id)
    cloud.hosts["host2"].clear("hold/listen")
    assert_runs_on(cloud, server_id, "host1", data)


def test_a_migration_is_aborted_in_mid_copy(cloud):
    server_id, data = with_data(cloud)
    moves.begin_held_copy(cloud, server_id, "host2")
    abort(cloud, server_id)
    assert_runs_on(cloud, server_id, "host1", data)


def test_a_copy_that_does_not_converge_is_forced_to_complete(cloud):
    server_id, data = with_data(cloud)
    moves.begin_held_copy(cloud, server_id, "host2")
    cloud.admin.compute.post(f"{moves.path_of_latest(cloud, server_id)}/action", {"force_complete": None}, expect=202)
    assert_runs_on(cloud, server_id, "host2", data)


def test_a_delete_in_mid_copy_cleans_both_hosts(cloud):
    server_id, _ = with_data(cloud)
    moves.begin_held_copy(cloud, server_id, "host2")
    cloud.admin.delete(server_id)
    cloud.hosts["host1"].clear("hold/live")
    steps.wait_until_nowhere(cloud, server_id)
    moves.wait_until_only(cloud)


@pytest.mark.parametrize(("version", "force"), [("2.29", {}), ("2.67", {"force": True})])
def test_a_forced_migration_claims_its_destination_and_is_refused_if_that_is_full(cloud, version, force):
    steps.leave_room_for(cloud, "host2", 1)
    (first, _), (second, data) = with_data(cloud), with_data(cloud)
    body = {"host": "host2", "block_migration": "auto", **force}
    moves.act(cloud, first, "os-migrateLive", body, version)
    steps.wait_until_on(cloud, first, "host2")

    assert "MEMORY_MB" in moves.act(cloud, second, "os-migrateLive", body, version, expect=400).text
    assert "MEMORY_MB" in moves.wait_for_failure(cloud, second)
    cloud.admin.delete(first)
    assert_runs_on(cloud, second, "host1", data)


def test_after_the_switch_a_source_that_cannot_clean_up_does_not_bring_the_server_back(cloud):
    server_id, data = with_data(cloud)
    with cloud.hosts["host1"].switched("fail/destroy"):
        moves.live_migrate(cloud, server_id, "host2")
        assert moves.wait_for_arrival(cloud, server_id) == "host2"
        assert steps.guests_of(cloud, server_id) == {"host1": False, "host2": True}
        moves.wait_until_only(cloud, host1=TINY, host2=TINY)
    assert_runs_on(cloud, server_id, "host2", data)


@pytest.mark.real
@pytest.mark.slow
def test_after_the_switch_an_outage_of_identity_and_network_services_is_waited_out(distributed):
    cloud = distributed
    server_id, data = with_data(cloud)
    moves.begin_held_copy(cloud, server_id, "host3")
    with moves.one_guest_runs_at_most(cloud, server_id):
        with cloud.paused("services"):
            cloud.hosts["host1"].clear("hold/live")
            until(lambda: steps.guests_of(cloud, server_id) == {"host3": True})
            cloud.kill("services")
        until(lambda: steps.host_of(cloud, server_id) == "host3")
        steps.wait_for_neighbours(cloud)
        assert_runs_on(cloud, server_id, "host3", data)
    assert moves.latest(cloud, server_id)["status"] == "completed"


@pytest.mark.real
@pytest.mark.slow
@pytest.mark.parametrize("daemon", ["host1", "host3", "conductor"])
def test_after_a_daemon_restarts_in_mid_copy_one_guest_runs_and_the_records_say_where(distributed, daemon):
    cloud = distributed
    server_id, data = with_data(cloud)
    moves.begin_held_copy(cloud, server_id, "host3")
    with moves.one_guest_runs_at_most(cloud, server_id), never_in_error(cloud, server_id):
        cloud.kill(daemon)
        cloud.hosts["host1"].clear("hold/live")
        host = {"completed": "host3", "error": "host1"}[moves.wait_for_rest(cloud, server_id)["status"]]
        assert_runs_on(cloud, server_id, host, data)
