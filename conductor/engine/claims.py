"""The life of a claim: taken before any order, and given up only on proof that no guest stands on it.

There are three proofs: no order was ever issued, its host has reported the guest gone, or the operator has removed the
host. No timeout is one.
"""

from wharfinger.apidb.hosts import inconsistencies
from wharfinger.apidb.schema.records import Attachment, Claim, Phase
from wharfinger.common import actions
from wharfinger.common.protocol.messages import Order, Outcome, Report
from wharfinger.conductor.engine.events import Dispatch, HandedOver, Missed, Reported
from wharfinger.conductor.engine.server_state import ServerState

# The first is soon, since a replica that hangs keeps one batch of answers.
RESEND_SECONDS = (2, 5, 10, 15)
# Only a safety net: whatever lets an order go makes its server due at once.
HELD_BACK_SECONDS = 60


def order(state: ServerState, claim: Claim, action: actions.Action) -> None:
    """Supersede whatever the host was last told about this claim."""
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
    leaving = [claim for claim in claims if not claim.releasing]
    for claim in leaving:
        claim.releasing, claim.sends = True, 0
        claim.fenced |= state.site(claim).forced_down
    for claim in leaving:
        if claim.epoch == 0:
            state.claims.remove(claim)
        else:
            _order_destroy(state, claim)


def release_unwanted(state: ServerState) -> None:
    """A claim is kept by the server living on it or by its operation. So no operation needs clean-up code."""
    keeper = state.operation.id if state.operation else None
    others = (claim for claim in state.claims if claim is not state.home)
    release(state, *(claim for claim in others if keeper not in (claim.operation_id, claim.holder_id)))


def take_operators_word(state: ServerState) -> None:
    for claim in [claim for claim in state.claims if claim.releasing]:
        site = state.site(claim)
        claim.fenced |= site.forced_down
        if site.removed:
            state.claims.remove(claim)


def take_report(state: ServerState, event: Reported) -> None:
    report, claim = event.report, state.claim(event.report.claim_id)
    if claim is None or report.rank <= (claim.reported_epoch, claim.serial):
        return
    if event.cell != state.site(claim).cell:
        state.note(f"ignored a report from cell {event.cell}, to which claim {claim.id} was never sent.")
    elif report.host_id != claim.host_id:
        state.note(f"ignored a report from host {report.host_id}, which does not have claim {claim.id}.")
    elif report.wiping and not state.site(claim).unavailable:
        # Released now, the node would be a candidate. The order is sent again, and so is the answer.
        return
    elif _is_ahead(report, claim) and not _is_settled(state, claim):
        state.txn.contradictions.add((claim.host_id, claim.server_id))
        state.doubts.append(
            inconsistencies.Inconsistency(claim.host_id, claim.server_id, inconsistencies.Kind.AHEAD, settled=False)
        )
    elif report.outcome is Outcome.GONE:
        state.claims.remove(claim)
    else:
        _believe(state, claim, report)


def take_absence(state: ServerState, missed: Missed) -> None:
    """The cell lacks the last report. It may only be behind, or the host may have lost some or all of its journal.

    A missing record proves nothing, so ask. The answer outranks all that was said before.
    """
    claim = state.claim(missed.claim_id)
    at_rest = state.awaits_verdict or (claim is state.home and state.operation is None)
    if claim and at_rest and claim.action is None and not claim.releasing:
        order(state, claim, actions.Look())


def take_handover(state: ServerState, event: HandedOver) -> None:
    if claim := state.claim(event.claim_id):
        site = state.site(claim)
        claim.host_id, claim.fenced = site.host_id, False
        if state.server.node == site.node:
            state.show_on(claim)
        # From its first order, the new host knows the guest as its own.
        if claim.action is not None:
            order(state, claim, actions.unpack(claim.action))
        elif claim.epoch and not claim.releasing:
            order(state, claim, actions.Look())


