"""The channel that carries disks between hosts, with real sockets on loopback."""

import contextlib
import hashlib
import io
import os
import socket
import ssl
import stat
import threading

import pytest

from harness import free_ports
from harness.drivers.libvirt_sandbox import require_libvirt
from harness.drivers.sandbox import new_id
from wharfinger.drivers.base import DriverError
from wharfinger.drivers.disk_transfer import client, connections, wire
from wharfinger.drivers.disk_transfer.client import Peer
from wharfinger.drivers.disk_transfer.server import Channel
from wharfinger.standalone.layout import ADDRESS

MIB = 2**20
SECRET = b"what the guest wrote "
DATA = (SECRET * MIB)[:MIB] + bytes(8 * MIB) + os.urandom(MIB // 2) + bytes(2 * MIB)
CLAIM = new_id()


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(client, "RETRY_SECONDS", 0.01)


@pytest.fixture
def open_channel(tmp_path):
    with contextlib.ExitStack() as stack:

        def open_channel(name="host", port=0, **options):
            return stack.enter_context(contextlib.closing(Channel(tmp_path / name, ADDRESS, port, **options)))

        yield open_channel


@pytest.fixture
def channel(open_channel):
    return open_channel()


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "disk").write_bytes(DATA)
    return tmp_path / "disk"


@pytest.fixture
def terms(channel, disk):
    return channel.grant(CLAIM, gets={"root": str(disk)})


@pytest.fixture
def fetch(tmp_path):
    def fetch(terms, part="root", max_bytes=12 * MIB, **options):
        Peer(terms, **options).get(part, tmp_path / "copy", max_bytes)
        return (tmp_path / "copy").read_bytes()

    return fetch


class Wire:
    """The network between two hosts. It records what the granting end sends, and spoils the first `faults` calls."""

    def __init__(self, terms, spoil=None, faults=0):
        self._target, self._spoil, self._faults = (terms["address"], int(terms["port"])), spoil, faults
        self._listener = socket.create_server((ADDRESS, 0))
        self.terms = terms | {"port": str(self._listener.getsockname()[1])}
        self.calls, self.seen = 0, bytearray()

    def __enter__(self):
        threading.Thread(target=self._serve, daemon=True).start()
        return self

    def __exit__(self, *error):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _serve(self):
        with contextlib.suppress(OSError):
            while True:
                with self._listener.accept()[0] as caller, socket.create_connection(self._target) as host:
                    self.calls += 1
                    asking = threading.Thread(target=self._carry, args=(caller, host, None))
                    asking.start()
                    self._carry(host, caller, self._spoil if self.calls <= self._faults else None)
                    asking.join()

    def _carry(self, source, sink, spoil):
        carried = 0
        with contextlib.suppress(OSError):
            while data := source.recv(2**16):
                carried += len(data)
                if not (data := spoil(data) if spoil and carried > MIB // 2 else data):
                    break
                self.seen += data
                sink.sendall(data)
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


SPOILERS = {"cut off": lambda data: b"", "corrupted": lambda data: bytes([data[0] ^ 1]) + data[1:]}


def test_a_disk_arrives_whole_and_sparse_and_nothing_of_it_can_be_overheard(terms, fetch, tmp_path):
    with Wire(terms) as network:
        assert fetch(network.terms) == DATA
    assert MIB < len(network.seen) < 3 * MIB
    assert (tmp_path / "copy").stat().st_blocks * 512 < 3 * MIB
    assert SECRET not in network.seen
    assert terms["ticket"].encode() not in network.seen


@pytest.mark.parametrize("fault", SPOILERS)
def test_a_transfer_that_is_spoiled_on_the_way_is_made_again(terms, fetch, fault):
    with Wire(terms, SPOILERS[fault], faults=2) as network:
        assert fetch(network.terms) == DATA
    assert network.calls == 3


@pytest.mark.parametrize("fault", SPOILERS)
def test_one_that_is_always_spoiled_fails(terms, fetch, fault):
    with Wire(terms, SPOILERS[fault], faults=1000) as network, pytest.raises(DriverError, match="does not answer"):
        fetch(network.terms, retry_timeout=0)


@pytest.mark.parametrize(
    ("changes", "part"),
    [
        ({"ticket": "guessed"}, "root"),
        ({"ticket": ""}, "root"),
        ({"ticket": "Zürich"}, "root"),
        ({"grant": new_id()}, "root"),
        ({"grant": f"../host/{CLAIM}"}, "root"),
        ({}, "swap"),
        ({}, "../disk"),
    ],
)
def test_only_what_was_granted_is_given_and_only_for_its_ticket(terms, fetch, tmp_path, caplog, changes, part):
    with pytest.raises(DriverError, match="no longer offers this transfer"):
        fetch(terms | changes, part)
    assert not (tmp_path / "copy").exists()
    assert fetch(terms) == DATA
    assert terms["ticket"] not in caplog.text


def test_a_ticket_opens_no_other_grant_and_lets_nothing_be_written(channel, terms, fetch, disk):
    others = channel.grant(new_id(), gets={"root": str(disk)})
    with pytest.raises(DriverError, match="no longer offers this transfer"):
        fetch(others | {"ticket": terms["ticket"]})
    with pytest.raises(DriverError, match="no longer offers this transfer"):
        Peer(terms).put("root", disk)


def test_a_host_with_another_certificate_is_never_shown_the_ticket(open_channel, terms, fetch, monkeypatch):
    requests = []
    monkeypatch.setattr(Channel, "_authorize", lambda _, request: requests.append(request))
    elsewhere = open_channel("stranger").grant(CLAIM)["port"]
    with pytest.raises(DriverError, match="wrong fingerprint"):
        fetch(terms | {"port": elsewhere})
    assert requests == []


@pytest.mark.parametrize("changes", [{"port": "many"}, {"port": "70000"}, {"pin": None}])
def test_terms_that_make_no_sense_are_refused(terms, fetch, changes):
    with pytest.raises(DriverError, match="cannot be understood"):
        fetch(terms | changes)


def test_terms_outlast_a_restart_and_a_caller_waits_for_it(open_channel, channel, terms, fetch, disk):
    channel.close()
    restarted = []
    assert fetch(terms, check=lambda: restarted or restarted.append(open_channel())) == DATA
    assert restarted[0].grant(CLAIM, gets={"root": str(disk)}) == terms


def test_a_withdrawn_grant_ends_a_fetch_under_way_and_its_ticket_never_works_again(open_channel, fetch):
    def read(_):
        yield b"before"
        channel.withdraw(CLAIM)
        yield b"after the guest was started again"

    channel = open_channel(read=read)
    terms = channel.grant(CLAIM, gets={"root": ""})
    with pytest.raises(DriverError, match="no longer offered"):
        fetch(terms)
    channel.grant(CLAIM, gets={"root": ""})
    with pytest.raises(DriverError, match="no longer offers this transfer"):
        fetch(terms)


def test_a_disk_that_cannot_be_read_or_is_too_large_fails_at_once(terms, fetch, disk):
    with pytest.raises(DriverError, match="larger than it may be"):
        fetch(terms, max_bytes=len(DATA) - 1)
    disk.unlink()
    with pytest.raises(DriverError, match="could not be read there"):
        fetch(terms)


def test_a_fetch_gives_way_when_told(terms, fetch):
    def check():
        raise DriverError("Enough.")

    with pytest.raises(DriverError, match="Enough"):
        fetch(terms, check=check)


def framed():
    return list(wire.frames([b"first", bytes(100), b"second"]))


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        ([frame.replace(b"first", b"First") for frame in framed()], "checksum"),
        ([framed()[index] for index in (0, 2, 3)], "checksum"),
        ([framed()[index] for index in (1, 0, 2, 3)], "checksum"),
        ([wire.HEADER.pack(wire.END, 32) + hashlib.sha256(b"x").digest()], "checksum"),
        ([wire.HEADER.pack(b"?", 1), b"x"], "garbled"),
        ([wire.HEADER.pack(wire.DATA, 2**31)], "garbled"),
    ],
    ids=["altered", "dropped", "reordered", "emptied", "unknown", "huge"],
)
def test_data_that_is_spoiled_inside_tls_is_caught_too(frames, message):
    with pytest.raises(wire.BadData, match=message):
        list(wire.unframe(io.BytesIO(b"".join(frames)), MIB))


