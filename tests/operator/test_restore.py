"""Settling a restored database: through the routes on a real restore, and its harder cases in the simulator."""

import contextlib
import sqlite3

import pytest
import sqlalchemy as sa
from msgspec.structs import replace

from harness import until
from tests.conductor.test_restore import forgotten, in_doubt
from tests.operator.client import Operator
from tests.simulator.simulation import simulation
from tests.simulator.users import FLAVORS
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.schema.tables import attachments
from wharfinger.apidb.servers import commands
from wharfinger.common.bus import interface
from wharfinger.common.model import Image, LocalDisk
from wharfinger.common.protocol.operator_calls import Audit, FindingKind, ResolveGuest

pytestmark = pytest.mark.simulator


@pytest.mark.process
def test_a_restore_is_settled_guest_by_guest(start_cloud):
    operator = Operator(cloud := start_cloud("--hosts", 2))
    admin, demo = cloud.admin, cloud.demo
    stopped, moved = (admin.boot(host="host1")["id"] for _ in range(2))
    with contextlib.closing(sqlite3.connect(":memory:")) as backup:
        with operator.connect() as database:
            database.backup(backup)
        port = demo.network.post("/v2.0/ports", {"port": {"network_id": demo.network_id}}, expect=201).json()["port"]
        networks = [{"uuid": demo.network_id}, {"port": port["id"]}]
        kept = demo.boot(name="precious", flavorRef="2", metadata={"a": "b"}, networks=networks, adminPass="hunter22")
        kept_host = admin.server(kept["id"])["OS-EXT-SRV-ATTR:host"]
        unwanted = admin.boot(host="host2")["id"]
        admin.act(stopped, "os-stop")
        admin.act(moved, "os-migrateLive", {"host": "host2", "block_migration": "auto"})
        admin.wait_for(stopped, "SHUTOFF")
        cloud.assert_consistent()
        cloud.stop()
        assert not any(b"hunter22" in path.read_bytes() for path in cloud.dir.rglob("journal.sqlite*"))
        with operator.connect() as database:
            backup.backup(database)
    cloud.start()
    operator.post("/restore/end", 409)
    cloud.openstack("wharfinger", "restore", "begin")
    expected = {
        ("restore not ended", None, None),
        ("unknown guest", kept_host, kept["id"]),
        ("unknown guest", "host2", unwanted),
        ("uncovered guest", "host2", moved),
        ("missing guest", "host1", moved),
        ("order from the future", "host1", stopped),
    }

    def found():
        assert operator.audit() == expected
        return True

    until(found, interval=0.2)
    table = cloud.openstack("wharfinger", "audit", check=False)
    assert table.returncode == 1
    assert "The books do not balance: unknown guest (2), uncovered guest (1)," in table.stdout

    assert "own guest" in operator.settle("remove", "host1", stopped, 409)
    assert "has no guest" in operator.settle("keep", "host2", stopped, 404)
    assert "could not be found" in operator.settle("keep", "host9", stopped, 404)
    operator.settle("keep", "host1", stopped)
    operator.settle("keep", "host2", moved)
    assert "Kept" in cloud.openstack("wharfinger", "guest", "keep", kept_host, kept["id"], "--user", demo.id)
    partly = cloud.openstack("wharfinger", "guest", "remove", "host2", moved, unwanted, check=False)
    assert (partly.returncode, partly.stdout.split(":")[0], partly.stderr.split(":")[0]) == (1, unwanted, moved)

    cloud.openstack("wharfinger", "restore", "end")
    operator.wait_until_consistent()
    cloud.assert_consistent()
    admin.wait_for(stopped, "SHUTOFF")
    assert admin.wait_for(moved, "ACTIVE")["OS-EXT-SRV-ATTR:host"] == "host2"
    again = demo.wait_for(kept["id"], "ACTIVE")
    for field in ("name", "flavor", "image", "metadata", "tenant_id", "user_id"):
        assert again[field] == kept[field]
    assert sorted(map(str, again["addresses"]["private"])) == sorted(map(str, kept["addresses"]["private"]))
    assert {service["status"] for service in admin.compute.read("/os-services")["services"]} == {"enabled"}
    demo.delete(kept["id"])
    cloud.assert_consistent()
    assert [left["id"] for left in demo.network.read("/v2.0/ports")["ports"]] == [port["id"]]
    assert "Traceback" not in cloud.logs()


