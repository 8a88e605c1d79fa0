"""The check that nothing but a relay leads to libvirtd. The kernel's tables are copies, with one line changed."""

import socket
import sys
from types import SimpleNamespace

import pytest

from wharfinger.cli.check import libvirt_host
from wharfinger.drivers.base import DriverError
from wharfinger.drivers.libvirt.migration import sockets

LISTENING, ESTABLISHED = "0A", "01"


@pytest.fixture
def proc(tmp_path, monkeypatch):
    (tmp_path / "proc" / "net").mkdir(parents=True)
    monkeypatch.setattr(libvirt_host, "PROC", tmp_path / "proc")
    return tmp_path / "proc"


def add_socket(proc, address, port, state=LISTENING):
    packed = socket.inet_pton(socket.AF_INET6 if ":" in address else socket.AF_INET, address)
    digits = "".join(f"{int.from_bytes(packed[at : at + 4], sys.byteorder):08X}" for at in range(0, len(packed), 4))
    line = f"0: {digits}:{port:04X} 00000000:0000 {state} 00000000:00000000 00:00000000 00000000 0 0 4711 1"
    (proc / "net" / ("tcp6" if ":" in address else "tcp")).write_text(f"sl local_address\n{line}\n")


def check(uri="qemu:///system", folder=None):
    options = SimpleNamespace(connection_uri=uri, live_migration_socket_dir=folder)
    conf = SimpleNamespace(state_path="/nonexistent", libvirt=options)
    return "\n".join(" ".join(result) for result in libvirt_host.probe(conf))


@pytest.mark.parametrize("address", ["0.0.0.0", "::", "192.0.2.11", "2001:db8::1"])
@pytest.mark.parametrize(("port", "unit"), [(16514, "libvirtd-tls.socket"), (16509, "libvirtd-tcp.socket")])
def test_a_port_of_libvirtd_fails_the_check(proc, address, port, unit):
    add_socket(proc, address, port)
    assert check().startswith(f"FAILED libvirt listens on port {port}")
    assert unit in check()


@pytest.mark.parametrize(
    "found",
    [("127.0.0.1", 16509), ("::1", 16514), ("::ffff:127.0.0.1", 16514), ("::", 22), ("192.0.2.11", 16514, ESTABLISHED)],
)
def test_other_sockets_do_not(proc, found):
    add_socket(proc, *found)
    assert check().startswith("ok ")


@pytest.mark.parametrize(("program", "result"), [("libvirtd", "FAILED"), ("virtproxyd", "FAILED"), ("sshd", "ok")])
def test_another_port_is_found_by_its_process(proc, program, result):
    add_socket(proc, "0.0.0.0", 17000)
    (proc / "7" / "fd").mkdir(parents=True)
    (proc / "7" / "comm").write_text(f"{program}\n")
    (proc / "7" / "fd" / "3").symlink_to("socket:[4711]")
    assert check().split()[0] == result


def test_loopback_addresses_that_the_network_can_reach_are_named(proc):
    for interface, value in (("lo", 1), ("eth0", 0), ("eth1", 1)):
        (folder := proc / "sys/net/ipv4/conf" / interface).mkdir(parents=True)
        (folder / "route_localnet").write_text(f"{value}\n")
    assert "warning route_localnet is set for eth1, so" in check()


def test_the_real_tables_are_read():
    with socket.create_server(("127.0.0.3", 0)) as listener:
        assert listener.getsockname() in [(str(address), port) for address, port, _ in libvirt_host._listeners()]


def test_the_folder_of_sockets_must_be_usable_and_private(proc, tmp_path, monkeypatch):
    assert "too long" in check(folder="/" + "x" * 100)
    monkeypatch.setattr(libvirt_host, "MAX_FOLDER_BYTES", 1000)
    folder = tmp_path / "relays"
    assert "is not a folder" in check(folder=folder)
    folder.mkdir()
    folder.chmod(0o701)
    assert "chmod o=" in check(folder=folder)
    folder.chmod(0o700)
    assert "FAILED" not in check(folder=folder)


def test_libvirtds_socket_is_found_as_libvirt_finds_it(proc, tmp_path, monkeypatch):
    monkeypatch.setattr(sockets, "SYSTEM_FOLDER", tmp_path)
    monkeypatch.setenv("XDG_RUNTIME_DIR", "/nonexistent")
    assert sockets.socket_of("qemu:///system") == tmp_path / "libvirt-sock"
    (tmp_path / "virtqemud-sock").touch()
    assert sockets.socket_of("qemu:///system") == tmp_path / "virtqemud-sock"
    assert sockets.socket_of("qemu+unix:///system?mode=legacy") == tmp_path / "libvirt-sock"
    assert str(sockets.socket_of("qemu:///session")) == "/nonexistent/libvirt/libvirt-sock"
    assert sockets.socket_of(sockets.uri_of(odd := tmp_path / "a b&c;d+e", "system")) == odd
    with pytest.raises(DriverError, match="not a local socket"):
        sockets.socket_of("qemu+tcp://localhost/system")
    assert "warning The host cannot receive" in check("qemu://localhost/system")
