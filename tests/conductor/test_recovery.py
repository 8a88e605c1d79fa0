"""When automatic recovery fences a host, and above all when it does not."""

import contextlib
import functools
import socket
import threading

import pytest

from tests.notifications.helpers import BOTH, data, stored
from tests.simulator.cloud import DOWN_TIME
from tests.simulator.simulation import simulation
from tests.simulator.users import FLAVORS
from wharfinger.apidb.hosts import enrolments, fences, inconsistencies, recovery_pause
from wharfinger.apidb.hosts.sites import Reach
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers import commands
from wharfinger.apidb.servers.requests import edit_server
from wharfinger.common import reachability
from wharfinger.common.model import Witness
from wharfinger.common.protocol.operator_calls import ShowRecovery
from wharfinger.drivers.fake import FakeDriver

LONG_ENOUGH = 5 * DOWN_TIME


class Scene:
    """A cloud with shared storage and automatic recovery, and a server on host1."""

    def __init__(self, sim):
        self.sim, self.cloud, self.world, self.users = sim, sim.cloud, sim.world, sim.users
        self.server_id = sim.boot()

    def cut(self, *names, on=True):
        for name in names:
            self.cloud.host(name).switch("cut", on)

    def shown(self, name="host1"):
        return self.cloud.processes["conductor1"].life.actor.answer(ShowRecovery(name)).hosts[0]

    def await_state(self, state, name="host1"):
        self.cloud.until(lambda: self.shown(name).state == state, 200)

    def fences(self):
        return self.cloud.read(lambda db: fences.load_latest(db, None, 100))

    def assert_spared(self, state, reason=""):
        self.world.run(LONG_ENOUGH)
        assert self.fences() == []
        assert self.shown().state == state
        assert reason in self.shown().reason

    def assert_recovered(self):
        self.await_state("fenced")
        server = self.cloud.server(self.server_id)
        assert (server.vm_state, server.host != "host1") == (VmState.ACTIVE, True)


@pytest.fixture
def start(starts_simulator):
    def start(options="", **layout):
        config = f"[recovery]\nauto_evacuate = true\n{options}"
        layout = {"hosts": 2, "cells": 1, "replicas": 1, "shared": True, "control_config": config} | layout
        return Scene(stack.enter_context(simulation(**layout)))

    with contextlib.ExitStack() as stack:
        yield start


@pytest.mark.long
def test_fifty_servers_run_again_within_the_stated_times(start):
    scene = start(hosts=3, replicas=2, vcpus=100)
    cloud = scene.cloud
    servers = [scene.server_id, *scene.users.create_several(49, host="host1")]
    scene.sim.at_rest(servers[-1])
    scene.world.run(5)
    cut_at = scene.world.now
    cloud.power_off(cloud.host("host1"))
    scene.assert_recovered()
    (fence,) = scene.fences()
    moves = [operation for operation in cloud.operations() if operation.kind == "evacuate"]
    assert [move.result for move in moves] == ["done"] * 50
    assert fence.finished_at <= min(move.started_at for move in moves)
    assert max(move.finished_at for move in moves) < min(fence.finished_at + 5, cut_at + 45)


def test_a_host_whose_daemon_has_died_is_not_fenced_until_its_machine_dies_too(start):
    scene = start()
    scene.cloud.processes["host1"].kill("for good", back_after=10_000)
    scene.assert_spared("alive", "Its machine answers")
    scene.cloud.host("host1").switch("off", True)
    scene.assert_recovered()


def test_a_clean_stop_protects_a_host_until_its_daemon_starts_again(start):
    scene = start()
    process = scene.cloud.processes["host1"]
    # The cell's first message about it is lost.
    scene.world.loss_plan = lambda message: True
    process.life.actor.announce_stop()
    process.kill("cleanly", back_after=LONG_ENOUGH + 5)
    scene.cloud.host("host1").switch("off", True)
    scene.world.run(2)
    scene.world.loss_plan = lambda message: False
    scene.assert_spared("exempt", "stopped cleanly")

    scene.cloud.host("host1").switch("off", False)
    scene.await_state("up")
    scene.cut("host1")
    scene.assert_recovered()


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"disabled": True}, "disabled"),
        ({"forced_down": True}, "forced down"),
        ({"release": "0.1.0"}, "upgrade"),
        ({"in_doubt": True}, "quarantined"),
        ({"witness": None}, "no way to show"),
    ],
)
def test_some_hosts_are_left_to_the_operator(start, values, reason):
    scene = start()
    scene.cut("host1")
    scene.await_state("waiting")
    scene.users.set_service(scene.cloud.host("host1"), **values)
    scene.assert_spared("exempt", reason)


