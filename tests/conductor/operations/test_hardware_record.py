"""The hardware record that a driver reports comes back in each order that creates a guest of the server again."""

import pytest

from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers import commands
from wharfinger.common.actions import unpack
from wharfinger.common.model import MAX_HARDWARE_RECORD_BYTES, HardwareRecord, Image
from wharfinger.common.protocol.messages import Order
from wharfinger.drivers.fake import FakeDriver


@pytest.fixture
def layout():
    return {"hosts": 2, "cells": 1, "vcpus": 4}


@pytest.fixture
def received(cloud, monkeypatch):
    """The record in each order that has a spec. Each host reports its own name as the record."""
    records = {}

    def note(message):
        if isinstance(message, Order) and "spec" in message.action:
            hardware = unpack(message.action).spec.hardware
            records[message.claim_id, message.epoch] = hardware and hardware.data.decode()
        return False

    cloud.world.loss_plan = note
    monkeypatch.setattr(FakeDriver, "hardware_record", lambda driver, _: record_of(driver.context.conf.host.encode()))
    return records.values()


def record_of(data):
    return HardwareRecord(driver="fake", version=1, data=data)


def do(sim, server_id, kind, **options):
    assert sim.users.ask(server_id, kind, **options)
    return sim.at_rest(server_id)


def test_an_evacuation_gets_the_record_of_the_dead_host(sim, cloud, received):
    server_id = sim.boot()
    cloud.power_off(cloud.host("host1"))
    sim.users.set_service(cloud.host("host1"), forced_down=True)
    assert do(sim, server_id, commands.Evacuate).host == "host2"
    do(sim, server_id, commands.Rebuild, image=Image(id="other"))
    assert list(received) == [None, "host1", "host2"]


def test_the_record_is_kept_while_the_server_has_no_host(sim, received):
    server_id = sim.boot()
    assert do(sim, server_id, commands.Shelve).vm_state is VmState.SHELVED_OFFLOADED
    assert do(sim, server_id, commands.Unshelve).vm_state is VmState.ACTIVE
    assert list(received) == [None, "host1"]


@pytest.mark.parametrize(("decision", "host"), [(commands.CONFIRM, "host2"), (commands.REVERT, "host1")])
def test_a_confirm_keeps_the_new_record_and_a_revert_the_old_one(sim, received, decision, host):
    server_id = sim.boot()
    do(sim, server_id, commands.Migrate)
    assert sim.users.say(server_id, decision)
    assert sim.at_rest(server_id).host == host
    do(sim, server_id, commands.Rebuild, image=Image(id="other"))
    assert list(received) == [None, "host1", host]


def test_a_record_that_is_too_large_is_left_out_and_the_order_is_still_answered(sim, received, monkeypatch, caplog):
    monkeypatch.setattr(FakeDriver, "hardware_record", lambda *_: record_of(bytes(MAX_HARDWARE_RECORD_BYTES + 1)))
    assert do(sim, sim.boot(), commands.Migrate).vm_state is VmState.RESIZED
    assert list(received) == [None, None]
    assert "no valid record" in caplog.text
