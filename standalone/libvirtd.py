"""A private libvirtd for one host of `wharfinger up`.

Each run has a fresh session (see libvirt_session.py) and a watchdog: a child process that restarts libvirtd when it
dies, and ends the session when the pipe from its parent closes. So guests end with `up`, even if `up` is killed.
"""

import contextlib
import fcntl
import importlib.util
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Self

from wharfinger.common.errors import SetupError
from wharfinger.standalone.libvirt_session import RELAYS, Session, find_libvirtd

PACKAGES = {"qemu-system-x86_64": "qemu-system-x86", "qemu-img": "qemu-utils", "xorriso": "xorriso"}
LOCK_WAIT_SECONDS = 120
RESTART_PAUSE_SECONDS = 1
# Relative to the watchdog's working directory.
OFF = Path("../off")


def why_unusable() -> str | None:
    if not find_libvirtd():
        return "libvirtd is not installed (packages libvirt-daemon and libvirt-daemon-driver-qemu)"
    for program, package in PACKAGES.items():
        if not shutil.which(program):
            return f"{program} is not installed (package {package})"
    if not importlib.util.find_spec("libvirt"):
        return "libvirt-python is not installed (the extra wharfinger[libvirt])"
    return None


class PrivateLibvirtd:
    """Entering does not wait for libvirtd to answer. Leaving ends its guests, and keeps their disks in `folder`."""

    def __init__(self, folder: Path, *, log_file: Path, pid_file: Path | None = None) -> None:
        """A file `off` beside `folder` cuts the power."""
        self._folder = folder.resolve()
        self._log_file = log_file.absolute()
        self._pid_file = pid_file.absolute() if pid_file else None

    @property
    def uri(self) -> str:
        return self._session.uri

    def compute_options(self) -> dict[str, dict[str, str]]:
        """The options that connect a compute daemon to this libvirtd. They are valid for this run only."""
        relays = {"live_migration_socket_dir": str(self._session.runtime / RELAYS)}
        trial = {"virt_type": "auto", "power_switch": str(self._folder.parent / OFF.name)}
        return {
            "DEFAULT": {"instances_path": str(self._session.instances)},
            "libvirt": {"connection_uri": self.uri, "user_networking": "true", **trial, **relays},
        }

    def __enter__(self) -> Self:
        if reason := why_unusable():
            raise SetupError(f"libvirt cannot be used: {reason}.")
        try:
            with contextlib.ExitStack() as stack:
                self._folder.mkdir(parents=True, exist_ok=True)
                lock = stack.enter_context((self._folder / "lock").open("w")).fileno()
                self._wait_for_last_watchdog(lock)
                self._session = Session.begin(self._folder)
                # The watchdog does this too, unless it was killed.
                stack.callback(self._session.end)
                stack.enter_context(self._start_watchdog(lock))
                self._stack = stack.pop_all()
        except OSError as error:
            raise SetupError(f"Cannot set up a private libvirtd in {self._folder}: {error}") from error
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def _wait_for_last_watchdog(self, lock: int) -> None:
        deadline = time.monotonic() + LOCK_WAIT_SECONDS
        while time.monotonic() < deadline:
            with contextlib.suppress(BlockingIOError):
                return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(0.1)
        raise SetupError(f"Another libvirtd is using {self._folder}.")

    def _start_watchdog(self, lock: int) -> subprocess.Popen[bytes]:
        pid_files = [self._pid_file] if self._pid_file else []
        for file in (self._log_file, *pid_files):
            file.parent.mkdir(parents=True, exist_ok=True)
        with self._log_file.open("ab") as log:
            return subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *pid_files],
                cwd=self._folder,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[lock],
                start_new_session=True,
            )


def _run_watchdog(pid_file: Path | None) -> None:
    """The watchdog's main loop.

    Its working directory is the host's folder, so it still works if the folder is moved.
    """
    for signum in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signum, lambda *_: sys.exit())
    session = Session(Path())
    try:
        session.hold()
        while True:
            while OFF.exists():
                if _parent_exited(0.2):
                    return
            libvirtd = session.start_libvirtd()
            if pid_file:
                draft = pid_file.with_name(f".{pid_file.name}")
                draft.write_text(f"{libvirtd.pid}\n")
                draft.replace(pid_file)
            while libvirtd.poll() is None:
                if _parent_exited(0.2):
                    return
                if OFF.exists():
                    session.cut_power()
            print(f"libvirtd ended with status {libvirtd.returncode}, and is started again.", flush=True)
            if _parent_exited(RESTART_PAUSE_SECONDS):
                return
    finally:
        if pid_file:
            pid_file.unlink(missing_ok=True)
        session.end()
        with contextlib.suppress(ChildProcessError):
            os.waitpid(-1, os.WNOHANG)


def _parent_exited(seconds: float) -> bool:
    return bool(select.select([sys.stdin], [], [], seconds)[0])


if __name__ == "__main__":
    _run_watchdog(Path(sys.argv[1]) if sys.argv[1:] else None)
