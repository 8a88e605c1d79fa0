"""The end that was given terms."""

import contextlib
import errno
import hashlib
import logging
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from io import BufferedIOBase
from pathlib import Path
from typing import Literal

import msgspec

from wharfinger.drivers.base import DriverError, HypervisorUnavailable
from wharfinger.drivers.channel import wire

LOG = logging.getLogger(__name__)

# Long enough for the other daemon to restart. The guest is stopped meanwhile, so it is no longer than that.
PATIENCE_SECONDS = 60
RETRY_SECONDS = 0.5
CONNECT_SECONDS = 20
NO_ROUTE = (errno.EHOSTUNREACH, errno.ENETUNREACH)


class Terms(msgspec.Struct, frozen=True):
    address: str
    port: int
    pin: str
    grant: str
    ticket: str


class Peer:
    def __init__(self, terms: Mapping[str, str], closed: threading.Event, patience: float = PATIENCE_SECONDS) -> None:
        """Setting `closed` ends the wait for a host that does not answer."""
        try:
            self._terms = msgspec.convert(terms, Terms, strict=False)
        except msgspec.ValidationError:
            raise DriverError("The other host's offer cannot be understood.") from None
        self._closed, self._patience = closed, patience

    def get(self, part: str, path: Path, max_bytes: int) -> None:
        """The file is whole only if this returns."""

        def attempt() -> None:
            with self._asking("get", part) as (_, stream):
                wire.save(stream, path, max_bytes)

        self._persist(attempt)

    def put(self, part: str, path: Path) -> None:
        def attempt() -> None:
            with self._asking("put", part) as (connection, stream):
                for frame in wire.frames(wire.chunks_of(path)):
                    connection.sendall(frame)
                wire.read(stream, len(wire.YES))

        self._persist(attempt)

    def _persist(self, attempt: Callable[[], None]) -> None:
        deadline = None
        while True:
            try:
                return attempt()
            except wire.BadData as error:
                raise DriverError(f"The other host's data {error}.") from error
            except OSError as error:
                on_the_way = isinstance(error, ConnectionError | TimeoutError | ssl.SSLError | socket.gaierror)
                if not on_the_way and error.errno not in NO_ROUTE:
                    raise
                deadline = deadline or time.monotonic() + self._patience
                if time.monotonic() >= deadline:
                    LOG.error("Gave up on %s, port %s: %s", self._terms.address, self._terms.port, error)
                    raise DriverError("The other host of the move does not answer.") from error
            if self._closed.wait(RETRY_SECONDS):
                raise HypervisorUnavailable("The driver was closed.")

    @contextlib.contextmanager
    def _asking(self, verb: Literal["get", "put"], part: str) -> Iterator[tuple[ssl.SSLSocket, BufferedIOBase]]:
        terms = self._terms
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # The pin takes the place of both checks.
        tls.check_hostname, tls.verify_mode, tls.minimum_version = False, ssl.CERT_NONE, ssl.TLSVersion.TLSv1_3
        with (
            socket.create_connection((terms.address, terms.port), CONNECT_SECONDS) as plain,
            tls.wrap_socket(plain) as connection,
            connection.makefile("rb") as stream,
        ):
            if hashlib.sha256(connection.getpeercert(binary_form=True) or b"").hexdigest() != terms.pin:
                raise DriverError("The host that answered is not the one that made the offer.")
            connection.settimeout(wire.TIMEOUT_SECONDS)
            connection.sendall(msgspec.json.encode(wire.Request(verb, terms.grant, terms.ticket, part)) + b"\n")
            if wire.read(stream, len(wire.YES)) != wire.YES:
                raise DriverError("The other host's offer no longer stands.")
            yield connection, stream
