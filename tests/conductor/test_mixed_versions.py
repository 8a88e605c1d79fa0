"""A control plane that is one message version ahead of its hosts, with a resize in flight.

The hosts and cells run today's code, untouched. The conductor is given the messages that a next release might have.
"""

import pytest

from tests.simulator.users import FLAVORS
from tests.simulator.world import Violation
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers import commands
from wharfinger.common import actions
from wharfinger.common.protocol import directions, messages
from wharfinger.conductor.engine import claims
from wharfinger.conductor.operations import resize

SMALL, LARGE, WIDE = FLAVORS


class Order(messages.Order, frozen=True, kw_only=True, tag="Order"):
    priority: int = 5


class Receive(actions.Receive, frozen=True, kw_only=True, tag="Receive"):
    version: int = 2
    # An old host does no harm by ignoring this.
    compress: bool = True
    # It would by ignoring this.
    encrypt: bool = False

    def oldest_version(self):
        return 2 if self.encrypt else 1


class ReceiveInParts(actions.Receive, frozen=True, tag="ReceiveInParts"):
    pass


def receive_encrypted(*arguments):
    return Receive(*arguments, encrypt=True)


@pytest.fixture
def layout():
    return {"hosts": 2, "cells": 1, "vcpus": 4, "allow_resize_to_same_host": False, "outage_timeout": 60}


@pytest.fixture
def resize_across_upgrade(sim, cloud, monkeypatch):
    """The conductor is replaced while the source stops the guest. Returns the server and the orders sent since."""

    def run(receive):
        server_id, sent = sim.boot(new_ports=1), []
        sim.world.loss_plan = lambda message: isinstance(message, messages.Report)
        sim.users.ask(server_id, commands.Resize, flavor=LARGE)
        cloud.until(lambda: not cloud.host("host1").guests()[server_id]["running"])
        cloud.processes["conductor1"].kill("to be upgraded", back_after=20)
        assert cloud.server(server_id).task_state == "resize_migrating"
        monkeypatch.setattr(claims, "Order", Order)
        monkeypatch.setattr(resize, "Receive", receive)
        sim.world.loss_plan = lambda message: isinstance(message, Order) and sent.append(message.action)
        sim.at_rest(server_id)
        sim.await_settled(30)
        return cloud.server(server_id), sent

    return run


def check_finished(server, sent):
    assert (server.vm_state, server.host, server.flavor) == (VmState.RESIZED, "host2", LARGE), "It did not arrive."
    assert any(action.get("compress") for action in sent)


def check_refused(cloud, server):
    assert (server.vm_state, server.host, server.flavor) == (VmState.ACTIVE, "host1", SMALL), "It did not return."
    fault = cloud.operations()[-1].fault
    assert "The host's release does not know this order" in fault.message
    assert "Host host2" in fault.details
    return fault.message


@pytest.mark.parametrize(("verdict", "host"), [(commands.CONFIRM, "host2"), (commands.REVERT, "host1")])
def test_old_hosts_ignore_new_fields_and_finish_the_resize(sim, cloud, resize_across_upgrade, verdict, host):
    server, sent = resize_across_upgrade(Receive)
    check_finished(server, sent)
    for name in ("host1", "host2", "cell1-1"):
        cloud.processes[name].kill("to be upgraded")
    assert sim.users.say(server.id, verdict)
    assert sim.at_rest(server.id).host == host
    sim.await_settled(30)


@pytest.mark.parametrize(
    ("receive", "named"), [(receive_encrypted, "version 2 is newer than 1"), (ReceiveInParts, "ReceiveInParts")]
)
def test_an_old_host_refuses_what_it_cannot_do_and_the_server_returns(cloud, resize_across_upgrade, receive, named):
    server, _ = resize_across_upgrade(receive)
    assert named in check_refused(cloud, server)


# Mistakes that the tests above must catch.


def test_sending_every_order_as_its_newest_version_is_caught(resize_across_upgrade, monkeypatch):
    monkeypatch.setattr(actions, "with_oldest_version", lambda action: action)
    with pytest.raises(AssertionError, match="did not arrive"):
        check_finished(*resize_across_upgrade(Receive))


def test_a_host_that_overlooks_the_version_is_caught(cloud, resize_across_upgrade, monkeypatch):
    monkeypatch.setattr(actions, "check_version", lambda action: None)
    with pytest.raises(AssertionError, match="did not return"):
        check_refused(cloud, resize_across_upgrade(receive_encrypted)[0])


def test_a_host_that_drops_an_order_with_a_new_field_is_caught(resize_across_upgrade, monkeypatch):
    def strict(direction, decoder=directions._decoder):
        return lambda item: decoder(direction)(b"{}" if b'"priority"' in bytes(item) else item)

    monkeypatch.setattr(directions, "_decoder", strict)
    with pytest.raises(Violation, match="did not happen"):
        resize_across_upgrade(Receive)
