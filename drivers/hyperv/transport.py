"""The interface for running a script in PowerShell on a host. Everything else, including file transfer, uses it."""

from collections.abc import Callable
from typing import Protocol


class SessionLost(Exception):
    """There is no answer. The script may have run, or may be running still."""


class SessionTimeout(SessionLost):
    """The time for the answer has passed."""


class Session(Protocol):
    """One PowerShell, used by one thread at a time. It connects when it is first used, and not again."""

    def run(self, script: str, argument: str, timeout: float) -> str:
        """Pass one line of ASCII as the parameter Json, and return the one string that the script puts out."""

    def close(self) -> None:
        """Never fails."""


# Gives a session with the host of that address.
Transport = Callable[[str], Session]
