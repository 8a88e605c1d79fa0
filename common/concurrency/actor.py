"""The event loop that runs a daemon's logic.

The logic is an Actor, whose `handle` and `tick` methods are always called on one thread. It gets time, randomness and
other threads only through its Runtime, so the same code runs in the deterministic simulator.
"""

import contextlib
import logging
import queue
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypeVar

from prometheus_client import Counter

from wharfinger.common.errors import Unreachable
from wharfinger.common.logs import Outage
from wharfinger.common.monitoring.telemetry import Telemetry

LOG = logging.getLogger(__name__)
T = TypeVar("T")

TICK_SECONDS = 0.5
MAX_WAITING_BATCHES = 10_000
ITEMS_PER_ITERATION = 200
STOP_SECONDS = 5.0


class Actor(Protocol):
    def handle(self, items: Sequence[object]) -> None:
        """Process all queued items. If this raises, the items are lost, as any message may be."""

    def tick(self) -> None:
        """Called at start, and then about twice a second."""


class Workers(Protocol):
    def submit(self, job: Callable[[], object]) -> None:
        """Run a job that may block. Its result, unless None, is posted to the actor."""


class TimeSource(Protocol):
    def now(self) -> float: ...
    def set_clock(self) -> None: ...


class Runtime(Protocol):
    """An actor's only access to time, random IDs and threads."""

    def now(self) -> float:
        """The time by the clock of the daemon's database. A host has no database, and uses this only for durations."""

    def set_clock(self) -> None:
        """Synchronize with the database's clock now. Otherwise that happens only every few seconds."""

    def new_id(self) -> str: ...

    def post(self, items: Sequence[object]) -> None:
        """Queue items for the actor, from any thread."""

    def workers(self, name: str, count: int) -> Workers: ...

    def fail(self, reason: str) -> None:
        """End the daemon, since its configuration is wrong."""


class ThreadRuntime:
    def __init__(self, name: str, fail: Callable[[str], None], telemetry: Telemetry, clock: TimeSource | None) -> None:
        self._name = name
        self._clock = clock
        self._fail = fail
        # Only `post` is limited. Job results are never dropped: the actor relies on them, and the number of jobs bounds
        # them.
        self._inbox: queue.SimpleQueue[Sequence[object]] = queue.SimpleQueue()
        self._pools: list[ThreadPoolExecutor] = []
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None
        self._outage = Outage(LOG, name)
        self._overload = Outage(LOG, f"The inbox of {name}")
        self._loop = telemetry.loop("main")
        self._loop.threads = lambda: filter(None, [self._thread])
        registry = telemetry.registry
        telemetry.gauge("wharfinger_inbox_batches", "Batches of messages that wait for the loop.", self._inbox.qsize)
        self._dropped = Counter("wharfinger_dropped_messages", "Messages dropped at a full inbox.", registry=registry)
        self._errors = Counter("wharfinger_loop_errors", "Unexpected errors in the loop.", registry=registry)

    def now(self) -> float:
        return self._clock.now() if self._clock else time.monotonic()

    def set_clock(self) -> None:
        if self._clock:
            self._clock.set_clock()

    def new_id(self) -> str:
        return str(uuid.uuid4())

    def post(self, items: Sequence[object]) -> None:
        if self._inbox.qsize() < MAX_WAITING_BATCHES:
            self._inbox.put(items)
        else:
            self._dropped.inc(len(items))
            self._overload.failed("it is full, so messages are dropped")

    def workers(self, name: str, count: int) -> Workers:
        self._pools.append(pool := ThreadPoolExecutor(count, f"{self._name}-{name}"))
        return _ThreadWorkers(pool, self._inbox.put)

    def fail(self, reason: str) -> None:
        self._fail(reason)

    def start(self, actor: Actor) -> None:
        self._thread = threading.Thread(target=self._run, args=(actor,), name=self._name, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Jobs in progress are abandoned. Their work is requested again after a restart."""
        self._stopping.set()
        self._inbox.put(())
        if self._thread:
            self._thread.join(STOP_SECONDS)
        for pool in self._pools:
            pool.shutdown(wait=False, cancel_futures=True)

    def _run(self, actor: Actor) -> None:
        next_tick = time.monotonic()
        while not self._stopping.is_set():
            self._loop.record_progress()
            try:
                if (idle := next_tick - time.monotonic()) <= 0:
                    try:
                        actor.tick()
                    finally:
                        next_tick = time.monotonic() + TICK_SECONDS
                elif items := self._take(idle):
                    actor.handle(items)
                    self._outage.ended()
            except Unreachable as error:
                self._outage.failed(error)
            except Exception:
                self._errors.inc()
                LOG.exception("%s had an unexpected error, and continues.", self._name)

    def _take(self, timeout: float) -> list[object]:
        try:
            items = list(self._inbox.get(timeout=timeout))
        except queue.Empty:
            self._overload.ended()
            return []
        while len(items) < ITEMS_PER_ITERATION and not self._inbox.empty():
            items += self._inbox.get()
        return items


class _ThreadWorkers:
    def __init__(self, pool: ThreadPoolExecutor, post: Callable[[Sequence[object]], None]) -> None:
        self._pool = pool
        self._post = post

    def submit(self, job: Callable[[], object]) -> None:
        self._pool.submit(self._run, job)

    def _run(self, job: Callable[[], object]) -> None:
        try:
            result = job()
        except Exception:
            LOG.exception("A background job failed.")
        else:
            if result is not None:
                self._post([result])


class Every:
    """A timer that is due at once, and then at most once per interval. Setting the clock back does not stall it."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._last = float("-inf")

    def due(self, now: float) -> bool:
        if 0 <= now - self._last < self._seconds:
            return False
        self._last = now
        return True


def of_type(kind: type[T], items: Sequence[object]) -> list[T]:
    return [item for item in items if isinstance(item, kind)]


@contextlib.contextmanager
def isolated(what: str) -> Iterator[None]:
    """Log an unexpected error in the block, so that it does not stop the rest of the iteration."""
    try:
        yield
    except Unreachable:
        raise
    except Exception:
        LOG.exception("%s failed.", what)


def run_batch_or_each(items: Sequence[T], work: Callable[[Sequence[T]], object]) -> list[T]:
    """Run `work` on all items together or, if that fails, on each item separately. Returns the items that failed."""
    if not items:
        return []
    try:
        work(items)
    except Unreachable:
        raise
    except Exception:
        if len(items) == 1:
            LOG.exception("One item of a batch failed.")
            return list(items)
        return [failed for item in items for failed in run_batch_or_each([item], work)]
    return []
