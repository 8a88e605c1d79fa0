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
# Error texts that mean "no space", with their error numbers. xorriso and `qemu-img rebase` have their own wording.
NO_SPACE = {os.strerror(number): number for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)}
NO_SPACE |= dict.fromkeys(("exceeds free space", "No space left in the file header"), errno.ENOSPC)


def run(command: Sequence[str | Path], *, folder: Path, purpose: str, timeout: float | None = TIMEOUT_SECONDS) -> str:
    """A failed program's output contains paths, so it is only logged. The error names only `purpose`."""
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
        stderr_text = (error.stderr or b"").decode(errors="replace").strip()
        LOG.error("In %s: %s %s", folder, error, stderr_text)
        raise failure(purpose, stderr_text) from error
    return result.stdout.decode(errors="replace")


@contextlib.contextmanager
def blaming_image() -> Iterator[None]:
    """For a program that reads a tenant's image. A failure is blamed on the image, unless the host had no space."""
    try:
        yield
    except DriverError as error:
        if any(sign in str(error) for sign in NO_SPACE):
            raise
        raise UnfitRequest(str(error)) from error


def uptime() -> str | None:
    """This machine's uptime, or None if the `uptime` command is missing."""
    return run(["uptime"], folder=Path("/"), purpose="read its uptime").rstrip() if shutil.which("uptime") else None


def failure(purpose: str, stderr_text: str) -> DriverError:
    cause = next((f": {os.strerror(number)}" for sign, number in NO_SPACE.items() if sign in stderr_text), "")
    return DriverError(f"The host could not {purpose}{cause}.")
