"""The base class of reconcilers. Each reads the current state before it acts, so any task can be repeated."""

import abc
import logging
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

from wharfinger.apidb.records.attachment import Attachment, Goal
from wharfinger.apidb.records.server import Fault
from wharfinger.clients.neighbour import Refused
from wharfinger.common.errors import Unreachable
from wharfinger.conductor.engine.events import ReconcileResult, ReconcileTask

LOG = logging.getLogger(__name__)

A = TypeVar("A", bound=Attachment)

PRECONDITION_FAILED = 412


class InProgress(Exception):
    """The other service must finish some work first. The task is retried later."""


class Reconciler(abc.ABC, Generic[A]):
    """Runs one task, whose attachment must be of the kind `A`."""

    # The start of the fault message when the service refuses a request.
    fault_prefix: str

    def __init__(self, now: Callable[[], float], task: ReconcileTask) -> None:
        self._now = now
        self._task = task
        self._attachment = cast(A, task.attachment)
        self._server_id = task.attachment.server_id
        self._resource_id = task.attachment.resource_id

    def run(self) -> ReconcileResult:
        try:
            self._require_lease()
            if self._attachment.goal is Goal.RELEASED:
                self._release()
                return self._done()
            return self._bind()
        except Refused as refusal:
            LOG.warning("Server %s: another OpenStack service refused: %s", self._server_id, refusal.message)
            if refusal.status == PRECONDITION_FAILED:
                return self._done(unanswered=True)
            if refusal.status >= 500:
                # Another host may succeed. The reason may name this host, so only operators see it.
                return self._done(fault=Fault(message=f"{self.fault_prefix} on the host.", details=refusal.message))
            return self._done(fault=Fault(code=400, message=f"{self.fault_prefix}: {refusal.message}"))
        except InProgress:
            return self._done(in_progress=True)
        except Unreachable as error:
            LOG.warning("Server %s must wait for another OpenStack service: %s", self._server_id, error)
            return self._done(unanswered=True)

    @abc.abstractmethod
    def _bind(self) -> ReconcileResult: ...

    @abc.abstractmethod
    def _release(self) -> None: ...

    def _require_lease(self) -> None:
        if self._now() > self._task.last_call_at:
            raise Unreachable("the task's lease is about to expire.")

    def _done(self, **outcome: Any) -> ReconcileResult:
        return ReconcileResult(task=self._task, resource_id=self._resource_id, **outcome)
