"""Moves whose hosts fall silent at the worst moment."""

import pytest
from msgspec.structs import replace

from tests.simulator.users import FLAVORS
from wharfinger.apidb.hosts.sites import Reach
from wharfinger.apidb.records.operation import Result
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.schema.tables import servers
from wharfinger.apidb.servers import commands
from wharfinger.apidb.servers.refusals import CanBeReverted
from wharfinger.common.bus import interface as topics
from wharfinger.common.model import Image
from wharfinger.common.protocol.messages import Order, Outcome, Report
from wharfinger.drivers.base import Driver
from wharfinger.drivers.fake import FakeDriver
from wharfinger.placement.tables import allocations_of_all

SMALL, LARGE, WIDE = FLAVORS


@pytest.fixture
def layout():
    return {"hosts": 2, "cells": 1, "vcpus": 4}


def running_on(cloud, server_id):
    return [host.name for host in cloud.hosts for guest in host.guests_of(server_id) if guest["running"]]


def on_order(cloud, kind, action):
    """Do something just as the first order of that kind is cast."""

    def plan(message):
        if isinstance(message, Order) and message.action["kind"] == kind:
            cloud.world.loss_plan = lambda message: False
            action()
        return False

    cloud.world.loss_plan = plan


def deafen_conductor_to(cloud, *names):
    host_ids = {cloud.host(name).id for name in names}
    cloud.world.loss_plan = lambda message: isinstance(message, Report) and message.host_id in host_ids


def resized(sim, flavor=LARGE, **options):
    server_id = sim.boot(new_ports=1)
    assert sim.users.ask(server_id, commands.Resize, flavor=flavor, **options)
    assert sim.at_rest(server_id).vm_state is VmState.RESIZED
    return server_id


@pytest.mark.long
def test_the_source_is_not_restarted_while_the_destination_may_be_running(sim, cloud):
    server_id = sim.boot()
    on_order(cloud, "PowerOn", lambda: deafen_conductor_to(cloud, "host2"))
    sim.users.ask(server_id, commands.Migrate)
    cloud.until(lambda: running_on(cloud, server_id) == ["host2"])
    cloud.broker.cut.add("host2")
    server = sim.at_rest(server_id, 340)
    cloud.world.run(100)
    assert (server.host, server.vm_state, running_on(cloud, server_id)) == ("host1", VmState.STOPPED, ["host2"])
    cloud.world.loss_plan = lambda message: False
    cloud.broker.cut.clear()
    sim.await_settled(30)
    assert running_on(cloud, server_id) == ["host1"]


def test_forcing_the_destination_down_lets_the_source_restart(sim, cloud):
    server_id = sim.boot()
    on_order(cloud, "PowerOn", lambda: cloud.power_off(cloud.host("host2")))
    sim.users.ask(server_id, commands.Migrate)
    cloud.world.run(30)
    assert running_on(cloud, server_id) == []
    sim.users.set_service(cloud.host("host2"), forced_down=True)
    assert sim.at_rest(server_id, 3).vm_state is VmState.ACTIVE
    assert running_on(cloud, server_id) == ["host1"]


def test_a_revert_to_a_dead_source_fails_without_stopping_the_guest(sim, cloud):
    server_id = resized(sim, host="host2")
    cloud.power_off(cloud.host("host1"))
    boots = cloud.host("host2").guests()[server_id]["boots"]
    sim.users.say(server_id, commands.REVERT)
    assert sim.at_rest(server_id, 340).vm_state is VmState.RESIZED
    revert = cloud.operations()[-1]
    assert (revert.kind, revert.result, revert.fault.message) == (
        "revert",
        Result.FAILED,
        "The host cannot be reached.",
    )
    guest = cloud.host("host2").guests()[server_id]
    assert (guest["running"], guest["boots"]) == (True, boots)
    assert sim.users.say(server_id, commands.CONFIRM)
    assert sim.at_rest(server_id, 3).vm_state is VmState.ACTIVE


