"""A command's preconditions hold for every caller, and its options reach its operation."""

import msgspec
import pytest

from tests.conductor.test_drains import kill_host
from tests.simulator.users import FLAVORS
from wharfinger.apidb.servers import commands, refusals
from wharfinger.common.model import Image
from wharfinger.conductor.operations import WORKFLOWS

SMALL, LARGE = FLAVORS[:2]


@pytest.fixture
def layout():
    return {"hosts": 2, "cells": 1}


def refusal_of(sim, server_id, command, **options):
    before = sim.cloud.server(server_id), sim.cloud.operations()
    assert not sim.users.ask(server_id, command, **options)
    assert (sim.cloud.server(server_id), sim.cloud.operations()) == before
    return type(sim.users.refusal)


@pytest.mark.parametrize("command", commands.ALL)
def test_an_operation_can_be_read_from_its_command(command):
    options = {field.encode_name for field in msgspec.structs.fields(command)}
    needed = {field.encode_name for field in msgspec.structs.fields(WORKFLOWS[command.kind].data) if field.required}
    assert needed <= options


def test_a_request_that_does_not_suit_the_server_changes_nothing(sim):
    server_id = sim.boot(flavor=LARGE, host="host1")
    for command, options, expected in [
        (commands.Start, {}, refusals.WrongState),
        (commands.Resize, {"flavor": LARGE}, refusals.SameFlavor),
        (commands.Resize, {"flavor": SMALL}, refusals.Unsuitable),
        (commands.Rebuild, {"image": Image(id="y", min_ram=10**6)}, refusals.Unsuitable),
        (commands.Migrate, {"host": "host1"}, refusals.Unsuitable),
        (commands.LiveMigrate, {"host": "host9"}, refusals.NoSuchHost),
        (commands.Evacuate, {}, refusals.HostIsUp),
    ]:
        assert refusal_of(sim, server_id, command, **options) is expected, command


def test_a_server_on_a_dead_host_can_only_be_evacuated(sim):
    server_id = sim.boot(host="host1")
    kill_host(sim)
    for command in (commands.Migrate, commands.LiveMigrate):
        assert refusal_of(sim, server_id, command) is refusals.HostIsDown
    assert refusal_of(sim, server_id, commands.Evacuate, requires_shared_storage=True) is refusals.Unsuitable
    assert sim.users.ask(server_id, commands.Evacuate)
    assert refusal_of(sim, server_id, commands.Evacuate) is refusals.Busy
    assert sim.at_rest(server_id).host == "host2"


def test_a_server_keeps_its_root_volume(sim, cloud):
    server_id = sim.boot(volumes=["root brought"])

    def detach_root(server_devices):
        volume = server_devices.volume(cloud.server(server_id).volumes[0].id)
        server_devices.detach(volume, cloud.world.new_id())

    assert not sim.users.with_devices(server_id, "detach-volume", detach_root)
    assert "root device" in str(sim.users.refusal)
    assert refusal_of(sim, server_id, commands.Rescue) is refusals.NeedsRescueImage
    assert refusal_of(sim, server_id, commands.Backup) is refusals.Unsuitable
