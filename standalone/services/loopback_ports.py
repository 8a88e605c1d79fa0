"""Choosing the ports of 127.0.0.1 that are forwarded to a guest. A network port keeps them for as long as it exists."""

import contextlib
import random
import socket
from collections.abc import Callable, Iterator, Sequence

from wharfinger.common.guest.loopback_ports import ADDRESS
from wharfinger.common.http.errors import HttpError

# Below the kernel's ephemeral range, so that no connection takes a port while its guest is stopped.
PORTS = range(24000, 32768)


def choose(guest_ports: Sequence[int], is_assigned: Callable[[int], bool]) -> dict[str, int]:
    """Maps each guest port, as a string because it is a JSON key, to a free loopback port."""
    chosen = dict(zip(map(str, guest_ports), _free(is_assigned), strict=False))
    if len(chosen) < len(set(guest_ports)):
        raise HttpError(409, f"No port of {ADDRESS} is free to forward to a guest.")
    return chosen


def _free(is_assigned: Callable[[int], bool]) -> Iterator[int]:
    # Start at a random port, since other clouds on this machine do not know which ports this one has assigned.
    start = random.randrange(len(PORTS))
    for port in (*PORTS[start:], *PORTS[:start]):
        if not is_assigned(port) and _can_bind(port):
            yield port


def _can_bind(port: int) -> bool:
    with contextlib.suppress(OSError), socket.socket() as probe:
        probe.bind((ADDRESS, port))
        return True
    return False
