"""The events that the engine processes for a server, and the outbox of work to do after the commit."""

from dataclasses import dataclass, field

from wharfinger.apidb.records.attachment import Attachment, Goal, PortState, VolumeAttachment, VolumeState
from wharfinger.apidb.records.claim import Claim
from wharfinger.apidb.records.operation import Operation
from wharfinger.apidb.records.server import Fault, Request
from wharfinger.common.model import Flavor, Image
from wharfinger.common.protocol.messages import HostRequest, Order, Proposal, Report, Wake


@dataclass(frozen=True)
class ReportReceived:
    # The cell on whose bus the report arrived.
    cell: str
    report: Report

    @property
    def server_id(self) -> str:
        return self.report.server_id


@dataclass(frozen=True)
class ReportMissing:
    """The cell has no report for a claim that has been reported on before."""

    server_id: str
    claim_id: str


@dataclass(frozen=True)
class NodeTakenOver:
    """Another host has taken over the claim's node."""

    server_id: str
    claim_id: str


@dataclass(frozen=True)
class PortChanged:
    """Neutron's description of the port differs from our record."""

    server_id: str
    attachment_id: str


@dataclass(frozen=True)
class InventoryChanged:
    """The inventory of a node that the server occupies entirely has changed."""

    server_id: str
    node_id: str
    old_classes: tuple[str, ...]
    # The node's new total for each resource class.
    whole: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class OperatorDecision:
    """The operator's decision to keep or remove a guest that is missing from a restored database."""

    keep: bool
    # The following fields come from the records of the guest's host.
    claim: Claim
    flavor: Flavor
    image: Image
    # By volume ID, each with the export that the guest is using.
    volumes: dict[str, VolumeState]
    request: Request

    @property
    def server_id(self) -> str:
        return self.claim.server_id


@dataclass(frozen=True)
class PendingHostRequest:
    # Identifies the wait, so that a proposal for an earlier wait is ignored.
    ticket: str
    request: HostRequest


@dataclass(frozen=True)
class ProposalReceived:
    ticket: str
    proposal: Proposal

    @property
    def server_id(self) -> str:
        return self.proposal.server_id


@dataclass(frozen=True)
class ReconcileTask:
    """One leased attempt to bring an attachment to its goal."""

    attachment: Attachment
    project_id: str
    zone: str
    # A call that starts later than this could outlast the lease.
    last_call_at: float
    # How long Cinder may keep working on a call that it has not responded to.
    export_timeout: float = 0.0
    # The database has been restored, so an export that it does not list may be in use.
    restoring: bool = False
    # The driver binds the port itself, as ironic does. Any other binding would cut the server off.
    driver_binds_ports: bool = False
    # The Cinder connector of each host on which the server has a claim.
    connectors: dict[str, dict[str, object]] = field(default_factory=dict)
    # For a multiattach volume: the attachments of its other servers. None of them has a task running.
    others: tuple[VolumeAttachment, ...] = ()
    # The server's hostname, which is the DNS name of its ports.
    hostname: str = ""
    # A new guest is waiting for this port. The rest of the port's details are read once it is active.
    awaits_activation: bool = False
    # The request that started the server's operation, if it has one.
    request_id: str = ""


@dataclass(frozen=True, kw_only=True)
class ReconcileResult:
    task: ReconcileTask
    resource_id: str | None = None
    port: PortState | None = None
    # The port's owner has disabled it, so Neutron will send no event about it.
    disabled: bool = False
    volume: VolumeState | None = None
    # The volume that was created for the server is of a multiattach type.
    multiattach: bool = False
    image: Image | None = None
    # The service rejected the call, and a retry would not help.
    fault: Fault | None = None
    # The service did not respond, so the last call may or may not take effect.
    unanswered: bool = False
    # The resource was attached, but its owner has since deleted it or attached it elsewhere.
    taken_away: bool = False
    # The service is still working on the request.
    in_progress: bool = False
    # The goal is reached, but a leftover resource cannot be removed before this time.
    recheck_at: float | None = None

    @property
    def server_id(self) -> str:
        return self.task.attachment.server_id

    def is_late(self, now: float) -> bool:
        """Whether the task may have bound its resource after its lease expired."""
        sent = self.task.attachment
        return sent.goal is Goal.BOUND and now > (sent.leased_until or 0)


# A Wake only asks for the server to be processed. An expired timer is a Wake too.
Event = (
    Wake
    | ReportReceived
    | ReportMissing
    | NodeTakenOver
    | PortChanged
    | InventoryChanged
    | OperatorDecision
    | ProposalReceived
    | ReconcileResult
)


@dataclass(frozen=True)
class OutgoingOrder:
    cell: str
    host_id: str
    order: Order


@dataclass
class Outbox:
    """Work to do after the commit. If any of it is lost, the engine requests it again."""

    orders: list[OutgoingOrder] = field(default_factory=list)
    host_requests: list[PendingHostRequest] = field(default_factory=list)
    tasks: list[ReconcileTask] = field(default_factory=list)
    wakes: list[Wake] = field(default_factory=list)
    log_lines: list[str] = field(default_factory=list)
    # For the log and the metrics.
    ended: list[Operation] = field(default_factory=list)