def test_a_revoked_host_is_not_fenced(start):
    scene = start()
    scene.cloud.write(lambda db: enrolments.revoke(db, "host1"))
    scene.cut("host1")
    scene.assert_spared("exempt", "credentials")


def test_a_hypervisor_on_another_machine_is_fenced_only_on_its_daemons_word(start, monkeypatch):
    monkeypatch.setattr(FakeDriver, "witness", lambda driver: Witness.DAEMON)
    scene = start()
    scene.cut("host1")
    scene.assert_spared("unsure", "another machine")
    scene.cloud.host("host1").switch("off", True)
    scene.cut("host1", on=False)
    scene.assert_recovered()


@pytest.fixture
def answering(monkeypatch):
    """The addresses at which a kernel refuses the conductor's connections. Those to any other time out."""

    def connect(target, timeout):
        raise ConnectionRefusedError if target[0] in addresses else TimeoutError

    addresses = set()
    monkeypatch.setattr(FakeDriver, "witness", lambda driver: Witness.MACHINE)
    monkeypatch.setattr(socket, "create_connection", connect)
    return addresses


def give_addresses(scene):
    for number, host in enumerate(scene.cloud.hosts, 1):
        scene.users.set_service(host, address=f"192.0.2.{number}")


def test_a_conductor_that_can_reach_no_machine_fences_none(start, answering):
    scene = start()
    scene.cut("host1")
    scene.assert_spared("alive", "Set its my_ip")
    give_addresses(scene)
    scene.assert_spared("unsure", "cannot reach host2 either")
    assert "no TCP answer from 192.0.2.2" in scene.shown("host2").reason
    answering |= {"192.0.2.1", "192.0.2.2"}
    assert scene.shown("host2").reason == "It is up."
    scene.assert_spared("alive", "answers at 192.0.2.1")
    answering.remove("192.0.2.1")
    scene.assert_recovered()


@pytest.mark.parametrize("address", ["127.0.0.1", "fe80::1"])
def test_a_peer_whose_address_cannot_be_tried_does_not_show_that_the_network_works(start, answering, address):
    scene = start()
    give_addresses(scene)
    scene.users.set_service(scene.cloud.host("host2"), address=address)
    scene.cut("host1")
    scene.assert_spared("unsure", "cannot reach host2 either")
    assert "Recovery would not work" in scene.shown("host2").reason


def test_lost_packets_do_not_fence_a_machine_that_answered_within_the_delay(start, answering):
    scene = start()
    give_addresses(scene)
    answering |= {"192.0.2.1", "192.0.2.2"}
    scene.cut("host1")
    scene.await_state("alive")
    # The gaps come at changing times, and each is shorter than the delay.
    for seconds in (8, 9, 11, 12):
        answering.remove("192.0.2.1")
        scene.world.run(DOWN_TIME - 2)
        answering.add("192.0.2.1")
        scene.world.run(seconds)
    assert scene.fences() == []


def test_all_ports_of_a_machine_are_tried_at_once(monkeypatch):
    """One after another, four would take so long that the result is never fresh enough for a fence."""

    def connect(target, timeout):
        together.wait(10)
        raise TimeoutError

    together = threading.Barrier(4)
    monkeypatch.setattr(socket, "create_connection", connect)
    assert reachability.is_silent_machine("192.0.2.1", [22, 80, 443, 6084])


def test_a_machine_is_silent_only_if_its_kernel_neither_accepts_nor_refuses():
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0), backlog=0) as hung:
        closed.bind(("127.0.0.1", 0))
        refusing, listening = closed.getsockname()[1], hung.getsockname()[1]
        assert not reachability.is_silent_machine("127.0.0.1", [refusing])
        assert not reachability.is_silent_machine("127.0.0.1", [listening])
        # That connection has filled the backlog, so the kernel now drops packets, as a dead machine does.
        assert reachability.is_silent_machine("127.0.0.1", [listening], timeout=0.1)
        assert not reachability.is_silent_machine("127.0.0.1", [listening, refusing], timeout=0.1)


