"""One server's records, in memory, between their loading and their commit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from wharfinger.apidb.hosts.inconsistencies import Inconsistency
from wharfinger.apidb.hosts.nodes import Reach, Site
from wharfinger.apidb.schema.records import Attachment, Claim, Fault, Migration, Operation, Server, VmState
from wharfinger.apidb.servers.notifications import Notification
from wharfinger.apidb.servers.reservations import Reservation
from wharfinger.conductor.engine.events import Outbox
from wharfinger.conductor.settings import Settings


class MissingRecord(LookupError):
    """A step needs a claim or an attachment that the server no longer has. Only a restored database leads to this."""


@dataclass(frozen=True)
class Transaction:
    """What all the accounts of one transaction share."""

    now: float
    new_id: Callable[[], str]
    settings: Settings
    sites: Mapping[str, Site]
    outbox: Outbox
    reservations: Mapping[str, Reservation] = field(default_factory=dict)
    # By node, where other hosts reach it too. Loaded only for servers that are being evacuated.
    shared_storage: Mapping[str, str] = field(default_factory=dict)
    # Whether the operator has declared a restore. Loaded only for servers that have volumes.
    restoring: bool = False
    # What is written beside the accounts: how actions that gave signals ended, by their IDs;
    ended_actions: dict[str, Fault | None] = field(default_factory=dict)
    # the hosts and servers of reports from the future;
    contradictions: set[tuple[str, str]] = field(default_factory=set)
    # each host's count of failed builds, where that has changed; and what is to be announced.
    failed_builds: dict[str, int] = field(default_factory=dict)
    notifications: list[Notification] = field(default_factory=list)


@dataclass
class ServerState:
    txn: Transaction
    server: Server
    # The one that was active when the account was loaded, and any begun since.
    operations: list[Operation] = field(default_factory=list)
    # That of the operation that was active when the account was loaded.
    migration: Migration | None = None
    claims: list[Claim] = field(default_factory=list)
    attachments: list[Attachment] = field(default_factory=list)
    doubts: list[Inconsistency] = field(default_factory=list)
    due_at: float | None = None

    @property
    def now(self) -> float:
        return self.txn.now

    @property
    def settings(self) -> Settings:
        return self.txn.settings

    @property
    def operation(self) -> Operation | None:
        return next((operation for operation in self.operations if operation.active_for), None)

    @property
    def home(self) -> Claim | None:
        """The claim that the server lives on."""
        return self.claim(self.server.claim_id)

    @property
    def destination(self) -> Claim | None:
        """The claim that the operation has taken."""
        operation = self.operation
        held = (claim for claim in self.claims if not claim.releasing)
        return next((claim for claim in held if operation and claim.operation_id == operation.id), None)

    @property
    def reservation(self) -> Reservation | None:
        """Until it is settled whether all the servers of its request get a host."""
        return self.txn.reservations.get(self.server.reservation_id)

    @property
    def source(self) -> Claim | None:
        """The claim that a move is leaving, whether or not the server still lives on it."""
        operation = self.operation
        held = (claim for claim in self.claims if not claim.releasing)
        return next((claim for claim in held if operation and claim.holder_id == operation.id), None)

    @property
    def awaits_verdict(self) -> bool:
        return self.server.vm_state is VmState.RESIZED and self.server.task_state is None

    @property
    def in_doubt(self) -> bool:
        return any(doubt.stops_orders for doubt in self.doubts)

    def claim(self, claim_id: str | None) -> Claim | None:
        return next((claim for claim in self.claims if claim.id == claim_id), None)

    def site(self, claim: Claim) -> Site:
        return self.txn.sites[claim.node_id]

    def reach(self, site: Site) -> Reach:
        return site.reach(self.now, self.settings.service_down_time)

    def zone(self, site: Site) -> str:
        return site.zone or self.settings.default_zone

    def show_on(self, claim: Claim | None) -> None:
        site = self.site(claim) if claim else None
        self.server.host, self.server.node = (site.host, site.node) if site else (None, None)
        self.server.zone = self.zone(site) if site else None

    def look_again_at(self, time: float) -> None:
        self.due_at = time if self.due_at is None else min(self.due_at, time)

    def note(self, text: str) -> None:
        """Log something, if this transaction commits."""
        request_id = f"{self.operations[-1].request_id}: " if self.operations else ""
        self.txn.outbox.notes.append(f"{request_id}Server {self.server.id}: {text}")
