"""Masakari's own host-failure flow, with its default options but for its waits."""

import json

import pytest

from harness import until
from harness.venvs import cached_venv, module_command
from tests.clients.checks import assert_sound, client_environment, run
from tests.scenarios import steps

CONFIG = """
[DEFAULT]
os_privileged_user_auth_url = {auth_url}
os_privileged_user_name = {username}
os_privileged_user_password = {password}
os_privileged_user_tenant = {project_name}
wait_period_after_service_update = 0
log_file = masakari.log
[keystone_authtoken]
auth_type = password
[oslo_concurrency]
lock_path = .
[database]
connection = sqlite:///masakari.sqlite
[taskflow]
connection = memory://
"""
# On a slow machine, an operation must not give up on the dead host before Masakari has come to its server.
CLOUD_CONFIG = "[DEFAULT]\nshelved_offload_time = -1\n[conductor]\noutage_timeout = 1800\n"
SHELVED, MIGRATED = {"shelve": "SHELVED"}, {"migrate": "VERIFY_RESIZE"}
# For each server: the actions that it finishes before its host dies, the one that it is then given, and its status
# after the recovery. Masakari stops a server that was not running.
SERVERS = {
    "running": ({}, None, "ACTIVE"),
    "stopped": ({"os-stop": "SHUTOFF"}, None, "SHUTOFF"),
    "paused": ({"pause": "PAUSED"}, None, "SHUTOFF"),
    "suspended": ({"suspend": "SUSPENDED"}, None, "SHUTOFF"),
    "rescued": ({"rescue": "RESCUE"}, None, "SHUTOFF"),
    "shelved": (SHELVED, None, "SHUTOFF"),
    "migrated": (MIGRATED, None, "ACTIVE"),
    "in error": ({"os-stop": "SHUTOFF", "os-resetState": "ERROR"}, None, "ERROR"),
    "rebooting": ({}, "reboot", "ACTIVE"),
    "stopping": ({}, "os-stop", "ACTIVE"),
    "starting": ({"os-stop": "SHUTOFF"}, "os-start", "SHUTOFF"),
    "pausing": ({}, "pause", "ACTIVE"),
    "suspending": ({}, "suspend", "ACTIVE"),
    "rescuing": ({}, "rescue", "ACTIVE"),
    "rebuilding": ({}, "rebuild", "ACTIVE"),
    "snapshotting": ({}, "createImage", "ACTIVE"),
    "shelving": ({}, "shelve", "ACTIVE"),
    "unshelving in place": (SHELVED, "unshelve", "SHUTOFF"),
    "confirming": (MIGRATED, "confirmResize", "ACTIVE"),
    "reverting": (MIGRATED, "revertResize", "ACTIVE"),
    "resizing": ({}, "resize", "ACTIVE"),
    "migrating live": ({}, "os-migrateLive", "ACTIVE"),
    "unshelving": (SHELVED | {"shelveOffload": "SHELVED_OFFLOADED"}, "unshelve", "SHUTOFF"),
}
# These need a host that is up, so they begin before it dies, and are held.
HELD = {"resizing": "hold/send", "migrating live": "hold/live", "unshelving": "hold/spawn"}
# Even without shared storage, these have a copy of their disks that outlives the host.
COPIED = {"shelved", "migrated", "unshelving in place", "confirming", "reverting", "unshelving"}
HOST = "OS-EXT-SRV-ATTR:host"


def act(admin, server_id, action):
    bodies = {
        "os-resetState": {"state": "error"},
        "reboot": {"type": "HARD"},
        "rebuild": {"imageRef": admin.image_id},
        "resize": {"flavorRef": "2"},
        "createImage": {"name": "image"},
        "os-migrateLive": {"host": None, "block_migration": "auto"},
    }
    reply = admin.act(server_id, action, bodies.get(action), expect=None)
    assert reply.ok, reply.text


def fill_host_and_power_it_off(cloud):
    """Returns what each server has written to its disks, by the server's ID."""
    admin, host, ids, data = cloud.admin, cloud.hosts["host1"], {}, {}
    for name, (before, _, _) in SERVERS.items():
        ids[name] = server_id = steps.boot_on(cloud, "host2" if before is MIGRATED else "host1", name=name)
        data[server_id] = steps.write_data(cloud, server_id)
        for action, status in before.items():
            act(admin, server_id, action)
            admin.wait_for(server_id, status)
    for name, switch in HELD.items():
        host.set(switch)
        destination = "host1" if name == "unshelving" else "host2"
        with steps.only_enabled(cloud, destination):
            act(admin, ids[name], SERVERS[name][1])
            until(lambda name=name, destination=destination: destination in cloud.allocations(ids[name]))
    building = admin.create(name="building", host="host1")
    until(lambda: {building, ids["unshelving"]} <= host.guests().keys())
    host.set("off")
    until(lambda: not any(guest["running"] for guest in host.guests().values()))
    busy = {name: action for name, (_, action, _) in SERVERS.items() if action}
    for name in busy.keys() - HELD.keys():
        act(admin, ids[name], busy[name])
    steps.wait_for_state(cloud, "host1", "down")
    # A live migration ends by itself once its source is down.
    still_busy = {server["name"] for server in admin.servers() if server["OS-EXT-STS:task_state"]}
    assert still_busy >= busy.keys() - {"migrating live"} | {"building"}
    return data


@pytest.mark.parametrize("shared", [False, True], ids=["local disks, auto", "shared storage, reserved host"])
def test_every_server_of_a_dead_host_is_recovered(start_cloud, tmp_path, shared):
    masakari = cached_venv("masakari", ["masakari==22.*"])
    cloud = start_cloud("--hosts", 2, *["--shared-storage"] * shared, config=CLOUD_CONFIG)
    data = fill_host_and_power_it_off(cloud)
    if shared:
        # Masakari enables its reserved host.
        steps.set_service(cloud, "host2", status="disabled")

    (tmp_path / "masakari.conf").write_text(CONFIG.format(**cloud.clouds["wharfinger"]["auth"]))
    command = [*module_command(masakari, "tests.clients.masakari.host_failure"), "masakari.conf", "host1"]
    results = json.loads(run([*command, *["host2"] * shared], tmp_path, client_environment(tmp_path)))

    expected = {name: status for name, (_, _, status) in SERVERS.items()} | {"building": "SHUTOFF"}
    assert results == dict.fromkeys(expected, "succeeded")
    found = cloud.admin.servers()
    assert {server["name"]: server["status"] for server in found} == expected
    assert {(server[HOST], server["locked"]) for server in found} == {("host2", False)}
    kept = {each["name"] for each in found if steps.disk(cloud, each["id"]).read_text() == data.get(each["id"])}
    assert kept == (SERVERS.keys() if shared else COPIED)

    for switch in HELD.values():
        cloud.hosts["host1"].clear(switch)
    steps.power_on(cloud, "host1")
    assert_sound(cloud)
    assert cloud.hosts["host1"].guests() == {}
