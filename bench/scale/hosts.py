"""A simulated host that uses a few kilobytes: the real agent, with its guests and its journal in memory."""

import hashlib
import time
import uuid
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import cast

import msgspec
from oslo_config import cfg

from bench.scale.ids import derived
from wharfinger.common.bus.interface import Bus
from wharfinger.common.model import GuestSpec, Inventory, Node, Power
from wharfinger.common.protocol.messages import Report
from wharfinger.common.protocol.signing import Signer
from wharfinger.compute.agent import Agent
from wharfinger.compute.host_bus import HostBus
from wharfinger.compute.journal import Entry, Journal
from wharfinger.drivers.base import Driver, Guest, GuestRef

# Room for 10,000 m1.tiny, so that four hosts can take a burst too.
TOTALS = {"VCPU": 10_000, "MEMORY_MB": 10_000 * 512, "DISK_GB": 10_000}
INVENTORY = {name: Inventory(total=total, max_unit=total) for name, total in TOTALS.items()}
NAME_PREFIX = "simulated"


class MemoryDriver(Driver):
    def __init__(self, name: str) -> None:
        self._node = Node(id=derived("node", name), name=name, hypervisor_type="fake", inventory=INVENTORY)
        self._guests: dict[str, Guest] = {}

    def nodes(self) -> Sequence[Node]:
        return [self._node]

    def guests(self) -> Sequence[Guest]:
        return list(self._guests.values())

    def power(self, guest: GuestRef) -> Power:
        found = self._guests.get(guest.claim_id)
        return found.power if found else Power.ABSENT

    def spawn(self, guest: GuestRef, node_id: str, spec: GuestSpec) -> None:
        self.power_on(guest)

    def destroy(self, guest: GuestRef, *, shared_disks: bool) -> None:
        self._guests.pop(guest.claim_id, None)

    def power_on(self, guest: GuestRef) -> None:
        self._set_power(guest, Power.RUNNING)

    def power_off(self, guest: GuestRef, grace_seconds: int) -> None:
        self._set_power(guest, Power.STOPPED)

    def _set_power(self, guest: GuestRef, power: Power) -> None:
        self._guests[guest.claim_id] = Guest(server_id=guest.server_id, claim_id=guest.claim_id, power=power)


class MemoryJournal(Journal):
    def __init__(self) -> None:
        self.live = {}
        self._ended: dict[str, bytes] = {}

    def get(self, claim_id: str) -> Entry | None:
        if claim_id in self.live or claim_id not in self._ended:
            return self.live.get(claim_id)
        return msgspec.json.decode(self._ended[claim_id], type=Entry)

    def _write(self, rows: list[tuple[str, bool, bytes]]) -> None:
        self._ended.update((claim_id, entry) for claim_id, ended, entry in rows if ended)


class Host:
    """Also serves as its agent's runtime: jobs run immediately, and their results wait in `inbox` to be handled."""

    def __init__(self, number: int, wake: Callable[["Host"], None]) -> None:
        self.name = f"{NAME_PREFIX}{number}"
        self.id = derived("host", self.name)
        self.signer = Signer(self.id, hashlib.sha256(self.id.encode()).hexdigest())
        self.inbox: list[object] = []
        self._wake = wake
        self._driver = MemoryDriver(self.name)
        self._journal = MemoryJournal()

    def start(self, bus: Bus) -> None:
        """Start a new agent, with a new boot ID. Its report interval is 0, so that every tick sends a heartbeat."""
        limits = {f"max_concurrent_{work}": 10 for work in ("builds", "snapshots", "live_migrations")}
        conf = SimpleNamespace(host=self.name, my_ip="127.0.0.1", report_interval=0, **limits)
        self.agent = Agent(
            cast(cfg.ConfigOpts, conf), self, HostBus(bus, self.signer), self.id, self._driver, self._journal
        )
        self.agent.tick()

    def add_guests(self, template: Report, count: int) -> None:
        """Create the guests and journal entries that match the claims that `seeding` writes."""
        node_id = derived("node", self.name)
        for slot in range(count):
            server_id, claim_id = derived("server", self.id, slot), derived("claim", self.id, slot)
            report = msgspec.structs.replace(
                template, host_id=self.id, node_id=node_id, server_id=server_id, claim_id=claim_id
            )
            self._journal.record([Entry(claim_id=claim_id, epoch=report.epoch, report=report)])
            self._driver.power_on(GuestRef(server_id=server_id, claim_id=claim_id))

    def now(self) -> float:
        return time.time()

    def set_clock(self) -> None:
        """A host has no database clock to synchronize with."""

    def new_id(self) -> str:
        return str(uuid.uuid4())

    def post(self, items: Sequence[object]) -> None:
        self.inbox += items
        self._wake(self)

    def workers(self, name: str, count: int) -> "Host":
        return self

    def submit(self, job: Callable[[], object]) -> None:
        if (result := job()) is not None:
            self.post([result])

    def fail(self, reason: str) -> None:
        raise SystemExit(f"{self.name} was rejected: {reason}")