def test_a_server_can_be_reverted_off_a_destination_that_is_forced_down(sim, cloud):
    server_id = resized(sim, host="host2")
    cloud.power_off(cloud.host("host2"))
    sim.users.set_service(cloud.host("host2"), forced_down=True)
    sim.users.say(server_id, commands.REVERT)
    server = sim.at_rest(server_id, 6)
    assert (server.host, server.flavor, running_on(cloud, server_id)) == ("host1", SMALL, ["host1"])
    sim.await_settled(30)


def held_by(cloud, consumer_id):
    (held,) = cloud.read(allocations_of_all)[consumer_id].values()
    return held


def test_a_resize_in_place_is_charged_the_larger_of_each_class(sim, cloud):
    server_id = sim.boot(flavor=WIDE)
    sim.users.ask(server_id, commands.Resize, flavor=LARGE, host="host1")
    assert sim.at_rest(server_id).vm_state is VmState.RESIZED
    assert held_by(cloud, server_id) == LARGE.resources()
    assert held_by(cloud, cloud.migrations()[0].id) == {"MEMORY_MB": 512}
    sim.users.say(server_id, commands.REVERT)
    sim.await_settled(10)
    assert held_by(cloud, server_id) == WIDE.resources()


def test_a_driver_that_grows_a_copy_is_charged_both_disks_only_when_their_size_changes(sim, cloud, monkeypatch):
    nodes = FakeDriver.nodes
    monkeypatch.setattr(FakeDriver, "nodes", lambda self: [replace(nodes(self)[0], resizes_a_copy=True)])
    cloud.until(lambda: cloud.sites()["host1"].resizes_a_copy)
    cloud.world.after_step = lambda: None
    server_id = resized(sim, host="host1")
    assert held_by(cloud, cloud.migrations()[0].id) == {"DISK_GB": SMALL.root_gb}
    sim.users.say(server_id, commands.CONFIRM)
    sim.await_settled(10)
    sim.users.ask(server_id, commands.Resize, flavor=WIDE, host="host1")
    assert sim.at_rest(server_id).vm_state is VmState.RESIZED
    assert held_by(cloud, cloud.migrations()[1].id) == {"VCPU": 1}


@pytest.fixture
def without_storage_id(monkeypatch):
    nodes = FakeDriver.nodes
    monkeypatch.setattr(FakeDriver, "nodes", lambda driver: [replace(node, storage_id=None) for node in nodes(driver)])


def test_a_disk_that_is_copied_in_place_is_charged_twice(without_storage_id, sim, cloud):
    assert cloud.sites()["host1"].storage_id is None
    cloud.world.after_step = lambda: None
    server_id = resized(sim, host="host1")
    assert held_by(cloud, server_id) == LARGE.resources()
    assert held_by(cloud, cloud.migrations()[0].id) == {"DISK_GB": SMALL.root_gb}
    sim.users.say(server_id, commands.CONFIRM)
    sim.await_settled(10)


def test_a_live_migration_goes_forward_on_the_destinations_word_alone(sim, cloud, monkeypatch):
    send_live = FakeDriver.send_live

    def then_lose_power(*arguments, **options):
        send_live(*arguments, **options)
        cloud.power_off(cloud.host("host1"))

    monkeypatch.setattr(FakeDriver, "send_live", then_lose_power)
    server_id = sim.boot(new_ports=1)
    sim.users.ask(server_id, commands.LiveMigrate)
    server = sim.at_rest(server_id, 20)
    assert (server.host, server.vm_state) == ("host2", VmState.ACTIVE)
    sim.await_settled(30)


