"""The interface of a message bus, and the names of its topics."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from wharfinger.common.concurrency.actor import Every
from wharfinger.common.errors import Unreachable
from wharfinger.common.protocol import directions
from wharfinger.common.protocol.directions import Direction, Message, decode, encode
from wharfinger.common.protocol.messages import Failure, Ping, Reply, TopBusProbe

LOG = logging.getLogger(__name__)

# Topics of the top bus.
CONDUCTOR = "conductor"
SCHEDULER = "scheduler"

# Topics of a cell's bus.
CELL = "cell"
REPORTS = "reports"
UPWARD = "upward"
HOSTS = "host"
REPLIES = "replies"

# A listener is given only the types that `TRAFFIC` lists for its topic.
Receive = Callable[[list[Any]], None]
# An answer of None reaches the caller as no answer at all.
Answer = Callable[[Any], Message | None]


class Traffic(NamedTuple):
    """What may be sent on a topic."""

    casts: Direction | None = None
    calls: Direction | None = None
    replies: Direction = Failure


TRAFFIC = {
    CONDUCTOR: Traffic(directions.ToConductor, directions.CallToConductor, directions.ReplyFromConductor),
    SCHEDULER: Traffic(None, directions.CallToScheduler, directions.ReplyFromScheduler),
    # A cell refuses a Ping, which shows `wharfinger check` that it is listening.
    CELL: Traffic(directions.ConductorToCell, Ping),
    REPORTS: Traffic(directions.FromHosts),
    UPWARD: Traffic(directions.CellToConductor),
    # Its calls and their replies travel inside casts: see host_calls.py.
    HOSTS: Traffic(directions.ToHost, directions.CallToHost, directions.ReplyFromHost),
    REPLIES: Traffic(Reply),
}


def host_topic(host_id: str) -> str:
    return f"{HOSTS}.{host_id}"


class Bus(Protocol):
    def cast(self, topic: str, messages: Sequence[Message]) -> None:
        """Send to one of the topic's listeners. Never blocks or raises; the messages may be lost."""

    def backlog(self) -> int:
        """How many casts are waiting to be sent. Returns 0 while the broker is not accepting casts."""

    def call(self, topic: str, query: Message, timeout: float) -> Message:
        """Ask one of the topic's listeners. Raises Unreachable if no answer comes in time."""

    def listen(self, topic: str, receive: Receive | None = None, answer: Answer | None = None) -> None:
        """Receive the topic's casts and calls, on any thread, until the bus is closed. Never blocks."""

    def own_topic(self, topic: str) -> str:
        """The topic that reaches only this process, among all listeners of `topic`."""

    def close(self) -> None: ...


OpenBus = Callable[[str], Bus]


def read_casts(topic: str, batch: str) -> list[Message]:
    """The listener's side of a cast."""
    return decode(batch, _traffic(topic).casts, topic)


def read_reply(topic: str, encoded: str) -> Message:
    """The caller's side of a call. Raises Unreachable if the topic's listeners may not send this reply."""
    for reply in decode(encoded, _traffic(topic).replies, topic):
        return reply
    raise Unreachable(f"The answer from {topic} could not be read.")


def answer_call(topic: str, answer: Answer | None, encoded: str) -> str:
    """The listener's side of a call. If answering fails, the caller gets a Failure."""
    queries = decode(encoded, _traffic(topic).calls, topic)
    if not (answer and queries):
        return encode([Failure("This release cannot answer that call.")])
    try:
        reply = answer(queries[0])
        return encode([] if reply is None else [reply])
    except Unreachable as error:
        return encode([Failure(str(error))])
    except Exception as error:
        LOG.exception("Could not answer %s.", type(queries[0]).__name__)
        return encode([Failure(f"An unexpected {type(error).__name__} occurred.")])


def _traffic(topic: str) -> Traffic:
    """`cell.NAME`, the topic of one replica or host, carries the same messages as `cell`."""
    return TRAFFIC[topic.partition(".")[0]]


class TopBusCheck:
    """Detects a cell that is connected to the top bus, for which it must hold no credential.

    A URL does not say which bus it names. So for its first minute the daemon sends probes to the conductor's topic.
    Only on the top bus does a conductor receive them, and it answers Rejected.
    """

    def __init__(self, bus: Bus, own_topic: str, probe_id: str) -> None:
        self.id = probe_id
        self._bus = bus
        self._probe = TopBusProbe(own_topic, probe_id)
        self._probes_left = 20
        self._probes = Every(3)

    def tick(self, now: float) -> None:
        if self._probes_left and self._probes.due(now):
            self._probes_left -= 1
            self._bus.cast(CONDUCTOR, [self._probe])
