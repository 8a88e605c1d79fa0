"""Where keystonemiddleware keeps validated tokens when there is no memcached.

Its own fallback has no bound, and looks at every entry on every request.
"""

import threading
import time as clock
from collections import OrderedDict
from typing import Generic, TypeVar

T = TypeVar("T")

MOST_TOKENS = 10_000


class TokenCache(Generic[T]):
    """The part of a memcached client that the middleware uses. When it is full, the oldest entry goes."""

    def __init__(self, size: int = MOST_TOKENS) -> None:
        self._size = size
        self._entries: OrderedDict[str, tuple[float, T]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: str) -> T | None:
        expiry, value = self._entries.get(key, (0.0, None))
        return value if clock.monotonic() < expiry else None

    def set(self, key: str, value: T, time: int) -> None:
        with self._lock:
            self._entries.pop(key, None)
            self._entries[key] = clock.monotonic() + time, value
            if len(self._entries) > self._size:
                self._entries.popitem(last=False)
