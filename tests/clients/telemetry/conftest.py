import contextlib

import pytest

from harness import until
from harness.drivers.libvirt_sandbox import require_demo_image, require_libvirt
from harness.drivers.sandbox import BOOT_TIMEOUT
from tests.clients.checks import assert_sound
from wharfinger.apidb.schema.tables import undescribed_guests


@pytest.fixture
def metered(start_cloud):
    """A cloud, its one server and its libvirtd's URI. The guest is real, and was renamed `metered` after it booted."""
    require_libvirt()
    require_demo_image()
    cloud = start_cloud("--driver", "libvirt", "--hosts", 1, config="[libvirt]\nmem_stats_period_seconds = 1\n")
    server_id = cloud.demo.boot(name="first", metadata={"metering.stack": "web"})["id"]

    def has_booted():
        return "GUEST-READY" in cloud.demo.act(server_id, "os-getConsoleOutput", {}, expect=200).json()["output"]

    until(has_booted, BOOT_TIMEOUT, interval=1)
    cloud.demo.compute.put(f"/servers/{server_id}", {"server": {"name": "metered"}}, expect=200)
    with contextlib.closing(cloud.api_database()) as database:
        until(lambda: not database.read(lambda db: db.execute(undescribed_guests.select()).all()))
    yield cloud, cloud.admin.server(server_id), cloud.config("host1")["libvirt"]["connection_uri"]
    assert_sound(cloud)
