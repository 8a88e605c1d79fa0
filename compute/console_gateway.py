"""The console gateway: the single port through which a host's consoles are reached. Guests listen on no port.

A client connects with TLS and presents a token, whose hash the API has sent in advance. The port is useless without a
token, and a token opens one console of one guest.
"""

import asyncio
import contextlib
import logging
import socket
import ssl
import threading
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from oslo_config import cfg

from wharfinger.common.concurrency import background_loop
from wharfinger.common.consoles import ADMITTED, Console, ConsoleGrant, GatewayAddress, hash_of
from wharfinger.common.errors import SetupError
from wharfinger.common.service.daemon import listen_on
from wharfinger.drivers.base import Driver, DriverError, GuestRef, HypervisorUnavailable

LOG = logging.getLogger(__name__)

IDENTITY_FILE = "console-gate.pem"
HANDSHAKE_SECONDS = 10
CHUNK_BYTES = 64 * 1024
# Limits per guest. An extra token replaces the oldest one, and an extra session is refused.
MAX_TOKENS = 100
MAX_SESSIONS = 16


@dataclass(frozen=True)
class _Token:
    guest: GuestRef
    console: Console
    until: float


def has_consoles(driver: Driver) -> bool:
    return type(driver).open_console is not Driver.open_console


class ConsoleGateway:
    """Binds its port immediately, but starts its thread only when the first token is registered."""

    def __init__(self, conf: cfg.ConfigOpts, driver: Driver, listener: socket.socket | None = None) -> None:
        self._conf = conf
        self._driver = driver
        self._listener = listener
        self._stack = contextlib.ExitStack()
        self._lock = threading.Lock()
        self._gate: GatewayAddress | None = None
        # By the token's hash, oldest first.
        self._tokens: dict[str, _Token] = {}
        self._sessions: Counter[GuestRef] = Counter()
        with contextlib.suppress(DriverError):
            self._listen()

    def expect(self, guest: GuestRef, wanted: ConsoleGrant) -> GatewayAddress:
        if not self._driver.power(guest).live:
            raise DriverError("The guest is not running.")
        now = time.monotonic()
        with self._lock:
            self._gate = gate = self._gate or self._open()
            expected = {key: each for key, each in self._tokens.items() if each.until > now}
            expected[wanted.token_hash] = _Token(guest, wanted.console, now + wanted.seconds)
            for key in [key for key, each in expected.items() if each.guest == guest][:-MAX_TOKENS]:
                del expected[key]
            self._tokens = expected
        return gate

    def close(self) -> None:
        self._stack.close()

    def _listen(self) -> socket.socket:
        """Bind the port. A failure is not fatal: a host without consoles can still run guests."""
        if not self._listener:
            try:
                self._listener = self._stack.enter_context(listen_on(self._conf.my_ip, self._conf.console_gate_port))
            except SetupError as error:
                LOG.warning("%s Guests have no consoles until my_ip and console_gate_port name a free port.", error)
                raise DriverError("The host cannot listen for consoles.") from error
        return self._listener

    def _open(self) -> GatewayAddress:
        from wharfinger.drivers.disk_transfer import (
            identity,  # Only a host that is asked pays for importing cryptography.
        )

        listener = self._listen()
        try:
            context, fingerprint = identity.load(Path(self._conf.state_path, IDENTITY_FILE))
        except (OSError, ValueError) as error:
            LOG.error("Cannot use %s in state_path: %s", IDENTITY_FILE, error)
            raise DriverError("The host has no certificate for consoles.") from error
        self._stack.enter_context(background_loop.running("console-gate", lambda: self._serve(listener, context)))
        return GatewayAddress(address=self._conf.my_ip, port=listener.getsockname()[1], fingerprint=fingerprint)

    async def _serve(self, listener: socket.socket, context: ssl.SSLContext) -> None:
        def on_connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            connections.add(task := asyncio.create_task(self._handle_connection(reader, writer)))
            task.add_done_callback(connections.discard)

        connections: set[asyncio.Task[None]] = set()
        server = await asyncio.start_server(
            on_connect, sock=listener, ssl=context, ssl_handshake_timeout=HANDSHAKE_SECONDS
        )
        with contextlib.closing(server):
            await asyncio.Future()

    async def _handle_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # ValueError is raised for a line that is too long.
        with contextlib.closing(writer), contextlib.suppress(OSError, ValueError):
            # A proxy that has lost its power must not hold a session for ever.
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            token = await asyncio.wait_for(reader.readline(), HANDSHAKE_SECONDS)
            expected = self._tokens.get(hash_of(token.decode().strip()))
            if not expected or expected.until <= time.monotonic():
                LOG.info("Refused a console to %s, whose token is not known here.", writer.get_extra_info("peername"))
            elif self._sessions[expected.guest] >= MAX_SESSIONS:
                LOG.warning("Server %s has %d console sessions already.", expected.guest.server_id, MAX_SESSIONS)
            else:
                self._sessions += Counter([expected.guest])
                try:
                    await self._session(expected, reader, writer)
                finally:
                    self._sessions -= Counter([expected.guest])

    async def _session(self, expected: _Token, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            console = await asyncio.to_thread(self._driver.open_console, expected.guest, expected.console)
        except (DriverError, HypervisorUnavailable) as error:
            LOG.info("Cannot open the %s console of server %s: %s", expected.console, expected.guest.server_id, error)
            return
        from_guest, to_guest = await asyncio.open_connection(sock=console)
        with contextlib.closing(to_guest):
            writer.write(ADMITTED)
            await background_loop.until_one_ends(_copy(reader, to_guest), _copy(from_guest, writer))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while chunk := await reader.read(CHUNK_BYTES):
        writer.write(chunk)
        await writer.drain()
