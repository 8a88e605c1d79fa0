"""Drains over HTTP, on both databases. What a drain does in each case is tested in the simulator."""

import collections
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import until
from tests.api.helpers import HOST, refusal
from wharfinger.api.operator import drains, hosts

DRAINS = "/wharfinger/drains"


def ended(admin, name):
    return until(lambda: (drain := admin.compute.read(f"{DRAINS}/{name}")["drain"])["finished_at"] and drain)


@pytest.mark.process
def test_of_racing_requests_one_begins_a_drain_which_can_be_cancelled(cloud, service):
    admin = cloud.admin
    for _ in range(3):
        admin.boot(host="host2")
    asked = {"host": "host2", "parallel": 1, "reason": "New 'RAM' ☃"}
    with cloud.hosts["host2"].switched("hold/live"), ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: admin.compute.post(DRAINS, asked), range(4)))
        assert sorted(reply.status_code for reply in replies) == [200, 409, 409, 409]
        (drain,) = (reply.json()["drain"] for reply in replies if reply.ok)
        assert len(drain["servers"]) == 3
        until(lambda: admin.compute.read(f"{DRAINS}/host2")["drain"]["counts"]["moving"])
        admin.compute.post(f"{DRAINS}/host2/cancel", expect=200)
    drain = ended(admin, drain["id"])
    assert (drain["status"], drain["counts"]["moved"], drain["counts"]["skipped"]) == ("cancelled", 1, 2)
    assert "ended already" in refusal(admin.compute.post(f"{DRAINS}/host2/cancel"), 409)

    admin.compute.post(DRAINS, {"host": "host2"}, expect=200)
    assert ended(admin, "host2")["status"] == "done"
    assert {server[HOST] for server in admin.servers()} == {"host1"}
    listed = admin.compute.read(f"{DRAINS}?host=host2")["drains"]
    assert [(item["status"], item["counts"]["moved"]) for item in listed[:2]] == [("done", 2), ("cancelled", 1)]
    (shown,) = admin.compute.read("/os-services?host=host2")["services"]
    assert (shown["status"], shown["disabled_reason"]) == ("disabled", asked["reason"])
    cloud.assert_consistent()


def test_a_dry_run_changes_nothing_and_foretells_the_drain(cloud, service, new_flavor):
    admin = cloud.admin
    group = admin.compute.post("/os-server-groups", {"server_group": {"name": "g", "policy": "affinity"}}, expect=200)
    hints = {"os:scheduler_hints": {"group": group.json()["server_group"]["id"]}}
    # host1 has room for one of these, and then for either member of the group but not for both.
    memory = admin.placement.read(f"/resource_providers/{cloud.providers()['host1']}/inventories/MEMORY_MB")["total"]
    third = new_flavor(ram=memory // 3)["id"]
    for name in ("member1", "member2"):
        body = admin.server_body(name=name, host="host2", flavorRef=third) | hints
        admin.wait_for(admin.compute.post("/servers", body, expect=202).json()["server"]["id"], "ACTIVE")
    admin.boot(host="host1", flavorRef=new_flavor(ram=memory // 2)["id"])
    ids = {name: admin.boot(name=name, host="host2")["id"] for name in ("running", "stopped", "suspended")}
    for name, action, status in (("stopped", "os-stop", "SHUTOFF"), ("suspended", "suspend", "SUSPENDED")):
        admin.act(ids[name], action)
        admin.wait_for(ids[name], status)

    def outcomes(servers):
        moved = collections.defaultdict(tuple, moved=("way", "destination"))
        return {item["name"]: (item["progress"], *(item[key] for key in moved[item["progress"]])) for item in servers}

    before = admin.servers(), admin.compute.read(DRAINS)
    foretold = admin.compute.post(DRAINS, {"host": "host2", "dry_run": True}, expect=200).json()["rehearsal"]["servers"]
    assert (admin.servers(), admin.compute.read(DRAINS)) == before
    assert admin.compute.read("/os-services?host=host2")["services"][0]["status"] == "enabled"
    assert outcomes(foretold) == {
        **dict.fromkeys(["member1", "member2", "suspended"], ("stuck",)),
        "running": ("moved", "live", "host1"),
        "stopped": ("moved", "cold", "host1"),
    }
    assert "the group needs" in foretold[0]["reason"]

    admin.compute.post(DRAINS, {"host": "host2"}, expect=200)
    assert outcomes(ended(admin, "host2")["servers"]) == outcomes(foretold)


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("drains", {"host": "host9"}, 400, "host9 could not be found"),
        ("drains", {"host": "HOST2"}, 400, "could not be found"),
        ("drains", {"host": "host2", "parallel": 0}, 400, "from 1 to 100"),
        ("drains", {"host": "host2", "reason": "x" * 256}, 400, "255 characters"),
        ("evacuations", {"host": "host2"}, 409, "host2 is up"),
        ("drains/nonsense/cancel", None, 404, "No drain has"),
    ],
)
def test_a_request_that_makes_no_sense_is_refused(sqlite_cloud, path, body, status, words):
    assert words in refusal(sqlite_cloud.admin.compute.post(f"/wharfinger/{path}", body), status)
    assert sqlite_cloud.admin.compute.read("/os-services?host=host2")["services"][0]["status"] == "enabled"


def test_only_an_operator_may(sqlite_cloud):
    manager = sqlite_cloud.new_user("manager")
    for route in (*drains.ROUTES, *hosts.ROUTES):
        path, body = route.path.format(drain="host2"), route.body and {"host": "host2"}
        assert route.rule in refusal(manager.compute.request(route.method, f"/wharfinger{path}", body), 403)
