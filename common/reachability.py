"""Finding out whether a machine is running, when none of its programs can be relied on to answer."""

import enum
import errno
import ipaddress
import socket
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

CONNECT_SECONDS = 2.0
MAX_CONNECTIONS = 64
_NO_ROUTE = (errno.EHOSTUNREACH, errno.EHOSTDOWN, errno.ENETUNREACH)


class Probe(enum.Enum):
    ANSWERED = enum.auto()
    SILENT = enum.auto()
    # An error on our side, such as a name that cannot be resolved. It shows nothing about the machine or the network.
    NOT_TRIED = enum.auto()


def probe(address: str, ports: Iterable[int], timeout: float = CONNECT_SECONDS) -> Probe:
    """Open a TCP connection to each port, all at once. No data is sent.

    A kernel accepts a connection for a program that hangs, and refuses one for a program that has died. Either shows
    that it runs.
    """
    try:
        found = socket.getaddrinfo(address, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return Probe.NOT_TRIED
    addresses = sorted({str(entry[4][0]) for entry in found})
    targets = [(ip, port) for port in ports for ip in addresses]
    if not targets or any(ip.is_link_local or ip.is_multicast or ip.is_unspecified for ip in map(_unmapped, addresses)):
        return Probe.NOT_TRIED
    with ThreadPoolExecutor(min(len(targets), MAX_CONNECTIONS), "probe") as threads:
        results = set(threads.map(lambda target: _probe_port(target, timeout), targets))
    return next(result for result in (Probe.ANSWERED, Probe.NOT_TRIED, Probe.SILENT) if result in results)


def is_silent_machine(address: str, ports: Iterable[int], timeout: float = CONNECT_SECONDS) -> bool:
    return probe(address, ports, timeout) is Probe.SILENT


def is_loopback(address: str) -> bool:
    try:
        return _unmapped(address).is_loopback
    except ValueError:
        return address == "localhost"


def _unmapped(address: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    ip = ipaddress.ip_address(address)
    return (isinstance(ip, ipaddress.IPv6Address) and ip.ipv4_mapped) or ip


def _probe_port(target: tuple[str, int], timeout: float) -> Probe:
    try:
        socket.create_connection(target, timeout).close()
    except ConnectionError:
        return Probe.ANSWERED
    except OSError as error:
        return Probe.SILENT if isinstance(error, TimeoutError) or error.errno in _NO_ROUTE else Probe.NOT_TRIED
    return Probe.ANSWERED