def test_a_stream_that_ends_early_never_passes_for_whole():
    stream = b"".join(framed())
    assert b"".join(wire.unframe(io.BytesIO(stream), MIB)) == b"first" + bytes(100) + b"second"
    for length in range(len(stream)):
        with pytest.raises(ConnectionError):
            list(wire.unframe(io.BytesIO(stream[:length]), MIB))


def test_a_delivery_replaces_its_file_or_says_that_it_could_not(channel, disk, tmp_path):
    target = tmp_path / "config.iso"
    target.touch(0o640)
    peer = Peer(channel.grant(CLAIM, puts={"config": (target, len(DATA))}))
    peer.put("config", disk)
    assert (target.read_bytes(), stat.S_IMODE(target.stat().st_mode)) == (DATA, 0o640)
    target.unlink()
    with pytest.raises(DriverError, match="could not store"):
        peer.put("config", disk)
    assert not target.exists()


def test_callers_that_say_nothing_or_nonsense_hold_up_nobody(terms, fetch):
    with contextlib.ExitStack() as stack:
        for greeting in (b"", b"GET / HTTP/1.0\r\n\r\n") * (connections.MAX_CONNECTIONS_PER_ADDRESS // 8):
            stack.enter_context(socket.create_connection((ADDRESS, terms["port"]))).sendall(greeting)
        assert fetch(terms, retry_timeout=0) == DATA


def test_one_host_cannot_use_up_the_connections(terms, fetch):
    with contextlib.ExitStack() as stack:
        for _ in range(2 * connections.MAX_CONNECTIONS_PER_ADDRESS):
            stack.enter_context(socket.create_connection((ADDRESS, terms["port"]), source_address=("127.0.0.2", 0)))
        assert fetch(terms, retry_timeout=0) == DATA


def test_a_port_that_is_taken_fails_only_moves_and_only_while_it_is(open_channel, fetch, disk):
    with free_ports() as port:
        with socket.create_server((ADDRESS, port)):
            channel = open_channel(port=port)
            with pytest.raises(DriverError, match="cannot listen"):
                channel.grant(CLAIM)
        terms = channel.grant(CLAIM, gets={"root": str(disk)})
        assert (terms["port"], fetch(terms)) == (str(port), DATA)


def test_no_other_user_can_read_the_key_or_a_ticket(terms, tmp_path):
    assert {stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "host").iterdir()} == {0o600}


@pytest.mark.real
@pytest.mark.slow
def test_under_up_each_host_answers_on_the_port_that_is_listed_for_it(start_cloud):
    require_libvirt()
    cloud = start_cloud("--driver", "libvirt", "--hosts", 2)
    for host in ("host1", "host2"):
        certificate = ssl.get_server_certificate((ADDRESS, cloud.ports[f"{host}-disks"]))
        assert certificate in (cloud.dir / "hosts" / host / "state" / "channel" / "identity.pem").read_text()
