"""What another host can reach of a libvirt host, with no ticket, with another move's, or with one that has expired."""

import contextlib
import ipaddress
import socket
import ssl
import xml.etree.ElementTree as ET

import psutil
import pytest
from msgspec.structs import replace

from harness import is_alive, until
from harness.drivers.hosts import Hosts, listed
from harness.drivers.libvirt_sandbox import LibvirtSandbox, emulators
from harness.drivers.live_migration import MigratingGuest, Move
from harness.drivers.sandbox import new_guest
from tests.drivers.libvirt.migration.links import channel_terms, relays_of
from tests.drivers.libvirt.migration.test_migration import CRAWL, STAYED, SWITCHED
from wharfinger.common.actions import Urge
from wharfinger.common.consoles import ADMITTED, Console, ConsoleGrant, hash_of, new_token
from wharfinger.common.model import Power
from wharfinger.compute.console_gateway import ConsoleGateway
from wharfinger.drivers.base import DriverError
from wharfinger.drivers.disk_transfer import connections, relay
from wharfinger.drivers.disk_transfer.client import Peer
from wharfinger.standalone.layout import ADDRESS

pytestmark = pytest.mark.real

STREAMS = (relay.CONTROL, relay.MEMORY, relay.DISKS)


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    with LibvirtSandbox(tmp_path_factory.mktemp("access")) as sandbox, contextlib.ExitStack() as stack:
        yield Hosts(sandbox, stack)


@pytest.fixture
def move(hosts):
    """Of a guest that runs no system."""
    here, (there, _) = hosts.first, hosts.other("apart")
    yield Move(here, here.spawn(), there, here.spec(), None)
    hosts.clear()


def assert_opens_nothing(terms, relay_terms, tmp_path):
    """`terms` lead to a host's daemon, and `relay_terms` to a relay that it has or had."""
    (upload := tmp_path / "upload").write_bytes(b"forged")
    peer = Peer(terms, retry_timeout=0)
    for attempt in (
        peer.open_relay,
        lambda: peer.get("root", tmp_path / "copy", 2**40),
        lambda: peer.put("config", upload),
        lambda: peer.notify("left running"),
    ):
        with pytest.raises(DriverError, match="no longer offers"):
            attempt()
    assert_relays_nothing(relay_terms)


def assert_relays_nothing(terms):
    for stream in STREAMS:
        with pytest.raises((connections.Refused, ConnectionError)), connections.request(terms, "relay", stream):
            pass


def listening(process):
    return {each.laddr for each in process.net_connections("inet") if each.status == psutil.CONN_LISTEN}


def console_admits(gate, token):
    tls = ssl.create_default_context()
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    with socket.create_connection((gate.address, gate.port), 60) as plain, tls.wrap_socket(plain) as connection:
        connection.sendall(token.encode() + b"\n")
        return connection.recv(len(ADMITTED)) == ADMITTED


def test_a_guest_and_its_libvirtd_listen_on_no_port(move):
    (qemu,) = emulators(move.old.server_id)
    assert listening(qemu) == listening(move.here.libvirtd_process()) == set()
    devices = ET.fromstring(move.here.domain(move.old).XMLDesc()).find("devices")
    assert [each.get("type") for each in devices.iterfind("graphics/listen")] == ["none"]
    assert {each.get("type") for each in devices.iterfind("serial")} == {"pty"}


