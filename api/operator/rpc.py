"""Calls to the conductor and the scheduler. Only operators use them, so failures are reported in full."""

import contextlib
from typing import TypeVar

from wharfinger.api.call import Call
from wharfinger.common.errors import Unreachable
from wharfinger.common.http.errors import HttpError
from wharfinger.common.protocol.directions import CallToConductor, CallToScheduler
from wharfinger.common.protocol.messages import Failure, Ping

T = TypeVar("T")

# Less than the minute after which proxies give up.
TIMEOUT_SECONDS = 50.0
# A daemon's queue still exists when the daemon is down, so a ping is the only quick way to detect that.
PING_SECONDS = 2.0
PINGS = 2


def call_daemon(call: Call, daemon: str, query: CallToConductor | CallToScheduler, answer: type[T]) -> T:
    try:
        _require_listener(call, daemon)
        reply = call.backend.bus.call(daemon, query, TIMEOUT_SECONDS)
    except Unreachable:
        raise HttpError(503, f"No {daemon} has answered. Is one running, and can it reach the top bus?") from None
    if isinstance(reply, answer):
        return reply
    raise HttpError(503, reply.reason if isinstance(reply, Failure) else f"The {daemon} sent an unexpected reply.")


def _require_listener(call: Call, daemon: str) -> None:
    """Ping more than once, since a hung replica may take the first ping."""
    for _ in range(PINGS):
        with contextlib.suppress(Unreachable):
            call.backend.bus.call(daemon, Ping(), PING_SECONDS)
            return
    raise Unreachable(f"No {daemon} listens.")
