"""Orders that end together are answered together, since each answer costs a commit to the journal and a cast."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from wharfinger.compute.driver_calls import Finished

# The longest that a result waits for others. One that has none under way beside it does not wait.
GATHER_SECONDS = 0.01


@dataclass(frozen=True)
class Gathered:
    results: Sequence[Finished]


class Gathering:
    def __init__(self, seconds: float = GATHER_SECONDS) -> None:
        self._seconds = seconds
        self._quiet = threading.Condition(threading.Lock())
        self._under_way = 0
        self._results: list[Finished] = []

    def run(self, job: Callable[[], Finished]) -> Gathered | None:
        """For worker threads. The first to finish returns the results of all who finish while it waits."""
        with self._quiet:
            self._under_way += 1
        try:
            result = job()
        except BaseException:
            with self._quiet:
                self._leave()
            raise
        with self._quiet:
            self._leave()
            self._results.append(result)
            if len(self._results) > 1:
                return None
            self._quiet.wait_for(lambda: not self._under_way, self._seconds)
            results, self._results = self._results, []
        return Gathered(results)

    def _leave(self) -> None:
        self._under_way -= 1
        if not self._under_way:
            self._quiet.notify()
