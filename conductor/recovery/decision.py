"""Whether to fence a host, or to move its servers, and why. This does no I/O, and reads no clock.

A fence stops healthy guests, so every doubt is an objection. The runner repeats the decision in the transaction that
acts on it, and `objection` is asked again before each power-off.
"""

import bisect
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from wharfinger.apidb.hosts.fences import FenceStatus
from wharfinger.apidb.hosts.sites import is_silent
from wharfinger.common.model import Witness
from wharfinger.common.protocol.host_calls import CALL_SECONDS
from wharfinger.common.protocol.operator_calls import RecoveryState as State
from wharfinger.common.reachability import CONNECT_SECONDS
from wharfinger.conductor.engine.settings import RecoverySettings
from wharfinger.conductor.recovery.facts import CloudFacts, HostFacts, Watch
from wharfinger.conductor.recovery.server_plans import ServerPlan, Step, next_to_start, with_room

# The age at which a check for life or for room no longer counts.
FRESH_SECONDS = 10.0
# For this many delays, a peer that does not answer holds up a fence. It cannot do so for ever by still being "up".
DELAYS_FOR_ALL_PEERS = 3
# How long a dead host's check for life takes. One that began later in the delay would hold up the check that decides.
LIFE_CHECK_SECONDS = CALL_SECONDS + CONNECT_SECONDS


@dataclass(frozen=True)
class Decision:
    state: State
    reason: str
    # What the runner is to do: begin the delay again, check for life or for room, fence, or start these evacuations.
    restarts_delay: bool = False
    checks_life: bool = False
    checks_room: Sequence[ServerPlan] = ()
    fences: bool = False
    starts: Sequence[ServerPlan] = ()
    # More servers are ready, and wait for their turn.
    has_queue: bool = False


