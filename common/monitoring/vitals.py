"""One worker's loops and metrics. Nothing here is global, since one process may hold many daemons."""

import logging
import time
from collections.abc import Callable

import msgspec
from prometheus_client import CollectorRegistry

from wharfinger.common.monitoring.collectors import Collector
from wharfinger.common.monitoring.progress import Loop

LOG = logging.getLogger(__name__)

LOOK_SECONDS = 1.0


class Family(msgspec.Struct, frozen=True, array_like=True):
    name: str
    help: str
    type: str
    samples: list[tuple[str, dict[str, str], float]]


class Reading(msgspec.Struct, frozen=True):
    # The loop that has gone longest without turning, and when it last did, by the machine's monotonic clock.
    slowest: str
    turned_at: float
    started: bool = True
    families: list[Family] = []


class Vitals:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.surveys: list[Collector] = []
        # What keeps the daemon from working, though its loops turn.
        self.problem: Callable[[], str | None] = lambda: None
        self._loops: list[Loop] = []
        self._stalled: set[Loop] = set()

    def loop(self, name: str) -> Loop:
        self._loops.append(loop := Loop(name))
        return loop

    def look(self, stall_time: float) -> None:
        for loop in self._loops:
            loop.look(overdue=LOOK_SECONDS * 1.5)
        stalled = {loop for loop in self._loops if time.monotonic() - loop.turned_at > stall_time}
        for loop in stalled - self._stalled:
            LOG.error("The %s loop has not turned for %d s. It is at:\n%s", loop.name, stall_time, loop.stacks())
        for loop in self._stalled - stalled:
            LOG.info("The %s loop turns again.", loop.name)
        self._stalled = stalled

    def read(self, *, metrics: bool) -> Reading:
        slowest = min(self._loops or [Loop("main")], key=lambda loop: loop.turned_at)
        families = [
            Family(
                metric.name,
                metric.documentation,
                metric.type,
                [(s.name, s.labels, float(s.value)) for s in metric.samples if s.name != f"{metric.name}_created"],
            )
            for metric in (self.registry.collect() if metrics else ())
        ]
        return Reading(slowest.name, slowest.turned_at, families=families)
