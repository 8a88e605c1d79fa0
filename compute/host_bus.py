"""A host's end of its cell's bus. It signs what the host sends, and answers calls with casts."""

from collections.abc import Sequence
from typing import Any

from wharfinger.common.bus.interface import REPORTS, Answer, Bus, Receive, answer_call
from wharfinger.common.bus.sender import encode_batches
from wharfinger.common.concurrency.actor import of_type
from wharfinger.common.errors import Unreachable
from wharfinger.common.protocol.directions import Message
from wharfinger.common.protocol.messages import Call, Reply
from wharfinger.common.protocol.signing import Signer


class HostBus:
    def __init__(self, bus: Bus, signer: Signer) -> None:
        self._bus = bus
        self._signer = signer

    def cast(self, topic: str, messages: Sequence[Message]) -> None:
        self._bus.cast(topic, list(map(self._signer.sign, encode_batches(messages))))

    def backlog(self) -> int:
        return self._bus.backlog()

    def call(self, topic: str, query: Message, timeout: float) -> Message:
        raise Unreachable("A host makes no calls.")

    def listen(self, topic: str, receive: Receive | None = None, answer: Answer | None = None) -> None:
        def receive_and_answer(messages: list[Any]) -> None:
            if receive and (casts := [message for message in messages if not isinstance(message, Call)]):
                receive(casts)
            for call in of_type(Call, messages):
                answered = answer_call(topic, answer, call.query)
                reply = Reply(host_id=self._signer.host_id, id=call.id, reply_to=call.reply_to, answer=answered)
                self.cast(REPORTS, [reply])

        self._bus.listen(topic, receive_and_answer)

    def own_topic(self, topic: str) -> str:
        return self._bus.own_topic(topic)

    def close(self) -> None:
        self._bus.close()
