"""Tracks the ports, volumes and images that Neutron, Cinder and Glance hold for a server.

Each attachment has a goal, which is committed first. Reconcile tasks then work towards the goal, one at a time and each
under a lease. A call that got no response may still take effect later, so in that case the attachment is checked once
more after it has reached its goal. The servers of a multiattach volume also run their tasks one at a time.

    Reconciled --- new goal, refresh or recheck ---> Pending
    Pending ------ a task starts ------------------> Running
    Running ------ new goal or refresh ------------> Outdated
    Running ------ success ------------------------> Reconciled
    Running, Outdated --- refusal -----------------> Failed
    Running, Outdated --- any other end -----------> Pending
    Failed ------- new goal, or fault was seen ----> Pending
"""

import copy

import msgspec

from wharfinger.apidb.records.attachment import (
    Attachment,
    DeviceAttachment,
    Failed,
    Goal,
    ImageAttachment,
    Outdated,
    Pending,
    PendingDelete,
    Phase,
    PortAttachment,
    Reconciled,
    Running,
    VolumeAttachment,
)
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers.attachments import next_position
from wharfinger.conductor.engine import timers
from wharfinger.conductor.engine.events import PortChanged, ReconcileResult, ReconcileTask
from wharfinger.conductor.engine.server_state import ServerState

MAX_RETRY_SECONDS = 10
MAX_POLL_SECONDS = 3
SHARED_VOLUME_POLL_SECONDS = 0.25
MAX_RETRY_AFTER_FAULT_SECONDS = 600


def bind(device: DeviceAttachment, hosts: tuple[str, ...]) -> None:
    """Have reconcile tasks make the device usable on exactly these hosts, unless it is being released."""
    if device.goal is Goal.RELEASED or (device.goal, device.hosts) == (Goal.BOUND, hosts):
        return
    _set_goal(device, Goal.BOUND, hosts)
    if isinstance(device, PortAttachment):
        device.may_have_standby |= len(hosts) > 1


def release(attachment: Attachment) -> None:
    """Have reconcile tasks give up the resource. This is final, and a device must be in the phase DETACHING."""
    if attachment.goal is Goal.RELEASED:
        return
    _set_goal(attachment, Goal.RELEASED, ())
    # Only a reconcile task creates a port, so there is nothing to release before the first. The API creates images and
    # volumes.
    if isinstance(attachment, PortAttachment) and attachment.attempts == 0:
        attachment.progress = Reconciled()


def apply_result(state: ServerState, done: ReconcileResult) -> None:
    """Record the result of a reconcile task, and end its lease.

    What the task learned about the resource is kept even if the goal has changed since. A result that arrives after its
    lease has expired only causes another check.
    """
    sent = done.task.attachment
    attachment = next((attachment for attachment in state.attachments if attachment.id == sent.id), None)
    if attachment is None or attachment.attempts != sent.attempts or attachment.leased_until is None:
        if done.is_late(state.now):
            _recheck_after_late_result(state, sent)
        return
    attachment.resource_id = done.resource_id or attachment.resource_id
    if isinstance(attachment, VolumeAttachment):
        attachment.volume = done.volume or attachment.volume
        if done.multiattach:
            attachment.request = msgspec.structs.replace(attachment.request, multiattach=True)
        _drop_unneeded_exports(attachment)
    outdated = isinstance(attachment.progress, Outdated)
    _end_lease(state, attachment, outcome_unknown=done.unanswered)
    if _whole_goal(attachment) != _whole_goal(sent):
        return
    if done.taken_away and isinstance(attachment, DeviceAttachment):
        state.log(f"{attachment.resource_id} was deleted or reassigned by its owner, and is now detached.")
        attachment.mark_detaching()
        if isinstance(attachment, PortAttachment):
            attachment.port = None
    elif done.fault and attachment.goal is Goal.BOUND:
        attachment.progress = Failed(done.fault)
        attachment.retry_at = state.now + min(2 * attachment.attempts, MAX_RETRY_AFTER_FAULT_SECONDS)
    elif done.fault or done.unanswered:
        attachment.retry_at = state.now + min(attachment.attempts, MAX_RETRY_SECONDS)
    elif done.in_progress:
        attachment.retry_at = state.now + min(attachment.attempts / 4, MAX_POLL_SECONDS)
    else:
        attachment.progress, attachment.retry_at = Pending() if outdated else Reconciled(), 0.0
        _record_success(attachment, done)