on_either_storage = pytest.mark.parametrize("shared", [False, True], ids=["local", "shared"])


@pytest.fixture
def shared():
    return False


@pytest.fixture
def sim(shared):
    with simulation(replicas=1, hosts=2, cells=1, shared=shared) as simulated:
        yield simulated


def call(sim, query):
    return sim.cloud.broker.pick("top", interface.CONDUCTOR)[2](query)


def audit(sim):
    return {(found.trouble, found.host) for found in call(sim, Audit()).findings}


def say(sim, host, server_id, *, keep, **more):
    word = ResolveGuest(
        host=host, server_id=server_id, keep=keep, request_id="req", user_id="x", project_id="x", **more
    )
    return call(sim, word)


def assert_lives_on(sim, server_id, host, state=VmState.ACTIVE):
    """With all that it wrote, and nothing else is left anywhere."""
    sim.await_settled(60)
    server = sim.cloud.server(server_id)
    assert (server.host, server.vm_state, audit(sim), in_doubt(sim.cloud)) == (host, state, set(), [])
    assert sim.users.written[server_id]
    return server


def migrate(sim, server_id):
    assert sim.users.ask(server_id, commands.Migrate)
    assert sim.at_rest(server_id).host == "host2"


@on_either_storage
def test_the_other_guest_of_a_server_is_destroyed_only_with_replace(sim):
    server_id = sim.boot()
    with forgotten(sim.cloud):
        migrate(sim, server_id)
    sim.cloud.until(lambda: in_doubt(sim.cloud) == ["host1", "host2"], 40)
    assert audit(sim) == {(FindingKind.AHEAD, "host1"), (FindingKind.UNCOVERED_GUEST, "host2")}
    refusal = say(sim, "host2", server_id, keep=True)
    assert (refusal.status, "another guest on host1" in refusal.message) == (409, True)
    assert say(sim, "host2", server_id, keep=True, replace=True).status == 200
    assert_lives_on(sim, server_id, "host2")


@on_either_storage
def test_removing_the_far_end_of_a_forgotten_move_spares_the_disks_of_the_near_one(sim):
    server_id = sim.boot()
    with forgotten(sim.cloud):
        migrate(sim, server_id)
    sim.cloud.until(lambda: in_doubt(sim.cloud) == ["host1", "host2"], 40)
    assert say(sim, "host2", server_id, keep=False).status == 200
    assert say(sim, "host1", server_id, keep=True).status == 200
    assert_lives_on(sim, server_id, "host1", VmState.STOPPED)


@on_either_storage
def test_of_two_unknown_guests_on_the_same_disks_one_must_be_kept_first(sim):
    with forgotten(sim.cloud):
        server_id = sim.boot()
        migrate(sim, server_id)
    sim.cloud.until(lambda: in_doubt(sim.cloud) == ["host1", "host2"], 40)
    if sim.cloud.hosts[0].shared_storage:
        assert "uses the same disks" in say(sim, "host1", server_id, keep=False).message
    assert say(sim, "host2", server_id, keep=True).status == 200
    assert say(sim, "host1", server_id, keep=False).status == 200
    assert_lives_on(sim, server_id, "host2")


def test_a_forgotten_resize_and_rebuild_are_taken_from_the_host(sim):
    server_id = sim.boot()
    with forgotten(sim.cloud):
        sim.users.ask(server_id, commands.Resize, flavor=FLAVORS[1])
        host = sim.at_rest(server_id).host
        sim.users.say(server_id, commands.CONFIRM)
        sim.at_rest(server_id)
    assert say(sim, host, server_id, keep=True).status == 200
    assert assert_lives_on(sim, server_id, host).flavor == FLAVORS[1]
    with forgotten(sim.cloud):
        sim.users.ask(server_id, commands.Rebuild, image=Image(id="y"))
        sim.at_rest(server_id)
        sim.write_to_disk(server_id)
    assert say(sim, host, server_id, keep=True).status == 200
    assert assert_lives_on(sim, server_id, host).image_id == "y"


