"""Runs an empty Placement server. The gabbi runner imports this in Placement's environment, so it needs no library."""

import contextlib
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

ADDRESS = "127.0.0.1"
START_SECONDS = 120


class SetupError(Exception):
    """The server could not be started, or rejected a fixture's data."""


@contextlib.contextmanager
def empty_server(command: Sequence[str], port: int, profile: str = "default") -> Iterator[str]:
    """Run `command PORT DIR PROFILE` on a new folder, and yield the API's URL."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "server.log")
        with log.open("wb") as output:
            process = subprocess.Popen([*command, str(port), folder, profile], stdout=output, stderr=output)
        try:
            deadline = time.monotonic() + START_SECONDS
            while not _is_listening(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise SetupError(f"The server did not start:\n{log.read_text(errors='replace')[-2000:]}")
                time.sleep(0.05)
            yield f"http://{ADDRESS}:{port}"
        finally:
            process.kill()
            process.wait()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((ADDRESS, port)) == 0
