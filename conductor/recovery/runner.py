"""Watching the hosts that are down, and acting on the decisions about them. It writes only to fence or to evacuate.

Fences and evacuations are ordinary ones, which any conductor completes. What a conductor has observed is kept only in
its memory, so after an outage of its own it has no evidence, and must watch a host for the whole delay again.
"""

import functools
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import sqlalchemy as sa

from wharfinger.apidb.hosts import fences
from wharfinger.apidb.hosts.recovery_pause import lock_recovery
from wharfinger.apidb.records.server import Request, VmState
from wharfinger.apidb.schema.server_locks import lock_servers
from wharfinger.apidb.servers.precondition_facts import CommandSettings
from wharfinger.apidb.servers.requests import LockedServer
from wharfinger.common.concurrency.actor import Every, Runtime, isolated, of_type, run_batch_or_each
from wharfinger.common.db.database import Database
from wharfinger.common.db.rows import chunks
from wharfinger.common.protocol.messages import Wake
from wharfinger.common.protocol.operator_calls import RecoveryState as State
from wharfinger.conductor.engine.settings import RecoverySettings
from wharfinger.conductor.fencing.runner import FenceRunner
from wharfinger.conductor.recovery import loading
from wharfinger.conductor.recovery.decision import DELAYS_FOR_ALL_PEERS, Decision, Situation
from wharfinger.conductor.recovery.facts import USER_ID, HostFacts, LifeCheck, RoomCheck, Watch
from wharfinger.conductor.recovery.inquiries import Inquiries
from wharfinger.conductor.recovery.server_plans import ServerPlan, Step, plan_servers

LOG = logging.getLogger(__name__)

CHECK_SECONDS = 1.0
# While servers wait for those with a higher priority.
HURRIED_CHECK_SECONDS = 0.1
# A longer gap between two checks is an outage of this conductor or its database, or a jump of the clock.
LONGEST_GAP_SECONDS = 5.0
# How often an inquiry is repeated, and how often a host's servers are read while none of them is moving.
REPEAT_SECONDS = 5.0
INQUIRY_THREADS = 16
SERVERS_PER_COMMIT = 50


@dataclass(eq=False)
class _Tracked:
    """A host that is down or fenced."""

    revision: int
    fell_at: float
    watch: Watch
    decision: Decision | None = None
    # Its servers' plans, and when they were made. The transactions that act make their own.
    plans: Sequence[ServerPlan] = ()
    planned_at: float = -math.inf
    # The kinds of check that a worker is running.
    asking: set[type] = field(default_factory=set)


@dataclass(frozen=True)
class _Answer:
    tracked: _Tracked
    kind: type
    # None after an unexpected error.
    check: LifeCheck | RoomCheck | None


