"""Supervising child processes: they are restarted when they die, and never outlive this process.

Only the main thread may use a Supervisor, since the kernel ends a child when the thread that forked it ends.
"""

import contextlib
import functools
import logging
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from wharfinger.common.errors import SetupError
from wharfinger.common.service.signals import die_with_parent
from wharfinger.standalone.folder import write_file

LOG = logging.getLogger(__name__)

POLL_SECONDS = 0.05
START_SECONDS = 300.0
MAX_PAUSE_SECONDS = 4.0
SERVER_FOLDERS = ("/usr/local/sbin", "/usr/sbin", "/usr/libexec")
# The parent-death signal reaches only the direct child. This wrapper passes it on to the script's whole process group.
KILLS_ITS_GROUP = ("sh", "-c", 'trap "kill -KILL 0" TERM; "$@" & wait $!', "sh")


class Stopped(Exception):
    """A signal asked for the cloud to stop."""


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    env: Mapping[str, str] | None = None
    cwd: Path | None = None
    stdin: int = subprocess.DEVNULL
    # A user and group ID to run as.
    identity: tuple[int, int] | None = None


@dataclass(frozen=True)
class Program:
    name: str
    # Called before every start, so it may rewrite the program's files.
    command: Callable[[], Command]
    # How long it may take to obey SIGTERM.
    grace_seconds: float = 10.0


@dataclass
class _Child:
    program: Program
    process: subprocess.Popen[bytes] | None = None
    start_at: float = 0.0
    pause: float = 0.0


class Supervisor:
    def __init__(self, logs: Path, pids: Path, stop_asked: Callable[[float | None], bool]) -> None:
        """`stop_asked` waits up to so many seconds for a signal."""
        self._logs = logs
        self._pids = pids
        self._stop_asked = stop_asked
        self._children: list[_Child] = []
        self._starting = True

    @contextlib.contextmanager
    def running(self, *programs: Program) -> Iterator[None]:
        """Keep the programs alive for as long as `wait_until` or `watch` is called, and stop them together."""
        children = [_Child(program) for program in programs]
        self._children += children
        try:
            for child in children:
                self._start(child)
            yield
        finally:
            self._children = [child for child in self._children if child not in children]
            self._stop(children)

    def run(self, name: str, command: Command) -> None:
        """Run a script to its end."""
        process = self._spawn(name, command, KILLS_ITS_GROUP, signal.SIGTERM)
        try:
            self.wait_until(lambda: name if process.poll() is None else None)
        finally:
            _kill_group(process)
        if process.returncode:
            raise self._failure(name)

    def wait_until(self, missing: Callable[[], str | None]) -> None:
        """Wait until `missing` returns None."""
        deadline = time.monotonic() + START_SECONDS
        self.check(0)
        while awaited := missing():
            if time.monotonic() > deadline:
                raise SetupError(f"Gave up waiting for {awaited}. The logs are in {self._logs}.")
            self.check(POLL_SECONDS)

    def watch(self) -> None:
        """Run until a signal.

        From now on, a child that exits with an error is restarted instead of failing the start.
        """
        self._starting = False
        while True:
            self.check(2 * POLL_SECONDS if self._children else None)

    def check(self, timeout: float | None) -> None:
        if self._stop_asked(timeout):
            raise Stopped
        for child in self._children:
            if child.process and child.process.poll() is not None:
                self._handle_exit(child, child.process)
            if not child.process and time.monotonic() >= child.start_at:
                self._restart(child)

    def _start(self, child: _Child) -> None:
        name = child.program.name
        child.process = self._spawn(name, child.program.command(), (), signal.SIGKILL)
        write_file(self._pids / name, f"{child.process.pid}\n", 0o644, scratch=self._pids.parent)

    def _restart(self, child: _Child) -> None:
        try:
            self._start(child)
        except (OSError, SetupError) as error:
            LOG.error("Cannot start %s: %s", child.program.name, error)
            child.start_at = time.monotonic() + MAX_PAUSE_SECONDS

    def _handle_exit(self, child: _Child, process: subprocess.Popen[bytes]) -> None:
        _kill_group(process)
        child.process = None
        gave_up = process.returncode > 0
        if gave_up and self._starting:
            raise self._failure(child.program.name)
        # A child that was killed restarts at once. One that exited with an error will probably fail again, so back off.
        child.pause = min(2 * child.pause + 0.25, MAX_PAUSE_SECONDS) if gave_up else 0.0
        child.start_at = time.monotonic() + child.pause
        LOG.warning("%s ended with status %d, and is started again.", child.program.name, process.returncode)

    def _stop(self, children: Sequence[_Child]) -> None:
        began = time.monotonic()
        for child in children:
            if child.process:
                child.process.terminate()
        for child in children:
            if child.process:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.process.wait(began + child.program.grace_seconds - time.monotonic())
                _kill_group(child.process)
            (self._pids / child.program.name).unlink(missing_ok=True)

    def _spawn(
        self, name: str, command: Command, wrapper: Sequence[str], orphan_signal: int
    ) -> subprocess.Popen[bytes]:
        user, group = command.identity or (None, None)
        with (self._logs / f"{name}.log").open("ab") as log:
            return subprocess.Popen(
                [*wrapper, *command.argv],
                env=command.env,
                cwd=command.cwd,
                stdin=command.stdin,
                stdout=log,
                stderr=log,
                user=user,
                group=group,
                extra_groups=[] if command.identity else None,
                # Ctrl-C must reach only this process, which then stops the others in order.
                start_new_session=True,
                preexec_fn=functools.partial(die_with_parent, os.getpid(), orphan_signal),
            )

    def _failure(self, name: str) -> SetupError:
        log = self._logs / f"{name}.log"
        last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
        return SetupError(f"{name} did not start: {last_line} (see {log})")


def find_program(name: str, package: str, folders: Sequence[str] = ()) -> str:
    search_path = os.pathsep.join([*folders, *os.get_exec_path(), *SERVER_FOLDERS])
    if path := shutil.which(name, path=search_path):
        return path
    raise SetupError(f"The program {name} is missing. On Debian or Ubuntu it comes with the package {package}.")


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    """End the process and whatever workers it has left."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
