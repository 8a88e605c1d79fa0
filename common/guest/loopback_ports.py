"""Ports on 127.0.0.1 that are forwarded to a guest, in a cloud that has only QEMU's user-mode networking.

The built-in network service chooses them, in a port's binding details. The driver opens them, and the API shows them.
"""

from collections.abc import Mapping

ADDRESS = "127.0.0.1"
DETAIL = "loopback_ports"


def ports_in(details: Mapping[str, object]) -> dict[int, int]:
    """Maps each guest port to its loopback port."""
    ports = details.get(DETAIL)
    if not isinstance(ports, dict):
        return {}
    return {int(inner): outer for inner, outer in ports.items() if inner.isdecimal() and isinstance(outer, int)}
