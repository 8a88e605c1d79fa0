"""What every driver promises. A new driver gets these tests by adding its bed to all_beds.py."""

import importlib.metadata
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from harness.drivers.beds import new_guest
from harness.drivers.hosts import listed, listing, successor
from tests.drivers.all_beds import BEDS
from tests.drivers.contract import seen
from wharfinger.common.model import Node, Power
from wharfinger.drivers.base import DriverError, Guest, HypervisorUnavailable


def test_every_driver_of_the_project_has_a_bed():
    own = importlib.metadata.distribution("wharfinger").entry_points.select(group="wharfinger.drivers").names
    # The list may also have the bed of a third party's driver.
    assert own
    assert own <= {bed.name for bed in BEDS}


def test_nodes_are_valid_and_unchanged_by_guests_and_restarts(bed):
    nodes = list(bed.driver.nodes())
    assert msgspec.json.decode(msgspec.json.encode(nodes), type=list[Node]) == nodes
    for node in nodes:
        assert node.inventory if node.whole else {"VCPU", "MEMORY_MB", "DISK_GB"} <= node.inventory.keys()
    bed.spawn()
    bed.restart_daemon()
    assert list(bed.driver.nodes()) == nodes


def test_every_call_can_be_repeated_also_by_a_new_daemon(bed):
    guest = new_guest()
    steps = [
        (lambda: bed.spawn(guest=guest), Power.RUNNING),
        (lambda: bed.driver.power_off(guest, 0), Power.STOPPED),
        (lambda: bed.driver.power_on(guest), Power.RUNNING),
        (lambda: bed.driver.reboot(guest, 0), Power.RUNNING),
        (lambda: bed.driver.destroy(guest, shared_disks=True), Power.ABSENT),
    ]
    for call, power in steps:
        for _ in range(2):
            call()
            assert bed.driver.power(guest) is power
            bed.restart_daemon()
            assert listed(bed) == ([] if power is Power.ABSENT else [listing(guest, power)])
            assert bool(bed.traces(guest)) == (power is not Power.ABSENT)


def test_a_reboot_starts_a_stopped_guest(bed):
    guest = bed.spawn()
    bed.driver.power_off(guest, 0)
    bed.driver.reboot(guest, 60)
    assert bed.driver.power(guest) is Power.RUNNING


def test_a_guest_that_ignores_the_button_loses_its_power_after_the_grace(bed):
    guest = bed.spawn()
    bed.driver.power_off(guest, 1)
    assert bed.driver.power(guest) is Power.STOPPED


def test_a_failed_spawn_is_listed_and_can_be_destroyed_or_finished(bed):
    doomed, finished = new_guest(), new_guest()
    with bed.failing_spawns():
        for guest in (doomed, finished):
            with pytest.raises(DriverError) as failure:
                bed.spawn(guest=guest)
            assert "/" not in str(failure.value)
    bed.restart_daemon()
    assert seen(bed, doomed) == listing(doomed, Power.STOPPED)
    bed.driver.destroy(doomed, shared_disks=True)
    assert not bed.traces(doomed)
    bed.spawn(guest=finished)
    assert listed(bed) == [listing(finished, Power.RUNNING)]


def assert_out_of_reach(bed, guest):
    assert bed.driver.power(guest) is Power.ABSENT
    for call in (
        lambda: bed.driver.power_on(guest),
        lambda: bed.driver.power_off(guest, 0),
        lambda: bed.driver.reboot(guest, 0),
        *[lambda: bed.driver.console_log(guest, 100)] * bed.has_console,
    ):
        with pytest.raises(DriverError, match="not on its host"):
            call()
    bed.driver.destroy(guest, shared_disks=True)


def test_calls_for_a_guest_that_never_was_make_nothing(bed):
    guest = new_guest()
    assert_out_of_reach(bed, guest)
    assert not bed.traces(guest)


def test_calls_for_another_claim_leave_the_servers_guest_alone(bed):
    guest = bed.spawn()
    traces = set(bed.traces(guest))
    other = successor(guest, shared=False)
    with pytest.raises(DriverError, match="another guest"):
        bed.spawn(guest=other)
    assert_out_of_reach(bed, other)
    assert listed(bed) == [listing(guest, Power.RUNNING)]
    assert set(bed.traces(guest)) == traces


def test_a_guest_that_no_order_made_is_reported_and_never_touched(bed):
    guest = new_guest()
    with bed.foreign_guest(guest.server_id):
        with pytest.raises(DriverError, match="another guest"):
            bed.spawn(guest=guest)
        assert_out_of_reach(bed, guest)
        assert listed(bed) == [Guest(server_id=guest.server_id, claim_id=None, power=Power.RUNNING)]


def test_guests_are_made_and_removed_at_once_while_the_host_is_watched(bed):
    def live_and_die():
        guest = bed.spawn()
        assert seen(bed, guest) == listing(guest, Power.RUNNING)
        bed.driver.destroy(guest, shared_disks=False)
        assert seen(bed, guest) is None

    with ThreadPoolExecutor(4) as pool:
        lives = [pool.submit(live_and_die) for _ in range(4)]
        while not all(life.done() for life in lives):
            assert not [guest for guest in bed.driver.guests() if guest.lost_power or not guest.claim_id]
    for life in lives:
        life.result()


def test_while_the_hypervisor_is_away_nothing_is_claimed_to_be_known_or_done(bed):
    guest, unborn = bed.spawn(), new_guest()
    with bed.hypervisor_away():
        for call in (
            bed.driver.nodes,
            bed.driver.guests,
            lambda: bed.driver.power(guest),
            lambda: bed.driver.power_off(guest, 0),
            lambda: bed.driver.destroy(guest, shared_disks=True),
            lambda: bed.spawn(guest=unborn),
        ):
            with pytest.raises(HypervisorUnavailable):
                call()
        bed.make_driver().close()
    assert [each.claim_id for each in bed.driver.guests()] == [guest.claim_id]


def test_guests_that_ran_when_the_host_went_down_have_lost_power_until_the_next_power_call(bed):
    if not hasattr(bed, "cut_power"):
        pytest.skip("Its guests do not go down with their host.")
    resumed, left_off, was_off = bed.spawn(), bed.spawn(), bed.spawn()
    bed.driver.power_off(was_off, 0)
    bed.cut_power()
    for guest in (resumed, left_off, was_off):
        assert seen(bed, guest) == listing(guest, Power.STOPPED, lost_power=guest is not was_off)
    bed.driver.power_on(resumed)
    bed.driver.power_off(left_off, 60)
    assert seen(bed, resumed) == listing(resumed, Power.RUNNING)
    assert seen(bed, left_off) == listing(left_off, Power.STOPPED)


def test_the_console_gives_its_end_and_outlasts_a_stop(bed):
    if not bed.has_console:
        with pytest.raises(DriverError):
            bed.driver.console_log(bed.spawn(), 100)
        return
    guest = bed.spawn(bed.bootable_spec())
    bed.wait_for_boot(guest)
    bed.driver.power_off(guest, 0)
    whole, end = bed.wait_for_boot(guest), bed.driver.console_log(guest, 20)
    assert 0 < len(end) <= 20
    assert whole.endswith(end)
