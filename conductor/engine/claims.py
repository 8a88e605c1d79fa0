"""Manages a server's claims, and the orders and reports about them.

A claim is taken before any order is issued, and is removed only on proof that no guest uses it. There are three proofs:
no order was ever issued, the host has reported that the guest is gone, or the operator has removed the host. A timeout
is never a proof.
"""

from wharfinger.apidb.schema.records import Attachment, Claim, Inconsistency, InconsistencyKind, Phase
from wharfinger.common import actions
from wharfinger.common.protocol.messages import Order, Outcome, Report
from wharfinger.conductor.engine.events import NodeTakenOver, OutgoingOrder, ReportMissing, ReportReceived
from wharfinger.conductor.engine.server_state import ServerState

# The first interval is short, because a replica that hangs holds on to one batch of reports.
RESEND_SECONDS = (2, 5, 10, 15)
# Only a fallback: any change that unblocks an order makes its server due immediately.
HELD_BACK_SECONDS = 60


def order(state: ServerState, claim: Claim, action: actions.Action) -> None:
    """Record a new order for the claim's host. It supersedes the previous one, and `send_orders` sends it."""
    claim.epoch += 1
    claim.action = actions.pack(action)
    claim.send_at = 0.0
    if actions.starts_guest(claim.action):
        claim.starting_epoch, claim.fenced = claim.epoch, False
    if operation := state.operation:
        claim.request_id = operation.request_id
    if not claim.releasing:
        claim.sends = 0


def release(state: ServerState, *claims: Claim) -> None:
    """Start to release the claims.

    One that never had an order is removed now, the others once their guests are gone.
    """
    leaving = [claim for claim in claims if not claim.releasing]
    for claim in leaving:
        claim.releasing, claim.sends = True, 0
        claim.fenced |= state.site(claim).forced_down
    for claim in leaving:
        if claim.epoch == 0:
            state.claims.remove(claim)
        else:
            _order_destroy(state, claim)


def release_unused(state: ServerState) -> None:
    """Release each claim that neither the server nor its operation uses, so that operations need no clean-up code."""
    operation_id = state.operation.id if state.operation else None
    others = (claim for claim in state.claims if claim is not state.home)
    release(state, *(claim for claim in others if operation_id not in (claim.operation_id, claim.holder_id)))


def apply_forced_down(state: ServerState) -> None:
    """For claims being released, apply the operator's statement that the host is forced down or removed."""
    for claim in [claim for claim in state.claims if claim.releasing]:
        site = state.site(claim)
        claim.fenced |= site.forced_down
        if site.removed:
            state.claims.remove(claim)


def apply_report(state: ServerState, event: ReportReceived) -> None:
    """Apply a host's report to its claim, unless the report is out of date or from the wrong sender."""
    report, claim = event.report, state.claim(event.report.claim_id)
    if claim is None or report.rank <= (claim.reported_epoch, claim.serial):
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
    idle = state.awaits_confirm or (claim is state.home and state.operation is None)
    if claim and idle and claim.action is None and not claim.releasing:
        order(state, claim, actions.CheckPower())


def apply_node_takeover(state: ServerState, event: NodeTakenOver) -> None:
    if claim := state.claim(event.claim_id):
        site = state.site(claim)
        claim.host_id, claim.fenced = site.host_id, False
        if state.server.node == site.node:
            state.set_shown_host(claim)
        # The new host starts to manage the guest when it gets its first order for it.
        if claim.action is not None:
            order(state, claim, actions.unpack(claim.action))
        elif claim.epoch and not claim.releasing:
            order(state, claim, actions.CheckPower())


def other_running_guests(state: ServerState, claim: Claim) -> list[Claim]:
    """Return the claims whose guests must be proven stopped or fenced before this claim's order may be sent."""
    return [other for other in state.claims if other is not claim and other.may_run] if _starts_guest(claim) else []


def is_blocked_by_fence(state: ServerState, claim: Claim) -> bool:
    """Forcing a host down states that nothing runs there, so no guest may be started there."""
    site = state.site(claim)
    return site.forced_down and (_starts_guest(claim) or not site.takes_orders)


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
    action = claim.action or {}
    if actions.is_kind(action, actions.PowerOn):
        return not claim.power.live
    return _starts_guest(claim) or actions.is_kind(action, actions.Rebuild, actions.Receive, actions.Listen)


