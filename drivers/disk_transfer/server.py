"""The channel's server. Its grants, certificate and port are stored in files, so its terms survive a restart."""

import contextlib
import hmac
import logging
import re
import secrets
import socket
import socketserver
import ssl
import threading
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from io import BufferedIOBase
from pathlib import Path

import msgspec

from wharfinger.drivers.base import DriverError, HypervisorUnavailable
from wharfinger.drivers.disk_transfer import identity, wire
from wharfinger.drivers.durable_files import atomic_write, sync

LOG = logging.getLogger(__name__)

MAX_CONNECTIONS = 64
HANDSHAKE_SECONDS = 20
# How long `close` may take.
POLL_SECONDS = 0.1
GRANT_NAME = re.compile(r"[0-9a-f-]{1,64}")


class Grant(msgspec.Struct, frozen=True):
    """What the client with this ticket may do. Stored in a file."""

    ticket: str
    # For each part that may be fetched, what `read` is to be asked for.
    gets: dict[str, str]
    # For each part that may be delivered, its path and its greatest size.
    puts: dict[str, tuple[str, int]]
    # For each notification that the client may send, the argument for `on_message`.
    tells: dict[str, str] = {}

    def allows(self, request: wire.Request) -> bool:
        granted: dict[wire.Verb, Container[str]] = {"get": self.gets, "put": self.puts, "tell": self.tells}
        return request.part in granted[request.verb]


class Channel:
    def __init__(
        self,
        folder: Path,
        address: str,
        port: int,
        read: Callable[[str], Iterable[bytes]] = lambda path: wire.chunks_of(Path(path)),
        on_message: Callable[[str], None] = lambda message: None,
    ) -> None:
        """With port 0 it picks a free one at its first grant, and keeps to that."""
        self._folder, self._address, self._port, self._read = folder, address, port, read
        self._on_message = on_message
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._tls, self._fingerprint = identity.load(folder / "identity.pem")
        self._lock = threading.Lock()
        self._listener: _Listener | None = None
        if port or any(folder.glob("*.grant")):
            # Only moves need it, and each grant tries again.
            with contextlib.suppress(DriverError):
                self._listen()

    def grant(
        self,
        name: str,
        *,
        gets: Mapping[str, str] = {},
        puts: Mapping[str, tuple[Path, int]] = {},
        tells: Mapping[str, str] = {},
    ) -> dict[str, str]:
        """The terms for `client.Peer`. They stay the same until the grant is withdrawn."""
        port, earlier = self._listen(), self._find(name)
        ticket = earlier.ticket if earlier else secrets.token_urlsafe(32)
        grant = Grant(ticket, dict(gets), {part: (str(path), size) for part, (path, size) in puts.items()}, dict(tells))
        with atomic_write(self._path(name)) as draft:
            draft.write_bytes(msgspec.json.encode(grant))
        return {"address": self._address, "port": str(port), "pin": self._fingerprint, "grant": name, "ticket": ticket}

    def withdraw(self, name: str) -> None:
        """A fetch that is under way fails too."""
        with contextlib.suppress(FileNotFoundError):
            self._path(name).unlink()
            sync(self._folder)

    def close(self) -> None:
        with self._lock:
            if self._listener:
                self._listener.close()
                self._listener = None

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.grant"

    def _find(self, name: str) -> Grant | None:
        try:
            return msgspec.json.decode(self._path(name).read_bytes(), type=Grant)
        except FileNotFoundError:
            return None

    def _listen(self) -> int:
        with self._lock:
            try:
                self._listener = self._listener or self._bind()
            except OSError as error:
                LOG.error("Cannot listen on %s, port %s: %s", self._address, self._port, error)
                raise DriverError("The host cannot listen for the other end of the move.") from error
            return self._listener.port

    def _bind(self) -> "_Listener":
        if self._port:
            return _Listener(self._address, self._port, self._tls, self._handle)
        last = self._folder / "port"
        with contextlib.suppress(OSError):
            return _Listener(self._address, int(last.read_text()), self._tls, self._handle)
        with atomic_write(last) as draft:
            listener = _Listener(self._address, 0, self._tls, self._handle)
            draft.write_text(str(listener.port))
        return listener

    def _handle(self, connection: ssl.SSLSocket, stream: BufferedIOBase) -> None:
        request = msgspec.json.decode(stream.readline(wire.MAX_REQUEST_BYTES), type=wire.Request)
        grant = self._authorize(request)
        connection.sendall(wire.YES if grant else wire.NO)
        if not grant:
            raise PermissionError("it asked for what it was not granted")
        connection.settimeout(wire.TIMEOUT_SECONDS)
        if request.verb == "get":
            for frame in self._frames(request, grant):
                connection.sendall(frame)
        elif request.verb == "tell":
            self._on_message(grant.tells[request.part])
            connection.sendall(wire.YES)
        else:
            connection.sendall(wire.YES if self._store(stream, request, grant) else wire.NO)

    def _store(self, stream: BufferedIOBase, request: wire.Request, grant: Grant) -> bool:
        """An upload is small. It is read completely first, so that the client gets the reply if it cannot be stored."""
        name, max_bytes = grant.puts[request.part]
        data, path = b"".join(wire.unframe(stream, max_bytes)), Path(name)
        try:
            if self._authorize(request) != grant:
                raise PermissionError("it is no longer expected")
            with atomic_write(path, path.stat().st_mode) as draft:
                draft.write_bytes(data)
        except OSError as error:
            LOG.warning("Cannot store %s of %s: %s", request.part, request.grant, error)
            return False
        return True

    def _authorize(self, request: wire.Request) -> Grant | None:
        grant = self._find(request.grant) if GRANT_NAME.fullmatch(request.grant) else None
        if grant and hmac.compare_digest(grant.ticket.encode(), request.ticket.encode()):
            return grant if grant.allows(request) else None
        return None

    def _frames(self, request: wire.Request, grant: Grant) -> Iterator[bytes]:
        try:
            for frame in wire.frames(self._read(grant.gets[request.part])):
                # Check after the read, so that data written after the grant ended is never sent.
                if self._authorize(request) != grant:
                    raise PermissionError("it is no longer offered")
                yield frame
        except (OSError, DriverError, HypervisorUnavailable) as error:
            LOG.warning("Cannot send %s of %s: %s", request.part, request.grant, error)
            yield wire.HEADER.pack(wire.FAILED, 0)


