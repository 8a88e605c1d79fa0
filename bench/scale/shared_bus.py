"""One connection to RabbitMQ for many hosts, each with its own queue.

oslo.messaging takes two connections and several threads for each listener, so this uses its message format directly.
Each host's cast is still a separate message, so the cell does the same work as for real hosts.
"""

import socket
import uuid
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

import amqp
import msgspec

from wharfinger.common.bus.host_access import REPORTS_EXCHANGE
from wharfinger.common.bus.interface import Answer, Receive, read_casts
from wharfinger.common.errors import Unreachable
from wharfinger.common.protocol.directions import Message, encode


class SharedBus:
    """Messages are delivered only while `receive` runs."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self._connection = amqp.Connection(
            f"{parts.hostname}:{parts.port}", parts.username, parts.password, virtual_host=parts.path[1:]
        )
        self._connection.connect()
        self._channel = self._connection.channel()
        self.socket: socket.socket = self._connection.sock

    def declare(self, topic: str) -> None:
        self._channel.queue_declare(topic, auto_delete=False)

    def cast(self, topic: str, messages: Sequence[Message]) -> None:
        request = {"method": "receive", "args": {"batch": encode(messages)}, "_unique_id": uuid.uuid4().hex}
        body = msgspec.json.encode({"oslo.version": "2.0", "oslo.message": msgspec.json.encode(request).decode()})
        message = amqp.Message(body, content_type="application/json", content_encoding="utf-8")
        self._channel.basic_publish(message, REPORTS_EXCHANGE, topic)

    def backlog(self) -> int:
        return 0

    def call(self, topic: str, query: Message, timeout: float) -> Message:
        raise Unreachable("A simulated host makes no calls.")

    def listen(self, topic: str, receive: Receive | None = None, answer: Answer | None = None) -> None:
        def deliver(message: Any) -> None:
            request = msgspec.json.decode(msgspec.json.decode(message.body)["oslo.message"])
            if receive:
                receive(read_casts(topic, request["args"]["batch"]))

        self._channel.basic_consume(topic, no_ack=True, callback=deliver)

    def own_topic(self, topic: str) -> str:
        return topic

    def receive(self) -> None:
        """Deliver one message. Call this when the socket is readable."""
        self._connection.drain_events()

    def close(self) -> None:
        self._connection.close()
