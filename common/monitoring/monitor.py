"""The thread that watches a worker's loops, and serves /health and /metrics apart from the daemon's real work."""

import contextlib
import http.server
import logging
import select
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric

from wharfinger.common.monitoring import surveys
from wharfinger.common.monitoring.board import Board
from wharfinger.common.monitoring.vitals import LOOK_SECONDS, Reading, Vitals

LOG = logging.getLogger(__name__)

CLIENTS_AT_ONCE = 16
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
        self._clients = threading.Semaphore(CLIENTS_AT_ONCE)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        stopped = threading.Event()
        threading.Thread(target=self._run, args=(stopped,), name="monitor", daemon=True).start()
        try:
            yield
        finally:
            stopped.set()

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
        surveyed = surveys.gather(self.vitals.surveys)
        readings = self.readings(metrics=True)
        info = GaugeMetricFamily("wharfinger_workers", "The daemon's workers.", labels=["daemon"])
        info.add_metric([self.program], len(readings))
        ages = GaugeMetricFamily("wharfinger_progress_age_seconds", "Since its slowest loop turned.", labels=["worker"])
        merged: dict[str, Metric] = {}
        for worker, reading in enumerate(readings):
            ages.add_metric([str(worker)], time.monotonic() - reading.turned_at)
            for family in reading.families:
                metric = merged.setdefault(family.name, Metric(family.name, family.help, family.type))
                for name, labels, value in family.samples:
                    metric.add_sample(name, {**labels, "worker": str(worker)}, value)
        return [info, ages, *merged.values(), *surveyed]

    def _run(self, stopped: threading.Event) -> None:
        callers = select.poll()
        if self.listener:
            self.listener.setblocking(False)
            callers.register(self.listener, select.POLLIN)
        next_look = 0.0
        while not stopped.is_set():
            try:
                if time.monotonic() >= next_look:
                    next_look = time.monotonic() + LOOK_SECONDS
                    self.vitals.look(self.stall_time)
                    if self.board:
                        self.readings()
                if callers.poll(max(next_look - time.monotonic(), 0) * 1000) and not stopped.is_set():
                    self._accept()
            except Exception:
                LOG.exception("The monitor met an unexpected error, and carries on.")
                stopped.wait(LOOK_SECONDS)

    def _accept(self) -> None:
        assert self.listener
        # Another worker may have been quicker.
        with contextlib.suppress(BlockingIOError, ConnectionError):
            client, address = self.listener.accept()
            if self._clients.acquire(blocking=False):
                threading.Thread(target=self._answer, args=(client, address), name="scrape", daemon=True).start()
            else:
                client.close()

    def _answer(self, client: socket.socket, address: Any) -> None:
        try:
            with client, contextlib.suppress(OSError):
                _Request(client, address, self)  # type: ignore[arg-type]
        finally:
            self._clients.release()


class _Request(http.server.BaseHTTPRequestHandler):
    server: Monitor  # type: ignore[assignment]
    timeout = CLIENT_SECONDS

    def do_GET(self) -> None:
        monitor = self.server
        match self.path.partition("?")[0]:
            case "/metrics":
                self._send(200, METRICS_TYPE, generate_latest(monitor))
            case "/health":
                health = monitor.health()
                self._send(503 if "reason" in health else 200, "application/json", msgspec.json.encode(health) + b"\n")
            case _:
                self._send(404, "text/plain", b"There are only /health and /metrics here.\n")

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Scrapes are too many to log."""

    def _send(self, status: int, content_type: str, body: bytes) -> None:
        self.send_response_only(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)
