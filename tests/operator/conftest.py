import pytest

from harness import Cloud
from tests.operator.desk import INVENTORY, Desk

CONFIG = "[conductor]\nrelease_timeout = 1\n[quota]\ninstances = -1\ncores = -1\n"


@pytest.fixture(scope="package")
def _desk(tmp_path_factory):
    with Cloud(tmp_path_factory.mktemp("operator") / "cloud", "--hosts", 3, "--cells", 2, config=CONFIG) as cloud:
        for host in cloud.hosts.values():
            host.set_inventory(**INVENTORY)
        for name in cloud.hosts:
            cloud.resize_host(name, **INVENTORY)
        yield Desk(cloud)
        assert "Traceback" not in cloud.logs()


@pytest.fixture
def locked(_desk):
    """host1 and host3 in cell1 and host2 in cell2, each empty, with room for eight m1.tiny."""
    yield _desk
    admin = _desk.cloud.admin
    admin.delete(*(server["id"] for server in admin.servers("all_tenants=1")))
    _desk.await_balance()
