"""Planning how each server can be moved off a host. A drain and its dry run use the same plan."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import sqlalchemy as sa

from wharfinger.apidb.catalog.group_policy import Policy
from wharfinger.apidb.catalog.server_groups import load_group_placements
from wharfinger.apidb.drain.drains import (
    Drain,
    DrainItem,
    MoveMethod,
    Progress,
    discard_command,
    new_drain_item,
    restart_command,
)
from wharfinger.apidb.hosts.inconsistencies import load_inconsistencies
from wharfinger.apidb.hosts.nodes import load_sites
from wharfinger.apidb.hosts.shared_storage import load_shared
from wharfinger.apidb.hosts.sites import Site
from wharfinger.apidb.records.claim import Claim
from wharfinger.apidb.records.operation import Operation
from wharfinger.apidb.records.server import Server, VmState
from wharfinger.apidb.schema.tables import CLAIMS, OPERATIONS, SERVERS, claims, servers
from wharfinger.apidb.servers import commands
from wharfinger.apidb.servers.precondition_facts import CommandSettings, DatabaseFacts
from wharfinger.apidb.servers.refusals import (
    Busy,
    CanBeReverted,
    DriverCannot,
    HostIsDown,
    HostIsUp,
    Refusal,
    WrongState,
)
from wharfinger.apidb.servers.server_records import ServerRecords
from wharfinger.common.model import resources_of
from wharfinger.common.protocol.messages import CellScope

COMMANDS: Mapping[MoveMethod, Callable[[], commands.Move]] = {
    MoveMethod.LIVE: commands.LiveMigrate,
    MoveMethod.COLD: lambda: commands.Migrate(confirms=True),
    # A plan chooses the storage itself: see `MoveGroup.command_for`.
    MoveMethod.EVACUATION: lambda: commands.Evacuate(storage_id=None),
    MoveMethod.REBUILD: lambda: commands.Evacuate(storage_id=None),
}
ADVICE = {
    VmState.SUSPENDED: "It is suspended. Resume it first.",
    VmState.RESCUED: "It is in rescue. Unrescue it first.",
    VmState.SHELVED: "It is shelved. Offload it.",
    VmState.SOFT_DELETED: "It is soft-deleted. Restore it, or force its deletion.",
    VmState.ERROR: "It is in ERROR. Reboot, rebuild or delete it.",
}
AWAITS_CONFIRM = "Its resize or migration awaits confirm or revert."
GROUP_IS_SPLIT = "Its affinity group is split until it joins the other members. Drain the host again to retry."


class Delay(NamedTuple):
    """Why a server cannot move now: WAITING if the cause will go away by itself, otherwise STUCK."""

    progress: Progress
    reason: str


@dataclass
class ServerOnHost:
    """A server in a drain, with its current operation and its claims."""

    server: Server
    operation: Operation | None = None
    # The server's claims on any host, except those that await release.
    claims: list[Claim] = field(default_factory=list)
    # The claims that await release.
    releasing: list[Claim] = field(default_factory=list)
    in_doubt: bool = False

    @property
    def current_claim(self) -> Claim | None:
        return next((claim for claim in self.claims if claim.id == self.server.claim_id), None)

    @property
    def awaits_confirm(self) -> bool:
        return self.server.state_before_reset is VmState.RESIZED and not self.server.task_state

    @property
    def blocker(self) -> str | None:
        """Why the server cannot change until a user or an operator acts, or None."""
        server, operation, fault = self.server, self.operation, self.server.fault
        if self.in_doubt:
            return "It is quarantined: a host disagrees with the database about it. See `openstack wharfinger audit`."
        if (
            operation
            and server.state_before_reset is VmState.ERROR
            and fault
            and fault.created_at > operation.started_at
        ):
            return f"{fault.message} {fault.details}".strip()
        return AWAITS_CONFIRM if self.awaits_confirm else None


@dataclass(frozen=True)
class MoveGroup:
    """Servers that move together: the members of an affinity group, or a single server."""

    methods: dict[str, MoveMethod]
    group_id: str | None = None
    # The total resources that they need on the new host. None if no other member of the group is on this host.
    resources: dict[str, int] | None = None
    # Other members have already moved, so these must go to the same host.
    follows: bool = False
    # The shared storage with the disks that their evacuation keeps.
    storage_id: str | None = None
    cell_scope: CellScope = CellScope.OWN

    def storage_for(self, server_id: str) -> str | None:
        """This also applies to a member with no local disks, since it may be the one that chooses the host."""
        return self.storage_id if self.methods[server_id] is MoveMethod.EVACUATION else None

    def command_for(self, server_id: str, avoided_nodes: Collection[str] = ()) -> commands.Move:
        command = COMMANDS[self.methods[server_id]]()
        command.party, command.failed_nodes = self.resources, sorted(avoided_nodes)
        command.cell_scope = self.cell_scope
        if isinstance(command, commands.Evacuate):
            command.storage_id = self.storage_for(server_id)
        return command


@dataclass(frozen=True)
class Plan:
    # In the order in which they move: the largest first, since small servers fit into the remaining space.
    move_groups: list[MoveGroup]
    delays: dict[str, Delay]
    # The servers whose affinity group is split.
    split_group_members: set[str]


def servers_with_claims(connection: sa.Connection, host_id: str) -> set[str]:
    held = sa.select(claims.c.server_id).where(claims.c.host_id == host_id, claims.c.releasing == sa.false())
    return set(connection.scalars(held))


def unlisted_items(connection: sa.Connection, drain: Drain, seen: Collection[DrainItem]) -> list[DrainItem]:
    """Items for the servers that a conductor will add to the drain when it next processes the drain."""
    unseen = (
        servers_with_claims(connection, drain.host_id) - {item.server_id for item in seen} if drain.active_for else ()
    )
    named = connection.execute(sa.select(servers.c.id, servers.c.name).where(servers.c.id.in_(unseen)))
    return [new_drain_item(drain, server_id, name) for server_id, name in named]


def count_awaiting_release(connection: sa.Connection, host_id: str) -> int:
    return connection.scalar(sa.select(sa.func.count()).where(claims.c.host_id == host_id, claims.c.releasing)) or 0


class LoadedServers:
    """Servers with their operations, claims and nodes, and the facts that commands' preconditions read."""

    def __init__(self, connection: sa.Connection, server_ids: Collection[str], now: float, down_time: float) -> None:
        ids = sorted(server_ids)
        found = sorted(SERVERS.having(connection, "id", ids), key=lambda server: server.number)
        self.servers = {server.id: ServerOnHost(server) for server in found}
        for operation in OPERATIONS.having(connection, "active_for", ids):
            self.servers[operation.server_id].operation = operation
        held = CLAIMS.having(connection, "server_id", ids)
        for claim in held:
            if claim.releasing:
                self.servers[claim.server_id].releasing.append(claim)
            else:
                self.servers[claim.server_id].claims.append(claim)
        for inconsistency in load_inconsistencies(connection, "server_id", list(self.servers)):
            self.servers[inconsistency.server_id].in_doubt |= inconsistency.stops_orders
        self.sites: Mapping[str, Site] = load_sites(connection, {claim.node_id for claim in held})
        self.facts = {}
        for key, hosted in self.servers.items():
            records = ServerRecords(server=hosted.server, operations=[hosted.operation] if hosted.operation else [])
            # With these claims, the commands of a plan need no query.
            self.facts[key] = facts = DatabaseFacts(connection, records, CommandSettings(down_time), now)
            facts.claims = [(claim, self.sites[claim.node_id]) for claim in hosted.claims]


