"""The console proxy. It checks origin and token before the websocket upgrade, so a refusal is an HTTP status."""

import asyncio
import contextlib
import functools
import logging
import socket
import ssl
import weakref
from collections.abc import Iterable, Sequence
from http import HTTPStatus
from pathlib import Path
from typing import Any, cast
from urllib.parse import parse_qs, urlsplit

from prometheus_client import Counter, Gauge
from websockets.asyncio.server import ServerConnection, serve
from websockets.datastructures import Headers
from websockets.frames import CloseCode
from websockets.http11 import Request, Response
from websockets.typing import Subprotocol

from wharfinger.api.console import pages, session
from wharfinger.apidb.servers.console_tokens import Grant, find_grant
from wharfinger.common.consoles import TOKEN
from wharfinger.common.db.database import Database
from wharfinger.common.errors import Unreachable
from wharfinger.common.monitoring.telemetry import CHECK_SECONDS, Telemetry

LOG = logging.getLogger(__name__)

MESSAGE_BYTES = 2**20
HEADER_BYTES = 64 * 1024
MAX_HANDSHAKES = 1024
BINARY = Subprotocol("binary")
REFUSALS = {
    "origin": (HTTPStatus.FORBIDDEN, "A page from that origin may not open a console."),
    "token": (HTTPStatus.FORBIDDEN, "The token is wrong or has expired, or its server has moved or is deleted."),
    "database": (HTTPStatus.SERVICE_UNAVAILABLE, "The token cannot be checked now. Try again shortly."),
}
CLOSED = "The server's host did not open the console. Ask for a new one."


class _Connection(ServerConnection):
    """Limits the number of pending handshakes and the size of their headers.

    The websockets library times a handshake out after ten seconds, but allows any number, each with 1 MB of headers.
    """

    _header_bytes = 0

    def __init__(self, handshakes: dict["_Connection", None], *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._handshakes = handshakes

    async def handshake(self, *arguments: Any, **options: Any) -> None:
        if len(self._handshakes) >= MAX_HANDSHAKES:
            del self._handshakes[oldest := next(iter(self._handshakes))]
            oldest.transport.abort()
        self._handshakes[self] = None
        try:
            await super().handshake(*arguments, **options)
        finally:
            self._handshakes.pop(self, None)

    def data_received(self, data: bytes) -> None:
        if self.request is None:
            self._header_bytes += len(data)
        if self._header_bytes > HEADER_BYTES:
            self.transport.abort()
        else:
            super().data_received(data)


class Proxy:
    def __init__(
        self,
        database: Database,
        folder: Path,
        origins: Iterable[str],
        https: ssl.SSLContext | None,
        telemetry: Telemetry,
    ) -> None:
        self._database = database
        self._folder = folder
        self._origins = {_hostname_of(origin) for origin in origins} - {None}
        self._https = https
        self._admitted: weakref.WeakKeyDictionary[ServerConnection, tuple[str, Grant]] = weakref.WeakKeyDictionary()
        self.loop = telemetry.loop("consoles")
        registry = telemetry.registry
        self._sessions = Gauge("wharfinger_console_sessions", "Consoles that are open.", registry=registry)
        # A worker that replaces another would start with the other's value.
        self._sessions.set(0)
        self._attempts = Counter("wharfinger_console_attempts", "Console connections.", ["result"], registry=registry)
        for result in ("opened", "host", *REFUSALS):
            self._attempts.labels(result)

    async def serve(self, listener: socket.socket) -> None:
        # The library would log tokens, and under `debug` every key that is typed. No configuration reaches this logger.
        silent = logging.Logger("websockets")
        silent.disabled = True
        async with serve(
            self._session,
            sock=listener,
            ssl=self._https,
            create_connection=cast(type[ServerConnection], functools.partial(_Connection, {})),
            process_request=self._check_request,
            select_subprotocol=_choose_subprotocol,
            compression=None,
            max_size=MESSAGE_BYTES,
            # For a guest that does not read, the library would keep 16 messages.
            max_queue=1,
            close_timeout=2,
            server_header="wharfinger",
            logger=silent,
        ):
            while True:
                self.loop.record_progress()
                await asyncio.sleep(CHECK_SECONDS / 2)

    async def _check_request(self, user: ServerConnection, request: Request) -> Response | None:
        """Return the HTTP response, or None to allow the websocket upgrade."""
        path, _, query = request.path.partition("?")
        if "Upgrade" not in request.headers:
            return await asyncio.to_thread(pages.fetch, self._folder, path)
        if not self._is_allowed_origin(request):
            return self._refuse(user, "origin")
        token = parse_qs(query).get("token", [""])[-1]
        try:
            grant = await asyncio.to_thread(self._find, token) if TOKEN.fullmatch(token) else None
        except Unreachable:
            return self._refuse(user, "database")
        except Exception:
            LOG.exception("A token could not be looked up.")
            return self._refuse(user, "database")
        if grant is None:
            return self._refuse(user, "token")
        self._admitted[user] = token, grant
        return None

    def _is_allowed_origin(self, request: Request) -> bool:
        """A missing Origin is allowed: only browsers send it, and only they are open to cross-site requests."""
        allowed = self._origins | {_hostname_of(host) for host in request.headers.get_all("Host")} - {None}
        schemes = ("https://",) if self._https else ("https://", "http://")
        return all(
            each.startswith(schemes) and _hostname_of(each) in allowed for each in request.headers.get_all("Origin")
        )

    def _find(self, token: str) -> Grant | None:
        now = self._database.now()
        return self._database.read(lambda connection: find_grant(connection, token, now))

    def _refuse(self, user: ServerConnection, cause: str) -> Response:
        status, reason = REFUSALS[cause]
        self._attempts.labels(cause).inc()
        LOG.info("Refused a console to %s. %s", user.remote_address[0], reason)
        # Without a body, which some clients would read as the console's first frame.
        return Response(status, reason, Headers({"Content-Length": "0", "Connection": "close"}))

    async def _session(self, user: ServerConnection) -> None:
        token, grant = self._admitted.pop(user)
        subject = f"The {grant.console} console of server {grant.server_id}, for {user.remote_address[0]},"
        try:
            reader, writer = await session.connect(grant.gate, token)
            self._attempts.labels("opened").inc()
            LOG.info("%s is open.", subject)
            with contextlib.closing(writer), self._sessions.track_inprogress():
                reason = await session.relay(user, reader, writer, grant, self._database)
        except Unreachable as error:
            self._attempts.labels("host").inc()
            LOG.warning("%s did not open. %s", subject, error)
            await user.close(CloseCode.TRY_AGAIN_LATER, CLOSED)
        except Exception:
            LOG.exception("%s failed.", subject)
            raise
        else:
            LOG.info("%s is closed. %s", subject, reason)
            await user.close(reason=reason)


def _choose_subprotocol(user: ServerConnection, offered: Sequence[Subprotocol]) -> Subprotocol | None:
    """Older clients require the `binary` subprotocol, and newer clients offer none."""
    return BINARY if BINARY in offered else None


def _hostname_of(address: str) -> str | None:
    """The host name in a URL, or in a host with or without a port."""
    try:
        return urlsplit(address if "//" in address else f"//{address}").hostname
    except ValueError:
        return None