@pytest.mark.slow
def test_during_a_migration_no_other_ticket_reaches_the_destination(hosts, tmp_path):
    traveller = MigratingGuest(hosts)
    with traveller.moving("apart", **CRAWL) as move:
        there = move.there
        # What a third host may hold: the tickets of a move to this host, and of one that has ended.
        pending, ended = new_guest(), new_guest()
        others = [
            channel_terms(there.driver.listen(each, there.node_id, there.spec(), copy_disks=True))
            for each in (pending, ended)
        ]
        there.driver.destroy(ended, shared_disks=True)
        (forwarded,) = map(listening, emulators(move.old.server_id))
        call = move.send_half("disk_processed")
        terms = channel_terms(move.offer)
        _, relay_terms = Peer(terms).open_relay()

        # ADDRESS stands for the hosts' network. One new port is for the memory, and one for the disks.
        opened = set().union(*map(listening, emulators(move.old.server_id))) - forwarded
        assert [port.ip != ADDRESS and ipaddress.ip_address(port.ip).is_loopback for port in opened] == [True, True]
        assert listening(there.libvirtd_process()) == set()

        before = listed(there), there.domain(move.new).XMLDesc()
        for ticket in ("", *(each["ticket"] for each in others)):
            assert_opens_nothing(terms | {"ticket": ticket}, replace(relay_terms, ticket=ticket), tmp_path)
        assert_relays_nothing(replace(relay_terms, grant=others[0]["grant"], ticket=others[0]["ticket"]))
        # Even the move's own ticket opens libvirtd only once.
        with pytest.raises(connections.Refused), connections.request(relay_terms, "relay", relay.CONTROL):
            pass
        with connections.request(relay_terms, "relay", relay.DISKS) as disks:
            assert disks.recv(8) == b"NBDMAGIC"
        assert (listed(there), there.domain(move.new).XMLDesc()) == before

        there.driver.destroy(pending, shared_disks=True)
        move.urge = Urge.COMPLETE
        call.result()
        assert move.powers() == SWITCHED
    hosts.clear()


def test_the_ticket_of_a_finished_migration_opens_nothing(move, tmp_path):
    assert relays_of(move) == []
    terms = channel_terms(move.offer)
    _, relay_terms = Peer(terms).open_relay()
    move.send()
    assert_opens_nothing(terms, relay_terms, tmp_path)
    assert move.powers() == SWITCHED
    until(lambda: not relays_of(move))
    assert not list(move.here.relay_folder.iterdir())


@pytest.mark.slow
def test_an_aborted_migration_closes_its_relay_without_the_conductor(hosts, tmp_path):
    with MigratingGuest(hosts).moving("apart", **CRAWL) as move:
        call = move.send_half("disk_processed")
        terms = channel_terms(move.offer)
        _, relay_terms = Peer(terms).open_relay()
        move.urge = Urge.ABORT
        assert "aborted" in str(call.exception())
        until(lambda: not relays_of(move))
        assert_relays_nothing(relay_terms)
        with pytest.raises(DriverError, match="no longer offers"):
            Peer(terms).open_relay()
        move.there.driver.stop_listening(move.new)
        assert_opens_nothing(terms, relay_terms, tmp_path)
        assert move.powers() == STAYED
    hosts.clear()


ENDINGS = {
    "given up": lambda driver, guest: driver.stop_listening(guest),
    "deleted": lambda driver, guest: driver.destroy(guest, shared_disks=True),
    "taken over": lambda driver, guest: driver.take_over(guest, run=False, keep_memory=False),
}


@pytest.mark.parametrize(
    ("ending", "restarted"),
    [("given up", False), *(pytest.param(ending, True, marks=pytest.mark.slow) for ending in ENDINGS)],
)
def test_a_source_that_keeps_its_connection_loses_it_when_the_move_ends(move, tmp_path, ending, restarted):
    terms = channel_terms(move.offer)
    _, relay_terms = Peer(terms).open_relay()
    (process,) = relays_of(move)
    with connections.request(relay_terms, "relay", relay.CONTROL) as control:
        if restarted:
            move.there.restart_daemon()
        assert is_alive(process)
        ENDINGS[ending](move.there.driver, move.new)
        with contextlib.suppress(ConnectionResetError):
            assert control.recv(1) == b""
    assert_opens_nothing(terms, relay_terms, tmp_path)
    assert move.here.driver.power(move.old) is Power.RUNNING


def test_no_ticket_and_no_token_of_another_host_opens_a_console(move):
    there, tokens, gates = move.there, {}, {}
    with contextlib.ExitStack() as stack:
        for sandbox, guest in ((move.here, move.old), (there, there.spawn(move.here.spec()))):
            conf, tokens[sandbox] = sandbox.driver.context.conf, new_token()
            conf.set_override("console_gate_port", 0)
            gateway = stack.enter_context(contextlib.closing(ConsoleGateway(conf, sandbox.driver)))
            wanted = ConsoleGrant(console=Console.VNC, token_hash=hash_of(tokens[sandbox]), seconds=600)
            gates[sandbox] = gateway.expect(guest, wanted)
        for secret in ("", channel_terms(move.offer)["ticket"], tokens[move.here]):
            assert not console_admits(gates[there], secret)
        assert console_admits(gates[there], tokens[there])
