"""Following a drain or a fence until it ends, with a line of progress."""

import shutil
import time
from collections.abc import Callable
from typing import Any, TextIO

from keystoneauth1.exceptions import ConnectionError as NoConnection
from osc_lib.exceptions import CommandError

from wharfinger.osc.client import ApiError, Client

POLL_SECONDS = 0.5
# The work continues while the API restarts, so the wait for it must also continue.
OUTAGE_SECONDS = 300
OUTAGES = (502, 503, 504)


def watch(client: Client, kind: str, work: Any, progress_line: Callable[[Any], str], stream: TextIO) -> Any:
    """Returns the final state of the work. Its `kind` is the word for it in routes, replies and commands."""
    display, answered_at = _Display(stream), time.monotonic()
    resume = f"The {kind} continues: see `openstack wharfinger {kind} show --wait {work['id']}`."
    try:
        display.show(progress_line(work))
        while not work["finished_at"]:
            time.sleep(POLL_SECONDS)
            if latest := _poll(client, kind, work["id"]):
                work, answered_at = latest, time.monotonic()
            elif time.monotonic() - answered_at > OUTAGE_SECONDS:
                raise CommandError(f"The compute service has not answered for {OUTAGE_SECONDS} s. {resume}")
            display.show(progress_line(work) + ("" if latest else " (the compute service does not answer)"))
    except KeyboardInterrupt:
        raise CommandError(resume) from None
    finally:
        display.close()
    return work


def _poll(client: Client, kind: str, work_id: str) -> Any:
    try:
        return client.get(f"/{kind}s/{work_id}")[kind]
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
