"""The bus on a real broker."""

import contextlib
import json
import shlex
import socket
import threading

import amqp
import pytest

from harness import until
from harness.cloud import require_backends
from harness.databases import supervisor_in
from harness.machine import free_ports
from tests.support.guide import guides_lines
from wharfinger.apidb.records.operation import Notification
from wharfinger.common.bus import rabbit
from wharfinger.common.bus.interface import CONDUCTOR, REPORTS, SCHEDULER
from wharfinger.common.config import loading
from wharfinger.common.errors import Unreachable
from wharfinger.common.protocol.messages import Ping, QueueProbe, Rejected
from wharfinger.conductor import options
from wharfinger.conductor.notifications import sender
from wharfinger.standalone import rabbitmq
from wharfinger.standalone.layout import ADDRESS, TOP_BUS

pytestmark = pytest.mark.real

ACCOUNT = rabbitmq.Account("tester", "password", "tests")
TOP = rabbitmq.Account("top", "password", TOP_BUS)


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    require_backends([rabbitmq])
    folder = tmp_path_factory.mktemp("broker")
    supervisor = supervisor_in(folder)
    with free_ports() as first, socket.create_server((ADDRESS, first + 1)) as epmd:
        ports = {"rabbitmq": first, "epmd": first + 1, "erlang": first + 2}
        broker = rabbitmq.RabbitMQ(folder / "rabbitmq", ports, epmd, [ACCOUNT, TOP])
        with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as stack:
            patch.setitem(rabbitmq.EXPIRY, "message-ttl", 2000)
            stack.enter_context(supervisor.running(*broker.programs))
            supervisor.wait_until(lambda: None if broker.answers() else "rabbitmq")
            yield first


@pytest.fixture
def open_bus(port, tmp_path):
    def opened(host):
        path = tmp_path / f"{host}.conf"
        path.write_text(f"[DEFAULT]\nhost = {host}\nservice_down_time = 2")
        conf = loading.load("test", ["--config-file", str(path)], rabbit.register)
        return stack.enter_context(contextlib.closing(rabbit.RabbitBus(conf, ACCOUNT.url(port))))

    with contextlib.ExitStack() as stack:
        yield opened


def reaches(sender, topic, inbox):
    inbox.clear()
    message = QueueProbe(0, REPORTS, "") if topic.startswith(REPORTS) else Rejected("A test.")
    until(lambda: sender.cast(topic, [message]) or inbox, interval=0.2)


def test_every_listener_hears_again_after_the_exchange_is_deleted(port, open_bus):
    sender, inboxes = open_bus("sender"), {}
    for host, topic in [("one", "cell"), ("two", "cell"), ("three", "reports"), ("four", "host.four")]:
        bus = open_bus(host)
        bus.listen(topic, inboxes.setdefault(bus.own_topic(topic), []).extend)
    for _ in range(2):
        for topic, inbox in inboxes.items():
            reaches(sender, topic, inbox)
        with amqp.Connection(f"{ADDRESS}:{port}", ACCOUNT.user, ACCOUNT.password, virtual_host=ACCOUNT.vhost) as admin:
            admin.channel().exchange_delete("wharfinger")
            admin.channel().queue_unbind("reports.three", "amq.direct", "reports.three")
    reaches(sender, "cell", inboxes["cell.one"])


@pytest.mark.parametrize("lost", ["exchange", "queue"])
def test_no_notification_is_dropped_after_its_exchange_or_queue_is_deleted(port, tmp_path, lost):
    def register(conf):
        rabbit.register(conf)
        options.register(conf)

    path, queue = tmp_path / "conductor.conf", f"{lost}.info"
    path.write_text(f"[oslo_messaging_notifications]\ntransport_url = {ACCOUNT.url(port)}\ntopics = {lost}")
    broker = sender._Broker(loading.load("test", ["--config-file", str(path)], register))

    def is_taken():
        with contextlib.suppress(Unreachable):
            broker.send(
                Notification(id="one", event="instance.update", priority="INFO", publisher="", payload={}, at=0)
            )
            return True
        return False

    until(is_taken)
    with amqp.Connection(f"{ADDRESS}:{port}", ACCOUNT.user, ACCOUNT.password, virtual_host=ACCOUNT.vhost) as admin:
        channel = admin.channel()
        assert channel.queue_purge(queue) == 1
        if lost == "queue":
            channel.queue_delete(queue)
        else:
            channel.exchange_delete("nova")
            # As another conductor does, for a notification of another priority.
            channel.exchange_declare("nova", "topic", auto_delete=False)
        for _ in range(2):
            until(is_taken)
        assert channel.queue_declare(queue, auto_delete=False).message_count == 2


@pytest.mark.slow
def test_nothing_on_the_queue_that_hosts_can_write_to_gets_a_reply(port, open_bus):
    """A reply would go to any queue that the sender names. If that is missing, it keeps a thread for a minute."""
    cell, sender, inbox = open_bus("cell"), open_bus("sender"), []
    cell.listen(REPORTS, inbox.extend)
    reaches(sender, topic := cell.own_topic(REPORTS), inbox)
    with pytest.raises(Unreachable):
        sender.call(topic, Ping(), 2)
    with amqp.Connection(f"{ADDRESS}:{port}", ACCOUNT.user, ACCOUNT.password, virtual_host=ACCOUNT.vhost) as host:
        for number in range(2 * rabbit.LISTENER_THREADS):
            call = {"method": "none", "_msg_id": str(number), "_reply_q": f"missing{number}", "_timeout": 2}
            message = amqp.Message(json.dumps(call), content_type="application/json", content_encoding="utf-8")
            host.channel().basic_publish_confirm(message, "amq.direct", topic)
    reaches(sender, topic, inbox)
    until(lambda: not [thread for thread in threading.enumerate() if "_watchdog" in thread.name])


def test_more_than_the_broker_takes_in_one_message_arrives_whole(open_bus):
    """RabbitMQ 3 takes 128 MiB, and each of these quotes is eight bytes by the time it is sent."""
    bus, inbox = open_bus("large"), []
    bus.listen("host.large", inbox.extend)
    reaches(bus, "host.large", inbox)
    bus.cast("host.large", [Rejected('"' * 100_000)] * 180)
    until(lambda: sum(len(message.reason) == 100_000 for message in inbox) == 180)


def test_the_guides_policy_drops_old_messages_of_the_daemons_but_no_notification(port):
    """On a broker with that policy and a shorter time."""
    (line,) = (shlex.split(line) for line in guides_lines("sh") if "set_policy -p top" in line)
    assert line[5] == rabbitmq.TOP_QUEUES
    kept = ["versioned_notifications.info", "versioned_notifications.error", "billing"]
    dropped = [CONDUCTOR, f"{CONDUCTOR}.ctl1", f"{CONDUCTOR}_fanout_1", SCHEDULER, "reply_1"]
    with amqp.Connection(f"{ADDRESS}:{port}", TOP.user, TOP.password, virtual_host=TOP.vhost) as connection:
        channel = connection.channel()

        def waiting(queue):
            return channel.queue_declare(queue, auto_delete=False).message_count

        for queue in kept + dropped:
            waiting(queue)
            channel.basic_publish_confirm(amqp.Message("news"), routing_key=queue)
        until(lambda: not any(map(waiting, dropped)))
        assert all(map(waiting, kept))
