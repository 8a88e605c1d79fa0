"""Following a drain until it ends, with a progress bar."""

import shutil
import time
from typing import Any, TextIO

from keystoneauth1.exceptions import ConnectionError as NoConnection
from osc_lib.exceptions import CommandError

from wharfinger.osc.client import Client, Refusal

POLL_SECONDS = 0.5
# A drain outlives the API's restarts, and so should the wait for it.
OUTAGE_SECONDS = 300
OUTAGES = (502, 503, 504)
BAR_WIDTH = 20


def watch(client: Client, drain: Any, stream: TextIO) -> Any:
    """Returns the drain as it ended."""
    display, heard_at = _Display(stream), time.monotonic()
    resume = f"The drain goes on: see `openstack wharfinger drain show --wait {drain['id']}`."
    try:
        display.show(progress_line(drain))
        while not drain["finished_at"]:
            time.sleep(POLL_SECONDS)
            if news := _look(client, drain["id"]):
                drain, heard_at = news, time.monotonic()
            elif time.monotonic() - heard_at > OUTAGE_SECONDS:
                raise CommandError(f"The compute service has not answered for {OUTAGE_SECONDS} s. {resume}")
            display.show(progress_line(drain) + ("" if news else " (the compute service does not answer)"))
    except KeyboardInterrupt:
        raise CommandError(resume) from None
    finally:
        display.close()
    return drain


def progress_line(drain: Any) -> str:
    counts = drain["counts"]
    total, away, staying = sum(counts.values()), counts["moved"] + counts["gone"], counts["stuck"] + counts["skipped"]
    filled, settled = (BAR_WIDTH * count // total if total else BAR_WIDTH for count in (away, away + staying))
    bar = ("#" * filled).ljust(settled, "!").ljust(BAR_WIDTH, ".")
    others = "".join(f", {counts[name]} {name}" for name in ("moving", "waiting", "stuck", "skipped") if counts[name])
    return f"{drain['host']} [{bar}] {away} of {total} off the host{others}"


def _look(client: Client, drain_id: str) -> Any:
    try:
        return client.get(f"/drains/{drain_id}")["drain"]
    except NoConnection:
        return None
    except Refusal as refusal:
        if refusal.status in OUTAGES:
            return None
        raise


class _Display:
    """One line that is redrawn on a terminal. Anything else gets a line for each change."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._last = ""

    def show(self, line: str) -> None:
        if line != self._last:
            self._last = line
            fitted = line[: shutil.get_terminal_size().columns - 1]
            self._stream.write(f"\r{fitted}\x1b[K" if self._stream.isatty() else f"{line}\n")
            self._stream.flush()

    def close(self) -> None:
        if self._stream.isatty():
            self._stream.write("\n")
