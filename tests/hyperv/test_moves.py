"""Moves between stand-in hosts, where the contract leaves off: in the middle of them, and when they fail."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import until
from harness.drivers.hosts import listed, listing, successor
from harness.drivers.sandbox import FLAVOR, replace, vif
from tests.drivers.contract import LARGER, marked, no_urge
from wharfinger.common.abilities import Ability
from wharfinger.common.actions import Urge
from wharfinger.common.model import Offer, Power
from wharfinger.drivers.base import DriverError, HypervisorUnavailable

pytestmark = pytest.mark.real


@pytest.fixture
def other(sandbox):
    with sandbox.neighbour(shared=False) as other:
        yield other


def receive(sandbox, guest, offer, flavor=LARGER):
    new = successor(guest, shared=False)
    sandbox.driver.receive(new, sandbox.node_id, sandbox.spec(flavor=flavor), offer, copy_disks=True)
    return new


def test_a_resize_grows_each_disk_and_needs_neither_the_image_nor_the_source_afterwards(sandbox, other):
    old = sandbox.spawn(sandbox.spec(flavor=replace(FLAVOR, ephemeral_gb=1)))
    offer = sandbox.driver.send(old, 0)
    sandbox.machine.write(sandbox.vm(old), "ephemeral", disk=1)
    sandbox.images.data.clear()
    with pytest.raises(DriverError, match="smaller, or be dropped"):
        receive(other, old, offer)
    new = receive(other, old, offer, replace(LARGER, ephemeral_gb=3))
    shutil.rmtree(sandbox.machine.root)
    other.driver.power_on(new)
    root, ephemeral = other.machine.disks(vm := other.vm(new))
    assert (vm["ProcessorCount"], root["Size"], ephemeral["Size"]) == (2, 2 * 2**30, 3 * 2**30)
    assert ephemeral["Data"] == "ephemeral"


def test_a_resize_in_place_keeps_its_image_from_being_pruned(sandbox):
    old = marked(sandbox, b"in place")
    new = receive(sandbox, old, sandbox.driver.send(old, 0))
    sandbox.driver.destroy(old, shared_disks=True)
    assert sandbox.host.run("prune-images", "prune", seconds=-1) == {"removed": []}
    assert sandbox.read(new) == b"in place"


def test_disks_are_fetched_only_from_a_stopped_guest_on_a_peer_that_answers(sandbox, other):
    old = sandbox.spawn()
    offer = sandbox.driver.send(old, 0)
    for terms, complaint in [({"address": "stranger"}, "may log in to"), ({"address": "-o x"}, "not a Hyper-V host")]:
        with pytest.raises(DriverError, match=complaint):
            receive(other, old, Offer(offer.terms | terms))
    with sandbox.machine.switched("unreachable"), pytest.raises(DriverError, match="source host does not answer"):
        receive(other, old, offer)
    sandbox.driver.power_on(old)
    with pytest.raises(DriverError, match="runs on its source"):
        receive(other, old, offer)
    assert not other.machine.vms()


class Migration:
    def __init__(self, sandbox, other):
        self.sandbox, self.other, spec = sandbox, other, sandbox.spec(vifs=(vif(),))
        self.old = sandbox.spawn(spec)
        self.new = successor(self.old, shared=False)
        self.offer = other.driver.listen(self.new, other.node_id, spec, copy_disks=True)

    def send(self, urge=no_urge):
        self.sandbox.driver.send_live(self.old, self.offer, copy_disks=True, urge=urge)

    def assert_stayed(self):
        assert listed(self.sandbox) == [listing(self.old, Power.RUNNING)]
        assert Path(self.sandbox.vm(self.old)["Dvds"][0]["Path"]).exists()
        assert not self.other.machine.vms()

    def assert_arrived(self):
        self.other.driver.stop_listening(self.new)
        assert listed(self.other) == [listing(self.new, Power.RUNNING)]
        assert Path(self.other.vm(self.new)["Dvds"][0]["Path"]).is_relative_to(self.other.machine.root)
        assert not self.sandbox.machine.vms()
        assert list(self.sandbox.machine.root.glob("images/*.vhdx"))


@pytest.mark.parametrize("by", ["source", "destination"])
def test_either_end_can_end_a_live_migration_in_mid_copy(sandbox, other, by):
    migration, abort = Migration(sandbox, other), threading.Event()
    with ThreadPoolExecutor(1) as pool, sandbox.machine.switched("hold/Move-VM"):
        sent = pool.submit(migration.send, lambda: Urge.ABORT if abort.is_set() else Urge.NONE)
        until(other.machine.is_migrating)
        if by == "source":
            abort.set()
        else:
            other.driver.stop_listening(migration.new)
        with pytest.raises(DriverError):
            sent.result(120)
    migration.assert_stayed()


def test_a_new_daemon_sees_a_live_migration_to_its_end(sandbox, other):
    migration, watching = Migration(sandbox, other), threading.Semaphore(0)
    with ThreadPoolExecutor(1) as pool:
        with sandbox.machine.switched("hold/Move-VM"):
            sent = pool.submit(migration.send)
            until(other.machine.is_migrating)
            sandbox.restart_daemon()
            with pytest.raises(HypervisorUnavailable):
                sent.result(120)
            sent = pool.submit(migration.send, lambda: watching.release() or Urge.NONE)
            assert all(watching.acquire(timeout=120) for _ in range(2))
        sent.result(120)
    migration.assert_arrived()


def test_a_failure_to_watch_a_live_migration_is_not_taken_for_its_end(sandbox, other):
    migration = Migration(sandbox, other)
    with ThreadPoolExecutor(1) as pool, sandbox.machine.switched("hold/Move-VM"):
        sent = pool.submit(migration.send)
        until(other.machine.is_migrating)
        with sandbox.machine.switched("fail/Get-VM"), pytest.raises(HypervisorUnavailable):
            sent.result(120)
    migration.send()
    migration.assert_arrived()


def test_a_failure_before_the_switch_leaves_the_guest_and_one_after_it_is_a_success(sandbox, other):
    migration = Migration(sandbox, other)
    with sandbox.machine.switched("fail/Move-VM"), pytest.raises(DriverError, match="could not migrate"):
        migration.send()
    migration.assert_stayed()
    with sandbox.machine.switched("fail/after-Move-VM"):
        migration.send()
    migration.assert_arrived()


def test_live_migration_is_offered_only_where_it_is_set_up(sandbox, other):
    with other.machine.switched("no-migration"), pytest.raises(DriverError, match="not enabled"):
        Migration(sandbox, other)
    plain = sandbox.make_driver(hyperv={"live_migration": False})
    assert sandbox.driver.abilities() - plain.abilities() == {Ability.LIVE_MIGRATE}
