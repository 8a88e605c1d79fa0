"""How a daemon's logic is run.

The logic is an Actor: it is told "handle these messages" and "time has passed", always on one thread, and gets time,
randomness and other threads only through its Runtime. So the same code runs under the seeded simulator.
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

from prometheus_client import Counter, Gauge

from wharfinger.common.errors import Unreachable
from wharfinger.common.logs import Outage
from wharfinger.common.monitoring.vitals import Vitals

LOG = logging.getLogger(__name__)
T = TypeVar("T")

TICK_SECONDS = 0.5
WAITING_BATCHES = 10_000
ITEMS_PER_TURN = 200
STOP_SECONDS = 5.0


class Actor(Protocol):
    def handle(self, items: Sequence[object]) -> None:
        """Deal with everything that is waiting. If this raises, the items are lost, as any message may be."""

    def tick(self) -> None:
        """Called first, and then about twice a second."""


class Workers(Protocol):
    def submit(self, job: Callable[[], object]) -> None:
        """Run a job that may block. Its result, unless None, is posted to the actor."""


class TimeSource(Protocol):
    def now(self) -> float: ...
    def set_clock(self) -> None: ...


class Runtime(Protocol):
    def now(self) -> float:
        """By the clock of the daemon's database. A host has none, and only measures how long things take."""

    def set_clock(self) -> None:
        """Ask the database for the time, which `now` otherwise does only every few seconds."""

    def new_id(self) -> str: ...

    def post(self, items: Sequence[object]) -> None:
        """Queue items for the actor, from any thread."""

    def workers(self, name: str, count: int) -> Workers: ...

    def fail(self, reason: str) -> None:
        """End the daemon, since its configuration is wrong."""


class ThreadRuntime:
    def __init__(self, name: str, fail: Callable[[str], None], vitals: Vitals, clock: TimeSource | None) -> None:
        self._name = name
        self._clock = clock
        self._fail = fail
        # Results of jobs are bounded by the jobs, and an actor counts on getting them, so only posts are limited.
        self._inbox: queue.SimpleQueue[Sequence[object]] = queue.SimpleQueue()
        self._pools: list[ThreadPoolExecutor] = []
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None
        self._outage = Outage(LOG, name)
        self._overload = Outage(LOG, f"The inbox of {name}")
        self._loop = vitals.loop("main")
        self._loop.threads = lambda: filter(None, [self._thread])
        registry = vitals.registry
        waiting = Gauge("wharfinger_inbox_batches", "Batches of messages that wait for the loop.", registry=registry)
        waiting.set_function(self._inbox.qsize)
        self._dropped = Counter("wharfinger_dropped_messages", "Messages that met a full inbox.", registry=registry)
        self._errors = Counter("wharfinger_loop_errors", "Unexpected errors in the loop.", registry=registry)

    def now(self) -> float:
        return self._clock.now() if self._clock else time.monotonic()

    def set_clock(self) -> None:
        if self._clock:
            self._clock.set_clock()

    def new_id(self) -> str:
        return str(uuid.uuid4())

    def post(self, items: Sequence[object]) -> None:
        if self._inbox.qsize() < WAITING_BATCHES:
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
        """Jobs in progress are abandoned: whatever they were doing is asked for again after a restart."""
        self._stopping.set()
        self._inbox.put(())
        if self._thread:
            self._thread.join(STOP_SECONDS)
        for pool in self._pools:
            pool.shutdown(wait=False, cancel_futures=True)

    def _run(self, actor: Actor) -> None:
        next_tick = time.monotonic()
        while not self._stopping.is_set():
            self._loop.turned()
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
                LOG.exception("%s met an unexpected error, and carries on.", self._name)

    def _take(self, timeout: float) -> list[object]:
        try:
            items = list(self._inbox.get(timeout=timeout))
        except queue.Empty:
            self._overload.ended()
            return []
        while len(items) < ITEMS_PER_TURN and not self._inbox.empty():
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
    """True at most once in each interval, the first time at once. A clock that is set back does not stall it."""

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
    """An unexpected error here does not stop the rest of the turn."""
    try:
        yield
    except Unreachable:
        raise
    except Exception:
        LOG.exception("%s failed.", what)


def isolating(items: Sequence[T], work: Callable[[Sequence[T]], object]) -> list[T]:
    """Do the work on all items at once, or failing that on each alone. Returns those that failed."""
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
        return [failed for item in items for failed in isolating([item], work)]
    return []
