"""Metrics that must be read from a database.

A collector runs only when a scrape finds its result out of date. It runs on its own thread, and never twice at once.
A scrape waits for it briefly, and then uses the previous result.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence

from prometheus_client.core import GaugeMetricFamily, Metric

from wharfinger.common.errors import Unreachable
from wharfinger.common.logs import Outage

LOG = logging.getLogger(__name__)

WAIT_SECONDS = 3.0
# If a collector runs for longer than this, its previous result is no longer shown.
OVERDUE_SECONDS = 60.0


class Collector:
    def __init__(self, name: str, interval: float, collect: Callable[[], Iterable[Metric]]) -> None:
        self.name = name
        self._interval = interval
        self._collect = collect
        self._lock = threading.Lock()
        self._idle = threading.Event()
        self._idle.set()
        self._started_at = float("-inf")
        self._metrics: list[Metric] | None = None
        self._outage = Outage(LOG, f"Collecting the {name} metrics")

    def refresh(self) -> None:
        with self._lock:
            if self._idle.is_set() and time.monotonic() - self._started_at >= self._interval:
                self._idle.clear()
                self._started_at = time.monotonic()
                threading.Thread(target=self._run, name=f"collect-{self.name}", daemon=True).start()

    def result(self, deadline: float) -> list[Metric] | None:
        """None if the collector failed, or has not finished yet."""
        ended = self._idle.wait(max(deadline - time.monotonic(), 0))
        return self._metrics if ended or time.monotonic() - self._started_at < OVERDUE_SECONDS else None

    def _run(self) -> None:
        try:
            self._metrics = list(self._collect())
            self._outage.ended()
        except Unreachable as error:
            self._metrics = None
            self._outage.failed(error)
        except Exception:
            self._metrics = None
            LOG.exception("Collecting the %s metrics failed.", self.name)
        finally:
            self._idle.set()


def gather(collectors: Sequence[Collector]) -> list[Metric]:
    deadline = time.monotonic() + WAIT_SECONDS
    for collector in collectors:
        collector.refresh()
    up = GaugeMetricFamily("wharfinger_survey_up", "Whether the data could be read.", labels=["survey"])
    families: list[Metric] = [up] if collectors else []
    for collector in collectors:
        found = collector.result(deadline)
        up.add_metric([collector.name], found is not None)
        families += found or ()
    return families
