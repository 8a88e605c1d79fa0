"""The transport of PowerShell remoting: PSRP over WinRM, always on TLS and with the certificate verified."""

import contextlib
import importlib.util
import logging
import ssl
import time
from collections.abc import Callable

from oslo_config import cfg
from pypsrp.complex_objects import PSInvocationState
from pypsrp.powershell import PowerShell, RunspacePool
from pypsrp.wsman import WSMan

from wharfinger.common.errors import SetupError
from wharfinger.common.http import ca_bundle
from wharfinger.drivers.hyperv.transport import SessionLost, SessionTimeout, Transport

# Below WARNING these log whole messages, and so config drives, and the tokens of a login.
VERBOSE_LOGGERS = ("pypsrp", "spnego", "requests_credssp")
# The module that a way of logging in needs, and the extra of pypsrp that brings it.
EXTRAS = {"credssp": "requests_credssp", "kerberos": "gssapi"}
# The shells of a daemon that died end after this long, and not after WinRM's two hours.
IDLE_SECONDS = 180


def transport(options: cfg.ConfigOpts.GroupAttr) -> Transport:
    for name in VERBOSE_LOGGERS:
        logging.getLogger(name).setLevel(logging.WARNING)
    if options.auth != "kerberos" and not (options.username and options.password):
        raise SetupError("[hyperv] username and password must be set, unless auth is kerberos.")
    if options.auth in EXTRAS and not importlib.util.find_spec(EXTRAS[options.auth]):
        raise SetupError(f"[hyperv] auth = {options.auth} needs the package pypsrp[{options.auth}].")
    if options.cafile:
        try:
            ssl.create_default_context(cafile=options.cafile)
        except OSError as error:
            raise SetupError(f"[hyperv] cafile cannot be used: {error}") from None

    def connect(address: str) -> WSMan:
        return WSMan(
            address,
            port=options.port,
            username=options.username,
            password=options.password,
            auth=options.auth,
            negotiate_delegate=options.delegate,
            ssl=True,
            cert_validation=ca_bundle.trusted(options.cafile) or True,  # type: ignore[arg-type]  # It takes a path.
            no_proxy=True,
            connection_timeout=10,
        )

    return lambda address: WinRmSession(lambda: connect(address))


class WinRmSession:
    def __init__(self, connect: Callable[[], WSMan]) -> None:
        self._connect = connect
        self._stack = contextlib.ExitStack()
        self._pool: RunspacePool | None = None

    def run(self, script: str, argument: str, timeout: float) -> str:
        try:
            return self._run(script, argument, time.monotonic() + timeout)
        except SessionLost:
            raise
        except Exception as error:
            # pypsrp passes on the errors of requests, of each way of logging in, and of its XML parser.
            raise SessionLost(f"{type(error).__name__}: {error}") from error

    def close(self) -> None:
        with contextlib.suppress(Exception):
            self._stack.close()

    def _run(self, script: str, argument: str, deadline: float) -> str:
        if self._pool is None:
            self._pool = RunspacePool(self._stack.enter_context(self._connect()), idle_timeout=IDLE_SECONDS)
            self._stack.callback(self._pool.close)
            self._pool.open()
        # pypsrp cuts what is larger than WinRM's envelope into fragments. The local scope keeps no variable behind.
        shell = PowerShell(self._pool).add_script(script, use_local_scope=True).add_parameter("Json", argument)
        shell.begin_invoke()
        while shell.state == PSInvocationState.RUNNING:
            if time.monotonic() > deadline:
                raise SessionTimeout("PowerShell did not answer in time.")
            shell.poll_invoke()
        shell.close()
        if not shell.output:
            raise SessionLost(f"PowerShell gave no answer: {' '.join(map(str, shell.streams.error))}")
        return str(shell.output[-1])
