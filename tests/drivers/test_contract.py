"""What every driver promises. A new driver gets these tests by adding its sandbox to all_sandboxes.py."""

import importlib.metadata
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from harness.drivers.hosts import listed, listing, successor
from harness.drivers.sandbox import new_guest
from tests.drivers.all_sandboxes import SANDBOXES
from tests.drivers.contract import seen
from wharfinger.common.model import Node, Power
from wharfinger.drivers.base import DriverError, Guest, HypervisorUnavailable


def test_every_driver_of_the_project_has_a_sandbox():
    own = importlib.metadata.distribution("wharfinger").entry_points.select(group="wharfinger.drivers").names
    # The list may also have the sandbox of a third party's driver.
    assert own
    assert own <= {sandbox.name for sandbox in SANDBOXES}


def test_nodes_are_valid_and_unchanged_by_guests_and_restarts(sandbox):
    nodes = list(sandbox.driver.nodes())
    assert msgspec.json.decode(msgspec.json.encode(nodes), type=list[Node]) == nodes
    for node in nodes:
        assert node.inventory if node.whole else {"VCPU", "MEMORY_MB", "DISK_GB"} <= node.inventory.keys()
    sandbox.spawn()
    sandbox.restart_daemon()
    assert list(sandbox.driver.nodes()) == nodes


def test_every_call_can_be_repeated_also_by_a_new_daemon(sandbox):
    guest = new_guest()
    steps = [
        (lambda: sandbox.spawn(guest=guest), Power.RUNNING),
        (lambda: sandbox.driver.power_off(guest, 0), Power.STOPPED),
        (lambda: sandbox.driver.power_on(guest), Power.RUNNING),
        (lambda: sandbox.driver.reboot(guest, 0), Power.RUNNING),
        (lambda: sandbox.driver.destroy(guest, shared_disks=True), Power.ABSENT),
    ]
    for call, power in steps:
        for _ in range(2):
            call()
            assert sandbox.driver.power(guest) is power
            sandbox.restart_daemon()
            assert listed(sandbox) == ([] if power is Power.ABSENT else [listing(guest, power)])
            assert bool(sandbox.traces(guest)) == (power is not Power.ABSENT)


def test_a_reboot_starts_a_stopped_guest(sandbox):
    guest = sandbox.spawn()
    sandbox.driver.power_off(guest, 0)
    sandbox.driver.reboot(guest, 60)
    assert sandbox.driver.power(guest) is Power.RUNNING


def test_a_guest_that_ignores_the_button_loses_its_power_after_the_grace(sandbox):
    guest = sandbox.spawn()
    sandbox.driver.power_off(guest, 1)
    assert sandbox.driver.power(guest) is Power.STOPPED


def test_a_failed_spawn_is_listed_and_can_be_destroyed_or_finished(sandbox):
    doomed, finished = new_guest(), new_guest()
    with sandbox.failing_spawns():
        for guest in (doomed, finished):
            with pytest.raises(DriverError) as failure:
                sandbox.spawn(guest=guest)
            assert "/" not in str(failure.value)
    sandbox.restart_daemon()
    assert seen(sandbox, doomed) == listing(doomed, Power.STOPPED)
    sandbox.driver.destroy(doomed, shared_disks=True)
    assert not sandbox.traces(doomed)
    sandbox.spawn(guest=finished)
    assert listed(sandbox) == [listing(finished, Power.RUNNING)]


def assert_out_of_reach(sandbox, guest):
    assert sandbox.driver.power(guest) is Power.ABSENT
    for call in (
        lambda: sandbox.driver.power_on(guest),
        lambda: sandbox.driver.power_off(guest, 0),
        lambda: sandbox.driver.reboot(guest, 0),
        *[lambda: sandbox.driver.console_log(guest, 100)] * sandbox.has_console,
    ):
        with pytest.raises(DriverError, match="not on its host"):
            call()
    sandbox.driver.destroy(guest, shared_disks=True)


