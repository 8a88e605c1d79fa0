"""What every daemon does around its own work: configuration, credential checks, workers, monitoring and stopping."""

import contextlib
import ctypes
import enum
import functools
import gc
import logging
import os
import shutil
import signal
import socket
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from oslo_config import cfg

from wharfinger.common import logs
from wharfinger.common.bus.interface import Bus, OpenBus
from wharfinger.common.concurrency.actor import ThreadRuntime, TimeSource
from wharfinger.common.config import loading, options
from wharfinger.common.errors import SetupError
from wharfinger.common.monitoring.multiprocess import SharedMetrics
from wharfinger.common.monitoring.telemetry import CHECK_SECONDS, Telemetry
from wharfinger.common.protocol import versioning
from wharfinger.common.service import systemd
from wharfinger.common.service.monitor import Monitor
from wharfinger.common.service.signals import EXIT_SETUP, STOP_SIGNALS, Signals, exit_now

LOG = logging.getLogger(__name__)

M_ARENA_MAX = -8
# With Python's default of 700, the garbage collector walks a large batch or page many times while it is still in use.
GC_THRESHOLD = 20_000
# The workers' metrics are memory-mapped files. On a full disk, a write to one would kill the worker.
METRICS_FOLDER = "/dev/shm"

NOT_ENROLLED = (
    "This host is not enrolled: [enrolment] private_key is not set. Run `wharfinger host enrol` on a control machine, "
    "and install the file that it writes as /etc/wharfinger/wharfinger-compute.conf.d/enrolment.conf."
)

# Blocks until the daemon is to stop.
Wait = Callable[[], object]


class Credential(enum.Enum):
    """Its section, its option, and what it gives access to."""

    API_DATABASE = (options.API_DATABASE, "connection", "the API database")
    CELL_DATABASE = (options.CELL_DATABASE, "connection", "a cell's database")
    ENCRYPTION_KEYS = (options.API_DATABASE, "encryption_keys", "the secrets in the API database")
    HOST_KEY = ("enrolment", "private_key", "a compute host")
    TICKET_KEYS = ("image_gateway", "ticket_keys", "signing image tickets")
    BUS = ("DEFAULT", "transport_url", "a bus")


@dataclass
class Process:
    """What a daemon's `start` receives. It puts whatever it opens on `stack`, which is unwound to stop the daemon."""

    name: str
    conf: cfg.ConfigOpts
    stack: contextlib.ExitStack
    open_bus: OpenBus
    # Stops the daemon with a configuration error.
    fail: Callable[[str], None]
    listener: socket.socket | None = None
    telemetry: Telemetry = field(default_factory=Telemetry)
    # Only the configuration is being checked, so no connection may be opened.
    dry_run: bool = False

    def bus(self) -> Bus:
        """The bus that `transport_url` names."""
        return self.stack.enter_context(contextlib.closing(self.open_bus(self.conf.transport_url)))

    def runtime(self, clock: TimeSource | None = None) -> ThreadRuntime:
        runtime = ThreadRuntime(self.name, self.fail, self.telemetry, clock)
        self.stack.callback(runtime.stop)
        return runtime


