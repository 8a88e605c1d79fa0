"""The calls behind operator commands: listing guests, auditing, resolving inconsistencies and explaining placement."""

import enum

from wharfinger.common.model import Amount, Flavor, Id, Image, Keypair, LocalDisk, Name, Power, Value, Volume
from wharfinger.common.protocol.versioning import Versioned


class Origin(Value, frozen=True, kw_only=True):
    """What a host keeps from the order that created a guest, for recovery after the API database has lost the server.

    It contains no secrets.
    """

    node_id: Id
    disks_id: Id
    name: str
    hostname: str
    instance_name: Name | None = None
    project_id: str
    flavor: Flavor
    image: Image
    keypair: Keypair | None = None
    metadata: dict[str, str] = {}
    config_drive: bool = False
    no_config_drive: bool = False
    metadata_like_nova: bool = False
    local_disks: tuple[LocalDisk, ...] = ()
    # Without their connections.
    volumes: tuple[Volume, ...] = ()


class ListedGuest(Value, frozen=True, kw_only=True):
    """A guest that a hypervisor lists."""

    server_id: str
    # None if no order created the guest. No order can then reach it.
    claim_id: str | None = None
    node_id: str | None = None
    power: Power = Power.ABSENT
    # The highest epoch that the host has seen for the claim.
    epoch: Amount = 0
    origin: Origin | None = None


class ListGuests(Versioned, frozen=True, tag="ListGuests"):
    """Conductor to host, a call answered by Guests: what the hypervisor has now."""

    # Only this server's guests, with their origins.
    server_id: str | None = None


class Guests(Versioned, frozen=True, tag="Guests"):
    guests: tuple[ListedGuest, ...]


class FindingKind(enum.StrEnum):
    """The kinds of audit finding, in the order in which they are shown."""

    SILENT_HOST = "host not heard from"
    FENCE_FAILED = "fence failed"
    UNKNOWN_GUEST = "unknown guest"
    UNCOVERED_GUEST = "uncovered guest"
    AHEAD = "order from the future"
    MISSING_GUEST = "missing guest"
    MISSING_CLAIM = "missing claim"
    MISSING_ALLOCATION = "missing allocation"
    LEAK = "leak"
    MISCOUNT = "miscounted usage"
    MISSING_DEVICE = "missing port or attachment"
    LEAKED_DEVICE = "leaked port or attachment"
    AWAITING_RELEASE = "awaiting release"
    FOREIGN_NODE = "node of another host"
    CELLS_NOT_PEERS = "move between cells that are not peers"
    NOT_ACCEPTED = "description not accepted"
    RESTORING = "restore not ended"
    RECOVERY_PAUSED = "recovery paused"


class Finding(Value, frozen=True, kw_only=True):
    trouble: FindingKind
    host: str | None = None
    server_id: str | None = None
    # The claim, consumer, provider, or Neutron or Cinder resource that the finding is about.
    resource_id: str | None = None
    detail: str


class Audit(Versioned, frozen=True, tag="Audit"):
    """API to conductor, answered by AuditPage: audit the hosts that follow host number `after`."""

    after: int = 0


class AuditNeighbours(Versioned, frozen=True, tag="AuditNeighbours"):
    """API to conductor, answered by AuditPage: audit one page of ports and volumes."""

    after: str = ""


class AuditPage(Versioned, frozen=True, kw_only=True, tag="Audited"):
    findings: tuple[Finding, ...]
    # How many hosts, claims and so on were compared.
    counts: dict[str, int]
    # For the next Audit. None on the last page.
    after: int | str | None


class ResolveGuest(Versioned, frozen=True, kw_only=True, tag="Settle"):
    """API to conductor: the operator's decision about an inconsistent guest.

    Answered by GuestResolved after the commit.
    """

    host: Name
    server_id: Name
    keep: bool
    # Needed only if the host has two guests of the server.
    claim_id: str | None = None
    # The user who will own a recovered server, since no host knows its owner. The default is the operator.
    owner_id: str | None = None
    # The server's other guests may be destroyed.
    replace: bool = False
    request_id: str
    user_id: str
    project_id: str


class GuestResolved(Versioned, frozen=True, kw_only=True, tag="Settled"):
    # An HTTP status code.
    status: int = 200
    message: str


class NextHost(Versioned, frozen=True, tag="NextHost"):
    """API to conductor, answered by the Explain that asks the scheduler where this server could go."""

    server_id: Id


class NearMiss(Value, frozen=True, kw_only=True):
    """A node that was ruled out, and what it lacks."""

    node_id: str
    lacks: tuple[str, ...]


class Explanation(Versioned, frozen=True, kw_only=True, tag="Explanation"):
    """The scheduler's answer to Explain. Its first four fields are about the first server."""

    nodes: int
    # Each node counts under the first rule or filter that ruled it out.
    ruled_out: dict[str, int]
    misses: tuple[NearMiss, ...]
    # The suitable nodes, best first, each with the number of such servers that it has room for.
    ranking: dict[str, int]
    # The node of each server that fits. `refusal` says why the next server would not fit.
    placed: tuple[str, ...]
    refusal: str
    # Metadata that no rule or plugin reads, by the name of its aggregate.
    unread_keys: dict[str, tuple[str, ...]] = {}


class RecoveryState(enum.StrEnum):
    """What automatic recovery does about a host."""

    UP = "up"
    EXEMPT = "exempt"
    PAUSED = "paused"
    MASS_SILENCE = "mass-silence"
    NOTHING_TO_MOVE = "nothing-to-move"
    NO_ROOM = "no-room"
    ALIVE = "alive"
    # The fault may be ours, so the host's silence proves nothing.
    UNSURE = "unsure"
    WAITING = "waiting"
    RATE_LIMITED = "rate-limited"
    FENCING = "fencing"
    FENCE_FAILED = "fence-failed"
    EVACUATING = "evacuating"
    # It is fenced, and has servers that should move but cannot.
    STUCK = "stuck"
    FENCED = "fenced"


class ShowRecovery(Versioned, frozen=True, tag="ShowRecovery"):
    """API to conductor, a call answered by RecoveryReport."""

    host: str | None = None


class ServerRecovery(Value, frozen=True, kw_only=True):
    id: str
    name: str
    priority: int
    step: str
    reason: str


class HostRecovery(Value, frozen=True, kw_only=True):
    name: str
    cell: str
    state: str
    reason: str
    servers: tuple[ServerRecovery, ...] = ()


class RecoveryReport(Versioned, frozen=True, kw_only=True, tag="RecoveryReport"):
    enabled: bool
    paused_at: float | None
    paused_by: str | None
    pause_reason: str | None
    hosts: tuple[HostRecovery, ...]
