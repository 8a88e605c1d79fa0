"""Every message on the buses. Each is a hint: it may be lost, repeated, late or out of order.

directions.py says who may send each of them to whom.
"""

import enum
import zlib
from collections.abc import Iterable
from typing import Annotated, Any

import msgspec

from wharfinger.common.consoles import ConsoleGrant, GatewayAddress
from wharfinger.common.model import (
    Amount,
    Flavor,
    HardwareRecord,
    HostDescription,
    Id,
    Image,
    Name,
    Offer,
    Power,
    Value,
)
from wharfinger.common.protocol.image_tickets import ImageAccess
from wharfinger.common.protocol.versioning import Versioned
from wharfinger.common.readings import Diagnostics, Progress

# The top bus.


class Wake(Versioned, frozen=True, tag="Wake"):
    """API to conductor: this server has a new operation."""

    server_id: Id


# So that a few may be lost or late.
HEARTBEATS_PER_DOWN_TIME = 4


class ServiceHeartbeat(Versioned, frozen=True, tag="ServiceHeartbeat"):
    """Scheduler to conductor: the daemon was running at `sent_at`, by the database's clock."""

    daemon: Annotated[str, msgspec.Meta(max_length=32)]
    host: Name
    # The topic that reaches this daemon alone.
    topic: Annotated[str, msgspec.Meta(pattern=r"\A(scheduler|conductor)(\.|\Z)", max_length=255)]
    sent_at: float


class Purpose(enum.StrEnum):
    BUILD = "build"
    UNSHELVE = "unshelve"
    RESIZE = "resize"
    MIGRATION = "migration"
    LIVE_MIGRATION = "live-migration"
    EVACUATION = "evacuation"
    # Asks only whether the server's own node suits a new image. No claim follows.
    REBUILD = "rebuild"


class CellScope(enum.StrEnum):
    """The cells to which a move may go."""

    OWN = "own"
    PEERS = "peers"
    # Only for a resize or cold migration. To a cell that is not a peer, the root disk goes through the image service.
    ANY = "any"


class HostRequest(Value, frozen=True, kw_only=True):
    server_id: str
    project_id: str
    purpose: Purpose = Purpose.BUILD
    flavor: Flavor
    image: Image
    resources: dict[str, int]
    has_volumes: bool = False
    # For each port on a routed network: the segments of which the host must reach one.
    segments: tuple[tuple[str, ...], ...] = ()
    maps_local_disks: bool = False
    # Those that its local disks name.
    file_systems: tuple[str, ...] = ()
    ports: int = 0
    # The guest's, if the request keeps it.
    machine_type: str | None = None
    availability_zone: str | None = None
    host: str | None = None
    node: str | None = None
    # The operator forces `host`: filters are skipped, but capacity and the group's policy still apply.
    forced: bool = False
    hints: dict[str, Any] = {}
    group_id: str | None = None
    # Where the server is now, and that cell's peer group.
    cell: str | None = None
    cell_group: str | None = None
    cell_scope: CellScope = CellScope.OWN
    source_node_id: str | None = None
    source_host_id: str | None = None
    # The destination must have the same type of driver as the source.
    source_hypervisor_type: str | None = None
    # The storage that holds the server's disks. The node must have access to it.
    storage_id: str | None = None
    # What the new guest could share with the old one on the source node. None if it must go elsewhere.
    reusable: dict[str, int] | None = None
    # With `reusable`, or for a rebuild: the provider of each class that the guest holds on a child of the source node.
    source_providers: dict[str, str] = {}
    failed_nodes: tuple[str, ...] = ()
    # Nodes where this server's earlier guest awaits release.
    occupied_nodes: tuple[str, ...] = ()
    # Set if the server moves with the rest of its affinity group: the total resources that they all need.
    party: dict[str, int] | None = None
    # For a build or an unshelve: the host that died meanwhile, and is being evacuated.
    evacuated_host_id: str | None = None
    # For the log.
    request_id: str = ""

    def traits(self, demand: str) -> frozenset[str]:
        """The traits that are `required` or `forbidden`. A rebuild keeps its flavor, so only its image counts."""
        flavor = {} if self.purpose is Purpose.REBUILD else self.flavor.extra_specs
        specs = (*flavor.items(), *self.image.properties.items())
        return frozenset(
            key.removeprefix("trait:") for key, value in specs if value == demand and key.startswith("trait:")
        )

    def reused_on(self, node_id: str) -> dict[str, dict[str, int]]:
        """The resources that the server already holds in a node's tree and need not claim again, by provider."""
        reused: dict[str, dict[str, int]] = {}
        for name, amount in self.reusable.items() if self.reusable and node_id == self.source_node_id else ():
            reused.setdefault(self.source_providers.get(name, node_id), {})[name] = amount
        return reused

    @property
    def vacated_host_id(self) -> str | None:
        """The host that the server's affinity group is leaving. Members on that host do not constrain the placement."""
        leaves_source = self.purpose is Purpose.EVACUATION or self.party is not None
        return self.source_host_id if leaves_source else self.evacuated_host_id


