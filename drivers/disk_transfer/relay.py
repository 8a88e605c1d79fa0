"""The program that carries one live migration, at either end. `relays` starts it.

    source libvirtd --UNIX socket--> relay ==TLS, ticket==> relay --UNIX socket--> destination libvirtd
    source QEMU     --loopback-----> relay ==TLS, ticket==> relay --loopback-----> destination QEMU

It is a process of its own, so that the copy continues while the daemon restarts. It carries one connection between the
libvirtds, and exits when that closes. Until then, it also exits when the daemon closes its standard input.
"""

import contextlib
import hmac
import logging
import os
import re
import socket
import ssl
import sys
import threading
from collections.abc import Callable, Iterator
from io import BufferedIOBase
from pathlib import Path

import msgspec

from wharfinger.drivers.disk_transfer import connections, pump, wire

LOG = logging.getLogger("wharfinger.relay")

CONTROL, MEMORY, DISKS = "control", "memory", "disks"
# QEMU's NBD server has no port that could be agreed on before: libvirt never frees one that it was given. So libvirt
# picks it, and names it in the migration cookie. That is part of libvirt's protocol, which all its releases share.
DISKS_PORT = re.compile(rb"<nbd port='(\d{1,5})'[/>]")
DISKS_PORT_BYTES = len(b"<nbd port='65535'>")
# QEMU counts buffered memory as sent, so a large buffer would lengthen the guest's pause.
SOCKET_BUFFER_BYTES = 2**18


class SourceEnd(msgspec.Struct, frozen=True, tag=True):
    """The numbers are the descriptors of listening sockets."""

    control: int
    memory: int
    # Of the destination's relay.
    terms: connections.Terms


class DestinationEnd(msgspec.Struct, frozen=True, tag=True):
    # The descriptor of a listening socket.
    listener: int
    identity: str
    ticket: str
    libvirtd_socket: str
    # Where QEMU listens for the guest's memory.
    qemu: tuple[str, int]


class _Relay:
    def __init__(self) -> None:
        self._connected = threading.Lock()
        self._tail = b""
        self._disks_port: int | None = None

    def wait(self) -> None:
        sys.stdin.buffer.read()
        # The lock is never released, so once libvirtd is connected this waits until the process exits.
        self._connected.acquire()

    @contextlib.contextmanager
    def _only_control_connection(self) -> Iterator[None]:
        if not self._connected.acquire(blocking=False):
            raise PermissionError("the migration has already begun")
        try:
            yield
        except (OSError, connections.Refused) as error:
            LOG.warning("The connection between the libvirtds failed: %s", error)
        finally:
            # This ends the other connections too.
            os._exit(0)

    def _find_disks_port(self, reply: memoryview) -> int | None:
        """Returns the port the first time that the destination's libvirtd names it."""
        if self._disks_port is None:
            text = self._tail + reply
            self._tail = text[-DISKS_PORT_BYTES:]
            if (found := DISKS_PORT.search(text)) and 0 < int(found[1]) < 2**16:
                self._disks_port = int(found[1])
                return self._disks_port
        return None


class _Source(_Relay):
    def __init__(self, end: SourceEnd) -> None:
        super().__init__()
        self._terms = end.terms
        memory = socket.socket(fileno=end.memory)
        self._address = memory.getsockname()[0]
        control = socket.socket(fileno=end.control)
        self._socket = Path(control.getsockname())
        _in_thread(self._carry_control, control)
        _in_thread(self._serve, memory, MEMORY)

    def wait(self) -> None:
        super().wait()
        self._socket.unlink(missing_ok=True)

    def _carry_control(self, listener: socket.socket) -> None:
        with listener:
            local = listener.accept()[0]
        self._socket.unlink(missing_ok=True)
        with self._only_control_connection(), connections.request(self._terms, "relay", CONTROL) as remote:
            pump.run(local, remote, received=self._listen_for_disks)

    def _listen_for_disks(self, reply: memoryview) -> None:
        if port := self._find_disks_port(reply):
            _in_thread(self._serve, connections.bind(self._address, port), DISKS)

    def _serve(self, listener: socket.socket, stream: str) -> None:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, SOCKET_BUFFER_BYTES)
        while True:
            _in_thread(self._carry, listener.accept()[0], stream)

    def _carry(self, local: socket.socket, stream: str) -> None:
        try:
            with local, connections.request(self._terms, "relay", stream) as remote:
                local.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                pump.run(local, remote)
        except (OSError, connections.Refused) as error:
            LOG.warning("The connection for the guest's %s failed: %s", stream, error)


class _Destination(_Relay):
    def __init__(self, end: DestinationEnd) -> None:
        super().__init__()
        self._end = end
        # Each disk has a connection.
        per_address = connections.MAX_CONNECTIONS * 3 // 4
        tls = connections.server_context(Path(end.identity))
        connections.Listener(socket.socket(fileno=end.listener), tls, self._handle, per_address)

    def _handle(self, request: wire.Request, remote: ssl.SSLSocket, _: BufferedIOBase) -> None:
        address, memory_port = self._end.qemu
        port = {MEMORY: memory_port, DISKS: self._disks_port}.get(request.part)
        valid = request.verb == "relay" and hmac.compare_digest(self._end.ticket.encode(), request.ticket.encode())
        if valid and request.part == CONTROL and not self._connected.locked():
            with self._only_control_connection(), socket.socket(socket.AF_UNIX) as local:
                local.connect(self._end.libvirtd_socket)
                remote.sendall(wire.YES)
                pump.run(local, remote, sent=self._note_disks_port)
        elif valid and port:
            with socket.create_connection((address, port)) as local:
                local.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                remote.sendall(wire.YES)
                pump.run(local, remote)
        else:
            remote.sendall(wire.NO)
            raise PermissionError("it asked for what it was not granted")

    def _note_disks_port(self, reply: memoryview) -> None:
        self._find_disks_port(reply)


def _in_thread(function: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=function, args=arguments, daemon=True).start()


def main(claim_id: str) -> None:
    logging.basicConfig(format=f"%(levelname)s %(name)s [claim {claim_id}] %(message)s")
    # Not in the arguments, where other users could read the ticket. It is empty if the daemon has just died.
    if line := sys.stdin.buffer.readline():
        end: SourceEnd | DestinationEnd = msgspec.json.decode(line, type=SourceEnd | DestinationEnd)
        (_Source(end) if isinstance(end, SourceEnd) else _Destination(end)).wait()


if __name__ == "__main__":
    main(sys.argv[1])
