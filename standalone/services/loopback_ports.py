"""Choosing the ports of 127.0.0.1 that lead to a guest. A network port keeps its own for as long as it exists."""

import contextlib
import random
import socket
from collections.abc import Callable, Iterator, Sequence

from wharfinger.common.guest.loopback_ports import ADDRESS
from wharfinger.common.http.errors import HttpError

# Below those that the kernel hands out, so that no connection takes one while its guest is stopped.
PORTS = range(24000, 32768)


def choose(guest_ports: Sequence[int], is_promised: Callable[[int], bool]) -> dict[str, int]:
    """By the guest's port, as text since it is a key in JSON."""
    chosen = dict(zip(map(str, guest_ports), _free(is_promised), strict=False))
    if len(chosen) < len(set(guest_ports)):
        raise HttpError(409, f"No port of {ADDRESS} is left to lead to a guest.")
    return chosen


def _free(is_promised: Callable[[int], bool]) -> Iterator[int]:
    # From anywhere, since other clouds on this machine know nothing of ours.
    start = random.randrange(len(PORTS))
    for port in (*PORTS[start:], *PORTS[:start]):
        if not is_promised(port) and _can_bind(port):
            yield port


def _can_bind(port: int) -> bool:
    with contextlib.suppress(OSError), socket.socket() as probe:
        probe.bind((ADDRESS, port))
        return True
    return False
