"""Servers that share a volume. The simulator fails as soon as a guest runs with a volume that its host has lost."""

import pytest

from tests.conductor.reconcilers.test_devices import do, guest, links, only_volume
from tests.conductor.reconcilers.test_exports import mapped_hosts
from wharfinger.apidb.records.operation import Result
from wharfinger.apidb.servers import commands
from wharfinger.common.errors import Unreachable


@pytest.fixture
def layout():
    return {"hosts": 2, "cells": 1, "outage_timeout": 120}


def boot_two(sim):
    return [sim.boot(volumes=["shared"], host="host1") for _ in range(2)]


def test_a_host_keeps_its_connection_until_its_last_server_has_left(sim, cloud):
    first, second = boot_two(sim)
    assert do(sim, first, commands.LiveMigrate).result is Result.DONE
    sim.await_settled(60)
    assert mapped_hosts(cloud) == ["host1", "host2"]
    assert do(sim, second, commands.LiveMigrate).result is Result.DONE
    assert do(sim, first, commands.DetachVolume).result is Result.DONE
    sim.await_settled(60)
    assert (links(cloud), mapped_hosts(cloud)) == ([("host2", "attached")], ["host2"])
    assert list(guest(cloud, second)["volumes"]) == [only_volume(cloud)]


@pytest.mark.parametrize(("slow_seconds", "conductor_dies"), [(None, False), (15, False), (15, True)])
def test_two_servers_that_detach_at_once_leave_no_connection(sim, cloud, slow_seconds, conductor_dies):
    servers = boot_two(sim)
    cloud.cinder.slow_seconds = slow_seconds
    assert all(sim.users.ask(server_id, commands.DetachVolume) for server_id in servers)
    if conductor_dies:
        sim.world.run(1)
        cloud.processes["conductor1"].kill("by a signal")
    sim.world.run(20)
    sim.await_settled(200)
    assert (links(cloud), mapped_hosts(cloud)) == ([], [])


def test_a_slow_detach_does_not_cut_off_a_server_that_attaches_meanwhile(sim, cloud):
    first, second = sim.boot(volumes=["shared"], host="host1"), sim.boot(host="host1")
    cloud.cinder.slow_seconds = 15
    assert sim.users.ask(first, commands.DetachVolume)
    sim.world.run(2)
    cloud.cinder.slow_seconds = None
    assert do(sim, second, commands.AttachVolume, words="shared").result is Result.DONE
    sim.world.run(20)
    sim.await_settled(90)
    assert (links(cloud), mapped_hosts(cloud)) == ([("host1", "attached")], ["host1"])


def test_an_attach_that_waits_for_a_silent_host_does_not_hold_up_another_servers_move(sim, cloud):
    first, second = sim.boot(volumes=["shared"], host="host1"), sim.boot(host="host2")
    cloud.host("host2").switch("cut", True)
    assert sim.users.ask(second, commands.AttachVolume, words="shared")
    sim.world.run(2)
    assert cloud.cinder.status(only_volume(cloud)) == "attaching"
    do(sim, first, commands.Shelve)
    assert sim.users.ask(first, commands.Unshelve, host="host1")
    sim.at_rest(first, 10)
    assert list(guest(cloud, first)["volumes"]) == [only_volume(cloud)]
    cloud.host("host2").switch("cut", False)
    sim.await_settled(200)


def test_a_server_whose_reservation_was_lost_waits_for_another_servers(sim, cloud):
    first = sim.boot(volumes=["shared"])
    do(sim, first, commands.Stop)
    second, create = sim.boot(), cloud.cinder.create_attachment

    def lose_the_race(volume_id, server_id):
        cloud.cinder.create_attachment = create
        cloud.cinder.remove_all(first)
        create(volume_id, first)
        raise Unreachable("No answer.")

    cloud.cinder.create_attachment = lose_the_race
    assert sim.users.ask(second, commands.AttachVolume, words="shared")
    sim.world.run(15)
    assert sim.users.ask(first, commands.Delete)
    sim.await_settled(90)
    assert list(guest(cloud, second)["volumes"]) == [only_volume(cloud)]
