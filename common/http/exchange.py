"""Passing one request from uvicorn to a WSGI application, and its reply back. Only the application uses a thread."""

import asyncio
import contextlib
import io
import re
import sys
import urllib.parse
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any
from wsgiref.types import WSGIApplication, WSGIEnvironment

from wharfinger.common.concurrency.fair_pool import working_for
from wharfinger.common.http.connections import PIECE_BYTES, Connection
from wharfinger.common.http.owners import OWNER

# How long a rejected body is still read. A client that is still sending would lose the reply if the socket closed.
LINGER_SECONDS = 5.0
# How much of a streamed reply, such as an image's data, a thread produces at a time.
STREAM_BATCH_BYTES = 1 << 20

Message = Mapping[str, Any]
_SLASH = re.compile(b"%2f", re.IGNORECASE)
_UNPREFIXED = {b"content-length": "CONTENT_LENGTH", b"content-type": "CONTENT_TYPE"}


class Reply:
    """The application's reply. The constructor runs the application, so it is called on an application thread."""

    def __init__(self, application: WSGIApplication, environ: WSGIEnvironment) -> None:
        self._pieces: list[bytes] = []
        with working_for(environ.get(OWNER)):
            self._source: Iterable[bytes] = application(environ, self._start)
        self.rest: Iterator[bytes] | None = iter(self._source)
        self.body = b""
        self.advance()

    def _start(self, status: str, headers: list[tuple[str, str]], error: object = None, /) -> Callable[[bytes], None]:
        self.status = int(status[:3])
        self.headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]
        return self._pieces.append

    def advance(self) -> None:
        size = 0
        for piece in self.rest or ():
            self._pieces.append(piece)
            if (size := size + len(piece)) >= STREAM_BATCH_BYTES and not isinstance(self._source, list):
                break
        else:
            self.close()
        self.body = b"".join(self._pieces)
        self._pieces.clear()

    def close(self) -> None:
        source, self._source, self.rest = self._source, (), None
        if close := getattr(source, "close", None):
            close()


class Exchange:
    """One request and its reply, on the event loop."""

    def __init__(
        self, scope: Message, receive: Callable[[], Awaitable[Message]], send: Callable[[Message], Awaitable[None]]
    ) -> None:
        self.connection: Connection = scope["state"]["connection"]
        self.environ = _environ(scope)
        self._receive = receive
        self._send = send
        self._loop = asyncio.get_running_loop()
        self._body = bytearray()
        self._more = "HTTP_TRANSFER_ENCODING" in self.environ or self.environ.get("CONTENT_LENGTH", "0") != "0"

    async def receive_body(self, limit: int) -> None:
        """Receive the body, up to the limit. The rest is received only if the application reads it."""
        if int(self.environ.get("CONTENT_LENGTH", 0)) <= limit:
            while self._more and len(self._body) <= limit:
                self._body += await self._next_piece()

    def environ_for(self, owner: Hashable) -> WSGIEnvironment:
        """Returns a new environ each time, because a request runs again after it is reassigned to its project."""
        body = io.BufferedReader(_StreamedBody(self._body, self._read_more)) if self._more else io.BytesIO(self._body)
        return {**self.environ, "wsgi.input": body, OWNER: owner}

    async def answer(self, reply: Reply) -> None:
        self._body = bytearray()
        last = [(b"connection", b"close")] if self._more or self.connection.is_last else []
        with self.connection.in_one_write() if len(reply.body) <= PIECE_BYTES else contextlib.nullcontext():
            await self._send({"type": "http.response.start", "status": reply.status, "headers": reply.headers + last})
            await self._write(reply.body)
        while reply.rest and not self.connection.closed.done():
            await asyncio.to_thread(reply.advance)
            await self._write(reply.body)
        if self._more:
            with contextlib.suppress(OSError):
                async with asyncio.timeout(LINGER_SECONDS):
                    while self._more:
                        await self._next_piece()
                        self.connection.hold(0)
        await self._send({"type": "http.response.body"})
        self.connection.answered()

    async def abandon(self) -> None:
        self.connection.drop()
        # If it has not seen the connection end, uvicorn logs an error for the missing reply.
        while (await self._receive())["type"] == "http.request":
            pass

    async def _write(self, body: bytes) -> None:
        self.connection.sending(len(body))
        for start in range(0, len(body), PIECE_BYTES):
            if self.connection.closed.done():
                raise ConnectionResetError
            self.connection.restart_timeout()
            piece = body[start : start + PIECE_BYTES]
            await self._send({"type": "http.response.body", "body": piece, "more_body": True})

    async def _next_piece(self) -> bytes:
        message = await self._receive()
        if message["type"] != "http.request":
            raise ConnectionResetError("The client has disconnected.")
        self._more = message["more_body"]
        return bytes(message["body"])

    def _read_more(self) -> bytes:
        async def read() -> bytes:
            self.connection.hold(0)
            with self.connection.being_served(False):
                return await self._next_piece()

        return asyncio.run_coroutine_threadsafe(read(), self._loop).result() if self._more else b""


class _StreamedBody(io.RawIOBase):
    def __init__(self, first: bytearray, read_more: Callable[[], bytes]) -> None:
        self._piece = io.BytesIO(first)
        self._read_more = read_more

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not (count := self._piece.readinto(buffer)):
            self._piece = io.BytesIO(self._read_more())
        return count or self._piece.readinto(buffer)


def _environ(scope: Message) -> WSGIEnvironment:
    path, query = scope["raw_path"], scope["query_string"].decode("latin-1")
    host, port = scope["server"] or ("", 0)
    environ: WSGIEnvironment = {
        "REQUEST_METHOD": scope["method"],
        "REQUEST_URI": path.decode("latin-1") + (query and f"?{query}"),
        "SCRIPT_NAME": "",
        # An escaped slash stays escaped, or it would lead to another route.
        "PATH_INFO": b"%2F".join(map(urllib.parse.unquote_to_bytes, _SLASH.split(path))).decode("latin-1"),
        "QUERY_STRING": query,
        "SERVER_PROTOCOL": f"HTTP/{scope['http_version']}",
        "SERVER_NAME": host,
        "SERVER_PORT": str(port),
        "REMOTE_ADDR": (scope["client"] or [""])[0],
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": scope["scheme"],
        "wsgi.errors": sys.stderr,
        "wsgi.input_terminated": True,
        "wsgi.multithread": True,
        "wsgi.multiprocess": True,
        "wsgi.run_once": False,
    }
    for name, value in scope["headers"]:
        # X_Tenant_ID would pass a proxy that removes X-Tenant-ID, and would then be mistaken for that header.
        if b"_" not in name:
            key = _UNPREFIXED.get(name) or "HTTP_" + name.decode("latin-1").upper().replace("-", "_")
            text = value.decode("latin-1")
            environ[key] = f"{environ[key]},{text}" if key in environ else text
    return environ