class _Listener(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = MAX_CONNECTIONS

    def __init__(
        self, address: str, port: int, tls: ssl.SSLContext, answer: Callable[[ssl.SSLSocket, BufferedIOBase], None]
    ) -> None:
        self.address_family = socket.getaddrinfo(address, port, type=socket.SOCK_STREAM)[0][0]
        super().__init__((address, port), socketserver.BaseRequestHandler)
        self.port: int = self.socket.getsockname()[1]
        self._tls, self._handle = tls, answer
        self._callers: set[object] = set()
        threading.Thread(target=self.serve_forever, args=[POLL_SECONDS], name="channel", daemon=True).start()

    def get_request(self) -> tuple[socket.socket, object]:
        connection, caller = self.socket.accept()
        connection.settimeout(HANDSHAKE_SECONDS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        # The handshake is left to the caller's own thread.
        return self._tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False), caller

    def verify_request(self, request: object, client_address: object) -> bool:
        self._callers.add(request)
        return len(self._callers) <= MAX_CONNECTIONS

    def finish_request(self, request: object, client_address: object) -> None:
        assert isinstance(request, ssl.SSLSocket)
        try:
            request.do_handshake()
            with request.makefile("rb") as stream:
                self._handle(request, stream)
        except (OSError, ValueError, wire.BadData, DriverError, HypervisorUnavailable) as error:
            LOG.warning("Ended a transfer with %s: %s", client_address, error)

    def close_request(self, request: object) -> None:
        assert isinstance(request, ssl.SSLSocket)
        self._callers.discard(request)
        request.close()

    def close(self) -> None:
        self.shutdown()
        self.server_close()
        for caller in list(self._callers):
            assert isinstance(caller, ssl.SSLSocket)
            with contextlib.suppress(OSError):
                # Not SSLSocket's own, after which a sending thread would go on without TLS.
                socket.socket.shutdown(caller, socket.SHUT_RDWR)
