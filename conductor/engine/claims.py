"""Manages a server's claims, and the orders and reports about them.

A claim is taken before any order is issued, and is removed only on proof that no guest uses it. There are three proofs:
no order was ever issued, the host has reported that the guest is gone, or the operator has removed the host. A timeout
is never a proof.
"""

from msgspec.structs import replace

from wharfinger.apidb.records.attachment import Attachment, DeviceAttachment, Phase, PortAttachment, VolumeAttachment
from wharfinger.apidb.records.claim import (
    Claim,
    Fence,
    FenceEvidence,
    Inconsistency,
    InconsistencyKind,
    LastOrder,
    Release,
)
from wharfinger.common import actions
from wharfinger.common.protocol.messages import Order, Outcome, Report
from wharfinger.conductor.engine import order_secrets
from wharfinger.conductor.engine.events import NodeTakenOver, OutgoingOrder, ReportMissing, ReportReceived
from wharfinger.conductor.engine.server_state import ServerState

# The first interval is short, because a replica that hangs holds on to one batch of reports.
RESEND_SECONDS = (2, 5, 10, 15)
# Only a fallback: any change that unblocks an order makes its server due immediately.
HELD_BACK_SECONDS = 60


def order(state: ServerState, claim: Claim, action: actions.Action) -> None:
    """Record a new order for the claim's host. It supersedes the previous one, and `send_orders` sends it.

    An order that starts the guest lifts the claim's fence, and the guest counts as running until the host reports on
    it. A release keeps its count of sends, so that a destroy that keeps failing is retried less often.
    """
    last, packed, operation = claim.order, actions.pack(action), state.operation
    starts = actions.starts_guest(action)
    claim.order = LastOrder(
        epoch=last.epoch + 1,
        action=packed,
        request_id=operation.request_id if operation else last.request_id,
        sends=last.sends if claim.releasing else 0,
        sent_to_boot=last.sent_to_boot,
        starting_epoch=last.epoch + 1 if starts else last.starting_epoch,
    )
    if starts:
        claim.fence = None


def fence(state: ServerState, claim: Claim, evidence: FenceEvidence) -> None:
    """Record that the claim's guest is not running, whatever its host last reported. Nothing else creates a fence.

    The caller must have the evidence, because another guest of the server may start from now on. An existing fence is
    kept. A fence releases nothing, and ends when the guest is ordered to start or another host takes over the node.
    """
    if claim.fence is None:
        site = state.site(claim)
        if site.forced_down and site.fence_id and evidence in (FenceEvidence.FORCED_DOWN, FenceEvidence.EVACUATED):
            # The device's reading is better evidence than an operator's statement.
            evidence = FenceEvidence.POWERED_OFF
        claim.fence = Fence(host_id=claim.host_id, boot_id=site.boot_id, evidence=evidence, at=state.now)


def fence_if_forced_down(state: ServerState, claim: Claim) -> None:
    if state.site(claim).forced_down:
        fence(state, claim, FenceEvidence.FORCED_DOWN)


def release(state: ServerState, *claims: Claim) -> None:
    """Start to release the claims, except those that are being released already.

    A claim that never had an order is removed now. Each of the others gets a destroy order, and keeps its allocation
    until there is proof that its guest is gone. Shared disks are destroyed only if no remaining claim uses them, so
    release the claims that share them in one call. This cannot fail, and no operation has to wait for it.
    """
    leaving = [claim for claim in claims if not claim.releasing]
    for claim in leaving:
        claim.release, claim.order = Release(since=state.now), replace(claim.order, sends=0)
        fence_if_forced_down(state, claim)
    for claim in leaving:
        if claim.order.epoch == 0:
            state.claims.remove(claim)
        else:
            _order_destroy(state, claim)


def release_unused(state: ServerState) -> None:
    """Release each claim that neither the server nor its operation uses, so that operations need no clean-up code."""
    operation_id = state.operation.id if state.operation else None
    others = (claim for claim in state.claims if claim is not state.current_claim)
    release(state, *(claim for claim in others if operation_id not in (claim.operation_id, claim.holder_id)))


def apply_forced_down(state: ServerState) -> None:
    """For claims being released, apply the operator's statement that the host is forced down or removed."""
    for claim in [claim for claim in state.claims if claim.releasing]:
        fence_if_forced_down(state, claim)
        if state.site(claim).removed:
            state.claims.remove(claim)


