"""What holds for moves of every kind."""

import signal

import pytest

from harness import until
from tests.scenarios import moves, steps
from tests.scenarios.steps import TINY

# Each with the step in which its destination makes a guest.
MAKING = [(moves.resize, "receive"), (moves.migrate, "receive"), (moves.live_migrate, "listen")]
COLD_AND_LIVE = [moves.migrate, moves.live_migrate]


@pytest.mark.parametrize(("move", "step"), MAKING)
def test_a_host_that_failed_one_move_is_a_candidate_for_the_next(cloud, move, step):
    server_id = steps.boot_on(cloud, "host1")
    with steps.only_enabled(cloud, "host2"):
        with cloud.hosts["host2"].switched(f"fail/{step}"):
            move(cloud, server_id)
            assert f"told to fail each {step}" in moves.wait_for_failure(cloud, server_id)
        move(cloud, server_id)
        assert moves.wait_for_arrival(cloud, server_id) == "host2"


@pytest.mark.parametrize("move", COLD_AND_LIVE)
def test_the_host_that_a_build_or_a_move_named_does_not_bind_the_next_move(cloud, move):
    server_id = steps.boot_on(cloud, "host1")
    move(cloud, server_id, "host2")
    assert moves.wait_for_arrival(cloud, server_id) == "host2"
    with steps.only_enabled(cloud, "host3"):
        move(cloud, server_id)
        assert moves.wait_for_arrival(cloud, server_id) == "host3"


@pytest.mark.parametrize("move", COLD_AND_LIVE)
def test_a_delete_at_once_after_asking_for_a_move_leaves_nothing(cloud, move):
    server_ids = steps.create_several(cloud.admin, 5)
    for server_id in server_ids:
        cloud.admin.wait_for(server_id, "ACTIVE")
        move(cloud, server_id)
        cloud.admin.delete(server_id)
    for server_id in server_ids:
        steps.wait_until_nowhere(cloud, server_id)
    moves.wait_until_only(cloud)


@pytest.mark.real
@pytest.mark.slow
def test_a_delete_while_a_move_is_being_scheduled_leaves_nothing(distributed):
    cloud = distributed
    server_ids = [steps.boot_on(cloud, "host1") for _ in COLD_AND_LIVE]
    with cloud.paused("scheduler"):
        for move, server_id in zip(COLD_AND_LIVE, server_ids, strict=True):
            move(cloud, server_id)
        cloud.admin.delete(*server_ids)
    # The scheduler has answered for the deleted servers by the time that it has placed a later one.
    steps.boot_on(cloud, "host2")
    moves.wait_until_only(cloud, host2=TINY)


@pytest.mark.parametrize(("move", "step"), MAKING[1:])
def test_a_delete_in_mid_move_holds_the_destination_until_its_work_has_ended(cloud, move, step):
    server_id = steps.boot_on(cloud, "host1")
    moves.begin_held(cloud, server_id, move, "host2", step)
    cloud.admin.delete(server_id)
    moves.wait_until_only(cloud, host2=TINY)
    assert steps.guests_of(cloud, server_id) == {"host2": False}

    cloud.hosts["host2"].clear(f"hold/{step}")
    steps.wait_until_nowhere(cloud, server_id)
    moves.wait_until_only(cloud)


@pytest.mark.process
def test_moves_go_on_after_a_crash_of_the_whole_cloud(cloud):
    cold, live, shelved = server_ids = [steps.boot_on(cloud, "host1") for _ in range(3)]
    data = [steps.write_data(cloud, server_id) for server_id in server_ids]
    moves.shelve(cloud, shelved)
    held = {cold: (moves.migrate, "receive"), live: (moves.live_migrate, "listen"), shelved: (moves.unshelve, "spawn")}
    for server_id, (move, step) in held.items():
        moves.begin_held(cloud, server_id, move, "host2", step)
    cloud.restart(signal.SIGKILL)
    for _, step in held.values():
        cloud.hosts["host2"].clear(f"hold/{step}")

    moves.wait_for_arrival(cloud, cold)
    moves.wait_for_arrival(cloud, live)
    for server_id in server_ids:
        steps.wait_until_on(cloud, server_id, "host2")
    assert [steps.disk(cloud, server_id).read_text() for server_id in server_ids] == data


@pytest.mark.parametrize("move", [*COLD_AND_LIVE, moves.resize, moves.evacuate])
def test_a_move_stays_in_its_cell_though_the_best_host_is_in_another(retaining_cloud, move):
    cloud = retaining_cloud
    server_id = steps.boot_on(cloud, "host1")
    # With it, host3 has less room than any host of cell2.
    steps.boot_on(cloud, "host3", flavorRef="2")
    if move is moves.evacuate:
        steps.fence(cloud, "host1")
    if move in (moves.migrate, moves.resize):
        # By default, policy lets nobody take these to another cell, even a peer.
        with steps.only_enabled(cloud, "host2", "host4"):
            assert "No valid host" in moves.why_no_host(cloud, server_id, move)
    until(lambda: cloud.admin.server(server_id)["OS-EXT-STS:task_state"] is None)
    with steps.only_enabled(cloud, "host2", "host3", "host4"):
        move(cloud, server_id)
        assert moves.wait_for_arrival(cloud, server_id) == "host3"
