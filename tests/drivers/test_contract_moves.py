"""What a driver promises of moves: the calls come in the conductor's order, and the last copy is always safe."""

import pytest

from harness.drivers.hosts import listed, listing, successor
from tests.drivers.contract import LARGER, marked, need, no_urge, repeated
from wharfinger.common.abilities import Ability
from wharfinger.common.actions import Urge
from wharfinger.common.model import Power
from wharfinger.drivers.base import DriverError


def assert_only_copy(sandbox, guest, mark, *other_sandboxes):
    """It starts, has its data, and is the last of its server."""
    sandbox.driver.power_on(guest)
    assert listed(sandbox) == [listing(guest, Power.RUNNING)]
    sandbox.driver.power_off(guest, 0)
    assert sandbox.read(guest) == mark
    sandbox.driver.destroy(guest, shared_disks=True)
    for each in (sandbox, *other_sandboxes):
        assert (listed(each), each.traces(guest)) == ([], [])


@pytest.mark.parametrize("verdict", ["confirm", "revert"])
@pytest.mark.parametrize("where", ["apart", "shared", "in place"])
def test_a_resize_carries_the_data_and_either_end_can_be_kept(hosts, sandbox, where, verdict):
    need(sandbox, Ability.MIGRATE)
    other, copies = hosts.other(where)
    old = marked(sandbox, b"resized")
    new = successor(old, shared=not copies)
    sandbox.driver.power_on(old)
    offer = repeated(sandbox, lambda: sandbox.driver.send(old, 0))
    sandbox.restart_daemon()
    spec = sandbox.spec(flavor=LARGER)
    repeated(other, lambda: other.driver.receive(new, other.node_id, spec, offer, copy_disks=copies))
    assert (sandbox.driver.power(old), other.driver.power(new)) == (Power.STOPPED, Power.STOPPED)
    other.driver.power_on(new)
    assert listing(old, Power.STOPPED) in listed(sandbox)
    assert listing(new, Power.RUNNING) in listed(other)
    if verdict == "confirm":
        repeated(sandbox, lambda: sandbox.driver.destroy(old, shared_disks=copies))
        assert_only_copy(other, new, b"resized", sandbox)
    else:
        repeated(other, lambda: other.driver.destroy(new, shared_disks=copies))
        assert_only_copy(sandbox, old, b"resized", other)


def listening(hosts, where):
    sandbox = hosts.first
    need(sandbox, Ability.LIVE_MIGRATE)
    other, copies = hosts.other(where)
    old = marked(sandbox, b"live")
    new = successor(old, shared=not copies)
    sandbox.driver.power_on(old)
    offer = repeated(other, lambda: other.driver.listen(new, other.node_id, sandbox.spec(), copy_disks=copies))
    assert other.driver.power(new) is Power.ABSENT
    return other, old, new, offer, copies


@pytest.mark.parametrize("where", ["apart", "shared"])
def test_a_live_migration_leaves_one_guest_running_and_says_so_again(hosts, sandbox, where):
    other, old, new, offer, copies = listening(hosts, where)
    repeated(sandbox, lambda: sandbox.driver.send_live(old, offer, copy_disks=copies, urge=no_urge))
    assert not sandbox.driver.power(old).live
    repeated(other, lambda: other.driver.stop_listening(new))
    sandbox.driver.destroy(old, shared_disks=copies)
    assert listed(other) == [listing(new, Power.RUNNING)]
    other.driver.power_off(new, 0)
    assert_only_copy(other, new, b"live", sandbox)


@pytest.mark.parametrize("where", ["apart", "shared"])
def test_a_guest_stays_if_the_move_is_aborted_or_its_destination_has_stopped_listening(hosts, sandbox, where):
    other, old, new, offer, copies = listening(hosts, where)
    with pytest.raises(DriverError):
        sandbox.driver.send_live(old, offer, copy_disks=copies, urge=lambda: Urge.ABORT)
    other.driver.stop_listening(new)
    with pytest.raises(DriverError):
        sandbox.driver.send_live(old, offer, copy_disks=copies, urge=no_urge)
    assert (sandbox.driver.power(old), other.driver.power(new)) == (Power.RUNNING, Power.ABSENT)
    other.driver.destroy(new, shared_disks=copies)
    assert_only_copy(sandbox, old, b"live", other)


def test_an_evacuation_keeps_shared_disks_through_a_failed_try_and_the_sources_late_clean_up(hosts, sandbox):
    need(sandbox, Ability.EVACUATE)
    other, _ = hosts.other("shared")
    old = marked(sandbox, b"evacuated")
    given_up, new = successor(old, shared=True), successor(old, shared=True)
    other.driver.rebuild(given_up, other.node_id, sandbox.spec(), keep_disks=True, start=False)
    other.driver.destroy(given_up, shared_disks=False)
    repeated(other, lambda: other.driver.rebuild(new, other.node_id, sandbox.spec(), keep_disks=True, start=True))
    sandbox.driver.destroy(old, shared_disks=False)
    assert_only_copy(other, new, b"evacuated", sandbox)