@dataclass(frozen=True, kw_only=True)
class Situation:
    """The cloud at one moment, as one conductor sees it."""

    cloud: CloudFacts
    settings: RecoverySettings
    now: float
    # When each host of `cloud` fell silent, on a clock that never jumps.
    fell_at: Mapping[str, float]

    def decide(self, host: HostFacts, watch: Watch, plans: Callable[[], Sequence[ServerPlan]]) -> Decision:
        """`plans` gives the plans of the host's servers. It is called only if the decision depends on them."""
        if host.fence_in_force:
            return self.hold(host) or self._evacuate(watch, plans())
        if (fence := host.last_fence) and fence.active_for:
            reason = f"Its fence {fence.id} is {fence.status}. {fence.cause}".strip()
            return Decision(State.FENCING, reason, checks_life=fence.automatic)
        return self.objection(host) or self._consider_fence(host, watch, plans())

    def objection(self, host: HostFacts) -> Decision | None:
        """What forbids an automatic fence, whatever the host's servers are and however long it has been silent."""
        if host.up:
            return _refusal(State.UP, "It is up.")
        if host.is_unexplained and self.settings.enabled and (mass := self._mass_silence(host)):
            return _refusal(State.MASS_SILENCE, mass)
        if exemption := self.exemption(host):
            return _refusal(State.EXEMPT, exemption)
        if self._is_cell_silent(host):
            return _refusal(State.UNSURE, f"Its cell {host.cell} is silent, so the host may be up again.")
        return self.hold(host)

    def exemption(self, host: HostFacts) -> str | None:
        """Why this host is left to the operator."""
        last = host.last_fence
        exemptions = (
            (host.disabled, "It is disabled."),
            (host.forced_down, "It is forced down."),
            (host.stopped_cleanly, "Its daemon was stopped cleanly."),
            (host.awaits_upgrade, "It awaits its upgrade."),
            (not host.has_hypervisor, "It is an ironic service, or has never reported a hypervisor."),
            (not host.connected, "It has not used its current credentials, so its silence proves nothing."),
            (host.witness not in tuple(Witness), "Its driver has no way to show that it is alive."),
            (host.in_doubt, "It is quarantined. See `openstack wharfinger audit`."),
            (host.excluded_by, f"Its aggregate {host.excluded_by} has opted out."),
            (not host.has_device, "It has no fence device."),
            (
                host.has_wrong_device,
                "A fence showed that its device is another machine's. Correct that, and fence it by hand.",
            ),
            (
                last and last.status is FenceStatus.CONFIRMED and last.boot_id == host.boot_id,
                "It was fenced, and an operator has set it up again. It may be booting.",
            ),
        )
        return next((reason for applies, reason in exemptions if applies), None)

    def delay_ends_at(self, watch: Watch) -> float:
        return watch.since + self.settings.delay

    def hold(self, host: HostFacts) -> Decision | None:
        """What stops evacuations as well as fences."""
        if not self.settings.enabled:
            return _refusal(State.EXEMPT, "[recovery] auto_evacuate is off.")
        if host.disabled or host.excluded_by:
            why = "It is disabled." if host.disabled else f"Its aggregate {host.excluded_by} has opted out."
            return _refusal(State.EXEMPT, why)
        if self.cloud.pause:
            return _refusal(State.PAUSED, "Automatic recovery is paused.")
        if self.cloud.restoring:
            return _refusal(State.PAUSED, "A restore of the database has been declared, and has not ended.")
        return None

    def _consider_fence(self, host: HostFacts, watch: Watch, plans: Sequence[ServerPlan]) -> Decision:
        movable = [plan for plan in plans if plan.step is Step.EVACUATE]
        blocked = sum(plan.step is Step.UNBLOCK for plan in plans)
        if not (movable or blocked):
            return Decision(State.NOTHING_TO_MOVE, "It has no server that could move.")
        ends_at = self.delay_ends_at(watch)
        if self.now < ends_at:
            if watch.life and watch.life.sign:
                return Decision(State.ALIVE, watch.life.sign, checks_life=True)
            reason = f"It must stay silent for {math.ceil(ends_at - self.now)} s more."
            has_time = ends_at - self.now >= LIFE_CHECK_SECONDS
            return Decision(State.WAITING, reason, checks_life=watch.life is None or has_time)
        if limited := self._limit(host):
            return limited
        # A blocked server gains from the fence whether or not the others fit anywhere.
        needing_room = () if blocked else movable
        state, reason = self._lack_of_evidence(host, watch, needing_room)
        if reason:
            return Decision(state, reason, checks_life=True, checks_room=needing_room)
        reason = f"It is silent and shows no sign of life. Servers to move: {len(movable) + blocked}."
        return Decision(state, reason, fences=True)

    def _limit(self, host: HostFacts) -> Decision | None:
        if host.failed_fences and (seconds := host.failed_fences.wait(self.now)):
            reason = f"Its fence failed, and is tried again in {math.ceil(seconds)} s: {host.failed_fences.cause}"
            return Decision(State.FENCE_FAILED, reason)
        if (count := len(self.cloud.recently_fenced - {host.id})) >= self.settings.max_fences:
            period = self.settings.fence_period
            return Decision(State.RATE_LIMITED, f"{count} other host(s) were fenced in the last {period:g} s.")
        return None

    def _lack_of_evidence(self, host: HostFacts, watch: Watch, movable: Sequence[ServerPlan]) -> tuple[State, str]:
        life, room, ends_at = watch.life, watch.room, self.delay_ends_at(watch)
        if life and life.sign:
            return State.ALIVE, life.sign
        if life and life.doubt:
            return State.UNSURE, life.doubt
        if movable and room and all(room.refusals.get(plan.server.id) != "" for plan in movable):
            why = next(filter(None, room.refusals.values()), "")
            return State.NO_ROOM, f"None of its servers fits on another host. {why}".strip()
        has_room = not movable or (room and self._is_fresh(room.asked_at))
        checked = has_room and life and life.asked_at >= ends_at and self._is_fresh(life.asked_at)
        # The cell has then had the whole delay to report other hosts.
        if not checked or host.cell_heard_at < ends_at:
            return State.WAITING, "It is being checked for signs of life."
        return State.FENCING, ""

    def _evacuate(self, watch: Watch, plans: Sequence[ServerPlan]) -> Decision:
        movable = [plan for plan in plans if plan.step is Step.EVACUATE]
        room = watch.room if watch.room and self._is_fresh(watch.room.asked_at) else None
        # An older answer still says why servers wait.
        placed = with_room(plans, watch.room)
        if all(plan.step is Step.STAY for plan in placed):
            return Decision(State.FENCED, f"It is fenced. Servers that stay: {len(placed)}.")
        is_known = all(room and plan.server.id in room.refusals for plan in movable)
        starts = next_to_start(placed) if is_known else ()
        if any(plan.step in (Step.EVACUATE, Step.REDIRECT, Step.MOVING) for plan in placed):
            reason = "It is fenced, and its servers are being evacuated."
            has_queue = len(starts) < sum(plan.step in (Step.EVACUATE, Step.REDIRECT) for plan in placed)
            unknown = () if is_known else movable
            return Decision(State.EVACUATING, reason, checks_room=unknown, starts=starts, has_queue=has_queue)
        waiting = [plan for plan in placed if plan.step is Step.WAIT]
        reason = f"It is fenced, and {len(waiting)} server(s) cannot move yet. {waiting[0].reason}"
        return Decision(State.STUCK, reason, checks_room=movable)

    def _is_fresh(self, *times: float) -> bool:
        return all(0 <= self.now - time <= FRESH_SECONDS for time in times)

    def _is_cell_silent(self, host: HostFacts) -> bool:
        return is_silent(host.cell_heard_at, self.now, self.settings.service_down_time)

    def _mass_silence(self, host: HostFacts) -> str | None:
        return self._mass_silences.get(host.cell) or self._mass_silences.get(None)

    @cached_property
    def _mass_silences(self) -> dict[str | None, str]:
        """By cell, and under None for the whole cloud. One lasts for as long as too many of its hosts stay silent."""
        silent: dict[str | None, list[float]] = defaultdict(list)
        for host in self.cloud.hosts.values():
            if host.is_unexplained:
                silent[host.cell].append(self.fell_at[host.id])
                silent[None].append(self.fell_at[host.id])
        # A fence waits for a cell that reports late, so what that cell then reports must count.
        lateness = (DELAYS_FOR_ALL_PEERS - 1) * self.settings.delay if len(silent.keys() - {None}) > 1 else 0
        found = {}
        for cell, times in silent.items():
            total = len(times) + (self.cloud.hosts_up.get(cell, 0) if cell else sum(self.cloud.hosts_up.values()))
            together = _most_within(sorted(times), self.settings.together_seconds + (0 if cell else lateness))
            if together > max(1, total * self.settings.max_silent_percent // 100):
                where = f"the cell {cell}" if cell else "the cloud"
                found[cell] = f"{together} of the {total} hosts of {where} fell silent together. Check the network."
        return found


def _most_within(times: Sequence[float], seconds: float) -> int:
    return max(bisect.bisect_right(times, time + seconds) - index for index, time in enumerate(times))


def _refusal(state: State, reason: str) -> Decision:
    return Decision(state, reason, restarts_delay=True)
