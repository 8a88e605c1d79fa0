"""Which messages travel in each direction, and their encoding.

A listener decodes only what its senders may send, so a daemon never parses a message that it must not act on.
A new message must be added to its direction here, or its listener drops it.
"""

import functools
import logging
from collections.abc import Callable, Sequence
from types import UnionType

import msgspec

from wharfinger.common.protocol.host_calls import (
    CacheImage,
    CacheStatus,
    CheckLife,
    DescribeGuest,
    GetUptime,
    GuestDescribed,
    Life,
    Precache,
    Uptime,
)
from wharfinger.common.protocol.messages import (
    Call,
    CellHeartbeat,
    CompareHosts,
    DryRun,
    Explain,
    Failure,
    ForgetClaims,
    GuestInfo,
    Heartbeat,
    HeldClaims,
    HostClaims,
    HostKeys,
    HostSnapshot,
    HostState,
    Order,
    Ping,
    Place,
    Proposals,
    QueryClaims,
    QueueProbe,
    ReadGuest,
    Rejected,
    Reply,
    Report,
    SendHeartbeat,
    SendKeys,
    SendSnapshot,
    ServiceHeartbeat,
    Signed,
    TopBusProbe,
    Wake,
)
from wharfinger.common.protocol.operator_calls import (
    Audit,
    AuditNeighbours,
    AuditPage,
    Explanation,
    GuestResolved,
    Guests,
    ListGuests,
    NextHost,
    RecoveryReport,
    ResolveGuest,
    ShowRecovery,
)
from wharfinger.common.protocol.versioning import check_version, with_oldest_version

LOG = logging.getLogger(__name__)

# The top bus. TopBusProbe comes from a cell that is on this bus by mistake.
ToConductor = Wake | ServiceHeartbeat | TopBusProbe
CallToConductor = (
    Ping | ReadGuest | Audit | AuditNeighbours | ResolveGuest | NextHost | GetUptime | Precache | ShowRecovery
)
ReplyFromConductor = (
    Ping | Failure | GuestInfo | AuditPage | GuestResolved | Explain | Uptime | CacheStatus | RecoveryReport
)
CallToScheduler = Ping | Place | DryRun | Explain
ReplyFromScheduler = Ping | Failure | Proposals | Explanation

# A cell's bus. What a host sends is inside a Signed, and has the host's ID as its `host_id`.
HostToCell = Report | Heartbeat | HostSnapshot | HeldClaims | Reply
ConductorToCell = CompareHosts | HostKeys | Rejected
CellToConductor = Report | HeldClaims | HostState | HostClaims | CellHeartbeat | SendKeys
ConductorToHost = Order | Call | QueryClaims | ForgetClaims | Rejected
CellToHost = SendHeartbeat | SendSnapshot
CallToHost = Ping | ReadGuest | ListGuests | GetUptime | CacheImage | DescribeGuest | CheckLife
ReplyFromHost = Ping | Failure | GuestInfo | Guests | Uptime | CacheStatus | GuestDescribed | Life

# The one queue to which hosts can write, and each host's own.
FromHosts = Signed | QueueProbe
ToHost = ConductorToHost | CellToHost

# For code that only carries messages. Nothing is decoded as this type.
Message = (
    ToConductor | CallToConductor | ReplyFromConductor | CallToScheduler | ReplyFromScheduler
    | FromHosts | HostToCell | ConductorToCell | CellToConductor | ToHost | CallToHost | ReplyFromHost
)  # fmt: skip

Direction = UnionType | type[Message]

_decode_batch = msgspec.json.Decoder(list[msgspec.Raw]).decode


def encode(messages: Sequence[Message]) -> str:
    return msgspec.json.encode([with_oldest_version(message) for message in messages]).decode()


def decode(batch: str | msgspec.Raw, direction: Direction | None, topic: str) -> list[Message]:
    """Return the messages of a batch that belong to `direction`, and that this release can read.

    Every other item is dropped with a warning that names the topic. One bad item never fails the others. A direction
    of None accepts nothing.
    """
    try:
        items = _decode_batch(batch)
    except (msgspec.DecodeError, TypeError, RecursionError) as error:
        LOG.warning("Dropped a batch on %s that is not a list of messages: %s", topic, error)
        return []
    if direction is None:
        if items:
            LOG.warning("Dropped %d messages on %s, where none may be sent.", len(items), topic)
        return []
    messages, decode_item = [], _decoder(direction)
    for item in items:
        try:
            message = decode_item(item)
            check_version(message)
        except (msgspec.DecodeError, RecursionError) as error:
            LOG.warning("Dropped a message on %s that may not be sent there, or cannot be read: %s", topic, error)
        else:
            messages.append(message)
    return messages


@functools.cache
def _decoder(direction: Direction) -> Callable[[msgspec.Raw], Message]:
    return msgspec.json.Decoder(direction).decode