def test_a_build_that_the_backup_caught_midway_gives_way_to_the_guest_that_it_made(sim):
    server_id = sim.users.create(new_ports=1)
    with forgotten(sim.cloud):
        host = sim.at_rest(server_id).host
        sim.write_to_disk(server_id)
    assert say(sim, host, server_id, keep=True).status == 200
    assert len(assert_lives_on(sim, server_id, host).vifs) == len(sim.cloud.neutron.ports) == 1


def exports(sim):
    return {key: link.host for key, link in sim.cloud.cinder.attachments.items()}


@pytest.mark.parametrize("forgets", ["the server", "a move", "an attach", "a detach"])
def test_a_kept_guest_goes_on_with_the_very_exports_that_it_is_using(sim, forgets):
    def boot():
        return sim.boot(new_ports=1, volumes=["brought root", "brought"])

    kind = {"a move": commands.LiveMigrate, "an attach": commands.AttachVolume, "a detach": commands.DetachVolume}.get(
        forgets
    )
    server_id = boot() if kind else None
    with forgotten(sim.cloud):
        server_id = server_id or boot()
        assert not kind or sim.users.ask(server_id, kind)
        sim.cloud.world.run(5)
        sim.await_settled(60)
        before, in_use = sim.cloud.server(server_id), exports(sim)
    assert say(sim, before.host, server_id, keep=True).status == 200
    # The records are new, and so are their IDs.
    sim.users.devices_in_doubt |= sim.users.devices_asked[server_id]
    sim.users.devices_in_doubt |= set(sim.cloud.read(lambda db: db.scalars(sa.select(attachments.c.id)).all()))
    sim.await_settled(60)
    after = sim.cloud.server(server_id)
    assert (exports(sim), audit(sim), after.vifs) == (in_use, set(), before.vifs)
    assert [volume.id for volume in after.volumes] == [volume.id for volume in before.volumes]
    assert [claim.totals for claim in sim.cloud.claims()] == [{"VCPU": 1, "MEMORY_MB": 512}]


def restore_to_its_spawn(sim, server_id, *forgotten_kinds):
    while not any(claim.order.epoch for claim in sim.cloud.claims()):
        sim.cloud.world.run(0.001)
    with forgotten(sim.cloud):
        sim.at_rest(server_id)
        for kind in forgotten_kinds:
            assert sim.users.ask(server_id, kind)
            sim.at_rest(server_id)


@pytest.mark.parametrize("unshelves", [False, True])
def test_a_guest_that_a_restored_operation_is_still_making_waits_for_the_operator_however_long(sim, unshelves):
    server_id = sim.users.create(volumes=["made"], host="host1")
    if unshelves:
        sim.at_rest(server_id)
        sim.users.ask(server_id, commands.Shelve)
        sim.at_rest(server_id)
        sim.users.ask(server_id, commands.Unshelve, host="host1")
    restore_to_its_spawn(sim, server_id, commands.Stop, commands.Start)
    in_use = exports(sim)
    sim.cloud.world.run(sim.cloud.outage_timeout + 30)
    assert say(sim, "host1", server_id, keep=True).status == 200
    assert sim.at_rest(server_id).vm_state is VmState.ACTIVE
    assert (exports(sim), list(sim.cloud.host("host1").guests())) == (in_use, [server_id])


def test_a_volume_outlives_a_deleted_server_that_only_seems_never_to_have_run(sim):
    server_id = sim.users.create(volumes=["made"], host="host1")
    restore_to_its_spawn(sim, server_id, commands.Stop, commands.Start)
    sim.cloud.until(lambda: in_doubt(sim.cloud), 40)
    sim.users.ask(server_id, commands.Delete)
    sim.at_rest(server_id)
    sim.users.settle_doubts(sim.cloud.host("host1"))
    sim.cloud.until(lambda: not exports(sim), 90)
    sim.cloud.world.run(30)
    assert len(sim.cloud.cinder.sizes) == 1


