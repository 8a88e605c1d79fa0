"""One server's records in memory, from when they are loaded until they are committed."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from wharfinger.apidb.hosts.sites import Reach, Site
from wharfinger.apidb.records.attachment import (
    Attachment,
    DeviceAttachment,
    ImageAttachment,
    Phase,
    PortAttachment,
    VolumeAttachment,
)
from wharfinger.apidb.records.claim import Claim, Inconsistency
from wharfinger.apidb.records.operation import Notification, Reservation
from wharfinger.apidb.records.server import Request, VmState
from wharfinger.apidb.servers.request_spec import RequestSpec
from wharfinger.apidb.servers.server_records import ServerRecords
from wharfinger.common.model import HardwareRecord
from wharfinger.common.protocol.messages import HostRequest
from wharfinger.conductor.engine.events import Outbox
from wharfinger.conductor.engine.settings import Settings


class MissingRecord(LookupError):
    """A step needs a claim or an attachment that the server no longer has. This happens only after a restore."""


@dataclass(frozen=True)
class Transaction:
    """The data that all servers in one transaction share."""

    now: float
    new_id: Callable[[], str]
    settings: Settings
    sites: Mapping[str, Site]
    outbox: Outbox
    reservations: Mapping[str, Reservation] = field(default_factory=dict)
    # The storage ID by node, if other hosts share that storage. Loaded only for servers being evacuated.
    shared_storage: Mapping[str, str] = field(default_factory=dict)
    # Whether the operator has declared a restore. Loaded only for servers that have volumes.
    restoring: bool = False
    # Of the ports and volumes that late results name, those that any server has.
    attached: Collection[str] = ()
    # For each multiattach volume of these servers, which is locked: the attachments of all its servers, by their IDs.
    # A task that starts is recorded here too.
    shared_volumes: Mapping[str, dict[str, VolumeAttachment]] = field(default_factory=dict)
    # The remaining fields are outputs. This one has the host and server IDs of reports that are ahead of the database.
    reports_ahead: set[tuple[str, str]] = field(default_factory=set)
    # Each host's count of failed builds, if it has changed.
    failed_builds: dict[str, int] = field(default_factory=dict)
    notifications: list[Notification] = field(default_factory=list)


@dataclass(kw_only=True)
class ServerState(ServerRecords):
    """A server with its operation, claims and attachments. The engine changes these records in place."""

    txn: Transaction
    claims: list[Claim] = field(default_factory=list)
    attachments: list[Attachment] = field(default_factory=list)
    inconsistencies: list[Inconsistency] = field(default_factory=list)
    due_at: float | None = None

    @property
    def now(self) -> float:
        return self.txn.now

    @property
    def settings(self) -> Settings:
        return self.txn.settings

    @property
    def current_claim(self) -> Claim | None:
        """The server's current claim."""
        return self.claim(self.server.claim_id)

    @property
    def hardware(self) -> HardwareRecord | None:
        """The server's hardware record. A move's destination does not change it until the server is there."""
        return current_claim.hardware if (current_claim := self.current_claim) else self.server.hardware

    @property
    def destination(self) -> Claim | None:
        """The new claim that the running operation has taken."""
        operation = self.operation
        held = (claim for claim in self.claims if not claim.releasing)
        return next((claim for claim in held if operation and claim.operation_id == operation.id), None)

    @property
    def reservation(self) -> Reservation | None:
        """The server's multi-create request, until it is known whether all its servers get a host."""
        return self.txn.reservations.get(self.server.reservation_id)

    @property
    def source(self) -> Claim | None:
        """The claim that a move is leaving, whether or not it is still the current claim."""
        operation = self.operation
        held = (claim for claim in self.claims if not claim.releasing)
        return next((claim for claim in held if operation and claim.holder_id == operation.id), None)

    @property
    def devices(self) -> list[DeviceAttachment]:
        return [item for item in self.attachments if isinstance(item, DeviceAttachment)]

    @property
    def ports(self) -> list[PortAttachment]:
        return [item for item in self.attachments if isinstance(item, PortAttachment)]

    @property
    def volumes(self) -> list[VolumeAttachment]:
        return [item for item in self.attachments if isinstance(item, VolumeAttachment)]

    @property
    def images(self) -> list[ImageAttachment]:
        return [item for item in self.attachments if isinstance(item, ImageAttachment)]

    @property
    def awaits_confirm(self) -> bool:
        return self.server.state_before_reset is VmState.RESIZED and self.server.task_state is None

    @property
    def quarantined(self) -> bool:
        """Whether an inconsistency between a host and the database blocks the server's orders."""
        return any(inconsistency.stops_orders for inconsistency in self.inconsistencies)

    def claim(self, claim_id: str | None) -> Claim | None:
        return next((claim for claim in self.claims if claim.id == claim_id), None)

    def site(self, claim: Claim) -> Site:
        return self.txn.sites[claim.node_id]

    def reach(self, site: Site) -> Reach:
        return site.reach(self.now, self.settings.service_down_time)

    def zone(self, site: Site) -> str:
        return site.zone or self.settings.default_zone

    def host_request(self, spec: RequestSpec) -> HostRequest:
        has_volumes = any(item.is_wanted for item in self.volumes)
        request_id = self.operation.request_id if self.operation else ""
        vifs = [item.vif for item in self.ports if item.vif and item.is_wanted]
        ports = sum(item.phase is not Phase.DETACHING for item in self.ports)
        return spec.request(
            self.server,
            self.claims,
            self.txn.sites,
            has_volumes=has_volumes,
            vifs=vifs,
            ports=ports,
            request_id=request_id,
        )

    def internal_request(self) -> Request:
        """Return a request context for an operation that no user asked for."""
        return Request(id=f"req-{self.txn.new_id()}", user_id=None, project_id=None, now=self.now)

    def set_shown_host(self, claim: Claim | None) -> None:
        """Set the host, node and zone that the API shows for the server."""
        site = self.site(claim) if claim else None
        self.server.host, self.server.node = (site.host, site.node) if site else (None, None)
        self.server.zone = self.zone(site) if site else None

    def schedule_check(self, time: float) -> None:
        """Have the server processed again at this time, or earlier."""
        self.due_at = time if self.due_at is None else min(self.due_at, time)

    def log(self, text: str) -> None:
        """Log a line if this transaction commits."""
        request_id = f"{self.operations[-1].request_id}: " if self.operations else ""
        self.txn.outbox.log_lines.append(f"{request_id}Server {self.server.id}: {text}")
