"""Single faults of chaos: the cloud outlives each, and with a planted mistake the checks say that it does not."""

import contextlib
import random
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from harness import Cloud, until
from harness.cloud import NO_QUOTAS
from harness.frozen_replica import as_administrator
from tests.distributed.chaos import checks, machines
from tests.distributed.chaos.faults import ControlPlaneFaults
from tests.distributed.chaos.history import NO_ANSWER, History
from tests.scenarios import moves, steps

pytestmark = [pytest.mark.real, pytest.mark.slow, pytest.mark.timeout(900)]

DOWN_TIME = 10
# The same with and without a mistake, or a cloud that is only slow would pass for one that was caught.
SETTLE_SECONDS = 60
# By the kind of fault: the daemons that get the mistake, its code, and what the checks say.
# `replace` fails if its target has been renamed.
MISTAKES = {
    "read-only": (
        ["api"],
        """
from wharfinger.apidb.hosts.sites import reach
def mistaken(up, **facts):
    return reach(up=up and not facts["cell_silent"], **facts)
replace("wharfinger.apidb.hosts.services.reach", mistaken)
replace("wharfinger.apidb.hosts.sites.reach", mistaken)
""",
        "works, and is shown as down",
    ),
    "delete exchange": (
        ["cell1"],
        'replace("wharfinger.common.bus.subscription.Subscription.check", lambda subscription: None)',
        "stuck|A host is down",
    ),
    "skew": (
        ["conductor"],
        """
import time
replace("wharfinger.common.db.clock.Clock.now", lambda clock: time.time())
""",
        "stuck|A host is down",
    ),
    "large servers": (
        ["api", "conductor"],
        """
replace("wharfinger.common.sizes.BATCH_BYTES", 10**12)
replace("wharfinger.clients.image.MAX_PROPERTY_CHARACTERS", 10**12)
""",
        "stuck|taken for an outage",
    ),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("faults")


@pytest.fixture(scope="module")
def injector(folder):
    config = f"{NO_QUOTAS}[DEFAULT]\nservice_down_time = {DOWN_TIME}\n"
    with machines.own_clocks(folder), Cloud(folder / "cloud", "--distributed", "--hosts", 2, config=config) as cloud:
        with as_administrator(cloud.dir / "data" / "mariadb") as cursor:
            # So that a few of the ten largest servers are too much, however the conductor happens to batch them.
            cursor.execute(f"SET GLOBAL max_allowed_packet = {6 << 20}")
        made = ControlPlaneFaults(cloud, History(), random.Random(1))
        made.lasting = 1.5 * DOWN_TIME, 1.5 * DOWN_TIME
        yield made


def await_rest(injector):
    def at_rest():
        with contextlib.suppress(*NO_ANSWER):
            return [checks.at_rest(injector.cloud, injector.history)]

    return until(at_rest, SETTLE_SECONDS, interval=0.5)[0]


def outlive(injector, kind):
    cloud, victims = injector.cloud, {"read-only": ["mariadb"], "skew": ["api", "conductor", "scheduler"]}
    victims |= {"delete exchange": injector.queues, "large servers": injector.large_images}
    log = cloud.log_file("conductor")
    logged_before = len(log.read_text())
    with ThreadPoolExecutor(1) as pool:
        striking = pool.submit(injector.strike, kind, victims[kind])
        while wait([striking], 0.5).not_done:
            checks.no_working_host_is_down(cloud, injector.history)
    striking.result()
    server_id = cloud.admin.create()
    assert await_rest(injector)[server_id]["status"] == "ACTIVE"
    logged = log.read_text()[logged_before:]
    assert " is down." not in logged, "A host is down, by the conductor's log."
    if kind == "large servers":
        assert "The database cannot be used" not in logged, "A large statement was taken for an outage."


@pytest.mark.parametrize("kind", MISTAKES)
def test_the_cloud_survives_a_fault(injector, kind):
    outlive(injector, kind)
    checks.no_daemon_met_an_unexpected_error(injector.cloud)
    if kind == "skew":
        until(lambda: "This machine's clock is" in injector.cloud.log_file("conductor").read_text())


def test_clocks_that_are_set_back_stall_no_call_to_a_neighbour(injector):
    """A new user's token must be validated too."""
    for name in ("api", "conductor"):
        machines.set_skew(name, -24 * 3600)
    injector.cloud.new_user().boot()


def test_a_hosts_clock_that_jumps_ahead_does_not_time_its_live_migration_out(injector):
    cloud = injector.cloud
    server_id = steps.boot_on(cloud, "host1")
    moves.begin_held_copy(cloud, server_id, "host2")
    # Its order leaves after that of the copy, which has then begun.
    steps.boot_on(cloud, "host1")
    machines.set_skew("host1", 7 * 24 * 3600)
    cloud.hosts["host1"].clear("hold/live")
    assert moves.wait_for_arrival(cloud, server_id) == "host2"


@pytest.mark.parametrize("kind", MISTAKES)
def test_a_planted_mistake_is_caught(folder, injector, kind):
    daemons, code, complaint = MISTAKES[kind]

    def restart():
        injector.strike("kill", daemons)
        await_rest(injector)
        injector.cloud.admin.boot()

    machines.set_skew("conductor", 0)
    (folder / "mistake.py").write_text(code)
    try:
        restart()
        with pytest.raises(AssertionError, match=complaint):
            outlive(injector, kind)
    finally:
        (folder / "mistake.py").unlink()
        restart()
