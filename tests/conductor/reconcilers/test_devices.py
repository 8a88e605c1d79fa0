"""Ports and volumes, with neighbours and hosts that fail at the worst moment."""

import pytest

from tests.conductor.operations.test_moves import on_order
from wharfinger.apidb.records.operation import Result
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers import commands
from wharfinger.common.errors import Unreachable


@pytest.fixture
def layout():
    return {"hosts": 2, "cells": 1, "outage_timeout": 60}


def links(cloud):
    return sorted((link.host or "", link.status) for link in cloud.cinder.attachments.values())


def only_volume(cloud):
    (volume_id,) = cloud.cinder.sizes
    return volume_id


def guest(cloud, server_id):
    return cloud.host(cloud.server(server_id).host).guests_of(server_id)[0]


def do(sim, server_id, kind, **options):
    """The operation as it ended."""
    assert sim.users.ask(server_id, kind, **options)
    sim.at_rest(server_id, 400)
    return sim.cloud.operations()[-1]


def watch_that_it_is_never_free(sim):
    def check():
        sim.invariants.check()
        assert sim.cloud.cinder.status(only_volume(sim.cloud)) != "available"

    sim.world.after_step = check


def test_a_boot_from_a_volume_that_fails_on_one_host_ends_with_one_attachment_and_never_frees_it(sim, cloud):
    def fail_first_host():
        (claim,) = cloud.claims()
        next(host for host in cloud.hosts if host.id == claim.host_id).switch("fail/spawn", True)

    on_order(cloud, "Spawn", fail_first_host)
    server_id = sim.users.create(volumes=["root brought"])
    watch_that_it_is_never_free(sim)
    server = sim.at_rest(server_id)
    sim.await_settled(30)
    assert not (cloud.host(server.host).path / "fail/spawn").exists()
    assert links(cloud) == [(server.host, "attached")]
    assert "DISK_GB" not in cloud.claims()[0].totals


@pytest.mark.parametrize("delay", [0, 0.05, 0.1, 0.15])
def test_a_server_deleted_while_it_is_scheduled_gives_its_volume_back(sim, cloud, delay):
    server_id = sim.users.create(volumes=["root brought"])
    sim.world.run(delay)
    sim.users.ask(server_id, commands.Delete)
    sim.await_settled(30)
    assert cloud.cinder.status(only_volume(cloud)) == "available"


def test_a_failed_build_deletes_the_volumes_that_were_made_for_it_and_no_other(sim, cloud):
    for host in cloud.hosts:
        host.switch("fail/spawn", True)
    server_id = sim.users.create(volumes=["root made", "brought doomed"])
    assert sim.at_rest(server_id).vm_state is VmState.ERROR
    sim.await_settled(30)
    assert (cloud.cinder.tags[only_volume(cloud)], links(cloud)) == (None, [])


def test_a_delete_takes_just_the_volumes_that_were_to_go_with_the_server(sim, cloud):
    server_id = sim.boot(volumes=["root made", "brought doomed", "made doomed"])
    root = cloud.server(server_id).volumes[0].id
    sim.users.ask(server_id, commands.Delete)
    sim.await_settled(30)
    assert (only_volume(cloud), links(cloud)) == (root, [])


def test_a_volume_that_was_made_as_the_api_died_is_found_and_used(sim, cloud):
    sim.world.crash_plan = lambda point: point == "after a call to a neighbour" and not cloud.cinder.attachments
    server_id = sim.users.create(volumes=["root made doomed"])
    sim.world.crash_plan = lambda point: False
    assert [volume.id for volume in sim.at_rest(server_id).volumes] == [only_volume(cloud)]
    sim.await_settled(60)


