"""One thread that sends a bus's casts: at once when they are few, and gathered when they come thick.

A cast wakes three processes whatever it carries, and each of its receiver's transactions costs the same few statements.
"""

import logging
import queue
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from wharfinger.common import sizes
from wharfinger.common.logs import Outage
from wharfinger.common.protocol.messages import Message, encode

LOG = logging.getLogger(__name__)

WAITING_CASTS = 10_000
MESSAGES_PER_CAST = 500
# Once casts to one topic have piled up, which those of a lone request never do, the next are given this long for each.
GATHER_SECONDS = 0.02
MOST_GATHER_SECONDS = 0.15
# A broker that takes this long over one cast is away, and not just busy.
STUCK_SECONDS = 1.0

Cast = tuple[str, Sequence[Message]]


def packed(messages: Sequence[Message]) -> Iterator[str]:
    """As encoded casts, each of which a broker takes."""
    items = (encode([message])[1:-1] for message in messages)
    return (f"[{','.join(batch)}]" for batch in sizes.batches(items, len, MESSAGES_PER_CAST))


class Sender:
    def __init__(self, publish: Callable[[str, str], None], pause: Callable[[float], object], outage: Outage) -> None:
        self._publish = publish
        self._pause = pause
        self._outage = outage
        self._waiting: queue.Queue[Cast | None] = queue.Queue(WAITING_CASTS)
        self._in_hand = 0
        self._publishing_since: float | None = None
        self._thread = threading.Thread(target=self._run, name="bus-send", daemon=True)
        self._thread.start()

    def cast(self, topic: str, messages: Sequence[Message]) -> None:
        try:
            self._waiting.put_nowait((topic, messages))
        except queue.Full:
            self._outage.failed("too many casts are waiting")

    def backlog(self) -> int:
        since = self._publishing_since
        return 0 if since and time.monotonic() - since > STUCK_SECONDS else self._waiting.qsize() + self._in_hand

    def finish(self) -> None:
        """Send what is waiting, and end. This blocks for as long as the broker is away."""
        self._waiting.put(None)
        self.join()

    def join(self, seconds: float | None = None) -> None:
        self._thread.join(seconds)

    def _run(self) -> None:
        while True:
            taken = [self._waiting.get()]
            while not self._waiting.empty() and len(taken) < WAITING_CASTS:
                taken.append(self._waiting.get())
            casts = list(filter(None, taken))
            try:
                self._send(casts)
            except Exception as error:  # noqa: BLE001 - kombu, amqp and socket errors share no base
                self._outage.failed(error)
            self._in_hand, self._publishing_since = 0, None
            if None in taken:
                return
            if piled := max(Counter(topic for topic, _ in casts).values()) - 1:
                self._pause(min(piled * GATHER_SECONDS, MOST_GATHER_SECONDS))

    def _send(self, casts: Sequence[Cast]) -> None:
        """A failure drops the rest too, unless the size of one message may be to blame."""
        by_topic: dict[str, list[Message]] = defaultdict(list)
        for topic, messages in casts:
            by_topic[topic] += messages
        self._in_hand = len(by_topic)
        for topic, messages in by_topic.items():
            self._in_hand -= 1
            for batch in packed(messages):
                self._publishing_since = time.monotonic()
                try:
                    self._publish(topic, batch)
                except Exception as error:
                    if len(batch) <= sizes.BATCH_BYTES + MESSAGES_PER_CAST + 1:
                        raise
                    LOG.warning("A message of %d bytes for %s was not sent: %s", len(batch), topic, error)
                else:
                    self._outage.ended()
