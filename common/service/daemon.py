"""The shell around every daemon: configuration, credentials, workers and signals."""

import contextlib
import ctypes
import enum
import functools
import gc
import logging
import os
import select
import signal
import socket
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from oslo_config import cfg

from wharfinger.common import logs
from wharfinger.common.bus.interface import Bus, OpenBus
from wharfinger.common.concurrency.actor import ThreadRuntime, TimeSource
from wharfinger.common.config import loading, options
from wharfinger.common.errors import SetupError
from wharfinger.common.monitoring.board import Board
from wharfinger.common.monitoring.monitor import Monitor
from wharfinger.common.monitoring.vitals import LOOK_SECONDS, Vitals
from wharfinger.common.protocol import versioning
from wharfinger.common.service import systemd

LOG = logging.getLogger(__name__)

EXIT_SETUP = os.EX_CONFIG
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
PR_SET_PDEATHSIG = 1
M_ARENA_MAX = -8
# With Python's 700, a large batch or page is collected many times while it is still in use.
YOUNG_OBJECTS = 20_000


class Credential(enum.Enum):
    API_DATABASE = (options.API_DATABASE, "connection", "the API database")
    CELL_DATABASE = (options.CELL_DATABASE, "connection", "a cell's database")
    ENCRYPTION_KEYS = (options.API_DATABASE, "encryption_keys", "the secrets in the API database")
    BUS = ("DEFAULT", "transport_url", "a bus")


class Signals:
    """Queues signals until they are waited for, so that none interrupts a start or a stop."""

    def __init__(self, signums: Sequence[int]) -> None:
        self._reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        for signum in signums:
            signal.signal(signum, lambda *_: None)

    def wait(self, timeout: float | None = None) -> bool:
        """Whether a signal has come. Once true, it stays true."""
        return bool(select.select([self._reader], [], [], timeout)[0])


@dataclass
class Process:
    """What a daemon is given to start with. Whatever it opens goes on `stack`, which is unwound to stop it."""

    name: str
    conf: cfg.ConfigOpts
    stack: contextlib.ExitStack
    open_bus: OpenBus
    fail: Callable[[str], None]
    listener: socket.socket | None = None
    vitals: Vitals = field(default_factory=Vitals)

    def bus(self) -> Bus:
        """The bus that `transport_url` names."""
        return self.stack.enter_context(contextlib.closing(self.open_bus(self.conf.transport_url)))

    def runtime(self, clock: TimeSource | None = None) -> ThreadRuntime:
        runtime = ThreadRuntime(self.name, self.fail, self.vitals, clock)
        self.stack.callback(runtime.stop)
        return runtime