@pytest.mark.long
def test_a_live_migration_of_unknown_outcome_keeps_both_claims_and_says_so(sim, cloud):
    server_id = sim.boot()
    on_order(cloud, "SendLive", lambda: deafen_conductor_to(cloud, "host1", "host2"))
    sim.users.ask(server_id, commands.LiveMigrate)
    cloud.until(lambda: running_on(cloud, server_id) == ["host2"])
    cloud.broker.cut.add("cell1")
    cloud.until(lambda: cloud.server(server_id).vm_state is VmState.ERROR, 650)
    assert "not known yet" in cloud.server(server_id).fault.message
    assert [claim.releasing for claim in cloud.claims()] == [False, False]
    cloud.world.loss_plan = lambda message: False
    cloud.broker.cut.clear()
    sim.await_settled(40)
    server = cloud.server(server_id)
    assert (server.host, server.vm_state, server.fault) == ("host2", VmState.ACTIVE, None)


def test_a_start_that_waited_in_the_queue_of_an_evacuated_host_is_not_carried_out(sim, cloud):
    server_id, host, queued = sim.boot(), cloud.host("host1"), []
    cloud.world.loss_plan = lambda message: isinstance(message, Order) and not queued.append(message)
    sim.users.ask(server_id, commands.HardReboot)
    cloud.until(lambda: queued)
    cloud.world.loss_plan = lambda message: False
    cloud.power_off(host)
    cloud.until(lambda: cloud.reach("host1") is Reach.DOWN)
    sim.users.ask(server_id, commands.Evacuate)
    assert sim.at_rest(server_id).host == "host2"
    cloud.broker.cut.add("conductor1")
    host.switch("off", False)
    cloud.world.run(5)
    cloud.broker.cast("broker", "cell1", topics.host_topic(host.id), queued)
    cloud.world.run(5)
    assert running_on(cloud, server_id) == ["host2"]


def test_a_server_whose_evacuation_failed_recovers_when_its_host_returns(sim, cloud):
    server_id, host = sim.boot(new_ports=1), cloud.host("host1")
    cloud.host("host2").switch("fail/spawn", True)
    cloud.power_off(host)
    sim.users.set_service(host, forced_down=True)
    sim.users.ask(server_id, commands.Evacuate)
    server = sim.at_rest(server_id)
    assert (server.host, server.vm_state) == ("host1", VmState.ERROR)
    sim.users.set_service(host, forced_down=False)
    host.switch("off", False)
    sim.await_settled(30)
    assert (cloud.server(server_id).vm_state, running_on(cloud, server_id)) == (VmState.ACTIVE, ["host1"])


def test_a_server_is_unshelved_with_its_own_properties_whatever_its_shelved_image_has(sim, cloud):
    server_id, spawned = sim.boot(), []
    with_origin = Image(id="x", properties={"os_distro": "debian", "instance_uuid": "another server"})
    cloud.write(lambda db: db.execute(servers.update().values(image=with_origin)))
    sim.users.ask(server_id, commands.Shelve)
    assert sim.at_rest(server_id).vm_state is VmState.SHELVED_OFFLOADED
    for image in cloud.glance.images.values():
        image.properties["hw_disk_bus"] = "xen"
    cloud.world.loss_plan = lambda message: isinstance(message, Order) and spawned.append(message.action)
    sim.users.ask(server_id, commands.Unshelve)
    assert sim.at_rest(server_id).vm_state is VmState.ACTIVE
    (image,) = [action["spec"]["image"] for action in spawned if action["kind"] == "Spawn"]
    assert image["properties"] == {"instance_uuid": server_id, "os_distro": "debian"}


def test_a_shelved_server_is_not_offloaded_if_its_image_has_gone(sim, cloud):
    server_id = sim.boot()
    upload = cloud.glance.upload
    cloud.glance.upload = lambda image_id, *rest: (upload(image_id, *rest), cloud.glance.delete(image_id))
    sim.users.ask(server_id, commands.Shelve)
    assert sim.at_rest(server_id).vm_state is VmState.ACTIVE
    assert "is gone" in cloud.operations()[-1].fault.message
    sim.await_settled(10)