@dataclass(frozen=True, kw_only=True)
class Daemon:
    """The description of one daemon. `main` runs it."""

    program: str
    # The daemon needs each of these, and refuses to start with any other.
    credentials: frozenset[Credential]
    # Starts threads and returns at once. It must not wait for a database or broker.
    start: Callable[[Process], None]
    register: loading.Register | None = None
    address: Callable[[cfg.ConfigOpts], tuple[str, int]] | None = None
    workers: Callable[[cfg.ConfigOpts], int] = field(default=lambda conf: 1)
    # The default port of /health and /metrics.
    monitoring_port: int = 0

    def configure(self, argv: Sequence[str], register_bus: loading.Register | None = None) -> cfg.ConfigOpts:
        def register(conf: cfg.ConfigOpts) -> None:
            if register_bus:
                register_bus(conf)
            elif Credential.BUS not in self.credentials:
                conf.register_opt(options.TRANSPORT_URL)
            self._refuse_forbidden(conf)
            if size := options.POOL_SIZES.get(self.program.removeprefix("wharfinger-")):
                cell = Credential.CELL_DATABASE in self.credentials
                conf.set_default("max_pool_size", size, options.CELL_DATABASE if cell else options.API_DATABASE)
            if self.register:
                self.register(conf)

        conf = loading.load(self.program, argv, register)
        if Credential.HOST_KEY in self.credentials and not loading.is_set(conf, *Credential.HOST_KEY.value[:2]):
            raise SetupError(NOT_ENROLLED)
        for section, name, _ in sorted(credential.value for credential in self.credentials):
            if not loading.is_set(conf, section, name):
                raise SetupError(f"[{section}] {name} must be set.")
        return conf

    def configure_alone(self, argv: Sequence[str]) -> tuple[cfg.ConfigOpts, OpenBus]:
        """Configure the daemon as a process of its own, whose bus is RabbitMQ."""
        if Credential.BUS not in self.credentials:
            return self.configure(argv), _no_bus
        from wharfinger.common.bus import rabbit  # A daemon with no bus does not load oslo.messaging.

        conf = self.configure(argv, rabbit.register)
        return conf, functools.partial(rabbit.RabbitBus, conf)

    def _refuse_forbidden(self, conf: cfg.ConfigOpts) -> None:
        for credential in Credential:
            section, name, what = credential.value
            if credential not in self.credentials and loading.is_set(conf, section, name):
                raise SetupError(f"Remove [{section}] {name}: {self.program} must hold no credential for {what}.")

    def main(self) -> NoReturn:
        try:
            status = self._run(sys.argv[1:])
        except SetupError as error:
            status = self._report_setup_error(error)
        exit_now(status)

    def _report_setup_error(self, reason: object) -> int:
        logs.print_fatal_error(f"{self.program}: {reason}")
        return EXIT_SETUP

    def _run(self, argv: Sequence[str]) -> int:
        signals = Signals(STOP_SIGNALS)
        _share_one_heap()
        conf, open_bus = self.configure_alone(argv)
        try:
            logs.setup(conf)
        except (OSError, RuntimeError) as error:  # RuntimeError is for use_journal without its library.
            raise SetupError(f"Cannot open the log: {error}") from error
        listener = listen_on(*self.address(conf)) if self.address else None
        monitor = Monitor(self.program, Telemetry(), conf.monitoring.stall_time, self._listen_for_scrapes(conf))
        notifier = systemd.Notifier(conf.monitoring.stall_time)
        serve = functools.partial(self._serve, conf, open_bus, listener, monitor)
        if (count := self.workers(conf)) > 1:
            return self._run_workers(count, serve, monitor, notifier, signals)

        def notify_until_stopped() -> None:
            notifier.report(monitor.progress())
            while not signals.wait(CHECK_SECONDS):
                notifier.report(monitor.progress())
            notifier.stopping()

        return serve(notify_until_stopped)

    def _run_workers(
        self, count: int, serve: Callable[[Wait], int], monitor: Monitor, notifier: systemd.Notifier, signals: Signals
    ) -> int:
        """Only the parent notifies systemd."""
        from wharfinger.common.service.workers import Workers  # A daemon with one worker does not load gunicorn.

        try:
            folder = tempfile.mkdtemp(prefix=f"{self.program}-", dir=METRICS_FOLDER)
        except OSError as error:
            raise SetupError(f"Several workers need to write to {METRICS_FOLDER}: {error.strerror}.") from error
        monitor.shared = shared = SharedMetrics(Path(folder), count)

        def run_worker(number: int, worker_signals: Signals) -> int:
            shared.enable(number)
            return serve(worker_signals.wait)

        status = Workers(
            program=self.program,
            count=count,
            folder=folder,
            serve=run_worker,
            each_second=lambda: notifier.report(shared.progress()),
            on_stop=notifier.stopping,
            signals=signals,
        ).run()
        shutil.rmtree(folder, ignore_errors=True)
        return status

    def _listen_for_scrapes(self, conf: cfg.ConfigOpts) -> socket.socket | None:
        is_configured = conf.monitoring.port is not None
        port = conf.monitoring.port if is_configured else self.monitoring_port
        try:
            return listen_on(conf.monitoring.listen, port) if port else None
        except SetupError as error:
            if is_configured:
                raise SetupError(f"[monitoring]: {error}") from error
            LOG.warning("%s There is no /health or /metrics until [monitoring] port names a free port.", error)
            return None

    def _serve(
        self,
        conf: cfg.ConfigOpts,
        open_bus: OpenBus,
        listener: socket.socket | None,
        monitor: Monitor,
        wait: Wait,
    ) -> int:
        failures: list[object] = []

        def fail(reason: str) -> None:
            failures.append(reason)
            os.kill(os.getpid(), signal.SIGTERM)

        with contextlib.ExitStack() as stack:
            try:
                self.start(Process(self.program, conf, stack, open_bus, fail, listener, monitor.telemetry))
            except SetupError as error:
                return self._report_setup_error(error)
            stack.enter_context(monitor.running())
            _tune_garbage_collector()
            LOG.info("%s has started. Its version is %s.", self.program, versioning.release())
            wait()
        LOG.info("%s has stopped.", self.program)
        return self._report_setup_error(failures[0]) if failures else 0


def _tune_garbage_collector() -> None:
    """Objects created at the start are permanent, so the garbage collector need not walk them during a request."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(GC_THRESHOLD)


def _share_one_heap() -> None:
    """glibc would give each thread a heap, up to eight per core. Python's threads allocate one at a time anyway."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_ARENA_MAX, 1)


def listen_on(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
        raise SetupError(f"Cannot listen on {host} port {port}: {reason}.") from error


def _no_bus(url: str) -> Bus:
    raise SetupError("This daemon has no bus.")
