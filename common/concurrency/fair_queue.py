"""A round-robin queue, in which one owner's backlog delays only that owner."""

import itertools
from collections.abc import Container
from typing import Generic, TypeVar

T = TypeVar("T")


class FairQueue(Generic[T]):
    """Holds one item per owner and key. A later item replaces the earlier one."""

    def __init__(self) -> None:
        # In round-robin order. No queue is empty.
        self._queues: dict[str, dict[str, T]] = {}
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def count(self, owner: str) -> int:
        return len(self._queues.get(owner, ()))

    def owners(self, at_least: int = 1) -> set[str]:
        return {owner for owner, queue in self._queues.items() if len(queue) >= at_least}

    def get(self, owner: str, key: str) -> T | None:
        return self._queues.get(owner, {}).get(key)

    def add(self, owner: str, key: str, item: T) -> None:
        queue = self._queues.setdefault(owner, {})
        self._length += key not in queue
        queue[key] = item

    def take(self, count: int, exclude: Container[str] = ()) -> list[T]:
        """Take an equal share of each owner's oldest items. Owners that get none are served first next time."""
        taken: list[T] = []
        while len(taken) < count and (owners := [owner for owner in self._queues if owner not in exclude]):
            room = count - len(taken)
            for owner in owners[:room]:
                queue = self._queues.pop(owner)
                taken += [queue.pop(key) for key in list(itertools.islice(queue, max(room // len(owners), 1)))]
                if queue:
                    self._queues[owner] = queue
        self._length -= len(taken)
        return taken
