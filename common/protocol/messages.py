"""Every message on the buses. Each is a hint: it may be lost, repeated, late or out of order."""

import enum
import logging
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from wharfinger.common.consoles import Gate, Pass
from wharfinger.common.model import Amount, Flavor, HostDescription, Id, Image, Offer, Power, Value
from wharfinger.common.protocol.host_calls import AskUptime, Cached, CacheImage, Precache, Uptime
from wharfinger.common.protocol.operator_calls import (
    Audit,
    Audited,
    AuditNeighbours,
    Explanation,
    Guests,
    ListGuests,
    NextHost,
    Settle,
    Settled,
)
from wharfinger.common.protocol.versioning import Versioned, check_version, stamped
from wharfinger.common.readings import Diagnostics, Progress

LOG = logging.getLogger(__name__)


# The top bus.


class Wake(Versioned, frozen=True, tag="Wake"):
    """API to conductor: this server has a new operation."""

    server_id: Id


class Purpose(enum.StrEnum):
    BUILD = "build"
    UNSHELVE = "unshelve"
    RESIZE = "resize"
    MIGRATION = "migration"
    LIVE_MIGRATION = "live-migration"
    EVACUATION = "evacuation"
    # Asks only whether the server's own node suits a new image. No claim follows.
    REBUILD = "rebuild"


class HostRequest(Value, frozen=True, kw_only=True):
    server_id: str
    project_id: str
    purpose: Purpose = Purpose.BUILD
    flavor: Flavor
    image: Image
    resources: dict[str, int]
    has_volumes: bool = False
    availability_zone: str | None = None
    host: str | None = None
    node: str | None = None
    # The operator insists on `host`: filters are not asked, but capacity and the group's policy still hold.
    forced: bool = False
    hints: dict[str, Any] = {}
    group_id: str | None = None
    # Where the server is now. A move stays in its cell.
    cell: str | None = None
    source_node_id: str | None = None
    source_host_id: str | None = None
    # Only a driver of the same kind understands the source's.
    source_hypervisor_type: str | None = None
    # The server's disks are here, and only a node that reaches them will do.
    storage_id: str | None = None
    # What the new guest could share with the old one on the source node. None if it must go elsewhere.
    reusable: dict[str, int] | None = None
    failed_nodes: tuple[str, ...] = ()
    # Nodes where this server's earlier guest awaits release.
    occupied_nodes: tuple[str, ...] = ()
    # It leaves its host with the rest of its affinity group, and this is what they need all told.
    party: dict[str, int] | None = None
    # For the log.
    request_id: str = ""

    @property
    def vacated_host_id(self) -> str | None:
        """The host whose members of the server's affinity group do not hold it back, since they are to follow."""
        return self.source_host_id if self.purpose is Purpose.EVACUATION or self.party is not None else None


class Place(Versioned, frozen=True, tag="Place"):
    """Conductor to scheduler, a call answered by Proposals."""

    requests: tuple[HostRequest, ...]


class Proposal(Value, frozen=True, kw_only=True):
    """Nodes for one server, best first, or why there are none."""

    server_id: str
    node_ids: tuple[str, ...] = ()
    # For the server's owner, so it names no host.
    reason: str = ""
    # For operators.
    details: str = ""
    # Only a silent cell, a live host's pending release or an unconfirmed proposal stands in the way.
    worth_waiting: bool = False


class Proposals(Versioned, frozen=True, tag="Proposals"):
    proposals: tuple[Proposal, ...]


class DryRun(Versioned, frozen=True, tag="Rehearse"):
    """As Place, but a dry run: each request counts what those before it would take, and no trace is left."""

    requests: tuple[HostRequest, ...]


class Explain(Versioned, frozen=True, tag="Explain"):
    """API to scheduler, a call answered by Explanation: a dry run for this many alike."""

    request: HostRequest
    count: int = 1


# Calls that the conductor relays from the top bus to a host.


class Subject(enum.StrEnum):
    CONSOLE = "console log"
    DIAGNOSTICS = "diagnostics"
    PROGRESS = "migration progress"
    GATE = "console address"

    @property
    def seconds(self) -> float:
        """How long a host is waited for. Progress is only part of a reply, which must not wait long for it."""
        return 2.0 if self is Subject.PROGRESS else 10.0


class Read(Versioned, frozen=True, tag="Read"):
    """Answered by Reading or Failure. The conductor fills in the guest that the server lives on."""

    server_id: Id
    subject: Subject
    claim_id: str = ""
    disks_id: Id | None = None
    node_id: Id | None = None
    # With GATE: whom to let in.
    console_pass: Pass | None = None


class Reading(Versioned, frozen=True, kw_only=True, tag="Reading"):
    """It has what was asked for, if the host's driver knows that."""

    console: str | None = None
    diagnostics: Diagnostics | None = None
    progress: Progress | None = None
    gate: Gate | None = None


class Failure(Versioned, frozen=True, tag="Failure"):
    reason: str
    # It was not tried, and may be asked again soon.
    busy: bool = False


class Ping(Versioned, frozen=True, tag="Ping"):
    """A call that the conductor, the scheduler and a working host answer with a Ping."""


# A cell's bus.


class Order(Versioned, frozen=True, kw_only=True, tag="Order"):
    """Conductor to host. The action stays packed, so that a host can refuse one that it does not know."""

    claim_id: Id
    server_id: Id
    node_id: Id
    disks_id: Id
    # As the host last described itself. An order from before it went down may have been overtaken meanwhile.
    boot_id: str
    epoch: Amount
    action: dict[str, Any]
    # That of the last report committed. The answer's will be higher, even from a host that has lost its journal.
    serial: Amount = 0
    request_id: str = ""


