"""The two relays of a live migration as real processes, between plain sockets in the place of libvirtds and QEMUs."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest
from msgspec.structs import replace

from harness import until
from harness.drivers.live_migration import relay_processes
from harness.drivers.sandbox import new_id
from wharfinger.drivers.base import DriverError
from wharfinger.drivers.disk_transfer import connections, relay, relays
from wharfinger.drivers.disk_transfer.client import Peer
from wharfinger.drivers.disk_transfer.server import Channel
from wharfinger.standalone.layout import ADDRESS

pytestmark = pytest.mark.process

# A daemon that starts a relay, and says where.
DAEMON = """
import sys
from pathlib import Path
from wharfinger.drivers.disk_transfer import relays
folder, name = Path(sys.argv[1]), sys.argv[2]
target = relays.Target("127.0.0.1", str(folder / "libvirtd"))
print(relays.Incoming(folder / "channel", folder / "channel" / "identity.pem").open(name, sys.argv[3], target).port)
sys.stdout.flush()
input()
"""


class Destination:
    def __init__(self, folder, channel):
        self.folder, self.channel, self.claim = folder, channel, new_id()
        self.libvirtd = socket.create_server(str(folder / "libvirtd"), family=socket.AF_UNIX)
        self.terms = self.grant(ADDRESS)

    def grant(self, address):
        return self.channel.grant(self.claim, relay=relays.Target(address, str(self.folder / "libvirtd")))


@pytest.fixture
def destination():
    # A socket's path must be short.
    with (
        tempfile.TemporaryDirectory() as name,
        contextlib.closing(Channel(Path(name, "channel"), ADDRESS, 0)) as channel,
    ):
        destination = Destination(Path(name), channel)
        with destination.libvirtd:
            yield destination
        channel.withdraw(destination.claim)
        until(lambda: not relay_processes(destination.claim))


def assert_carries(one, other, size):
    """Both ways at once."""
    data = os.urandom(size)
    for end in (one, other):
        threading.Thread(target=end.sendall, args=[data], daemon=True).start()
    for end in (one, other):
        with end.makefile("rb") as stream:
            assert stream.read(size) == data


def test_each_stream_arrives_whole_and_all_end_with_the_control_connection(destination):
    opening, terms = Peer(destination.terms).open_relay()
    with contextlib.ExitStack() as stack:
        keep = stack.enter_context
        entrance = keep(relays.outgoing(destination.folder, destination.claim, terms, opening.qemu_port))
        control = keep(socket.socket(socket.AF_UNIX))
        control.connect(str(entrance.libvirtd_socket))
        libvirtd = keep(destination.libvirtd.accept()[0])
        memory, disks = (keep(connections.bind(opening.qemu_address, port)) for port in (opening.qemu_port, 0))
        # The port is found wherever the reply is split.
        for byte in b"<nbd port='%d'/>" % disks.getsockname()[1]:
            libvirtd.sendall(bytes([byte]))
            assert control.recv(1) == bytes([byte])
        pairs = []
        for qemu in (memory, disks, disks):
            near = keep(socket.create_connection((entrance.qemu_address, qemu.getsockname()[1])))
            pairs.append((near, keep(qemu.accept()[0])))
        for pair in (*pairs, (control, libvirtd)):
            assert_carries(*pair, 20 * 2**20 + 1)
        near, far = pairs.pop()
        near.sendall(b"the last bytes")
        near.close()
        assert keep(far.makefile("rb")).read() == b"the last bytes"
        control.close()
        assert {end.recv(1) for pair in (*pairs, [libvirtd]) for end in pair} == {b""}
        until(lambda: not relay_processes(destination.claim))
    with pytest.raises(DriverError, match="no longer offers"):
        Peer(destination.terms).open_relay()


def test_a_stranger_who_connects_first_gets_nothing_and_keeps_nobody_out(destination):
    opening, terms = Peer(destination.terms).open_relay()
    assert Peer(destination.terms).open_relay() == (opening, terms)
    with contextlib.ExitStack() as stack:
        stack.enter_context(connections.bind(opening.qemu_address, opening.qemu_port))
        for stream in (relay.CONTROL, relay.MEMORY):
            with pytest.raises(connections.Refused), connections.request(replace(terms, ticket="x"), "relay", stream):
                pass
        for _ in range(connections.MAX_CONNECTIONS):
            stack.enter_context(socket.create_connection((ADDRESS, terms.port), source_address=("127.0.0.2", 0)))
        control = stack.enter_context(connections.request(terms, "relay", relay.CONTROL))
        control.sendall(b"call")
        assert stack.enter_context(destination.libvirtd.accept()[0]).recv(4) == b"call"


@pytest.mark.parametrize("connected", [False, True])
def test_a_relay_outlives_its_daemon_only_if_it_carries_a_migration(destination, connected):
    ours = destination.terms
    command = [sys.executable, "-c", DAEMON, destination.folder, destination.claim, ours["ticket"]]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as daemon,
        contextlib.ExitStack() as stack,
    ):
        terms = connections.Terms(ADDRESS, int(daemon.stdout.readline()), ours["pin"], ours["grant"], ours["ticket"])
        if connected:
            control = stack.enter_context(connections.request(terms, "relay", relay.CONTROL))
        daemon.kill()
        daemon.wait()
        if connected:
            control.sendall(b"call")
            assert stack.enter_context(destination.libvirtd.accept()[0]).recv(4) == b"call"
            destination.channel.close_relay(destination.claim)
        until(lambda: not relay_processes(destination.claim))


def test_a_relay_that_was_closed_in_advance_or_never_granted_does_not_start(destination):
    destination.channel.close_relay(destination.claim)
    for terms in (destination.terms, destination.channel.grant(new_id())):
        with pytest.raises(DriverError, match="no longer offers"):
            Peer(terms).open_relay()


def test_a_destination_without_a_free_port_says_so(destination, monkeypatch, caplog):
    with connections.bind(ADDRESS, 0) as squatter:
        port = squatter.getsockname()[1]
        monkeypatch.setattr(relays, "PORTS", range(port, port + 1))
        with pytest.raises(DriverError, match="cannot listen for the live migration"):
            Peer(destination.terms).open_relay()
    assert "all in use" in caplog.text


@pytest.mark.parametrize(
    "answer",
    [
        b'{"address": "a name", "port": 1, "qemu_address": "127.0.0.1", "qemu_port": 1}',
        b'{"address": "192.0.2.1", "port": 1, "qemu_address": "0.0.0.0", "qemu_port": 1}',
        b'{"address": "192.0.2.1", "port": 1, "qemu_address": "127.0.0.1", "qemu_port": 0}',
        b"\xff",
    ],
)
def test_a_destinations_answer_is_checked(answer):
    with pytest.raises(DriverError, match="cannot be understood"):
        relays.Opening.read(answer)
