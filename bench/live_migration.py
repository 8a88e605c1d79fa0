"""How long a guest is paused at a live migration's switch, and how fast it is copied, between two private libvirtds.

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
import time
from pathlib import Path
from unittest import mock

import libvirt

from harness import until
from harness.drivers.hosts import Hosts
from harness.drivers.libvirt_sandbox import LibvirtSandbox
from harness.drivers.live_migration import MigratingGuest, cpu_log
from harness.drivers.sandbox import FLAVOR, replace

PR_SET_CHILD_SUBREAPER = 36
# QEMU skips pages of zeros, so the guest fills its memory with copies of a program.
FILL = b"""cp /bin/busybox /fill
while [ "$(stat -c %s /fill)" -lt 4000000 ]; do cat /bin/busybox >>/fill; done
mkdir /full; mount -t tmpfs -o size=700m full /full
while cat /fill; do :; done >/full/file
echo FILLED
"""
DISK_MIB = 400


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


def copy_speed(guest: MigratingGuest, where: str) -> tuple[float, float]:
    """The MiB/s of the guest's memory, by QEMU's count, and the seconds of the whole migration."""
    with guest.moving(where) as move:
        began = time.monotonic()
        move.send()
        seconds = time.monotonic() - began
        job = move.here.domain(move.old).jobStats(libvirt.VIR_DOMAIN_JOB_STATS_COMPLETED)
    return job["memory_bps"] / 2**20, seconds


def measure_copies(hosts: Hosts, moves: int) -> None:
    guest = MigratingGuest(hosts, FILL, flavor=replace(FLAVOR, memory_mb=1024))
    until(lambda: "FILLED" in hosts.first.driver.console_log(guest.guest, 2**20), timeout=300)
    hosts.first.ask_qemu_by_hand(guest.guest, f'qemu-io -d virtio-disk0/virtio-backend "write 512M {DISK_MIB}M"')
    for where, name in (("shared", "a full 1 GiB guest"), ("apart", f"the same, and {DISK_MIB} MiB of disk")):
        rates, seconds = zip(*(copy_speed(guest, where) for _ in range(moves)), strict=True)
        print(f"{name}: memory at {statistics.median(rates):.0f} MiB/s, {statistics.median(seconds):.1f} s in all")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench live_migration", description=__doc__)
    parser.add_argument("--moves", type=int, default=10, help="the number of migrations with each method")
    moves = parser.parse_args().moves
    reap_orphans()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        Path(folder).chmod(0o755)
        (first := Path(folder, "first")).mkdir()
        hosts = Hosts(stack.enter_context(LibvirtSandbox(first)), stack)
        guest = MigratingGuest(hosts)
        for name, flag in (
            ("resumed after the source has finished", libvirt.VIR_MIGRATE_PAUSED),
            ("resumed by libvirt", 0),
        ):
            with mock.patch.object(libvirt, "VIR_MIGRATE_PAUSED", flag):
                pauses = [pause_ms(guest) for _ in range(moves)]
            print(f"{name}: median {statistics.median(pauses):.0f} ms, longest {max(pauses):.0f} ms, of {moves} moves")
        hosts.clear()
        measure_copies(hosts, moves)


if __name__ == "__main__":
    main()
