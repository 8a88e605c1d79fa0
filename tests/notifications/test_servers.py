"""Notifications are committed with what they tell of, so faults neither lose nor invent one."""

import contextlib

import pytest

from tests.notifications.helpers import LIFE, ON, OPTIONS, data, live_a_life, stored
from tests.simulator.simulation import simulation
from tests.simulator.world import Crash, FaultRates
from wharfinger.apidb.records.operation import MigrationStatus
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers import commands
from wharfinger.common.actions import SendLive, unpack
from wharfinger.common.errors import Unreachable
from wharfinger.common.protocol.messages import Order
from wharfinger.conductor.engine import notify
from wharfinger.conductor.notifications import sender
from wharfinger.conductor.operations import WORKFLOWS


def waiting(cloud, *, versioned=True):
    return [item for item in stored(cloud.api_database.real, versioned=versioned) if "instance." in item.event]


def test_a_servers_life_is_told_once_and_in_order_through_lost_messages_and_answers(sim, cloud):
    sim.world.fault_rates = FaultRates(loss=0.1, repeat=0.3, database=0.1)
    live_a_life(sim)
    expected = ["create.start", "create.end", *(event for _, events in LIFE for event in events.split())]
    assert [news.event.removeprefix("instance.") for news in waiting(cloud)] == expected
    facts = {news.event: news.payload["nova_object.data"] for news in waiting(cloud)}
    assert (facts["instance.create.end"]["state"], facts["instance.create.end"]["host"]) == ("active", "host1")
    assert facts["instance.resize_finish.end"]["flavor"]["nova_object.data"]["vcpus"] == 2
    assert facts["instance.delete.end"]["deleted_at"]

    old = {item.event.removeprefix("compute.instance."): item for item in waiting(cloud, versioned=False)}
    assert {"volume.attach", "resize.confirm.end", "live_migration._post.end", "rebuild.scheduled"} < old.keys()
    assert [old[event].payload["vcpus"] for event in ("resize.prep.end", "finish_resize.end")] == [1, 2]
    assert (old["create.end"].publisher, old["create.end"].payload["state"]) == ("compute.host1", "active")


def test_a_failure_is_told_with_its_cause(sim, cloud):
    cloud.host("host1").switch("fail/spawn", True)
    sim.at_rest(sim.users.create(host="host1"))
    news = waiting(cloud)[-1]
    assert (news.event, news.priority) == ("instance.create.error", "ERROR")
    assert "fail each spawn" in news.payload["nova_object.data"]["fault"]["nova_object.data"]["exception_message"]
    others = [item for item in stored(cloud.api_database.real) if item.priority == "ERROR"][:4]
    events = ["compute.exception", "build_and_run_instance", "compute_task.build_instances.error"]
    assert [item.event for item in others] == [*events, "compute_task.build_instances"]
    wanted = data(others[2])["request_spec"]["nova_object.data"]
    assert wanted["requested_destination"]["nova_object.data"]["host"] == "host1"


def test_a_search_for_a_host_ends_only_if_it_finds_one(sim, cloud):
    server_id = sim.boot()
    sim.users.set_service(cloud.host("host2"), disabled=True)
    assert sim.users.ask(server_id, commands.Migrate)
    sim.at_rest(server_id)
    for versioned, publisher in ((True, "nova-scheduler:"), (False, "scheduler.")):
        found = [item for item in stored(cloud.api_database.real, versioned=versioned) if "scheduler" in item.event]
        assert [item.event.removeprefix("scheduler.select_destinations.") for item in found] == [
            "start",
            "end",
            "start",
        ]
        assert all(item.publisher.startswith(publisher) for item in found)


def test_a_failed_live_migration_is_rolled_back_on_both_hosts(sim, cloud):
    server_id = sim.boot()
    cloud.host("host1").switch("fail/live", True)
    assert sim.users.ask(server_id, commands.LiveMigrate)
    sim.at_rest(server_id)
    events = [item.event.removeprefix("instance.live_migration_") for item in waiting(cloud)[-4:]]
    assert events == ["rollback.start", "rollback_dest.start", "rollback_dest.end", "rollback.end"]


@pytest.mark.simulator
def test_none_is_written_by_default():
    with simulation(hosts=1, cells=1, replicas=1) as sim:
        sim.boot()
        assert stored(sim.cloud.api_database.real) == []


