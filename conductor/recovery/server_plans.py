"""What automatic recovery does with each server of a fenced host, and in which order. This does no I/O."""

import enum
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from wharfinger.apidb.drain.planning import ServerOnHost
from wharfinger.apidb.records.operation import Signal
from wharfinger.apidb.records.server import Server, VmState
from wharfinger.apidb.servers import commands
from wharfinger.apidb.servers.refusals import CanBeReverted, DriverCannot
from wharfinger.common import availability
from wharfinger.common.model import Power
from wharfinger.conductor.recovery.facts import RoomCheck, ServerFacts

DEFAULT_PRIORITY = 50
# How long an evacuation that has no destination yet holds back those with a lower priority.
HEAD_START_SECONDS = 10.0
_WOULD_STOP = (commands.Stop.kind, commands.Pause.kind, commands.Suspend.kind)


class Step(enum.StrEnum):
    EVACUATE = "evacuate"
    # Its build, unshelve or resize is told to leave the host.
    REDIRECT = "redirect"
    # It is on another host, and cannot start while its guest on this one may be running.
    UNBLOCK = "unblock"
    MOVING = "moving"
    WAIT = "wait"
    STAY = "stay"


@dataclass(frozen=True, kw_only=True)
class ServerPlan:
    facts: ServerFacts
    step: Step
    reason: str
    # Its rank among all servers, and among those of its project that have the same rank.
    priority: int
    own_priority: int
    # It is being evacuated, and is still looking for a host.
    is_placing: bool = False

    @property
    def server(self) -> Server:
        return self.facts.hosted.server

    def command(self) -> commands.Evacuate:
        if self.step is Step.REDIRECT or self.facts.request is None:
            return commands.Evacuate()
        return commands.Evacuate(
            storage_id=self.facts.storage_id,
            arrive_stopped=_must_not_start(self.facts.hosted),
            cell_scope=self.facts.request.cell_scope,
        )


def plan_servers(servers: Iterable[ServerFacts], now: float, *, opt_in: bool) -> list[ServerPlan]:
    """Highest priority first. Projects take turns among servers of the same priority."""
    plans = [_plan(facts, now, opt_in=opt_in) for facts in servers]
    plans.sort(key=lambda plan: (-plan.own_priority, plan.server.number))
    taken: Counter[tuple[str, int]] = Counter()
    turns = {}
    for plan in plans:
        turns[plan.server.id] = taken[plan.server.project_id, plan.priority]
        taken[plan.server.project_id, plan.priority] += plan.step is Step.EVACUATE
    return sorted(plans, key=lambda plan: (-plan.priority, turns[plan.server.id], plan.server.number))


def with_room(plans: Iterable[ServerPlan], room: RoomCheck | None) -> list[ServerPlan]:
    """The servers that fit on no host wait."""
    refusals = room.refusals if room else {}
    return [
        replace(plan, step=Step.WAIT, reason=refusal)
        if plan.step is Step.EVACUATE and (refusal := refusals.get(plan.server.id))
        else plan
        for plan in plans
    ]


def next_to_start(plans: Sequence[ServerPlan]) -> list[ServerPlan]:
    """The servers whose turn it is: each server that outranks them has its claim on a new host, or cannot get one."""
    ready = [plan for plan in plans if plan.step in (Step.EVACUATE, Step.REDIRECT)]
    ahead = ready + [plan for plan in plans if plan.is_placing]
    highest = max((plan.priority for plan in ahead), default=0)
    own_highest: dict[str, int] = {}
    for plan in (plan for plan in ahead if plan.priority == highest):
        own_highest[plan.server.project_id] = max(own_highest.get(plan.server.project_id, 0), plan.own_priority)
    return [
        plan for plan in ready if plan.priority == highest and plan.own_priority == own_highest[plan.server.project_id]
    ]


