"""Checks that only a live migration's relay leads to a host's libvirtd."""

import contextlib
import ipaddress
import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

from oslo_config import cfg

from wharfinger.cli.check.results import CheckResult, failed, ok, warning
from wharfinger.drivers.base import DriverError
from wharfinger.drivers.disk_transfer.relays import MAX_FOLDER_BYTES
from wharfinger.drivers.libvirt.migration import sockets

PROC = Path("/proc")
# systemd may hold these for a libvirtd that is not running, and only root can see another user's sockets.
USUAL_PORTS = {16514: "tls", 16509: "tcp"}
DAEMONS = ("libvirtd", "virtproxyd")
LISTENING = "0A"

Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def probe(conf: cfg.ConfigOpts) -> Iterator[CheckResult]:
    yield from _probe_ports()
    yield from _probe_loopback()
    yield from _probe_sockets(conf)


def _probe_ports() -> Iterator[CheckResult]:
    owned = _sockets_of_daemons()
    ports = {
        port
        for address, port, inode in _listeners()
        if not address.is_loopback and (port in USUAL_PORTS or f"socket:[{inode}]" in owned)
    }
    for port in sorted(ports):
        kinds = [USUAL_PORTS[port]] if port in USUAL_PORTS else USUAL_PORTS.values()
        units = " ".join(f"{daemon}-{kind}.socket" for daemon in DAEMONS for kind in kinds)
        yield failed(
            f"libvirt listens on port {port}, where other hosts could control every guest here. Live migration does "
            f"not need it. Run `systemctl mask --now {units}`, remove any `--listen` from the daemon's arguments, and "
            "restart it."
        )
    if not ports:
        yield ok(f"libvirt does not listen on the network, on port {' or '.join(map(str, USUAL_PORTS))}.")


def _probe_loopback() -> Iterator[CheckResult]:
    settings = sorted(PROC.glob("sys/net/ipv4/conf/*/route_localnet"))
    if exposed := [path.parent.name for path in settings if path.parent.name != "lo" and int(path.read_text())]:
        yield warning(
            f"route_localnet is set for {', '.join(exposed)}, so other hosts may reach QEMU's loopback ports during a "
            "live migration. Unset it, or drop packets from the network to 127.0.0.0/8."
        )


def _probe_sockets(conf: cfg.ConfigOpts) -> Iterator[CheckResult]:
    try:
        sockets.socket_of(conf.libvirt.connection_uri)
    except DriverError as error:
        yield warning(str(error))
    folder, option = sockets.relay_folder(conf), "[libvirt] live_migration_socket_dir"
    if len(bytes(folder)) > MAX_FOLDER_BYTES:
        yield failed(f"{folder} is too long for sockets. Set {option} to a path of at most {MAX_FOLDER_BYTES} bytes.")
    elif folder.exists() and folder.stat().st_mode & stat.S_IRWXO:
        yield failed(f"Other users can enter {folder}. Run `chmod o= {folder}`.")
    elif conf.libvirt.live_migration_socket_dir and not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        yield failed(f"{option}: {folder} is not a folder that this user can write to.")


def _listeners() -> Iterator[tuple[Address, int, str]]:
    """The address, port and inode of each listening TCP socket."""
    for table in (PROC / "net" / "tcp", PROC / "net" / "tcp6"):
        for line in table.read_text().splitlines()[1:] if table.exists() else ():
            _, local, _, state, *rest = line.split()
            if state == LISTENING:
                address, port = local.split(":")
                yield _address(address), int(port, 16), rest[5]


def _address(digits: str) -> Address:
    """The kernel prints it as 32-bit words, in the machine's byte order."""
    words = (int(digits[start : start + 8], 16) for start in range(0, len(digits), 8))
    address = ipaddress.ip_address(b"".join(word.to_bytes(4, sys.byteorder) for word in words))
    return (address.ipv4_mapped if isinstance(address, ipaddress.IPv6Address) else None) or address


def _sockets_of_daemons() -> set[str]:
    found = set()
    for process in PROC.glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "comm").read_text(errors="replace").strip() in DAEMONS:
                for descriptor in (process / "fd").iterdir():
                    with contextlib.suppress(FileNotFoundError):
                        found.add(os.readlink(descriptor))
    return found
