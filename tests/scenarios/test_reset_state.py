"""Resetting a busy server to ERROR, as Masakari does before it evacuates one."""

import pytest

from harness import until
from tests.scenarios import steps

HOST, TASK = "OS-EXT-SRV-ATTR:host", "OS-EXT-STS:task_state"


def reset(cloud, server_id, state, expect=202):
    cloud.admin.act(server_id, "os-resetState", {"state": state}, expect=expect)


def evacuate(cloud, server_id, expect=200, **body):
    cloud.admin.compute.post(f"/servers/{server_id}/action", {"evacuate": body}, version="2.53", expect=expect)


def test_the_operation_goes_on_from_its_own_state_and_leaves_the_server_in_error(cloud):
    admin, server_id = cloud.admin, steps.boot_on(cloud, "host1")
    steps.stop(cloud, server_id)
    with cloud.hosts["host1"].switched("cut"):
        admin.act(server_id, "rebuild", {"imageRef": admin.image_id})
        reset(cloud, server_id, "active", expect=409)
        reset(cloud, server_id, "error")
        assert admin.server(server_id)["OS-EXT-STS:vm_state"] == "error"
        admin.act(server_id, "reboot", {"type": "HARD"}, expect=409)
    until(lambda: not admin.server(server_id)[TASK])
    assert "operator" in admin.wait_for(server_id, "ERROR")["fault"]["message"]
    # The rebuild knew that the server was stopped.
    reset(cloud, server_id, "active")
    admin.wait_for(server_id, "SHUTOFF")


def test_a_reset_can_be_taken_back_and_a_resize_still_confirmed(cloud):
    admin, server_id = cloud.admin, steps.boot_on(cloud, "host1")
    admin.act(server_id, "migrate")
    admin.wait_for(server_id, "VERIFY_RESIZE")
    reset(cloud, server_id, "error")
    admin.wait_for(server_id, "ERROR")
    reset(cloud, server_id, "active")
    assert "fault" not in admin.wait_for(server_id, "VERIFY_RESIZE")
    admin.act(server_id, "confirmResize", expect=204)
    admin.wait_for(server_id, "ACTIVE")


def recover(cloud, server_id, **body):
    """Returns the server's new host."""
    reset(cloud, server_id, "error")
    assert cloud.admin.server(server_id)["OS-EXT-STS:vm_state"] == "error"
    evacuate(cloud, server_id, **body)
    return cloud.admin.wait_for(server_id, "ACTIVE")[HOST]


def test_a_build_goes_on_after_a_reset_and_is_not_evacuated_from_a_host_that_is_up(cloud):
    admin, server_id = cloud.admin, steps.begin_held_build(cloud, "host1")
    reset(cloud, server_id, "error")
    evacuate(cloud, server_id, expect=400)
    cloud.hosts["host1"].clear("hold/spawn")
    until(lambda: not admin.server(server_id)[TASK])
    assert admin.server(server_id)["status"] == "ERROR"
    reset(cloud, server_id, "active")
    steps.wait_until_on(cloud, server_id, "host1")


def test_the_builds_of_a_dead_host_go_on_elsewhere_and_keep_their_affinity(cloud):
    admin, group = cloud.admin, {"server_group": {"name": "together", "policy": "affinity"}}
    group_id = admin.compute.post("/os-server-groups", group, expect=200).json()["server_group"]["id"]
    body = admin.server_body(host="host1") | {"os:scheduler_hints": {"group": group_id}}
    cloud.hosts["host1"].set("hold/spawn")
    first, second = (admin.compute.post("/servers", body, expect=202).json()["server"]["id"] for _ in range(2))
    until(lambda: len(cloud.hosts["host1"].guests()) == 2)
    steps.power_off(cloud, "host1")
    evacuate(cloud, first, expect=409)
    assert [recover(cloud, first, host="host3"), recover(cloud, second)] == ["host3"] * 2
    assert steps.usage(cloud, "host1")["VCPU"] == 2
    cloud.hosts["host1"].clear("hold/spawn")
    steps.power_on(cloud, "host1")
    steps.wait_until_on(cloud, first, "host3")
    admin.compute.delete(f"/os-server-groups/{group_id}", expect=204)


def test_an_unshelve_on_a_dead_host_goes_on_elsewhere(cloud):
    admin, server_id = cloud.admin, steps.boot_on(cloud, "host1")
    data = steps.write_data(cloud, server_id)
    admin.act(server_id, "shelve")
    admin.wait_for(server_id, "SHELVED_OFFLOADED")
    with cloud.hosts["host2"].switched("hold/spawn"):
        admin.act(server_id, "unshelve", {"host": "host2"})
        until(lambda: steps.guests_of(cloud, server_id))
        steps.power_off(cloud, "host2")
    assert [server["id"] for server in admin.servers("host=host2")] == [server_id]
    assert recover(cloud, server_id) != "host2"
    assert steps.disk(cloud, server_id).read_text() == data


@pytest.mark.parametrize("action", [None, "unshelve"])
def test_a_server_that_is_shelved_on_a_dead_host_is_recovered_from_its_image(retaining_cloud, action):
    cloud = retaining_cloud
    admin, server_id = cloud.admin, steps.boot_on(cloud, "host1")
    data = steps.write_data(cloud, server_id)
    admin.act(server_id, "shelve")
    admin.wait_for(server_id, "SHELVED")
    steps.power_off(cloud, "host1")
    if action:
        admin.act(server_id, action)
    reset(cloud, server_id, "error")
    steps.wait_for_audit(cloud, "host3")
    assert recover(cloud, server_id) == "host3"
    assert steps.disk(cloud, server_id).read_text() == data
    until(lambda: len(admin.image.read("/v2/images")["images"]) == 1)


def test_a_busy_server_of_a_dead_host_is_evacuated_and_started(cloud):
    admin, server_id = cloud.admin, steps.boot_on(cloud, "host1")
    steps.stop(cloud, server_id)
    with cloud.hosts["host1"].switched("off"):
        admin.act(server_id, "os-start")
        until(lambda: cloud.host_states()["host1"] == "down")
        reset(cloud, server_id, "error")
        evacuate(cloud, server_id)
        until(lambda: not admin.server(server_id)[TASK])
        assert admin.wait_for(server_id, "ACTIVE")[HOST] != "host1"


@pytest.mark.parametrize("verdict", [None, "confirmResize", "revertResize"])
def test_a_resized_server_returns_to_the_disks_that_its_source_still_has(cloud, verdict):
    admin, server_id = cloud.admin, steps.boot_on(cloud, "host1")
    data = steps.write_data(cloud, server_id)
    steps.stop(cloud, server_id)
    admin.act(server_id, "migrate")
    destination = admin.wait_for(server_id, "VERIFY_RESIZE")[HOST]
    with cloud.hosts[destination].switched("off"):
        if verdict:
            assert admin.act(server_id, verdict, expect=None).ok
        until(lambda: cloud.host_states()[destination] == "down")
        evacuate(cloud, server_id, expect=409)
        reset(cloud, server_id, "error")
        (third,) = cloud.hosts.keys() - {"host1", destination}
        evacuate(cloud, server_id, expect=409, host=third)
        evacuate(cloud, server_id)
        assert admin.wait_for(server_id, "ACTIVE")[HOST] == "host1"
        assert steps.disk(cloud, server_id).read_text() == data
