"""The limits that uvicorn lacks: on a client's time, and on the memory and file descriptors that clients hold."""

import asyncio
import contextlib
import email.utils
import functools
import logging
import re
import resource
import socket
import ssl
import string
import time
import urllib.parse
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any, cast

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

LOG = logging.getLogger(__name__)

# The time allowed for a request to begin, for it to be complete, and for each piece of a reply to be read.
CLIENT_SECONDS = 60
HEADER_BYTES = 64 * 1024
MAX_HEADERS = 200
# In addition to one for each KiB. Tiny chunks cost far more to parse than to send.
MAX_CHUNKS = 4096
MAX_CONNECTIONS = 4096
BUFFERED_BYTES = 128 << 20
ACCEPT_BATCH = 32
STOP_SECONDS = 2
PIECE_BYTES = 32 * 1024

_END_OF_HEAD = re.compile(rb"\n\r?\n")
_UPGRADE = re.compile(rb"\nupgrade:[^\n]*", re.IGNORECASE)


class Connections:
    """A server's connections. Above a limit, the owner that holds the most loses its largest, then its oldest."""

    def __init__(self, config: uvicorn.Config, https: ssl.SSLContext | None) -> None:
        self.config = config
        self.state = ServerState()
        self.https = https
        files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        # An empty connection counts as this size, so the limit on bytes also limits the number of connections.
        self._min_size = BUFFERED_BYTES // min(MAX_CONNECTIONS, files // 2)
        self._sizes: dict[Connection, int] = {}
        self._total = 0

    async def accept(self, listener: socket.socket) -> None:
        """uvicorn's own accept loop would not count a client that never finishes its TLS handshake."""
        listener.setblocking(False)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while True:
            try:
                client, address = await asyncio.get_running_loop().sock_accept(listener)
                Connection(self, client, address[0])
                for _ in range(ACCEPT_BATCH):
                    client, address = listener.accept()
                    Connection(self, client, address[0])
            except (BlockingIOError, ConnectionError):
                pass
            except OSError as error:
                LOG.warning("A connection could not be accepted: %s.", error.strerror)
                await asyncio.sleep(1)

    def resize(self, connection: "Connection", size: int) -> None:
        # One very large reply must not exceed the limit by itself.
        size = min(max(size, self._min_size), BUFFERED_BYTES // 4)
        self._total += size - self._sizes.get(connection, 0)
        self._sizes[connection] = size
        if self._total > BUFFERED_BYTES:
            self._evict()

    def forget(self, connection: "Connection") -> None:
        self._total -= self._sizes.pop(connection, 0)

    async def close(self) -> None:
        """Requests in progress get a short time to be answered."""
        for connection in list(self.state.connections):
            connection.shutdown()
        if busy := [connection.closed for connection in self._sizes if connection.is_answering]:
            await asyncio.wait(busy, timeout=STOP_SECONDS)
        for each in list(self._sizes):
            each.drop()

    def each_second(self) -> None:
        self.state.default_headers = [
            (b"date", email.utils.formatdate(usegmt=True).encode()),
            (b"server", b"wharfinger"),
        ]
        now = time.monotonic()
        for connection in [each for each in self._sizes if not each.is_served and now - each.since > CLIENT_SECONDS]:
            connection.drop()

    def _evict(self) -> None:
        """Frees more than is needed, because this scans every connection."""
        held: defaultdict[Hashable, int] = defaultdict(int)
        ranked: defaultdict[Hashable, list[Connection]] = defaultdict(list)
        for connection in sorted(self._sizes, key=lambda each: (self._sizes[each], -each.since)):
            if not connection.is_served:
                held[connection.owner] += self._sizes[connection]
                ranked[connection.owner].append(connection)
        while held and self._total > BUFFERED_BYTES * 0.9:
            owner = max(held, key=held.__getitem__)
            victim = ranked[owner].pop()
            held[owner] -= self._sizes[victim]
            if not held[owner]:
                del held[owner]
            victim.drop()


class _Gathered(list[bytes]):
    """Stands in for a transport, and keeps what is written to it."""

    write = list[bytes].append


class Connection(HttpToolsProtocol):
    """Serves one request at a time. If another arrives before the reply, the connection closes after that reply."""

    def __init__(self, connections: Connections, client: socket.socket, address: str) -> None:
        super().__init__(connections.config, connections.state, {"connection": self})
        self._connections = connections
        self.owner: Hashable = address
        # When the wait for the client began. It does not apply while a thread works on the request.
        self.since = time.monotonic()
        self.is_served = False
        self.is_last = False
        self.closed: asyncio.Future[None] = self.loop.create_future()
        self.is_answering = False
        # The part of a request that has arrived, while its headers are incomplete.
        self._head: bytearray | None = bytearray()
        self._size = self._unflushed = self._chunks = self._framing = 0
        opening = self.loop.connect_accepted_socket(lambda: self, client, ssl=connections.https)
        self._opening = asyncio.create_task(opening)
        self._opening.add_done_callback(functools.partial(self._opened, client))
        self.hold(0)

    def hold(self, size: int) -> None:
        """Record how many bytes of a request or a reply are in memory."""
        self._size = size
        if not self.closed.done():
            self._connections.resize(self, size + self._unflushed)

    def sending(self, size: int) -> None:
        # The end of a reply stays in the transport's buffers, which give no signal when they are empty.
        self._unflushed = max(self._unflushed, min(size, 4 * PIECE_BYTES))
        self.hold(size)

    @contextlib.contextmanager
    def in_one_write(self) -> Iterator[None]:
        """uvicorn writes a reply's headers and body separately, which makes two packets and wakes the client twice."""
        cycle, gathered = self.cycle, _Gathered()
        cycle.transport = cast(asyncio.Transport, gathered)
        try:
            yield
        finally:
            cycle.transport = self.transport
            if not self.transport.is_closing():
                self.transport.write(b"".join(gathered))

    def restart_timeout(self) -> None:
        self.since = time.monotonic()

    @contextlib.contextmanager
    def being_served(self, is_served: bool = True) -> Iterator[None]:
        self.is_served = is_served
        self.restart_timeout()
        try:
            yield
        finally:
            self.is_served = not is_served
            self.restart_timeout()

    def answered(self) -> None:
        self.is_answering, self._head, self.since = False, bytearray(), time.monotonic()
        self.hold(0)
        if self.is_last:
            self.transport.close()

    def drop(self) -> None:
        if self.transport:
            self.transport.abort()
        else:
            self._opening.cancel()
        self._forget()

    def _forget(self) -> None:
        self._connections.forget(self)
        if not self.closed.done():
            self.closed.set_result(None)

    def _opened(self, client: socket.socket, opening: asyncio.Future[Any]) -> None:
        if opening.cancelled() or opening.exception():
            client.close()
            self._forget()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        transport.set_write_buffer_limits(PIECE_BYTES)
        super().connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._forget()
        super().connection_lost(exc)

    def eof_received(self) -> bool:  # type: ignore[override]
        """A client may close its sending side once its request is complete."""
        self.is_last = True
        return self.is_answering and not self._connections.https

    def data_received(self, data: bytes) -> None:
        if self.is_answering:
            self.is_last |= not data.isspace()
            return
        self.hold(self._size + len(data))
        if self._head is None:
            self._framing += len(data)
            super().data_received(data)
            if self._framing > HEADER_BYTES:
                self.send_400_response("The chunks of the body are malformed.")
        elif self._head or (data := data.lstrip(b"\r\n")):
            self._add_to_head(self._head, data)

    def _add_to_head(self, head: bytearray, data: bytes) -> None:
        if not head:
            self.since, self._chunks = time.monotonic(), 0
            # This ends uvicorn's own wait for the next request.
            super().data_received(b"")
        head += data
        end = _END_OF_HEAD.search(head, max(len(head) - len(data) - 2, 0), HEADER_BYTES)
        if end and head.count(b"\n", 0, end.start()) <= MAX_HEADERS:
            self._head = None
            super().data_received(_normalize_head(bytes(head[: end.end()])) + head[end.end() :])
        elif end or len(head) >= HEADER_BYTES:
            self.send_400_response(f"The request has more than {MAX_HEADERS} headers or {HEADER_BYTES} bytes of them.")

    def send_400_response(self, msg: str) -> None:
        if self.is_answering:
            self.is_last = True
        elif not self.transport.is_closing():
            super().send_400_response(msg)

    # The parser's callbacks. An exception in one ends the parsing, and leads to `send_400_response`.

    def on_message_begin(self) -> None:
        if self.is_answering:
            raise ValueError
        super().on_message_begin()

    def on_body(self, body: bytes) -> None:
        self._framing = 0
        self._chunks += 1 - len(body) // 1024
        if self._chunks > MAX_CHUNKS:
            raise ValueError
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._framing, self.is_answering = 0, True
        super().on_message_complete()


def _normalize_head(head: bytes) -> bytes:
    """httptools would reject the raw UTF-8 that curl leaves in a query, and skip the body when Java offers HTTP/2."""
    if not head.isascii():
        line, _, headers = head.partition(b"\n")
        head = urllib.parse.quote(line, safe=string.printable).encode() + b"\n" + headers
    return _UPGRADE.sub(b"", head)
