"""A bus on oslo.messaging.

oslo.messaging blocks for as long as its broker is down. Here only the bus's own few threads block, so an unreachable
cell costs a daemon only a bounded queue.
"""

import contextlib
import functools
import logging
import ssl
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import amqp.exceptions
import oslo_messaging
from oslo_config import cfg

from wharfinger.common.bus.host_access import REPORTS_EXCHANGE
from wharfinger.common.bus.interface import HOSTS, REPORTS, Answer, Receive, answer_call, read_casts, read_reply
from wharfinger.common.bus.sender import Sender
from wharfinger.common.bus.subscription import Subscription
from wharfinger.common.config.options import set_library_defaults
from wharfinger.common.errors import SetupError, Unreachable
from wharfinger.common.logs import Outage
from wharfinger.common.protocol.directions import Message, encode

LOG = logging.getLogger(__name__)

DEFAULT_EXCHANGE = ""
CALLERS = 16
LISTENER_THREADS = 16
CLOSE_SECONDS = 1.0
MANDATORY = oslo_messaging.TransportOptions(at_least_once=True)
# Prefetch one message only, because other replicas cannot get the messages that a hung replica has prefetched.
RABBIT_DEFAULTS = {"rabbit_qos_prefetch_count": 1, "rabbit_retry_backoff": 1, "rabbit_interval_max": 3}
# Pinned, because oslo.messaging plans to change these defaults, and a broker refuses to declare a queue that already
# exists with another type.
QUEUE_KIND = {"rabbit_quorum_queue": False, "rabbit_transient_quorum_queue": False, "amqp_durable_queues": False}


def register(conf: cfg.ConfigOpts) -> None:
    """Register oslo.messaging's options early, so that the config check knows them. This opens no connection."""
    oslo_messaging.get_rpc_transport(conf, url="rabbit://unused", allowed_remote_exmods=[])
    set_library_defaults(conf, "oslo_messaging_rabbit", **RABBIT_DEFAULTS, **QUEUE_KIND)
    conf.set_default("control_exchange", "wharfinger")
    _check_tls(conf.oslo_messaging_rabbit)
    # After each message a listener wakes at 1, 2, 4... ms, to send acknowledgements that only notifications defer.
    # That doubles an idle cell's CPU use, and no option changes it. The module is private, so a release may move it.
    with contextlib.suppress(ImportError):
        from oslo_messaging._drivers import amqpdriver  # noqa: PLC2701

        amqpdriver.ACK_REQUEUE_EVERY_SECONDS_MIN = 1.0


def _check_tls(given: Any) -> None:
    """Check the TLS options early.

    oslo.messaging would fail only on connecting, or silently skip verification or encryption.
    """
    if not given.ssl:
        if given.ssl_ca_file or given.ssl_cert_file:
            raise SetupError("[oslo_messaging_rabbit] names files for TLS, so it needs ssl = true.")
        return
    if not given.ssl_ca_file:
        raise SetupError("[oslo_messaging_rabbit] ssl needs ssl_ca_file, to verify the broker.")
    try:
        context = ssl.create_default_context(cafile=given.ssl_ca_file)
        if given.ssl_cert_file:
            context.load_cert_chain(given.ssl_cert_file, given.ssl_key_file or None, password="")
    except OSError as error:
        files = "ssl_ca_file, ssl_cert_file or ssl_key_file"
        raise SetupError(f"[oslo_messaging_rabbit] {files} cannot be read: {error.strerror}.") from error


def parse_url(conf: cfg.ConfigOpts, url: str) -> Any:
    # The library's own errors quote the URL, and so its password.
    with contextlib.suppress(oslo_messaging.InvalidTransportURL, ValueError):
        parsed = oslo_messaging.TransportURL.parse(conf, url)
        if parsed.transport == "rabbit" and parsed.hosts:
            return parsed
    raise SetupError("transport_url must have the form rabbit://USER:PASSWORD@HOST:PORT/VHOST.")


