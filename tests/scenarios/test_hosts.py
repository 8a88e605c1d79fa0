import json
import shutil

import pytest

from harness import until
from harness.waiting import TIMEOUT
from tests.operator.client import Operator
from tests.scenarios import moves, steps

RENAME = "[DEFAULT]\nhost = renamed\n"


@pytest.fixture(scope="module")
def _one_host(start_module_cloud):
    cloud = start_module_cloud("--hosts", 1)
    return cloud, steps.boot_on(cloud, "host1")


@pytest.fixture
def occupied(_one_host, tmp_path):
    """A stopped cloud of one host with a server. Once the host is put back as it was, nothing has changed."""
    cloud, server_id = _one_host
    providers, state = cloud.providers(), identity_file(cloud).parent
    cloud.stop()
    shutil.copytree(state, tmp_path / "state")
    yield cloud

    cloud.stop()
    cloud.configure("")
    shutil.rmtree(state, ignore_errors=True)
    shutil.copytree(tmp_path / "state", state)
    cloud.start()
    assert (cloud.providers(), cloud.host_states()) == (providers, {"host1": "up"})
    steps.wait_until_on(cloud, server_id, "host1")
    assert steps.boots(cloud.admin, server_id) == 1
    cloud.assert_consistent()


def identity_file(cloud):
    return cloud.hosts["host1"].folder / "state" / "identity.json"


def refusal(cloud):
    cloud.launch()
    assert cloud.process.wait(TIMEOUT) != 0
    assert "Traceback" not in cloud.output()
    return cloud.output()


@pytest.mark.process
def test_a_renamed_host_refuses_to_start_and_says_why(occupied):
    occupied.configure(RENAME)
    assert "known as host1, but [DEFAULT] host is now renamed" in refusal(occupied)


@pytest.mark.process
@pytest.mark.slow
def test_a_host_whose_own_record_was_renamed_too_is_refused_by_the_cloud(occupied):
    occupied.configure(RENAME)
    path = identity_file(occupied)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"name": "renamed"}))
    assert "known as host1, but [DEFAULT] host is now renamed" in refusal(occupied)


@pytest.mark.process
def test_a_host_that_has_lost_its_identity_makes_no_other(occupied):
    identity_file(occupied).unlink()
    assert "identity.json is missing" in refusal(occupied)
    assert not identity_file(occupied).exists()


@pytest.mark.process
@pytest.mark.slow
def test_a_host_that_has_lost_all_its_state_is_not_counted_twice(occupied):
    shutil.rmtree(identity_file(occupied).parent)
    assert "Another host is named host1" in refusal(occupied)


def test_a_host_that_shrinks_below_its_use_keeps_its_servers_and_takes_no_more(cloud):
    server_ids = [steps.boot_on(cloud, "host1") for _ in range(2)]
    steps.leave_room_for(cloud, "host1", 1)
    assert "short of MEMORY_MB" in cloud.admin.wait_for(cloud.admin.create(host="host1"), "ERROR")["fault"]["message"]
    for server_id in server_ids:
        steps.wait_until_on(cloud, server_id, "host1")


def test_a_guest_that_nobody_knows_is_reported_and_left_running_and_its_host_waits_for_the_operator(cloud):
    stranger = cloud.hosts["host1"].folder / "guests" / "0b5c1f3e-6a52-4f0b-9d55-0c1d7e1a2b3c.json"
    stranger.write_text(text := json.dumps({"vcpus": 1, "memory_mb": 512, "running": True}))
    try:
        until(lambda: stranger.stem in cloud.logs())
        steps.wait_for_audit(cloud, "host1")
        assert stranger.stem in steps.services(cloud)["host1"]["disabled_reason"]
        assert "No valid host" in cloud.admin.wait_for(cloud.admin.create(host="host1"), "ERROR")["fault"]["message"]

        Operator(cloud).settle("keep", "host1", stranger.stem)
        steps.boot_on(cloud, "host1")
        assert stranger.read_text() == text
    finally:
        stranger.unlink(missing_ok=True)


def test_a_server_whose_host_returns_wiped_says_so_keeps_its_place_and_can_be_rebuilt(cloud):
    server_id = steps.boot_on(cloud, "host1")
    steps.fence(cloud, "host1")
    steps.wipe(cloud, "host1")
    steps.unfence(cloud, "host1")
    until(lambda: cloud.admin.server(server_id)["status"] == "ERROR")
    assert "no longer on its host" in cloud.admin.server(server_id)["fault"]["message"]
    assert cloud.allocations(server_id) == {"host1": steps.TINY}

    cloud.admin.act(server_id, "rebuild", {"imageRef": cloud.admin.image_id})
    steps.wait_until_on(cloud, server_id, "host1")


def test_a_disabled_host_keeps_its_servers_and_lets_them_leave_but_takes_none(cloud):
    staying, leaving = (steps.boot_on(cloud, "host1") for _ in range(2))
    steps.set_service(cloud, "host1", status="disabled")
    moves.live_migrate(cloud, leaving, "host2")
    steps.wait_until_on(cloud, leaving, "host2")
    moves.live_migrate(cloud, leaving, "host1")
    assert "disabled" in moves.wait_for_failure(cloud, leaving)
    steps.wait_until_on(cloud, leaving, "host2")
    steps.wait_until_on(cloud, staying, "host1")


def delete_service(cloud, host, expect=204):
    cloud.admin.compute.delete(f"/os-services/{steps.services(cloud)[host]['id']}", expect=expect)


def test_the_service_of_a_host_with_a_server_or_either_end_of_a_move_cannot_be_deleted(cloud):
    server_id = steps.boot_on(cloud, "host1")
    delete_service(cloud, "host1", expect=409)
    moves.migrate(cloud, server_id, "host2")
    moves.wait_for_verdict(cloud, server_id, source="host1")
    for host in ("host1", "host2"):
        delete_service(cloud, host, expect=409)
    cloud.admin.act(server_id, "revertResize")
    steps.wait_until_on(cloud, server_id, "host1")


@pytest.mark.process
def test_a_new_host_takes_the_name_of_one_that_was_evacuated_and_deleted(start_cloud):
    cloud = start_cloud("--hosts", 2)
    server_id, old_provider = steps.boot_on(cloud, "host1"), cloud.providers()["host1"]
    steps.fence(cloud, "host1")
    moves.evacuate(cloud, server_id)
    cloud.admin.wait_for(server_id, "ACTIVE")
    delete_service(cloud, "host1")
    assert "host1" not in steps.services(cloud)
    until(lambda: "host1" not in cloud.providers())
    assert cloud.allocations(moves.latest(cloud, server_id)["uuid"]) == {}

    cloud.stop()
    shutil.rmtree(cloud.hosts["host1"].folder)
    cloud.start()
    assert cloud.providers()["host1"] != old_provider
    assert steps.usage(cloud, "host1") == {}
    moves.live_migrate(cloud, server_id, "host1")
    steps.wait_until_on(cloud, server_id, "host1")
    cloud.assert_consistent()


@pytest.mark.process
def test_an_empty_host_whose_service_was_deleted_is_usable_once_its_daemon_starts_again(start_cloud):
    cloud = start_cloud("--hosts", 2)
    cloud.admin.delete(steps.boot_on(cloud, "host1"))
    cloud.assert_consistent()
    delete_service(cloud, "host1")
    assert list(steps.services(cloud)) == list(cloud.providers()) == ["host2"]

    cloud.restart()
    steps.wait_until_on(cloud, steps.boot_on(cloud, "host1"), "host1")
    cloud.assert_consistent()
