"""Notifications are committed with what they tell of, so faults neither lose nor invent one."""

import contextlib
import json
import subprocess

import pytest

from conformance.nova.installed import nova_python
from tests.simulator.simulation import simulation
from tests.simulator.users import FLAVORS
from tests.simulator.world import Crash, FaultRates
from wharfinger.apidb.schema.records import VmState
from wharfinger.apidb.servers import commands, notifications
from wharfinger.common.errors import Unreachable
from wharfinger.common.model import Image
from wharfinger.conductor.notifications import sender

ON = "[notifications]\nenabled = true\n"
LIFE = [
    (commands.Stop, "power_off.start power_off.end"),
    (commands.Start, "power_on.start power_on.end"),
    (commands.AttachVolume, "volume_attach.start volume_attach.end"),
    (commands.DetachVolume, "volume_detach.start volume_detach.end"),
    (commands.AttachInterface, "interface_attach.start interface_attach.end"),
    (commands.Resize, "resize.start resize.end resize_finish.end"),
    (commands.CONFIRM, "resize_confirm.end"),
    (commands.LiveMigrate, "live_migration_pre.start live_migration_post.end"),
    (commands.Rebuild, "rebuild.start rebuild.end"),
    (commands.Rescue, "rescue.start rescue.end"),
    (commands.Unrescue, "unrescue.start unrescue.end"),
    (commands.Snapshot, "snapshot.start snapshot.end"),
    (commands.Backup, "snapshot.start snapshot.end"),
    (commands.Shelve, "shelve.start shelve.end shelve_offload.end"),
    (commands.Unshelve, "unshelve.start unshelve.end"),
    (commands.Delete, "delete.start delete.end"),
]
OPTIONS = {"resize": {"flavor": FLAVORS[1]}, "rebuild": {"image": Image(id="y")}}
READ_AS_NOVA = """
import json, sys
from nova import objects
objects.register_all()
from nova.notifications.objects import exception, flavor, instance, keypair

def check(primitive):
    name, data = primitive["nova_object.name"], primitive["nova_object.data"]
    (kind,) = {getattr(module, name) for module in (exception, flavor, instance, keypair) if hasattr(module, name)}
    assert (primitive["nova_object.version"], data.keys()) == (kind.VERSION, kind.fields.keys()), primitive
    for key, value in data.items():
        if "Object" not in type(kind.fields[key]).__name__ or value is None:
            kind.fields[key].coerce(None, key, value)
        else:
            for inner in value if isinstance(value, list) else [value]:
                check(inner)

for payload in json.load(sys.stdin):
    check(payload)
"""


@pytest.fixture
def layout():
    return {"hosts": 2, "cells": 1, "control_config": ON}


def waiting(cloud):
    return cloud.read(lambda db: notifications.next_batch(db, float("inf"), 0))


def live_a_life(sim):
    server_id = sim.boot(new_ports=1)
    for kind, _ in LIFE:
        if kind is commands.CONFIRM:
            assert sim.users.say(server_id, kind)
        else:
            assert sim.users.ask(server_id, kind, **OPTIONS.get(kind.kind, {}))
        sim.at_rest(server_id)


def test_a_servers_life_is_told_once_and_in_order_through_lost_messages_and_answers(sim, cloud):
    sim.world.fault_rates = FaultRates(loss=0.1, repeat=0.3, database=0.1)
    live_a_life(sim)
    expected = ["create.start", "create.end", *(event for _, events in LIFE for event in events.split())]
    assert [news.event.removeprefix("instance.") for news in waiting(cloud)] == expected
    facts = {news.event: news.payload["nova_object.data"] for news in waiting(cloud)}
    assert (facts["instance.create.end"]["state"], facts["instance.create.end"]["host"]) == ("active", "host1")
    assert facts["instance.resize_finish.end"]["flavor"]["nova_object.data"]["vcpus"] == 2
    assert facts["instance.delete.end"]["deleted_at"]


def test_a_failure_is_told_with_its_cause(sim, cloud):
    cloud.host("host1").switch("fail/spawn", True)
    sim.at_rest(sim.users.create(host="host1"))
    news = waiting(cloud)[-1]
    assert (news.event, news.priority) == ("instance.create.error", "ERROR")
    assert "fail each spawn" in news.payload["nova_object.data"]["fault"]["nova_object.data"]["exception_message"]


@pytest.mark.simulator
def test_none_is_written_by_default():
    with simulation(hosts=1, cells=1, replicas=1) as sim:
        sim.boot()
        assert waiting(sim.cloud) == []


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


def test_couriers_that_die_or_lose_their_broker_send_each_at_least_once_and_in_order(sim, cloud):
    live_a_life(sim)
    written, heard = [news.id for news in waiting(cloud)], []

    def send(news):
        if sim.world.random.random() < 0.15:
            raise Unreachable("The broker is away.")
        heard.append(news.id)

    while waiting(cloud):
        sim.world.fault_rates = FaultRates(database=0.3, crash=0.2)
        with contextlib.suppress(Unreachable, Crash):
            sender.send_waiting(cloud.api_database, send, lambda: sim.world.now)
        sim.world.fault_rates = FaultRates()
        sim.world.run(3)
    assert list(dict.fromkeys(heard)) == written
    assert len(heard) > len(written)


@pytest.mark.real
@pytest.mark.simulator
@pytest.mark.slow
def test_each_payload_has_the_fields_and_types_of_novas_own_classes():
    config = f"{ON}notify_on_state_change = vm_and_task_state"
    with simulation(hosts=2, cells=1, replicas=1, control_config=config) as sim:
        live_a_life(sim)
        sim.cloud.host("host1").switch("fail/spawn", True)
        sim.at_rest(sim.users.create(host="host1", volumes=["root brought"]))
        payloads = [news.payload for news in waiting(sim.cloud)]
    assert len({payload["nova_object.name"] for payload in payloads}) == 7
    subprocess.run([nova_python(), "-c", READ_AS_NOVA], input=json.dumps(payloads), text=True, check=True)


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
