"""Telling a loop that is wedged from one that is idle, or waiting out somebody else's failure."""

import contextlib
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from types import FrameType

# A thread inside one of these is waiting for a database or a neighbour service. Each such wait has a timeout
# of its own, and a restart would not shorten it. Reading that off the stack costs the work itself nothing.
OUTSIDE = ("pymysql.", "sqlalchemy.engine.default", "sqlalchemy.pool.", "urllib3.", "ssl")


class Loop:
    """Something that must keep turning. Its owner calls `turned` whenever it has."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.turned_at = time.monotonic()
        self.threads: Callable[[], Iterable[threading.Thread]] = tuple
        # For a loop that turns only on demand: makes it turn once, if it can. Must not block.
        self.nudge: Callable[[], None] = lambda: None

    def turned(self) -> None:
        self.turned_at = time.monotonic()

    def look(self, overdue: float) -> None:
        self.nudge()
        if time.monotonic() - self.turned_at > overdue and any(map(_waits_outside, self._frames())):
            self.turned()

    def stacks(self) -> str:
        return "\n".join(dict.fromkeys("".join(traceback.format_stack(frame)) for frame in self._frames()))

    def _frames(self) -> list[FrameType]:
        frames = sys._current_frames()
        return [frames[thread.ident] for thread in self.threads() if thread.ident in frames]


class Calls:
    """The loop of a daemon that only answers calls: it turns when one ends, and while there is none."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._busy: set[threading.Thread] = set()
        loop.threads = self._busy.copy
        loop.nudge = lambda: None if self._busy else loop.turned()

    @contextlib.contextmanager
    def answering(self) -> Iterator[None]:
        self._busy.add(thread := threading.current_thread())
        try:
            yield
        finally:
            self._busy.discard(thread)
            self._loop.turned()


def _waits_outside(top: FrameType) -> bool:
    return any(frame.f_globals.get("__name__", "").startswith(OUTSIDE) for frame, _ in traceback.walk_stack(top))
