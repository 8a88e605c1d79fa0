"""What all errands to neighbour services share. Each finds out what is there before it acts, so any can be repeated."""

import abc
import logging
from collections.abc import Callable
from typing import Any

from wharfinger.apidb.schema.records import Fault, Goal
from wharfinger.clients.neighbour import Refused
from wharfinger.common.errors import Unreachable
from wharfinger.conductor.engine.events import ReconcileResult, ReconcileTask

LOG = logging.getLogger(__name__)

CHANGED_MEANWHILE = 412


class InProgress(Exception):
    """The neighbour has work of its own to finish first."""


class Reconciler(abc.ABC):
    # How the fault that a refusal causes begins.
    refusal: str

    def __init__(self, now: Callable[[], float], task: ReconcileTask) -> None:
        self._now = now
        self._task = task
        self._attachment = task.attachment
        self._server_id = task.attachment.server_id
        self._resource_id = task.attachment.resource_id

    def run(self) -> ReconcileResult:
        try:
            self._require_lease()
            if self._attachment.goal is Goal.FREED:
                self._free()
                return self._done()
            return self._bind()
        except Refused as refusal:
            LOG.warning("Server %s: a neighbour service refused: %s", self._server_id, refusal.message)
            if refusal.status == CHANGED_MEANWHILE:
                return self._done(unanswered=True)
            if refusal.status >= 500:
                # Another host may fare better. The reason may name this one, so it is for operators.
                return self._done(fault=Fault(message=f"{self.refusal} on the host.", details=refusal.message))
            return self._done(fault=Fault(code=400, message=f"{self.refusal}: {refusal.message}"))
        except InProgress:
            return self._done(in_progress=True)
        except Unreachable as error:
            LOG.warning("Server %s must wait for a neighbour service: %s", self._server_id, error)
            return self._done(unanswered=True)

    @abc.abstractmethod
    def _bind(self) -> ReconcileResult: ...

    @abc.abstractmethod
    def _free(self) -> None: ...

    def _require_lease(self) -> None:
        if self._now() > self._task.last_call_at:
            raise Unreachable("too little of its lease is left.")

    def _done(self, **outcome: Any) -> ReconcileResult:
        return ReconcileResult(task=self._task, resource_id=self._resource_id, **outcome)
