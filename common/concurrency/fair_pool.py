"""A pool of slots that are shared fairly among owners, such as projects."""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar

Granted = Callable[[], object]

# The owner that this thread works for. None means the daemon itself, or several owners at once.
current_owner: ContextVar[Hashable] = ContextVar("current_owner", default=None)


@contextlib.contextmanager
def working_for(owner: Hashable) -> Iterator[None]:
    before = current_owner.set(owner)
    try:
        yield
    finally:
        current_owner.reset(before)


class Busy(Exception):
    """The owner got no slot before its timeout."""


class FairPool:
    """An owner gets another slot only while it holds fewer than are free, so some always remain for other owners.

    A released slot goes to the waiting owner that holds the fewest.
    """

    def __init__(self, places: int, max_per_owner: int) -> None:
        self._free = places
        self._max_per_owner = max_per_owner
        self._lock = threading.Lock()
        self._held: Counter[Hashable] = Counter()
        # Owners in round-robin order, each with its waiters in order of arrival.
        self._waiting: dict[Hashable, dict[Granted, None]] = {}

    def take(self, owner: Hashable, granted: Granted | None = None) -> bool:
        """Returns whether the owner got a slot immediately.

        If not, `granted` is called when it gets one, on the thread that released the slot.
        """
        with self._lock:
            if self._has_room(owner):
                self._count(owner, 1)
                return True
            if granted:
                self._waiting.setdefault(owner, {})[granted] = None
            return False

    def withdraw(self, owner: Hashable, granted: Granted) -> bool:
        """Stop waiting. Returns False if the slot has been granted meanwhile."""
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
        return self._held[owner] < min(self._max_per_owner, self._free)

    def _count(self, owner: Hashable, change: int) -> None:
        self._free -= change
        self._held[owner] += change
        if not self._held[owner]:
            del self._held[owner]