def test_a_detach_deletes_no_volume_of_a_guest_that_was_kept_after_its_build_had_failed(sim):
    server_id = sim.users.create(volumes=["made"], host="host1")
    restore_to_its_spawn(sim, server_id, commands.LiveMigrate)
    sim.users.declare_restore()
    in_use = exports(sim)
    sim.cloud.broker.cut |= {"host1", "host2", "cell1"}
    assert sim.at_rest(server_id, 400).vm_state is VmState.ERROR
    assert exports(sim) == in_use
    sim.cloud.broker.cut -= {"host2", "cell1"}
    sim.cloud.until(lambda: in_doubt(sim.cloud) == ["host2"], 60)
    assert say(sim, "host2", server_id, keep=True).status == 200
    sim.cloud.broker.cut.clear()
    sim.cloud.world.run(60)
    assert sim.users.ask(server_id, commands.DetachVolume)
    sim.cloud.until(lambda: not exports(sim), 60)
    sim.cloud.world.run(30)
    assert len(sim.cloud.cinder.sizes) == 1


def test_a_removed_guest_hands_its_volumes_back_and_deletes_none(sim):
    with forgotten(sim.cloud):
        server_id = sim.boot(new_ports=1, volumes=["brought root"])
    assert say(sim, "host1", server_id, keep=False).status == 200
    sim.cloud.until(lambda: not (sim.cloud.claims() or exports(sim) or sim.cloud.neutron.ports), 40)
    assert (len(sim.cloud.cinder.sizes), sim.cloud.host("host1").guests()) == (1, {})


def test_a_forgotten_delete_is_accepted_by_removing_the_guest_that_has_gone(sim):
    server_id = sim.boot()
    with forgotten(sim.cloud):
        sim.users.ask(server_id, commands.Delete)
        sim.at_rest(server_id)
    sim.cloud.until(lambda: in_doubt(sim.cloud) == ["host1"], 40)
    assert say(sim, "host1", server_id, keep=True).status == 404
    assert say(sim, "host1", server_id, keep=False).status == 200
    sim.cloud.until(lambda: sim.cloud.claims() == [], 40)
    assert (sim.cloud.server(server_id).vm_state, audit(sim), in_doubt(sim.cloud)) == (VmState.ERROR, set(), [])


def test_a_kept_guest_keeps_its_mapped_disks(sim):
    mapped = (LocalDisk(name="ephemeral", size_mb=1024, tag="etcd"),)
    with forgotten(sim.cloud):
        server_id = sim.boot(flavor=replace(FLAVORS[0], ephemeral_gb=2), local_disks=mapped)
    assert say(sim, "host1", server_id, keep=True).status == 200
    assert sim.cloud.server(server_id).guest_spec().local_disks == mapped


def test_a_guest_is_adopted_once_and_a_healthy_one_not_at_all(sim):
    with forgotten(sim.cloud):
        server_id = sim.boot()
    assert say(sim, "host1", server_id, keep=True).status == 200
    for keep in (True, False):
        assert "nothing to resolve" in say(sim, "host1", server_id, keep=keep).message
    assert_lives_on(sim, server_id, "host1")


@pytest.mark.parametrize(
    ("word", "emptied"),
    [(commands.CONFIRM, ["host1"]), (commands.REVERT, ["host2"]), (None, ["host1", "host2"])],
    ids=["confirm", "revert", "delete"],
)
def test_a_forgotten_verdict_is_found_and_settled_before_the_owner_meets_it(sim, word, emptied):
    server_id = sim.boot()
    mark = sim.users.written[server_id]
    migrate(sim, server_id)
    with forgotten(sim.cloud):
        assert sim.users.say(server_id, word) if word else sim.users.ask(server_id, commands.Delete)
        sim.at_rest(server_id)
    assert sorted(host for trouble, host in audit(sim) if trouble is FindingKind.MISSING_GUEST) == emptied
    for _ in range(3):
        sim.cloud.world.run(20)
        for host in in_doubt(sim.cloud):
            assert say(sim, host, server_id, keep=host not in emptied).status == 200
    assert (audit(sim), in_doubt(sim.cloud)) == (set(), [])
    if word is None:
        assert (sim.cloud.server(server_id).vm_state, sim.cloud.claims()) == (VmState.ERROR, [])
    else:
        sim.users.written[server_id] = mark
        assert_lives_on(sim, server_id, "host2" if word is commands.CONFIRM else "host1")
