"""A cloud of two stand-in hosts, through its API. Every test ends by checking the records against the hosts' VMs."""

import contextlib

import pytest
import sqlalchemy as sa

from harness import until
from tests.hyperv.stand_in import StandIn
from tests.scenarios import moves, steps
from tests.scenarios.steps import SMALL, TINY
from wharfinger.apidb.schema import tables

pytestmark = pytest.mark.real

# The stand-in lets a guest whose disk begins like this shut down when asked.
DATA = "boots, and has written this"
STATES = {"ACTIVE": "Running", "SHUTOFF": "Off", "PAUSED": "Paused", "SUSPENDED": "Saved"}


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hyperv")
    return {name: StandIn(folder / name) for name in ("host1", "host2")}


@pytest.fixture(scope="module")
def running(start_module_cloud, machines):
    options = machines["host1"].options() | {"address": "$host", "path": machines["host1"].folder.parent / "$host/disk"}
    lines = "".join(f"{name} = {value}\n" for name, value in options.items())
    config = f"[DEFAULT]\nallow_resize_to_same_host = false\n[hyperv]\n{lines}"
    return start_module_cloud("--driver", "hyperv", config=config)


@pytest.fixture
def cloud(running, machines):
    yield running
    try:
        assert_consistent(running, machines)
    finally:
        running.admin.delete(*(server["id"] for server in running.admin.servers()))
    moves.wait_until_only(running)
    assert_consistent(running, machines)
    assert "Traceback" not in running.logs()


def assert_consistent(cloud, machines):
    """And each claim has its folder and one VM of its size, and the hosts have no others."""
    cloud.assert_consistent()
    claims, hosts = tables.claims, tables.hosts
    query = sa.select(hosts.c.name, *claims.c["server_id", "id", "resources"]).join(
        hosts, hosts.c.id == claims.c.host_id
    )
    with contextlib.closing(cloud.api_database()) as database:
        rows = database.read(lambda connection: connection.execute(query).all())
    for name, machine in machines.items():
        held = [row for row in rows if row.name == name]
        assert {path.name for path in machine.root.glob("guests/*")} == {f"{row.server_id}_{row.id}" for row in held}
        assert len(machine.vms()) == len(held)
        for row in held:
            vm = machine.vm(row.server_id, row.id)
            disk = sum(disk["Size"] for disk in machine.disks(vm))
            made = {"VCPU": vm["ProcessorCount"], "MEMORY_MB": vm["MemoryStartup"] >> 20, "DISK_GB": disk >> 30}
            assert [made] == list(row.resources.values())


def boot(cloud, machines, **fields):
    server_id = steps.boot_on(cloud, "host1", **fields)
    machines["host1"].write(machines["host1"].vm(server_id), DATA)
    return server_id


def assert_only_on(cloud, machines, server_id, host, status="ACTIVE", resources=TINY):
    server = cloud.admin.wait_for(server_id, status)
    assert (server["OS-EXT-SRV-ATTR:host"], server["flavor"]["ram"]) == (host, resources["MEMORY_MB"])
    moves.wait_until_only(cloud, **{host: resources})
    assert cloud.allocations(server_id) == {host: resources}
    vm = machines[host].vm(server_id)
    assert (vm["State"], machines[host].disks(vm)[0]["Data"]) == (STATES[status], DATA)


def one_guest_runs_at_most(machines, server_id):
    def running():
        return {vm["Path"] for each in machines.values() for vm in each.vms(server_id) if vm["State"] == "Running"}

    def check():
        assert len(running() & running()) <= 1

    return steps.throughout(check)


def test_a_smaller_disk_and_a_rescue_are_refused_and_change_nothing(cloud, machines):
    server_id = boot(cloud, machines, flavorRef="2")
    before = machines["host1"].vm(server_id)
    assert "disk" in moves.resize(cloud, server_id, "1", expect=400).text
    assert "cannot rescue" in cloud.admin.act(server_id, "rescue", {}, expect=400).text
    assert_only_on(cloud, machines, server_id, "host1", resources=SMALL)
    assert machines["host1"].vm(server_id) == before


@pytest.mark.parametrize(
    ("host", "cmdlet", "status", "cause"),
    [
        ("host1", "Get-VHD", "ACTIVE", "could not find the guest's disks"),
        ("host2", "Resize-VHD", "SHUTOFF", "could not create the guest"),
        ("host2", "Start-VM", "ACTIVE", "could not start the guest"),
    ],
)
@pytest.mark.slow
def test_a_resize_that_fails_on_either_host_leaves_the_server_as_it_was(cloud, machines, host, cmdlet, status, cause):
    server_id = boot(cloud, machines)
    if status == "SHUTOFF":
        steps.stop(cloud, server_id)
    with one_guest_runs_at_most(machines, server_id), machines[host].switched(f"fail/{cmdlet}"):
        moves.resize(cloud, server_id)
        assert cause in moves.wait_for_failure(cloud, server_id)
        assert_only_on(cloud, machines, server_id, "host1", status)


def test_a_server_is_resized_and_reverted_then_resized_for_good_and_migrated_back_live(cloud, machines):
    server_id = boot(cloud, machines)
    with one_guest_runs_at_most(machines, server_id):
        for verdict, answer, host, size in [
            ("revertResize", 202, "host1", TINY),
            ("confirmResize", 204, "host2", SMALL),
        ]:
            moves.resize(cloud, server_id)
            moves.wait_for_verdict(cloud, server_id, source="host1", resources=SMALL)
            assert_consistent(cloud, machines)
            cloud.admin.act(server_id, verdict, expect=answer)
            assert_only_on(cloud, machines, server_id, host, resources=size)
        moves.live_migrate(cloud, server_id)
        assert moves.wait_for_arrival(cloud, server_id) == "host1"
    assert_only_on(cloud, machines, server_id, "host1", resources=SMALL)


@pytest.mark.slow
def test_a_server_is_paused_suspended_and_shelved_with_its_data(cloud, machines):
    server_id = boot(cloud, machines)
    for action, status in [("pause", "PAUSED"), ("unpause", "ACTIVE"), ("suspend", "SUSPENDED"), ("resume", "ACTIVE")]:
        cloud.admin.act(server_id, action)
        assert_only_on(cloud, machines, server_id, "host1", status)
    moves.shelve(cloud, server_id)
    until(lambda: not machines["host1"].vms())
    moves.unshelve(cloud, server_id, "host2")
    cloud.admin.wait_for(server_id, "ACTIVE")
    root = machines["host2"].disks(machines["host2"].vm(server_id))[0]
    with open(root["ParentPath"], "rb") as image:
        assert DATA.encode() in image.read()
