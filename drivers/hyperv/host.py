"""Runs PowerShell scripts on one Hyper-V host, over a pool of sessions."""

import contextlib
import json
import logging
import re
import threading
from collections.abc import Iterator
from typing import Any

import msgspec

from wharfinger.drivers.base import DriverError, HostImpaired, HypervisorUnavailable
from wharfinger.drivers.hyperv import script_text
from wharfinger.drivers.hyperv.transport import Session, SessionLost, SessionTimeout, Transport

LOG = logging.getLogger(__name__)

# A name or an IPv4 address. None can pass for an option of ssh, or for more than the host in a URL.
ADDRESS = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}")
# Absolute and local, and with nothing that Hyper-V's cmdlets would take for a wildcard.
# Of Windows' 260 characters for a path, a guest's files need up to 200.
FOLDER = re.compile(r"([A-Za-z]:\\(?!.{58})|/)[^*?\[\]`\"<>|:\x00-\x1f]+")

DEFAULT_TIMEOUT_SECONDS = 600
# For operations whose time depends on a disk's size. The transport notices if the host dies meanwhile.
LONG_SECONDS = 24 * 3600
# WinRM allows a user 30 shells by default, and other hosts' daemons open some during moves.
SESSIONS = 16
IDLE_SESSIONS = 3


class ScriptFailed(DriverError):
    """The script ended with an unexpected error, not a deliberate refusal. That proves nothing about the guest."""


class _Answer(msgspec.Struct):
    result: Any = None
    refused: str | None = None
    away: str | None = None
    failed: str | None = None


class Host:
    def __init__(self, transport: Transport, address: str, root: str, sessions: int = SESSIONS) -> None:
        self.address = address
        self.root = root
        self._transport = transport
        self._sessions = sessions
        self._lock = threading.Condition()
        self._queue: list[object] = []
        self._idle: list[Session] = []
        self._closed = threading.Event()

    def run(self, script: str, purpose: str, *, timeout: float = DEFAULT_TIMEOUT_SECONDS, **request: object) -> Any:
        """The script's result. Hyper-V's own errors name paths, so they go to the log, and `purpose` to the user."""
        return self.run_text(script_text.wrap_step(script_text.read(script)), purpose, timeout=timeout, **request)

    def run_text(
        self, script: str, purpose: str, *, timeout: float = DEFAULT_TIMEOUT_SECONDS, **request: object
    ) -> Any:
        argument = json.dumps({"root": self.root, **msgspec.to_builtins(request)})
        try:
            with self._session_slot():
                text = self._exchange(script, argument, timeout)
            answer = msgspec.json.decode(text, type=_Answer)
        except (SessionLost, msgspec.DecodeError) as error:
            raise HypervisorUnavailable(f"{self.address} does not answer: {error}") from error
        if answer.away is not None:
            raise HostImpaired(f"{self.address} cannot {purpose} now: {answer.away}")
        if answer.failed is not None:
            LOG.error("%s could not %s: %s", self.address, purpose, answer.failed)
            raise ScriptFailed(f"The host could not {purpose}.")
        if answer.refused is not None:
            raise DriverError(answer.refused)
        return answer.result

    def wait(self, seconds: float) -> None:
        if self._closed.wait(seconds):
            raise HypervisorUnavailable("The driver was closed.")

    def close(self) -> None:
        """A session that is in use ends with its script."""
        with self._lock:
            self._closed.set()
            idle, self._idle = self._idle, []
        for session in idle:
            session.close()

    @contextlib.contextmanager
    def _session_slot(self) -> Iterator[None]:
        """First come, first served. A semaphore would let a thread that asks again at once keep the others out."""
        ticket = object()
        try:
            with self._lock:
                self._queue.append(ticket)
                self._lock.wait_for(lambda: ticket in self._queue[: self._sessions])
            yield
        finally:
            with self._lock:
                self._queue = [other for other in self._queue if other is not ticket]
                self._lock.notify_all()

    def _exchange(self, script: str, argument: str, timeout: float) -> str:
        self.wait(0)
        with self._lock:
            used = self._idle.pop() if self._idle else None
        if used:
            try:
                return self._use(used, script, argument, timeout)
            except SessionTimeout:
                raise
            except SessionLost as error:
                # It may only have expired, and every script can be repeated.
                LOG.debug("A session with %s has ended: %s", self.address, error)
        return self._use(self._transport(self.address), script, argument, timeout)

    def _use(self, session: Session, script: str, argument: str, timeout: float) -> str:
        keep = False
        try:
            text = session.run(script, argument, timeout)
            with self._lock:
                if keep := len(self._idle) < IDLE_SESSIONS and not self._closed.is_set():
                    self._idle.append(session)
            return text
        finally:
            if not keep:
                session.close()
