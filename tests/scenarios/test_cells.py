import contextlib

import pymysql
import pytest
import sqlalchemy as sa

from harness import until
from tests.scenarios import steps
from tests.scenarios.steps import TINY

pytestmark = [pytest.mark.real, pytest.mark.slow]


def conductor_frozen(cloud):
    return cloud.paused("cell1")


@contextlib.contextmanager
def database_stuck(cloud):
    """All databases share one server, so the cell's own is made to answer nothing by locking its tables."""
    url = sa.make_url(cloud.config("cell1")["database"]["connection"])
    with pymysql.connect(**url.translate_connect_args(username="user")) as connection:
        connection.query("LOCK TABLES hosts WRITE, guests WRITE")
        yield


def wait_until_silent(cloud, server_id):
    until(lambda: cloud.admin.server(server_id)["host_status"] == "UNKNOWN")


def test_a_build_finishes_when_its_cell_is_back_and_guests_run_on_meanwhile(distributed):
    cloud = distributed
    running_id, building_id = steps.boot_on(cloud, "host3"), steps.begin_held_build(cloud, "host1")
    with conductor_frozen(cloud):
        cloud.hosts["host1"].clear("hold/spawn")
        wait_until_silent(cloud, running_id)
        until(lambda: steps.guests_of(cloud, building_id) == {"host1": True})
        assert cloud.demo.server(building_id)["status"] == "BUILD"
        assert cloud.allocations(building_id) == {"host1": TINY}
        assert steps.guests_of(cloud, running_id) == {"host3": True}
    steps.wait_until_on(cloud, building_id, "host1")
    steps.wait_until_on(cloud, running_id, "host3")
    assert steps.boots(cloud.admin, running_id) == steps.boots(cloud.demo, building_id) == 1


@pytest.mark.parametrize("outage", [conductor_frozen, database_stuck])
def test_while_a_cell_is_down_lists_and_quotas_stay_whole_and_new_servers_go_to_a_healthy_one(distributed, outage):
    cloud, admin = distributed, distributed.admin
    kept, deleted, elsewhere = (steps.boot_on(cloud, host) for host in ("host1", "host3", "host2"))

    def listed():
        return {server["id"]: (server["status"], server["addresses"], server["flavor"]) for server in admin.servers()}

    at_limit = steps.user_with_quota(cloud, instances=1)
    with steps.only_enabled(cloud, "host1"):
        at_limit.boot()
    before = listed()
    assert before.keys() == {kept, deleted, elsewhere}
    with outage(cloud):
        wait_until_silent(cloud, kept)
        assert listed() == before
        assert steps.quota_used(at_limit) == {"instances": 1, "cores": 1, "ram": 512}
        at_limit.compute.post("/servers", at_limit.server_body(), expect=403)
        for server_id in steps.create_several(cloud.demo, 4):
            assert admin.wait_for(server_id, "ACTIVE")["OS-EXT-SRV-ATTR:host"] in ("host2", "host4")

        # What only the silent cell can do waits for it, and no claim is released without its word.
        waiting = admin.create(host="host1")
        admin.act(kept, "os-stop")
        admin.delete(deleted)
        if outage is conductor_frozen:
            assert steps.usage(cloud, "host3") == TINY
        else:
            # A cell passes its hosts' answers on without its database.
            steps.wait_until_nowhere(cloud, deleted)
        assert admin.server(waiting)["status"] == "BUILD"
    steps.wait_until_on(cloud, waiting, "host1")
    steps.wait_until_on(cloud, kept, "host1", status="SHUTOFF")
    steps.wait_until_nowhere(cloud, deleted)
