"""Servers whose flavor has a resource class that is on child providers of the nodes."""

import contextlib
import sqlite3
import types

import pytest

from harness import until
from tests.operator.client import Operator
from tests.placement.service import Placement, error_of, holding, new_id

SLOT, BANDWIDTH = "CUSTOM_SLOT", "NET_BW_EGR_KILOBIT_PER_SEC"
TINY = {"VCPU": 1, "MEMORY_MB": 512, "DISK_GB": 1}


@pytest.fixture(scope="module")
def cloud(start_module_cloud):
    config = "[DEFAULT]\nallow_resize_to_same_host = true\n[conductor]\nrelease_timeout = 1\n"
    return start_module_cloud("--hosts", 2, config=config)


@pytest.fixture(scope="module")
def placement(cloud):
    return Placement(cloud.admin.placement.url, cloud.admin.token)


@pytest.fixture(scope="module")
def ids(cloud, placement):
    """host1 has children with 2 and 3 slots, and host2 a grandchild with 2. Flavor N needs N slots."""
    placement.put(f"/resource_classes/{SLOT}", expect=201)
    host1, host2 = (cloud.providers()[name] for name in ("host1", "host2"))
    flavors = {amount: Operator(cloud).flavor(f"slots{amount}") for amount in (1, 2, 3)}
    for amount, flavor_id in flavors.items():
        specs = {"extra_specs": {f"resources:{SLOT}": str(amount)}}
        cloud.admin.compute.post(f"/flavors/{flavor_id}/os-extra_specs", specs, expect=200)
    return types.SimpleNamespace(
        host1=host1,
        host2=host2,
        small=placement.provider(host1, **{SLOT: 2, BANDWIDTH: 100}),
        large=placement.provider(host1, **{SLOT: 3}),
        remote=placement.provider(placement.provider(host2), **{SLOT: 2}),
        flavors=flavors,
    )


@pytest.fixture
def operator(cloud, placement, ids):
    yield (operator := Operator(cloud))
    cloud.admin.delete(*(server["id"] for server in cloud.admin.servers()))
    operator.wait_until_consistent()
    cloud.assert_consistent()
    assert slots_used(placement, ids) == [0, 0, 0]
    assert "Traceback" not in cloud.logs()


def slots_used(placement, ids):
    return [placement.usages(key)[SLOT] for key in (ids.small, ids.large, ids.remote)]


def test_a_slot_follows_its_server_through_resizes_and_migrations(operator, placement, ids):
    admin = operator.admin
    server_id = admin.boot(host="host1", flavorRef=ids.flavors[1])["id"]
    assert placement.held_by(server_id) == {ids.host1: TINY, ids.small: {SLOT: 1}}

    def act(action, body, status):
        admin.act(server_id, action, body, expect=None).raise_for_status()
        admin.wait_for(server_id, status)
        operator.cloud.assert_consistent()
        assert operator.findings() == []
        return slots_used(placement, ids)

    with operator.disabled("host2"):
        assert act("resize", {"flavorRef": ids.flavors[2]}, "VERIFY_RESIZE") == [2, 0, 0]
        assert act("confirmResize", None, "ACTIVE") == [2, 0, 0]
        assert act("resize", {"flavorRef": ids.flavors[3]}, "VERIFY_RESIZE") == [2, 3, 0]
        assert act("revertResize", None, "ACTIVE") == [2, 0, 0]
    assert act("migrate", None, "VERIFY_RESIZE") == [2, 0, 2]
    assert placement.held_by(server_id) == {ids.host2: TINY, ids.remote: {SLOT: 2}}
    assert act("confirmResize", None, "ACTIVE") == [0, 0, 2]
    assert act("os-migrateLive", {"host": None, "block_migration": "auto"}, "ACTIVE") == [2, 0, 0]
    assert act("shelve", None, "SHELVED_OFFLOADED") == [0, 0, 0]
    assert sum(act("unshelve", None, "ACTIVE")) == 2


def test_a_burst_takes_every_slot_and_no_more(operator, placement, ids):
    admin = operator.admin
    for _ in range(9):
        admin.create(flavorRef=ids.flavors[1])
    until(lambda: all(server["status"] != "BUILD" for server in admin.servers()))
    refused = [server for server in admin.servers() if server["status"] == "ERROR"]
    assert [f"2 short of {SLOT}" in server["fault"]["message"] for server in refused] == [True, True]
    assert slots_used(placement, ids) == [2, 3, 2]
    operator.wait_until_consistent()


