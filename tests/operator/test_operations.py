"""What is going on, and what it waits for."""

import pytest

from harness import until
from wharfinger.api.operator import table


def active(operator, query=""):
    return operator.read(f"/operations?{query}")["operations"]


def test_a_build_that_hangs_on_its_second_host_shows_both_attempts(operator):
    hosts = operator.cloud.hosts
    with operator.disabled("host2"), hosts["host1"].switched("fail/spawn"), hosts["host3"].switched("hold/spawn"):
        with hosts["host1"].switched("hold/spawn"), operator.disabled("host3"):
            server_id = operator.admin.create(name="slow", adminPass="hunter22")
            until(lambda: [item["waits_for"][:21] for item in active(operator)] == ["host1 to answer Spawn"])
        until(lambda: [item["waits_for"][:21] for item in active(operator)] == ["host3 to answer Spawn"])
        (listed,) = active(operator)
        shown = operator.read(f"/operations/{listed['id']}")["operation"]
        assert operator.read(f"/operations/{server_id}")["operation"]["id"] == listed["id"]
        assert [len(active(operator, query)) for query in ("host=host3", "host=host2", "older_than=3600")] == [1, 0, 0]
    assert (listed["kind"], listed["server_name"], listed["step"], listed["attempts"]) == ("build", "slow", "spawn", 2)
    history = shown["history"][-8:]
    attempt = [stage["step"] for stage in history[:3]]
    assert (attempt[0], attempt[-1]) == ("find_host", "spawn")
    assert [stage["step"] for stage in history] == [*attempt, "count_host_failure", "release_failed_host", *attempt]
    assert "Host host1 in cell cell1: The fake hypervisor was told to fail" in history[3]["cause"]
    assert shown["deadline"] > shown["started_at"]
    assert shown["hosts"][-1] == "host3"
    assert "hunter22" not in str(shown)

    # A build that works clears the host's record of failures.
    operator.admin.boot(host="host1")
    operator.admin.wait_for(server_id, "ACTIVE")
    (ended,) = active(operator, f"state=all&server={server_id}")
    assert (ended["state"], ended["step"], ended["waits_for"], active(operator)) == ("done", "activate", None, [])


def test_lists_are_oldest_first_and_say_when_they_are_cut(operator):
    server_ids = [operator.admin.boot()["id"] for _ in range(2)]
    for server_id in server_ids:
        operator.admin.act(server_id, "resize", {"flavorRef": "2"})
        operator.admin.wait_for(server_id, "VERIFY_RESIZE")
    listed = [(item["server_id"], item["waits_for"]) for item in active(operator)]
    assert listed == [(server_id, "its owner to confirm or revert") for server_id in server_ids]
    assert [operator.read(f"/operations?limit={limit}")["more"] for limit in (1, 2)] == [True, False]
    failed = operator.admin.wait_for(operator.admin.create(flavorRef=operator.flavor("vast", vcpus=99)), "ERROR")
    assert active(operator, "state=failed")[0]["fault"] == failed["fault"]["message"]
    operator.admin.compute.get("/wharfinger/operations/none", expect=404)
    operator.admin.compute.get("/wharfinger/operations?state=odd", expect=400)


BODIES = {"explanations": {"flavor_id": "1"}, "guests": {"host": "host1", "server_id": "x"}}


@pytest.mark.parametrize("role", ["member", "manager"])
def test_only_an_admin_may_use_the_routes(operator, role):
    user = operator.cloud.new_user(role)
    server_id = user.boot()["id"]
    modules = (table.consistency_audit, table.capacity, table.cells, table.explain, table.operation_history)
    for route in (route for module in modules for route in module.ROUTES):
        path = table.PREFIX + route.path.format(server_id=server_id, operation=server_id)
        body = BODIES[route.path.split("/")[1]] if route.body else None
        refusal = user.compute.request(route.method, path, body, expect=403).json()
        assert route.rule in refusal["forbidden"]["message"]
