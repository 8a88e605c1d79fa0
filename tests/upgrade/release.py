"""The released code, installed from this repository's history."""

import contextlib
import functools
import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness import Cloud
from harness.machine import environment, missing

ROOT = Path(__file__).parents[2]
VERSION = "0.1.0"
COMMIT = "28297be14941be03e1b713e573a685e32c23685f"


@functools.cache
def venv():
    tool = [ROOT / "tools" / "release-venv", COMMIT]
    made = subprocess.run(tool, env=os.environ | {"PYTHON": sys.executable}, capture_output=True, text=True)
    if made.returncode:
        missing(f"Release {VERSION} could not be installed (a shallow clone lacks it): {made.stderr[-2000:]}")
    return Path(made.stdout.strip())


def script(name):
    return str(venv() / "bin" / name)


@contextlib.contextmanager
def cloud(folder, *arguments, config=""):
    """The release's `wharfinger up`. If it is started again, that is with today's code."""
    with contextlib.ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("harness.cloud.script", script)
            running = stack.enter_context(Cloud(folder, *arguments, config=config))
        yield running


def of_hosts(cloud):
    return {host["release"] for host in cloud.admin.compute.read("/wharfinger/hosts")["hosts"]}


def run(path, *arguments):
    """Run a file with the release's `wharfinger` and the release's `tests`. Returns its output."""
    command = [script("python"), "-P", path, *map(str, arguments)]
    done = subprocess.run(command, env=environment(PYTHONPATH=str(venv() / "source")), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
