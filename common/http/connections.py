"""What uvicorn leaves unbounded: how long a client may take, and how much memory and how many files clients hold."""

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
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

LOG = logging.getLogger(__name__)

# For a request to begin, for it to be whole, and for each piece of a reply to be read.
CLIENT_SECONDS = 60
HEADER_BYTES = 64 * 1024
MOST_HEADERS = 200
# Besides one for each KiB. Tiny chunks cost far more to parse than to send.
MOST_CHUNKS = 4096
MOST_CONNECTIONS = 4096
BUFFERED_BYTES = 128 << 20
ACCEPTED_AT_ONCE = 32
STOP_SECONDS = 2
PIECE_BYTES = 32 * 1024

_END_OF_HEAD = re.compile(rb"\n\r?\n")
_UPGRADE = re.compile(rb"\nupgrade:[^\n]*", re.IGNORECASE)


class Connections:
    """Those of one server. Past a limit, the owner that holds the most loses its largest, and then its oldest."""

    def __init__(self, config: uvicorn.Config, https: ssl.SSLContext | None) -> None:
        self.config = config
        self.state = ServerState()
        self.https = https
        files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        # Each counts for this much even when it is empty, which makes the limit of bytes one of connections too.
        self._least = BUFFERED_BYTES // min(MOST_CONNECTIONS, files // 2)
        self._sizes: dict[Connection, int] = {}
        self._total = 0

    async def accept(self, listener: socket.socket) -> None:
        """Not by uvicorn, where a client that never finishes its TLS handshake would be counted nowhere."""
        listener.setblocking(False)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while True:
            try:
                client, address = await asyncio.get_running_loop().sock_accept(listener)
                Connection(self, client, address[0])
                for _ in range(ACCEPTED_AT_ONCE):
                    client, address = listener.accept()
                    Connection(self, client, address[0])
            except (BlockingIOError, ConnectionError):
                pass
            except OSError as error:
                LOG.warning("A connection could not be accepted: %s.", error.strerror)
                await asyncio.sleep(1)

    def resize(self, connection: "Connection", size: int) -> None:
        # One very large reply is not taken for an excess.
        size = min(max(size, self._least), BUFFERED_BYTES // 4)
        self._total += size - self._sizes.get(connection, 0)
        self._sizes[connection] = size
        if self._total > BUFFERED_BYTES:
            self._make_room()

    def forget(self, connection: "Connection") -> None:
        self._total -= self._sizes.pop(connection, 0)

    async def close(self) -> None:
        """Requests under way get a moment to be answered."""
        for connection in list(self.state.connections):
            connection.shutdown()
        if busy := [connection.gone for connection in self._sizes if connection.is_answering]:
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

    def _make_room(self) -> None:
        """More than is needed, since this looks at every connection."""
        held: defaultdict[Hashable, int] = defaultdict(int)
        ranked: defaultdict[Hashable, list[Connection]] = defaultdict(list)
        for connection in sorted(self._sizes, key=lambda each: (self._sizes[each], -each.since)):
            if not connection.is_served:
                held[connection.owner] += self._sizes[connection]
                ranked[connection.owner].append(connection)
        while held and self._total > BUFFERED_BYTES * 0.9:
            owner = max(held, key=held.__getitem__)
            worst = ranked[owner].pop()
            held[owner] -= self._sizes[worst]
            if not held[owner]:
                del held[owner]
            worst.drop()


class Connection(HttpToolsProtocol):
    """One request at a time. If another is sent before the answer, the connection ends with that answer."""

    def __init__(self, connections: Connections, client: socket.socket, address: str) -> None:
        super().__init__(connections.config, connections.state, {"connection": self})
        self._connections = connections
        self.owner: Hashable = address
        # When the wait for the client began. There is none while a thread works on its request.
        self.since = time.monotonic()
        self.is_served = False
        self.is_last = False
        self.gone: asyncio.Future[None] = self.loop.create_future()
        self.is_answering = False
        # What has come of a request whose headers are not whole yet.
        self._head: bytearray | None = bytearray()
        self._size = self._unflushed = self._chunks = self._framing = 0
        opening = self.loop.connect_accepted_socket(lambda: self, client, ssl=connections.https)
        self._opening = asyncio.create_task(opening)
        self._opening.add_done_callback(functools.partial(self._opened, client))
        self.hold(0)

    def hold(self, size: int) -> None:
        """The bytes of a request or a reply that are in memory."""
        self._size = size
        if not self.gone.done():
            self._connections.resize(self, size + self._unflushed)

    def sending(self, size: int) -> None:
        # The end of a reply stays in the transport's buffers, which say nothing when they are empty.
        self._unflushed = max(self._unflushed, min(size, 4 * PIECE_BYTES))
        self.hold(size)

    def wait_anew(self) -> None:
        self.since = time.monotonic()

    @contextlib.contextmanager
    def being_served(self, is_served: bool = True) -> Iterator[None]:
        self.is_served = is_served
        self.wait_anew()
        try:
            yield
        finally:
            self.is_served = not is_served
            self.wait_anew()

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
        if not self.gone.done():
            self.gone.set_result(None)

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
        """A client may close its own half once its request is whole."""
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
        if end and head.count(b"\n", 0, end.start()) <= MOST_HEADERS:
            self._head = None
            super().data_received(_for_the_parser(bytes(head[: end.end()])) + head[end.end() :])
        elif end or len(head) >= HEADER_BYTES:
            self.send_400_response(f"The request has more than {MOST_HEADERS} headers or {HEADER_BYTES} bytes of them.")

    def send_400_response(self, msg: str) -> None:
        if self.is_answering:
            self.is_last = True
        elif not self.transport.is_closing():
            super().send_400_response(msg)

    # The parser's callbacks. What one raises ends the parsing, and leads to `send_400_response`.

    def on_message_begin(self) -> None:
        if self.is_answering:
            raise ValueError
        super().on_message_begin()

    def on_body(self, body: bytes) -> None:
        self._framing = 0
        self._chunks += 1 - len(body) // 1024
        if self._chunks > MOST_CHUNKS:
            raise ValueError
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._framing, self.is_answering = 0, True
        super().on_message_complete()


def _for_the_parser(head: bytes) -> bytes:
    """It would refuse the raw UTF-8 that curl leaves in a query, and skip the body when Java offers HTTP/2."""
    if not head.isascii():
        line, _, headers = head.partition(b"\n")
        head = urllib.parse.quote(line, safe=string.printable).encode() + b"\n" + headers
    return _UPGRADE.sub(b"", head)
