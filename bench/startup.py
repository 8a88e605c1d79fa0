"""How long `wharfinger up --driver fake` takes to become ready on a new folder."""

import argparse
import contextlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from harness import Cloud


def start(folder: Path, bytecode: Path) -> tuple[float, float]:
    """Returns the elapsed time and the CPU time."""
    with contextlib.closing(Cloud(folder)) as cloud:
        began = time.monotonic()
        cloud.start(env={"PYTHONPYCACHEPREFIX": str(bytecode), "PYTHONDONTWRITEBYTECODE": ""})
        elapsed = time.monotonic() - began
        assert cloud.process
        used = psutil.Process(cloud.process.pid).cpu_times()
    return elapsed, used.user + used.system


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench startup", description=__doc__)
    parser.add_argument("--runs", type=int, default=5, help="default: %(default)s")
    parser.add_argument("--limit", type=float, default=3, help="fail above this CPU time (default: %(default)s s)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        # The first start compiles the bytecode.
        cold, *warm = [start(Path(folder, str(run)), Path(folder, "bytecode")) for run in range(options.runs + 1)]
    elapsed, cpu = map(statistics.median, zip(*warm, strict=True))
    print(f"Ready after {elapsed:.1f} s, with {cpu:.1f} s of CPU time. Without bytecode: {cold[0]:.1f} s.")
    if cpu > options.limit:
        sys.exit(f"That is more than {options.limit:g} s of CPU time.")


if __name__ == "__main__":
    main()
