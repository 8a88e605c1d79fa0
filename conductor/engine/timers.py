"""A server's time never runs backwards.

The database's clock can be set back, and stored times would then lie that much further ahead. So each server records
when its timers were last set. If that is in the future, they are all moved back by the difference.
"""

import msgspec

from wharfinger.apidb.schema.records import Attachment
from wharfinger.conductor.engine.server_state import ServerState

# Less than this is the ordinary disagreement of daemons, or of the nodes of a database.
SET_BACK_SECONDS = 5.0


def set_back_by(state: ServerState) -> float:
    seconds = (state.server.timed_at or 0) - state.now
    return seconds if seconds > SET_BACK_SECONDS else 0


def could_end_early(attachment: Attachment, now: float) -> bool:
    """Whether a conductor that has not yet seen the clock set back would stop waiting for a call that is under way.

    Another conductor may have moved the times back already, so that they all seem to have passed.
    """
    volume = attachment.volume
    if volume and (volume.unfinished or any(link.deleting_until for link in volume.surplus.values())):
        return True
    return any(time is not None and time <= now for time in (attachment.leased_until, attachment.recheck_at))


def follow_clock(state: ServerState) -> None:
    """All but the operation's wait, which only the engine may read."""
    if not (seconds := set_back_by(state)):
        return
    timed_at, settings = state.now + seconds, state.settings
    latest = state.now + max(settings.lease, settings.export_timeout)

    def moved(time: float | None) -> float | None:
        if time is None:
            return None
        # One that is earlier has run out unseen, or the API has set it since, by the clock as it is now.
        return time - seconds if time > timed_at else min(time, latest)

    for claim in state.claims:
        claim.send_at = max(claim.send_at - seconds, 0.0)
    for item in state.attachments:
        item.retry_at = max(item.retry_at - seconds, 0.0)
        item.leased_until, item.recheck_at = moved(item.leased_until), moved(item.recheck_at)
    if (planned := state.server.planned) and state.now < planned.at <= timed_at + SET_BACK_SECONDS:
        state.server.planned = msgspec.structs.replace(planned, at=state.now)


def limit_task_times(state: ServerState) -> None:
    """An errand may bring back times from before the clock was set back. Each is cut to the longest that it can be."""
    settings, latest_now = state.settings, state.now + SET_BACK_SECONDS
    export_ends = latest_now + settings.export_timeout
    for item in state.attachments:
        if item.recheck_at is not None:
            item.recheck_at = min(item.recheck_at, max(export_ends, latest_now + 2 * settings.lease))
        if (volume := item.volume) and (volume.unfinished or volume.surplus):
            unfinished = {key: min(until, export_ends) for key, until in volume.unfinished.items()}
            surplus = {
                key: msgspec.structs.replace(link, deleting_until=min(link.deleting_until, export_ends))
                for key, link in volume.surplus.items()
            }
            item.volume = msgspec.structs.replace(volume, unfinished=unfinished, surplus=surplus)
