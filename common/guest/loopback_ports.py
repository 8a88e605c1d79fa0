"""Ports on 127.0.0.1 that lead to a guest's own, in a cloud that has no network but the one inside each QEMU.

The built-in network service chooses them, in a port's binding details. The driver opens them, and the API shows them.
"""

from collections.abc import Mapping

ADDRESS = "127.0.0.1"
DETAIL = "loopback_ports"


def ports_in(details: Mapping[str, object]) -> dict[int, int]:
    """The loopback port for each of the guest's."""
    ports = details.get(DETAIL)
    if not isinstance(ports, dict):
        return {}
    return {int(inner): outer for inner, outer in ports.items() if inner.isdecimal() and isinstance(outer, int)}
