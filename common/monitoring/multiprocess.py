"""Sharing metrics between a daemon's workers, with prometheus-client's multiprocess mode.

Each worker number has its own directory, so that its series can have the label `worker`. A worker that replaces another
continues its counters.
"""

import os
import time
from pathlib import Path

from prometheus_client import Gauge, values
from prometheus_client.core import Metric
from prometheus_client.multiprocess import MultiProcessCollector

from wharfinger.common.monitoring.progress import Progress
from wharfinger.common.monitoring.telemetry import Telemetry

# It is not exported. The health check and the watchdog read it.
PROGRESS_METRIC = "loop_progress"


class SharedMetrics:
    """Created before the fork."""

    def __init__(self, parent: Path, workers: int) -> None:
        self._folders = [parent / str(number) for number in range(workers)]
        for folder in self._folders:
            folder.mkdir()
        self._starting = Progress(time.monotonic(), "start", started=False)

    def enable(self, worker: int) -> None:
        """Call this in a worker, before it creates a metric."""
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(self._folders[worker])
        # The library chooses its mode on import, which is before the number of workers is known.
        values.ValueClass = values.MultiProcessValue(lambda: worker)  # type: ignore[no-untyped-call]
        self._progress = Gauge(PROGRESS_METRIC, "When the loop last made progress.", ["loop"], registry=None)

    def publish(self, telemetry: Telemetry) -> None:
        telemetry.update_gauges()
        for each in telemetry.progress():
            self._progress.labels(each.loop).set(each.at)

    def metrics(self) -> list[list[Metric]]:
        """Of each worker."""
        return [[metric for metric in _read(folder) if metric.name != PROGRESS_METRIC] for folder in self._folders]

    def progress(self) -> list[Progress]:
        """Of the slowest loop of each worker."""
        return [min(_loops(_read(folder)), default=self._starting) for folder in self._folders]


def _read(folder: Path) -> list[Metric]:
    return list(MultiProcessCollector(None, folder).collect())  # type: ignore[no-untyped-call]


def _loops(metrics: list[Metric]) -> list[Progress]:
    samples = (sample for metric in metrics if metric.name == PROGRESS_METRIC for sample in metric.samples)
    # A new series is 0 for a moment.
    return [Progress(sample.value, sample.labels["loop"]) for sample in samples if sample.value]