@pytest.mark.parametrize(("cells", "apart"), [(1, 0), (1, 8), (1, 15), (2, 6)])
def test_hosts_that_fall_silent_together_are_not_fenced(start, cells, apart):
    scene = start(hosts=4, cells=cells)
    scene.cut("host1")
    scene.world.run(apart)
    scene.cut("host2")
    scene.assert_spared("mass-silence", "2 of the 4 hosts")

    # The last host to return from a network fault is not taken for a dead one.
    scene.cut("host2", on=False)
    scene.world.run(DOWN_TIME / 2)
    scene.cut("host1", on=False)
    scene.assert_spared("up")


def test_a_jump_of_the_clock_does_not_separate_hosts_that_fell_silent_together(start):
    scene = start(hosts=3)
    scene.cut("host1")
    scene.world.run(5)
    scene.cut("host2")
    scene.await_state("waiting")
    scene.world.skews["databases"] = 3600
    scene.assert_spared("mass-silence")
    scene.users.set_service(scene.cloud.host("host2"), disabled=True)
    scene.assert_recovered()


def test_a_cell_that_reports_its_silent_hosts_late_does_not_hide_a_mass_silence(start):
    scene = start(hosts=4, cells=2)
    scene.cloud.broker.cut.add("cell2")
    scene.cut("host1")
    scene.cut("host2")
    scene.world.run(2 * DOWN_TIME)
    scene.cloud.broker.cut.remove("cell2")
    scene.assert_spared("mass-silence")


def test_a_cell_that_stays_silent_only_delays_the_recovery_of_another(start):
    scene = start(hosts=4, cells=2)
    scene.cloud.broker.cut.add("cell2")
    scene.cut("host1")
    scene.assert_recovered()


def test_a_host_that_died_long_ago_does_not_count(start):
    scene = start(hosts=3)
    scene.cut("host2")
    scene.world.run(LONG_ENOUGH)
    scene.cloud.processes["conductor1"].kill("to forget")
    scene.cut("host1")
    scene.world.run(5)
    scene.assert_recovered()


@pytest.mark.long
def test_racing_conductors_keep_to_the_rate_limit(start):
    scene = start("max_silent_percent = 100\nmax_fences = 1\nfence_period = 100", hosts=4, replicas=2)
    scene.sim.boot(host="host2")
    scene.cut("host1", "host2")
    scene.world.run(LONG_ENOUGH)
    assert sorted(scene.shown(name).state for name in ("host1", "host2")) == ["fenced", "rate-limited"]
    scene.cloud.until(lambda: len(scene.fences()) == 2, 200)
    second, first = scene.fences()
    assert second.request.now >= first.finished_at + 100


@contextlib.contextmanager
def outage(scene, kind):
    cloud = scene.cloud
    if kind in ("cell1", "conductor1"):
        cloud.broker.cut.add(kind)
    elif kind == "restore":
        scene.users.declare_restore()
    elif kind == "restart":
        cloud.processes["conductor1"].kill("for a while", back_after=LONG_ENOUGH)
    else:
        setattr(cloud.api_database, kind, True)
    yield
    cloud.broker.cut.clear()
    cloud.api_database.down = cloud.api_database.read_only = False
    cloud.write(inconsistencies.end_restore)


@pytest.mark.parametrize("kind", ["cell1", "conductor1", "restart", "down", "read_only", "restore"])
def test_after_our_own_outage_a_host_is_watched_for_the_whole_delay_again(start, kind):
    scene = start()
    scene.cut("host1")
    scene.await_state("waiting")
    scene.world.run(DOWN_TIME - 2)
    with outage(scene, kind):
        scene.world.run(LONG_ENOUGH)
    scene.world.run(DOWN_TIME - 2)
    assert scene.fences() == []
    scene.assert_recovered()


