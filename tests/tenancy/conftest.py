"""A test that asks for `cloud` runs twice: on SQLite, and with two of each daemon on MariaDB."""

import pytest

from tests.simulator.api.fixtures import package_clouds, real_time_afterwards, share_cloud, start_cloud

FILTERS = "ComputeFilter,ServerGroupAffinityFilter,ServerGroupAntiAffinityFilter,SameHostFilter,DifferentHostFilter"
CONFIG = f"[filter_scheduler]\nenabled_filters = {FILTERS}\n"


@pytest.fixture
def sqlite_cloud(share_cloud):
    return share_cloud("--hosts", 3, config=CONFIG)


@pytest.fixture
def mariadb_cloud(share_cloud, starts_real_services):
    return share_cloud("--hosts", 3, "--distributed", "--replicas", 2, config=CONFIG)


@pytest.fixture(params=["sqlite", pytest.param("mariadb", marks=[pytest.mark.real, pytest.mark.slow])])
def cloud(request, starts_either_back_end):
    """Each test finds it with no servers and no aggregates, and must leave the cloud consistent and no traceback."""
    cloud = request.getfixturevalue(f"{request.param}_cloud")
    tracebacks = cloud.logs().count("Traceback")
    yield cloud
    try:
        cloud.assert_consistent()
    finally:
        _empty(cloud)
    assert cloud.logs().count("Traceback") == tracebacks


def _empty(cloud):
    compute = cloud.admin.compute
    cloud.admin.delete(*(server["id"] for server in cloud.admin.servers("all_tenants=1")))
    cloud.assert_consistent()
    for aggregate in compute.read("/os-aggregates")["aggregates"]:
        for host in aggregate["hosts"]:
            compute.post(f"/os-aggregates/{aggregate['id']}/action", {"remove_host": {"host": host}}, expect=200)
        compute.delete(f"/os-aggregates/{aggregate['id']}", expect=200)


@pytest.fixture
def user(cloud):
    """A member of a new project."""
    return cloud.new_user()
