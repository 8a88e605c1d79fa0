"""The real `openstack` command. Each run costs seconds, so each command is run about once."""

import json
import shutil
import subprocess
import sys

import pytest

from harness import run_script, until
from wharfinger.osc import columns


@pytest.fixture
def run(operator, tmp_path):
    """As from another machine: in an empty home, with nothing of the cloud but a copy of its clouds.yaml."""
    shutil.copy(operator.cloud.dir / "clouds.yaml", tmp_path)

    def run(*arguments):
        env = {"HOME": str(tmp_path), "OS_CLOUD": "wharfinger", "CLIFF_MAX_TERM_WIDTH": "0"}
        done = run_script("openstack", "wharfinger", *arguments, env=env, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.mark.process
def test_audit(operator, run):
    operator.admin.boot()
    assert run("audit") == "The books balance. Compared 3 hosts, 1 claim, 3 allocations, 1 guest, 1 port, 0 volumes.\n"


@pytest.mark.process
def test_explain(operator, run):
    demo = operator.cloud.demo
    operator.admin.boot(host="host1")
    operator.admin.compute.post(
        "/os-server-groups", {"server_group": {"name": "web", "policy": "affinity"}}, expect=200
    )
    demo.wait_for(demo.create(name="big", flavorRef=operator.flavor("big", ram=4097)), "ERROR")
    table = run("explain", "big")
    assert "Suitable hosts: 0 of 3." in table
    assert "| 3 short of MEMORY_MB " in table
    assert "| host1: needs 4097 MEMORY_MB, 3584 free " in table
    asked = ["--flavor", "m1.small", "--image", "demo", "--hint", "group=web", "--count", 5]
    found = json.loads(run("explain", *asked, "--project", demo.project_name, "-f", "json"))
    assert found["placed"] == {found["ranking"][0]["host"]: 2}
    assert "Only 2 of the 5 servers fit." in found["verdict"]


@pytest.mark.process
def test_operation_list_and_show(operator, run):
    with operator.cloud.hosts["host1"].switched("hold/spawn"):
        operator.admin.create(name="slow", host="host1")
        until(lambda: operator.read("/operations")["operations"][0]["step"] == "spawn")
        assert "host1 to answer Spawn" in run("operation", "list", "--server", "slow")
        assert " s  bind_ports" in run("operation", "show", "slow")


@pytest.mark.process
def test_capacity_and_cell_list(operator, run):
    operator.admin.boot(host="host2", flavorRef="2")
    (row,) = (line for line in run("capacity", "--flavor", "m1.tiny").splitlines() if "host2" in line)
    cells = [cell.strip() for cell in row.strip("|").split("|")]
    assert (cells[2], cells[4], cells[-1]) == ("open", "[#####.....]  50% 2/4 GiB", "4")
    listed = json.loads(run("cell", "list", "-f", "json"))
    assert [(cell["Name"], cell["Health"], cell["Hosts"]) for cell in listed] == [
        ("cell1", "healthy", 2),
        ("cell2", "healthy", 1),
    ]


@pytest.mark.process
def test_the_plugin_is_light_to_import():
    program = """
import importlib.metadata, json, sys
before = set(sys.modules)
import wharfinger.osc.plugin
always = sorted(set(sys.modules) - before)
for command in importlib.metadata.entry_points(group="openstack.wharfinger.v1"):
    command.load()
print(json.dumps([always, list(sys.modules)]))
"""
    at_import, by_commands = json.loads(subprocess.run([sys.executable, "-c", program], capture_output=True).stdout)
    assert {name.split(".")[0] for name in at_import} - sys.stdlib_module_names == {"wharfinger"}
    assert "wharfinger.osc.audit" in by_commands
    assert {name.split(".")[1] for name in by_commands if name.startswith("wharfinger.")} == {"osc"}
    assert not {"sqlalchemy", "numpy", "falcon", "msgspec", "oslo_messaging"} & set(by_commands)


@pytest.mark.parametrize(
    ("shown", "text"),
    [
        (columns.usage("VCPU", {"used": 1, "capacity": 1000}), "[#.........]   0% 1/1000"),
        (columns.usage("VCPU", {"used": 999, "capacity": 1000}), "[#########.]  99% 999/1000"),
        (columns.usage("VCPU", {"used": 6, "capacity": 4}), "[##########] 150% 6/4"),
        (columns.usage("VCPU", {"used": 0, "capacity": 0}), "[..........]   0% 0/0"),
        (columns.usage("DISK_GB", {"used": 1536, "capacity": 20480}), "[#.........]   7% 1.5/20 TiB"),
        (columns.age(0.4), "0s"),
        (columns.age(90061), "1d 1h"),
        (columns.text("\x1b[2Jgone"), "?[2Jgone"),
    ],
)
def test_columns(shown, text):
    assert str(shown) == text
