"""Opening the loopback ports that lead to a guest on user networking.

They are opened through the monitor of a QEMU that already runs, so a port that is taken never stops a guest from
starting. That is usual in a live migration on one machine, where the old QEMU holds the port until it exits.
"""

import logging
import re
from collections.abc import Sequence

import libvirt

from wharfinger.common.guest.loopback_ports import ADDRESS
from wharfinger.drivers.libvirt.devices.model import Nic
from wharfinger.drivers.libvirt.domain.user_network import is_attached, monitor, network_id

LOG = logging.getLogger(__name__)

OPEN_PORT = re.compile(rf"TCP\[HOST_FORWARD\]\s+\d+\s+{re.escape(ADDRESS)}\s+(\d+)")


class PortForwarder:
    def __init__(self) -> None:
        # By server: one run of QEMU (its connection and domain ID) with its NICs, and whether all ports were open.
        self._runs: dict[str, tuple[object, bool]] = {}

    def ensure(self, domain: libvirt.virDomain, nics: Sequence[Nic]) -> None:
        """Open the ports of a running domain. Ports that fail are tried again in the next call."""
        server_id = domain.UUIDString()
        if not any(nic.forwards for nic in nics):
            self._runs.pop(server_id, None)
            return
        try:
            # An object that was looked up before its domain started has no ID.
            run = (domain.connect(), domain.connect().lookupByUUIDString(server_id).ID(), nics)
            before = self._runs.get(server_id)
            if before == (run, True):
                return
            present = [nic for nic in nics if is_attached(domain, nic)]
            taken = _open(domain, present)
        except libvirt.libvirtError as error:
            LOG.debug("Cannot open the loopback ports of server %s now: %s", server_id, error)
            return
        if taken and before != (run, False):
            LOG.warning("Server %s waits for port %d of %s, which is in use.", server_id, taken[0], ADDRESS)
        self._runs[server_id] = run, not taken and len(present) == len(nics)


def _open(domain: libvirt.virDomain, nics: Sequence[Nic]) -> list[int]:
    """Returns the ports that could not be opened."""
    opened = _opened(domain)
    for nic in nics:
        address = (nic.address or "").partition("/")[0]
        for inner, outer in nic.forwards.items():
            if outer not in opened:
                monitor(domain, f"hostfwd_add {network_id(nic)} tcp:{ADDRESS}:{outer}-{address}:{inner}")
    # An error from the monitor proves nothing, since another thread may just have opened the same port.
    return sorted({outer for nic in nics for outer in nic.forwards.values()} - _opened(domain))


def _opened(domain: libvirt.virDomain) -> set[int]:
    return set(map(int, OPEN_PORT.findall(monitor(domain, "info usernet"))))
