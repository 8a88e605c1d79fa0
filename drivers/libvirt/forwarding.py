"""Opening the loopback ports that lead to a guest on user networking.

They are opened through the monitor of a QEMU that already runs, so a port that is taken never stops a guest from
starting. That is usual in a live migration on one machine, where the old QEMU holds the port until it exits.
"""

import logging
import re

import libvirt
import libvirt_qemu

from wharfinger.common.loopback import ADDRESS
from wharfinger.drivers.libvirt.machine import Machine
from wharfinger.drivers.libvirt.user_network import network_id

LOG = logging.getLogger(__name__)

OPEN_PORT = re.compile(rf"TCP\[HOST_FORWARD\]\s+\d+\s+{re.escape(ADDRESS)}\s+(\d+)")


class Forwards:
    def __init__(self) -> None:
        # By server: its connection and domain ID, which name one run of QEMU, and whether all its ports were open.
        self._runs: dict[str, tuple[tuple[object, int], bool]] = {}

    def ensure(self, domain: libvirt.virDomain, machine: Machine) -> None:
        """For a domain that runs. What fails is tried again in the next call."""
        if not any(nic.forwards for nic in machine.nics):
            return
        server_id = domain.UUIDString()
        try:
            # An object that was looked up before its domain started has no ID.
            run = (domain.connect(), domain.connect().lookupByUUIDString(server_id).ID())
            before = self._runs.get(server_id)
            if before == (run, True):
                return
            taken = _open(domain, machine)
        except libvirt.libvirtError as error:
            LOG.debug("Cannot open the loopback ports of server %s now: %s", server_id, error)
            return
        if taken and before != (run, False):
            LOG.warning("Server %s waits for port %d of %s, which is in use.", server_id, taken[0], ADDRESS)
        self._runs[server_id] = run, not taken


def _open(domain: libvirt.virDomain, machine: Machine) -> list[int]:
    """Returns the ports that could not be opened."""
    opened = _opened(domain)
    for number, nic in enumerate(machine.nics):
        address = (nic.address or "").partition("/")[0]
        for inner, outer in nic.forwards.items():
            if outer not in opened:
                _monitor(domain, f"hostfwd_add {network_id(number)} tcp:{ADDRESS}:{outer}-{address}:{inner}")
    # A refusal proves nothing, since another thread may just have opened the same port.
    return sorted({outer for nic in machine.nics for outer in nic.forwards.values()} - _opened(domain))


def _opened(domain: libvirt.virDomain) -> set[int]:
    return set(map(int, OPEN_PORT.findall(_monitor(domain, "info usernet"))))


def _monitor(domain: libvirt.virDomain, command: str) -> str:
    return str(libvirt_qemu.qemuMonitorCommand(domain, command, libvirt_qemu.VIR_DOMAIN_QEMU_MONITOR_COMMAND_HMP))
