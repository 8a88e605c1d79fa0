"""The books of what neighbour services hold for a server.

A goal is committed, and then one leased errand at a time works towards it. An errand that ends without an answer may
still take effect later, so the goal is checked once more after it is reached.
"""

import copy
from collections.abc import Callable

import msgspec

from wharfinger.apidb.schema.records import Attachment, Goal, Phase, Surplus, VolumeState
from wharfinger.apidb.servers.requests import next_position
from wharfinger.conductor.engine import timers
from wharfinger.conductor.engine.events import PortChanged, ReconcileResult, ReconcileTask
from wharfinger.conductor.engine.server_state import ServerState

LONGEST_RETRY_SECONDS = 10
LONGEST_POLL_SECONDS = 3
LONGEST_RETRY_AFTER_REFUSAL_SECONDS = 600


def aim(attachment: Attachment, goal: Goal, hosts: tuple[str, ...] = ()) -> None:
    if attachment.goal is Goal.FREED or (attachment.goal, attachment.hosts) == (goal, hosts):
        return
    attachment.goal, attachment.hosts = goal, hosts
    attachment.fault, attachment.retry_at, attachment.stale = None, 0.0, True
    attachment.had_standby |= attachment.is_port and len(hosts) > 1
    attachment.volume = _only_wanted(attachment, attachment.volume)
    # An image or a volume is made by the API, and a port only by an errand.
    attachment.reached = goal is Goal.FREED and attachment.attempts == 0 and attachment.is_port


def take_result(state: ServerState, done: ReconcileResult, is_taken: Callable[[str], bool]) -> None:
    """`is_taken` says whether any server has that port or volume."""
    sent = done.task.attachment
    attachment = next((attachment for attachment in state.attachments if attachment.id == sent.id), None)
    if attachment is None or attachment.attempts != sent.attempts or attachment.leased_until is None:
        if sent.goal is Goal.BOUND and state.now > (sent.leased_until or 0):
            _look_for_late_effects(state, sent, is_taken)
        return
    attachment.resource_id = done.resource_id or attachment.resource_id
    attachment.volume = _only_wanted(attachment, done.volume or attachment.volume)
    _end_lease(state, attachment, in_doubt=done.unanswered)
    if (attachment.goal, attachment.hosts) != (sent.goal, sent.hosts):
        return
    if done.taken_away:
        state.note(f"{attachment.resource_id} was taken from it, so it goes on without.")
        attachment.phase, attachment.asked, attachment.vif = Phase.LEAVING, None, None
    elif done.fault and attachment.goal is Goal.BOUND:
        attachment.fault = done.fault
        attachment.retry_at = state.now + min(2 * attachment.attempts, LONGEST_RETRY_AFTER_REFUSAL_SECONDS)
    elif done.fault or done.unanswered:
        attachment.retry_at = state.now + min(attachment.attempts, LONGEST_RETRY_SECONDS)
    elif done.in_progress:
        attachment.retry_at = state.now + min(attachment.attempts / 4, LONGEST_POLL_SECONDS)
    else:
        _take_findings(state, attachment, done)


def take_change(state: ServerState, change: PortChanged) -> None:
    """Books that are in doubt may name the wrong host, to which the errand would bind the port."""
    for attachment in state.attachments:
        if attachment.id == change.attachment_id and not state.in_doubt:
            attachment.refresh()


def send_tasks(state: ServerState) -> None:
    timers.limit_task_times(state)
    for attachment in [attachment for attachment in state.attachments if attachment.goal is not Goal.NONE]:
        if attachment.leased_until is not None and attachment.leased_until <= state.now:
            _end_lease(state, attachment, in_doubt=True)
            _assume_deleting(state, attachment)
        if attachment.reached and attachment.recheck_at is not None and attachment.recheck_at <= state.now:
            attachment.reached, attachment.recheck_at = False, None

        if attachment.leased_until is not None:
            state.look_again_at(attachment.leased_until)
        elif attachment.phase is Phase.LEAVING and attachment.goal is Goal.BOUND:
            continue
        elif not attachment.reached:
            _pursue(state, attachment)
        elif attachment.recheck_at is not None:
            state.look_again_at(attachment.recheck_at)
        elif attachment.goal is Goal.FREED:
            state.attachments.remove(attachment)


