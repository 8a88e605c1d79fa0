"""Combining the requests of many threads into batches, without a timer.

Requests that arrive while one batch runs form the next batch. No request joins a running batch, so a result is never
older than its request.
"""

import threading
from collections import deque
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, TypeVar

from wharfinger.common.concurrency.fair_pool import working_for
from wharfinger.common.errors import Unreachable

T = TypeVar("T")
R = TypeVar("R")

# If the running batch takes longer than this, for example waiting for a lock, each queued request runs separately.
MAX_WAIT_SECONDS = 1.0

_ALONE: Any = object()
_LEAD: Any = object()


class _Ticket:
    """One thread's queued request, and its result."""

    def __init__(self, item: Any, keys: Collection[Hashable]) -> None:
        self.item = item
        self.keys = keys
        self.result: Any = _ALONE
        self.outage: Unreachable | None = None
        # Released once, by the thread that takes the ticket from its queue.
        self.called = threading.Lock()
        self.called.acquire()


class Batcher:
    def __init__(self, max_wait: float = MAX_WAIT_SECONDS) -> None:
        self._max_wait = max_wait
        self._lock = threading.Lock()
        # The queue of each lane that has a batch running.
        self._lanes: dict[Hashable, deque[_Ticket]] = {}

    def submit(
        self, run: Callable[[Sequence[T]], Sequence[R]], item: T, lane: Hashable = None, keys: Collection[Hashable] = ()
    ) -> R:
        """`run` returns a result for each item, or raises without any effect. Each item is then retried separately.

        Items share a batch if they have the same `run` and `lane`, and no `keys` in common.
        """
        return self._submit(run, _Ticket(item, keys), (run, lane))

    def share(self, fetch: Callable[..., R], *arguments: Hashable) -> R:
        """Share one call among threads that pass the same arguments.

        They get the same object and must not change it.
        """
        return self._submit(lambda callers: [fetch(*arguments)] * len(callers), _Ticket(None, ()), (fetch, arguments))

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
        if not ticket.called.acquire(timeout=self._max_wait):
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
            # The batch serves several projects, so it must not be limited to the leader's share of the connections.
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