def test_a_trait_selects_the_child_and_capacity_counts_all_children(operator, placement, ids):
    admin, path = operator.admin, f"/resource_providers/{ids.large}/traits"
    placement.put("/traits/CUSTOM_FAST", expect=201)
    placement.put(path, placement.read(path) | {"traits": ["CUSTOM_FAST"]}, expect=200)
    specs = {f"resources:{SLOT}": "1", "trait:CUSTOM_FAST": "required"}
    flavor_id = operator.flavor("fast")
    admin.compute.post(f"/flavors/{flavor_id}/os-extra_specs", {"extra_specs": specs}, expect=200)
    assert placement.held_by(admin.boot(flavorRef=flavor_id)["id"]) == {ids.host1: TINY, ids.large: {SLOT: 1}}
    rows = operator.cloud.openstack_json("wharfinger", "capacity", "--flavor", "fast", "--by", "cloud", "--by", "host")
    assert {row["Name"]: (row["Other"][SLOT], row["More Fit"]) for row in rows} == {
        "all": ({"used": 1, "capacity": 7}, 2),
        "host1": ({"used": 1, "capacity": 5}, 2),
        "host2": ({"used": 0, "capacity": 2}, 0),
    }


def test_placement_protects_a_claimed_child_but_not_its_other_allocations(operator, placement, ids):
    server_id = operator.admin.boot(host="host1", flavorRef=ids.flavors[1])["id"]

    def allocate(held):
        generation = placement.read(f"/allocations/{server_id}")["consumer_generation"]
        return placement.put(f"/allocations/{server_id}", holding({ids.host1: TINY} | held, generation))

    def move_under(parent_id):
        return placement.put(f"/resource_providers/{ids.small}", {"name": ids.small, "parent_provider_uuid": parent_id})

    for held in {}, {ids.small: {SLOT: 2}}, {ids.large: {SLOT: 1}}:
        error = error_of(allocate(held))
        assert error["code"] == "placement.allocation.held_by_server"
        assert f"holds on the provider {ids.small}" in error["detail"]
    parents = ids.host2, None, ids.large, ids.host1
    assert [move_under(parent_id).status_code for parent_id in parents] == [409, 409, 200, 200]
    assert allocate({ids.small: {SLOT: 1, BANDWIDTH: 10}}).status_code == 204
    placement.allocate(outsider := new_id(), {ids.small: {SLOT: 1}})
    assert operator.findings() == []
    operator.admin.delete(server_id)
    operator.wait_until_consistent()
    assert placement.usages(ids.small) == {SLOT: 1, BANDWIDTH: 0}
    placement.delete(f"/allocations/{outsider}", expect=204)


def test_the_audit_checks_children(operator, ids):
    server_id = operator.admin.boot(host="host1", flavorRef=ids.flavors[2])["id"]
    with operator.connect() as database:
        until(lambda: not database.execute("SELECT id FROM servers WHERE due_at IS NOT NULL").fetchall())
    change = "UPDATE allocations SET used = {0}, claimed = {0} WHERE resource_class = 'CUSTOM_SLOT'".format
    for amount, kind in (1, "missing allocation"), (3, "leak"):
        with operator.tampered(change(amount), change(2)):
            assert operator.audit() == {(kind, "host1", server_id), ("miscounted usage", "host1", None)}
    with operator.cloud.hosts["host1"].switched("fail/destroy"):
        operator.admin.delete(server_id)
        assert operator.audit() == {("awaiting release", "host1", server_id)}
        assert f"2 {SLOT}" in operator.findings()[0]["detail"]


def test_a_guest_that_is_kept_after_a_restore_gets_its_slot_again(operator, placement, ids):
    with contextlib.closing(sqlite3.connect(":memory:")) as backup:
        with operator.connect() as database:
            database.backup(backup)
        server_id = operator.admin.boot(host="host2", flavorRef=ids.flavors[2])["id"]
        operator.cloud.stop()
        with operator.connect() as database:
            backup.backup(database)
    operator.cloud.start()
    until(lambda: operator.audit() == {("unknown guest", "host2", server_id)}, interval=0.2)
    operator.settle("keep", "host2", server_id)
    operator.wait_until_consistent()
    assert placement.held_by(server_id) == {ids.host2: TINY, ids.remote: {SLOT: 2}}
