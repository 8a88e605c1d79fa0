"""A daemon with two workers, which the files in its directory make fail or wait."""

import os
import resource
import sys
import time
from pathlib import Path

from wharfinger.common.service.daemon import Daemon


def take(name):
    """True for only one of the workers."""
    try:
        os.unlink(name)
    except FileNotFoundError:
        return False
    return True


def use_up_file_descriptors():
    if take("no-descriptors"):
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))


def stop():
    Path(f"stopping-{os.getpid()}").touch()
    while Path("hold").exists():
        time.sleep(0.05)


def start(process):
    if take("exit"):
        sys.exit(1)
    process.stack.callback(stop)


os.register_at_fork(after_in_child=use_up_file_descriptors)
Daemon(program="two-workers", credentials=frozenset(), start=start, workers=lambda conf: 2).main()
