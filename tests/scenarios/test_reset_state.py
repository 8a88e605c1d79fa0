"""Resetting a busy server to ERROR, as Masakari does before it evacuates one."""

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


def test_a_server_that_is_being_built_cannot_be_reset(cloud):
    with steps.only_enabled(cloud, "host1"), cloud.hosts["host1"].switched("hold/spawn"):
        reset(cloud, cloud.admin.create(), "error", expect=409)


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


def test_a_resized_server_returns_to_the_disks_that_its_source_still_has(cloud):
    admin, server_id = cloud.admin, steps.boot_on(cloud, "host1")
    data = steps.write_data(cloud, server_id)
    steps.stop(cloud, server_id)
    admin.act(server_id, "migrate")
    destination = admin.wait_for(server_id, "VERIFY_RESIZE")[HOST]
    with cloud.hosts[destination].switched("off"):
        until(lambda: cloud.host_states()[destination] == "down")
        evacuate(cloud, server_id, expect=409)
        reset(cloud, server_id, "error")
        (third,) = cloud.hosts.keys() - {"host1", destination}
        evacuate(cloud, server_id, expect=409, host=third)
        evacuate(cloud, server_id)
        assert admin.wait_for(server_id, "ACTIVE")[HOST] == "host1"
        assert steps.disk(cloud, server_id).read_text() == data
