"""Reporting a daemon's state to systemd, by the protocol of sd_notify(3). Without systemd this does nothing."""

import contextlib
import os
import socket
from collections.abc import Sequence

from wharfinger.common.monitoring.progress import Progress, stall_reason


class Notifier:
    def __init__(self, stall_time: float) -> None:
        # Removed from the environment, so that neither gunicorn nor a child process notifies systemd.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._stall_time = stall_time
        self._status = ""
        self._reported_progress = 0.0

    def report(self, workers: Sequence[Progress]) -> None:
        """Notify the watchdog only if the slowest loop of all workers has made progress since the last time."""
        if not all(worker.started for worker in workers):
            return
        lines = [] if self._status else ["READY=1"]
        progress_at = min(workers).at
        if progress_at > self._reported_progress:
            lines.append("WATCHDOG=1")
        status = stall_reason(workers, self._stall_time) or f"Running with {len(workers)} worker(s)."
        if status != self._status:
            lines.append(f"STATUS={status}")
        if lines and self._send(*lines):
            self._status, self._reported_progress = status, progress_at

    def stopping(self) -> None:
        self._send("STOPPING=1", "STATUS=Stopping.")

    def _send(self, *lines: str) -> bool:
        if self._address:
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                return bool(channel.sendto("\n".join(lines).encode(), socket.MSG_DONTWAIT, self._address))
        return False
