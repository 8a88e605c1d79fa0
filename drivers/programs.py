"""Running the programs that drivers need."""

import contextlib
import errno
import logging
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from wharfinger.drivers.base import DriverError, UnfitRequest

LOG = logging.getLogger(__name__)

TIMEOUT_SECONDS = 300
# What a program may say, and what that means. xorriso has its own words.
NO_ROOM = {os.strerror(number): number for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)}
NO_ROOM["exceeds free space"] = errno.ENOSPC


def run(command: Sequence[str | Path], *, folder: Path, purpose: str, timeout: float | None = TIMEOUT_SECONDS) -> str:
    """What a failing program says names paths, so it goes to the log, and the error tells only the purpose."""
    try:
        result = subprocess.run(
            command,
            cwd=folder,
            env=os.environ | {"LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
            timeout=timeout,
        )
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        complaint = (error.stderr or b"").decode(errors="replace").strip()
        LOG.error("In %s: %s %s", folder, error, complaint)
        raise failure(purpose, complaint) from error
    return result.stdout.decode(errors="replace")


@contextlib.contextmanager
def blaming_request() -> Iterator[None]:
    """Around a program that reads a tenant's image. Its failure is the image's, unless the host had no room."""
    try:
        yield
    except DriverError as error:
        if any(sign in str(error) for sign in NO_ROOM):
            raise
        raise UnfitRequest(str(error)) from error


def uptime() -> str | None:
    """Of this machine, if it has the command."""
    return run(["uptime"], folder=Path("/"), purpose="read its uptime").rstrip() if shutil.which("uptime") else None


def failure(purpose: str, complaint: str) -> DriverError:
    cause = next((f": {os.strerror(number)}" for sign, number in NO_ROOM.items() if sign in complaint), "")
    return DriverError(f"The host could not {purpose}{cause}.")
