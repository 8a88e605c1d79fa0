"""The consoles of a fake guest. Its serial port echoes, and its VNC server tells a viewer that there is no screen."""

import contextlib
import socket
import struct
import threading

from wharfinger.common.consoles import Console

RFB_VERSION = b"RFB 003.008\n"
NO_SCREEN = b"A fake guest has no screen."


def connect(server_id: str, console: Console) -> socket.socket:
    ours, theirs = socket.socketpair()
    threading.Thread(target=_serve, args=(ours, server_id, console), name="fake-console", daemon=True).start()
    return theirs


def _serve(user: socket.socket, server_id: str, console: Console) -> None:
    with user, contextlib.suppress(OSError):
        if console is Console.VNC:
            user.sendall(RFB_VERSION)
            user.recv(len(RFB_VERSION), socket.MSG_WAITALL)
            # No way to log in, and the reason.
            user.sendall(struct.pack("!BI", 0, len(NO_SCREEN)) + NO_SCREEN)
        else:
            user.sendall(f"Fake guest {server_id}\r\n".encode())
            while typed := user.recv(4096):
                user.sendall(typed)