@dataclass(frozen=True, kw_only=True)
class Daemon:
    program: str
    # It needs each of these, and refuses to start with any other.
    credentials: frozenset[Credential]
    # Returns at once, having started threads. It must not wait for a database or broker.
    start: Callable[[Process], None]
    register: loading.Register | None = None
    address: Callable[[cfg.ConfigOpts], tuple[str, int]] | None = None
    workers: Callable[[cfg.ConfigOpts], int] = field(default=lambda conf: 1)
    # The usual port of /health and /metrics.
    monitoring_port: int = 0

    def configure(self, argv: Sequence[str], register_bus: loading.Register | None = None) -> cfg.ConfigOpts:
        def register(conf: cfg.ConfigOpts) -> None:
            if register_bus:
                register_bus(conf)
            else:
                conf.register_opt(options.TRANSPORT_URL)
            self._refuse_forbidden(conf)
            if size := options.POOL_SIZES.get(self.program.removeprefix("wharfinger-")):
                cell = Credential.CELL_DATABASE in self.credentials
                conf.set_default("max_pool_size", size, options.CELL_DATABASE if cell else options.API_DATABASE)
            if self.register:
                self.register(conf)

        conf = loading.load(self.program, argv, register)
        for section, name, _ in sorted(credential.value for credential in self.credentials):
            if not loading.is_set(conf, section, name):
                raise SetupError(f"[{section}] {name} must be set.")
        return conf

    def configure_alone(self, argv: Sequence[str]) -> tuple[cfg.ConfigOpts, OpenBus]:
        """As a process of its own, whose bus is RabbitMQ."""
        if Credential.BUS not in self.credentials:
            return self.configure(argv), _no_bus
        from wharfinger.common.bus import rabbit  # Only daemons with a bus pay for importing oslo.messaging.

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
            status = self._complain(error)
        exit_now(status)

    def _complain(self, reason: object) -> int:
        logs.print_fatal_error(f"{self.program}: {reason}")
        return EXIT_SETUP

    def _run(self, argv: Sequence[str]) -> int:
        signals = Signals(STOP_SIGNALS)
        _share_one_heap()
        conf, open_bus = self.configure_alone(argv)
        try:
            logs.setup(conf)
        except (OSError, RuntimeError) as error:  # The second is for use_journal without its library.
            raise SetupError(f"Cannot open the log: {error}") from error
        listener = listen_on(*self.address(conf)) if self.address else None
        count = self.workers(conf)
        board = Board(count) if count > 1 else None
        monitor = Monitor(self.program, Vitals(), conf.monitoring.stall_time, self._listen_for_scrapes(conf), board)
        notifier = systemd.Notifier(conf.monitoring.stall_time)

        def serve(worker: int, signals: Signals) -> int:
            def watch() -> None:
                notifier.report(monitor.readings())
                while not signals.wait(LOOK_SECONDS):
                    notifier.report(monitor.readings())
                notifier.stopping()

            monitor.worker = worker
            # Of several workers, only their parent speaks to systemd.
            return self._serve(conf, open_bus, listener, monitor, signals.wait if board else watch)

        return _supervise(serve, board, signals, notifier) if board else serve(0, signals)

    def _listen_for_scrapes(self, conf: cfg.ConfigOpts) -> socket.socket | None:
        chosen = conf.monitoring.port is not None
        port = conf.monitoring.port if chosen else self.monitoring_port
        try:
            return listen_on(conf.monitoring.listen, port) if port else None
        except SetupError as error:
            if chosen:
                raise SetupError(f"[monitoring]: {error}") from error
            LOG.warning("%s There is no /health or /metrics until [monitoring] port names a free one.", error)
            return None

    def _serve(
        self,
        conf: cfg.ConfigOpts,
        open_bus: OpenBus,
        listener: socket.socket | None,
        monitor: Monitor,
        wait: Callable[[], object],
    ) -> int:
        failures: list[object] = []

        def fail(reason: str) -> None:
            failures.append(reason)
            os.kill(os.getpid(), signal.SIGTERM)

        with contextlib.ExitStack() as stack:
            try:
                self.start(Process(self.program, conf, stack, open_bus, fail, listener, monitor.vitals))
            except SetupError as error:
                return self._complain(error)
            stack.enter_context(monitor.running())
            settle_memory()
            LOG.info("%s has started. Its version is %s.", self.program, versioning.release())
            wait()
        LOG.info("%s has stopped.", self.program)
        return self._complain(failures[0]) if failures else 0


def settle_memory() -> None:
    """What a start has made lasts, so the collector need not walk it again in the middle of a request."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(YOUNG_OBJECTS)


def _share_one_heap() -> None:
    """glibc would give each thread a heap, up to eight for each core. Python's threads allocate in turn anyway."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_ARENA_MAX, 1)


def listen_on(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
        raise SetupError(f"Cannot listen on {host} port {port}: {reason}.") from error


def die_with_parent(parent: int, signum: int = signal.SIGKILL) -> None:
    """Have the kernel send this process a signal when the thread that forked it ends."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signum)
    if os.getppid() != parent:
        os._exit(1)


def exit_now(status: int) -> NoReturn:
    """Exit without joining threads, which may be blocked on a broker or hypervisor that has gone."""
    logging.shutdown()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def _no_bus(url: str) -> Bus:
    raise SetupError("This daemon has no bus.")


def _supervise(serve: Callable[[int, Signals], int], board: Board, signals: Signals, notifier: systemd.Notifier) -> int:
    """Keep a forked worker alive for each slot of the board. This process opens no connection and starts no thread."""
    workers: dict[int, int] = {}
    status = 0
    while status != EXIT_SETUP:
        for number in set(range(len(board))) - workers.keys():
            workers[number] = _fork(functools.partial(serve, number))
        if signals.wait(0.5):
            break
        notifier.report(board.read())
        for number, pid in list(workers.items()):
            ended, wait_status = os.waitpid(pid, os.WNOHANG)
            if ended:
                del workers[number]
                code = os.waitstatus_to_exitcode(wait_status)
                status = code if code == EXIT_SETUP else status
                LOG.warning("Worker %d ended with status %d.", pid, code)
    notifier.stopping()
    for pid in workers.values():
        os.kill(pid, signal.SIGTERM)
    for pid in workers.values():
        os.waitpid(pid, 0)
    return status


def _fork(serve: Callable[[Signals], int]) -> int:
    parent = os.getpid()
    # Held back until the worker has its own queue, or its signals would land in the parent's.
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    if pid := os.fork():
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        return pid
    status = 1
    try:
        die_with_parent(parent)
        signals = Signals(STOP_SIGNALS)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        status = serve(signals)
    except Exception:
        LOG.exception("A worker failed.")
    finally:
        exit_now(status)
