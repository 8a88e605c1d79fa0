"""A stored order refers to its secrets, and its host gets them however late the order is sent."""

import dataclasses
import functools
import types

import pytest

from tests.conductor.reconcilers.test_devices import do, guest, only_volume
from wharfinger.apidb.records.operation import Result
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.schema.tables import claims
from wharfinger.apidb.servers import commands
from wharfinger.clients.neighbour import Refused
from wharfinger.common.protocol.messages import Order
from wharfinger.conductor import options

PASSWORD = "the-admin-password"


@pytest.fixture
def layout(monkeypatch):
    usual = options.load_settings
    monkeypatch.setattr(options, "load_settings", lambda conf: dataclasses.replace(usual(conf), keep_actions=30))
    return {"hosts": 2, "cells": 1, "outage_timeout": 60}


@pytest.fixture
def orders(cloud):
    """Has the action of each order in `sent`. The kinds in `lost` do not arrive."""
    seen = types.SimpleNamespace(sent=[], lost=set())

    def plan(message):
        if isinstance(message, Order):
            seen.sent.append(message.action)
            return message.action["kind"] in seen.lost
        return False

    cloud.world.loss_plan = plan
    return seen


def pending(cloud):
    (claim,) = cloud.claims()
    return claim.order.action


def begin(sim, orders, server_id, kind, order):
    orders.lost.add(order)
    assert sim.users.ask(server_id, kind, image=sim.cloud.server(server_id).image, admin_password=PASSWORD)
    sim.cloud.until(lambda: orders.sent[-1]["kind"] == order)


@pytest.mark.parametrize(
    ("kind", "order"), [(commands.Rebuild, "Rebuild"), (commands.Rescue, "Rescue")], ids=["rebuild", "rescue"]
)
def test_the_host_gets_the_secrets_that_the_stored_order_lacks(sim, cloud, orders, kind, order):
    server_id = sim.boot(volumes=["brought"])
    begin(sim, orders, server_id, kind, order)
    spec, ((export_id, lun),) = orders.sent[-1]["spec"], cloud.cinder.luns.items()
    assert spec["admin_password"] == PASSWORD
    assert "admin_password_ref" not in spec
    assert [(volume["export_id"], volume["connection"]) for volume in spec["volumes"]] == [(export_id, {"lun": lun})]
    assert export_id in repr(pending(cloud))
    assert not [secret for secret in (PASSWORD, "'lun'") if secret in repr(pending(cloud))]
    orders.lost.clear()
    sim.at_rest(server_id)
    assert PASSWORD not in repr((cloud.claims(), cloud.operations()))


def test_a_build_and_an_evacuation_each_send_their_own_password(sim, cloud, orders, monkeypatch):
    with monkeypatch.context() as patch:
        build = functools.partial(commands.Build, admin_password="first")
        patch.setattr("tests.simulator.users.commands", types.SimpleNamespace(**vars(commands) | {"Build": build}))
        server_id = sim.users.create(host="host1")
    sim.at_rest(server_id)
    cloud.power_off(cloud.host("host1"))
    sim.users.set_service(cloud.host("host1"), forced_down=True)
    assert do(sim, server_id, commands.Evacuate, admin_password="second").result is Result.DONE
    sent = {(action["kind"], action["spec"]["admin_password"]) for action in orders.sent if "spec" in action}
    assert sent == {("Spawn", "first"), ("Rebuild", "second")}


def test_a_password_outlasts_its_operation_until_the_order_is_answered(sim, cloud, orders):
    server_id = sim.boot()
    begin(sim, orders, server_id, commands.Rebuild, "Rebuild")
    cloud.power_off(cloud.host(cloud.server(server_id).host))
    cloud.until(lambda: cloud.operations()[-1].result is Result.FAILED, 400)
    # Retention removes the build's record, but not this one.
    sim.world.run(120)
    assert [(item.kind, item.state) for item in cloud.operations()] == [("rebuild", {"admin_password": PASSWORD})]
    orders.sent.clear()
    orders.lost.clear()
    cloud.host(cloud.server(server_id).host).switch("off", False)
    cloud.until(lambda: cloud.server(server_id).vm_state is VmState.ACTIVE)
    assert {action["spec"]["admin_password"] for action in orders.sent} == {PASSWORD}
    assert PASSWORD not in repr((cloud.claims(), cloud.operations()))


def test_an_order_that_was_stored_with_its_secrets_is_sent_unchanged(sim, cloud, orders):
    """Release 0.1.0 stored orders as they were sent."""
    server_id = sim.boot(volumes=["brought"])
    begin(sim, orders, server_id, commands.Rebuild, "Rebuild")
    whole = orders.sent[-1] | {"spec": orders.sent[-1]["spec"] | {"admin_password": "another"}}
    cloud.write(lambda db: db.execute(claims.update().values(action=whole)))
    count = len(orders.sent)
    cloud.until(lambda: len(orders.sent) > count)
    sent = orders.sent[-1]["spec"]
    assert (sent["admin_password"], list(sent["volumes"])) == ("another", list(whole["spec"]["volumes"]))


def test_an_order_waits_while_the_export_of_its_volume_is_being_replaced(sim, cloud, orders, monkeypatch):
    def refuse(*arguments):
        raise Refused(500, "The backend has failed.")

    server_id = sim.boot(volumes=["brought"])
    volume_id = only_volume(cloud)
    do(sim, server_id, commands.Stop)
    orders.lost.add("SetDevices")
    assert sim.users.ask(server_id, commands.AttachInterface)
    cloud.until(lambda: orders.sent[-1]["kind"] == "SetDevices")
    cloud.cinder.remove_all(server_id)

    def refresh(devices):
        volume = devices.volume(volume_id)
        volume.refresh()
        devices.save(volume)

    with monkeypatch.context() as patch:
        patch.setattr(cloud.cinder, "create_attachment", refuse)
        assert sim.users.with_devices(server_id, None, refresh)
        sim.world.run(1)
        orders.sent.clear()
        sim.world.run(20)
        assert orders.sent == []
    orders.lost.clear()
    sim.at_rest(server_id)
    assert cloud.operations()[-1].result is Result.DONE
    assert list(guest(cloud, server_id)["exports"].values()) == list(cloud.cinder.attachments) != []


@pytest.mark.parametrize("is_lost", [False, True])
def test_a_new_password_is_kept_only_while_its_change_can_still_happen(sim, cloud, orders, is_lost):
    server_id = sim.boot()
    orders.lost.add("SetPassword")
    assert sim.users.ask(server_id, commands.ChangePassword, admin_password=PASSWORD)
    cloud.until(lambda: orders.sent[-1]["kind"] == "SetPassword")
    assert orders.sent[-1]["admin_password"] == PASSWORD
    assert PASSWORD not in repr(pending(cloud))
    if is_lost:
        cloud.until(lambda: cloud.operations()[-1].result, 600)
    orders.lost.clear()
    cloud.world.run(30)
    assert cloud.operations()[-1].result is (Result.FAILED if is_lost else Result.DONE)
    assert guest(cloud, server_id)["passwords_set"] == ([] if is_lost else ["root"])
    assert PASSWORD not in repr((cloud.claims(), cloud.operations()))
