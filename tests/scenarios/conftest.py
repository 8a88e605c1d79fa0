"""Clouds that the scenarios take turns on. Every test ends with two checks of the records against the hosts' guests:
once as it left them, and once after all servers are deleted, when nothing may be left."""

import pytest

from tests.scenarios import steps
from tests.simulator.api.fixtures import package_clouds, real_time_afterwards, share_cloud, start_cloud
from wharfinger.drivers.fake.inventory import DEFAULT_TOTALS

CONFIG = f"""
[DEFAULT]
max_concurrent_builds = {steps.BUILDS_AT_ONCE}
[conductor]
release_timeout = 2
[quota]
instances = -1
cores = -1
"""
ELSEWHERE = "[DEFAULT]\nallow_resize_to_same_host = false\n"
KEEP = "[DEFAULT]\nreclaim_instance_interval = 3600\nshelved_offload_time = -1\n"


@pytest.fixture(autouse=True)
def _needs_a_cloud(starts_either_back_end):
    """Some tests choose their cloud's fixture while they run, which is too late to set their tier."""


@pytest.fixture
def cloud(share_cloud):
    """Three empty hosts in one cell, for this test alone. A resize leaves its host."""
    yield from _borrow(share_cloud("--hosts", 3, config=CONFIG + ELSEWHERE))


@pytest.fixture
def shared(share_cloud):
    """The same on shared storage, where a resize may stay on its host."""
    yield from _borrow(share_cloud("--hosts", 3, "--shared-storage", config=CONFIG))


@pytest.fixture
def retaining_cloud(share_cloud):
    """host1 and host3 in cell1, host2 and host4 in cell2. A resize may stay on its host, a delete can be undone, and a
    shelved server keeps its host until it is offloaded."""
    yield from _borrow(share_cloud("--cells", 2, "--hosts", 4, config=CONFIG + KEEP))


@pytest.fixture
def distributed(share_cloud, starts_real_services):
    """Separate daemons, with host1 and host3 in cell1 and host2 and host4 in cell2. Mark the test `slow`."""
    yield from _borrow(share_cloud("--distributed", "--cells", 2, "--hosts", 4, config=CONFIG + ELSEWHERE))


def _borrow(cloud):
    tracebacks = cloud.logs().count("Traceback")
    steps.wait_until_usable(cloud)
    ports = steps.ports(cloud).keys()
    yield cloud
    try:
        _mend_hosts(cloud)
        cloud.assert_consistent()
    finally:
        _delete_servers(cloud)
    cloud.assert_consistent()
    assert not any(host.guests() for host in cloud.hosts.values())
    for port in steps.ports(cloud).values():
        assert port["id"] in ports or port["name"] == steps.USERS_OWN, f"A port was left behind: {port}"
    # Libraries log one when a test kills the daemon at their other end.
    assert "--distributed" in cloud.arguments or cloud.logs().count("Traceback") == tracebacks


def _delete_servers(cloud):
    # One that was deleted softly is not listed, but has its guest.
    listed = {server["id"] for server in cloud.admin.servers("all_tenants=1")}
    for server_id in listed.union(*(host.guests() for host in cloud.hosts.values())):
        assert cloud.admin.act(server_id, "forceDelete", expect=None).status_code in (202, 404)


def _mend_hosts(cloud):
    for name, service in steps.services(cloud).items():
        if service["forced_down"] or service["status"] != "enabled":
            steps.set_service(cloud, name, forced_down=False, status="enabled")
    for name, host in cloud.hosts.items():
        for switch in [
            host.folder / "off",
            host.folder / "cut",
            *host.folder.glob("fail/*"),
            *host.folder.glob("hold/*"),
        ]:
            switch.unlink(missing_ok=True)
        if (host.folder / "inventory.json").exists():
            cloud.resize_host(name, **DEFAULT_TOTALS)
            host.clear("inventory.json")
