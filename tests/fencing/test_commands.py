"""Fencing fake hosts as an operator does."""

import json
import re
import shlex

import pytest

from harness import until
from tests.fencing.conftest import section, write
from tests.operator.client import Operator
from wharfinger.cli.check import command
from wharfinger.common.errors import SetupError
from wharfinger.standalone.folder import Folder

CONFIG = "[fencing]\ntimeout = 10\ndevice_timeout = 2\n"


@pytest.fixture
def cloud(start_cloud):
    return start_cloud("--hosts", 3, "--shared-storage", config=CONFIG)


def run(cloud, *arguments, status=0):
    done = cloud.openstack("wharfinger", *arguments, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def running(cloud, server_id):
    return [name for name, host in cloud.hosts.items() if host.guests().get(server_id, {}).get("running")]


def findings(cloud):
    found = Operator(cloud).findings()
    return [(item["host"], item["detail"]) for item in found if item["kind"] == "fence failed"]


def check(cloud, capsys):
    """The lines about fencing."""
    with pytest.raises(SetupError):
        command.run("conductor", Folder(cloud.dir).config_arguments("conductor"))
    return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines() if line.split()[1] == "fencing"]


def test_a_host_that_is_cut_off_is_fenced_evacuated_and_used_again_by_following_the_advice(cloud):
    host, server_id = cloud.hosts["host1"], cloud.admin.boot(host="host1")["id"]
    host.set("cut")
    until(lambda: cloud.host_states()["host1"] == "down")
    assert running(cloud, server_id) == ["host1"]
    done = run(cloud, "host", "fence", "host1", "--reason", "No link")
    assert (running(cloud, server_id), (host.folder / "off").exists()) == ([], True)
    assert "No link" in done.stdout
    evacuate, lift = map(shlex.split, re.findall("`openstack (.*?)`", done.stdout))
    cloud.openstack(*evacuate, "--wait")
    host.clear("cut")
    host.clear("off")
    until(lambda: not host.guests())
    (row,) = json.loads(run(cloud, "fence", "list", "--host", "host1", "-f", "json").stdout)
    assert (row["Status"], row["Automatic"]) == ("confirmed", False)
    cloud.openstack(*lift)
    assert "no longer in force" in run(cloud, "fence", "show", row["ID"]).stdout
    assert (cloud.host_states()["host1"], len(running(cloud, server_id))) == ("up", 1)
    cloud.assert_consistent()


@pytest.mark.parametrize(("switch", "cause"), [("fail/fence", "told to fail"), ("hold/fence", "answer within 2 s")])
def test_a_fence_that_fails_says_why_and_stays_in_the_audit_until_one_is_confirmed(cloud, switch, cause):
    host = cloud.hosts["host1"]
    host.set("cut")
    with host.switched(switch):
        assert "has not ended" in run(cloud, "host", "fence", "host1", "--no-wait").stdout
        done = run(cloud, "fence", "show", "host1", "--wait", "-f", "json", status=3)
    assert cause in json.loads(done.stdout)["Cause"]
    assert "is not fenced, and its guests may be running" in done.stderr
    assert not (host.folder / "off").exists()
    ((name, detail),) = until(lambda: findings(cloud))
    assert (name, cause in detail) == ("host1", True)
    run(cloud, "host", "fence", "host1")
    assert not findings(cloud)


def test_only_an_admin_fences_and_only_a_host_that_exists(cloud):
    for path in ("/wharfinger/fences", "/wharfinger/fences/host1"):
        cloud.demo.compute.get(path, expect=403)
    cloud.demo.compute.post("/wharfinger/fences", {"host": "host1"}, expect=403)
    cloud.admin.compute.post("/wharfinger/fences", {"host": "host9"}, expect=400)
    cloud.admin.compute.get("/wharfinger/fences/host1", expect=404)
    assert cloud.admin.compute.read("/wharfinger/fences") == {"fences": []}


@pytest.mark.process
@pytest.mark.slow
def test_the_check_passes_on_a_cloud_in_one_process(cloud, capsys):
    command.run("conductor", Folder(cloud.dir).config_arguments("conductor"))
    assert "only inside the process of `wharfinger up`" in capsys.readouterr().out


@pytest.mark.process
@pytest.mark.slow
def test_the_check_tries_each_device_and_cuts_no_power(start_cloud, tmp_path, capsys):
    cloud = start_cloud("--hosts", 5, config=CONFIG)
    (tmp_path / "off").touch()
    paths = {name: cloud.hosts[name].folder for name in ("host1", "host2", "host3")} | {"host4": tmp_path}
    text = "".join(section(name, agent="fake", path=path) for name, path in paths.items())
    write(cloud.dir / "etc/fence-devices/fake.conf", text + section("host9", agent="fake", path=tmp_path / "nowhere"))
    cloud.hosts["host1"].set("hold/fence")
    cloud.hosts["host2"].set("fail/fence")
    first, second, *readings, last = check(cloud, capsys)
    assert re.fullmatch("warning .* are not hosts with a hypervisor: host9.", first)
    assert re.fullmatch("warning .* have no fence device in .*: host5.", second)
    assert sorted([*readings, last]) == [
        "FAILED fencing host1: The device did not answer within 2 s.",
        "FAILED fencing host2: The fake fence device was told to fail.",
        f"FAILED fencing host4 is up, but its device reads off. Is {tmp_path} its machine?",
        f"FAILED fencing host9: There is no fake host in {tmp_path}/nowhere.",
        "ok fencing host3: the power is on.",
    ]
    assert not list(cloud.dir.glob("hosts/*/off"))


@pytest.mark.real
@pytest.mark.slow
def test_separate_daemons_fence_a_host_that_is_cut_off_though_the_conductor_is_killed(start_cloud):
    cloud = start_cloud("--hosts", 2, "--shared-storage", "--distributed", config="[fencing]\ndevice_timeout = 5")
    host, server_id = cloud.hosts["host1"], cloud.admin.boot(host="host1")["id"]
    host.set("cut")
    until(lambda: cloud.host_states()["host1"] == "down")
    assert running(cloud, server_id) == ["host1"]
    with host.switched("hold/fence"):
        cloud.admin.compute.post("/wharfinger/fences", {"host": "host1"}, expect=200)
        until(lambda: cloud.admin.compute.read("/wharfinger/fences/host1")["fence"]["cause"])
        cloud.kill("conductor")
    run(cloud, "fence", "show", "host1", "--wait")
    assert running(cloud, server_id) == []
    run(cloud, "host", "evacuate", "host1", "--wait")
    host.clear("cut")
    host.clear("off")
    until(lambda: not host.guests())
    cloud.openstack("compute", "service", "set", "--up", "host1", "nova-compute")
    assert running(cloud, server_id) == ["host2"]
    cloud.assert_consistent()
