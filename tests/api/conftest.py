"""A test that asks for `cloud` runs twice: on SQLite, and as separate daemons on MariaDB."""

import pytest

from harness import until
from tests.api.helpers import unique
from tests.simulator.api.fixtures import package_clouds, real_time_afterwards, share_cloud, start_cloud


@pytest.fixture
def sqlite_cloud(share_cloud):
    return share_cloud("--hosts", 2)


@pytest.fixture
def mariadb_cloud(share_cloud, starts_real_services):
    return share_cloud("--hosts", 2, "--distributed")


@pytest.fixture(params=["sqlite", pytest.param("mariadb", marks=[pytest.mark.real, pytest.mark.slow])])
def cloud(request, starts_either_back_end):
    """Each test finds it with no servers, and fails if it makes the API log a traceback."""
    cloud = request.getfixturevalue(f"{request.param}_cloud")
    log = cloud.log_file("api" if request.param == "mariadb" else "wharfinger")
    logged = log.stat().st_size
    yield cloud
    cloud.admin.delete(*(server["id"] for server in cloud.admin.servers("all_tenants=1")))
    assert "Traceback" not in log.read_bytes()[logged:].decode(errors="replace")


@pytest.fixture
def user(cloud):
    """A member of a new project."""
    return cloud.new_user()


@pytest.fixture
def new_flavor(cloud):
    def create(**fields):
        body = {"flavor": {"name": unique("flavor"), "vcpus": 1, "ram": 64, "disk": 1, **fields}}
        return cloud.admin.compute.post("/flavors", body, expect=200).json()["flavor"]

    return create


@pytest.fixture
def service(cloud):
    """The service of host2, which is put back in order afterwards."""
    (service,) = cloud.admin.compute.read("/os-services?host=host2")["services"]
    yield service
    cloud.admin.compute.put(f"/os-services/{service['id']}", {"status": "enabled", "forced_down": False}, expect=200)
    until(lambda: cloud.host_states()["host2"] == "up")
