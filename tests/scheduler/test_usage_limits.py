"""A server with `quota:*` limits goes only to hosts that can enforce them."""

import pytest

from tests.scheduler.world import World, request
from wharfinger.common.guest.usage_limits import DISK_TRAIT, GROUPS


@pytest.mark.parametrize("prefilter", [True, False])
@pytest.mark.parametrize("other", ["CUSTOM_MACHINE_PC", "COMPUTE_NODE"], ids=["earlier release", "bare metal"])
def test_a_host_that_would_ignore_a_limit_is_refused(tmp_path, prefilter, other):
    world = World(tmp_path, f"[scheduler]\nimage_metadata_prefilter = {prefilter}")
    world.add("all", traits=tuple(GROUPS))
    world.add("disks", traits=(DISK_TRAIT,))
    world.add("other", traits=(other,))
    for specs, hosts in [
        ({"quota:cpu_quota": "-1", "quota:disk_read_iops_sec": "0"}, {"all", "disks", "other"}),
        ({"quota:disk_read_iops_sec": "5"}, {"all", "disks"}),
        ({"quota:disk_read_iops_sec": "5", "quota:cpu_shares": "100"}, {"all"}),
        ({"quota:vif_inbound_average": "5"}, {"all"}),
    ]:
        assert world.passing(request(extra_specs=specs)) == hosts, specs
