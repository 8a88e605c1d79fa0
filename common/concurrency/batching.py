"""Doing the work of many threads at once, with no timer: whatever arrived during one batch makes the next.

Nobody joins a batch that has begun, so a result is never older than the request for it.
"""

import threading
from collections import deque
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, TypeVar

from wharfinger.common.concurrency.fair_pool import working_for
from wharfinger.common.errors import Unreachable

T = TypeVar("T")
R = TypeVar("R")

# Behind a batch that takes longer, as one does that waits for a lock, each goes on alone.
PATIENCE_SECONDS = 1.0

_ALONE: Any = object()
_LEAD: Any = object()


class _Ticket:
    def __init__(self, item: Any, keys: Collection[Hashable]) -> None:
        self.item = item
        self.keys = keys
        self.result: Any = _ALONE
        self.outage: Unreachable | None = None
        # Released once, by whoever takes the ticket from its queue.
        self.called = threading.Lock()
        self.called.acquire()


class Batcher:
    def __init__(self, patience: float = PATIENCE_SECONDS) -> None:
        self._patience = patience
        self._lock = threading.Lock()
        # A lane is here while a batch of it runs.
        self._lanes: dict[Hashable, deque[_Ticket]] = {}

    def submit(
        self, run: Callable[[Sequence[T]], Sequence[R]], item: T, lane: Hashable = None, keys: Collection[Hashable] = ()
    ) -> R:
        """`run` gives a result for each item, or raises having done nothing; then each item is tried alone.

        Items meet if they have the same `run` and `lane`, and none of their `keys` in common.
        """
        return self._submit(run, _Ticket(item, keys), (run, lane))

    def share(self, fetch: Callable[..., R], *arguments: Hashable) -> R:
        """One call for all who ask the same. They get the same object, so none may change it."""
        return self._submit(lambda askers: [fetch(*arguments)] * len(askers), _Ticket(None, ()), (fetch, arguments))

    def _submit(self, run: Callable[[Sequence[Any]], Sequence[R]], ticket: _Ticket, lane: Hashable) -> R:
        self._queue(ticket, lane)
        if ticket.result is _LEAD:
            self._lead(run, ticket, lane)
        if ticket.outage:
            raise Unreachable(*ticket.outage.args) from ticket.outage
        return run([ticket.item])[0] if ticket.result is _ALONE else ticket.result

    def _queue(self, ticket: _Ticket, lane: Hashable) -> None:
        with self._lock:
            if (waiting := self._lanes.get(lane)) is None:
                self._lanes[lane], ticket.result = deque(), _LEAD
                return
            waiting.append(ticket)
        if not ticket.called.acquire(timeout=self._patience):
            with self._lock:
                if ticket in waiting:
                    waiting.remove(ticket)
                    return
            ticket.called.acquire()

    def _lead(self, run: Callable[[Sequence[Any]], Sequence[Any]], leader: _Ticket, lane: Hashable) -> None:
        batch, taken = [leader], set(leader.keys)
        leader.result = _ALONE
        with self._lock:
            waiting = self._lanes[lane]
            while waiting and taken.isdisjoint(waiting[0].keys):
                taken.update(waiting[0].keys)
                batch.append(waiting.popleft())
        try:
            # Other projects wait for it, so it must not wait for the leader's share of the connections.
            with working_for(None):
                results = run([ticket.item for ticket in batch])
            for ticket, result in zip(batch, results, strict=True):
                ticket.result = result
        except Unreachable as outage:
            # The work may have been done, so it is not tried again.
            for ticket in batch:
                ticket.outage = outage
        except Exception:
            if len(batch) == 1:
                raise
        finally:
            with self._lock:
                if waiting:
                    batch.append(waiting.popleft())
                    batch[-1].result = _LEAD
                else:
                    del self._lanes[lane]
            for ticket in batch[1:]:
                ticket.called.release()
