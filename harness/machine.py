"""Ports, programs and processes of the machine that the tests run on."""

import contextlib
import functools
import os
import random
import signal
import socket
import subprocess
import sysconfig
import unittest
from pathlib import Path

import psutil

from wharfinger.common.errors import SetupError
from wharfinger.common.service.signals import die_with_parent
from wharfinger.standalone.layout import ADDRESS, FIXED_PORTS
from wharfinger.standalone.supervisor import find_program

# Below the range from which Linux picks the ports of outgoing connections.
PORT_BLOCKS = range(22000, 32000, FIXED_PORTS)


@contextlib.contextmanager
def free_ports():
    """The first of twenty free ports, which no other test run will take meanwhile."""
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


def missing(reason):
    """Skip the current test because something is not installed. Under CI, where nothing may be skipped, fail it."""
    raise (RuntimeError if os.environ.get("CI") == "true" else unittest.SkipTest)(reason)


def require_programs(*names, package="that provides it"):
    try:
        return [find_program(name, package) for name in names]
    except SetupError as error:
        return missing(str(error))


def script(name):
    """The path of a console script of this Python environment."""
    path = Path(sysconfig.get_path("scripts"), name)
    return str(path) if path.exists() else missing(f"The command {name} is not installed.")


def environment(**extra):
    """Without the settings of whatever cloud the developer is using."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("OS_")}
    return inherited | {"no_proxy": ADDRESS, "NO_PROXY": ADDRESS} | extra


def run_script(name, *arguments, env=None, **options):
    """Run a console script to its end, whatever its status."""
    options.setdefault("input", "")
    command = [script(name), *map(str, arguments)]
    return subprocess.run(command, env=environment(**env or {}), capture_output=True, text=True, timeout=300, **options)


def spawn(command, output, env=None, **options):
    """Start a process that appends to the file `output`, and is told to stop if the test run is killed."""
    with open(output, "ab") as file:
        return subprocess.Popen(
            list(map(str, command)),
            **{"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file, **options},
            env=environment(**env or {}),
            start_new_session=True,
            preexec_fn=functools.partial(die_with_parent, os.getpid(), signal.SIGTERM),
        )


def is_alive(process):
    """Takes a PID or a psutil.Process. A zombie is dead."""
    try:
        process = psutil.Process(process) if isinstance(process, int) else process
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
