"""Fences, with one fault at an exact point."""

import pytest

from tests.simulator.faults import hangs
from tests.simulator.host import is_live
from wharfinger.apidb.hosts import fences
from wharfinger.apidb.hosts.fences import FenceRefused, FenceStatus
from wharfinger.apidb.hosts.sites import Reach
from wharfinger.apidb.records.claim import FenceEvidence
from wharfinger.apidb.servers import commands
from wharfinger.conductor import metrics
from wharfinger.conductor.fencing import runner

CONFIG = "[fencing]\ntimeout = 30\ndevice_timeout = 5"


@pytest.fixture
def layout():
    return {"hosts": 2, "cells": 1, "shared": True, "control_config": CONFIG}


@pytest.fixture
def device(cloud):
    return cloud.fence_devices["host1"]


@pytest.fixture
def no_objection(cloud):
    """Automatic recovery would withdraw the automatic fences that a test requests."""
    cloud.processes["conductor1"].life.actor._fences.objection = lambda connection, fence: None


def ended(cloud, host="host1"):
    cloud.until(lambda: cloud.fence_devices.last(host).finished_at, 200)
    return cloud.fence_devices.last(host)


def fence(cloud, host="host1", **options):
    cloud.fence_devices.request(host, **options)
    return ended(cloud, host)


def cut_off(cloud, host="host1"):
    cloud.broker.cut.add(host)
    cloud.until(lambda: cloud.reach(host) is Reach.DOWN)


def reconnect(cloud, host="host1"):
    cloud.broker.cut.discard(host)
    cloud.until(lambda: cloud.sites()[host].up)


def power_on(cloud, host="host1"):
    before = cloud.sites()[host].boot_id
    cloud.host(host).switch("off", False)
    cloud.broker.cut.discard(host)
    cloud.until(lambda: cloud.sites()[host].boot_id != before)


def in_force(cloud):
    return cloud.read(lambda db: fences.load_in_force(db, cloud.world.database_now, 10))


def counted(cloud):
    samples = cloud.read(lambda db: metrics._fence_metric(db, cloud.world.database_now, 10)).samples
    return {sample.labels["state"]: sample.value for sample in samples if sample.value}


def runs_on(cloud, server_id):
    return [host.name for host in cloud.hosts if any(map(is_live, host.guests_of(server_id)))]


def test_a_fenced_host_is_evacuated_and_brought_back_and_no_guest_starts_twice(sim, cloud, device):
    moved, stays = sim.boot(), sim.boot()
    cut_off(cloud)
    assert fence(cloud).status is FenceStatus.CONFIRMED
    assert (len(device.power_offs), cloud.sites()["host1"].forced_down, runs_on(cloud, moved)) == (1, True, [])
    assert sim.users.ask(moved, commands.Evacuate)
    assert sim.at_rest(moved).host == "host2"
    assert [claim.fence.evidence for claim in cloud.claims() if claim.fence] == [FenceEvidence.POWERED_OFF]

    power_on(cloud)
    cloud.world.run(60)
    assert (runs_on(cloud, stays), list(in_force(cloud))) == ([], [device.host.id])
    sim.users.set_service(device.host, forced_down=False)
    sim.await_settled(60)
    assert (runs_on(cloud, stays), device.host.guests_of(moved), in_force(cloud)) == (["host1"], [], {})
    assert cloud.sites()["host1"].fence_id is None


def test_a_host_that_is_up_is_confirmed_only_once_its_heartbeats_have_stopped(cloud):
    cloud.fence_devices.request("host1")
    cloud.until(lambda: cloud.fence_devices.last("host1").status is FenceStatus.VERIFYING)
    assert cloud.reach("host1") is Reach.UP
    assert ended(cloud).status is FenceStatus.CONFIRMED
    assert not cloud.sites()["host1"].up


def test_a_host_that_is_off_already_is_sent_nothing(cloud, device):
    cloud.power_off(device.host)
    assert (fence(cloud).status, device.power_offs) == (FenceStatus.CONFIRMED, [])


