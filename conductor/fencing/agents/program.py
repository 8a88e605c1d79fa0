"""The fence agent `program`: an operator's program with the interface of the ClusterLabs fence agents."""

import os
import re
import subprocess
from collections.abc import Mapping

from wharfinger.common.fence_agent import SECRET_SETTING, Deadline, DeviceError, FenceAgent
from wharfinger.conductor.fencing.agents import subprocesses

IS_OFF = 2
# These agents also end with 2 for wrong arguments, and so do shells and Python for a broken script.
SAYS_OFF = re.compile(r"^Status: OFF\s*$", re.MULTILINE | re.IGNORECASE)
# An agent that ignores a misspelt `plug` may use another outlet. The rest of its message has the value.
IGNORED = re.compile(r"Ignoring (?:unknown )?option '([\w-]*)")
RESERVED = ("action", "option")
LOGINS = ("username", "login")


class ProgramAgent(FenceAgent):
    def __init__(self, settings: Mapping[str, str]) -> None:
        self._options = dict(settings)
        self._program = self._options.pop("program", "")
        if not os.path.isabs(self._program):
            raise ValueError("`program` must be the full path of a fence agent.")
        for name in self._options:
            if name in RESERVED:
                raise ValueError(f"`{name}` cannot be set, because Wharfinger chooses the action.")

    @property
    def identity(self) -> str:
        shown = (name for name in sorted(self._options) if not (SECRET_SETTING.search(name) or name in LOGINS))
        return " ".join([os.path.basename(self._program), *(f"{name}={self._options[name]}" for name in shown)])

    def is_off(self, deadline: Deadline) -> bool:
        done = self._run("status", deadline)
        if done.returncode == IS_OFF and SAYS_OFF.search(done.stdout):
            return True
        if done.returncode:
            raise subprocesses.failure(self._program, done)
        return False

    def power_off(self, deadline: Deadline) -> None:
        if (done := self._run("off", deadline)).returncode:
            raise subprocesses.failure(self._program, done)

    def _run(self, action: str, deadline: Deadline) -> subprocess.CompletedProcess[str]:
        lines = (f"{name}={_quoted(value)}\n" for name, value in (self._options | {"action": action}).items())
        done = subprocesses.run([self._program], deadline, stdin="".join(lines))
        if ignored := IGNORED.search(done.stderr):
            raise DeviceError(f"{self._program} does not accept the setting `{ignored[1]}`.")
        return done


def _quoted(value: str) -> str:
    """The agents remove the spaces around a line, and then one pair of quotes around its value."""
    return f'"{value}"' if value != value.strip() or re.fullmatch('".*"', value) else value