@pytest.mark.parametrize("obstacle", ["fail/listen", "export", "binding"])
def test_a_live_migration_whose_destination_cannot_be_prepared_leaves_nothing_there(sim, cloud, obstacle):
    server_id = sim.boot(new_ports=1, volumes=["root brought"])
    before = dict(cloud.cinder.attachments)
    refusing = {"export": cloud.cinder.unreachable, "binding": cloud.neutron.unbindable}
    refusing[obstacle].add("host2") if obstacle in refusing else cloud.host("host2").switch(obstacle, True)
    assert do(sim, server_id, commands.LiveMigrate).result is Result.FAILED
    sim.await_settled(30)
    assert cloud.cinder.attachments == before
    assert cloud.server(server_id).vm_state is VmState.ACTIVE


def test_a_live_migration_has_both_hosts_bound_and_exported_to_before_the_copy(sim, cloud):
    server_id, seen = sim.boot(new_ports=1, volumes=["root brought"]), []
    (port_id,) = cloud.neutron.ports

    def look():
        port = cloud.neutron.ports[port_id]
        seen.extend([port.host, set(cloud.neutron.standby[port_id]), port.profile, links(cloud)])

    on_order(cloud, "SendLive", look)
    assert do(sim, server_id, commands.LiveMigrate).result is Result.DONE
    assert seen == ["host1", {"host2"}, {"migrating_to": "host2"}, [("host1", "attached"), ("host2", "attached")]]
    sim.await_settled(30)
    assert links(cloud) == [("host2", "attached")]


def test_a_guest_that_has_switched_goes_only_forward_while_the_neighbours_are_away(sim, cloud):
    server_id = sim.boot(new_ports=1, volumes=["root brought"])
    on_order(cloud, "SendLive", lambda: setattr(sim.world.fault_rates, "neighbour", 1))
    assert do(sim, server_id, commands.LiveMigrate).result is Result.DONE
    assert (cloud.server(server_id).vm_state, cloud.server(server_id).host) == (VmState.ACTIVE, "host2")
    sim.world.fault_rates.neighbour = 0
    sim.await_settled(90)


def test_a_shelved_server_keeps_its_volume_reserved_and_needs_no_image(sim, cloud):
    server_id = sim.boot(volumes=["root brought"])
    watch_that_it_is_never_free(sim)
    do(sim, server_id, commands.Shelve)
    sim.await_settled(30)
    assert (cloud.server(server_id).vm_state, links(cloud)) == (VmState.SHELVED_OFFLOADED, [("", "reserved")])
    assert not cloud.glance.images
    do(sim, server_id, commands.Unshelve, host="host2")
    sim.await_settled(30)
    assert links(cloud) == [("host2", "attached")]


@pytest.mark.long
def test_a_silent_host_keeps_a_deleted_servers_volume_until_it_is_forced_down(sim, cloud):
    server_id = sim.boot(volumes=["brought"])
    cloud.broker.cut.add("host1")
    sim.world.run(20)
    do(sim, server_id, commands.Delete)
    sim.world.run(600)
    assert links(cloud) == [("host1", "attached")]
    cloud.power_off(cloud.host("host1"))
    sim.users.set_service(cloud.host("host1"), forced_down=True)
    cloud.until(lambda: not links(cloud), 5)


def test_an_export_whose_answer_was_lost_is_not_left_behind(sim, cloud, monkeypatch):
    server_id, link = sim.boot(), cloud.cinder.create_attachment

    def lose_answer(volume_id, server_id, connector=None):
        made = link(volume_id, server_id, connector)
        if connector:
            monkeypatch.undo()
            raise Unreachable("The answer was lost.")
        return made

    monkeypatch.setattr(cloud.cinder, "create_attachment", lose_answer)
    assert do(sim, server_id, commands.AttachVolume).result is Result.DONE
    sim.await_settled(60)
    assert cloud.cinder.create_attachment == link
    assert links(cloud) == [("host1", "attached")]


