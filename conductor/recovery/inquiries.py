"""Asking whether a silent host is alive, and whether its servers fit elsewhere. These block, so workers run them."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from wharfinger.common import reachability, sizes
from wharfinger.common.bus import interface as topics
from wharfinger.common.bus.interface import Bus
from wharfinger.common.db.database import Database
from wharfinger.common.errors import Unreachable
from wharfinger.common.model import Witness
from wharfinger.common.protocol.host_calls import CALL_SECONDS, CheckLife, Life
from wharfinger.common.protocol.messages import DryRun, HostRequest, Proposals
from wharfinger.common.reachability import Probe
from wharfinger.conductor.cells.buses import CellBuses
from wharfinger.conductor.engine.settings import RecoverySettings
from wharfinger.conductor.recovery.facts import HostFacts, LifeCheck, RoomCheck
from wharfinger.conductor.recovery.loading import load_hosts_elsewhere, load_peers

SCHEDULER_SECONDS = 5.0
_PROBED = {
    Probe.ANSWERED: "Its machine answers at {}, so its guests may be running.",
    Probe.SILENT: "The conductor gets no TCP answer from {}. Check firewalls, and [recovery] probe_ports.",
    Probe.NOT_TRIED: "The conductor cannot try its address {}, so its guests may be running. Check its my_ip.",
}


class Inquiries:
    def __init__(
        self, settings: RecoverySettings, database: Database, bus: Bus, buses: CellBuses, now: Callable[[], float]
    ) -> None:
        self._settings = settings
        self._database = database
        self._bus = bus
        self._buses = buses
        self._now = now

    def check_life(self, host: HostFacts, *, needs_all_peers: bool) -> LifeCheck:
        """Silence counts only if the same questions get answers from other hosts. The host itself is asked last."""
        try:
            doubt = self._check_peers(host, needs_all=needs_all_peers)
        except Unreachable as error:
            doubt = str(error)
        asked_at, alive = self._now(), self._ask_daemon(host.cell, host.id)
        if alive:
            return LifeCheck(asked_at=asked_at, sign="Its daemon answers, and says that the hypervisor's machine runs.")
        if alive is None and host.witness == Witness.DAEMON:
            doubt = "Its daemon is silent. The hypervisor is another machine, about which nothing is known."
        elif alive is None:
            result, sign = self._probe(host.witness, host.name, host.address)
            if result is not Probe.SILENT:
                return LifeCheck(asked_at=asked_at, sign=sign)
        return LifeCheck(asked_at=asked_at, doubt=doubt)

    def check_setup(self, host: HostFacts) -> str | None:
        """Why the checks for life cannot work on this host, which is up."""
        if host.witness == Witness.DAEMON:
            is_seen = self._ask_daemon(host.cell, host.id)
            return None if is_seen else "Its daemon gets no TCP answer from the hypervisor's machine."
        result, reason = self._probe(host.witness, host.name, host.address)
        return None if result is Probe.ANSWERED else reason

    def check_room(self, requests: Sequence[HostRequest]) -> RoomCheck:
        """Each server is given what those before it in the same message leave."""
        asked_at = self._now()
        refusals = dict.fromkeys((request.server_id for request in requests), "No scheduler has answered.")
        with contextlib.suppress(Unreachable):
            for some in sizes.batches(requests, _size, len(requests)):
                reply = self._bus.call(topics.SCHEDULER, DryRun(tuple(some)), SCHEDULER_SECONDS)
                for item in reply.proposals if isinstance(reply, Proposals) else ():
                    refusals[item.server_id] = "" if item.node_ids else item.reason or "No valid host was found."
        return RoomCheck(asked_at=asked_at, refusals=refusals)

    def _check_peers(self, host: HostFacts, *, needs_all: bool) -> str | None:
        """Returns why this conductor might not notice life. A peer that has just fallen silent too is still "up"."""
        doubt: str | None = "No other host of its cell and kind is up, so the conductor cannot test its own network."
        for peer in self._database.read(lambda connection: load_peers(connection, host)):
            if not self._ask_daemon(host.cell, peer.id):
                silence = f"{peer.name} does not answer either, so the fault may be in the network."
                if needs_all:
                    return silence
                doubt = doubt and silence
            elif doubt and host.witness != Witness.DAEMON:
                result, reason = self._probe(host.witness, peer.name, peer.address)
                unreached = f"The conductor cannot reach {peer.name} either, which is up. {reason}"
                doubt = None if result is Probe.ANSWERED else unreached
            else:
                doubt = None
        return doubt or (self._check_other_cells(host) if needs_all else None)

    def _check_other_cells(self, host: HostFacts) -> str | None:
        """A cell with trouble of its own reports its silent hosts late, and they may belong to the same fault."""
        for other in self._database.read(lambda connection: load_hosts_elsewhere(connection, host)):
            if self._ask_daemon(other.cell, other.id) is None:
                return f"{other.name} of {other.cell} does not answer either, so the fault may be in the network."
        return None

    def _ask_daemon(self, cell: str, host_id: str) -> bool | None:
        """Whether the host's daemon finds its hypervisor's machine alive. None if it does not answer."""
        try:
            reply = self._buses.call(cell, host_id, CheckLife(), CALL_SECONDS)
        except Unreachable:
            return None
        return reply.alive if isinstance(reply, Life) else None

    def _probe(self, witness: str | None, name: str, address: str) -> tuple[Probe, str]:
        """What the machine does, and a sentence for it. Only its recorded address is used, and none of its programs."""
        if witness == Witness.FOLDER:
            return self._probe_fake(name)
        if reachability.is_loopback(address):
            reason = f"Its address is {address}, so its machine cannot be told from the conductor's. Set its my_ip."
            return Probe.NOT_TRIED, reason
        result = reachability.probe(address, self._settings.probe_ports)
        return result, _PROBED[result].format(address)

    def _probe_fake(self, name: str) -> tuple[Probe, str]:
        root = self._settings.fake_hosts_path
        if not (root and Path(name).name == name and Path(root, name, "guests").is_dir()):
            return Probe.NOT_TRIED, "It is a fake host, and its folder is not in [recovery] fake_hosts_path."
        if any(Path(root, name, switch).exists() for switch in ("off", "cut")):
            return Probe.SILENT, "Its machine does not answer."
        return Probe.ANSWERED, "Its machine answers, so its guests may be running."


def _size(request: HostRequest) -> int:
    return len(msgspec.json.encode(request))
