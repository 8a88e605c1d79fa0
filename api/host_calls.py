"""Asking a server's host about its guest, or a host about itself, by way of a conductor."""

from wharfinger.api.call import Call
from wharfinger.api.fairness import WAIT_SECONDS
from wharfinger.api.server_changes import wait_until
from wharfinger.common.bus import interface
from wharfinger.common.concurrency.fair_pool import Busy
from wharfinger.common.consoles import Pass
from wharfinger.common.errors import Unreachable
from wharfinger.common.http.errors import HttpError
from wharfinger.common.protocol.host_calls import CALL_SECONDS, AskUptime, Uptime
from wharfinger.common.protocol.messages import Failure, Message, Read, Reading, Subject
from wharfinger.common.readings import Progress


def read(call: Call, subject: Subject, console_pass: Pass | None = None) -> Reading:
    if call.server.claim_id is None:
        raise HttpError(409, f"Instance {call.server.id} is not ready: it is on no host.")
    reply = _ask(call, subject, console_pass)
    if not isinstance(reply, Reading):
        # The reason may name a host.
        reason = f" {reply.reason}" if isinstance(reply, Failure) and call.is_admin else ""
        raise HttpError(409, f"The {subject} of instance {call.server.id} cannot be read now.{reason}")
    return reply


def progress(call: Call) -> Progress:
    """Empty if the source host does not say, since the rest of the migration's record is worth having."""
    try:
        reply = _ask(call, Subject.PROGRESS, wait=0)
    except (Unreachable, Busy):
        return Progress()
    return (reply.progress if isinstance(reply, Reading) else None) or Progress()


def uptime(call: Call, node_id: str) -> Uptime | Failure:
    try:
        reply = call.backend.bus.call(interface.CONDUCTOR, AskUptime(node_id), 2 * CALL_SECONDS)
    except Unreachable:
        reply = None
    return reply if isinstance(reply, Uptime | Failure) else Failure("No conductor answers.")


def _ask(call: Call, subject: Subject, console_pass: Pass | None = None, wait: float = WAIT_SECONDS) -> Message:
    query = Read(call.server.id, subject, console_pass=console_pass)
    replies: list[Message] = []

    def is_answered() -> bool:
        """The conductor has its own shares, since it serves every worker of the API."""
        reply = call.backend.bus.call(interface.CONDUCTOR, query, 2 * subject.seconds)
        if not (isinstance(reply, Failure) and reply.busy):
            replies.append(reply)
        return bool(replies)

    with call.backend.fairness.readings.holding(call.project_id, wait):
        wait_until(is_answered, wait / 4)
    if not replies:
        raise Busy
    return replies[0]