class RecoveryRunner:
    def __init__(
        self,
        settings: RecoverySettings,
        database: Database,
        runtime: Runtime,
        fence_runner: FenceRunner,
        inquiries: Inquiries,
    ) -> None:
        self._settings = settings
        self._database = database
        self._runtime = runtime
        self._fences = fence_runner
        self._inquiries = inquiries
        self._workers = runtime.workers("recovery", INQUIRY_THREADS)
        self._checks, self._hurried_checks = Every(CHECK_SECONDS), Every(HURRIED_CHECK_SECONDS)
        self._is_nudged = self._is_hurried = False
        # By host ID. It is replaced and not changed, because other threads read it.
        self._tracked: dict[str, _Tracked] = {}
        # The unbroken period in which this conductor has been checking, and the total length of all such periods.
        self._since = self._until = -math.inf
        self._watched_seconds = 0.0
        fence_runner.objection, fence_runner.on_confirmed = self._objection, self._on_confirmed

    def tick(self, now: float) -> None:
        if self._settings.enabled and (self._checks.due(now) or self._is_nudged or self._is_hurried):
            self._check()

    def receive(self, items: Sequence[object]) -> None:
        """Take the workers' answers. Call it before anything that can fail, since none is repeated."""
        for answer in of_type(_Answer, items):
            self._record(answer)

    def catch_up(self) -> None:
        """Act on an answer or a confirmed fence, without waiting for the next tick."""
        if self._is_nudged or (self._is_hurried and self._hurried_checks.due(self._runtime.now())):
            self._check()

    def states(self) -> list[State]:
        """The state of each host that is down or fenced, at the last check. Any thread may call this."""
        return [tracked.decision.state for tracked in self._tracked.values() if tracked.decision]

    def situation(self, connection: sa.Connection, also_named: str | None = None) -> Situation:
        """Any thread may call this, and the next two."""
        now, known = self._runtime.now(), self._tracked
        cloud = loading.load_cloud(connection, self._settings, now, self._fences.has_device, also_named)
        # Stored times are used only at the start, because the clock may jump between two of them.
        fell_at = {
            host.id: known[host.id].fell_at
            if host.id in known and known[host.id].revision == host.revision
            else self._watched_seconds - (max(now - host.down_at, 0) if self._until == -math.inf else 0)
            for host in cloud.hosts.values()
        }
        return Situation(cloud=cloud, settings=self._settings, now=now, fell_at=fell_at)

    def watch_of(self, host: HostFacts, now: float) -> Watch:
        tracked = self._tracked.get(host.id)
        is_current = tracked and tracked.revision == host.revision and self._is_watching(now)
        return tracked.watch if tracked and is_current else Watch(since=now)

    def plans(self, connection: sa.Connection, host: HostFacts, only: Sequence[str] = ()) -> list[ServerPlan]:
        now, server_ids = self._runtime.now(), only or loading.servers_of(connection, host)
        servers = loading.load_servers(connection, host, server_ids, now, self._settings)
        return plan_servers(servers, now, opt_in=self._settings.opt_in)

    def _is_watching(self, now: float) -> bool:
        return 0 <= now - self._until <= LONGEST_GAP_SECONDS

    def _check(self) -> None:
        self._is_nudged = self._is_hurried = False
        situation = self._database.snapshot(self.situation)
        now, known = situation.now, self._tracked
        self._tracked = {
            host.id: known[host.id]
            if host.id in known and known[host.id].revision == host.revision
            else _Tracked(host.revision, situation.fell_at[host.id], Watch(since=now))
            for host in situation.cloud.hosts.values()
        }
        if self._is_watching(now):
            self._watched_seconds += now - self._until
        else:
            self._since = now
            for tracked in self._tracked.values():
                tracked.watch = Watch(since=now)
        self._until = now
        for host in situation.cloud.hosts.values():
            with isolated(f"The recovery of host {host.name}"):
                self._advance(situation, host, self._tracked[host.id])

    def _advance(self, situation: Situation, host: HostFacts, tracked: _Tracked) -> None:
        def plans() -> Sequence[ServerPlan]:
            is_changing = host.fence_in_force and not (before and before.state in (State.FENCED, State.STUCK))
            if is_changing or _is_old(tracked.planned_at, now):
                tracked.plans = self._database.snapshot(functools.partial(self.plans, host=host))
                tracked.planned_at = now
            return tracked.plans

        now, before = situation.now, tracked.decision
        tracked.decision = decision = situation.decide(host, tracked.watch, plans)
        if before is None or before.state is not decision.state:
            LOG.warning("Recovery of host %s: %s. %s", host.name, decision.state, decision.reason)
        if decision.restarts_delay:
            tracked.watch = Watch(since=now)
        self._inquire(situation, host, tracked, decision)
        if decision.fences and self._database.write(functools.partial(self._request_fence, host_id=host.id)):
            self._fences.nudge()
        for some in chunks([plan.server.id for plan in decision.starts], SERVERS_PER_COMMIT):
            run_batch_or_each(some, functools.partial(self._evacuate, host.id))
        self._is_hurried |= decision.state is State.EVACUATING and decision.has_queue

    def _inquire(self, situation: Situation, host: HostFacts, tracked: _Tracked, decision: Decision) -> None:
        watch, now, ends_at = tracked.watch, situation.now, situation.delay_ends_at(tracked.watch)
        life, room = watch.life, watch.room
        if decision.checks_life and (not life or life.asked_at < ends_at <= now or _is_old(life.asked_at, now)):
            needs_all = now < watch.since + DELAYS_FOR_ALL_PEERS * self._settings.delay
            self._ask(tracked, LifeCheck, lambda: self._inquiries.check_life(host, needs_all_peers=needs_all))
        requests = [plan.facts.request for plan in decision.checks_room if plan.facts.request]
        is_covered = room and all(request.server_id in room.refusals for request in requests)
        if requests and not (room and is_covered and not _is_old(room.asked_at, now)):
            self._ask(tracked, RoomCheck, lambda: self._inquiries.check_room(requests))

    def _ask(self, tracked: _Tracked, kind: type, inquiry: Callable[[], LifeCheck | RoomCheck]) -> None:
        def job() -> _Answer:
            with isolated("A check for automatic recovery"):
                return _Answer(tracked, kind, inquiry())
            return _Answer(tracked, kind, None)

        if kind not in tracked.asking:
            tracked.asking.add(kind)
            self._workers.submit(job)

    def _record(self, answer: _Answer) -> None:
        tracked, check = answer.tracked, answer.check
        tracked.asking.discard(answer.kind)
        if isinstance(check, RoomCheck):
            tracked.watch = replace(tracked.watch, room=check)
        elif check:
            # The machine may have answered until just now, and one lost packet must not be enough for a fence.
            had_sign = tracked.watch.life and tracked.watch.life.sign
            since = self._runtime.now() if check.sign or had_sign else tracked.watch.since
            tracked.watch = replace(tracked.watch, life=check, since=since)
        self._is_nudged |= check is not None

    def _lock(self, connection: sa.Connection, host_id: str) -> tuple[Situation, HostFacts | None]:
        lock_recovery(connection)
        fences.lock_host(connection, host_id)
        situation = self.situation(connection)
        return situation, situation.cloud.hosts.get(host_id)

    def _request_fence(self, connection: sa.Connection, host_id: str) -> bool:
        situation, host = self._lock(connection, host_id)
        if host is None:
            return False
        decision = situation.decide(host, self.watch_of(host, situation.now), lambda: self.plans(connection, host))
        if decision.fences:
            request = self._request(situation.now)
            fence_id = self._runtime.new_id()
            fences.request_fence(connection, fence_id, host_id, request, automatic=True, reason=decision.reason)
        return decision.fences

    def _evacuate(self, host_id: str, server_ids: Sequence[str]) -> None:
        def transaction(connection: sa.Connection) -> None:
            situation, host = self._lock(connection, host_id)
            if host is None or host.fence_in_force is None or situation.hold(host):
                return
            lock_servers(connection, server_ids)
            for plan in self.plans(connection, host, server_ids):
                if plan.step in (Step.EVACUATE, Step.REDIRECT):
                    locked = LockedServer(connection, plan.server.id, self._request(situation.now), settings)
                    if plan.step is Step.REDIRECT:
                        locked.reset_state(VmState.ERROR)
                    locked.evacuate(plan.command(), self._runtime.new_id())

        settings = CommandSettings(self._settings.service_down_time)
        self._database.write(transaction)
        self._runtime.post([Wake(server_id) for server_id in server_ids])

    def _request(self, now: float) -> Request:
        return Request(id=f"req-{self._runtime.new_id()}", user_id=USER_ID, project_id=None, now=now)

    def _on_confirmed(self, connection: sa.Connection, fence: fences.HostFence) -> None:
        self._is_nudged = self._settings.enabled

    def _objection(self, connection: sa.Connection, fence: fences.HostFence) -> str | None:
        situation = self.situation(connection)
        if (host := situation.cloud.hosts.get(fence.host_id)) is None:
            return "The host is up again."
        if objection := situation.objection(host):
            return objection.reason
        if not (self._is_watching(situation.now) and self._since <= fence.request.now <= situation.now + CHECK_SECONDS):
            return "A conductor has had an outage since the fence was requested, so the host is checked again."
        life = self.watch_of(host, situation.now).life
        return life.sign if life and life.asked_at > fence.request.now else None


def _is_old(asked_at: float, now: float) -> bool:
    return not 0 <= now - asked_at < REPEAT_SECONDS
