"""However long a build is delayed, and whenever its host looks at itself or restarts, the server holds that host,
and can be resized afterwards."""

import signal

import pytest

from harness import until
from tests.scenarios import moves, steps
from tests.scenarios.steps import SMALL, TINY


def begin_delayed_builds(cloud):
    """One more than host1 works on at once, so one of them has a claim and nothing on the host to show for it."""
    cloud.hosts["host1"].set("hold/spawn")
    server_ids = steps.create_several(cloud.admin, steps.BUILDS_AT_ONCE + 1, host="host1")
    until(lambda: all(map(cloud.allocations, server_ids)))
    until(lambda: len(cloud.hosts["host1"].guests()) == steps.BUILDS_AT_ONCE)
    return server_ids


def still_held(cloud, server_ids):
    path = f"/resource_providers/{cloud.providers()['host1']}/allocations"

    def check():
        held = cloud.admin.placement.read(path)["allocations"]
        assert {server_id: held[server_id]["resources"] for server_id in held} == dict.fromkeys(server_ids, TINY)

    return check


def finish_builds(cloud, server_ids):
    cloud.hosts["host1"].clear("hold/spawn")
    for server_id in server_ids:
        steps.wait_until_on(cloud, server_id, "host1")


def resize_all(cloud, server_ids):
    for server_id in server_ids:
        moves.resize(cloud, server_id)
    for server_id in server_ids:
        host = moves.wait_for_verdict(cloud, server_id, source="host1", resources=SMALL)
        cloud.admin.act(server_id, "confirmResize", expect=204)
        steps.wait_until_on(cloud, server_id, host, resources=SMALL)


def test_a_fresh_claim_outlasts_its_hosts_audits_and_a_power_cut(cloud):
    server_ids = begin_delayed_builds(cloud)
    with steps.throughout(still_held(cloud, server_ids)):
        steps.wait_for_audit(cloud, "host1")
        steps.power_off(cloud, "host1")
        steps.power_on(cloud, "host1")
        steps.wait_for_audit(cloud, "host1")
        finish_builds(cloud, server_ids)
    resize_all(cloud, server_ids)


@pytest.mark.process
def test_a_fresh_claim_outlasts_a_crash_of_the_whole_cloud(cloud):
    server_ids = begin_delayed_builds(cloud)
    cloud.restart(signal.SIGKILL)
    with steps.throughout(still_held(cloud, server_ids)):
        steps.wait_for_audit(cloud, "host1")
        finish_builds(cloud, server_ids)
    resize_all(cloud, server_ids)


@pytest.mark.real
@pytest.mark.slow
def test_a_fresh_claim_outlasts_a_crash_of_its_hosts_daemon(distributed):
    server_ids = begin_delayed_builds(distributed)
    with steps.throughout(still_held(distributed, server_ids)):
        distributed.kill("host1")
        steps.wait_for_audit(distributed, "host1")
        finish_builds(distributed, server_ids)
    resize_all(distributed, server_ids)