def test_a_host_of_a_silent_cell_is_confirmed_on_the_devices_word(cloud):
    cloud.broker.cut.add("cell1-1")
    cloud.until(lambda: cloud.reach("host1") is Reach.UNKNOWN)
    assert fence(cloud).status is FenceStatus.CONFIRMED
    cloud.broker.cut.clear()
    cloud.world.run(70)
    assert in_force(cloud)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda device: device.host.switch("fail/fence", True), "The device is broken."),
        (lambda device: device.host.switch("hold/fence", True), "has not answered its earlier calls"),
        (lambda device: setattr(device, "answer_after", 6), "did not answer within 5 s"),
        (lambda device: setattr(device, "is_stuck", True), "within 30 s. A power-off was sent."),
        (lambda device: device.cloud.fence_devices.pop("host1"), "Host host1 has no fence device."),
    ],
    ids=["fails", "hangs", "late", "stuck", "none"],
)
def test_a_fence_fails_with_a_cause_and_forces_nothing_down(cloud, device, fault, cause):
    fault(device)
    failed = fence(cloud)
    assert failed.status is FenceStatus.FAILED
    assert cause in failed.cause
    assert (failed.sent_at is not None) == device.is_stuck == (len(device.power_offs) == 2)
    assert not cloud.sites()["host1"].forced_down


def test_a_device_that_hangs_keeps_few_threads_and_delays_no_other(cloud, device):
    device.host.switch("hold/fence", True)
    cloud.fence_devices.request("host1")
    assert fence(cloud, "host2").status is FenceStatus.CONFIRMED
    assert cloud.fence_devices.last("host1").status is FenceStatus.PENDING
    assert ended(cloud).calls == runner.CALLS_PER_DEVICE


def test_a_device_that_recovers_and_is_slow_is_sent_one_power_off(cloud, device):
    device.host.switch("fail/fence", True)
    device.off_after = 10
    cloud.fence_devices.request("host1")
    cloud.until(lambda: cloud.fence_devices.last("host1").cause)
    device.host.switch("fail/fence", False)
    done = ended(cloud)
    assert (done.status, done.cause, len(device.power_offs)) == (FenceStatus.CONFIRMED, "", 1)


@pytest.mark.parametrize("point", ["before a commit", "after a commit", "before a power-off", "after a power-off"])
def test_a_fence_is_resumed_after_each_crash(cloud, device, point):
    """The conductor dies at the first such point of one fence, at the second of the next, and so on."""

    def plan(reached):
        nonlocal count
        counts = reached == point and cloud.world.running.process.name == "conductor1"
        count += counts
        return counts and count == nth

    for nth in range(1, 5 if "commit" in point else 2):
        cut_off(cloud)
        count, deaths = 0, cloud.world.counts["deaths"]
        cloud.fence_devices.request("host1")
        cloud.world.crash_plan = plan
        assert ended(cloud).status is FenceStatus.CONFIRMED
        cloud.world.crash_plan = lambda point: False
        assert device.host.off
        # The host's daemon dies too.
        assert cloud.world.counts["deaths"] == deaths + 2, nth
        power_on(cloud)


def test_an_off_that_arrives_after_the_host_has_booted_again_does_not_count(cloud, device):
    cloud.power_off(device.host)
    cloud.until(lambda: cloud.reach("host1") is Reach.DOWN)
    device.answer_after = 4.5
    cloud.fence_devices.request("host1")
    cloud.until(lambda: cloud.fence_devices.last("host1").calls)
    cloud.world.run(0.1)
    power_on(cloud)
    cloud.broker.cut.add("host1")
    device.is_stuck = True
    assert (ended(cloud).status, ended(cloud).off_at) == (FenceStatus.FAILED, None)
    assert not cloud.sites()["host1"].forced_down


def test_a_host_cannot_keep_its_power_by_reporting_new_boots(sim, cloud, device):
    def restart():
        if not device.host.off:
            sim.users.set_service(device.host, boot_id=cloud.world.new_id())
            cloud.world.after(0.05, restart)

    device.answer_after = 1
    cloud.fence_devices.request("host1")
    restart()
    cloud.until(lambda: device.host.off, 15)


def test_a_host_that_awaits_its_upgrade_and_so_stays_up_is_confirmed_on_the_devices_word(sim, cloud, device):
    cut_off(cloud)
    sim.users.set_service(device.host, up=True, release="0.1.0")
    assert fence(cloud).status is FenceStatus.CONFIRMED
    assert cloud.sites()["host1"].up
    assert in_force(cloud)


