"""One worker's loops and metrics. The registry is not global, because one process may run many daemons."""

import logging
import time
from collections.abc import Callable

from prometheus_client import CollectorRegistry, Gauge

from wharfinger.common.monitoring.collectors import Collector
from wharfinger.common.monitoring.progress import Loop, Progress

LOG = logging.getLogger(__name__)

CHECK_SECONDS = 1.0


class Telemetry:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.collectors: list[Collector] = []
        # Returns what prevents the daemon from working, although its loops make progress.
        self.problem: Callable[[], str | None] = lambda: None
        self._gauges: dict[Gauge, Callable[[], float]] = {}
        self._loops: list[Loop] = []
        self._stalled: set[Loop] = set()

    def gauge(self, name: str, documentation: str, read: Callable[[], float]) -> None:
        """Use this instead of `Gauge.set_function`, which does not work in prometheus-client's multiprocess mode."""
        self._gauges[Gauge(name, documentation, registry=self.registry)] = read

    def update_gauges(self) -> None:
        for gauge, read in self._gauges.items():
            gauge.set(read())

    def loop(self, name: str) -> Loop:
        self._loops.append(loop := Loop(name))
        return loop

    def progress(self) -> list[Progress]:
        """Of each loop. A daemon with no loop always makes progress."""
        return [Progress(loop.progress_at, loop.name) for loop in self._loops or [Loop("main")]]

    def check_loops(self, stall_time: float) -> None:
        """Log each loop that has stalled or recovered since the last call."""
        for loop in self._loops:
            loop.check()
        stalled = {loop for loop in self._loops if time.monotonic() - loop.progress_at > stall_time}
        for loop in stalled - self._stalled:
            stacks = loop.format_stacks()
            LOG.error("The %s loop has made no progress for %d s. It is at:\n%s", loop.name, stall_time, stacks)
        for loop in self._stalled - stalled:
            LOG.info("The %s loop makes progress again.", loop.name)
        self._stalled = stalled