def _plan(facts: ServerFacts, now: float, *, opt_in: bool) -> ServerPlan:
    hosted = facts.hosted
    server, operation = hosted.server, hosted.operation
    # Only the operator writes a flavor, so it is the limit of what an owner can have.
    allowed = availability.EVACUATION_PRIORITY.of(server.flavor.extra_specs)
    allowed = DEFAULT_PRIORITY if allowed is None else allowed
    wanted = availability.EVACUATION_PRIORITY.of(server.metadata)
    wanted = allowed if wanted is None else wanted
    step, reason = _step(facts, now, opt_in=opt_in)
    is_placing = (
        operation is not None
        and step is Step.MOVING
        and abs(now - operation.started_at) < HEAD_START_SECONDS
        and not any(claim.operation_id == operation.id for claim in hosted.claims)
    )
    priority = min(wanted, allowed)
    return ServerPlan(
        facts=facts, step=step, reason=reason, priority=priority, own_priority=wanted, is_placing=is_placing
    )


def _step(facts: ServerFacts, now: float, *, opt_in: bool) -> tuple[Step, str]:
    hosted = facts.hosted
    server, operation = hosted.server, hosted.operation
    if operation and operation.kind == commands.Evacuate.kind and not facts.is_blocked:
        awaited = (server.waits_for or "a conductor").rstrip(".")
        return Step.MOVING, f"It is being evacuated, and waits for {awaited}."
    if reason := _opt_out(server, opt_in=opt_in):
        return Step.STAY, reason
    if hosted.in_doubt:
        return Step.STAY, hosted.blocker or ""
    if (operation and operation.kind in (commands.Delete.kind, commands.SoftDelete.kind)) or (
        commands.queued_delete(server)
    ):
        return Step.STAY, "It is being deleted."
    if server.claim_id is None:
        return _redirect(hosted, "It has no guest yet, and starts again on another host.")
    if facts.is_blocked:
        return Step.UNBLOCK, "A move may have started its guest here, so it can run elsewhere only after a fence."
    if not facts.lives_here:
        return Step.STAY, f"It is on {server.host}. Only a move of it has a claim on this host."
    return _step_with_guest(facts, now)


def _step_with_guest(facts: ServerFacts, now: float) -> tuple[Step, str]:
    server = facts.hosted.server
    for refusal in facts.refusals:
        if not isinstance(refusal, CanBeReverted):
            return Step.STAY, str(refusal) if isinstance(refusal, DriverCannot) else f"It is {server.vm_state}."
    if server.vm_state is VmState.ERROR and server.power is Power.ABSENT:
        return Step.STAY, "It is in ERROR, and had no guest on the host."
    loses_disks = server.has_data_on_host and facts.storage_id is None
    if loses_disks and not availability.DISCARD_DISKS.of(server.metadata):
        permission = f"{availability.DISCARD_DISKS.key}=true"
        return Step.STAY, f"No other host can reach its disks, and its metadata does not have {permission}."
    if facts.refusals:
        return _redirect(facts.hosted, "Its resize is reverted, because its old host still has its old disks.")
    if facts.failures and facts.failures.wait(now):
        return Step.WAIT, f"Its evacuation failed, and will be tried again: {facts.failures.cause}"
    return Step.EVACUATE, "It is rebuilt from its image, and loses its disks." if loses_disks else "It keeps its data."


def _redirect(hosted: ServerOnHost, reason: str) -> tuple[Step, str]:
    if hosted.operation and hosted.operation.accepts(Signal.EVACUATE):
        return Step.REDIRECT, reason
    return Step.WAIT, f"It is busy: {hosted.server.task_state or hosted.server.vm_state}."


def _opt_out(server: Server, *, opt_in: bool) -> str | None:
    holders = {"flavor": server.flavor.extra_specs, "metadata": server.metadata}
    for name, items in holders.items():
        if key := availability.evacuation_opt_out(items):
            return f"Its {name} has {key}={items[key]}."
    if opt_in and not any(switch.of(*holders.values()) for switch in availability.EVACUATION_SWITCHES):
        return f"[recovery] opt_in is set, and it does not have {availability.AUTO_EVACUATE.key}=true."
    return None


def _must_not_start(hosted: ServerOnHost) -> bool:
    """An evacuation starts any guest that had a process. These were not meant to be running from their own disks."""
    stopping = hosted.operation is not None and hosted.operation.kind in _WOULD_STOP
    return stopping or hosted.server.power in (Power.PAUSED, Power.RESCUED)
