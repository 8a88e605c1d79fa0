"""Python runs this in each daemon of a cloud that has this folder on its PYTHONPATH. See `chaos.machines`."""

import mmap
import os
import runpy
import struct
import sys
import time
from pathlib import Path
from unittest import mock


def _prepare(folder, name):
    with open(folder / f"{name}.skew", "a+b") as file:
        file.truncate(8)
        skew, true_time = mmap.mmap(file.fileno(), 8), time.time
    time.time = lambda: true_time() + struct.unpack_from("d", skew)[0]
    if (mistake := folder / "mistake.py").exists():
        runpy.run_path(str(mistake), {"replace": lambda name, value: mock.patch(name, value).start()})


if "DAEMON.main()" in " ".join(sys.orig_argv):
    own = next(path for path in map(Path, sys.orig_argv) if path.parent.name == "etc")
    _prepare(Path(os.environ["CHAOS_MACHINES"]), own.stem)