class RabbitBus:
    def __init__(self, conf: cfg.ConfigOpts, url: str) -> None:
        parsed = parse_url(conf, url)
        self._conf = conf
        self._host: str = conf.host
        self._transport = oslo_messaging.get_rpc_transport(_WithoutExchange(conf), url=parsed, allowed_remote_exmods=[])
        self._clients = {
            exchange: oslo_messaging.get_rpc_client(self._transport, oslo_messaging.Target(exchange), retry=1)
            for exchange in (conf.control_exchange, REPORTS_EXCHANGE, DEFAULT_EXCHANGE)
        }
        self._outage = Outage(LOG, f"The bus {parsed.hosts[0].hostname}/{parsed.virtual_host or ''}")
        self._callers = ThreadPoolExecutor(CALLERS, "bus-call")
        self._servers: dict[str, Any] = {}
        # Casts and routing probes share one lock, so that a daemon needs only one connection for both.
        self._publishing = threading.Lock()
        self._closed = threading.Event()
        self._sender = Sender(self._publish, self._closed.wait, self._outage)

    def cast(self, topic: str, messages: Sequence[Message]) -> None:
        self._sender.cast(topic, messages)

    def backlog(self) -> int:
        return self._sender.backlog()

    def call(self, topic: str, query: Message, timeout: float) -> Message:
        # Mandatory, so that a topic with no queue fails at once.
        target = self._prepare(topic, timeout=timeout, transport_options=MANDATORY)
        future = self._callers.submit(target.call, {}, "answer", batch=encode([query]))
        try:
            reply = future.result(timeout)
        except Exception as error:
            future.cancel()
            raise Unreachable(f"No answer from {topic} ({type(error).__name__}).") from error
        return read_reply(topic, reply)

    def listen(self, topic: str, receive: Receive | None = None, answer: Answer | None = None) -> None:
        endpoint = _Endpoint(topic, receive, answer, self._closed)
        threading.Thread(target=self._serve, args=(topic, endpoint), name="bus-listen", daemon=True).start()

    def own_topic(self, topic: str) -> str:
        return "{topic}.{server}".format_map({"server": self._host, **_address(topic)})

    def close(self) -> None:
        """Waits briefly for the last casts to leave, but not for listeners, which take seconds to notice."""
        self._closed.set()
        self._callers.shutdown(wait=False, cancel_futures=True)
        threading.Thread(target=self._disconnect, name="bus-close", daemon=True).start()
        self._sender.join(CLOSE_SECONDS)

    def _disconnect(self) -> None:
        self._sender.finish()
        for server in list(self._servers.values()):
            _stop(server)
        self._transport.cleanup()

    def _serve(self, topic: str, endpoint: "_Endpoint") -> None:
        start = functools.partial(self._start_server, topic, endpoint)
        start()
        if self._exchange(topic) == DEFAULT_EXCHANGE:
            # It has no bindings that could be lost.
            return
        subscription = Subscription([topic, self.own_topic(topic)], self._is_routed, start)
        while not self._closed.wait(self._conf.service_down_time / 2):
            subscription.check()

    def _is_routed(self, topic: str) -> bool:
        try:
            self._publish(topic, encode([]), MANDATORY)
        except oslo_messaging.MessageUndeliverable:
            return False
        except Exception as error:  # noqa: BLE001 - kombu, amqp and socket errors share no base
            self._outage.failed(error)
        return True

    def _start_server(self, topic: str, endpoint: "_Endpoint") -> None:
        """Start an RPC server, which declares the exchange, queues and bindings.

        It replaces the topic's earlier server.
        """
        if exchange := self._exchange(topic):
            target = oslo_messaging.Target(exchange, **_address(self.own_topic(topic)))
        else:
            # A host has the queue that is named as its topic. It uses no other, but the library declares them.
            target = oslo_messaging.Target(exchange=topic, topic=topic, server="unused")
        # Once started, a server reconnects by itself. A refused login or vhost fails the start instead.
        while not self._closed.is_set():
            server = oslo_messaging.get_rpc_server(self._transport, target, [endpoint])
            if exchange == REPORTS_EXCHANGE:
                server.dispatcher = _WithoutReplies(server.dispatcher)
            try:
                server.start(override_pool_size=LISTENER_THREADS)
            except Exception as error:  # noqa: BLE001 - kombu, amqp and socket errors share no base
                self._outage.failed(error)
                self._closed.wait(1)
                continue
            if self._closed.is_set():
                server.stop()
                return
            earlier, self._servers[topic] = self._servers.get(topic), server
            if earlier:
                _stop(earlier)
            return

    def _publish(self, topic: str, batch: str, options: Any = None) -> None:
        with self._publishing:
            if self._exchange(topic) != DEFAULT_EXCHANGE or not self._is_delivered_or_refused(topic, batch):
                self._prepare(topic, transport_options=options).cast({}, "receive", batch=batch)

    def _is_delivered_or_refused(self, topic: str, batch: str) -> bool:
        """Cast to a host with no retry.

        A host can declare its queue so that it refuses messages. The library would take that for a broken connection,
        and pause for seconds, while the casts to all other hosts wait.
        """
        try:
            self._prepare(topic, retry=0).cast({}, "receive", batch=batch)
        except oslo_messaging.MessageDeliveryFailure as error:
            return isinstance(getattr(error.__context__, "__cause__", None), amqp.exceptions.MessageNacked)
        return True

    def _prepare(self, topic: str, **options: object) -> Any:
        return self._clients[self._exchange(topic)].prepare(**_address(topic), **options)

    def _exchange(self, topic: str) -> str:
        """host_access.py says why hosts use other exchanges."""
        special = {REPORTS: REPORTS_EXCHANGE, HOSTS: DEFAULT_EXCHANGE}
        return special.get(topic.partition(".")[0], self._conf.control_exchange)


class _WithoutExchange:
    """A configuration with an empty `control_exchange`, which oslo.messaging uses in place of the default exchange."""

    control_exchange = DEFAULT_EXCHANGE

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf = conf

    def __getattr__(self, name: str) -> Any:
        return getattr(self._conf, name)


class _WithoutReplies:
    """A dispatcher that treats each message as a cast, for the queues to which hosts can write.

    The library would send the reply to a call, and heartbeats, to whatever queue the message names. If that queue is
    missing, it tries for a minute, so a few such calls would keep all the listener's threads.
    """

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher

    def dispatch(self, incoming: Any) -> object:
        incoming.client_timeout, incoming.reply = None, lambda reply=None, failure=None: None
        return self._dispatcher.dispatch(incoming)


class _Endpoint:
    def __init__(self, topic: str, receive: Receive | None, answer: Answer | None, closed: threading.Event) -> None:
        self._topic = topic
        self._receive = receive
        self._answer = answer
        self._closed = closed

    def receive(self, context: object, batch: str, **unknown: object) -> None:
        if not self._closed.is_set() and (messages := read_casts(self._topic, batch)) and self._receive:
            self._receive(messages)

    def answer(self, context: object, batch: str, **unknown: object) -> str:
        return answer_call(self._topic, self._answer, batch)


def _stop(server: Any) -> None:
    server.stop()
    server.wait()


def _address(topic: str) -> dict[str, str]:
    shared, _, server = topic.partition(".")
    return {"topic": shared, "server": server} if server else {"topic": shared}
