"""How long a guest is paused at a live migration's switch, between two private libvirtds on shared files.

The pause runs from the source QEMU's STOP to the destination QEMU's RESUME, by their own timestamps. For comparison,
the same moves are made with libvirt resuming the guest itself, as Nova has it do, which can leave two guests running.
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
from harness.drivers.libvirt_bed import LibvirtBed
from tests.drivers.contract import Hosts
from tests.drivers.links import cpu_log
from tests.drivers.test_libvirt_migration import Traveller

PR_SET_CHILD_SUBREAPER = 36


def reap_orphans() -> None:
    """libvirt waits until the source's QEMU is reaped. systemd does that at once, but a container's init may not."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    if worker := os.fork():
        while (ended := os.wait())[0] != worker:
            pass
        sys.exit(os.waitstatus_to_exitcode(ended[1]))


def pause_ms(traveller: Traveller) -> float:
    with traveller.moving() as move, cpu_log(move) as log:
        move.send()
        until(lambda: len(log) == 2)
    (stopped, *_), (resumed, *_) = sorted(log)
    return float(resumed - stopped) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench live_migration", description=__doc__)
    parser.add_argument("--moves", type=int, default=10, help="of each kind")
    moves = parser.parse_args().moves
    reap_orphans()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        Path(folder).chmod(0o755)
        (first := Path(folder, "first")).mkdir()
        traveller = Traveller(Hosts(stack.enter_context(LibvirtBed(first)), stack))
        for name, flag in (("held until the source's proof", libvirt.VIR_MIGRATE_PAUSED), ("resumed by libvirt", 0)):
            with mock.patch.object(libvirt, "VIR_MIGRATE_PAUSED", flag):
                pauses = [pause_ms(traveller) for _ in range(moves)]
            print(f"{name}: median {statistics.median(pauses):.0f} ms, longest {max(pauses):.0f} ms, of {moves} moves")


if __name__ == "__main__":
    main()