def apply_report(state: ServerState, event: ReportReceived) -> None:
    """Apply a host's report to its claim, or remove the claim if the report proves that its guest is gone.

    A report is ignored if its claim is unknown, if it is not newer than the last, or if it comes from the wrong cell or
    host. A report on the pending order ends that order. A report that is ahead of the database is not applied: it
    quarantines the host and the server until an operator decides. This runs no step: `advance` does that afterwards.
    """
    report, claim = event.report, state.claim(event.report.claim_id)
    if claim is None or report.rank <= claim.report.rank:
        return
    if event.cell != state.site(claim).cell:
        state.log(f"ignored a report from cell {event.cell}, to which claim {claim.id} was never sent.")
    elif report.host_id != claim.host_id:
        state.log(f"ignored a report from host {report.host_id}, which does not have claim {claim.id}.")
    elif report.wiping and not state.site(claim).unavailable:
        # If the claim were released now, the scheduler could choose the node while it is being wiped. The order is
        # resent later, and the host then reports again.
        return
    elif _is_ahead(report, claim) and not _is_resolved(state, claim):
        state.txn.reports_ahead.add((claim.host_id, claim.server_id))
        state.inconsistencies.append(
            Inconsistency(claim.host_id, claim.server_id, InconsistencyKind.FUTURE_EPOCH, settled=False)
        )
    elif report.outcome is Outcome.GONE:
        state.claims.remove(claim)
    else:
        _record_report(state, claim, report)


def handle_missing_report(state: ServerState, missed: ReportMissing) -> None:
    """Ask the host for the guest's state, because the cell does not have the last report.

    The cell may only be behind, or the host may have lost some or all of its journal. A missing record proves nothing.
    The host's new report supersedes all earlier ones.
    """
    claim = state.claim(missed.claim_id)
    idle = state.awaits_confirm or (claim is state.current_claim and state.operation is None)
    if claim and idle and claim.order.action is None and not claim.releasing:
        order(state, claim, actions.CheckPower())


def apply_node_takeover(state: ServerState, event: NodeTakenOver) -> None:
    if claim := state.claim(event.claim_id):
        site = state.site(claim)
        claim.fence, claim.host_id = None, site.host_id
        if state.server.node == site.node:
            state.set_shown_host(claim)
        # The new host starts to manage the guest when it gets its first order for it.
        if claim.order.action is not None:
            order(state, claim, actions.unpack(claim.order.action))
        elif claim.order.epoch and not claim.releasing:
            order(state, claim, actions.CheckPower())


def other_running_guests(state: ServerState, claim: Claim) -> list[Claim]:
    """Return the claims whose guests must be proven stopped or fenced before this claim's order may be sent."""
    return [other for other in state.claims if other is not claim and other.may_run] if claim.order.starts_guest else []


def is_blocked_by_fence(state: ServerState, claim: Claim) -> bool:
    """Forcing a host down states that nothing runs there, so no guest may be started there."""
    site = state.site(claim)
    return site.forced_down and (claim.order.starts_guest or not site.takes_orders)


def is_held_back(state: ServerState, claim: Claim) -> bool:
    """Whether the claim's order must not be sent yet."""
    reachable = state.site(claim).takes_orders
    return (
        not reachable
        or is_blocked_by_fence(state, claim)
        or state.quarantined
        or bool(other_running_guests(state, claim))
    )


def connects_volumes(claim: Claim) -> bool:
    """Whether the claim's pending order makes the host connect the guest's volumes, if there are any."""
    action = claim.order.pending
    if isinstance(action, actions.PowerOn):
        return not claim.report.power.live
    return claim.order.starts_guest or isinstance(action, actions.Rebuild | actions.Receive | actions.Listen)


def awaited_device(state: ServerState, claim: Claim) -> Attachment | None:
    """Return a device that must be ready before the claim's order is sent.

    An order that connects volumes waits until Cinder has confirmed each of them. The order also describes the ports, so
    they must be bound to the host first. Any other order waits only while a volume that it names has no export.
    """
    attached = [item for item in state.devices if item.phase is Phase.ATTACHED]
    if any(isinstance(item, VolumeAttachment) for item in attached) and connects_volumes(claim):
        for item in attached:
            if not _is_ready(item, state.site(claim).host):
                return item
    return order_secrets.missing_export(state, claim)


