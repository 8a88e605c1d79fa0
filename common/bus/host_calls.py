"""Calls to hosts, made of two casts.

The reply to an RPC call goes through the broker's default exchange, which reaches every queue by name, so no host may
write to it. Instead, a host signs its Reply like any other message, and its cell passes it on to the caller.
"""

import contextlib
import uuid
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError

from wharfinger.common.bus.interface import REPLIES, Bus, host_topic, read_reply
from wharfinger.common.errors import Unreachable
from wharfinger.common.protocol.directions import CallToHost, Message, encode
from wharfinger.common.protocol.messages import Call, Reply


class HostCaller:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        # The workers of a daemon share its name, and each needs its own replies.
        self._topic = f"{REPLIES}.{uuid.uuid4().hex}"
        # By host ID and call ID.
        self._waiting: dict[tuple[str, str], Future[str]] = {}
        bus.listen(self._topic, self._receive)

    def call(self, host_id: str, query: CallToHost, timeout: float) -> Message:
        """Raises Unreachable if no answer comes in time."""
        topic, call = host_topic(host_id), Call(id=uuid.uuid4().hex, reply_to=self._topic, query=encode([query]))
        self._waiting[host_id, call.id] = reply = Future[str]()
        try:
            self._bus.cast(topic, [call])
            return read_reply(topic, reply.result(timeout))
        except TimeoutError:
            raise Unreachable(f"No answer from {topic}.") from None
        finally:
            del self._waiting[host_id, call.id]

    def _receive(self, replies: Sequence[Reply]) -> None:
        for reply in replies:
            # The reply may be late, or repeated.
            with contextlib.suppress(KeyError, InvalidStateError):
                self._waiting[reply.host_id, reply.id].set_result(reply.answer)
