"""Adjusts a server's timers when the database's clock is set back.

Stored times would otherwise be that much further in the future. Each server therefore records when its timers were last
set. If that time is in the future, all its timers are moved back by the difference.
"""

import msgspec

from wharfinger.apidb.records.attachment import Attachment, Running, VolumeAttachment
from wharfinger.conductor.engine.server_state import ServerState

# A smaller difference is normal clock skew between daemons, or between the nodes of a database.
SET_BACK_SECONDS = 5.0


def set_back_by(state: ServerState) -> float:
    seconds = (state.server.timed_at or 0) - state.now
    return seconds if seconds > SET_BACK_SECONDS else 0


def could_end_early(attachment: Attachment, now: float) -> bool:
    """Whether a conductor that has not noticed the clock change would stop waiting for a call in progress.

    Another conductor may have moved the stored times back already, so that they all seem to have passed.
    """
    volume = attachment.volume if isinstance(attachment, VolumeAttachment) else None
    if volume and (volume.pending_exports or any(entry.deleting_until for entry in volume.pending_deletes.values())):
        return True
    return any(time is not None and time <= now for time in (attachment.leased_until, attachment.recheck_at))


def adjust_for_clock_change(state: ServerState) -> None:
    """Move back every timer except those in the operation's wait, which `advance` adjusts."""
    if not (seconds := set_back_by(state)):
        return
    timed_at, settings = state.now + seconds, state.settings
    latest = state.now + max(settings.lease, settings.export_timeout)

    def moved(time: float) -> float:
        # An earlier time has either expired unnoticed, or was set by the API after the clock changed.
        return time - seconds if time > timed_at else min(time, latest)

    for claim in state.claims:
        claim.order = msgspec.structs.replace(claim.order, send_at=max(claim.order.send_at - seconds, 0.0))
    for item in state.attachments:
        item.retry_at = max(item.retry_at - seconds, 0.0)
        if isinstance(item.progress, Running):
            item.progress = msgspec.structs.replace(item.progress, leased_until=moved(item.progress.leased_until))
        if item.recheck_at is not None:
            item.recheck_at = moved(item.recheck_at)
    if (crashes := state.server.crashes) and crashes.restart_at is not None:
        state.server.crashes = msgspec.structs.replace(crashes, restart_at=crashes.restart_at - seconds)
    if (planned := state.server.planned) and state.now < planned.at <= timed_at + SET_BACK_SECONDS:
        state.server.planned = msgspec.structs.replace(planned, at=state.now)


def limit_task_times(state: ServerState) -> None:
    """Cap each time at its maximum, because a reconcile task may return times from before the clock was set back."""
    settings, latest_now = state.settings, state.now + SET_BACK_SECONDS
    export_ends = latest_now + settings.export_timeout
    for item in state.attachments:
        if item.recheck_at is not None:
            item.recheck_at = min(item.recheck_at, max(export_ends, latest_now + 2 * settings.lease))
    for item in state.volumes:
        if (volume := item.volume) and (volume.pending_exports or volume.pending_deletes):
            exports = {key: min(until, export_ends) for key, until in volume.pending_exports.items()}
            deletes = {
                key: msgspec.structs.replace(entry, deleting_until=min(entry.deleting_until, export_ends))
                for key, entry in volume.pending_deletes.items()
            }
            item.volume = msgspec.structs.replace(volume, pending_exports=exports, pending_deletes=deletes)
