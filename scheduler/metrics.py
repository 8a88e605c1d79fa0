"""Timing, counting and logging the scheduler's answers. Dry runs and pings are left out."""

import logging

from prometheus_client import Counter, Histogram

from wharfinger.common.bus.interface import Answer
from wharfinger.common.monitoring.progress import CallTracker
from wharfinger.common.monitoring.telemetry import Telemetry
from wharfinger.common.protocol.directions import Message
from wharfinger.common.protocol.messages import Ping, Place, Proposals

LOG = logging.getLogger(__name__)

SECONDS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10)


def observed(answer: Answer, telemetry: Telemetry) -> Answer:
    registry, calls = telemetry.registry, CallTracker(telemetry.loop("scheduling"))
    seconds = Histogram(
        "wharfinger_scheduling_seconds", "Duration of one scheduler call.", buckets=SECONDS, registry=registry
    )
    requests = Counter("wharfinger_scheduling_requests", "Servers to be placed.", ["result"], registry=registry)
    placed, waiting, refused = map(requests.labels, ("placed", "waiting", "refused"))

    def observe(query: Message) -> Message | None:
        if isinstance(query, Ping):
            return answer(query)
        if not isinstance(query, Place):
            with calls.answering():
                return answer(query)
        with calls.answering(), seconds.time():
            reply = answer(query)
        if isinstance(reply, Proposals):
            for request, proposal in zip(query.requests, reply.proposals, strict=True):
                (placed if proposal.node_ids else waiting if proposal.worth_waiting else refused).inc()
                outcome = f"node {proposal.node_ids[0]} is proposed" if proposal.node_ids else proposal.details
                level = logging.DEBUG if proposal.worth_waiting else logging.INFO
                LOG.log(level, "%s: Server %s: %s", request.request_id, request.server_id, outcome)
        return reply

    return observe
