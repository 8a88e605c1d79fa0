"""Giving each daemon a clock of its own, as if it had its own machine. This machine's clock is never changed."""

import os
import struct
from pathlib import Path
from unittest import mock


def own_clocks(folder):
    """For clouds that are started in this block. Each daemon also runs `mistake.py` in the folder, if that exists."""
    folder.mkdir(exist_ok=True)
    paths = filter(None, [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")])
    return mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(paths), CHAOS_MACHINES=str(folder))


def set_skew(name, seconds):
    """It holds at once, and across the daemon's restarts."""
    with Path(os.environ["CHAOS_MACHINES"], f"{name}.skew").open("r+b") as file:
        file.write(struct.pack("d", seconds))