@pytest.mark.parametrize("layout", [{"hosts": 2, "cells": 1, "resize_confirm_window": 30}])
def test_a_resize_is_not_confirmed_once_its_destination_has_lost_the_guest(sim, cloud):
    server_id, destination = resized(sim, host="host2"), cloud.host("host2")
    cloud.power_off(destination, wipe=True)
    destination.switch("off", False)
    cloud.world.run(90)
    sim.users.say(server_id, commands.CONFIRM)
    assert sim.at_rest(server_id).vm_state is VmState.RESIZED
    assert "no longer on its host" in cloud.operations()[-1].fault.message
    written = dict(sim.users.written)
    sim.users.say(server_id, commands.REVERT)
    sim.users.written = written
    sim.await_settled(30)
    assert running_on(cloud, server_id) == ["host1"]


def test_an_evacuation_keeps_the_guest_that_a_live_migration_had_already_brought_over(sim, cloud):
    server_id = sim.boot(new_ports=1)
    on_order(cloud, "SendLive", lambda: deafen_conductor_to(cloud, "host1", "host2"))
    sim.users.ask(server_id, commands.LiveMigrate)
    cloud.until(lambda: running_on(cloud, server_id) == ["host2"])
    cloud.broker.cut.add("host2")
    cloud.power_off(cloud.host("host1"))
    cloud.until(lambda: cloud.reach("host1") is Reach.DOWN)
    assert sim.users.ask(server_id, commands.Evacuate)
    cloud.until(lambda: cloud.server(server_id).vm_state is VmState.ERROR, 340)
    cloud.world.loss_plan = lambda message: False
    cloud.broker.cut.clear()
    assert sim.at_rest(server_id, 30).host == "host2"
    sim.await_settled(30)
    assert cloud.host("host2").guests()[server_id]["boots"] == 1


def test_a_resized_server_is_not_evacuated_while_its_source_has_the_only_disks_in_reach(sim, cloud):
    server_id = resized(sim, host="host2")
    cloud.power_off(cloud.host("host2"))
    sim.users.set_service(cloud.host("host2"), forced_down=True)
    assert not sim.users.ask(server_id, commands.Evacuate)
    assert isinstance(sim.users.refusal, CanBeReverted)
    sim.users.set_service(cloud.host("host1"), forced_down=True)
    assert sim.users.ask(server_id, commands.Evacuate)


def test_an_evacuation_fences_both_guests_of_a_resize_in_place(sim, cloud):
    server_id = sim.boot()
    on_order(cloud, "PowerOn", lambda: cloud.power_off(cloud.host("host1")))
    sim.users.ask(server_id, commands.Resize, flavor=LARGE, host="host1")
    cloud.until(lambda: cloud.reach("host1") is Reach.DOWN)
    sim.users.ask(server_id, commands.Evacuate)
    assert sim.at_rest(server_id, 5).flavor == SMALL
    assert running_on(cloud, server_id) == ["host2"]


def test_no_guest_is_started_on_a_host_that_is_forced_down(sim, cloud):
    (stays, leaves), host = (sim.boot(), sim.boot()), cloud.host("host1")
    cloud.power_off(host)
    sim.users.set_service(host, forced_down=True)
    host.switch("off", False)
    cloud.world.run(30)
    assert running_on(cloud, stays) == running_on(cloud, leaves) == []
    sim.users.ask(leaves, commands.Evacuate)
    sim.at_rest(leaves)
    sim.users.set_service(host, forced_down=False)
    sim.await_settled(10)
    assert (running_on(cloud, stays), running_on(cloud, leaves)) == (["host1"], ["host2"])


def test_a_host_that_is_forced_down_but_alive_stops_its_guest_before_another_starts(sim, cloud):
    server_id = sim.boot()
    sim.users.set_service(cloud.host("host1"), forced_down=True)
    on_order(cloud, "Rebuild", lambda: seen.append(running_on(cloud, server_id)))
    seen = []
    sim.users.ask(server_id, commands.Evacuate)
    assert sim.at_rest(server_id).host == "host2"
    assert seen == [[]]


