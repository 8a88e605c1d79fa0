"""Sending requests to the scheduler in batches, with a limit on concurrent calls. Projects are served round-robin."""

import functools
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import msgspec

from wharfinger.common import sizes
from wharfinger.common.bus import interface as topics
from wharfinger.common.bus.interface import Bus
from wharfinger.common.concurrency.actor import Runtime, run_batch_or_each
from wharfinger.common.concurrency.fair_queue import FairQueue
from wharfinger.common.errors import Unreachable
from wharfinger.common.logs import Outage
from wharfinger.common.protocol.messages import HostRequest, Place, Proposal, Proposals
from wharfinger.conductor.engine.events import PendingHostRequest, ProposalReceived

LOG = logging.getLogger(__name__)

# More than one, so that the next batch is in transit while a scheduler works.
BATCHES_AT_ONCE = 3
REQUESTS_PER_CALL = 200
CALL_SECONDS = 10.0
NOT_SENT = "The request could not be passed to the scheduler. The conductor's log says why."
# A hung scheduler holds its current call and one prefetched call. The third call reaches another scheduler.
CALLS_PER_BATCH = 3
REPEAT_SECONDS = 1.0
# Includes calls whose batch was already answered through another call.
CALLS_AT_ONCE = 12


@dataclass(eq=False)
class _Batch:
    wanted: Sequence[PendingHostRequest]
    calls: int = 0
    called_at: float = 0.0


@dataclass(frozen=True)
class SchedulerAnswered:
    batch: _Batch
    events: Sequence[ProposalReceived]
    seconds: float


class SchedulerCalls:
    def __init__(self, bus: Bus, runtime: Runtime) -> None:
        self._bus = bus
        self._now = runtime.now
        self._callers = runtime.workers("place", CALLS_AT_ONCE)
        self._waiting: FairQueue[PendingHostRequest] = FairQueue()
        self._batches: list[_Batch] = []
        self._tickets_in_flight: set[str] = set()
        self._calls = 0
        self._last_answer_seconds = 0.0
        self._outage = Outage(LOG, "Scheduling")

    @property
    def backlogged(self) -> set[str]:
        """The projects that already have a full batch waiting, so that starting more of their work would not help."""
        return self._waiting.owners(at_least=REQUESTS_PER_CALL)

    def ask(self, wanted: Iterable[PendingHostRequest]) -> None:
        """Queue and send requests. This also repeats overdue calls, so call it at every tick."""
        for item in wanted:
            if item.ticket not in self._tickets_in_flight:
                self._waiting.add(item.request.project_id, item.request.server_id, item)
        while self._waiting and len(self._batches) < BATCHES_AT_ONCE and self._calls < CALLS_AT_ONCE:
            self._batches.append(batch := _Batch(self._waiting.take(REQUESTS_PER_CALL)))
            self._tickets_in_flight.update(item.ticket for item in batch.wanted)
            self._send(batch)
        # Schedulers that are merely slow are not given the same work twice.
        overdue_before = self._now() - max(REPEAT_SECONDS, 2 * self._last_answer_seconds)
        for batch in self._batches:
            if batch.called_at < overdue_before and batch.calls < CALLS_PER_BATCH and self._calls < CALLS_AT_ONCE:
                self._send(batch)

    def answered(self, answer: SchedulerAnswered) -> Sequence[ProposalReceived]:
        """Only a batch's first answer is used. After a failure, each server's operation repeats its request."""
        self._calls -= 1
        if answer.events:
            self._last_answer_seconds = answer.seconds
        if answer.batch not in self._batches:
            return []
        self._batches.remove(answer.batch)
        self._tickets_in_flight.difference_update(item.ticket for item in answer.batch.wanted)
        return answer.events

    def _send(self, batch: _Batch) -> None:
        self._calls += 1
        batch.calls, batch.called_at = batch.calls + 1, self._now()
        self._callers.submit(functools.partial(self._call, batch))

    def _call(self, batch: _Batch) -> SchedulerAnswered:
        """Always returns, so that the call's slot is freed. A request that cannot be sent does not fail the others."""
        began, tickets = self._now(), {item.request.server_id: item.ticket for item in batch.wanted}
        proposals: dict[str, Proposal] = {}

        def place(requests: Sequence[HostRequest]) -> None:
            for some in sizes.batches(requests, lambda request: len(msgspec.json.encode(request)), REQUESTS_PER_CALL):
                proposals.update((proposal.server_id, proposal) for proposal in self._propose(some))

        try:
            for request in run_batch_or_each([item.request for item in batch.wanted], place):
                proposals[request.server_id] = Proposal(server_id=request.server_id, reason=NOT_SENT)
        except Unreachable as error:
            self._outage.failed(error)
        events = [ProposalReceived(tickets[key], proposal) for key, proposal in proposals.items() if key in tickets]
        return SchedulerAnswered(batch, events, self._now() - began)

    def _propose(self, requests: Sequence[HostRequest]) -> Sequence[Proposal]:
        reply = self._bus.call(topics.SCHEDULER, Place(tuple(requests)), CALL_SECONDS)
        if not isinstance(reply, Proposals):
            raise Unreachable(str(reply))
        self._outage.ended()
        return reply.proposals