def awaited_device(state: ServerState, claim: Claim) -> Attachment | None:
    """Return a device that must be ready before the claim's order is sent.

    An order that connects volumes waits until Cinder has confirmed each of them. The order also describes the ports, so
    they must be bound to the host first.
    """
    kept = [item for item in state.attachments if item.is_device and item.phase is Phase.KEPT]
    if not (any(item.is_volume for item in kept) and connects_volumes(claim)):
        return None
    host = state.site(claim).host
    for item in kept:
        if item.is_volume and not (item.reached and item.volume and host in item.volume.exports):
            return item
        if item.vif and item.hosts[:1] == (host,) and item.vif.host not in ("", host):
            return item
    return None


def send_orders(state: ServerState) -> None:
    """Resend each order until its report is committed, and issue a new order for each destroy that failed."""
    for claim in state.claims:
        if claim.action is None and not claim.releasing:
            continue
        site = state.site(claim)
        if is_held_back(state, claim):
            claim.send_at = 0.0
            state.schedule_check(state.now + HELD_BACK_SECONDS)
            continue
        if awaited_device(state, claim):
            state.schedule_check(state.now + HELD_BACK_SECONDS)
            continue
        if claim.send_at <= state.now or claim.sent_to_boot != site.boot_id:
            if claim.action is None:
                _order_destroy(state, claim)
            claim.sent_to_boot = site.boot_id
            state.txn.outbox.orders.append(OutgoingOrder(site.cell, claim.host_id, _order_message(claim)))
            claim.send_at = state.now + RESEND_SECONDS[min(claim.sends, len(RESEND_SECONDS) - 1)]
            claim.sends += 1
        state.schedule_check(claim.send_at)


def _starts_guest(claim: Claim) -> bool:
    return claim.action is not None and actions.starts_guest(claim.action)


def _is_ahead(report: Report, claim: Claim) -> bool:
    return report.epoch > claim.epoch or (report.outcome is Outcome.GONE and not claim.releasing)


def _is_resolved(state: ServerState, claim: Claim) -> bool:
    return (
        Inconsistency(claim.host_id, claim.server_id, InconsistencyKind.FUTURE_EPOCH, settled=True)
        in state.inconsistencies
    )


def _record_report(state: ServerState, claim: Claim, report: Report) -> None:
    claim.reported_epoch, claim.serial = report.rank
    claim.power, claim.lost_power = report.power, report.lost_power
    claim.hardware = report.hardware or claim.hardware
    if report.epoch >= claim.starting_epoch:
        claim.starting_epoch = 0
    if report.epoch > claim.epoch:
        # The operator has accepted the host's state. A pending order is issued again, with a new epoch.
        claim.epoch = report.epoch
        if claim.action:
            order(state, claim, actions.unpack(claim.action))
    elif report.epoch == claim.epoch and claim.action is not None:
        sets_devices = actions.is_kind(claim.action, actions.SetDevices, actions.PowerOff, actions.Send)
        if report.outcome is Outcome.DONE and sets_devices:
            _record_unplugged(state, claim, actions.unpack(claim.action))
        claim.action, claim.outcome, claim.error, claim.offer = None, report.outcome, report.error, report.offer
        if report.outcome is not Outcome.DONE:
            state.log(f"{state.site(claim).host} answered {report.outcome}: {report.error}")


def _record_unplugged(state: ServerState, claim: Claim, done: actions.Action) -> None:
    """Remove from the claim the devices that were detached, and the volumes of a guest that a move has stopped."""
    if (devices := actions.devices_set_by(done)) is None:
        return
    named = {vif.port_id for vif in devices.vifs} | {volume.id for volume in devices.volumes}
    unnamed = [item for item in state.attachments if item.resource_id not in named]
    stopped = not isinstance(done, actions.SetDevices)
    gone = {item.id for item in unnamed if item.phase is Phase.LEAVING or (stopped and item.is_volume)}
    claim.devices = tuple(held for held in claim.devices if held not in gone)


def _order_destroy(state: ServerState, claim: Claim) -> None:
    in_use = any(other.disks_id == claim.disks_id and not other.releasing for other in state.claims)
    order(state, claim, actions.Destroy(shared_disks=not in_use))


def _order_message(claim: Claim) -> Order:
    return Order(
        claim_id=claim.id,
        server_id=claim.server_id,
        node_id=claim.node_id,
        disks_id=claim.disks_id,
        boot_id=claim.sent_to_boot,
        epoch=claim.epoch,
        action=claim.action or {},
        serial=claim.serial,
        request_id=claim.request_id,
    )