@pytest.mark.parametrize("change", ["returns", "machine answers", "paused", "disabled"])
def test_a_fence_that_has_sent_no_power_off_is_withdrawn(start, change):
    scene = start()
    cloud, host = scene.cloud, scene.cloud.host("host1")
    host.switch("fail/fence", True)
    scene.cut("host1")
    cloud.until(scene.fences)
    if change == "paused":
        cloud.write(lambda db: recovery_pause.pause(db, recovery_pause.Pause("id", None, None, scene.world.now)))
    elif change == "disabled":
        scene.users.set_service(host, disabled=True)
    else:
        if change == "machine answers":
            cloud.processes["host1"].kill("for good", back_after=10_000)
        scene.cut("host1", on=False)
    scene.world.run(DOWN_TIME)
    host.switch("fail/fence", False)
    scene.world.run(LONG_ENOUGH)
    assert ([fence.status for fence in scene.fences()], host.off) == (["withdrawn"], False)


def test_nothing_moves_while_fences_fail_and_they_are_tried_again(start):
    scene = start("[fencing]\ntimeout = 10")
    scene.cloud.host("host1").switch("fail/fence", True)
    scene.cut("host1")
    scene.cloud.until(lambda: len(scene.fences()) == 3)
    assert scene.cloud.migrations() == []
    scene.cloud.host("host1").switch("fail/fence", False)
    scene.assert_recovered()


def test_a_host_is_not_fenced_while_its_servers_fit_nowhere(start):
    scene = start()
    scene.users.set_service(scene.cloud.host("host2"), problem="It is full of dust.")
    scene.cut("host1")
    scene.assert_spared("no-room", "impaired")
    scene.users.set_service(scene.cloud.host("host2"), problem=None)
    scene.assert_recovered()


@pytest.mark.slow
def test_a_failed_evacuation_is_tried_again_at_growing_intervals(start):
    scene = start()
    scene.cloud.host("host2").switch("fail/spawn", True)
    scene.cut("host1")
    scene.await_state("stuck")
    scene.world.run(200)
    assert 5 < len(scene.cloud.migrations()) < 20
    scene.cloud.host("host2").switch("fail/spawn", False)
    scene.assert_recovered()


@pytest.mark.slow
def test_a_server_whose_destination_dies_too_is_recovered_again(start):
    scene = start(hosts=3)
    scene.users.set_service(scene.cloud.host("host3"), problem="It is full of dust.")
    scene.cut("host1")
    cut_when_it_may_run_the_server(scene, "host2")
    scene.users.set_service(scene.cloud.host("host3"), problem=None)
    scene.cloud.until(lambda: scene.cloud.server(scene.server_id).host == "host3", 100)
    assert scene.sim.at_rest(scene.server_id).vm_state is VmState.ACTIVE


def test_a_server_that_was_stopped_for_a_move_to_a_host_that_dies_runs_again(start):
    scene = start()
    assert scene.users.ask(scene.server_id, commands.Migrate)
    cut_when_it_may_run_the_server(scene, "host2")
    scene.await_state("fenced", "host2")
    assert scene.sim.at_rest(scene.server_id).vm_state is VmState.ACTIVE
    assert scene.cloud.host("host1").guests()[scene.server_id]["running"]


def test_a_guest_that_still_runs_on_its_source_is_no_reason_to_fence_its_destination(start):
    scene = start()
    scene.cloud.host("host1").switch("fail/live", True)
    assert scene.users.ask(scene.server_id, commands.LiveMigrate)
    cut_when_it_may_run_the_server(scene, "host2")
    scene.world.run(LONG_ENOUGH)
    assert (scene.fences(), scene.shown("host2").state) == ([], "nothing-to-move")


def cut_when_it_may_run_the_server(scene, name):
    host, check = scene.cloud.host(name), scene.world.after_step

    def after_step():
        check()
        if any(claim.host_id == host.id and claim.may_run for claim in scene.cloud.claims()):
            scene.cut(name)
            scene.world.after_step = check

    scene.world.after_step = after_step
    scene.cloud.until(lambda: scene.world.after_step is check)


