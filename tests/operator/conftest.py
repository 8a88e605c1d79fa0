import pytest

from tests.operator.client import INVENTORY, Operator
from tests.simulator.api.fixtures import package_clouds, real_time_afterwards, share_cloud, start_cloud

CONFIG = "[conductor]\nrelease_timeout = 1\n[quota]\ninstances = -1\ncores = -1\n"


@pytest.fixture
def operator(share_cloud):
    """host1 and host3 in cell1 and host2 in cell2, each empty, with room for eight m1.tiny."""
    cloud = share_cloud("--hosts", 3, "--cells", 2, config=CONFIG)
    tracebacks = cloud.logs().count("Traceback")
    for host in cloud.hosts.values():
        host.set_inventory(**INVENTORY)
    for name in cloud.hosts:
        cloud.resize_host(name, **INVENTORY)
    operator = Operator(cloud)
    yield operator
    cloud.admin.delete(*(server["id"] for server in cloud.admin.servers("all_tenants=1")))
    operator.wait_until_consistent()
    assert cloud.logs().count("Traceback") == tracebacks
