"""A guest that crashes, as its owner sees it. tests/conductor has the timing."""

import uuid

import pytest

from harness import until
from tests.scenarios import steps

KEY = "wharfinger:restart_on_crash"
SLOW = "[crash_restart]\nfirst_delay = 300\nuse_ha_enabled = false\n"


def crash(cloud, server_id):
    cloud.hosts[steps.host_of(cloud, server_id)].set(f"crash/{server_id}")


def crash_and_wait(cloud, server_id):
    crash(cloud, server_id)
    assert cloud.admin.wait_for(server_id, "SHUTOFF")["OS-EXT-STS:power_state"] == 6


def actions(cloud, server_id):
    return cloud.admin.compute.read(f"/servers/{server_id}/os-instance-actions")["instanceActions"]


def flavor_with(cloud, specs):
    flavor = {"id": (name := str(uuid.uuid4())), "name": name, "ram": 512, "vcpus": 1, "disk": 1}
    cloud.admin.compute.post("/flavors", {"flavor": flavor}, expect=200)
    cloud.admin.compute.post(f"/flavors/{name}/os-extra_specs", {"extra_specs": specs}, expect=200)
    return name


@pytest.mark.parametrize(
    ("metadata", "specs"), [({KEY: "true"}, {KEY: "false"}), ({}, {KEY: "True"}), ({"HA_Enabled": "True"}, {})]
)
def test_a_server_that_asks_is_restarted_with_its_data(cloud, metadata, specs):
    server_id = steps.boot_on(cloud, "host1", metadata=metadata, flavorRef=flavor_with(cloud, specs))
    data = steps.write_data(cloud, server_id)
    crash(cloud, server_id)
    until(lambda: steps.boots(cloud.admin, server_id) == 2)
    steps.wait_until_on(cloud, server_id, "host1")
    assert steps.disk(cloud, server_id).read_text() == data
    restart, _ = actions(cloud, server_id)
    assert (restart["action"], restart["user_id"], restart["message"]) == ("restart", None, None)


@pytest.mark.parametrize(
    ("metadata", "specs"), [({}, {}), ({KEY: "no"}, {KEY: "true"}), ({KEY: "false", "HA_Enabled": "True"}, {})]
)
def test_any_other_server_stays_stopped(cloud, metadata, specs):
    server_id = steps.boot_on(cloud, "host1", metadata=metadata, flavorRef=flavor_with(cloud, specs))
    crash_and_wait(cloud, server_id)
    # A stop is accepted while a restart is to come.
    cloud.admin.act(server_id, "os-stop", expect=409)
    cloud.admin.act(server_id, "os-start")
    steps.wait_until_on(cloud, server_id, "host1")
    assert [action["action"] for action in actions(cloud, server_id)] == ["start", "create"]


def test_a_shutdown_and_the_crash_of_a_paused_guest_cause_no_restart(cloud):
    shut_down, paused = (steps.boot_on(cloud, "host1", metadata={KEY: "true"}) for _ in range(2))
    steps.switch_from_inside(cloud, shut_down, running=False)
    assert cloud.admin.wait_for(shut_down, "SHUTOFF")["OS-EXT-STS:power_state"] == 4
    cloud.admin.act(paused, "pause")
    cloud.admin.wait_for(paused, "PAUSED")
    crash_and_wait(cloud, paused)
    for server_id in (shut_down, paused):
        cloud.admin.act(server_id, "os-stop", expect=409)
        assert steps.boots(cloud.admin, server_id) == 1


def test_the_owner_can_stop_start_or_delete_a_server_during_the_wait(share_cloud):
    cloud = share_cloud("--hosts", 1, config=SLOW)
    user = cloud.admin
    stopped, started, deleted = (steps.boot_on(cloud, "host1", metadata={KEY: "true"}) for _ in range(3))
    left_to_masakari = steps.boot_on(cloud, "host1", metadata={"HA_Enabled": "True"})
    for server_id in (stopped, started, deleted, left_to_masakari):
        crash_and_wait(cloud, server_id)
    user.act(stopped, "os-stop")
    user.act(started, "os-start")
    user.delete(deleted)
    until(lambda: user.server(stopped)["OS-EXT-STS:power_state"] == 4)
    steps.wait_until_on(cloud, started, "host1")
    steps.wait_until_nowhere(cloud, deleted)
    for server_id in (stopped, left_to_masakari):
        assert "vm_state stopped" in user.act(server_id, "os-stop", expect=409).text


@pytest.mark.parametrize(
    ("key", "value", "complaint"),
    [(KEY, "always", "must be true or false"), ("wharfinger:restart-on-crash", "true", f"but {KEY} is")],
)
def test_a_wrong_value_or_a_misspelt_key_is_refused(cloud, key, value, complaint):
    user, server_id, items = cloud.admin, steps.boot_on(cloud, "host1"), {key: value}
    server = {"name": "x", "flavorRef": "1", "imageRef": user.server(server_id)["image"]["id"], "networks": "none"}
    for response in (
        user.compute.post("/servers", {"server": server | {"metadata": items}}, expect=400),
        user.act(server_id, "rebuild", {"imageRef": server["imageRef"], "metadata": items}, expect=400),
        user.compute.post(f"/servers/{server_id}/metadata", {"metadata": items}, expect=400),
        user.compute.put(f"/servers/{server_id}/metadata/{key}", {"meta": items}, expect=400),
        user.compute.post("/flavors/1/os-extra_specs", {"extra_specs": items}, expect=400),
    ):
        assert complaint in response.text
    user.compute.post(f"/servers/{server_id}/metadata", {"metadata": {"wharfinger:owner": "me"}}, expect=200)
