"""Calls to a host, through a conductor, for information about a guest or about the host itself."""

from wharfinger.api.call import Call
from wharfinger.api.project_limits import WAIT_SECONDS
from wharfinger.api.server_changes import wait_until
from wharfinger.common.bus import interface
from wharfinger.common.concurrency.fair_pool import Busy
from wharfinger.common.consoles import ConsoleGrant
from wharfinger.common.errors import Unreachable
from wharfinger.common.http.errors import HttpError
from wharfinger.common.protocol.directions import Message
from wharfinger.common.protocol.host_calls import CALL_SECONDS, GetUptime, Uptime
from wharfinger.common.protocol.messages import Failure, GuestInfo, GuestInfoKind, ReadGuest
from wharfinger.common.readings import Progress


def read(call: Call, subject: GuestInfoKind, console_pass: ConsoleGrant | None = None) -> GuestInfo:
    if call.server.claim_id is None:
        raise HttpError(409, f"Instance {call.server.id} is not ready: it is on no host.")
    reply = _call_host(call, subject, console_pass)
    if not isinstance(reply, GuestInfo):
        # The reason may name a host.
        reason = f" {reply.reason}" if isinstance(reply, Failure) and call.is_admin else ""
        raise HttpError(409, f"The {subject} of instance {call.server.id} cannot be read now.{reason}")
    return reply


def progress(call: Call) -> Progress:
    """A live migration's progress. Empty if the source host does not answer, so that the rest can still be shown."""
    try:
        reply = _call_host(call, GuestInfoKind.PROGRESS, wait=0)
    except (Unreachable, Busy):
        return Progress()
    return (reply.progress if isinstance(reply, GuestInfo) else None) or Progress()


def uptime(call: Call, node_id: str) -> Uptime | Failure:
    try:
        reply = call.backend.bus.call(interface.CONDUCTOR, GetUptime(node_id), 2 * CALL_SECONDS)
    except Unreachable:
        reply = None
    return reply if isinstance(reply, Uptime | Failure) else Failure("No conductor answers.")


def _call_host(
    call: Call, subject: GuestInfoKind, console_pass: ConsoleGrant | None = None, wait: float = WAIT_SECONDS
) -> Message:
    query = ReadGuest(call.server.id, subject, console_pass=console_pass)
    replies: list[Message] = []

    def is_answered() -> bool:
        """The conductor may answer "busy": it has its own per-project limits, since it serves all API workers."""
        reply = call.backend.bus.call(interface.CONDUCTOR, query, 2 * subject.seconds)
        if not (isinstance(reply, Failure) and reply.busy):
            replies.append(reply)
        return bool(replies)

    with call.backend.fairness.host_calls.holding(call.project_id, wait):
        wait_until(is_answered, wait / 4)
    if not replies:
        raise Busy
    return replies[0]
