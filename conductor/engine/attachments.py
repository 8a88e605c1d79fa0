"""Tracks the ports, volumes and images that Neutron, Cinder and Glance hold for a server.

Each attachment has a goal, which is committed first. Reconcile tasks then work towards the goal, one at a time and each
under a lease. A call that got no response may still take effect later, so in that case the attachment is checked once
more after it has reached its goal.
"""

import copy
from collections.abc import Callable

import msgspec

from wharfinger.apidb.schema.records import Attachment, Goal, Phase, SurplusAttachment, VolumeState
from wharfinger.apidb.servers.attachments import next_position
from wharfinger.conductor.engine import timers
from wharfinger.conductor.engine.events import PortChanged, ReconcileResult, ReconcileTask
from wharfinger.conductor.engine.server_state import ServerState

MAX_RETRY_SECONDS = 10
MAX_POLL_SECONDS = 3
MAX_RETRY_AFTER_FAULT_SECONDS = 600


def set_goal(attachment: Attachment, goal: Goal, hosts: tuple[str, ...] = ()) -> None:
    """Set the state that reconcile tasks must bring the attachment to. The goal FREED is final."""
    if attachment.goal is Goal.FREED or (attachment.goal, attachment.hosts) == (goal, hosts):
        return
    attachment.goal, attachment.hosts = goal, hosts
    attachment.fault, attachment.retry_at, attachment.stale = None, 0.0, True
    attachment.had_standby |= attachment.is_port and len(hosts) > 1
    attachment.volume = _drop_unneeded_exports(attachment, attachment.volume)
    # Only a reconcile task creates a port, so there is nothing to free before the first. The API creates images and
    # volumes.
    attachment.reached = goal is Goal.FREED and attachment.attempts == 0 and attachment.is_port


def apply_result(state: ServerState, done: ReconcileResult, is_attached: Callable[[str], bool]) -> None:
    """Record the result of a reconcile task. `is_attached` says whether any server has a given port or volume."""
    sent = done.task.attachment
    attachment = next((attachment for attachment in state.attachments if attachment.id == sent.id), None)
    if attachment is None or attachment.attempts != sent.attempts or attachment.leased_until is None:
        if sent.goal is Goal.BOUND and state.now > (sent.leased_until or 0):
            _recheck_after_late_result(state, sent, is_attached)
        return
    attachment.resource_id = done.resource_id or attachment.resource_id
    attachment.volume = _drop_unneeded_exports(attachment, done.volume or attachment.volume)
    _end_lease(state, attachment, outcome_unknown=done.unanswered)
    if (attachment.goal, attachment.hosts) != (sent.goal, sent.hosts):
        return
    if done.taken_away:
        state.log(f"{attachment.resource_id} was deleted or reassigned by its owner, and is now detached.")
        attachment.phase, attachment.asked, attachment.vif = Phase.LEAVING, None, None
    elif done.fault and attachment.goal is Goal.BOUND:
        attachment.fault = done.fault
        attachment.retry_at = state.now + min(2 * attachment.attempts, MAX_RETRY_AFTER_FAULT_SECONDS)
    elif done.fault or done.unanswered:
        attachment.retry_at = state.now + min(attachment.attempts, MAX_RETRY_SECONDS)
    elif done.in_progress:
        attachment.retry_at = state.now + min(attachment.attempts / 4, MAX_POLL_SECONDS)
    else:
        _apply_success(state, attachment, done)


def apply_port_change(state: ServerState, change: PortChanged) -> None:
    """Ignored for a quarantined server: its records may name the wrong host, and the task would bind the port there."""
    for attachment in state.attachments:
        if attachment.id == change.attachment_id and not state.quarantined:
            attachment.refresh()


def send_tasks(state: ServerState) -> None:
    """Expire leases, start a task for each attachment that has not reached its goal, and drop the freed ones."""
    timers.limit_task_times(state)
    for attachment in [attachment for attachment in state.attachments if attachment.goal is not Goal.NONE]:
        if attachment.leased_until is not None and attachment.leased_until <= state.now:
            _end_lease(state, attachment, outcome_unknown=True)
            _assume_deleting(state, attachment)
        if attachment.reached and attachment.recheck_at is not None and attachment.recheck_at <= state.now:
            attachment.reached, attachment.recheck_at = False, None

        if attachment.leased_until is not None:
            state.schedule_check(attachment.leased_until)
        elif attachment.phase is Phase.LEAVING and attachment.goal is Goal.BOUND:
            continue
        elif not attachment.reached:
            _start_task(state, attachment)
        elif attachment.recheck_at is not None:
            state.schedule_check(attachment.recheck_at)
        elif attachment.goal is Goal.FREED:
            state.attachments.remove(attachment)


