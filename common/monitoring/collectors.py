"""Metrics that must be read from a database.

A survey runs only when a scrape finds it out of date, on a thread of its own, and never twice at once. A scrape waits
for it briefly, and then makes do with the one before.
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
# After this much longer without an answer, what was read before is no longer shown.
OVERDUE_SECONDS = 60.0


class Collector:
    def __init__(self, name: str, interval: float, take: Callable[[], Iterable[Metric]]) -> None:
        self.name = name
        self._interval = interval
        self._take = take
        self._lock = threading.Lock()
        self._idle = threading.Event()
        self._idle.set()
        self._began = float("-inf")
        self._found: list[Metric] | None = None
        self._outage = Outage(LOG, f"The survey of the {name}")

    def renew(self) -> None:
        with self._lock:
            if self._idle.is_set() and time.monotonic() - self._began >= self._interval:
                self._idle.clear()
                self._began = time.monotonic()
                threading.Thread(target=self._run, name=f"survey-{self.name}", daemon=True).start()

    def result(self, deadline: float) -> list[Metric] | None:
        """None if it failed, or has not answered yet."""
        ended = self._idle.wait(max(deadline - time.monotonic(), 0))
        return self._found if ended or time.monotonic() - self._began < OVERDUE_SECONDS else None

    def _run(self) -> None:
        try:
            self._found = list(self._take())
            self._outage.ended()
        except Unreachable as error:
            self._found = None
            self._outage.failed(error)
        except Exception:
            self._found = None
            LOG.exception("The survey of the %s failed.", self.name)
        finally:
            self._idle.set()


def gather(surveys: Sequence[Collector]) -> list[Metric]:
    deadline = time.monotonic() + WAIT_SECONDS
    for survey in surveys:
        survey.renew()
    up = GaugeMetricFamily("wharfinger_survey_up", "Whether the survey could be taken.", labels=["survey"])
    families: list[Metric] = [up] if surveys else []
    for survey in surveys:
        found = survey.result(deadline)
        up.add_metric([survey.name], found is not None)
        families += found or ()
    return families