@pytest.mark.slow
def test_a_server_that_waited_for_room_while_its_fenced_host_came_back_runs_again(start):
    scene = start()
    scene.users.set_service(scene.cloud.host("host2"), disabled=True)
    scene.cloud.fence_devices.request("host1")
    scene.await_state("stuck")
    scene.cloud.host("host1").switch("off", False)
    scene.world.run(2 * DOWN_TIME)
    scene.users.set_service(scene.cloud.host("host2"), disabled=False)
    scene.assert_recovered()


@pytest.mark.slow
def test_a_wrong_device_exempts_its_host_after_a_later_fence_has_failed_too(start):
    scene = start("[fencing]\ntimeout = 10", hosts=3)
    cloud, device = scene.cloud, scene.cloud.fence_devices["host1"]
    device.wired_to = cloud.host("host3")
    for status in ("contradicted", "failed"):
        cloud.fence_devices.request("host1")
        cloud.until(lambda: scene.fences()[0].finished_at)
        assert scene.fences()[0].status == status
        device.host.switch("fail/fence", True)
    scene.cut("host1")
    scene.await_state("exempt")
    assert "another machine's" in scene.shown().reason


def test_a_manual_fence_is_followed_by_the_evacuation(start):
    scene = start()
    scene.cloud.fence_devices.request("host1")
    scene.assert_recovered()


def test_operations_that_the_host_left_unfinished_do_not_keep_servers_there(start):
    scene = start(hosts=3)
    sim, users, cloud = scene.sim, scene.users, scene.cloud
    group_id = users.create_group("affinity")
    stopping, resizing, deleting = (sim.boot() for _ in range(3))
    members = [sim.boot(group_id=group_id) for _ in range(3)]
    scene.cut("host1")
    building = users.create(host="host1")
    assert users.ask(scene.server_id, commands.HardReboot)
    assert users.ask(stopping, commands.Stop)
    assert users.ask(resizing, commands.Resize, flavor=FLAVORS[1])
    assert users.ask(deleting, commands.Delete)
    scene.assert_recovered()
    states = {key: sim.at_rest(key).vm_state for key in (stopping, resizing, deleting, building, *members)}
    assert states == dict.fromkeys(states, VmState.ACTIVE) | {stopping: VmState.STOPPED, deleting: VmState.DELETED}
    assert len({cloud.server(key).host for key in members} - {"host1"}) == 1
    assert cloud.reach(cloud.server(building).host) is Reach.UP


def test_notifications_name_the_recovery_as_their_initiator(start):
    scene = start(BOTH)
    scene.cut("host1")
    scene.assert_recovered()
    sent = [item for item in stored(scene.cloud, versioned=True) if item.event == "instance.evacuate"]
    assert [data(item)["action_initiator_user"] for item in sent] == ["automatic-recovery"]


@pytest.mark.parametrize("shared", [True, False])
def test_a_resize_that_awaits_its_owner_keeps_its_newest_disks_or_else_its_old_ones(start, shared):
    scene = start(hosts=3, shared=shared)
    sim, cloud = scene.sim, scene.cloud
    resized = sim.boot(host="host2")
    assert scene.users.ask(resized, commands.Resize, flavor=FLAVORS[1], host="host1")
    assert sim.at_rest(resized).vm_state is VmState.RESIZED
    cloud.fence_devices.request("host1")
    scene.await_state("fenced")
    if not shared:
        assert cloud.server(resized).host == "host1"
        allow = functools.partial(edit_server, server_id=resized, now=scene.world.now, edit=allow_loss_of_disks)
        cloud.write(allow)
        cloud.until(lambda: cloud.server(resized).host == "host2")
    server = sim.at_rest(resized)
    assert (server.vm_state, server.flavor, server.host != "host1") == (VmState.ACTIVE, FLAVORS[shared], True)


def allow_loss_of_disks(server):
    server.metadata = {"wharfinger:discard_disks": "true"}


def test_a_rescued_server_arrives_stopped_and_one_in_error_runs_if_it_did(start):
    scene = start()
    rescued = scene.sim.boot()
    assert scene.users.ask(rescued, commands.Rescue)
    scene.sim.at_rest(rescued)
    assert scene.users.reset_state(scene.server_id, VmState.ERROR)
    scene.cut("host1")
    scene.assert_recovered()
    server = scene.cloud.server(rescued)
    assert (server.vm_state, server.host) == (VmState.STOPPED, "host2")
