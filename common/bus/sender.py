"""The thread that sends a bus's casts: immediately under light load, and in batches under heavy load.

Batching pays because each cast wakes three processes whatever its size, and each transaction of the receiver runs the
same few statements whatever the number of messages.
"""

import logging
import queue
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from wharfinger.common import sizes
from wharfinger.common.logs import Outage
from wharfinger.common.protocol.directions import Message, encode

LOG = logging.getLogger(__name__)

MAX_WAITING_CASTS = 10_000
MESSAGES_PER_CAST = 500
# When several casts to one topic were queued, the sender pauses this long for each of them, to collect a larger batch.
# A single request never causes such a queue.
GATHER_SECONDS = 0.02
MAX_GATHER_SECONDS = 0.15
# A broker that takes this long for one cast is considered down, not just busy.
STUCK_SECONDS = 1.0

Cast = tuple[str, Sequence[Message]]


def encode_batches(messages: Sequence[Message]) -> Iterator[str]:
    """Encode the messages as batches that are each small enough for the broker."""
    items = (encode([message])[1:-1] for message in messages)
    return (f"[{','.join(batch)}]" for batch in sizes.batches(items, len, MESSAGES_PER_CAST))


class Sender:
    def __init__(self, publish: Callable[[str, str], None], pause: Callable[[float], object], outage: Outage) -> None:
        self._publish = publish
        self._pause = pause
        self._outage = outage
        self._waiting: queue.Queue[Cast | None] = queue.Queue(MAX_WAITING_CASTS)
        self._unsent_topics = 0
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
        return 0 if since and time.monotonic() - since > STUCK_SECONDS else self._waiting.qsize() + self._unsent_topics

    def finish(self) -> None:
        """Send the queued casts and stop the thread. Blocks for as long as the broker is down."""
        self._waiting.put(None)
        self.join()

    def join(self, seconds: float | None = None) -> None:
        self._thread.join(seconds)

    def _run(self) -> None:
        while True:
            taken = [self._waiting.get()]
            while not self._waiting.empty() and len(taken) < MAX_WAITING_CASTS:
                taken.append(self._waiting.get())
            casts = list(filter(None, taken))
            try:
                self._send(casts)
            except Exception as error:  # noqa: BLE001 - kombu, amqp and socket errors share no base
                self._outage.failed(error)
            self._unsent_topics, self._publishing_since = 0, None
            if None in taken:
                return
            if queued := max(Counter(topic for topic, _ in casts).values()) - 1:
                self._pause(min(queued * GATHER_SECONDS, MAX_GATHER_SECONDS))

    def _send(self, casts: Sequence[Cast]) -> None:
        """A failure also drops the remaining casts, unless one oversized message may have caused it."""
        by_topic: dict[str, list[Message]] = defaultdict(list)
        for topic, messages in casts:
            by_topic[topic] += messages
        self._unsent_topics = len(by_topic)
        for topic, messages in by_topic.items():
            self._unsent_topics -= 1
            for batch in encode_batches(messages):
                self._publishing_since = time.monotonic()
                try:
                    self._publish(topic, batch)
                except Exception as error:
                    if len(batch) <= sizes.BATCH_BYTES + MESSAGES_PER_CAST + 1:
                        raise
                    LOG.warning("A message of %d bytes for %s was not sent: %s", len(batch), topic, error)
                else:
                    self._outage.ended()