class Place(Versioned, frozen=True, tag="Place"):
    """Conductor to scheduler, a call answered by Proposals."""

    requests: tuple[HostRequest, ...]


class Proposal(Value, frozen=True, kw_only=True):
    """Nodes for one server, best first, or why there are none."""

    server_id: str
    node_ids: tuple[str, ...] = ()
    # By node: the providers below it that have a requested resource class which its own provider lacks. The conductor
    # locks them with the node and chooses among them, so a proposal is lost only if none of them has room.
    child_ids: dict[str, tuple[str, ...]] = {}
    # For the server's owner, so it names no host.
    reason: str = ""
    # For operators.
    details: str = ""
    # True if the only obstacle is temporary: a silent cell, a pending release on a live host, or an unconfirmed
    # proposal.
    worth_waiting: bool = False


class Proposals(Versioned, frozen=True, tag="Proposals"):
    proposals: tuple[Proposal, ...]


class DryRun(Versioned, frozen=True, tag="Rehearse"):
    """Like Place, but changes nothing. Each request takes into account what the earlier requests would use."""

    requests: tuple[HostRequest, ...]


class Explain(Versioned, frozen=True, tag="Explain"):
    """API to scheduler, a call answered by Explanation: a dry run for `count` identical servers."""

    request: HostRequest
    count: int = 1


# Calls that the conductor relays from the top bus to a host.


class GuestInfoKind(enum.StrEnum):
    CONSOLE = "console log"
    DIAGNOSTICS = "diagnostics"
    PROGRESS = "migration progress"
    GATE = "console address"

    @property
    def seconds(self) -> float:
        """How long to wait for the host. Progress is only part of an API response, so its timeout is short."""
        return 2.0 if self is GuestInfoKind.PROGRESS else 10.0


class ReadGuest(Versioned, frozen=True, tag="Read"):
    """Asks a host about a guest.

    Answered by GuestInfo or Failure. The conductor fills in the IDs of the current guest.
    """

    server_id: Id
    subject: GuestInfoKind
    claim_id: str = ""
    disks_id: Id | None = None
    node_id: Id | None = None
    # With GATE: the token to admit.
    console_pass: ConsoleGrant | None = None


class GuestInfo(Versioned, frozen=True, kw_only=True, tag="Reading"):
    """The answer to ReadGuest. The requested field is set if the host's driver supports it."""

    console: str | None = None
    diagnostics: Diagnostics | None = None
    progress: Progress | None = None
    gate: GatewayAddress | None = None


class Failure(Versioned, frozen=True, tag="Failure"):
    reason: str
    # True if the call was not attempted, and may be retried soon.
    busy: bool = False


class Ping(Versioned, frozen=True, tag="Ping"):
    """A call that the conductor, the scheduler and a working host answer with a Ping."""


# A cell's bus.


class Signed(Versioned, frozen=True, kw_only=True, tag="Signed"):
    """Host to cell: a batch of messages. A host sends nothing outside one of these."""

    host_id: Id
    batch: msgspec.Raw
    signature: bytes


class SendKeys(Versioned, frozen=True, kw_only=True, tag="SendKeys"):
    """Cell to conductor. Answered by HostKeys, unless the digest shows that the cell has the current keys."""

    reply_to: Annotated[str, msgspec.Meta(pattern=r"\Acell(\.|\Z)", max_length=255)]
    digest: int | None


class HostKeys(Versioned, frozen=True, tag="HostKeys"):
    """Conductor to cell: the public key of each host that is enrolled in the cell."""

    keys: dict[Id, Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]]


class Call(Versioned, frozen=True, kw_only=True, tag="Call"):
    """Conductor to host. The query stays encoded, so that a host can refuse one that it does not know."""

    id: str
    reply_to: str
    query: str


class Reply(Versioned, frozen=True, kw_only=True, tag="Reply"):
    """Host to conductor, through the cell: the answer to a Call."""

    host_id: Id
    id: str
    reply_to: Annotated[str, msgspec.Meta(pattern=r"\Areplies\.[0-9a-f]{32}\Z")]
    answer: str


class Order(Versioned, frozen=True, kw_only=True, tag="Order"):
    """Conductor to host. The action stays packed, so that a host can refuse one that it does not know."""

    claim_id: Id
    server_id: Id
    node_id: Id
    disks_id: Id
    # The boot ID that the host last reported. An order from before the host went down may be obsolete.
    boot_id: str
    epoch: Amount
    action: dict[str, Any]
    # The serial of the last committed report. The answer's serial is higher, even if the host has lost its journal.
    serial: Amount = 0
    request_id: str = ""
    # For an action that names an image. Each repeat of the order has new tickets.
    images: ImageAccess | None = None


class Outcome(enum.StrEnum):
    DONE = "done"
    FAILED = "failed"
    # The order failed because of what the server requests, such as its image. Nothing is wrong with the host.
    UNFIT = "unfit"
    REFUSED = "refused"
    GONE = "gone"


