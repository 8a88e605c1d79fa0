"""Each kind of finding is planted and found, and a busy cloud has none."""

import json
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import until
from tests.operator.client import Operator
from wharfinger.conductor.audit.database_checks import count_findings


def counted(operator):
    database = operator.cloud.api_database()
    try:
        return {kind: count for kind, count in count_findings(database, time.time(), 60).items() if count}
    finally:
        database.close()


@pytest.fixture
def server_id(operator):
    server_id = operator.admin.boot(host="host1")["id"]
    # So that no conductor looks at the rows that a test damages.
    with operator.connect() as database:
        until(lambda: not database.execute("SELECT id FROM servers WHERE due_at IS NOT NULL").fetchall())
    assert operator.audit() == set()
    return server_id


def test_a_balanced_cloud_says_what_was_compared_and_is_left_as_it_was(operator, server_id):
    def dump():
        with operator.connect() as database:
            tables = ("servers", "claims", "allocations", "operations", "doubts")
            return [database.execute(f"SELECT * FROM {table}").fetchall() for table in tables]

    before = dump()
    assert operator.read("/audit")["compared"] == {"hosts": 3, "claims": 1, "allocations": 3, "guests": 1}
    assert (operator.audit(), counted(operator), dump()) == (set(), {}, before)


@pytest.mark.parametrize(
    ("change", "undo", "kinds"),
    [
        (
            "UPDATE allocations SET used = used + 2, claimed = claimed + 2 WHERE resource_class = 'VCPU'",
            "UPDATE allocations SET used = used - 2, claimed = claimed - 2 WHERE resource_class = 'VCPU'",
            {"leak": "holds 2 VCPU that no claim accounts for", "miscounted usage": "512 MEMORY_MB, 3 VCPU"},
        ),
        (
            "UPDATE claims SET resources = json_set(resources, '$.' || json_quote(node_id) || '.VCPU', 5)",
            "UPDATE claims SET resources = json_set(resources, '$.' || json_quote(node_id) || '.VCPU', 1)",
            {"missing allocation": "Placement lacks 4 VCPU"},
        ),
        (
            "UPDATE servers SET claim_id = upper(claim_id) || 'x'",
            "UPDATE servers SET claim_id = lower(substr(claim_id, 1, 36))",
            {"missing claim": "is active, but has no claim", "leak": "neither in use nor being released"},
        ),
        (
            "UPDATE claims SET epoch = 0, reported_epoch = 0, outcome = NULL",
            "UPDATE claims SET epoch = 1, reported_epoch = 1, outcome = 'done'",
            {"order from the future": "received order 1, but the latest order in the database is 0"},
        ),
    ],
    ids=["allocation", "claim", "server", "epoch"],
)
def test_a_damaged_row_is_found(operator, server_id, change, undo, kinds):
    with operator.tampered(change, undo):
        findings, metrics = operator.findings(), counted(operator)
    assert sorted(found["kind"] for found in findings) == sorted(kinds)
    for found in findings:
        assert kinds[found["kind"]] in found["detail"]
        assert found["host"] == "host1"
        assert found["server_id"] == (None if found["kind"] == "miscounted usage" else server_id)
    # Only the host knows its epoch.
    assert sum(metrics.values()) == len(kinds.keys() - {"order from the future"})


def test_a_device_that_is_not_freed_is_found_once_no_operation_is_at_work(operator, server_id):
    unfreed = (
        "UPDATE attachments SET goal = 'released', phase = 'detaching', hosts = '[]', status = 'pending',"
        " retry_at = 1e12, attempts = attempts + 20",
        "UPDATE attachments SET goal = 'bound', phase = 'attached', status = 'reconciled', retry_at = 0,"
        " attempts = attempts - 20, hosts = (SELECT json_array(host) FROM servers WHERE id = server_id)",
    )
    with operator.tampered(*unfreed):
        assert [(found["kind"], found["server_id"]) for found in operator.findings()] == [
            ("awaiting release", server_id)
        ]
    with operator.cloud.hosts["host1"].switched("hold/stop"):
        operator.admin.act(server_id, "os-stop")
        until(lambda: "PowerOff" in operator.read(f"/operations/{server_id}")["operation"]["waits_for"])
        with operator.tampered(*unfreed):
            assert operator.findings() == []


