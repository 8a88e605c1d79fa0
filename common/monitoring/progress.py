"""Tracking whether a daemon's loops make progress. A loop that is idle, or waits for another service, is healthy."""

import contextlib
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

_waiting_threads: set[int] = set()


@contextlib.contextmanager
def waiting_for_service() -> Iterator[None]:
    """Mark a call to a database or another service. It has its own timeout, and a restart would not shorten it."""
    thread = threading.get_ident()
    is_nested = thread in _waiting_threads
    _waiting_threads.add(thread)
    try:
        yield
    finally:
        if not is_nested:
            _waiting_threads.discard(thread)


class Progress(NamedTuple):
    """When a loop last made progress, by the machine's monotonic clock."""

    at: float
    loop: str
    # False for a worker that is still starting.
    started: bool = True


def stall_reason(workers: Sequence[Progress], stall_time: float) -> str | None:
    slowest = min(workers)
    seconds = time.monotonic() - slowest.at
    return f"The {slowest.loop} loop has made no progress for {seconds:.0f} s." if seconds > stall_time else None


class Loop:
    """Something that must keep making progress. Its owner calls `record_progress` in each iteration."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.progress_at = time.monotonic()
        self.threads: Callable[[], Iterable[threading.Thread]] = tuple
        # For a loop that runs only on demand.
        self.is_idle: Callable[[], bool] = lambda: False

    def record_progress(self) -> None:
        self.progress_at = time.monotonic()

    def check(self) -> None:
        if self.is_idle() or any(thread.ident in _waiting_threads for thread in self.threads()):
            self.record_progress()

    def format_stacks(self) -> str:
        """For the log, once the loop has stalled."""
        frames = sys._current_frames()  # noqa: SLF001 - a documented function, despite its underscore
        found = (frames[thread.ident] for thread in self.threads() if thread.ident in frames)
        return "\n".join(dict.fromkeys("".join(traceback.format_stack(frame)) for frame in found))


class CallTracker:
    """Records the progress of a daemon that only answers calls: when a call ends, and while there is none."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._busy: set[threading.Thread] = set()
        loop.threads = self._busy.copy
        loop.is_idle = lambda: not self._busy

    @contextlib.contextmanager
    def answering(self) -> Iterator[None]:
        self._busy.add(thread := threading.current_thread())
        try:
            yield
        finally:
            self._busy.discard(thread)
            self._loop.record_progress()