def _look_for_late_effects(state: ServerState, sent: Attachment, is_taken: Callable[[str], bool]) -> None:
    """The errand's conductor may have hung, and made its last call after the check that follows a lease."""
    for item in state.attachments:
        if item.id == sent.id or (sent.resource_id and item.resource_id == sent.resource_id):
            item.had_standby |= sent.had_standby
            item.recheck_at = max(item.recheck_at or 0, state.now + 2 * state.settings.lease)
            return
    if sent.is_device and not (sent.resource_id and is_taken(sent.resource_id)):
        # It has been freed since. Its record comes back, to be freed once more.
        state.attachments.append(
            Attachment(
                id=sent.id,
                server_id=sent.server_id,
                position=next_position(state.attachments),
                request=sent.request,
                brought=sent.brought,
                resource_id=sent.resource_id,
                had_standby=sent.had_standby,
                phase=Phase.LEAVING,
                goal=Goal.FREED,
                reached=False,
                attempts=sent.attempts,
            )
        )


def _take_findings(state: ServerState, attachment: Attachment, done: ReconcileResult) -> None:
    attachment.reached, attachment.retry_at = not attachment.stale, 0.0
    attachment.vif, attachment.standby_vif, attachment.down = done.vif, done.standby_vif, done.down
    attachment.image = done.image
    attachment.plugged |= done.disabled
    if done.recheck_at:
        attachment.recheck_at = max(attachment.recheck_at or 0, done.recheck_at)
    if len(attachment.hosts) < 2 and attachment.recheck_at is None:
        attachment.had_standby = False


def _only_wanted(attachment: Attachment, volume: VolumeState | None) -> VolumeState | None:
    """An export is forgotten before it is deleted, so that no order can name one that is gone."""
    if volume is None:
        return None
    exports = {host: export for host, export in volume.exports.items() if host in attachment.hosts}
    dropped = {export.id: Surplus(host=host) for host, export in volume.exports.items() if host not in exports}
    return msgspec.structs.replace(volume, exports=exports, surplus=volume.surplus | dropped)


def _assume_deleting(state: ServerState, attachment: Attachment) -> None:
    """An errand that has died may have begun to delete any surplus attachment of a host that has no export."""
    if volume := attachment.volume:
        until = state.now + state.settings.export_timeout
        begun = {
            link_id: Surplus(host=item.host, deleting_until=until)
            for link_id, item in volume.surplus.items()
            if item.host and item.host not in volume.exports
        }
        attachment.volume = msgspec.structs.replace(volume, surplus=volume.surplus | begun)


def _pursue(state: ServerState, attachment: Attachment) -> None:
    if attachment.fault:
        return
    if attachment.is_volume and state.in_doubt:
        # An export that these books have forgotten may be the one in use.
        attachment.retry_at = max(attachment.retry_at, state.now + LONGEST_RETRY_SECONDS)
    if attachment.retry_at > state.now:
        state.look_again_at(attachment.retry_at)
        return
    settings = state.settings
    if attachment.attempts == 0 and attachment.recheck_at is not None:
        _end_lease(state, attachment, in_doubt=True)
    attachment.attempts, attachment.stale = attachment.attempts + 1, False
    attachment.leased_until = state.now + settings.lease
    state.look_again_at(attachment.leased_until)
    claim = state.destination or state.home
    site = state.site(claim) if claim else None
    task = ReconcileTask(
        attachment=copy.copy(attachment),
        project_id=state.server.project_id,
        zone=state.zone(site) if site else settings.default_zone,
        last_call_at=attachment.leased_until - settings.neighbour_timeout,
        export_timeout=settings.export_timeout,
        restoring=state.txn.restoring,
        bare_metal=site is not None and site.is_bare_metal,
        connectors={site.host: site.connector for site in map(state.site, state.claims)},
    )
    state.txn.outbox.tasks.append(task)


def _end_lease(state: ServerState, attachment: Attachment, *, in_doubt: bool) -> None:
    attachment.leased_until = None
    if in_doubt:
        attachment.recheck_at = state.now + 2 * state.settings.lease
