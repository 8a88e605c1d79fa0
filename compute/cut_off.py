"""A host's bus that carries nothing while the driver simulates a network failure."""

from collections.abc import Callable, Sequence
from typing import Any

from wharfinger.common.bus.interface import Answer, Bus, Receive
from wharfinger.common.errors import Unreachable
from wharfinger.common.protocol.directions import Message


class InterruptibleBus:
    """What is sent or received during the interruption is lost, as any message may be."""

    def __init__(self, bus: Bus, is_cut_off: Callable[[], bool]) -> None:
        self._bus = bus
        self._is_cut_off = is_cut_off

    def cast(self, topic: str, messages: Sequence[Message]) -> None:
        if not self._is_cut_off():
            self._bus.cast(topic, messages)

    def backlog(self) -> int:
        return self._bus.backlog()

    def call(self, topic: str, query: Message, timeout: float) -> Message:
        if self._is_cut_off():
            raise Unreachable("The host is cut off.")
        return self._bus.call(topic, query, timeout)

    def listen(self, topic: str, receive: Receive | None = None, answer: Answer | None = None) -> None:
        def receive_unless_cut(messages: list[Any]) -> None:
            if receive and not self._is_cut_off():
                receive(messages)

        def answer_unless_cut(query: Any) -> Message | None:
            return answer(query) if answer and not self._is_cut_off() else None

        self._bus.listen(topic, receive and receive_unless_cut, answer and answer_unless_cut)

    def own_topic(self, topic: str) -> str:
        return self._bus.own_topic(topic)

    def close(self) -> None:
        self._bus.close()