def rivals(state: ServerState, claim: Claim) -> list[Claim]:
    """The guests that must be proven stopped or fenced before this claim's order may leave."""
    return [other for other in state.claims if other is not claim and other.may_run] if _starts(claim) else []


def is_fenced_off(state: ServerState, claim: Claim) -> bool:
    """Forcing a host down says that nothing runs there, so nothing is started there."""
    site = state.site(claim)
    return site.forced_down and (_starts(claim) or not site.takes_orders)


def is_held_back(state: ServerState, claim: Claim) -> bool:
    reachable = state.site(claim).takes_orders
    return not reachable or is_fenced_off(state, claim) or state.in_doubt or bool(rivals(state, claim))


def connects_volumes(claim: Claim) -> bool:
    """Whether its order does, if the guest has any."""
    action = claim.action or {}
    if actions.is_kind(action, actions.PowerOn):
        return not claim.power.live
    return _starts(claim) or actions.is_kind(action, actions.Rebuild, actions.Receive, actions.Listen)


def awaited_device(state: ServerState, claim: Claim) -> Attachment | None:
    """A volume that its order waits to have confirmed. The order names the ports too, so they must have arrived."""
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
    """Send each order again until its answer is committed, and order each failed destroy anew."""
    for claim in state.claims:
        if claim.action is None and not claim.releasing:
            continue
        site = state.site(claim)
        if is_held_back(state, claim):
            claim.send_at = 0.0
            state.look_again_at(state.now + HELD_BACK_SECONDS)
            continue
        if awaited_device(state, claim):
            state.look_again_at(state.now + HELD_BACK_SECONDS)
            continue
        if claim.send_at <= state.now or claim.sent_to_boot != site.boot_id:
            if claim.action is None:
                _order_destroy(state, claim)
            claim.sent_to_boot = site.boot_id
            state.txn.outbox.orders.append(Dispatch(site.cell, claim.host_id, _message(claim)))
            claim.send_at = state.now + RESEND_SECONDS[min(claim.sends, len(RESEND_SECONDS) - 1)]
            claim.sends += 1
        state.look_again_at(claim.send_at)


def _starts(claim: Claim) -> bool:
    return claim.action is not None and actions.starts_guest(claim.action)


def _is_ahead(report: Report, claim: Claim) -> bool:
    return report.epoch > claim.epoch or (report.outcome is Outcome.GONE and not claim.releasing)


def _is_settled(state: ServerState, claim: Claim) -> bool:
    return (
        inconsistencies.Inconsistency(claim.host_id, claim.server_id, inconsistencies.Kind.AHEAD, settled=True)
        in state.doubts
    )


def _believe(state: ServerState, claim: Claim, report: Report) -> None:
    claim.reported_epoch, claim.serial = report.rank
    claim.power, claim.lost_power = report.power, report.lost_power
    if report.epoch >= claim.starting_epoch:
        claim.starting_epoch = 0
    if report.epoch > claim.epoch:
        # The operator has sided with the host. An order that still stands is given again, under a new number.
        claim.epoch = report.epoch
        if claim.action:
            order(state, claim, actions.unpack(claim.action))
    elif report.epoch == claim.epoch and claim.action is not None:
        sets_devices = actions.is_kind(claim.action, actions.SetDevices, actions.PowerOff, actions.Send)
        if report.outcome is Outcome.DONE and sets_devices:
            _note_unplugged(state, claim, actions.unpack(claim.action))
        claim.action, claim.outcome, claim.error, claim.offer = None, report.outcome, report.error, report.offer
        if report.outcome is not Outcome.DONE:
            state.note(f"{state.site(claim).host} answered {report.outcome}: {report.error}")


def _note_unplugged(state: ServerState, claim: Claim, done: actions.Action) -> None:
    """What is leaving, and the volumes of a guest that a move has stopped."""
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


def _message(claim: Claim) -> Order:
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