def test_calls_for_a_guest_that_never_was_make_nothing(sandbox):
    guest = new_guest()
    assert_out_of_reach(sandbox, guest)
    assert not sandbox.traces(guest)


def test_calls_for_another_claim_leave_the_servers_guest_alone(sandbox):
    guest = sandbox.spawn()
    traces = set(sandbox.traces(guest))
    other = successor(guest, shared=False)
    with pytest.raises(DriverError, match="another guest"):
        sandbox.spawn(guest=other)
    assert_out_of_reach(sandbox, other)
    assert listed(sandbox) == [listing(guest, Power.RUNNING)]
    assert set(sandbox.traces(guest)) == traces


def test_a_guest_that_no_order_made_is_reported_and_never_touched(sandbox):
    guest = new_guest()
    with sandbox.foreign_guest(guest.server_id):
        with pytest.raises(DriverError, match="another guest"):
            sandbox.spawn(guest=guest)
        assert_out_of_reach(sandbox, guest)
        assert listed(sandbox) == [Guest(server_id=guest.server_id, claim_id=None, power=Power.RUNNING)]


def test_guests_are_made_and_removed_at_once_while_the_host_is_watched(sandbox):
    def live_and_die():
        guest = sandbox.spawn()
        assert seen(sandbox, guest) == listing(guest, Power.RUNNING)
        sandbox.driver.destroy(guest, shared_disks=False)
        assert seen(sandbox, guest) is None

    with ThreadPoolExecutor(4) as pool:
        lives = [pool.submit(live_and_die) for _ in range(4)]
        while not all(life.done() for life in lives):
            assert not [guest for guest in sandbox.driver.guests() if guest.lost_power or not guest.claim_id]
    for life in lives:
        life.result()


def test_while_the_hypervisor_is_away_nothing_is_claimed_to_be_known_or_done(sandbox):
    guest, unborn = sandbox.spawn(), new_guest()
    with sandbox.hypervisor_away():
        for call in (
            sandbox.driver.nodes,
            sandbox.driver.guests,
            lambda: sandbox.driver.power(guest),
            lambda: sandbox.driver.power_off(guest, 0),
            lambda: sandbox.driver.destroy(guest, shared_disks=True),
            lambda: sandbox.spawn(guest=unborn),
        ):
            with pytest.raises(HypervisorUnavailable):
                call()
        sandbox.make_driver().close()
    assert [each.claim_id for each in sandbox.driver.guests()] == [guest.claim_id]


def test_guests_that_ran_when_the_host_went_down_have_lost_power_until_the_next_power_call(sandbox):
    if not hasattr(sandbox, "cut_power"):
        pytest.skip("Its guests do not go down with their host.")
    resumed, left_off, was_off = sandbox.spawn(), sandbox.spawn(), sandbox.spawn()
    sandbox.driver.power_off(was_off, 0)
    sandbox.cut_power()
    for guest in (resumed, left_off, was_off):
        assert seen(sandbox, guest) == listing(guest, Power.STOPPED, lost_power=guest is not was_off)
    sandbox.driver.power_on(resumed)
    sandbox.driver.power_off(left_off, 60)
    assert seen(sandbox, resumed) == listing(resumed, Power.RUNNING)
    assert seen(sandbox, left_off) == listing(left_off, Power.STOPPED)


def test_the_console_gives_its_end_and_outlasts_a_stop(sandbox):
    if not sandbox.has_console:
        with pytest.raises(DriverError):
            sandbox.driver.console_log(sandbox.spawn(), 100)
        return
    guest = sandbox.spawn(sandbox.bootable_spec())
    sandbox.wait_for_boot(guest)
    sandbox.driver.power_off(guest, 0)
    whole, end = sandbox.wait_for_boot(guest), sandbox.driver.console_log(guest, 20)
    assert 0 < len(end) <= 20
    assert whole.endswith(end)
