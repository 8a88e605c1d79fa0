"""The image of a server that boots from a volume is active only if it can be restored."""

import pytest

from tests.conductor.reconcilers.test_devices import do, guest
from wharfinger.apidb.records.operation import Result
from wharfinger.apidb.servers import commands


def test_the_guest_stays_frozen_and_the_image_queued_until_every_snapshot_is_made(sim, cloud):
    server_id = sim.boot(volumes=["root brought agent", "brought"])
    cloud.cinder.snapshot_seconds = 20
    assert sim.users.ask(server_id, commands.Snapshot)
    sim.world.run(15)
    assert (len(cloud.glance.images), cloud.glance.data, guest(cloud, server_id)["frozen"]) == (1, {}, True)
    sim.at_rest(server_id)
    assert (len(cloud.glance.data), guest(cloud, server_id)["frozen"]) == (1, False)
    assert [(item.status, item.torn) for item in cloud.cinder.snapshots.values()] == [("available", False)] * 2
    sim.await_settled(30)


@pytest.mark.parametrize("root", ["root brought", "root brought agent"])
def test_a_snapshot_that_cinder_fails_later_fails_the_action_and_leaves_nothing(sim, cloud, root):
    server_id = sim.boot(volumes=[root, "brought"])
    cloud.cinder.snapshots_fail = True
    assert "in the state error" in do(sim, server_id, commands.Snapshot).fault.message
    sim.await_settled(60)
    assert (cloud.glance.images, cloud.cinder.snapshots) == ({}, {})


@pytest.mark.parametrize(("word", "result"), [("agent", Result.DONE), ("quiesce", Result.FAILED)])
@pytest.mark.parametrize("trouble", ["no freeze", "early thaw"])
def test_a_failure_to_quiesce_counts_only_if_the_image_requires_it(sim, cloud, word, result, trouble):
    server_id, host = sim.boot(volumes=[f"root brought {word}"]), cloud.host("host1")
    cloud.cinder.snapshot_seconds = 5
    host.switch("fail/freeze", trouble == "no freeze")
    sim.world.after(3, lambda: host.put_guest(server_id, guest(cloud, server_id) | {"frozen": False}))
    assert do(sim, server_id, commands.Snapshot).result is result
    sim.await_settled(60)
    assert len(cloud.glance.images) == len(cloud.cinder.snapshots) == (result is Result.DONE)


def test_a_stopped_server_that_requires_quiescing_needs_none(sim, cloud):
    server_id = sim.boot(volumes=["root brought quiesce"])
    do(sim, server_id, commands.Stop)
    assert do(sim, server_id, commands.Snapshot).result is Result.DONE


def test_a_guest_is_thawed_if_the_api_dies_while_it_is_frozen(sim, cloud, monkeypatch):
    server_id = sim.boot(volumes=["root brought agent"])
    monkeypatch.setattr(sim.users, "_make_image", lambda *_, **__: None)
    assert do(sim, server_id, commands.Snapshot).result is Result.FAILED
    assert not guest(cloud, server_id)["frozen"]
