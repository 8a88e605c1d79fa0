"""A guest's screen and serial port. libvirtd hands them over, so QEMU listens on no port and no socket."""

import contextlib
import select
import socket
import threading

import libvirt

from wharfinger.common.consoles import Console

CHUNK_BYTES = 64 * 1024
# libvirt's streams have no descriptor to wait on.
POLL_MILLISECONDS = 20
# Nor can they be held back, so a reader that takes nothing for this long is dropped.
STALL_SECONDS = 10
NOTHING_YET = -2


def connect(uri: str, server_id: str, console: Console) -> socket.socket:
    # A connection of its own, which a guest that floods its port keeps busy instead of the driver's.
    domain = libvirt.open(uri).lookupByUUIDString(server_id)
    if console is Console.VNC:
        return socket.socket(fileno=domain.openGraphicsFD(0))
    stream = domain.connect().newStream(libvirt.VIR_STREAM_NONBLOCK)
    # The port has one user at a time. The newest wins, so that a forgotten window locks nobody out.
    domain.openConsole(None, stream, libvirt.VIR_DOMAIN_CONSOLE_FORCE | libvirt.VIR_DOMAIN_CONSOLE_SAFE)
    ours, theirs = socket.socketpair()
    threading.Thread(target=_carry, args=(stream, ours), name="serial-console", daemon=True).start()
    return theirs


def _carry(stream: libvirt.virStream, user: socket.socket) -> None:
    user.settimeout(STALL_SECONDS)
    keyboard = select.poll()
    keyboard.register(user, select.POLLIN)
    with user, contextlib.suppress(OSError, libvirt.libvirtError):
        while output := stream.recv(CHUNK_BYTES):
            if output != NOTHING_YET:
                user.sendall(output)
            if keyboard.poll(POLL_MILLISECONDS if output == NOTHING_YET else 0):
                if not (typed := user.recv(CHUNK_BYTES)):
                    break
                stream.send(typed)
    with contextlib.suppress(libvirt.libvirtError):
        stream.abort()
