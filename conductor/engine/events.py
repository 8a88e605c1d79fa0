"""What can happen to a server, and what a commit leaves to be done."""

from dataclasses import dataclass, field

from wharfinger.apidb.schema.records import Attachment, Claim, Fault, Operation, Request, VolumeState
from wharfinger.common.model import Flavor, Image, Vif
from wharfinger.common.protocol.messages import HostRequest, Order, Proposal, Report, Wake


@dataclass(frozen=True)
class Reported:
    # The cell on whose bus it arrived.
    cell: str
    report: Report

    @property
    def server_id(self) -> str:
        return self.report.server_id


@dataclass(frozen=True)
class Missed:
    """Its cell has no report of a claim that has had one."""

    server_id: str
    claim_id: str


@dataclass(frozen=True)
class HandedOver:
    """The claim's node has passed to another host."""

    server_id: str
    claim_id: str


@dataclass(frozen=True)
class PortChanged:
    """The network service describes it otherwise than the books do."""

    server_id: str
    attachment_id: str


@dataclass(frozen=True)
class Reclassed:
    """The inventory of a node that the server has whole has changed."""

    server_id: str
    node_id: str
    old_classes: tuple[str, ...]
    whole: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class Ruled:
    """The operator's word on a guest that a restored database has forgotten."""

    keep: bool
    # These are as the guest's host remembers them.
    claim: Claim
    flavor: Flavor
    image: Image
    # By their IDs, each with the export that the guest is using.
    volumes: dict[str, VolumeState]
    request: Request

    @property
    def server_id(self) -> str:
        return self.claim.server_id


@dataclass(frozen=True)
class HostWanted:
    # Names the wait, so that an answer to an earlier one is ignored.
    ticket: str
    request: HostRequest


@dataclass(frozen=True)
class Proposed:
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
    # A call begun later than this could outlast the lease.
    last_call_at: float
    # How long the volume service may go on with a call that it has not answered.
    export_timeout: float = 0.0
    # The database has been restored, so an export that it does not name may be in use.
    restoring: bool = False
    # Ironic binds a port to the machine itself. Any other binding would cut the server off.
    bare_metal: bool = False
    # How the volume service is to know each host that the server has a claim on.
    connectors: dict[str, dict[str, object]] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class ReconcileResult:
    task: ReconcileTask
    resource_id: str | None = None
    vif: Vif | None = None
    standby_vif: Vif | None = None
    down: bool = False
    # Its owner has turned the port off, so the network service will send no event about it.
    disabled: bool = False
    volume: VolumeState | None = None
    image: Image | None = None
    # The neighbour refused for good.
    fault: Fault | None = None
    # The neighbour did not answer, so the last call may or may not take effect.
    unanswered: bool = False
    # The server had it, and its owner has since deleted it or given it to another.
    taken_away: bool = False
    # The neighbour is still at work on it.
    in_progress: bool = False
    # The goal is reached, but something that is left over cannot be removed before this time.
    recheck_at: float | None = None

    @property
    def server_id(self) -> str:
        return self.task.attachment.server_id


# A Wake says only "look at this server": time passing is a Wake too.
Event = Wake | Reported | Missed | HandedOver | PortChanged | Reclassed | Ruled | Proposed | ReconcileResult


@dataclass(frozen=True)
class Dispatch:
    cell: str
    host_id: str
    order: Order


@dataclass
class Outbox:
    """Acted on only after the commit. All of it is asked for again if it is lost."""

    orders: list[Dispatch] = field(default_factory=list)
    hosts_wanted: list[HostWanted] = field(default_factory=list)
    tasks: list[ReconcileTask] = field(default_factory=list)
    wakes: list[Wake] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # For the log and the metrics.
    ended: list[Operation] = field(default_factory=list)