class DrainPlanner(LoadedServers):
    """Loads the servers that have a claim on a drain's host, and those in `also`, and plans their moves."""

    def __init__(
        self, connection: sa.Connection, drain: Drain, now: float, down_time: float, also: Collection[str] = ()
    ) -> None:
        self._drain = drain
        self.here = servers_with_claims(connection, drain.host_id)
        super().__init__(connection, {*self.here, *also}, now, down_time)
        found = (hosted.server for hosted in self.servers.values())
        self._shared = load_shared(connection, list(self.sites)) if drain.evacuates else {}
        placements = load_group_placements(connection, {server.group_id for server in found if server.group_id})
        self._affinities = {
            key: placement for key, placement in placements.items() if placement.policy is Policy.AFFINITY
        }

    def plan(self, items: Mapping[str, DrainItem]) -> Plan:
        """Plan the moves of the servers on the host, given what the drain has already tried."""
        groups: dict[str, list[ServerOnHost]] = defaultdict(list)
        for hosted in (hosted for hosted in self.servers.values() if hosted.server.id in self.here):
            group_id = hosted.server.group_id or ""
            groups[group_id if group_id in self._affinities else hosted.server.id].append(hosted)
        plan = Plan([], {}, set())
        for key, members in groups.items():
            self._plan_for(plan, key if key in self._affinities else None, members, items)
        plan.move_groups.sort(
            key=lambda move_group: (not move_group.follows, -self._total(move_group.methods).get("MEMORY_MB", 0))
        )
        return plan

    def _plan_for(
        self, plan: Plan, group_id: str | None, members: list[ServerOnHost], items: Mapping[str, DrainItem]
    ) -> None:
        outcomes = {member.server.id: self._method_or_delay(member, items.get(member.server.id)) for member in members}
        methods = {key: method for key, method in outcomes.items() if isinstance(method, MoveMethod)}
        delays = {key: delay for key, delay in outcomes.items() if isinstance(delay, Delay)}
        members_by_host = self._affinities[group_id].members.values() if group_id else ()
        follows = any(there - self.here for there in members_by_host)
        stuck = [key for key, delay in delays.items() if delay.progress is Progress.STUCK]
        busy = [key for key in delays if key not in stuck]
        if follows:
            plan.split_group_members.update(outcomes)
            delays |= {key: Delay(Progress.STUCK, f"{delays[key].reason} {GROUP_IS_SPLIT}") for key in stuck}
        # A stuck member blocks the others only if that keeps the group together and running.
        if stuck and not (follows or self._drain.evacuates):
            reason = f"Its affinity group must move together, and {self.servers[stuck[0]].server.name} cannot move."
            delays |= dict.fromkeys(methods, Delay(Progress.STUCK, reason))
        elif busy:
            reason = f"Its affinity group must move together, and {self.servers[busy[0]].server.name} is busy."
            delays |= dict.fromkeys(methods, Delay(Progress.WAITING, reason))
        elif methods:
            resources = self._total(methods) if len(members) > 1 else None
            scope = CellScope.PEERS if self._drain.crosses_cells else CellScope.OWN
            plan.move_groups.append(MoveGroup(methods, group_id, resources, follows, self._storage(methods), scope))
        plan.delays.update(delays)

    def _storage(self, methods: Mapping[str, MoveMethod]) -> str | None:
        keeping_disks = (
            self.servers[server_id] for server_id, method in methods.items() if method is MoveMethod.EVACUATION
        )
        claims = (item.current_claim for item in keeping_disks if item.current_claim and item.server.has_data_on_host)
        return next((self._shared[claim.node_id] for claim in claims), None)

    def _total(self, server_ids: Collection[str]) -> dict[str, int]:
        members = (self.servers[server_id].server for server_id in server_ids)
        return dict(sum((Counter(resources_of(server.flavor, server.image)) for server in members), Counter()))

    def _method_or_delay(self, hosted: ServerOnHost, item: DrainItem | None) -> MoveMethod | Delay:
        """Ask each method's command for its refusals, and turn them into advice for the operator."""
        server, current_claim, evacuates = hosted.server, hosted.current_claim, self._drain.evacuates
        methods = [MoveMethod.EVACUATION, MoveMethod.REBUILD] if evacuates else [MoveMethod.LIVE, MoveMethod.COLD]
        refusals = {method: list(COMMANDS[method]().refusals(self.facts[server.id])) for method in methods}
        if delay := self._delay(hosted, [refusal for some in refusals.values() for refusal in some]):
            return delay
        assert current_claim
        if not (possible := [method for method in methods if not refusals[method]]):
            return Delay(Progress.STUCK, _advice(server, refusals.values()))
        site = self.sites[current_claim.node_id]
        failed_ways, failure = (item.failed_ways, item.failure) if item else ((), "")
        return self._next_method(server, site, [method for method in possible if method not in failed_ways], failure)

    def _next_method(self, server: Server, site: Site, untried: list[MoveMethod], failure: str) -> MoveMethod | Delay:
        """A method that restarts a guest or discards its disks needs the operator's permission."""
        drain, shared = self._drain, site.node_id in self._shared
        if not shared:
            # No disk can be kept, so the two methods of evacuation are the same.
            other = MoveMethod.EVACUATION if server.has_data_on_host else MoveMethod.REBUILD
            untried = [method for method in untried if method is not other]
        if not untried:
            return Delay(Progress.STUCK, failure)
        if untried[0] is MoveMethod.COLD and drain.live_only and server.vm_state is VmState.ACTIVE:
            cause = failure or "Its host's driver cannot migrate it live."
            return Delay(Progress.STUCK, f"{cause} To restart it on another host: {restart_command(drain.host)}.")
        if untried[0] is MoveMethod.REBUILD and not drain.discards_disks:
            cause = failure or "No other host can reach its disks."
            advice = f"To lose its disks and rebuild it from its image: {discard_command(drain.host)}."
            return Delay(Progress.STUCK, f"{cause} {advice}" if server.has_data_on_host else cause)
        return untried[0]

    def _delay(self, hosted: ServerOnHost, refusals: Collection[Refusal]) -> Delay | None:
        """What keeps the server from moving by any method."""
        server, current_claim = hosted.server, hosted.current_claim
        lives_here = current_claim is not None and current_claim.host_id == self._drain.host_id
        busy = _any(refusals, Busy) or commands.queued_delete(server) or not lives_here
        # An evacuation pre-empts a blocked operation.
        if hosted.blocker and (busy or hosted.in_doubt or not self._drain.evacuates):
            return Delay(Progress.STUCK, hosted.blocker)
        if busy:
            work = server.task_state or (hosted.operation.kind if hosted.operation else commands.SoftDelete.task_state)
            return Delay(Progress.WAITING, f"It is busy: {work}.")
        if _any(refusals, CanBeReverted):
            return Delay(Progress.STUCK, AWAITS_CONFIRM)
        if _any(refusals, HostIsUp):
            return Delay(Progress.STUCK, "Its host is up again. Drain it.")
        if _any(refusals, HostIsDown):
            return Delay(Progress.STUCK, "Its host is down. Evacuate it.")
        return None


def _advice(server: Server, refusals: Iterable[Collection[Refusal]]) -> str:
    """Why no method can move a server that is idle, given the refusals of each method."""
    in_right_state = [refusal for some in refusals if not _any(some, WrongState) for refusal in some]
    if not in_right_state:
        return ADVICE.get(server.vm_state, f"It is {server.vm_state}.")
    lacking = dict.fromkeys(refusal.ability.phrase for refusal in in_right_state if isinstance(refusal, DriverCannot))
    return f"Its host's driver cannot {' or '.join(lacking)}." if lacking else str(in_right_state[0])


def _any(refusals: Iterable[Refusal], kind: type[Refusal]) -> bool:
    return any(isinstance(refusal, kind) for refusal in refusals)
