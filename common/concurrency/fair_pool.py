"""A pool whose places are shared fairly among owners, such as projects."""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar

Granted = Callable[[], object]

# For whom this thread works. None is the daemon itself, or several owners at once.
current_owner: ContextVar[Hashable] = ContextVar("current_owner", default=None)


@contextlib.contextmanager
def working_for(owner: Hashable) -> Iterator[None]:
    before = current_owner.set(owner)
    try:
        yield
    finally:
        current_owner.reset(before)


class Busy(Exception):
    """The owner's share stayed full for as long as it would wait."""


class FairPool:
    """An owner gets a further place only while it holds fewer than are free, so each leaves some for the next.

    A place that comes free goes to the waiting owner that holds the fewest.
    """

    def __init__(self, places: int, most_each: int) -> None:
        self._free = places
        self._most_each = most_each
        self._lock = threading.Lock()
        self._held: Counter[Hashable] = Counter()
        # Owners in the order of their turns, each with its waiters in the order of their coming.
        self._waiting: dict[Hashable, dict[Granted, None]] = {}

    def take(self, owner: Hashable, granted: Granted | None = None) -> bool:
        """Whether it has a place at once. If not, `granted` is called when it has, on the thread that gave one back."""
        with self._lock:
            if self._has_room(owner):
                self._count(owner, 1)
                return True
            if granted:
                self._waiting.setdefault(owner, {})[granted] = None
            return False

    def withdraw(self, owner: Hashable, granted: Granted) -> bool:
        """Stop waiting. False if the place has been granted meanwhile."""
        with self._lock:
            if granted not in (queue := self._waiting.get(owner, {})):
                return False
            del queue[granted]
            if not queue:
                del self._waiting[owner]
            return True

    def give_back(self, owner: Hashable) -> None:
        with self._lock:
            self._count(owner, -1)
            while self._waiting and self._has_room(first := min(self._waiting, key=self._held.__getitem__)):
                queue = self._waiting.pop(first)
                del queue[granted := next(iter(queue))]
                if queue:
                    self._waiting[first] = queue
                self._count(first, 1)
                granted()

    @contextlib.contextmanager
    def holding(self, owner: Hashable, wait: float = 0) -> Iterator[None]:
        granted = threading.Event()
        if not (self.take(owner, granted.set) or granted.wait(wait)) and self.withdraw(owner, granted.set):
            raise Busy
        try:
            yield
        finally:
            self.give_back(owner)

    def _has_room(self, owner: Hashable) -> bool:
        return self._held[owner] < min(self._most_each, self._free)

    def _count(self, owner: Hashable, change: int) -> None:
        self._free -= change
        self._held[owner] += change
        if not self._held[owner]:
            del self._held[owner]