class Outcome(enum.StrEnum):
    DONE = "done"
    FAILED = "failed"
    # It failed because of what the server asks for, such as its image. Nothing is wrong with the host.
    UNFIT = "unfit"
    REFUSED = "refused"
    GONE = "gone"


class Report(Versioned, frozen=True, kw_only=True, tag="Report"):
    """All that a host knows of one claim: its answer to the order `epoch`, and the guest's state since.

    The host raises `serial` with each change, so the report with the highest epoch and then serial is the truth.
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
    node_id: Id | None = None
    # The guest is gone, but its node is unavailable as this is sent. The claim stays until the books show that too.
    wiping: bool = False
    # That of the order, for the log.
    request_id: str = ""

    @property
    def rank(self) -> tuple[int, int]:
        return self.epoch, self.serial


class Heartbeat(Versioned, frozen=True, kw_only=True, tag="Heartbeat"):
    """Host to cell. If the digests are not those of the cell's records, the cell asks for a Survey."""

    host_id: Id
    description_digest: int
    guests_digest: int
    # The first release does not say.
    release: str = "0.1.0"


class SendHeartbeat(Versioned, frozen=True, tag="SendHeartbeat"):
    """Cell to a host whose heartbeat is late."""

    reply_to: str


class SendSnapshot(Versioned, frozen=True, tag="SendSurvey"):
    """Cell to host."""


class HostSnapshot(Versioned, frozen=True, kw_only=True, tag="Survey"):
    """Host to cell: the whole truth about the host."""

    host_id: Id
    description: HostDescription
    reports: tuple[Report, ...]
    # As the host works it out. A cell of a later release knows more fields, and would get another.
    description_digest: int | None = None


class QueueProbe(Versioned, frozen=True, tag="Echo"):
    """Cell to itself, through the queue that heartbeats take: its arrival shows that the cell can hear."""

    sent_at: float
    # The own topic of the replica that sent it. Another replica that receives it passes it there, as `returned`.
    sender: str = ""
    returned: bool = False


class CellHeartbeat(Versioned, frozen=True, tag="Pulse"):
    """Cell to conductor: the cell's bus and database work."""


class HostState(Versioned, frozen=True, kw_only=True, tag="HostState"):
    """Cell to conductor. The state with the highest revision is the truth."""

    host_id: Id
    revision: int
    up: bool
    # None while the cell has not heard from the host since it lost its database.
    description: HostDescription | None


class HostDigest(Value, frozen=True, kw_only=True):
    revision: int
    up: bool
    guests: int


class Compare(Versioned, frozen=True, tag="Compare"):
    """Conductor to cell: what the API database holds. The cell answers differences with HostState and Census."""

    hosts: dict[Id, HostDigest]


class HostClaims(Versioned, frozen=True, kw_only=True, tag="Census"):
    """Cell to conductor: the last report of each claim on a host."""

    host_id: Id
    reports: tuple[Report, ...]


class Inquire(Versioned, frozen=True, tag="Inquire"):
    """Conductor to host, about claims that the API database lacks. A report of one may only be late; Held cannot be."""

    claim_ids: tuple[Id, ...]


class Held(Versioned, frozen=True, kw_only=True, tag="Held"):
    """Host to conductor, by way of the cell: those of the claims inquired about that it still has."""

    host_id: Id
    reports: tuple[Report, ...]


class Disown(Versioned, frozen=True, tag="Disown"):
    """Conductor to host: these claims have passed to another host with their nodes. Each is named with its epoch."""

    claims: dict[Id, Amount]


class WhoListens(Versioned, frozen=True, tag="WhoListens"):
    """From a cell or host to the conductor's topic, which only the top bus has. Answered by Rejected."""

    reply_to: str
    id: str = ""


class Rejected(Versioned, frozen=True, tag="Rejected"):
    """Conductor to a cell or host that must not run as it is configured."""

    reason: str
    # The ID of the WhoListens, or the boot ID of the description, that is refused. A later start has others.
    about: str = ""


Message = (
    Wake | Place | Proposals | Read | Reading | Failure | Ping
    | Order | Report | Heartbeat | SendSnapshot | HostSnapshot | QueueProbe
    | CellHeartbeat | HostState | Compare | HostClaims
    | Inquire | Held | Disown | WhoListens | Rejected | SendHeartbeat
    | DryRun | Explain | Explanation | NextHost | Audit | AuditNeighbours | Audited
    | ListGuests | Guests | Settle | Settled
    | AskUptime | Uptime | Precache | CacheImage | Cached
)  # fmt: skip

_decode_batch = msgspec.json.Decoder(list[msgspec.Raw]).decode
_decode_message = msgspec.json.Decoder(Message).decode


def encode(messages: Sequence[Message]) -> str:
    return msgspec.json.encode([stamped(message) for message in messages]).decode()


def decode(batch: str) -> list[Message]:
    """The messages of a batch that this release can read. One bad item never fails the others."""
    try:
        items = _decode_batch(batch)
    except (msgspec.DecodeError, TypeError, RecursionError) as error:
        LOG.warning("Dropped a batch that is not a list of messages: %s", error)
        return []
    messages = []
    for item in items:
        try:
            message = _decode_message(item)
            check_version(message)
        except (msgspec.DecodeError, RecursionError) as error:
            LOG.warning("Dropped a message that this release cannot read: %s", error)
        else:
            messages.append(message)
    return messages


def mark(claim_id: str, serial: int) -> int:
    """One report's share of a digest."""
    return zlib.crc32(f"{claim_id}:{serial}".encode())


def guests_digest(reports: Iterable[Report]) -> int:
    return sum(mark(report.claim_id, report.serial) for report in reports)


def description_digest(description: HostDescription) -> int:
    return zlib.crc32(msgspec.json.encode(description, order="sorted"))
