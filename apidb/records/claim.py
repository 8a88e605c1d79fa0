"""A claim, and the ways in which a host can disagree with the claims."""

import enum
from collections import Counter
from typing import Any, NamedTuple

import msgspec

from wharfinger.common import actions
from wharfinger.common.model import (
    HardwareRecord,
    Offer,
    Power,
    Value,
)
from wharfinger.common.protocol.messages import Outcome


class LastOrder(Value, frozen=True, kw_only=True):
    """The last order about a claim, and how far its delivery has got."""

    # 0 until the first order.
    epoch: int = 0
    # What the host must do. None once the answer is committed. It refers to passwords and volume connections, which are
    # filled in as it is sent.
    action: dict[str, Any] | None = None
    request_id: str = ""
    sends: int = 0
    send_at: float = 0.0
    # The host's boot ID, as it was named when the order was last sent.
    sent_to_boot: str = ""
    # The epoch of an order that may have started the guest, until a report of that epoch gives its state. Otherwise 0.
    starting_epoch: int = 0

    @property
    def pending(self) -> actions.Action | actions.UnknownAction | None:
        """`action`, as a typed value."""
        return None if self.action is None else actions.inspect(self.action)

    @property
    def starts_guest(self) -> bool:
        return (action := self.pending) is not None and actions.starts_guest(action)


class LastReport(Value, frozen=True, kw_only=True):
    """What the claim's host last said about the guest."""

    # 0 until the first report.
    epoch: int = msgspec.field(name="reported_epoch", default=0)
    serial: int = 0
    power: Power = Power.ABSENT
    lost_power: bool = False
    # The answer to the last order that was answered.
    outcome: Outcome | None = None
    error: str = ""
    offer: Offer = Offer()

    @property
    def rank(self) -> tuple[int, int]:
        return self.epoch, self.serial


class Release(Value, frozen=True, kw_only=True):
    """The claim is no longer wanted, and is kept only until there is proof that its guest is gone."""

    since: float = msgspec.field(name="releasing_since")


class FenceEvidence(enum.StrEnum):
    """Why a guest is known not to be running."""

    # The host's fence device read "off".
    POWERED_OFF = "powered-off"
    # An operator forced the host down, which states that it is off.
    FORCED_DOWN = "forced-down"
    # An operator evacuated the server, which states the same.
    EVACUATED = "evacuated"
    # The guest of a live migration has left this host.
    MIGRATED_AWAY = "migrated-away"
    # The guest of a live migration stayed on its source, so the copy on this host has never run.
    NEVER_ARRIVED = "never-arrived"
    # The fence was stored by release 0.1.0.
    NOT_RECORDED = "not-recorded"


class Fence(Value, frozen=True, kw_only=True):
    """The claim's guest is known not to be running, whatever its host last reported."""

    host_id: str = msgspec.field(name="fence_host_id")
    # The last boot ID that the host had reported. Empty if the evidence was not recorded.
    boot_id: str = msgspec.field(name="fence_boot_id")
    evidence: FenceEvidence = msgspec.field(name="fence_evidence")
    at: float = msgspec.field(name="fenced_at")


class Claim(msgspec.Struct, kw_only=True):
    """The capacity that one guest holds on one node.

    Its order, report, release and fence change independently, in conductor/engine/claims.py. Creating or changing a
    claim raises ValueError if they contradict each other. The table has the same rules as CHECK constraints.
    """

    id: str
    server_id: str
    # The operation that took the claim. When it ends, the claim is released unless it is the server's current claim.
    operation_id: str
    node_id: str
    host_id: str
    # The amounts by provider and resource class. Each provider is the node's own, or another in its tree.
    resources: dict[str, dict[str, int]]
    # The consumer of the allocation: the server's ID, or a migration's.
    holder_id: str
    # Claims with the same `disks_id` use the same disks.
    disks_id: str
    # Claims with the same `disks_id` use separate disk space if their `copy_id` differs.
    copy_id: str | None = None
    created_at: float
    # The attachments that the guest may have. None of them is released while it is listed here.
    devices: tuple[str, ...] = ()
    # The last record that the host has reported.
    hardware: HardwareRecord | None = None

    order: LastOrder = LastOrder()
    report: LastReport = LastReport()
    release: Release | None = None
    fence: Fence | None = None

    def __post_init__(self) -> None:
        if problem := self._contradiction():
            raise ValueError(f"Claim {self.id} cannot have {problem}.")

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        self.__post_init__()

    def _contradiction(self) -> str | None:
        order, report = self.order, self.report
        if not 0 <= report.epoch <= order.epoch:
            return "a report on an order that was never issued"
        if order.action is not None and report.epoch == order.epoch:
            return "a pending order without an epoch of its own"
        # The source of a live migration starts the destination's guest, before the destination's next order.
        if order.starting_epoch and not report.epoch < order.starting_epoch <= order.epoch + 1:
            return "a start that was already reported, or never ordered"
        if report.outcome is Outcome.GONE or (report.error if report.outcome is None else not report.epoch):
            return "an answer that no report of an existing guest gave"
        if self.fence and self.fence.host_id != self.host_id:
            return "a fence on another host"
        return None

    @property
    def totals(self) -> Counter[str]:
        """The amounts by resource class, whichever providers they are on."""
        return sum(map(Counter, self.resources.values()), Counter())

    @property
    def releasing(self) -> bool:
        return self.release is not None

    @property
    def is_done(self) -> bool:
        """Whether its last order has been carried out."""
        return self.order.action is None and self.report.outcome is Outcome.DONE

    @property
    def may_run(self) -> bool:
        power = self.report.power
        return not self.fence and (self.order.starting_epoch > 0 or power.live or power is Power.HELD)

    @property
    def runs_or_is_starting(self) -> bool:
        """Whether its guest is meant to run. An order to start it can outlast the step that issued the order."""
        return self.report.power.live or self.order.starts_guest


class InconsistencyKind(enum.StrEnum):
    UNKNOWN_GUEST = "a guest that no order made"
    UNCLAIMED = "a guest with no claim"
    FUTURE_EPOCH = "an order that was never given"


class Inconsistency(NamedTuple):
    """A disagreement between a host and the database about a server: see apidb/hosts/inconsistencies.py."""

    host_id: str
    server_id: str
    kind: str
    # An operator has resolved it.
    settled: bool
    # The server is quarantined too, and not only the host.
    holds_server: bool = True

    @property
    def stops_orders(self) -> bool:
        return self.holds_server and not self.settled
