"""What the bus relies on in oslo.messaging's private AMQP driver, which a new release of it may change."""

from types import SimpleNamespace

import pytest
from oslo_config import cfg
from oslo_messaging._drivers import amqpdriver

from wharfinger.common.bus import rabbit


class Delivery(dict):
    acknowledged = False

    def acknowledge(self):
        self.acknowledged = True


@pytest.fixture
def waits():
    return []


@pytest.fixture
def listener(waits):
    """Its connection has a cast for it whenever it waits for one."""

    def consume(timeout):
        waits.append(timeout)
        made(Delivery(method="receive"))

    conf = cfg.ConfigOpts()
    conf([], default_config_files=[])
    rabbit.register(conf)
    made = amqpdriver.RpcAMQPListener(SimpleNamespace(prefetch_size=1), SimpleNamespace(consume=consume))
    return made


def test_a_listener_does_not_wake_for_nothing_after_a_message(listener, waits):
    for _ in range(3):
        listener.poll()
    assert waits == [1.0] * 3


def test_a_cast_is_acknowledged_on_arrival_so_the_long_wait_holds_none_back(listener):
    listener(cast := Delivery(method="receive"))
    assert cast.acknowledged