def test_allocations_made_through_placement_leak_if_they_take_a_node_or_outlive_a_server(operator, server_id):
    def allocate(consumer_id, provider_id, **resources):
        body = {"project_id": "p", "user_id": "u", "consumer_generation": None, "consumer_type": "INSTANCE"}
        placement.put(
            f"/allocations/{consumer_id}", body | {"allocations": {provider_id: {"resources": resources}}}, expect=204
        )

    placement, outsider, lawful = operator.admin.placement, str(uuid.uuid4()), str(uuid.uuid4())
    pool = placement.post("/resource_providers", {"name": "addresses"}, expect=200).json()["uuid"]
    inventory = {"resource_provider_generation": 0, "inventories": {"IPV4_ADDRESS": {"total": 8}}}
    placement.put(f"/resource_providers/{pool}/inventories", inventory, expect=200)
    operator.admin.delete(server_id)
    operator.wait_until_consistent()
    allocate(outsider, operator.cloud.providers()["host2"], VCPU=2)
    allocate(server_id, pool, IPV4_ADDRESS=1)
    allocate(lawful, pool, IPV4_ADDRESS=1)
    found = {(item["kind"], item["host"], item["resource_id"]) for item in operator.findings()}
    for consumer_id in (outsider, server_id, lawful):
        placement.delete(f"/allocations/{consumer_id}", expect=204)
    assert found == {("leak", "host2", outsider), ("leak", None, server_id)}


def test_guests_are_compared_as_the_hypervisors_have_them_at_that_moment(operator, server_id):
    def path(host, guest_id):
        return operator.cloud.hosts[host].folder / "guests" / f"{guest_id}.json"

    stranger = str(uuid.uuid4())
    path("host1", server_id).rename(path("host3", server_id))
    path("host2", stranger).write_text(json.dumps({"vcpus": 1, "memory_mb": 64, "running": True}))
    try:
        assert operator.audit() == {
            ("missing guest", "host1", server_id),
            ("uncovered guest", "host3", server_id),
            ("unknown guest", "host2", stranger),
        }
        until(lambda: counted(operator) == {"missing_guest": 1, "uncovered_guest": 1, "unknown_guest": 1})
        assert "by hand" in operator.settle("remove", "host2", stranger, 409)
        assert "It stays" in operator.settle("keep", "host2", stranger)
        (service,) = operator.admin.compute.read("/os-services?host=host2")["services"]
        assert service["status"] == "enabled"
        assert ("unknown guest", "host2", stranger) in operator.audit()
    finally:
        path("host3", server_id).rename(path("host1", server_id))
        path("host2", stranger).unlink()


def test_a_silent_host_and_the_claim_that_awaits_its_return(operator, server_id):
    with operator.cloud.hosts["host1"].switched("off"):
        assert operator.audit() == {("host not heard from", "host1", None)}
        operator.admin.delete(server_id)
        assert operator.audit() == {("host not heard from", "host1", None), ("awaiting release", "host1", server_id)}
        until(lambda: operator.cloud.host_states()["host1"] == "down", interval=0.3)
        assert "until its host returns" in operator.findings()[-1]["detail"]
        assert counted(operator) == {"silent_host": 1, "awaiting_release": 1}
        assert "cannot be asked" in operator.settle("keep", "host1", server_id, 409)
        cell = operator.read("/cells")["cells"][0]
        assert (cell["health"], cell["hosts"]["down"], cell["releasing"]) == ("degraded", 1, 1)
        assert "fenced" not in operator.findings()[-1]["detail"]
        (service,) = operator.admin.compute.read("/os-services?host=host1")["services"]
        operator.admin.compute.put(f"/os-services/{service['id']}", {"forced_down": True})
        until(lambda: "Z: an operator forced the host down." in operator.findings()[-1]["detail"])
        operator.admin.compute.put(f"/os-services/{service['id']}", {"forced_down": False})


def test_a_destroy_that_fails_is_listed_with_its_error(operator, server_id):
    with operator.cloud.hosts["host1"].switched("fail/destroy"):
        operator.admin.delete(server_id)
        until(lambda: "told to fail each destroy" in operator.findings()[0]["detail"])
        assert operator.audit() == {("awaiting release", "host1", server_id)}


@pytest.mark.process
def test_there_is_no_false_alarm_under_load(start_cloud):
    operator = Operator(start_cloud("--hosts", 3, config="[conductor]\nrelease_timeout = 300\n"))
    admin, done = operator.admin, threading.Event()

    def live():
        lives = 0
        while not done.is_set() or not lives:
            server_id = admin.boot()["id"]
            admin.act(server_id, "os-migrateLive", {"host": None, "block_migration": "auto"})
            admin.wait_for(server_id, "ACTIVE")
            admin.act(server_id, "resize", {"flavorRef": "2"})
            admin.wait_for(server_id, "VERIFY_RESIZE")
            admin.act(server_id, "revertResize")
            admin.delete(server_id, admin.create())
            lives += 1

    with ThreadPoolExecutor() as pool:
        users = [pool.submit(live) for _ in range(4)]
        try:
            pages = [operator.read("/audit") for _ in range(80)]
        finally:
            done.set()
        for user in users:
            user.result()
    assert [found for page in pages for found in page["findings"]] == []
    assert len({page["compared"]["claims"] for page in pages}) > 2
