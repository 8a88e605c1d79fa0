"""Both ends of a TLS connection between hosts. A relay imports this as it starts, so it needs no large library."""

import contextlib
import hashlib
import logging
import socket
import socketserver
import ssl
import threading
from collections.abc import Callable, Iterator
from io import BufferedIOBase
from pathlib import Path
from typing import Annotated

import msgspec

from wharfinger.drivers.disk_transfer import wire

LOG = logging.getLogger(__name__)

CONNECT_SECONDS = 20
HANDSHAKE_SECONDS = 20
# The limit for one address is lower, so that one host cannot use up what the others need.
MAX_CONNECTIONS, MAX_CONNECTIONS_PER_ADDRESS = 512, 64
# How long `Listener.close` may take.
POLL_SECONDS = 0.1

Port = Annotated[int, msgspec.Meta(ge=1, le=65535)]
Handler = Callable[[wire.Request, ssl.SSLSocket, BufferedIOBase], None]


class Terms(msgspec.Struct, frozen=True):
    """How to reach the server. `pin` is its certificate's fingerprint, and `ticket` is the grant's secret."""

    address: str
    port: Port
    pin: str
    grant: str
    ticket: str


class Refused(Exception):
    """Trying again would not help."""


@contextlib.contextmanager
def request(terms: Terms, verb: wire.Verb, part: str, seconds: float | None = None) -> Iterator[ssl.SSLSocket]:
    """Yield a connection whose request the server has accepted."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # The pin takes the place of both checks.
    tls.check_hostname, tls.verify_mode, tls.minimum_version = False, ssl.CERT_NONE, ssl.TLSVersion.TLSv1_3
    with (
        socket.create_connection((terms.address, terms.port), seconds or CONNECT_SECONDS) as plain,
        tls.wrap_socket(plain) as connection,
    ):
        # A guest may be paused for this, and Nagle's algorithm would add 40 ms.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        if hashlib.sha256(connection.getpeercert(binary_form=True) or b"").hexdigest() != terms.pin:
            raise Refused("The other host's certificate has the wrong fingerprint.")
        connection.settimeout(seconds or wire.TIMEOUT_SECONDS)
        connection.sendall(msgspec.json.encode(wire.Request(verb, terms.grant, terms.ticket, part)) + b"\n")
        if not (answer := connection.recv(len(wire.YES))):
            raise ConnectionAbortedError("The other host closed the connection.")
        if answer != wire.YES:
            raise Refused("The other host no longer offers this transfer.")
        yield connection


def server_context(identity: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.load_cert_chain(identity)
    return context


def bind(address: str, port: int) -> socket.socket:
    family = socket.getaddrinfo(address, port, type=socket.SOCK_STREAM)[0][0]
    return socket.create_server((address, port), family=family, backlog=MAX_CONNECTIONS)


class Listener(socketserver.ThreadingTCPServer):
    """Passes each caller's request to `handle`, in a thread of its own. `handle` must check the ticket."""

    daemon_threads = True

    def __init__(
        self, bound: socket.socket, tls: ssl.SSLContext, handle: Handler, per_address: int = MAX_CONNECTIONS_PER_ADDRESS
    ) -> None:
        super().__init__(bound.getsockname(), socketserver.BaseRequestHandler, bind_and_activate=False)
        self.socket.close()
        self.socket = bound
        self.port: int = bound.getsockname()[1]
        self._tls, self._handle, self._per_address = tls, handle, per_address
        # The address of each connection.
        self._callers: dict[object, object] = {}
        threading.Thread(target=self.serve_forever, args=[POLL_SECONDS], name="channel", daemon=True).start()

    def get_request(self) -> tuple[socket.socket, object]:
        connection, (address, *_) = self.socket.accept()
        connection.settimeout(HANDSHAKE_SECONDS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        # The handshake is left to the caller's own thread.
        return self._tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False), address

    def verify_request(self, request: object, client_address: object) -> bool:
        self._callers[request] = client_address
        addresses = list(self._callers.values())
        return len(addresses) <= MAX_CONNECTIONS and addresses.count(client_address) <= self._per_address

    def finish_request(self, request: object, client_address: object) -> None:
        assert isinstance(request, ssl.SSLSocket)
        try:
            request.do_handshake()
            with request.makefile("rb") as stream:
                asked = msgspec.json.decode(stream.readline(wire.MAX_REQUEST_BYTES), type=wire.Request)
                self._handle(asked, request, stream)
        except (OSError, ValueError, wire.BadData, Refused) as error:
            LOG.warning("Ended a transfer with %s: %s", client_address, error)

    def close_request(self, request: object) -> None:
        assert isinstance(request, ssl.SSLSocket)
        self._callers.pop(request, None)
        request.close()

    def close(self) -> None:
        self.shutdown()
        self.server_close()
        for caller in list(self._callers):
            assert isinstance(caller, ssl.SSLSocket)
            with contextlib.suppress(OSError):
                # Not SSLSocket's own, after which a sending thread would go on without TLS.
                socket.socket.shutdown(caller, socket.SHUT_RDWR)
