"""Starts and ends the processes that carry live migrations. See `relay` for what they do."""

import contextlib
import errno
import fcntl
import ipaddress
import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Self

import msgspec

from wharfinger.drivers.base import DriverError
from wharfinger.drivers.disk_transfer import connections, relay

# libvirt's own ports for migrations, which firewalls between hosts already allow.
PORTS = range(49152, 49216)
# The path of a socket has at most 107 bytes.
MAX_FOLDER_BYTES = 89


class Target(msgspec.Struct, frozen=True):
    # The address on which the relay listens for the other host.
    address: str
    libvirtd_socket: str


class Opening(msgspec.Struct, frozen=True):
    """Where a destination's relay listens, and where its QEMU must listen."""

    address: str
    port: connections.Port
    qemu_address: str
    qemu_port: connections.Port

    @classmethod
    def read(cls, answer: bytes) -> Self:
        with contextlib.suppress(ValueError):
            opening = msgspec.json.decode(answer, type=cls)
            ipaddress.ip_address(opening.address)
            if ipaddress.IPv4Address(opening.qemu_address).is_loopback:
                return opening
        raise DriverError("The other host's transfer details cannot be understood.")


class _Running(msgspec.Struct, frozen=True):
    pid: int
    opening: Opening


class Incoming:
    """A destination's relays. Each has a file, which it keeps locked. A file that is not locked allows no new relay.

    The caller makes one call at a time.
    """

    def __init__(self, folder: Path, identity: Path) -> None:
        self._folder, self._identity = folder, identity

    def open(self, name: str, ticket: str, target: Target) -> Opening | None:
        """A repeat finds the same relay. Returns None if it has ended."""
        if self._path(name).exists():
            with self._path(name).open("rb") as file:
                running = _running(file)
            return running.opening if running else None
        with _bind_any(target.address) as listener, open(self._path(name), "xb", 0, opener=_private) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            port = listener.getsockname()[1]
            # While the relay holds this port number, libvirt does not pick it for the disks.
            opening = Opening(target.address, port, _loopback_address(), port)
            qemu = opening.qemu_address, opening.qemu_port
            process = _start(name, [listener.fileno(), file.fileno()])
            try:
                # Before the relay can accept anything, so that a later daemon can always end it.
                file.write(msgspec.json.encode(_Running(process.pid, opening)))
                end = relay.DestinationEnd(listener.fileno(), str(self._identity), ticket, target.libvirtd_socket, qemu)
                _configure(process, end)
            except OSError:
                process.kill()
                raise
        return opening

    def close(self, name: str) -> None:
        """Returns once all the relay's connections are closed."""
        with open(self._path(name), "a+b", 0, opener=_private) as file:
            if running := _running(file):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(running.pid, signal.SIGKILL)
                fcntl.flock(file, fcntl.LOCK_SH)

    def forget(self, name: str) -> None:
        if self._path(name).exists():
            self.close(name)
            self._path(name).unlink()

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.pid"


class Entrance(msgspec.Struct, frozen=True):
    """Where a source's relay listens for its own libvirtd and QEMU."""

    libvirtd_socket: Path
    qemu_address: str


@contextlib.contextmanager
def outgoing(folder: Path, name: str, terms: connections.Terms, qemu_port: int) -> Iterator[Entrance]:
    """Start a source's relay. It ends with the block, unless libvirtd is still connected to it.

    Whoever can open its socket in `folder` can use the destination's libvirtd. No data is written to a file, so a guest
    can leave a host whose disk is full.
    """
    # Not the claim's ID, since the path of a socket must be short.
    entrance = Entrance(folder / f"{secrets.token_hex(6)}.sock", _loopback_address())
    with contextlib.ExitStack() as stack:
        with socket.socket(socket.AF_UNIX) as control, connections.bind(entrance.qemu_address, qemu_port) as memory:
            control.bind(str(entrance.libvirtd_socket))
            stack.callback(entrance.libvirtd_socket.unlink, missing_ok=True)
            entrance.libvirtd_socket.chmod(0o660)
            control.listen()
            process = _start(name, [control.fileno(), memory.fileno()])
            stack.callback(_release, process)
            _configure(process, relay.SourceEnd(control.fileno(), memory.fileno(), terms))
        yield entrance


def _start(name: str, descriptors: Sequence[int]) -> "subprocess.Popen[bytes]":
    # In a session of its own, since the daemon's process group is killed when the daemon ends.
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", relay.__name__, name],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        cwd="/",
        pass_fds=descriptors,
        start_new_session=True,
    )
    threading.Thread(target=_reap, args=[process], name="relay", daemon=True).start()
    return process


def _configure(process: "subprocess.Popen[bytes]", end: relay.SourceEnd | relay.DestinationEnd) -> None:
    assert process.stdin
    # ValueError: it has exited already, and its pipe is closed.
    with contextlib.suppress(ValueError):
        process.stdin.write(msgspec.json.encode(end) + b"\n")


def _release(process: "subprocess.Popen[bytes]") -> None:
    assert process.stdin
    process.stdin.close()


def _reap(process: "subprocess.Popen[bytes]") -> None:
    process.wait()
    _release(process)


def _running(file: IO[bytes]) -> _Running | None:
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        file.seek(0)
        # Without this record, the relay was never configured, and is about to exit.
        with contextlib.suppress(msgspec.DecodeError):
            return msgspec.json.decode(file.read(), type=_Running)
    return None


def _bind_any(address: str) -> socket.socket:
    # From the top, because libvirt picks its ports from the bottom.
    for port in reversed(PORTS):
        try:
            return connections.bind(address, port)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
    raise OSError(errno.EADDRINUSE, f"ports {PORTS[0]} to {PORTS[-1]} of {address} are all in use")


def _loopback_address() -> str:
    """An address for one end of one migration, so that its ports are free. Linux answers on all of 127.0.0.0/8."""
    return str(ipaddress.IPv4Address("127.128.0.0") + secrets.randbelow(2**23 - 1))


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