@pytest.mark.parametrize("layout", [{"hosts": 2, "cells": 1, "reclaim_instance_interval": 10**6}])
def test_an_evacuation_does_not_cancel_a_soft_delete(sim, cloud):
    running, queued = sim.boot(), sim.boot()
    cloud.power_off(cloud.host("host1"))
    assert sim.users.ask(running, commands.SoftDelete)
    cloud.until(lambda: [operation.kind for operation in cloud.operations()][-1] == commands.SoftDelete.kind)
    sim.users.set_service(cloud.host("host1"), forced_down=True)
    assert not sim.users.ask(running, commands.Evacuate)
    assert "soft-deleting" in str(sim.users.refusal)
    # A soft delete that has not begun waits for the evacuation.
    assert sim.users.ask(queued, commands.SoftDelete)
    assert sim.users.ask(queued, commands.Evacuate)
    for server_id, host in ((running, "host1"), (queued, "host2")):
        server = sim.at_rest(server_id)
        assert (server.vm_state, server.host, running_on(cloud, server_id)) == (VmState.SOFT_DELETED, host, [])


def test_a_port_that_its_owner_deleted_does_not_stop_a_move(sim, cloud):
    server_id = sim.boot(new_ports=2)
    deleted, kept = cloud.server(server_id).vifs
    del cloud.neutron.ports[deleted.port_id]
    sim.users.devices_in_doubt |= sim.users.devices_asked[server_id]
    sim.users.ask(server_id, commands.Migrate)
    assert [vif.port_id for vif in sim.at_rest(server_id).vifs] == [kept.port_id]
    sim.users.say(server_id, commands.CONFIRM)
    sim.await_settled(10)


def test_an_abort_cannot_be_taken_back(sim, cloud):
    server_id = sim.boot()
    cloud.world.loss_plan = lambda message: isinstance(message, Order) and message.action["kind"] != "Listen"
    sim.users.ask(server_id, commands.LiveMigrate)
    cloud.world.run(2)
    assert sim.users.say(server_id, commands.ABORT)
    assert not sim.users.say(server_id, commands.FORCE_COMPLETE)
    cloud.world.loss_plan = lambda message: False
    sim.await_settled(30)
    assert cloud.migrations()[0].status == "cancelled"


def test_an_abort_after_the_switch_says_that_it_came_too_late(sim, cloud):
    server_id = sim.boot()
    on_order(cloud, "Destroy", lambda: sim.users.say(server_id, commands.ABORT))
    sim.users.ask(server_id, commands.LiveMigrate)
    sim.await_settled(30)
    assert cloud.migrations()[0].status == "completed"
    assert "already switched" in cloud.operations()[-1].fault.message


def test_what_a_driver_cannot_do_is_refused_before_anything_changes(sim, cloud, monkeypatch):
    monkeypatch.setattr(FakeDriver, "rebuild", Driver.rebuild)
    cloud.until(lambda: "CUSTOM_CAN_REBUILD" not in cloud.sites()["host1"].abilities)
    server_id = sim.boot()
    assert not sim.users.ask(server_id, commands.Rebuild, image=Image(id="other"))
    assert "cannot rebuild" in str(sim.users.refusal)
    assert sim.users.ask(server_id, commands.Pause)


def test_a_report_from_before_a_wipe_does_not_hide_a_later_one(sim, cloud):
    server_id, host, late = sim.boot(), cloud.host("host1"), []
    cloud.world.loss_plan = lambda message: isinstance(message, Report) and not late.append(message)
    sim.users.ask(server_id, commands.Stop)
    cloud.until(lambda: late)
    cloud.power_off(host, wipe=True)
    sim.users.ask(server_id, commands.Delete)
    host.switch("off", False)
    cloud.until(lambda: late[-1].outcome is Outcome.GONE)
    assert late[0].serial == late[-1].serial
    cloud.world.loss_plan = lambda message: False
    cloud.broker.cast("broker", "cell1", topics.UPWARD, late[:1])
    cloud.until(lambda: not cloud.claims(), 30)