@pytest.mark.simulator
def test_changes_of_state_that_no_operation_made_are_told_too():
    with simulation(hosts=1, cells=1, replicas=1, control_config=f"{ON}notify_on_state_change = vm_state") as sim:
        server_id, host = sim.boot(), sim.cloud.host("host1")
        host.put_guest(server_id, host.guests()[server_id] | {"running": False})
        sim.cloud.until(lambda: sim.cloud.server(server_id).vm_state is VmState.STOPPED)
        sim.users.reset_state(server_id, VmState.ERROR)
        sim.world.run(1)
        updates = [news.payload["nova_object.data"] for news in waiting(sim.cloud) if news.event == "instance.update"]
        changes = [update["state_update"]["nova_object.data"] for update in updates]
        assert [change["state"] for change in changes] == ["building", "active", "stopped", "error"]
        assert [change["old_state"] for change in changes] == [None, "building", "active", "stopped"]
        sim.users.ask(server_id, commands.Delete)
        sim.at_rest(server_id)
        last = [(item.event, data(item)["state"]) for item in waiting(sim.cloud)[-3:]]
        assert last == [(f"instance.{event}", "deleted") for event in ("update", "shutdown.end", "delete.end")]


def test_couriers_that_die_or_lose_their_broker_send_each_at_least_once_and_in_order(sim, cloud):
    for _ in range(5):
        sim.boot()
    written, heard = [news.id for news in stored(cloud.api_database.real)], []

    def send(news):
        if sim.world.random.random() < 0.15:
            raise Unreachable("The broker is away.")
        heard.append(news.id)

    while stored(cloud.api_database.real):
        sim.world.fault_rates = FaultRates(database=0.3, crash=0.2)
        with contextlib.suppress(Unreachable, Crash):
            sender.send_waiting(cloud.api_database, send, lambda: sim.world.now)
        sim.world.fault_rates = FaultRates()
        sim.world.run(3)
    assert list(dict.fromkeys(heard)) == written
    assert len(heard) > len(written)


def test_the_end_of_an_operation_has_the_state_that_the_server_then_shows(sim, cloud):
    server_id = sim.boot()
    for kind, state in [
        (commands.Pause, "paused"),
        (commands.Unpause, "active"),
        (commands.Suspend, "suspended"),
        (commands.Resume, "active"),
        (commands.Rescue, "rescued"),
        (commands.Unrescue, "active"),
        (commands.Stop, "stopped"),
        (commands.Rebuild, "stopped"),
    ]:
        assert sim.users.ask(server_id, kind, **OPTIONS.get(kind.kind, {}))
        shown, news = sim.at_rest(server_id).vm_state, waiting(cloud)[-1]
        assert (news.event[-4:], news.payload["nova_object.data"]["state"], shown) == (".end", state, state), kind


@pytest.mark.parametrize(
    ("signal", "expected"),
    [
        (commands.ABORT, "abort.start abort.end"),
        (
            commands.FORCE_COMPLETE,
            "force_complete.start force_complete.end post.start post_dest.start post_dest.end post.end",
        ),
    ],
)
def test_a_signal_to_a_live_migration_is_told(sim, cloud, signal, expected):
    server_id = sim.boot()
    sim.world.loss_plan = lambda message: isinstance(message, Order) and isinstance(unpack(message.action), SendLive)
    sim.users.ask(server_id, commands.LiveMigrate)
    cloud.until(lambda: cloud.migrations()[-1].status is MigrationStatus.RUNNING)
    before = len(waiting(cloud))
    assert sim.users.say(server_id, signal)
    sim.world.run(1)
    sim.world.loss_plan = lambda message: False
    sim.at_rest(server_id)
    assert [item.event.removeprefix("instance.live_migration_") for item in waiting(cloud)[before:]] == expected.split()


def test_an_evacuation_is_told_as_a_rebuild_on_the_new_host(sim, cloud):
    server_id = sim.boot()
    cloud.power_off(cloud.host("host1"))
    sim.users.set_service(cloud.host("host1"), forced_down=True)
    assert sim.users.ask(server_id, commands.Evacuate)
    sim.at_rest(server_id)
    hosts = {item.event.removeprefix("instance."): data(item)["host"] for item in waiting(cloud)}
    assert [hosts[event] for event in ("evacuate", "exists", "rebuild.end")] == ["host1", "host1", "host2"]


def test_each_step_that_sends_an_event_exists():
    steps = {(notify.NOVA_NAMES.get(kind, kind), step) for kind in commands.BY_KIND for step in WORKFLOWS[kind].steps}
    assert notify.STEP_EVENTS.keys() <= steps
