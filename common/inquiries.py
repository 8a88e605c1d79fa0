"""The calls behind the operator's commands: what hosts have, what the audit finds, and why a host is ruled out."""

import enum

from wharfinger.common.model import Amount, Flavor, GuestSpec, Id, Name, Power, Value
from wharfinger.common.wire import Versioned


class Origin(Value, frozen=True, kw_only=True):
    """What a host remembers of the orders that made a guest, for an API database that has forgotten them."""

    node_id: Id
    disks_id: Id
    # Without its password and user data.
    spec: GuestSpec | None = None


class Sighting(Value, frozen=True, kw_only=True):
    """A guest that a hypervisor lists."""

    server_id: str
    # None if no order can reach it. A cell says None of every guest that the host's journal lacks.
    claim_id: Id | None = None
    node_id: Id | None = None
    power: Power = Power.ABSENT
    # The highest that the host has seen for the claim.
    epoch: Amount = 0
    origin: Origin | None = None


class ListGuests(Versioned, frozen=True, kw_only=True):
    """Answered by Guests: by a cell from what these hosts last told it, and by a host from its hypervisor, afresh."""

    host_ids: tuple[Id, ...] = ()
    # A host lists only this server's guests, with their origins.
    server_id: str | None = None


class Guests(Versioned, frozen=True):
    by_host: dict[Id, tuple[Sighting, ...]]


class Trouble(enum.StrEnum):
    """In the order that they are shown."""

    SILENT_HOST = "host not heard from"
    UNKNOWN_GUEST = "unknown guest"
    UNCOVERED_GUEST = "uncovered guest"
    AHEAD = "order from the future"
    MISSING_GUEST = "missing guest"
    LEAK = "leak"
    UNALLOCATED = "missing allocation"
    UNCLAIMED = "missing claim"
    MISCOUNT = "miscounted usage"
    AWAITING_RELEASE = "awaiting release"
    STUCK_ATTACHMENT = "stuck attachment"
    # Work that is going well, and so leaves the books balanced.
    RELEASING = "being released"


class Finding(Value, frozen=True, kw_only=True):
    trouble: Trouble
    host: str | None = None
    server_id: str | None = None
    claim_id: str | None = None
    detail: str


class Audit(Versioned, frozen=True):
    """API to conductor, answered by Audited: the next page of hosts, by their numbers."""

    after: int = 0


class Audited(Versioned, frozen=True, kw_only=True):
    findings: tuple[Finding, ...]
    # How many hosts, claims, allocations and guests were compared.
    counts: dict[str, int]
    # For the next Audit. None on the last page.
    after: int | None


class Settle(Versioned, frozen=True, kw_only=True):
    """API to conductor, answered by Settled once it is committed: the operator's word on a guest that has no claim."""

    server_id: Name
    keep: bool
    host: str | None = None
    claim_id: str | None = None
    # What is given here overrides what the host remembers.
    flavor: Flavor | None = None
    owner_id: str | None = None
    # Remove the server's present guest, wherever that is.
    replace: bool = False
    request_id: str
    user_id: str
    project_id: str


class Settled(Versioned, frozen=True, kw_only=True):
    # As in HTTP.
    status: int
    message: str
    host: str | None = None


class Miss(Value, frozen=True, kw_only=True):
    node_id: str
    lacks: tuple[str, ...]


class Explanation(Versioned, frozen=True, kw_only=True):
    """The scheduler's answer to Explain. All but the last two fields are about the first server."""

    nodes: int
    # Each node counts under the first rule or filter that ruled it out.
    ruled_out: dict[str, int]
    misses: tuple[Miss, ...]
    # The nodes that would do, best first, with how many such servers each has room for.
    ranking: dict[str, int]
    # Where each server would go, as far as any host is left, and why the next would find none.
    placed: tuple[str, ...]
    refusal: str
