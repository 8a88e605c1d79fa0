"""Masakari's own host-failure flow, with its default options but for its waits."""

import contextlib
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
[database]
connection = sqlite:///masakari.sqlite
[taskflow]
connection = memory://
"""
# For each server: the actions that it finishes before its host dies, the one that it is then given, and its status
# after the recovery. Masakari stops a server that was not running.
SERVERS = {
    "running": ({}, None, "ACTIVE"),
    "stopped": ({"os-stop": "SHUTOFF"}, None, "SHUTOFF"),
    "paused": ({"pause": "PAUSED"}, None, "SHUTOFF"),
    "suspended": ({"suspend": "SUSPENDED"}, None, "SHUTOFF"),
    "rescued": ({"rescue": "RESCUE"}, None, "SHUTOFF"),
    "in error": ({"os-stop": "SHUTOFF", "os-resetState": "ERROR"}, None, "ERROR"),
    "rebooting": ({}, "reboot", "ACTIVE"),
    "stopping": ({}, "os-stop", "ACTIVE"),
    "starting": ({"os-stop": "SHUTOFF"}, "os-start", "SHUTOFF"),
    "snapshotting": ({}, "createImage", "ACTIVE"),
    "shelving": ({}, "shelve", "ACTIVE"),
    "migrating": ({}, "migrate", "ACTIVE"),
    "migrating live": ({}, "os-migrateLive", "ACTIVE"),
}
MOVES = ["migrating", "migrating live"]
BODIES = {
    "os-resetState": {"state": "error"},
    "reboot": {"type": "HARD"},
    "createImage": {"name": "image"},
    "os-migrateLive": {"host": None, "block_migration": "auto"},
}


@pytest.mark.parametrize("storage", [[], ["--shared-storage"]], ids=["local disks", "shared storage"])
def test_every_server_of_a_dead_host_is_recovered(start_cloud, tmp_path, storage):
    masakari = cached_venv("masakari", ["masakari==22.*"])
    cloud = start_cloud("--hosts", 2, *storage)
    admin = cloud.admin
    ids = {name: steps.boot_on(cloud, "host1", name=name) for name in SERVERS}
    for name, (before, _, _) in SERVERS.items():
        for action, status in before.items():
            admin.act(ids[name], action, BODIES.get(action), expect=200 if action == "rescue" else 202)
            admin.wait_for(ids[name], status)
    resized = steps.boot_on(cloud, "host2", name="resized")
    data = steps.write_data(cloud, resized)
    admin.act(resized, "migrate")
    admin.wait_for(resized, "VERIFY_RESIZE")

    host, busy = cloud.hosts["host1"], {name: action for name, (_, action, _) in SERVERS.items() if action}
    with contextlib.ExitStack() as switches:
        # A move is refused once its host is known to be down, so those begin earlier, and are held.
        for switch, names in (("hold/send", MOVES[:1]), ("hold/live", MOVES[1:]), ("off", busy.keys() - MOVES)):
            switches.enter_context(host.switched(switch))
            for name in names:
                admin.act(ids[name], busy[name], BODIES.get(busy[name]))
        until(lambda: cloud.host_states()["host1"] == "down")
        # A live migration ends by itself once its source is down.
        still_busy = {server["name"] for server in admin.servers() if server["OS-EXT-STS:task_state"]}
        assert still_busy >= busy.keys() - {"migrating live"}

        (tmp_path / "masakari.conf").write_text(CONFIG.format(**cloud.clouds["wharfinger"]["auth"]))
        command = [*module_command(masakari, "tests.clients.masakari.host_failure"), "masakari.conf", "host1"]
        results = json.loads(run(command, tmp_path, client_environment(tmp_path)))

        expected = {name: status for name, (_, _, status) in SERVERS.items()} | {"resized": "ACTIVE"}
        assert results == dict.fromkeys(expected, "succeeded")
        found = admin.servers()
        assert {server["name"]: server["status"] for server in found} == expected
        assert {(server["OS-EXT-SRV-ATTR:host"], server["locked"]) for server in found} == {("host2", False)}
        assert steps.disk(cloud, resized).read_text() == data
    assert_sound(cloud)
    assert host.guests() == {}