def _recheck_after_late_result(state: ServerState, sent: Attachment, is_attached: Callable[[str], bool]) -> None:
    """The task's conductor may have hung, and made its last call after the recheck that follows an expired lease."""
    for item in state.attachments:
        if item.id == sent.id or (sent.resource_id and item.resource_id == sent.resource_id):
            item.had_standby |= sent.had_standby
            item.recheck_at = max(item.recheck_at or 0, state.now + 2 * state.settings.lease)
            return
    if sent.is_device and not (sent.resource_id and is_attached(sent.resource_id)):
        # The device has been freed in the meantime. Recreate its record, so that it is freed again.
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


def _apply_success(state: ServerState, attachment: Attachment, done: ReconcileResult) -> None:
    attachment.reached, attachment.retry_at = not attachment.stale, 0.0
    attachment.vif, attachment.standby_vif, attachment.down = done.vif, done.standby_vif, done.down
    attachment.image = done.image
    attachment.plugged |= done.disabled
    if done.recheck_at:
        attachment.recheck_at = max(attachment.recheck_at or 0, done.recheck_at)
    if len(attachment.hosts) < 2 and attachment.recheck_at is None:
        attachment.had_standby = False


def _drop_unneeded_exports(attachment: Attachment, volume: VolumeState | None) -> VolumeState | None:
    """An export is removed from the record before Cinder deletes it, so that no order can name a deleted export."""
    if volume is None:
        return None
    exports = {host: export for host, export in volume.exports.items() if host in attachment.hosts}
    dropped = {
        export.id: SurplusAttachment(host=host) for host, export in volume.exports.items() if host not in exports
    }
    return msgspec.structs.replace(volume, exports=exports, surplus=volume.surplus | dropped)


def _assume_deleting(state: ServerState, attachment: Attachment) -> None:
    """An expired task may have begun to delete any surplus Cinder attachment of a host with no export."""
    if volume := attachment.volume:
        until = state.now + state.settings.export_timeout
        begun = {
            cinder_id: SurplusAttachment(host=item.host, deleting_until=until)
            for cinder_id, item in volume.surplus.items()
            if item.host and item.host not in volume.exports
        }
        attachment.volume = msgspec.structs.replace(volume, surplus=volume.surplus | begun)


def _start_task(state: ServerState, attachment: Attachment) -> None:
    if attachment.fault:
        return
    if attachment.is_volume and state.quarantined:
        # The export in use may be one that is missing from the restored database.
        attachment.retry_at = max(attachment.retry_at, state.now + MAX_RETRY_SECONDS)
    if attachment.retry_at > state.now:
        state.schedule_check(attachment.retry_at)
        return
    settings = state.settings
    if attachment.attempts == 0 and attachment.recheck_at is not None:
        _end_lease(state, attachment, outcome_unknown=True)
    attachment.attempts, attachment.stale = attachment.attempts + 1, False
    attachment.leased_until = state.now + settings.lease
    state.schedule_check(attachment.leased_until)
    claim = state.destination or state.home
    site = state.site(claim) if claim else None
    task = ReconcileTask(
        attachment=copy.copy(attachment),
        project_id=state.server.project_id,
        zone=state.zone(site) if site else settings.default_zone,
        last_call_at=attachment.leased_until - settings.neighbour_timeout,
        export_timeout=settings.export_timeout,
        restoring=state.txn.restoring,
        driver_binds_ports=site is not None and site.binds_ports,
        connectors={site.host: site.connector for site in map(state.site, state.claims)},
    )
    state.txn.outbox.tasks.append(task)


def _end_lease(state: ServerState, attachment: Attachment, *, outcome_unknown: bool) -> None:
    attachment.leased_until = None
    if outcome_unknown:
        attachment.recheck_at = state.now + 2 * state.settings.lease
