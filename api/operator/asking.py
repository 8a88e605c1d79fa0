"""Calls to the conductor and the scheduler. Only operators come here, so a failure is told as it is."""

from typing import TypeVar

from wharfinger.api.call import Call
from wharfinger.common.errors import Unreachable
from wharfinger.common.http.errors import HttpError
from wharfinger.common.messages import Failure, Message

T = TypeVar("T")

# Less than the minute after which proxies give up.
SECONDS = 55.0


def ask(call: Call, daemon: str, query: Message, answer: type[T]) -> T:
    try:
        reply = call.backend.bus.call(daemon, query, SECONDS)
    except Unreachable:
        raise HttpError(503, f"No {daemon} has answered. Is one running, and can it reach the top bus?") from None
    if isinstance(reply, answer):
        return reply
    raise HttpError(503, reply.reason if isinstance(reply, Failure) else f"The {daemon} gave a strange answer.")
