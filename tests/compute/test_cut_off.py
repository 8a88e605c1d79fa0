"""The fake driver's `cut` switch, as the conductor sees it."""

import pytest

from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers import commands
from wharfinger.common.bus import interface as topics
from wharfinger.common.errors import Unreachable
from wharfinger.common.protocol.directions import encode
from wharfinger.common.protocol.messages import Ping


def ping(cloud, host):
    topic = topics.host_topic(host.id)
    return topics.read_reply(topic, topics.answer_call(topic, cloud.broker.pick(host.cell, topic)[2], encode([Ping()])))


def test_a_host_that_is_cut_off_hears_no_order_and_answers_no_call(sim, cloud):
    server_id, host = sim.boot(), cloud.host("host1")
    host.switch("cut", True)
    assert sim.users.ask(server_id, commands.Stop)
    with pytest.raises(Unreachable):
        ping(cloud, host)
    cloud.until(lambda: not cloud.sites()["host1"].up, 20)
    assert host.guests()[server_id]["running"]

    host.switch("cut", False)
    assert ping(cloud, host) == Ping()
    assert sim.at_rest(server_id, 20).vm_state is VmState.STOPPED
    sim.await_settled(10)
