"""How a daemon's process ends: stop signals, the death of its parent, and exit statuses."""

import ctypes
import logging
import os
import select
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

# The exit status after a configuration error.
EXIT_SETUP = os.EX_CONFIG
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
PR_SET_PDEATHSIG = 1


class Signals:
    """Queues signals until they are waited for, so that none interrupts a start or a stop."""

    def __init__(self, signums: Sequence[int]) -> None:
        self._reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        for signum in signums:
            signal.signal(signum, lambda *_: None)

    def wait(self, timeout: float | None = None) -> bool:
        """Whether a signal has arrived. Once true, it stays true."""
        return bool(select.select([self._reader], [], [], timeout)[0])


def die_with_parent(parent: int, signum: int = signal.SIGKILL) -> None:
    """Have the kernel send this process a signal when the thread that forked it ends."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signum)
    if os.getppid() != parent:
        os._exit(1)


def exit_now(status: int) -> NoReturn:
    """Exit without joining threads, which may be blocked on a broker or hypervisor that is down."""
    logging.shutdown()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
