"""The transport that talks to PowerShell through the input and output of a command, such as ssh."""

import base64
import contextlib
import os
import select
import shlex
import shutil
import subprocess
import tempfile
import time

from oslo_config import cfg

from wharfinger.common.errors import SetupError
from wharfinger.drivers.hyperv import script_text
from wharfinger.drivers.hyperv.transport import SessionLost, SessionTimeout, Transport

ANSWER = b"\nANSWER "
MAX_ANSWER_BYTES = 64 * 2**20


def transport(options: cfg.ConfigOpts.GroupAttr) -> Transport:
    try:
        words = shlex.split(options.command or "")
    except ValueError as error:
        raise SetupError(f"[hyperv] command cannot be read: {error}.") from None
    if not (words and shutil.which(words[0])):
        raise SetupError("[hyperv] command does not begin with a program that is installed.")
    if not any("{address}" in word for word in words):
        raise SetupError("[hyperv] command must have {address} where the host's address goes.")
    loop = base64.b64encode(script_text.read("_serve").encode("utf-16-le")).decode()
    arguments = ["-NoLogo", "-NoProfile", "-NonInteractive", "-EncodedCommand", loop]
    return lambda address: CommandSession([word.replace("{address}", address) for word in words] + arguments)


class CommandSession:
    def __init__(self, command: list[str]) -> None:
        self._command = command
        self._stack = contextlib.ExitStack()
        self._started = False

    def run(self, script: str, argument: str, timeout: float) -> str:
        try:
            if not self._started:
                self._start()
            request = base64.b64encode(script.encode()) + f"\n{argument}\n".encode()
            return base64.b64decode(self._exchange(request, time.monotonic() + timeout)).decode()
        except (OSError, ValueError) as error:
            raise SessionLost(f"{error} {self._stderr_text()}") from error

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._stack.close()

    def _start(self) -> None:
        self._errors = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115 - the stack closes it
        self._started = True
        pipe = subprocess.PIPE
        # In a session of its own, it has no terminal at which to ask for a password.
        process = subprocess.Popen(self._command, stdin=pipe, stdout=pipe, stderr=self._errors, start_new_session=True)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        assert process.stdin
        assert process.stdout
        self._input, self._output = process.stdin.fileno(), process.stdout.fileno()
        os.set_blocking(self._input, False)

    def _exchange(self, request: bytes, deadline: float) -> bytearray:
        """Whatever comes before the answer, such as a banner, is passed over."""
        unsent, received = memoryview(request), bytearray()
        poll = select.poll()
        poll.register(self._input, select.POLLOUT)
        poll.register(self._output, select.POLLIN)
        while not (received.endswith(b"\n") and ANSWER in received):
            if not (ready := dict(poll.poll(max(0, deadline - time.monotonic()) * 1000))):
                raise SessionTimeout("PowerShell did not answer in time.")
            if self._input in ready and not (unsent := unsent[os.write(self._input, unsent) :]):
                poll.unregister(self._input)
            if self._output in ready:
                received += (data := os.read(self._output, 2**20))
                if not data or len(received) > MAX_ANSWER_BYTES:
                    raise OSError("The command has ended, or is not PowerShell.")
        return received.rpartition(ANSWER)[2].partition(b"\n")[0]

    def _stderr_text(self) -> str:
        return os.pread(self._errors.fileno(), 1000, 0).decode(errors="replace").strip() if self._started else ""
