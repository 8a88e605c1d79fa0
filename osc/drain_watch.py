"""Following a drain until it ends, with a progress bar."""

import shutil
import time
from typing import Any, TextIO

from keystoneauth1.exceptions import ConnectionError as NoConnection
from osc_lib.exceptions import CommandError

from wharfinger.osc.client import ApiError, Client

POLL_SECONDS = 0.5
# A drain continues while the API restarts, so the wait for it must also continue.
OUTAGE_SECONDS = 300
OUTAGES = (502, 503, 504)
BAR_WIDTH = 20


def watch(client: Client, drain: Any, stream: TextIO) -> Any:
    """Returns the final state of the drain."""
    display, answered_at = _Display(stream), time.monotonic()
    resume = f"The drain continues: see `openstack wharfinger drain show --wait {drain['id']}`."
    try:
        display.show(progress_line(drain))
        while not drain["finished_at"]:
            time.sleep(POLL_SECONDS)
            if latest := _poll(client, drain["id"]):
                drain, answered_at = latest, time.monotonic()
            elif time.monotonic() - answered_at > OUTAGE_SECONDS:
                raise CommandError(f"The compute service has not answered for {OUTAGE_SECONDS} s. {resume}")
            display.show(progress_line(drain) + ("" if latest else " (the compute service does not answer)"))
    except KeyboardInterrupt:
        raise CommandError(resume) from None
    finally:
        display.close()
    return drain


def progress_line(drain: Any) -> str:
    counts = drain["counts"]
    total, away, staying = sum(counts.values()), counts["moved"] + counts["gone"], counts["stuck"] + counts["skipped"]
    filled, finished = (BAR_WIDTH * count // total if total else BAR_WIDTH for count in (away, away + staying))
    bar = ("#" * filled).ljust(finished, "!").ljust(BAR_WIDTH, ".")
    others = "".join(f", {counts[name]} {name}" for name in ("moving", "waiting", "stuck", "skipped") if counts[name])
    return f"{drain['host']} [{bar}] {away} of {total} off the host{others}"


def _poll(client: Client, drain_id: str) -> Any:
    try:
        return client.get(f"/drains/{drain_id}")["drain"]
    except NoConnection:
        return None
    except ApiError as error:
        if error.status in OUTAGES:
            return None
        raise


class _Display:
    """Redraws one line on a terminal. On any other stream, writes a new line for each change."""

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
