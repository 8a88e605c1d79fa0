"""The channel's server. Its grants, certificate and port are stored in files, so its terms survive a restart."""

import contextlib
import hmac
import logging
import re
import secrets
import ssl
import threading
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from io import BufferedIOBase
from pathlib import Path

import msgspec

from wharfinger.drivers.base import DriverError, HypervisorUnavailable
from wharfinger.drivers.disk_transfer import connections, identity, relays, wire
from wharfinger.drivers.durable_files import atomic_write, sync

LOG = logging.getLogger(__name__)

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
    # Where the client's live migration may go.
    relay: relays.Target | None = None

    def allows(self, request: wire.Request) -> bool:
        if request.verb == "open":
            return self.relay is not None
        granted: dict[wire.Verb, Container[str]] = {"get": self.gets, "put": self.puts, "tell": self.tells}
        return request.part in granted.get(request.verb, ())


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
        self._relays = relays.Incoming(folder, folder / "identity.pem")
        # Held to start a relay and to end it, so that none starts once its grant is withdrawn.
        self._relay_lock = threading.Lock()
        self._lock = threading.Lock()
        self._listener: connections.Listener | None = None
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
        relay: relays.Target | None = None,
    ) -> dict[str, str]:
        """The terms for `client.Peer`. They stay the same until the grant is withdrawn."""
        port, earlier = self._listen(), self._find(name)
        ticket = earlier.ticket if earlier else secrets.token_urlsafe(32)
        paths = {part: (str(path), size) for part, (path, size) in puts.items()}
        grant = Grant(ticket, dict(gets), paths, dict(tells), relay)
        with atomic_write(self._path(name)) as draft:
            draft.write_bytes(msgspec.json.encode(grant))
        return {"address": self._address, "port": str(port), "pin": self._fingerprint, "grant": name, "ticket": ticket}

    def withdraw(self, name: str) -> None:
        """A fetch or a live migration that is under way fails too."""
        with self._relay_lock:
            with contextlib.suppress(FileNotFoundError):
                self._path(name).unlink()
                sync(self._folder)
            self._relays.forget(name)

    def close_relay(self, name: str) -> None:
        """End the grant's live migration, or keep it from beginning. The rest of the grant stays."""
        with self._relay_lock:
            if self._path(name).exists():
                self._relays.close(name)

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

    def _bind(self) -> connections.Listener:
        if self._port:
            return self._listen_on(self._port)
        last = self._folder / "port"
        with contextlib.suppress(OSError):
            return self._listen_on(int(last.read_text()))
        with atomic_write(last) as draft:
            listener = self._listen_on(0)
            draft.write_text(str(listener.port))
        return listener

    def _listen_on(self, port: int) -> connections.Listener:
        return connections.Listener(connections.bind(self._address, port), self._tls, self._handle)

    def _handle(self, request: wire.Request, connection: ssl.SSLSocket, stream: BufferedIOBase) -> None:
        if request.verb == "open":
            self._open_relay(request, connection)
            return
        grant = self._authorize(request)
        connection.sendall(wire.YES if grant else wire.NO)
        if not grant:
            raise PermissionError("it asked for what it was not granted")
        connection.settimeout(wire.TIMEOUT_SECONDS)
        if request.verb == "get":
            for frame in self._frames(request, grant):
                connection.sendall(frame)
        elif request.verb == "tell":
            try:
                self._on_message(grant.tells[request.part])
            except (DriverError, HypervisorUnavailable) as error:
                raise connections.Refused(str(error)) from error
            connection.sendall(wire.YES)
        else:
            connection.sendall(wire.YES if self._store(stream, request, grant) else wire.NO)

    def _open_relay(self, request: wire.Request, connection: ssl.SSLSocket) -> None:
        with self._relay_lock:
            grant = self._authorize(request)
            try:
                opening = grant and grant.relay and self._relays.open(request.grant, grant.ticket, grant.relay)
                answer = wire.YES + b"".join(wire.frames([msgspec.json.encode(opening)])) if opening else wire.NO
            except OSError as error:
                LOG.error("Cannot start the relay for the live migration of claim %s: %s", request.grant, error)
                answer = wire.YES + wire.HEADER.pack(wire.FAILED, 0)
        connection.sendall(answer)
        if answer == wire.NO:
            raise PermissionError("it asked for what it was not granted")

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
