"""The thread that watches a worker's loops, and serves /health and /metrics apart from the daemon's real work."""

import asyncio
import contextlib
import logging
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from http import HTTPStatus

import msgspec
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric

from wharfinger.common.concurrency import background_loop
from wharfinger.common.monitoring import collectors
from wharfinger.common.monitoring.board import Board
from wharfinger.common.monitoring.vitals import LOOK_SECONDS, Reading, Vitals
from wharfinger.common.protocol import versioning

LOG = logging.getLogger(__name__)

# Past this the oldest goes, so that a flood of connections leaves the daemon its files.
MOST_CLIENTS = 128
REQUEST_BYTES = 16 * 1024
CLIENT_SECONDS = 5
METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def stall(readings: Sequence[Reading], stall_time: float) -> str | None:
    """What is wrong, if a loop of any worker has stopped turning."""
    worst = min(readings, key=lambda reading: reading.turned_at)
    seconds = time.monotonic() - worst.turned_at
    return f"The {worst.slowest} loop has not turned for {seconds:.0f} s." if seconds > stall_time else None


@dataclass
class Monitor:
    program: str
    vitals: Vitals
    stall_time: float
    listener: socket.socket | None
    # For one of several workers.
    board: Board | None = None
    worker: int = 0

    def __post_init__(self) -> None:
        self._posting = threading.Lock()
        self._clients: dict[asyncio.StreamWriter, None] = {}
        # Scrapes that come together share one.
        self._scrape: asyncio.Task[bytes] | None = None

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with background_loop.running("monitor", self._run):
            yield

    def readings(self, *, metrics: bool = False) -> list[Reading]:
        if not self.board:
            return [self.vitals.read(metrics=metrics)]
        # Its own come from the board too, so that no later scrape, of any worker, shows a counter lower.
        with self._posting:
            self.board.post(self.worker, self.vitals.read(metrics=True))
        return self.board.read()

    def health(self) -> dict[str, str]:
        if reason := stall(self.readings(), self.stall_time):
            return {"status": "stalled", "reason": reason}
        if reason := self.vitals.problem():
            return {"status": "impaired", "reason": reason}
        return {"status": "ok"}

    def collect(self) -> list[Metric]:
        """The daemon's metrics. Each worker has its own series, so one that is replaced resets only those."""
        surveyed = collectors.gather(self.vitals.surveys)
        readings = self.readings(metrics=True)
        info = GaugeMetricFamily("wharfinger_workers", "The daemon's workers.", labels=["daemon"])
        info.add_metric([self.program], len(readings))
        build = GaugeMetricFamily("wharfinger_build_info", "Always 1.", labels=["daemon", "version"])
        build.add_metric([self.program, versioning.release()], 1)
        ages = GaugeMetricFamily("wharfinger_progress_age_seconds", "Since its slowest loop turned.", labels=["worker"])
        merged: dict[str, Metric] = {}
        for worker, reading in enumerate(readings):
            ages.add_metric([str(worker)], time.monotonic() - reading.turned_at)
            for family in reading.families:
                metric = merged.setdefault(family.name, Metric(family.name, family.help, family.type))
                for name, labels, value in family.samples:
                    metric.add_sample(name, {**labels, "worker": str(worker)}, value)
        return [info, build, ages, *merged.values(), *surveyed]

    async def _run(self) -> None:
        async with contextlib.AsyncExitStack() as stack:
            if self.listener:
                server = await asyncio.start_server(self._answer, sock=self.listener, limit=REQUEST_BYTES, backlog=1024)
                stack.callback(server.close)
            while True:
                try:
                    self.vitals.look(self.stall_time)
                    if self.board:
                        self.readings()
                except Exception:
                    LOG.exception("The monitor met an unexpected error, and carries on.")
                await asyncio.sleep(LOOK_SECONDS)

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Not on the APIs' server, whose libraries would weigh on every compute host."""
        self._clients[writer] = None
        if len(self._clients) > MOST_CLIENTS:
            oldest = next(iter(self._clients))
            del self._clients[oldest]
            oldest.transport.abort()
        try:
            async with asyncio.timeout(CLIENT_SECONDS):
                method, target, _ = (await reader.readuntil(b"\r\n\r\n")).split(b" ", 2)
            status, content_type, body = await self._look_up(method, target.partition(b"?")[0])
            head = f"HTTP/1.0 {status} {status.phrase}\r\nContent-Type: {content_type}\r\nContent-Length: {len(body)}"
            writer.write(f"{head}\r\n\r\n".encode() + (b"" if method == b"HEAD" else body))
            writer.close()
            async with asyncio.timeout(CLIENT_SECONDS):
                await writer.wait_closed()
        except (OSError, EOFError, ValueError, asyncio.LimitOverrunError, asyncio.CancelledError):
            writer.transport.abort()
        finally:
            self._clients.pop(writer, None)

    async def _look_up(self, method: bytes, path: bytes) -> tuple[HTTPStatus, str, bytes]:
        match method, path:
            case b"GET" | b"HEAD", b"/metrics":
                if not self._scrape or self._scrape.done():
                    self._scrape = asyncio.create_task(asyncio.to_thread(generate_latest, self))
                return HTTPStatus.OK, METRICS_TYPE, await self._scrape
            case b"GET" | b"HEAD", b"/health":
                health = self.health()
                status = HTTPStatus.OK if health["status"] == "ok" else HTTPStatus.SERVICE_UNAVAILABLE
                return status, "application/json", msgspec.json.encode(health) + b"\n"
        return HTTPStatus.NOT_FOUND, "text/plain", b"There are only GET /health and GET /metrics here.\n"
