"""How long a guest is paused at a live migration's switch, between two private libvirtds on shared files.

The pause runs from the source QEMU's STOP to the destination QEMU's RESUME, by their own timestamps. For comparison,
the same moves are made with libvirt resuming the guest itself, as under Nova. That can leave two guests running.
"""

import argparse
import contextlib
import ctypes
import os
import statistics
import sys
import tempfile
from pathlib import Path
from unittest import mock

import libvirt

from harness import until
from harness.drivers.hosts import Hosts
from harness.drivers.libvirt_sandbox import LibvirtSandbox
from harness.drivers.live_migration import MigratingGuest, cpu_log

PR_SET_CHILD_SUBREAPER = 36


def reap_orphans() -> None:
    """libvirt waits until the source's QEMU is reaped. systemd does that at once, but a container's init may not."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    if worker := os.fork():
        while (ended := os.wait())[0] != worker:
            pass
        sys.exit(os.waitstatus_to_exitcode(ended[1]))


def pause_ms(guest: MigratingGuest) -> float:
    with guest.moving() as move, cpu_log(move) as log:
        move.send()
        until(lambda: len(log) == 2)
    (stopped, *_), (resumed, *_) = sorted(log)
    return float(resumed - stopped) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench live_migration", description=__doc__)
    parser.add_argument("--moves", type=int, default=10, help="the number of migrations with each method")
    moves = parser.parse_args().moves
    reap_orphans()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        Path(folder).chmod(0o755)
        (first := Path(folder, "first")).mkdir()
        guest = MigratingGuest(Hosts(stack.enter_context(LibvirtSandbox(first)), stack))
        for name, flag in (
            ("resumed after the source has finished", libvirt.VIR_MIGRATE_PAUSED),
            ("resumed by libvirt", 0),
        ):
            with mock.patch.object(libvirt, "VIR_MIGRATE_PAUSED", flag):
                pauses = [pause_ms(guest) for _ in range(moves)]
            print(f"{name}: median {statistics.median(pauses):.0f} ms, longest {max(pauses):.0f} ms, of {moves} moves")


if __name__ == "__main__":
    main()