def send_orders(state: ServerState) -> None:
    """Put each pending order that is due into the outbox, and schedule its next repeat.

    Call it after everything else that issues orders. An order is repeated until its report is committed, and at once if
    its host has restarted. A destroy that failed is issued again.

    An order is held back while its host takes no orders, the server is quarantined, or its devices are not ready. One
    that starts a guest is also held back while its host is forced down or another guest of the server may run (law 8).
    That is no failure here: the operation's wait has the deadline.
    """
    for claim in state.claims:
        if claim.order.action is None and not claim.releasing:
            continue
        site = state.site(claim)
        if is_held_back(state, claim):
            claim.order = replace(claim.order, send_at=0.0)
            state.schedule_check(state.now + HELD_BACK_SECONDS)
            continue
        if awaited_device(state, claim):
            state.schedule_check(state.now + HELD_BACK_SECONDS)
            continue
        if claim.order.send_at <= state.now or claim.order.sent_to_boot != site.boot_id:
            if claim.order.action is None:
                _order_destroy(state, claim)
            sends = claim.order.sends
            send_at = state.now + RESEND_SECONDS[min(sends, len(RESEND_SECONDS) - 1)]
            claim.order = replace(claim.order, sends=sends + 1, send_at=send_at, sent_to_boot=site.boot_id)
            state.txn.outbox.orders.append(OutgoingOrder(site.cell, claim.host_id, _order_message(state, claim)))
        state.schedule_check(claim.order.send_at)


def _is_ready(item: DeviceAttachment, host: str) -> bool:
    if isinstance(item, VolumeAttachment):
        return item.is_reconciled and host in item.exports
    vif = item.vif if isinstance(item, PortAttachment) else None
    return not (vif and item.hosts[:1] == (host,) and vif.host not in ("", host))


def _is_ahead(report: Report, claim: Claim) -> bool:
    return report.epoch > claim.order.epoch or (report.outcome is Outcome.GONE and not claim.releasing)


def _is_resolved(state: ServerState, claim: Claim) -> bool:
    return (
        Inconsistency(claim.host_id, claim.server_id, InconsistencyKind.FUTURE_EPOCH, settled=True)
        in state.inconsistencies
    )


def _record_report(state: ServerState, claim: Claim, report: Report) -> None:
    last = claim.order
    known = replace(
        claim.report, epoch=report.epoch, serial=report.serial, power=report.power, lost_power=report.lost_power
    )
    if last.action is not None and report.epoch == last.epoch:
        known = replace(known, outcome=report.outcome, error=report.error, offer=report.offer)
        if report.outcome is not Outcome.DONE:
            state.log(f"{state.site(claim).host} answered {report.outcome}: {report.error}")
        elif isinstance(done := last.pending, actions.SetDevices | actions.PowerOff | actions.Send):
            _record_unplugged(state, claim, done)
    claim.order = replace(
        last,
        epoch=max(last.epoch, report.epoch),
        action=last.action if report.epoch < last.epoch else None,
        starting_epoch=last.starting_epoch if report.epoch < last.starting_epoch else 0,
    )
    claim.report, claim.hardware = known, report.hardware or claim.hardware
    if last.action and report.epoch > last.epoch:
        # The operator has accepted the host's state. The pending order is issued again, with a new epoch.
        order(state, claim, actions.unpack(last.action))


def _record_unplugged(state: ServerState, claim: Claim, done: actions.Action) -> None:
    """Remove from the claim the devices that were detached, and the volumes of a guest that a move has stopped."""
    if (devices := actions.devices_set_by(done)) is None:
        return
    named = {vif.port_id for vif in devices.vifs} | {volume.id for volume in devices.volumes}
    unnamed = [item for item in state.devices if item.resource_id not in named]
    stopped = not isinstance(done, actions.SetDevices)
    gone = {
        item.id for item in unnamed if item.phase is Phase.DETACHING or (stopped and isinstance(item, VolumeAttachment))
    }
    claim.devices = tuple(held for held in claim.devices if held not in gone)


def _order_destroy(state: ServerState, claim: Claim) -> None:
    in_use = any(other.disks_id == claim.disks_id and not other.releasing for other in state.claims)
    order(state, claim, actions.Destroy(shared_disks=not in_use))


def _order_message(state: ServerState, claim: Claim) -> Order:
    return Order(
        claim_id=claim.id,
        server_id=claim.server_id,
        node_id=claim.node_id,
        disks_id=claim.disks_id,
        boot_id=claim.order.sent_to_boot,
        epoch=claim.order.epoch,
        action=order_secrets.resolve(state, claim),
        serial=claim.report.serial,
        request_id=claim.order.request_id,
    )
