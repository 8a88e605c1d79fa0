"""The thread that checks a worker's loops and serves /health and /metrics, separately from the daemon's own work."""

import asyncio
import contextlib
import logging
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass
from http import HTTPStatus

import msgspec
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric

from wharfinger.common.concurrency import background_loop
from wharfinger.common.monitoring import collectors
from wharfinger.common.monitoring.multiprocess import SharedMetrics
from wharfinger.common.monitoring.progress import Progress, stall_reason
from wharfinger.common.monitoring.telemetry import CHECK_SECONDS, Telemetry
from wharfinger.common.protocol import versioning

LOG = logging.getLogger(__name__)

# Above this the oldest is closed, so that a flood of connections cannot use up the daemon's file descriptors.
MAX_CLIENTS = 128
REQUEST_BYTES = 16 * 1024
CLIENT_SECONDS = 5
METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


@dataclass
class Monitor:
    program: str
    telemetry: Telemetry
    stall_time: float
    listener: socket.socket | None
    # Set if the daemon has several workers. Any of them answers for all.
    shared: SharedMetrics | None = None

    def __post_init__(self) -> None:
        self._clients: dict[asyncio.StreamWriter, None] = {}
        # Concurrent scrapes share one result.
        self._scrape: asyncio.Task[bytes] | None = None

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with background_loop.running("monitor", self._run):
            yield

    def progress(self) -> list[Progress]:
        """Of the slowest loop of each worker."""
        return self.shared.progress() if self.shared else [min(self.telemetry.progress())]

    def health(self) -> dict[str, str]:
        if reason := stall_reason(self.progress(), self.stall_time):
            return {"status": "stalled", "reason": reason}
        if reason := self.telemetry.problem():
            return {"status": "impaired", "reason": reason}
        return {"status": "ok"}

    def collect(self) -> list[Metric]:
        """All of the daemon's metrics. Each worker has its own series."""
        collected = collectors.gather(self.telemetry.collectors)
        self.telemetry.update_gauges()
        workers = self.shared.metrics() if self.shared else [list(self.telemetry.registry.collect())]
        info = GaugeMetricFamily("wharfinger_workers", "The daemon's workers.", labels=["daemon"])
        info.add_metric([self.program], len(workers))
        build = GaugeMetricFamily("wharfinger_build_info", "Always 1.", labels=["daemon", "version"])
        build.add_metric([self.program, versioning.release()], 1)
        meaning = "Time since the slowest loop made progress."
        ages = GaugeMetricFamily("wharfinger_progress_age_seconds", meaning, labels=["worker"])
        merged: dict[str, Metric] = {}
        for worker, (metrics, progress) in enumerate(zip(workers, self.progress(), strict=True)):
            ages.add_metric([str(worker)], time.monotonic() - progress.at)
            for metric in metrics:
                family = merged.setdefault(metric.name, Metric(metric.name, metric.documentation, metric.type))
                for sample in metric.samples:
                    # The library adds `pid` to gauges with several workers, and `_created` series with one.
                    labels = {name: value for name, value in sample.labels.items() if name != "pid"}
                    if sample.name != f"{metric.name}_created":
                        family.add_sample(sample.name, {**labels, "worker": str(worker)}, sample.value)
        return [info, build, ages, *merged.values(), *collected]

    async def _run(self) -> None:
        async with contextlib.AsyncExitStack() as stack:
            if self.listener:
                server = await asyncio.start_server(self._answer, sock=self.listener, limit=REQUEST_BYTES, backlog=1024)
                stack.callback(server.close)
            while True:
                try:
                    self.telemetry.check_loops(self.stall_time)
                    if self.shared:
                        self.shared.publish(self.telemetry)
                except Exception:
                    LOG.exception("Unexpected error in the monitor, which keeps running.")
                await asyncio.sleep(CHECK_SECONDS)

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """prometheus-client's server has no limit on clients, and the APIs' would use memory on every compute host."""
        self._clients[writer] = None
        if len(self._clients) > MAX_CLIENTS:
            oldest = next(iter(self._clients))
            del self._clients[oldest]
            oldest.transport.abort()
        try:
            async with asyncio.timeout(CLIENT_SECONDS):
                method, target, _ = (await reader.readuntil(b"\r\n\r\n")).split(b" ", 2)
            status, content_type, body = await self._route(method, target.partition(b"?")[0])
            head = f"HTTP/1.0 {status} {status.phrase}\r\nContent-Type: {content_type}\r\nContent-Length: {len(body)}"
            writer.write(f"{head}\r\n\r\n".encode() + (b"" if method == b"HEAD" else body))
            writer.close()
            async with asyncio.timeout(CLIENT_SECONDS):
                await writer.wait_closed()
        except (OSError, EOFError, ValueError, asyncio.LimitOverrunError, asyncio.CancelledError):
            writer.transport.abort()
        finally:
            self._clients.pop(writer, None)

    async def _route(self, method: bytes, path: bytes) -> tuple[HTTPStatus, str, bytes]:
        match method, path:
            case b"GET" | b"HEAD", b"/metrics":
                if not self._scrape or self._scrape.done():
                    self._scrape = asyncio.create_task(asyncio.to_thread(generate_latest, self))
                return HTTPStatus.OK, METRICS_TYPE, await self._scrape
            case b"GET" | b"HEAD", b"/health":
                health = self.health()
                status = HTTPStatus.OK if health["status"] == "ok" else HTTPStatus.SERVICE_UNAVAILABLE
                return status, "application/json", msgspec.json.encode(health) + b"\n"
        return HTTPStatus.NOT_FOUND, "text/plain", b"This port serves only GET /health and GET /metrics.\n"
