"""Ports, programs and processes of the machine that the tests run on."""

import contextlib
import functools
import os
import random
import signal
import socket
import subprocess
import sys
import sysconfig
import unittest
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

import psutil

from wharfinger.common.errors import SetupError
from wharfinger.common.service.signals import die_with_parent
from wharfinger.standalone.layout import ADDRESS, FIXED_PORTS
from wharfinger.standalone.supervisor import find_program

# Below the range from which Linux picks the ports of outgoing connections.
PORT_BLOCKS = range(22000, 32000, FIXED_PORTS)


@contextlib.contextmanager
def free_ports() -> Iterator[int]:
    """Yield the first of twenty free ports, and reserve them against other test runs."""
    for first in random.sample(PORT_BLOCKS, len(PORT_BLOCKS)):
        with socket.socket(socket.AF_UNIX) as reservation:
            try:
                reservation.bind(f"\0wharfinger-test-ports-{first}")
                for port in range(first, first + FIXED_PORTS):
                    socket.create_server((ADDRESS, port)).close()
            except OSError:
                continue
            yield first
            return
    raise RuntimeError("No block of ports is free.")


def missing(reason: str) -> NoReturn:
    """Skip the current test because something is not installed. Under CI, where nothing may be skipped, fail it."""
    sys.audit("harness.missing", reason)
    raise (RuntimeError if os.environ.get("CI") == "true" else unittest.SkipTest)(reason)


def require_programs(*names: str, package: str = "that provides it") -> list[str]:
    try:
        return [find_program(name, package) for name in names]
    except SetupError as error:
        missing(str(error))


def script(name: str) -> str:
    """The path of a console script of this Python environment."""
    path = Path(sysconfig.get_path("scripts"), name)
    return str(path) if path.exists() else missing(f"The command {name} is not installed.")


def environment(**extra: str) -> dict[str, str]:
    """The environment for a child process, without the OS_ variables of any cloud that the developer uses."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("OS_")}
    return inherited | {"no_proxy": ADDRESS, "NO_PROXY": ADDRESS} | extra


def run_script(
    name: str, *arguments: object, env: Mapping[str, str] | None = None, **options: Any
) -> subprocess.CompletedProcess[str]:
    """Run a console script, and return its result without checking the exit status."""
    options.setdefault("input", "")
    command = [script(name), *map(str, arguments)]
    return subprocess.run(command, env=environment(**env or {}), capture_output=True, text=True, timeout=300, **options)


def spawn(
    command: Iterable[object], output: Path, env: Mapping[str, str] | None = None, **options: Any
) -> subprocess.Popen[bytes]:
    """Start a process that appends to the file `output`, and gets SIGTERM if this process is killed."""
    with open(output, "ab") as file:
        return subprocess.Popen(
            list(map(str, command)),
            **{"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file, **options},
            env=environment(**env or {}),
            start_new_session=True,
            preexec_fn=functools.partial(die_with_parent, os.getpid(), signal.SIGTERM),
        )


def is_alive(process: int | psutil.Process) -> bool:
    """A zombie does not count as alive."""
    try:
        process = psutil.Process(process) if isinstance(process, int) else process
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
