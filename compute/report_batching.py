"""Batching the results of orders that finish together, since each batch costs a journal commit and a cast."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from wharfinger.compute.driver_calls import OrderResult

# The longest time that a result waits for others. It does not wait if no other order is running.
GATHER_SECONDS = 0.01


@dataclass(frozen=True)
class ResultBatch:
    results: Sequence[OrderResult]


class ResultBatcher:
    def __init__(self, seconds: float = GATHER_SECONDS) -> None:
        self._seconds = seconds
        self._idle = threading.Condition(threading.Lock())
        self._in_progress = 0
        self._results: list[OrderResult] = []

    def run(self, job: Callable[[], OrderResult]) -> ResultBatch | None:
        """Called on worker threads. The first job to finish returns the results of all that finish while it waits."""
        with self._idle:
            self._in_progress += 1
        try:
            result = job()
        except BaseException:
            with self._idle:
                self._leave()
            raise
        with self._idle:
            self._leave()
            self._results.append(result)
            if len(self._results) > 1:
                return None
            self._idle.wait_for(lambda: not self._in_progress, self._seconds)
            results, self._results = self._results, []
        return ResultBatch(results)

    def _leave(self) -> None:
        self._in_progress -= 1
        if not self._in_progress:
            self._idle.notify()