def apply_port_change(state: ServerState, change: PortChanged) -> None:
    """Ignored for a quarantined server: its records may name the wrong host, and the task would bind the port there."""
    for attachment in state.attachments:
        if attachment.id == change.attachment_id and not state.quarantined:
            attachment.refresh()


def send_tasks(state: ServerState) -> None:
    """Expire leases, start a task for each attachment that has not reached its goal, and drop the released ones."""
    timers.limit_task_times(state)
    for attachment in [attachment for attachment in state.attachments if attachment.goal is not Goal.NONE]:
        if attachment.leased_until is not None and attachment.leased_until <= state.now:
            _end_lease(state, attachment, outcome_unknown=True)
            _assume_deleting(state, attachment)
        if attachment.is_reconciled and attachment.recheck_at is not None and attachment.recheck_at <= state.now:
            attachment.progress, attachment.recheck_at = Pending(), None

        match attachment.progress:
            case Running(leased_until):
                state.schedule_check(leased_until)
            case _ if attachment.goal is Goal.BOUND and not attachment.is_wanted:
                # The device is left as it is until no guest may have it.
                pass
            case Pending():
                _start_task(state, attachment)
            case Reconciled() if attachment.recheck_at is not None:
                state.schedule_check(attachment.recheck_at)
            case Reconciled() if attachment.goal is Goal.RELEASED:
                state.attachments.remove(attachment)


def _set_goal(attachment: Attachment, goal: Goal, hosts: tuple[str, ...]) -> None:
    if isinstance(attachment, DeviceAttachment):
        attachment.hosts = hosts
    attachment.goal, attachment.retry_at = goal, 0.0
    attachment.require_new_task()
    if isinstance(attachment, VolumeAttachment):
        _drop_unneeded_exports(attachment)


def _whole_goal(attachment: Attachment) -> tuple[Goal, tuple[str, ...]]:
    return attachment.goal, attachment.hosts if isinstance(attachment, DeviceAttachment) else ()


def _recheck_after_late_result(state: ServerState, sent: Attachment) -> None:
    """The task's conductor may have hung, and made its last call after the recheck that follows an expired lease."""
    same = (item for item in state.attachments if item.id == sent.id or _has_same_resource(item, sent))
    if item := next(same, None):
        item.recheck_at = max(item.recheck_at or 0, state.now + 2 * state.settings.lease)
    elif isinstance(sent, DeviceAttachment) and (sent.multiattach or sent.resource_id not in state.txn.attached):
        # The device has been released in the meantime. Recreate its record, so that it is released again.
        item = type(sent)(
            id=sent.id,
            server_id=sent.server_id,
            position=next_position(state.attachments),
            request=sent.request,
            preexisting=sent.preexisting,
            resource_id=sent.resource_id,
            phase=Phase.DETACHING,
            goal=Goal.RELEASED,
            progress=Pending(),
            attempts=sent.attempts,
        )
        state.attachments.append(item)
    elif isinstance(sent, ImageAttachment) and sent.request.create_as:
        again = {"position": next_position(state.attachments), "goal": Goal.RELEASED, "progress": Pending()}
        state.attachments.append(msgspec.structs.replace(sent, **again))
    if isinstance(item, PortAttachment) and isinstance(sent, PortAttachment):
        item.may_have_standby |= sent.may_have_standby


def _has_same_resource(one: Attachment, other: Attachment) -> bool:
    return one.resource_id is not None and one.resource_id == other.resource_id


