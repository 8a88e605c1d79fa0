"""Copies bytes both ways between a local socket and a TLS connection. One thread does both, as OpenSSL requires."""

import contextlib
import select
import socket
import ssl
from collections.abc import Callable

BUFFER_BYTES = 2**18
WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)

Watcher = Callable[[memoryview], None]


class _Direction:
    def __init__(self, source: socket.socket, sink: socket.socket, watch: Watcher | None) -> None:
        self._source, self._sink, self._watch = source, sink, watch
        self._buffer = memoryview(bytearray(BUFFER_BYTES))
        self._unsent = self._buffer[:0]
        self._source_ended = False

    @property
    def finished(self) -> bool:
        return self._source_ended and not self._unsent

    def advance(self) -> tuple[int, int] | None:
        """Copy at most one buffer. Returns the descriptor and the event to wait for, if it cannot go on at once."""
        if not self._unsent:
            size = 0
            try:
                while size < BUFFER_BYTES and not self._source_ended:
                    size += (count := self._source.recv_into(self._buffer[size:]))
                    self._source_ended = not count
            except WOULD_BLOCK as error:
                if not size:
                    return self._source.fileno(), _awaited(error, select.POLLIN)
            except ConnectionResetError:
                # What came before the reset is still delivered.
                self._source_ended = True
            self._unsent = self._buffer[:size]
            if self._watch:
                self._watch(self._unsent)
        try:
            while self._unsent:
                self._unsent = self._unsent[self._sink.send(self._unsent) :]
        except WOULD_BLOCK as error:
            return self._sink.fileno(), _awaited(error, select.POLLOUT)
        return None


def run(
    local: socket.socket, remote: ssl.SSLSocket, *, sent: Watcher | None = None, received: Watcher | None = None
) -> None:
    """Returns when either end has closed and its data is passed on. A watcher sees data before it is passed on."""
    for end in (local, remote):
        end.setblocking(False)
    directions = _Direction(local, remote, sent), _Direction(remote, local, received)
    with contextlib.suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
        while not any(direction.finished for direction in directions):
            waits = [direction.advance() for direction in directions]
            if None not in waits:
                events: dict[int, int] = {}
                for descriptor, event in filter(None, waits):
                    events[descriptor] = events.get(descriptor, 0) | event
                poll = select.poll()
                for descriptor, event in events.items():
                    poll.register(descriptor, event)
                poll.poll()


def _awaited(error: OSError, otherwise: int) -> int:
    events: dict[type, int] = {ssl.SSLWantReadError: select.POLLIN, ssl.SSLWantWriteError: select.POLLOUT}
    return events.get(type(error), otherwise)
