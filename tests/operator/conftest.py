import pytest

from harness import Cloud
from tests.operator.client import INVENTORY, Operator

CONFIG = "[conductor]\nrelease_timeout = 1\n[quota]\ninstances = -1\ncores = -1\n"


@pytest.fixture(scope="package")
def _operator(tmp_path_factory):
    with Cloud(tmp_path_factory.mktemp("operator") / "cloud", "--hosts", 3, "--cells", 2, config=CONFIG) as cloud:
        for host in cloud.hosts.values():
            host.set_inventory(**INVENTORY)
        for name in cloud.hosts:
            cloud.resize_host(name, **INVENTORY)
        yield Operator(cloud)
        assert "Traceback" not in cloud.logs()


@pytest.fixture
def operator(_operator):
    """host1 and host3 in cell1 and host2 in cell2, each empty, with room for eight m1.tiny."""
    yield _operator
    admin = _operator.cloud.admin
    admin.delete(*(server["id"] for server in admin.servers("all_tenants=1")))
    _operator.await_balance()
