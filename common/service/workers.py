"""Running several workers of a daemon under gunicorn's process manager, which replaces any that dies.

gunicorn serves no HTTP here. The parent process opens no connection and starts no thread.
"""

import logging
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gunicorn.app.base import BaseApplication
from gunicorn.arbiter import Arbiter
from gunicorn.errors import HaltServer
from gunicorn.glogging import Logger
from gunicorn.workers.base import Worker

from wharfinger.common.service.signals import EXIT_SETUP, STOP_SIGNALS, Signals, die_with_parent, exit_now

LOG = logging.getLogger(__name__)

# A worker is killed if it takes longer to stop. The systemd units allow 30 s.
STOP_SECONDS = 20
# A worker that fails waits this long before it exits, because gunicorn replaces it at once.
RETRY_SECONDS = 1


@dataclass(kw_only=True)
class Workers(BaseApplication):  # type: ignore[misc]
    program: str
    count: int
    # For gunicorn's temporary files.
    folder: str
    # Runs in each worker, with the worker's number. It returns the exit status, and EXIT_SETUP stops the daemon.
    serve: Callable[[int, Signals], int]
    # These run in the parent.
    each_second: Callable[[], None]
    on_stop: Callable[[], None]
    # Has any stop signal that arrived before gunicorn took over.
    signals: Signals

    def __post_init__(self) -> None:
        super().__init__()

    def load_config(self) -> None:
        settings = {
            "proc_name": self.program,
            "workers": self.count,
            "worker_class": _Worker,
            "logger_class": _Logger,
            "bind": [],
            "worker_tmp_dir": self.folder,
            "control_socket_disable": True,
            # A worker that hangs is left to /health and systemd's watchdog.
            "timeout": 0,
            "graceful_timeout": STOP_SECONDS,
            "pre_fork": _assign_number,
            "when_ready": lambda arbiter: self.signals.wait(0) and arbiter.signal(signal.SIGTERM, None),
        }
        for name, value in settings.items():
            self.cfg.set(name, value)

    def load(self) -> None:
        """There is no WSGI application."""

    def run(self) -> int:
        """Returns the daemon's exit status."""
        try:
            _Arbiter(self).run()
        except SystemExit as ended:
            return int(ended.code or 0)
        except HaltServer as ended:  # Another worker failed to start while gunicorn was stopping.
            return int(ended.exit_status)
        return 0


class _Arbiter(Arbiter):  # type: ignore[misc]
    # gunicorn's other signals would add workers or start a second daemon.
    SIGNALS = STOP_SIGNALS
    WORKER_BOOT_ERROR = EXIT_SETUP

    def signal(self, sig: int, frame: object) -> None:
        # For SIGINT, gunicorn would send the workers SIGQUIT, which kills them with a core dump.
        super().signal(signal.SIGTERM, frame)

    def manage_workers(self) -> None:
        super().manage_workers()
        self.app.each_second()

    def spawn_worker(self) -> Any:
        # A stop signal would be lost if it reached a new worker before that has its own handlers.
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            return super().spawn_worker()
        except SystemExit:
            # This is a worker that has failed. It must not return into the parent's code, or exit with EXIT_SETUP.
            time.sleep(RETRY_SECONDS)
            exit_now(1)
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    def stop(self, graceful: bool = True) -> None:
        self.app.on_stop()
        super().stop(graceful=True)


class _Worker(Worker):  # type: ignore[misc]
    number: int

    def init_signals(self) -> None:
        die_with_parent(self.ppid)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._signals = Signals(STOP_SIGNALS)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    def run(self) -> None:
        try:
            exit_now(self.app.serve(self.number, self._signals))
        except Exception:
            # gunicorn would also print the error, without masking its secrets.
            LOG.exception("A worker failed.")
            raise SystemExit from None


class _Logger(Logger):  # type: ignore[misc]
    def setup(self, cfg: object) -> None:
        """Send gunicorn's warnings to the daemon's own log."""
        self.error_log.propagate = True
        self.error_log.setLevel(logging.WARNING)


def _assign_number(arbiter: Arbiter, worker: _Worker) -> None:
    worker.number = min(set(range(arbiter.num_workers)) - {other.number for other in arbiter.WORKERS.values()})
