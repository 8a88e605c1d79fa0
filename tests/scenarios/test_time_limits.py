"""The time limits that the manual states for `wharfinger up`. They are checked on the simulator's clock."""

import time

import pytest

from harness import until
from tests.simulator.api.cloud import SimulatedCloud

# Each limit must hold wherever the event falls between two heartbeats.
DELAYS = [0, 0.7, 1.4, 1.9]


@pytest.fixture
def cloud(tmp_path, starts_simulator):
    with SimulatedCloud(tmp_path / "cloud", "--cells", 2, "--hosts", 3) as cloud:
        yield cloud


def test_a_silent_host_is_down_within_15_seconds(cloud):
    for delay in DELAYS:
        time.sleep(delay)
        with cloud.hosts["host2"].switched("off"):
            time.sleep(15)
            assert cloud.host_states() == {"host1": "up", "host2": "down", "host3": "up"}
        until(lambda: cloud.host_states()["host2"] == "up")


def test_a_change_to_inventory_json_is_shown_within_5_seconds(cloud):
    host, path = cloud.hosts["host3"], f"/resource_providers/{cloud.providers()['host3']}/inventories/VCPU"
    usual = cloud.admin.placement.read(path)["total"]
    for delay in DELAYS:
        time.sleep(delay)
        host.set_inventory(VCPU=8, MEMORY_MB=2048, DISK_GB=100)
        time.sleep(5)
        assert cloud.admin.placement.read(path)["total"] == 8
        host.clear("inventory.json")
        time.sleep(5)
        assert cloud.admin.placement.read(path)["total"] == usual
