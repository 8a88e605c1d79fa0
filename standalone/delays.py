"""Explaining a slow start, by quoting the last warning that the awaited daemon logged."""

import contextlib
import re
import time
from collections.abc import Callable
from pathlib import Path

from wharfinger.standalone.plan import Plan

OVERDUE_SECONDS = 10.0
# A line of oslo.log's: the level, the logger, the request's context in brackets, the message.
WARNING_LINE = re.compile(r" (?:WARNING|ERROR|CRITICAL) \S+ \[.*?\] (.+)")


class Delays:
    """Create this before the daemons start, so that warnings from an earlier run are not quoted."""

    def __init__(self, plan: Plan, say: Callable[[str], None]) -> None:
        self._plan = plan
        self._say = say
        self._read_to = {log: log.stat().st_size for log in plan.folder.logs.glob("*.log")}
        self._warnings: dict[Path, list[str]] = {}
        self._awaited: str | None = None
        self._since = 0.0
        self._reported: set[str] = set()

    def explain(self, awaited: str | None) -> str | None:
        """The awaited daemon's name, with its last warning once it is overdue. Each new warning is also printed."""
        if awaited != self._awaited:
            self._awaited, self._since = awaited, time.monotonic()
        if not awaited or time.monotonic() - self._since < OVERDUE_SECONDS:
            return awaited
        if not (warning := self._last_warning(awaited)):
            return awaited
        explained = f'{awaited}, which last logged "{warning}"'
        if explained not in self._reported:
            self._reported.add(explained)
            self._say(f"Still waiting for {explained}.")
        return explained

    def _last_warning(self, name: str) -> str | None:
        if self._plan.layout.distributed:
            warnings = self._read(self._plan.folder.logs / f"{name}.log")
        else:
            shared = self._read(self._plan.folder.logs / "wharfinger.log")
            warnings = [warning for warning in shared if re.search(rf"\b{name}\b", warning)]
        return warnings[-1] if warnings else None

    def _read(self, log: Path) -> list[str]:
        warnings = self._warnings.setdefault(log, [])
        # local.conf may have sent the log elsewhere.
        with contextlib.suppress(FileNotFoundError), log.open("rb") as file:
            file.seek(self._read_to.get(log, 0))
            warnings += WARNING_LINE.findall(file.read().decode(errors="replace"))
            self._read_to[log] = file.tell()
        return warnings
