"""Finding out whether a machine is running, when none of its programs can be relied on to answer."""

import errno
import ipaddress
import socket
from collections.abc import Iterable

CONNECT_SECONDS = 2.0
_NO_ROUTE = (errno.EHOSTUNREACH, errno.EHOSTDOWN, errno.ENETUNREACH)


def is_silent_machine(address: str, ports: Iterable[int], timeout: float = CONNECT_SECONDS) -> bool:
    """Whether a TCP connection to each port went unanswered. No data is sent.

    A kernel accepts a connection for a program that hangs, and refuses one for a program that has died. Either shows
    that it runs. An error on our side, such as a name that cannot be resolved, shows nothing, so the result is False.
    """
    try:
        found = socket.getaddrinfo(address, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return False
    addresses = sorted({str(entry[4][0]) for entry in found})
    if any(ip.is_link_local or ip.is_multicast or ip.is_unspecified for ip in map(_unmapped, addresses)):
        return False
    silences = (_is_silent_port(ip, port, timeout) for port in ports for ip in addresses)
    return next(silences, False) and all(silences)


def is_loopback(address: str) -> bool:
    try:
        return _unmapped(address).is_loopback
    except ValueError:
        return address == "localhost"


def _unmapped(address: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    ip = ipaddress.ip_address(address)
    return (isinstance(ip, ipaddress.IPv6Address) and ip.ipv4_mapped) or ip


def _is_silent_port(ip: str, port: int, timeout: float) -> bool:
    try:
        socket.create_connection((ip, port), timeout).close()
    except OSError as error:
        return isinstance(error, TimeoutError) or error.errno in _NO_ROUTE
    return False