def _record_success(attachment: Attachment, done: ReconcileResult) -> None:
    if done.recheck_at:
        attachment.recheck_at = max(attachment.recheck_at or 0, done.recheck_at)
    if isinstance(attachment, ImageAttachment):
        attachment.image = done.image
    elif isinstance(attachment, PortAttachment):
        attachment.port = done.port
        attachment.plug_confirmed |= done.disabled
        if len(attachment.hosts) < 2 and attachment.recheck_at is None:
            attachment.may_have_standby = False


def _drop_unneeded_exports(attachment: VolumeAttachment) -> None:
    """An export is removed from the record before Cinder deletes it, so that no order can name a deleted export."""
    if volume := attachment.volume:
        exports = {host: export for host, export in volume.exports.items() if host in attachment.hosts}
        dropped = {
            export.id: PendingDelete(host=host) for host, export in volume.exports.items() if host not in exports
        }
        deletes = volume.pending_deletes | dropped
        attachment.volume = msgspec.structs.replace(volume, exports=exports, pending_deletes=deletes)


def _assume_deleting(state: ServerState, attachment: Attachment) -> None:
    """An expired task may have begun any pending delete of a host with no export."""
    if isinstance(attachment, VolumeAttachment) and (volume := attachment.volume):
        until = state.now + state.settings.export_timeout
        begun = {
            cinder_id: PendingDelete(host=item.host, deleting_until=until)
            for cinder_id, item in volume.pending_deletes.items()
            if item.host and item.host not in volume.exports
        }
        attachment.volume = msgspec.structs.replace(volume, pending_deletes=volume.pending_deletes | begun)


def _start_task(state: ServerState, attachment: Attachment) -> None:
    if isinstance(attachment, VolumeAttachment) and state.quarantined:
        # The export in use may be one that is missing from the restored database.
        attachment.retry_at = max(attachment.retry_at, state.now + MAX_RETRY_SECONDS)
    if attachment.retry_at > state.now:
        state.schedule_check(attachment.retry_at)
        return
    shared = state.txn.shared_volumes.get(attachment.resource_id or "") if attachment.multiattach else {}
    others = tuple(other for other in (shared or {}).values() if other.id != attachment.id)
    # `shared` is None if this transaction has only just learned that the volume is shared, and so has not locked it.
    if shared is None or any(other.leased_until is not None for other in others):
        state.schedule_check(state.now + SHARED_VOLUME_POLL_SECONDS)
        return
    settings = state.settings
    if attachment.attempts == 0 and attachment.recheck_at is not None:
        _end_lease(state, attachment, outcome_unknown=True)
    leased_until = state.now + settings.lease
    attachment.attempts, attachment.progress = attachment.attempts + 1, Running(leased_until)
    state.schedule_check(leased_until)
    if isinstance(attachment, VolumeAttachment):
        shared[attachment.id] = attachment
    claim = state.destination or state.current_claim
    site = state.site(claim) if claim else None
    is_spawned = state.server.vm_state is VmState.BUILDING and claim is not None and claim.report.power.live
    task = ReconcileTask(
        attachment=copy.copy(attachment),
        project_id=state.server.project_id,
        hostname=state.server.hostname,
        awaits_activation=is_spawned and isinstance(attachment, PortAttachment) and attachment.is_activating,
        request_id=state.operations[-1].request_id if state.operations else "",
        zone=state.zone(site) if site else settings.default_zone,
        last_call_at=leased_until - settings.neighbour_timeout,
        export_timeout=settings.export_timeout,
        restoring=state.txn.restoring,
        driver_binds_ports=site is not None and site.binds_ports,
        connectors={site.host: site.connector for site in map(state.site, state.claims)},
        others=others,
    )
    state.txn.outbox.tasks.append(task)


def _end_lease(state: ServerState, attachment: Attachment, *, outcome_unknown: bool) -> None:
    attachment.progress = Pending()
    if outcome_unknown:
        attachment.recheck_at = state.now + 2 * state.settings.lease
