"""Ports and volumes when two things go wrong together, or a neighbour misleads."""

import msgspec
import pytest

from tests.conductor.reconcilers.test_devices import do, guest, links, only_volume
from wharfinger.apidb.records.operation import Result
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers import commands
from wharfinger.conductor.reconcilers import workers
from wharfinger.conductor.reconcilers.volumes import VolumeReconciler


@pytest.fixture
def layout():
    return {"hosts": 2, "cells": 1, "outage_timeout": 60}


class SlowCinder:
    """Each call ends within the client's timeout of 5 s."""

    def __init__(self, cinder):
        self.cinder, self.spent = cinder, 0

    def __getattr__(self, name):
        self.spent += 4.5 if name == "create_attachment" else 0.5
        return getattr(self.cinder, name)


def test_an_export_that_uses_up_an_errands_lease_is_kept_for_the_next(sim, cloud, monkeypatch):
    def slow_errand(cinder, now, task):
        slow = SlowCinder(cinder)
        return VolumeReconciler(slow, lambda: now() + slow.spent, task)

    monkeypatch.setattr(workers, "VolumeReconciler", slow_errand)
    server_id = sim.boot(volumes=["root brought"])
    assert do(sim, server_id, commands.LiveMigrate).result is Result.DONE
    sim.await_settled(60)
    assert links(cloud) == [("host2", "attached")]


def hide_projects(cloud, monkeypatch):
    """As a change to the volume service's policy can."""
    volume = cloud.cinder.volume
    monkeypatch.setattr(cloud.cinder, "volume", lambda key: msgspec.structs.replace(volume(key), project_id=None))


def test_a_volume_that_only_seems_gone_is_not_taken_from_its_guest(sim, cloud, monkeypatch):
    server_id = sim.boot(volumes=["brought"])
    hide_projects(cloud, monkeypatch)
    do(sim, server_id, commands.LiveMigrate)
    monkeypatch.undo()
    sim.world.run(30)
    assert list(guest(cloud, server_id)["volumes"]) == [only_volume(cloud)]
    sim.await_settled(60)


def test_a_volume_that_only_seems_gone_is_still_handed_back(sim, cloud, monkeypatch):
    server_id = sim.boot(volumes=["brought"])
    hide_projects(cloud, monkeypatch)
    do(sim, server_id, commands.Delete)
    monkeypatch.undo()
    sim.await_settled(60)
    assert links(cloud) == []


@pytest.mark.parametrize(("lost", "state"), [(0, VmState.SHELVED_OFFLOADED), (1, VmState.ACTIVE)])
def test_a_shelved_server_comes_back_without_a_deleted_volume_unless_it_boots_from_it(sim, cloud, lost, state):
    server_id = sim.boot(volumes=["root made", "made"])
    do(sim, server_id, commands.Shelve)
    volume_id = cloud.server(server_id).volumes[lost].id
    del cloud.cinder.sizes[volume_id]
    cloud.cinder.attachments = {
        key: link for key, link in cloud.cinder.attachments.items() if link.volume_id != volume_id
    }
    fault = do(sim, server_id, commands.Unshelve).fault
    assert cloud.server(server_id).vm_state is state
    assert fault is None if lost else f"{volume_id} is gone" in fault.message
    do(sim, server_id, commands.Delete)
    sim.await_settled(60)


@pytest.mark.parametrize("change", [commands.ExtendVolume, commands.AttachVolume, commands.DetachVolume])
@pytest.mark.parametrize("silence", [5, 90])
def test_a_change_of_devices_does_not_undo_an_order_that_still_stands(sim, cloud, change, silence):
    server_id = sim.boot(volumes=["brought"])
    cloud.broker.cut.add("host1")
    assert do(sim, server_id, commands.Stop).result is Result.FAILED
    assert sim.users.ask(server_id, change)
    sim.world.run(silence)
    cloud.broker.cut.clear()
    sim.await_settled(60)
    assert cloud.server(server_id).vm_state is VmState.STOPPED
    sizes = {"extend-volume": [2], "attach-volume": [1, 1] if silence < 60 else [1], "detach-volume": []}
    assert list(guest(cloud, server_id)["volumes"].values()) == sizes[change.kind]


def test_a_volume_that_grows_under_a_suspended_guest_is_shown_to_it_once_it_is_resumed(sim, cloud):
    server_id = sim.boot(volumes=["brought"])
    do(sim, server_id, commands.Suspend)
    assert sim.users.ask(server_id, commands.ExtendVolume)
    sim.world.run(5)
    do(sim, server_id, commands.Resume)
    sim.await_settled(30)
    assert guest(cloud, server_id)["volumes"] == {only_volume(cloud): 2}


def test_a_port_that_could_not_be_bound_is_tried_again_while_a_resize_awaits_its_verdict(sim, cloud):
    server_id = sim.boot(new_ports=1)
    do(sim, server_id, commands.Migrate)
    cloud.neutron.unbindable |= {"host1", "host2"}
    assert sim.users.say(server_id, commands.REVERT)
    sim.world.run(5)
    cloud.neutron.unbindable.clear()
    sim.world.run(60)
    assert cloud.server(server_id).vm_state is VmState.RESIZED
    assert [(port.host, port.vif_type) for port in cloud.neutron.ports.values()] == [("host2", "ovs")]


def test_a_volume_is_spared_for_as_long_as_a_request_to_spare_it_is_accepted(sim, cloud):
    server_id = sim.boot(volumes=["brought doomed"])
    volume_id = only_volume(cloud)
    sim.users.ask(server_id, commands.Delete)
    while not cloud.claims()[0].releasing:
        sim.world.run(0.001)
    assert sim.users.with_devices(
        server_id, None, lambda attached: attached.set_delete_on_termination(attached.volume(volume_id), False)
    )
    sim.await_settled(30)
    assert (list(cloud.cinder.sizes), links(cloud)) == ([volume_id], [])