def test_a_conductor_that_stalls_before_its_power_off_spares_the_repaired_host(cloud, device):
    cut_off(cloud)
    hangs.at_next(cloud.world, "before a power-off", ["conductor1"], 20)
    cloud.fence_devices.request("host1")

    def repair():
        cloud.power_off(device.host)
        cloud.world.after(1, lambda: (device.host.switch("off", False), cloud.broker.cut.clear()))

    cloud.world.after(5, repair)
    assert "has restarted" in ended(cloud).cause
    cloud.world.run(20)
    assert (cloud.world.counts["hangs"], device.power_offs, cloud.reach("host1")) == (1, [], Reach.UP)


@pytest.mark.parametrize("seconds", [15, 40])
def test_a_request_that_waited_out_our_outage_spares_the_repaired_host(cloud, device, seconds):
    hangs.between_steps(cloud.processes["conductor1"], seconds)
    cloud.fence_devices.request("host1")
    if seconds < 30:
        cloud.processes["host1"].kill("and is repaired", 1)
    assert ended(cloud).status is not FenceStatus.CONFIRMED
    assert not device.power_offs


@pytest.mark.usefixtures("no_objection")
def test_heartbeats_after_the_off_contradict_the_fence_until_a_manual_one_is_confirmed(cloud, device):
    device.wired_to = cloud.host("host2")
    assert fence(cloud).status is FenceStatus.CONTRADICTED
    assert not cloud.sites()["host1"].forced_down
    device.host.switch("fail/fence", True)
    assert fence(cloud).status is FenceStatus.FAILED
    assert counted(cloud) == {"contradicted": 1}
    with pytest.raises(FenceRefused, match="another machine's"):
        cloud.fence_devices.request("host1", automatic=True)
    device.host.switch("fail/fence", False)
    device.wired_to = device.host
    assert fence(cloud).status is FenceStatus.CONFIRMED
    assert fence(cloud, automatic=True).status is FenceStatus.CONFIRMED
    assert counted(cloud) == {"in_force": 1}


def test_a_confirmed_fence_is_taken_back_when_the_same_boot_is_heard_again(cloud, device):
    device.wired_to = cloud.host("host2")
    cut_off(cloud)
    assert fence(cloud).status is FenceStatus.CONFIRMED
    reconnect(cloud)
    assert not in_force(cloud)
    # One late heartbeat proves nothing.
    cloud.broker.cut.add("host1")
    cloud.world.run(60)
    assert in_force(cloud)
    reconnect(cloud)
    cloud.until(lambda: cloud.fence_devices.last("host1").status is FenceStatus.CONTRADICTED)
    assert cloud.reach("host1") is Reach.UP


@pytest.mark.parametrize("automatic", [True, False])
@pytest.mark.usefixtures("no_objection")
def test_only_an_automatic_fence_spares_a_host_that_is_heard_again(cloud, device, automatic):
    cut_off(cloud)
    device.host.switch("fail/fence", True)
    first = cloud.fence_devices.request("host1", automatic=True)
    assert cloud.fence_devices.request("host1", automatic=automatic).id == first.id
    reconnect(cloud)
    device.host.switch("fail/fence", False)
    assert ended(cloud).status is (FenceStatus.WITHDRAWN if automatic else FenceStatus.CONFIRMED)
    assert device.host.off is not automatic


@pytest.mark.usefixtures("no_objection")
def test_a_fence_can_be_withdrawn_only_before_its_power_off(cloud, device):
    def withdraw():
        return cloud.write(lambda db: fences.withdraw_fence(db, device.host.id, cloud.world.database_now, "Paused."))

    cut_off(cloud)
    device.answer_after, device.is_stuck = 2, True
    cloud.fence_devices.request("host1", automatic=True)
    cloud.until(lambda: cloud.fence_devices.last("host1").calls)
    assert withdraw()
    cloud.world.run(5)
    assert not device.power_offs
    cloud.fence_devices.request("host1", automatic=True)
    cloud.until(lambda: device.power_offs)
    assert not withdraw()
    reconnect(cloud)
    assert "The host is up again. A power-off was sent." in ended(cloud).cause
    assert len(device.power_offs) == 1
