"""Buses inside one process, for `wharfinger up`. Messages are encoded as they are for RabbitMQ."""

import threading
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass

from wharfinger.common.bus.interface import Answer, Bus, Receive, answer_call, read_casts, read_reply
from wharfinger.common.errors import Unreachable
from wharfinger.common.protocol.directions import Message, encode

SCHEME = "local://"
BACKLOG_BATCHES = 100


@dataclass(frozen=True)
class _Listener:
    owner: "_LocalBus"
    receive: Receive | None
    answer: Answer | None


class LocalBroker:
    """An in-process replacement for RabbitMQ. Each path of a URL is a separate bus."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.listeners: dict[tuple[str, str], _Listener] = {}
        self.backlog: dict[tuple[str, str], deque[str]] = defaultdict(lambda: deque(maxlen=BACKLOG_BATCHES))

    def open(self, url: str) -> Bus:
        return _LocalBus(self, url.rpartition("/")[2])


class _LocalBus:
    def __init__(self, broker: LocalBroker, url: str) -> None:
        self._broker = broker
        self._url = url

    def cast(self, topic: str, messages: Sequence[Message]) -> None:
        if messages:
            self._deliver(topic, encode(messages))

    def backlog(self) -> int:
        return 0

    def call(self, topic: str, query: Message, timeout: float) -> Message:
        listener = self._broker.listeners.get((self._url, topic))
        if listener is None or listener.answer is None:
            raise Unreachable(f"Nothing listens on {topic}.")
        return read_reply(topic, answer_call(topic, listener.answer, encode([query])))

    def listen(self, topic: str, receive: Receive | None = None, answer: Answer | None = None) -> None:
        with self._broker.lock:
            self._broker.listeners[self._url, topic] = _Listener(self, receive, answer)
            waiting = self._broker.backlog.pop((self._url, topic), ())
        for batch in waiting:
            self._deliver(topic, batch)

    def own_topic(self, topic: str) -> str:
        return topic

    def close(self) -> None:
        with self._broker.lock:
            listeners = self._broker.listeners
            for address in [address for address, listener in listeners.items() if listener.owner is self]:
                del listeners[address]

    def _deliver(self, topic: str, batch: str) -> None:
        with self._broker.lock:
            listener = self._broker.listeners.get((self._url, topic))
            if listener is None:
                self._broker.backlog[self._url, topic].append(batch)
                return
        if listener.receive:
            listener.receive(read_casts(topic, batch))
