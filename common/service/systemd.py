"""Telling systemd how a daemon is, by the protocol of sd_notify(3). Without systemd this does nothing."""

import contextlib
import os
import socket
from collections.abc import Sequence

from wharfinger.common.monitoring.monitor import stall
from wharfinger.common.monitoring.vitals import Reading


class Notifier:
    def __init__(self, stall_time: float) -> None:
        # Taken away, so that no program that the daemon runs speaks for it.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._stall_time = stall_time
        self._status = ""
        self._fed_for = 0.0

    def report(self, readings: Sequence[Reading]) -> None:
        """Feeds the watchdog only if the slowest loop of all workers has turned since it was last fed."""
        if not all(reading.started for reading in readings):
            return
        lines = [] if self._status else ["READY=1"]
        turned_at = min(reading.turned_at for reading in readings)
        if turned_at > self._fed_for:
            lines.append("WATCHDOG=1")
        status = stall(readings, self._stall_time) or f"Running with {len(readings)} worker(s)."
        if status != self._status:
            lines.append(f"STATUS={status}")
        if lines and self._send(*lines):
            self._status, self._fed_for = status, turned_at

    def stopping(self) -> None:
        self._send("STOPPING=1", "STATUS=Stopping.")

    def _send(self, *lines: str) -> bool:
        if self._address:
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                return bool(channel.sendto("\n".join(lines).encode(), socket.MSG_DONTWAIT, self._address))
        return False