class Report(Versioned, frozen=True, kw_only=True, tag="Report"):
    """All that a host knows of one claim: its answer to the order `epoch`, and the guest's state since.

    The host increases `serial` with each change, so the report with the highest (epoch, serial) is the current one.
    """

    host_id: Id
    claim_id: Id
    server_id: Id
    serial: Amount
    epoch: Amount
    outcome: Outcome
    power: Power
    error: str = ""
    # The guest stopped because its host went down.
    lost_power: bool = False
    # For the driver at the other end of a move.
    offer: Offer = Offer()
    hardware: HardwareRecord | None = None
    node_id: Id | None = None
    # The guest is gone, but its node is unavailable when this is sent. The claim stays until the API database also
    # shows the node as unavailable.
    wiping: bool = False
    # The order's request ID, for the log.
    request_id: str = ""

    @property
    def rank(self) -> tuple[int, int]:
        return self.epoch, self.serial


class Heartbeat(Versioned, frozen=True, kw_only=True, tag="Heartbeat"):
    """Host to cell. If the digests differ from the cell's records, the cell asks for a HostSnapshot."""

    host_id: Id
    description_digest: int
    guests_digest: int


class SendHeartbeat(Versioned, frozen=True, tag="SendHeartbeat"):
    """Cell to a host whose heartbeat is late."""

    reply_to: str


class SendSnapshot(Versioned, frozen=True, tag="SendSurvey"):
    """Cell to host."""


class HostSnapshot(Versioned, frozen=True, kw_only=True, tag="Survey"):
    """Host to cell: the host's complete state."""

    host_id: Id
    description: HostDescription
    reports: tuple[Report, ...]
    # Computed by the host. A cell of a later release knows more fields, and would compute a different digest.
    description_digest: int | None = None


class QueueProbe(Versioned, frozen=True, tag="Echo"):
    """Cell to itself, through the heartbeat queue. Its arrival proves that the cell can receive heartbeats."""

    sent_at: float
    # The topic of the replica that sent the probe. Any other replica forwards the probe there, with `returned` set.
    sender: Annotated[str, msgspec.Meta(pattern=r"\Areports(\.|\Z)", max_length=255)]
    # Known only to the sender. Hosts can write to the queue, but cannot read it, so they cannot forge a probe.
    token: str
    returned: bool = False


class CellHeartbeat(Versioned, frozen=True, tag="Pulse"):
    """Cell to conductor: the cell's bus and database work."""


class HostState(Versioned, frozen=True, kw_only=True, tag="HostState"):
    """Cell to conductor. The state with the highest revision is the current one."""

    host_id: Id
    revision: int
    up: bool
    # None while the cell has not heard from the host since it lost its database.
    description: HostDescription | None


class HostDigest(Value, frozen=True, kw_only=True):
    revision: int
    up: bool
    guests: int


class CompareHosts(Versioned, frozen=True, tag="Compare"):
    """Conductor to cell: digests from the API database. The cell answers differences with HostState and HostClaims."""

    hosts: dict[Id, HostDigest]


class HostClaims(Versioned, frozen=True, kw_only=True, tag="Census"):
    """Cell to conductor: the last report of each claim on a host."""

    host_id: Id
    reports: tuple[Report, ...]


class QueryClaims(Versioned, frozen=True, tag="Inquire"):
    """Conductor to host: does it still have these claims, which the API database lacks? A Report of such a claim may
    just be late, but the HeldClaims answer is current.
    """

    claim_ids: tuple[Id, ...]


class HeldClaims(Versioned, frozen=True, kw_only=True, tag="Held"):
    """Host to conductor, through the cell: the claims of a QueryClaims that the host still has."""

    host_id: Id
    reports: tuple[Report, ...]


class ForgetClaims(Versioned, frozen=True, tag="Disown"):
    """Conductor to host: another host has taken over these claims with their nodes. Maps each claim to its epoch."""

    claims: dict[Id, Amount]


class TopBusProbe(Versioned, frozen=True, tag="WhoListens"):
    """From a cell to the conductor's topic, which only the top bus has. Answered by Rejected."""

    reply_to: str
    id: str = ""


class Rejected(Versioned, frozen=True, tag="Rejected"):
    """Conductor to a cell or host that must not run as it is configured."""

    reason: str
    # The ID of the rejected TopBusProbe, or the boot ID of the rejected description. A restarted daemon has new IDs.
    about: str = ""


def report_checksum(claim_id: str, serial: int) -> int:
    """One report's contribution to a digest."""
    return zlib.crc32(f"{claim_id}:{serial}".encode())


def guests_digest(reports: Iterable[Report]) -> int:
    return sum(report_checksum(report.claim_id, report.serial) for report in reports)


def description_digest(description: HostDescription) -> int:
    return zlib.crc32(msgspec.json.encode(description, order="sorted"))
