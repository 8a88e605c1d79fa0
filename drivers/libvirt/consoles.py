"""Connections to a guest's screen and serial port. They go through libvirtd, so QEMU listens on no port or socket."""

import contextlib
import select
import socket
import threading

import libvirt

from wharfinger.common.consoles import Console

CHUNK_BYTES = 64 * 1024
# libvirt's streams have no descriptor to wait on.
POLL_MILLISECONDS = 20
# They have no flow control either, so a client that reads nothing for this long is disconnected.
STALL_SECONDS = 10
WOULD_BLOCK = -2


def connect(uri: str, server_id: str, console: Console) -> socket.socket:
    # Use a separate connection, so that a guest that floods its serial port cannot block the driver's.
    domain = libvirt.open(uri).lookupByUUIDString(server_id)
    if console is Console.VNC:
        return socket.socket(fileno=domain.openGraphicsFD(0))
    stream = domain.connect().newStream(libvirt.VIR_STREAM_NONBLOCK)
    # The port has one user at a time. The newest wins, so that a forgotten window locks nobody out.
    domain.openConsole(None, stream, libvirt.VIR_DOMAIN_CONSOLE_FORCE | libvirt.VIR_DOMAIN_CONSOLE_SAFE)
    ours, theirs = socket.socketpair()
    threading.Thread(target=_relay, args=(stream, ours), name="serial-console", daemon=True).start()
    return theirs


def _relay(stream: libvirt.virStream, user: socket.socket) -> None:
    user.settimeout(STALL_SECONDS)
    keyboard = select.poll()
    keyboard.register(user, select.POLLIN)
    with user, contextlib.suppress(OSError, libvirt.libvirtError):
        while output := stream.recv(CHUNK_BYTES):
            if output != WOULD_BLOCK:
                user.sendall(output)
            if keyboard.poll(POLL_MILLISECONDS if output == WOULD_BLOCK else 0):
                if not (typed := user.recv(CHUNK_BYTES)):
                    break
                stream.send(typed)
    with contextlib.suppress(libvirt.libvirtError):
        stream.abort()
