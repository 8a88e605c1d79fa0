"""Running a program that talks to a device."""

import subprocess
from collections.abc import Mapping, Sequence

from wharfinger.common.fence_agent import Deadline, DeviceError

# The conductor's own environment may have its secrets.
ENVIRONMENT = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL": "C.UTF-8"}
KILL_SECONDS = 1.0


def run(
    command: Sequence[str], deadline: Deadline, *, stdin: str = "", environment: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """`timeout` kills the program and its children at the deadline, even if the conductor has stalled or died."""
    seconds = deadline.remaining() + 0.001
    try:
        done = subprocess.run(
            ["timeout", "--signal=KILL", f"{seconds:.3f}", *command],
            input=stdin,
            env=ENVIRONMENT | dict(environment or {}),
            cwd="/",
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=seconds + KILL_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise deadline.missed() from None
    deadline.remaining()
    return done


def failure(program: str, done: subprocess.CompletedProcess[str]) -> DeviceError:
    lines = [line for line in (done.stderr.strip() or done.stdout).splitlines() if line.strip()]
    return DeviceError(f"{program} ended with status {done.returncode}: {' '.join(lines[-2:]) or 'no message'}")
