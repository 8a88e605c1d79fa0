"""Times the phases of a scenario: their rates, latencies, errors and costs."""

import contextlib
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

import urllib3

from bench.load.client import Endpoint, RequestFailed

T = TypeVar("T")


@dataclass(frozen=True)
class Usage:
    """What a cloud has used so far, or for each task of a phase. It includes the database and the broker."""

    cpu_ms: dict[str, float]
    statements: float


@dataclass
class Phase:
    # The tasks that succeeded. Only they count in the rate and the latencies.
    done: int = 0
    errors: dict[str, int] = field(default_factory=dict)
    wall_s: float = 0
    per_s: float = 0
    p50_ms: float = 0
    p99_ms: float = 0
    generator_cpu_s: float = 0
    # The length of the list in the response, for a phase that repeats one GET.
    items: int | None = None
    # The status requests that the tasks made while they waited.
    polls: int | None = None
    cost: Usage | None = None


class Recorder:
    """Runs phases one after another, and keeps their results in `phases`.

    A phase starts no more tasks after `time_limit` seconds. `read_usage` is called before and after it, untimed.
    """

    def __init__(
        self, concurrency: int, time_limit: float = 600, read_usage: Callable[[], Usage] | None = None
    ) -> None:
        self._concurrency = concurrency
        self._time_limit = time_limit
        self._read_usage = read_usage
        self.deadline = 0.0
        self.phases: dict[str, Phase] = {}

    def map(self, task: Callable[[T], object], items: Iterable[T]) -> None:
        """Run tasks concurrently, without recording them."""
        with ThreadPoolExecutor(self._concurrency) as pool:
            list(pool.map(task, items))

    def run_tasks(self, name: str, task: Callable[[T], object], items: Iterable[T]) -> Phase:
        """Run the task for each item, concurrently. A task fails by raising RequestFailed."""
        errors: list[str] = []

        def timed(item: T) -> None:
            began = time.monotonic()
            if began >= self.deadline:
                errors.append("not started")
                return
            try:
                task(item)
            except RequestFailed as error:
                errors.append(str(error))
            except urllib3.exceptions.HTTPError as error:
                errors.append(type(error).__name__)
            else:
                latencies.append(time.monotonic() - began)

        with self._phase(name) as (phase, latencies):
            self.map(timed, items)
        phase.errors = dict(Counter(errors))
        return phase

    def repeat_get(self, name: str, endpoint: Endpoint, path: str, key: str, count: int) -> None:
        """Send one GET `count` times, one at a time. Parsing the response, whose list is under `key`, is not timed."""
        with self._phase(name) as (phase, latencies):
            while len(latencies) < count and (began := time.monotonic()) < self.deadline:
                try:
                    response = endpoint.send("GET", path, timeout=self.deadline - began)
                except urllib3.exceptions.TimeoutError:
                    phase.errors["timed out"] = 1
                    break
                if response.status != 200:
                    raise RequestFailed(f"GET {path}: {response.status} {response.data[:300]!r}")
                latencies.append(time.monotonic() - began)
                phase.items = len(response.json()[key])

    @contextlib.contextmanager
    def _phase(self, name: str) -> Iterator[tuple[Phase, list[float]]]:
        """The caller appends the seconds that each successful task took."""
        phase = self.phases[name] = Phase()
        latencies: list[float] = []
        before = self._read_usage() if self._read_usage else None
        began, cpu = time.monotonic(), time.process_time()
        self.deadline = began + self._time_limit
        yield phase, latencies
        seconds = time.monotonic() - began
        phase.generator_cpu_s = round(time.process_time() - cpu, 2)
        phase.done, phase.wall_s, phase.per_s = len(latencies), round(seconds, 2), round(len(latencies) / seconds, 2)
        if latencies:
            phase.p50_ms, phase.p99_ms = percentile_ms(latencies, 50), percentile_ms(latencies, 99)
        if before and self._read_usage:
            phase.cost = cost_per_task(before, self._read_usage(), max(phase.done, 1))


def percentile_ms(seconds: Sequence[float], percent: int) -> float:
    """By the nearest-rank method, so the result is always one of the samples."""
    return round(1000 * sorted(seconds)[math.ceil(len(seconds) * percent / 100) - 1], 1)


def cost_per_task(before: Usage, after: Usage, tasks: int) -> Usage:
    cpu = {name: (used - before.cpu_ms[name]) / tasks for name, used in after.cpu_ms.items()}
    cpu["total"] = sum(cpu.values())
    statements = (after.statements - before.statements) / tasks
    return Usage({name: round(used, 1) for name, used in cpu.items()}, round(statements, 1))
