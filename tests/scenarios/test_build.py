import pytest

from harness import until
from tests.scenarios import steps
from tests.scenarios.steps import TINY


def test_a_server_has_one_guest_one_allocation_and_one_port_until_it_is_deleted(cloud):
    server = cloud.demo.boot()
    steps.wait_until_on(cloud, server["id"], steps.host_of(cloud, server["id"]))
    (port,) = steps.ports(cloud, device_id=server["id"]).values()
    (address,) = server["addresses"]["private"]
    assert (port["fixed_ips"][0]["ip_address"], port["project_id"]) == (address["addr"], cloud.demo.project_id)

    cloud.demo.delete(server["id"])
    steps.wait_until_nowhere(cloud, server["id"])


def test_one_request_builds_several_servers_each_with_its_own_name_and_address(cloud):
    servers = [cloud.admin.wait_for(item, "ACTIVE") for item in steps.create_several(cloud.demo, 6, name="web")]
    assert [server["name"] for server in servers] == [f"web-{number}" for number in range(1, 7)]
    assert len({server["addresses"]["private"][0]["addr"] for server in servers}) == 6
    for server in servers:
        steps.wait_until_on(cloud, server["id"], server["OS-EXT-SRV-ATTR:host"])


def test_the_servers_of_one_request_all_get_a_host_or_none_keeps_one(cloud):
    for host, room in {"host1": 2, "host2": 1, "host3": 0}.items():
        steps.leave_room_for(cloud, host, room)
    for server_id in steps.create_several(cloud.demo, 5):
        assert "all get a host or all fail" in cloud.demo.wait_for(server_id, "ERROR")["fault"]["message"]
        steps.wait_until_nowhere(cloud, server_id)

    for server_id in steps.create_several(cloud.demo, 3):
        cloud.demo.wait_for(server_id, "ACTIVE")
    assert [len(host.guests()) for host in cloud.hosts.values()] == [2, 1, 0]


def test_no_valid_host_says_why_and_names_hosts_only_to_an_admin(cloud):
    steps.leave_room_for(cloud, "host1", 0)
    cloud.resize_host("host2", DISK_GB=5)
    with steps.only_enabled(cloud, "host1", "host2"):
        server_id = cloud.demo.create(flavorRef="2")
        message = cloud.demo.wait_for(server_id, "ERROR")["fault"]["message"]
    assert message.startswith("No valid host")
    for reason in ("1 disabled", "1 short of MEMORY_MB", "1 short of DISK_GB"):
        assert reason in message
    assert_names_no_host(cloud, server_id)

    details = cloud.admin.server(server_id)["fault"]["details"]
    assert "host1: needs 2048 MEMORY_MB, 256 free" in details
    assert "host2: needs 20 DISK_GB, 5 free" in details
    steps.wait_until_nowhere(cloud, server_id)


def fail_on_host1_while_host2_fills(cloud):
    steps.leave_room_for(cloud, "host2", 1)
    server_id = steps.begin_held_build(cloud, "host1")
    steps.boot_on(cloud, "host2")
    cloud.hosts["host1"].set("fail/spawn")
    cloud.hosts["host1"].clear("hold/spawn")
    return server_id


def test_after_a_failed_spawn_a_fresh_host_is_sought(cloud):
    steps.wait_until_on(cloud, fail_on_host1_while_host2_fills(cloud), "host3")


def test_a_failed_spawn_with_no_host_left_is_an_error_with_the_cause_and_holds_nothing(cloud):
    steps.leave_room_for(cloud, "host3", 0)
    server_id = fail_on_host1_while_host2_fills(cloud)
    message = cloud.demo.wait_for(server_id, "ERROR")["fault"]["message"]
    assert "No valid host" in message
    assert "told to fail each spawn" in message
    assert steps.host_of(cloud, server_id) is None
    assert_names_no_host(cloud, server_id)
    steps.wait_until_nowhere(cloud, server_id)


def test_a_host_that_failed_one_build_is_a_candidate_for_the_next(cloud):
    with steps.only_enabled(cloud, "host1"):
        with cloud.hosts["host1"].switched("fail/spawn"):
            cloud.demo.wait_for(cloud.demo.create(), "ERROR")
        steps.wait_until_on(cloud, cloud.demo.create(), "host1")


def test_a_failed_guest_that_cannot_be_removed_stays_covered_while_the_server_runs_elsewhere(cloud):
    server_id = steps.begin_held_build(cloud, "host1")
    host1 = cloud.hosts["host1"]
    with host1.switched("fail/spawn"), host1.switched("fail/destroy"):
        host1.clear("hold/spawn")
        cloud.demo.wait_for(server_id, "ACTIVE")
        second = steps.host_of(cloud, server_id)
        assert steps.guests_of(cloud, server_id) == {"host1": False, second: True}
        assert steps.usage(cloud, "host1") == steps.usage(cloud, second) == TINY
    steps.wait_until_on(cloud, server_id, second)


@pytest.mark.real
@pytest.mark.slow
def test_a_build_resumes_when_the_conductor_dies_after_the_claim(distributed):
    server_id = steps.begin_held_build(distributed, "host1")
    with distributed.paused("conductor"):
        distributed.hosts["host1"].clear("hold/spawn")
        until(lambda: steps.guests_of(distributed, server_id) == {"host1": True})
        assert distributed.demo.server(server_id)["status"] == "BUILD"
        distributed.kill("conductor")
    steps.wait_until_on(distributed, server_id, "host1")
    assert steps.boots(distributed.demo, server_id) == 1


@pytest.mark.real
@pytest.mark.slow
def test_a_build_resumes_when_the_broker_loses_the_hosts_answer(distributed):
    server_id = steps.begin_held_build(distributed, "host1")
    with distributed.paused("cell1"):
        distributed.hosts["host1"].clear("hold/spawn")
        until(lambda: steps.guests_of(distributed, server_id) == {"host1": True})
        distributed.kill("rabbitmq")
        distributed.kill("cell1")
    steps.wait_until_on(distributed, server_id, "host1")


def assert_names_no_host(cloud, server_id):
    actions = f"/servers/{server_id}/os-instance-actions"
    request_id = cloud.demo.compute.read(actions)["instanceActions"][0]["request_id"]
    for path in (f"/servers/{server_id}", "/servers/detail", actions, f"{actions}/{request_id}"):
        shown = cloud.demo.compute.get(path, expect=200).text
        assert not [name for name in [*cloud.hosts, "cell1"] if name in shown], shown
