"""The channel's client: the host that received the terms in an offer."""

import contextlib
import errno
import logging
import socket
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from io import BufferedIOBase
from pathlib import Path
from typing import TypeVar

import msgspec

from wharfinger.drivers.base import DriverError
from wharfinger.drivers.disk_transfer import connections, relays, wire
from wharfinger.drivers.durable_files import write_sparsely

LOG = logging.getLogger(__name__)

# Long enough for the other daemon to restart. The guest is stopped meanwhile, so it is no longer than that.
RETRY_TIMEOUT_SECONDS = 60
RETRY_SECONDS = 0.5
NOTIFY_SECONDS = 5
NO_ROUTE = (errno.EHOSTUNREACH, errno.ENETUNREACH)

T = TypeVar("T")


class Peer:
    def __init__(
        self,
        terms: Mapping[str, str],
        check: Callable[[], None] = lambda: None,
        retry_timeout: float = RETRY_TIMEOUT_SECONDS,
    ) -> None:
        """`check` is called now and then, and may raise to end a fetch or the wait for a host that does not answer."""
        try:
            self._terms = msgspec.convert(terms, connections.Terms, strict=False)
        except msgspec.ValidationError:
            raise DriverError("The other host's transfer details cannot be understood.") from None
        self._check, self._retry_timeout = check, retry_timeout

    def get(self, part: str, path: Path, max_bytes: int) -> None:
        """Download a part to a sparse file. The file is complete only if this returns."""

        def attempt() -> None:
            with self._request("get", part) as (_, stream), path.open("wb") as file:
                for chunk in wire.unframe(stream, max_bytes):
                    self._check()
                    write_sparsely(file, chunk)
                file.truncate()

        self._retry(attempt)

    def put(self, part: str, path: Path) -> None:
        def attempt() -> None:
            with self._request("put", part) as (connection, stream):
                for frame in wire.frames(wire.chunks_of(path)):
                    connection.sendall(frame)
                if wire.read(stream, len(wire.YES)) != wire.YES:
                    raise DriverError("The other host could not store what it was sent.")

        self._retry(attempt)

    def notify(self, message: str) -> None:
        """Try once, briefly.

        Raises OSError if the server has not confirmed the message, or DriverError if it never will.
        """
        with self._request("tell", message, NOTIFY_SECONDS) as (_, stream):
            wire.read(stream, len(wire.YES))

    def open_relay(self) -> tuple[relays.Opening, connections.Terms]:
        """Have the other host start the relay of a live migration, and return the terms of that relay too."""

        def attempt() -> relays.Opening:
            with self._request("open", "") as (_, stream):
                try:
                    return relays.Opening.read(b"".join(wire.unframe(stream, wire.MAX_REQUEST_BYTES)))
                except wire.BadData:
                    raise DriverError("The other host cannot listen for the live migration.") from None

        opening = self._retry(attempt)
        return opening, msgspec.structs.replace(self._terms, address=opening.address, port=opening.port)

    def _retry(self, attempt: Callable[[], T]) -> T:
        deadline = None
        while True:
            try:
                return attempt()
            except wire.BadData as error:
                raise DriverError(f"The other host's data {error}.") from error
            except OSError as error:
                network_error = isinstance(error, ConnectionError | TimeoutError | ssl.SSLError | socket.gaierror)
                if not network_error and error.errno not in NO_ROUTE:
                    raise
                deadline = deadline or time.monotonic() + self._retry_timeout
                if time.monotonic() >= deadline:
                    LOG.error("Gave up on %s, port %s: %s", self._terms.address, self._terms.port, error)
                    raise DriverError("The other host of the move does not answer.") from error
            time.sleep(RETRY_SECONDS)
            self._check()

    @contextlib.contextmanager
    def _request(
        self, verb: wire.Verb, part: str, seconds: float | None = None
    ) -> Iterator[tuple[ssl.SSLSocket, BufferedIOBase]]:
        try:
            with (
                connections.request(self._terms, verb, part, seconds) as connection,
                connection.makefile("rb") as stream,
            ):
                yield connection, stream
        except connections.Refused as refusal:
            raise DriverError(str(refusal)) from None
