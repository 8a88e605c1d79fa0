"""The conductor's answers to the operator's calls. They run on the bus's threads, and wait for hosts."""

import threading

from wharfinger.common.inquiries import Audit, Settle
from wharfinger.common.messages import Failure, Message
from wharfinger.conductor.audit.auditor import Auditor
from wharfinger.conductor.settling import Settler

# With the relay's, fewer than a listener has threads.
CALLS_AT_ONCE = 4


class Inquiries:
    def __init__(self, auditor: Auditor, settler: Settler) -> None:
        self._auditor = auditor
        self._settler = settler
        self._slots = threading.BoundedSemaphore(CALLS_AT_ONCE)

    def answer(self, query: Audit | Settle) -> Message:
        if not self._slots.acquire(blocking=False):
            return Failure("The conductor is busy with other audits. Try again shortly.")
        try:
            return self._auditor.page(query.after) if isinstance(query, Audit) else self._settler.settle(query)
        finally:
            self._slots.release()
