"""The links of a live migration, led through relays that can cut them."""

import contextlib
import select
import socket
import socketserver
import struct
import threading

from harness.drivers.live_migration import relay_processes

# The start of a message of libvirt's RPC: its length, program, version, procedure, and whether it is a reply.
RPC_HEADER = struct.Struct("!5I")
PROCEDURES = {303: "prepare", 306: "finish"}


class Relay(socketserver.ThreadingTCPServer):
    """`breaks(data)` is asked about each piece on its way. Once it says so, that piece and all later ones are lost.

    Both ends then find the connection closed. If the break is `silent`, as with a pulled cable, they hear nothing.
    """

    daemon_threads = True

    def __init__(self, address, target, breaks, *, silent=False):
        self.address_family = socket.AF_UNIX if isinstance(address, str) else socket.AF_INET
        super().__init__(address, socketserver.BaseRequestHandler)
        self.target, self._breaks = target, breaks
        self.broken, self._silent, self._closed = False, silent, threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *error):
        self._closed.set()
        self.shutdown()
        self.server_close()

    def finish_request(self, near, client_address):
        with socket.socket(self.address_family) as far, contextlib.suppress(OSError):
            far.connect(self.target)
            while not self.broken:
                for end in select.select([near, far], [], [])[0]:
                    if not (data := self.receive(end)):
                        return
                    if self._breaks(data):
                        self.broken = True
                        if self._silent:
                            self._closed.wait()
                        return
                    (far if end is near else near).sendall(data)

    def receive(self, end):
        return end.recv(2**16)


class RpcRelay(Relay):
    """Between two libvirtds. Each piece is one message."""

    def receive(self, end):
        length = end.recv(4, socket.MSG_WAITALL)
        return length and length + end.recv(int.from_bytes(length) - 4, socket.MSG_WAITALL)


def rpc_name(message):
    """Such as `finish reply`."""
    *_, procedure, is_reply = RPC_HEADER.unpack_from(message)
    return f"{PROCEDURES.get(procedure)} {'reply' if is_reply else 'call'}"


def in_order(log):
    return [f"{end} {event}" for _, end, event in sorted(log)]


def channel_terms(offer):
    return {name.removeprefix("disks_"): value for name, value in offer.terms.items() if name.startswith("disks_")}


def relays_of(move):
    return relay_processes(move.old.claim_id, move.new.claim_id)
