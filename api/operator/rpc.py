"""Calls to the conductor and the scheduler. Only operators come here, so a failure is told as it is."""

import contextlib
from typing import TypeVar

from wharfinger.api.call import Call
from wharfinger.common.errors import Unreachable
from wharfinger.common.http.errors import HttpError
from wharfinger.common.protocol.messages import Failure, Message, Ping

T = TypeVar("T")

# Less than the minute after which proxies give up.
SECONDS = 50.0
# A daemon's queue outlives it, so only a call that takes no work shows quickly that none runs.
PING_SECONDS = 2.0
PINGS = 2


def ask(call: Call, daemon: str, query: Message, answer: type[T]) -> T:
    try:
        _require_listener(call, daemon)
        reply = call.backend.bus.call(daemon, query, SECONDS)
    except Unreachable:
        raise HttpError(503, f"No {daemon} has answered. Is one running, and can it reach the top bus?") from None
    if isinstance(reply, answer):
        return reply
    raise HttpError(503, reply.reason if isinstance(reply, Failure) else f"The {daemon} gave a strange answer.")


def _require_listener(call: Call, daemon: str) -> None:
    """More than one try, since a replica that hangs may take the first."""
    for _ in range(PINGS):
        with contextlib.suppress(Unreachable):
            call.backend.bus.call(daemon, Ping(), PING_SECONDS)
            return
    raise Unreachable(f"No {daemon} listens.")
