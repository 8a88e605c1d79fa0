"""Calls to the scheduler: whatever is waiting goes at once, in a bounded number of calls. Projects take turns."""

import functools
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import msgspec

from wharfinger.common import bus as topics
from wharfinger.common import sizes
from wharfinger.common.actor import Runtime, isolating
from wharfinger.common.bus import Bus
from wharfinger.common.errors import Unreachable
from wharfinger.common.logs import Outage
from wharfinger.common.messages import HostRequest, Place, Proposal, Proposals
from wharfinger.conductor.events import HostWanted, Proposed
from wharfinger.conductor.turns import Turns

LOG = logging.getLogger(__name__)

# More than one, so that a call to a scheduler that has died does not hold up the rest.
CALLS_AT_ONCE = 3
REQUESTS_PER_CALL = 200
CALL_SECONDS = 10.0
NOT_SENT = "The request could not be passed to the scheduler. The conductor's log says why."


@dataclass(frozen=True)
class SchedulerAnswered:
    tickets: Sequence[str]
    events: Sequence[Proposed]


class Placing:
    def __init__(self, bus: Bus, runtime: Runtime) -> None:
        self._bus = bus
        self._callers = runtime.workers("place", CALLS_AT_ONCE)
        self._waiting: Turns[HostWanted] = Turns()
        self._asked: set[str] = set()
        self._calls = 0
        self._outage = Outage(LOG, "Scheduling")

    @property
    def crowded(self) -> set[str]:
        """The projects that have a whole call's worth waiting, so that there is no point in beginning more."""
        return self._waiting.owners(at_least=REQUESTS_PER_CALL)

    def ask(self, wanted: Iterable[HostWanted]) -> None:
        for item in wanted:
            if item.ticket not in self._asked:
                self._waiting.add(item.request.project_id, item.request.server_id, item)
        while self._waiting and self._calls < CALLS_AT_ONCE:
            batch = self._waiting.take(REQUESTS_PER_CALL)
            self._calls += 1
            self._asked.update(item.ticket for item in batch)
            self._callers.submit(functools.partial(self._call, batch))

    def answered(self, answer: SchedulerAnswered) -> Sequence[Proposed]:
        self._calls -= 1
        self._asked.difference_update(answer.tickets)
        return answer.events

    def _call(self, batch: Sequence[HostWanted]) -> SchedulerAnswered:
        """It always answers, or the calls would run out. A request that cannot be sent fails alone."""
        tickets = {item.request.server_id: item.ticket for item in batch}
        proposals: dict[str, Proposal] = {}

        def place(requests: Sequence[HostRequest]) -> None:
            for some in sizes.batches(requests, lambda request: len(msgspec.json.encode(request)), REQUESTS_PER_CALL):
                proposals.update((proposal.server_id, proposal) for proposal in self._propose(some))

        try:
            for request in isolating([item.request for item in batch], place):
                proposals[request.server_id] = Proposal(server_id=request.server_id, reason=NOT_SENT)
        except Unreachable as error:
            self._outage.failed(error)
        events = [Proposed(tickets[key], proposal) for key, proposal in proposals.items() if key in tickets]
        return SchedulerAnswered(list(tickets.values()), events)

    def _propose(self, requests: Sequence[HostRequest]) -> Sequence[Proposal]:
        reply = self._bus.call(topics.SCHEDULER, Place(tuple(requests)), CALL_SECONDS)
        if not isinstance(reply, Proposals):
            raise Unreachable(str(reply))
        self._outage.ended()
        return reply.proposals