def test_changes_that_are_asked_for_at_once_queue_and_other_requests_are_refused_meanwhile(sim, cloud):
    server_id = sim.boot(new_ports=1)
    asked = [commands.AttachVolume, commands.DetachInterface, commands.AttachVolume, commands.AttachInterface]
    assert all(sim.users.ask(server_id, kind) for kind in asked)
    assert not sim.users.ask(server_id, commands.Stop)
    sim.await_settled(30)
    assert sorted((item.kind, item.result) for item in cloud.operations()[1:]) == sorted(
        (kind.kind, Result.DONE) for kind in asked
    )
    assert (len(guest(cloud, server_id)["volumes"]), len(guest(cloud, server_id)["ports"])) == (2, 1)


def test_a_volume_that_the_host_cannot_attach_is_freed_only_once_the_host_has_let_go(sim, cloud):
    server_id = sim.boot()
    cloud.host("host1").switch("fail/plug", True)
    assert do(sim, server_id, commands.AttachVolume).result is Result.FAILED
    sim.world.run(60)
    assert links(cloud) == [("host1", "attaching")]
    cloud.host("host1").switch("fail/plug", False)
    sim.await_settled(30)
    assert links(cloud) == []


def test_a_volume_that_the_guest_will_not_give_up_stays_attached(sim, cloud):
    server_id = sim.boot(volumes=["brought"])
    cloud.host("host1").switch("fail/plug", True)
    assert do(sim, server_id, commands.DetachVolume).result is Result.FAILED
    sim.await_settled(30)
    assert (len(cloud.server(server_id).volumes), links(cloud)) == (1, [("host1", "attached")])


def test_a_volume_that_grows_during_a_resize_is_shown_to_the_guest_afterwards(sim, cloud):
    server_id = sim.boot(volumes=["brought"])
    do(sim, server_id, commands.Migrate)
    assert sim.users.ask(server_id, commands.ExtendVolume)
    sim.users.say(server_id, commands.CONFIRM)
    sim.await_settled(30)
    assert guest(cloud, server_id)["volumes"] == {only_volume(cloud): 2}


def test_a_guest_is_held_paused_until_its_port_works(sim, cloud):
    cloud.neutron.is_plugged = lambda port: False
    server_id = sim.users.create(new_ports=1, host="host1")
    sim.world.run(10)
    assert (cloud.server(server_id).vm_state, guest(cloud, server_id)["mode"]) == (VmState.BUILDING, "paused")
    cloud.neutron.is_plugged = None
    sim.users.with_devices(server_id, None, lambda attached: attached.refresh_ports())
    assert sim.at_rest(server_id, 1).vm_state is VmState.ACTIVE


@pytest.mark.parametrize("works", [True, False])
def test_a_resized_guest_is_held_paused_until_its_port_works_and_goes_back_if_it_never_does(sim, cloud, works):
    server_id = sim.boot(new_ports=1)
    cloud.neutron.is_plugged = lambda port: port.host == "host1"
    assert sim.users.ask(server_id, commands.Migrate)
    sim.world.run(10)
    assert cloud.host("host2").guests_of(server_id)[0]["mode"] == "paused"
    if works:
        cloud.neutron.is_plugged = None
    server = sim.at_rest(server_id)
    assert (server.host, guest(cloud, server_id)["running"]) == ("host2" if works else "host1", True)


def test_a_host_on_which_a_port_never_works_is_given_up_at_the_deadline(sim, cloud):
    cloud.neutron.is_plugged = lambda port: False
    server = sim.at_rest(sim.users.create(new_ports=1, host="host1"), 70)
    assert "working in time" in server.fault.message
    sim.await_settled(30)
    assert not cloud.neutron.ports


def test_a_volume_service_that_is_away_delays_only_those_who_need_it(sim, cloud, monkeypatch):
    def away(*arguments):
        raise Unreachable("It is away.")

    needy = sim.users.create(volumes=["brought"])
    monkeypatch.setattr(cloud.cinder, "volume", away)
    assert sim.at_rest(sim.users.create(new_ports=1), 2).vm_state is VmState.ACTIVE
    sim.world.run(30)
    assert [claim.server_id for claim in cloud.claims() if claim.server_id == needy] == []
    monkeypatch.undo()
    assert sim.at_rest(needy).vm_state is VmState.ACTIVE
