"""Advancing one drain. This does no I/O: it changes the drain's records, and lists the operations and signals needed.

A drain moves nothing itself. It starts ordinary operations, and reads their results.

The members of an affinity group start together, and each waits after taking its claim. When all have a claim on the
same host, all proceed. If one gets no claim, all are aborted before any guest is changed. Once a group proceeds, it is
not moved back.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from wharfinger.apidb.drain.drains import Drain, DrainItem, MoveMethod, Progress, Status, new_drain_item
from wharfinger.apidb.drain.planning import DrainPlanner, MoveGroup
from wharfinger.apidb.records.claim import Claim
from wharfinger.apidb.records.operation import Operation, Result, Signal
from wharfinger.apidb.servers.commands import Command

UNFINISHED = (Progress.WAITING, Progress.MOVING)


class Start(NamedTuple):
    """An operation that the drain must start."""

    departure: DrainItem
    way: MoveMethod
    operation_id: str
    command: Command


@dataclass
class DrainIteration:
    """The inputs and results of advancing a drain once."""

    drain: Drain
    # By server ID.
    departures: dict[str, DrainItem]
    occupancy: DrainPlanner
    # The operations of the drain's items, by ID.
    operations: Mapping[str, Operation]
    host_is_disabled: bool
    max_attempts: int
    now: float
    new_id: Callable[[], str]
    starts: list[Start] = field(default_factory=list)
    signals: dict[str, Signal] = field(default_factory=dict)

    def advance(self) -> None:
        drain, here = self.drain, self.occupancy.here
        if here and not self.host_is_disabled:
            drain.status = Status.CANCELLING
        for server_id in sorted(here - self.departures.keys()):
            self.departures[server_id] = new_drain_item(drain, server_id, self.occupancy.servers[server_id].server.name)
        self._synchronize_groups()
        for departure in self.departures.values():
            self._update_progress(departure)

        plan = self.occupancy.plan(self.departures)
        for departure in self.departures.values():
            if departure.server_id in here and not departure.operation_id:
                departure.progress, departure.reason = plan.delays.get(departure.server_id, (Progress.WAITING, ""))
                cancelled = drain.status is Status.CANCELLING and departure.server_id not in plan.split_group_members
                if cancelled and departure.progress is Progress.WAITING:
                    departure.progress, departure.reason = Progress.SKIPPED, ""
        self._start([party for party in plan.move_groups if party.follows or drain.status is Status.RUNNING])

        if not any(departure.progress in UNFINISHED for departure in self.departures.values()):
            unfinished = Status.CANCELLED if drain.status is Status.CANCELLING else Status.INCOMPLETE
            drain.end(unfinished if here else Status.DONE, self.now)

    def _active_move(self, departure: DrainItem) -> Operation | None:
        """The item's operation, if it is still active."""
        operation = self.operations.get(departure.operation_id or "")
        return operation if operation and operation.active_for else None

    def _destination(self, departure: DrainItem) -> Claim | None:
        occupant = self.occupancy.servers.get(departure.server_id)
        claims = occupant.claims if occupant else []
        return next((claim for claim in claims if claim.operation_id == departure.operation_id), None)

    def _synchronize_groups(self) -> None:
        move_groups: dict[str, list[DrainItem]] = defaultdict(list)
        for departure in self.departures.values():
            if departure.gathering:
                move_groups[departure.gathering].append(departure)
        for members in move_groups.values():
            claims = [claim for member in members if (claim := self._destination(member))]
            ready = [member for member in members if (move := self._active_move(member)) and move.signal is None]
            for member in members:
                member.node_id = claims[0].node_id if claims else member.node_id
            broken = len(ready) < len(members) or any(self._impasse(member) for member in members)
            if broken or len(claims) == len(members):
                for member in members:
                    member.gathering, member.called_off = None, broken and member in ready
                self.signals |= {member.server_id: Signal.ABORT if broken else Signal.PROCEED for member in ready}

    def _impasse(self, departure: DrainItem) -> str | None:
        return self.occupancy.servers[departure.server_id].blocker

    def _update_progress(self, departure: DrainItem) -> None:
        if claim := self._destination(departure):
            departure.destination = self.occupancy.sites[claim.node_id].host
        if self._active_move(departure):
            blocker = self._impasse(departure)
            departure.progress = Progress.STUCK if blocker else Progress.MOVING
            departure.reason = blocker or departure.failure
            return
        ended = self.operations.get(departure.operation_id or "")
        departure.operation_id = None
        if departure.server_id in self.occupancy.here:
            departure.destination = None
            if ended and ended.result is not Result.PREEMPTED and not departure.called_off:
                self._record_failure(departure, ended)
        elif ended and ended.result is Result.DONE:
            departure.progress, departure.reason = Progress.MOVED, departure.failure
        elif departure.progress is not Progress.MOVED:
            departure.progress, departure.reason, departure.destination = Progress.GONE, "", None

    def _record_failure(self, departure: DrainItem, move: Operation) -> None:
        """Record a move that ended with the server still on the host."""
        assert departure.way
        if move.fault is None:
            departure.failure = f"Somebody aborted or reverted its {departure.way.phrase}."
            departure.failed_ways = tuple(MoveMethod)
            return
        details = "" if move.fault.details.endswith(move.fault.message) else move.fault.details
        departure.failure = f"Its {departure.way.phrase} failed: {move.fault.message} {details}".strip()
        # A single server's move has already tried other hosts. A group's has not, because all must use one host.
        node_id, tried = departure.node_id, departure.failed_nodes
        if node_id and node_id not in tried and len(tried) + 1 < self.max_attempts:
            departure.failed_nodes += (node_id,)
        else:
            departure.failed_nodes, departure.failed_ways = (), (*departure.failed_ways, departure.way)

    def _start(self, move_groups: list[MoveGroup]) -> None:
        moving = sum(departure.progress is Progress.MOVING for departure in self.departures.values())
        for party in move_groups:
            members = [self.departures[server_id] for server_id in party.methods]
            if moving and moving + len(members) > self.drain.parallel:
                return
            moving += len(members)
            avoided = () if party.follows else {node for member in members for node in member.failed_nodes}
            for member in members:
                way, operation_id = party.methods[member.server_id], self.new_id()
                member.progress, member.reason, member.way = Progress.MOVING, member.failure, way
                member.operation_id, member.request_id = operation_id, f"req-{operation_id}"
                member.node_id, member.called_off = None, False
                member.gathering = None if party.resources is None else party.group_id
                self.starts.append(Start(member, way, operation_id, party.command_for(member.server_id, avoided)))
