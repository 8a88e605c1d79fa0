"""Who holds a host, and how each of them can leave it. A drain and its dry run both go by this."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import sqlalchemy as sa

from wharfinger.apidb.catalog.group_policy import Policy, load_group_placements
from wharfinger.apidb.drain.drains import (
    Departure,
    Drain,
    Progress,
    Way,
    discard_command,
    new_departure,
    restart_command,
)
from wharfinger.apidb.hosts.inconsistencies import load_inconsistencies
from wharfinger.apidb.hosts.nodes import Reach, Site, load_sites
from wharfinger.apidb.hosts.shared_storage import load_shared
from wharfinger.apidb.schema.records import Claim, Operation, Server, VmState
from wharfinger.apidb.schema.tables import CLAIMS, OPERATIONS, SERVERS, claims, servers
from wharfinger.apidb.servers import kinds
from wharfinger.common.model import resources_of

KINDS = {
    Way.LIVE: kinds.LIVE_MIGRATE,
    Way.COLD: kinds.MIGRATE,
    Way.EVACUATION: kinds.EVACUATE,
    Way.REBUILD: kinds.EVACUATE,
}
ADVICE = {
    VmState.SUSPENDED: "It is suspended. Resume it first.",
    VmState.RESCUED: "It is in rescue. Unrescue it first.",
    VmState.SHELVED: "It is shelved. Offload it.",
    VmState.SOFT_DELETED: "It is soft-deleted. Restore it, or force its deletion.",
    VmState.ERROR: "It is in ERROR. Reboot, rebuild or delete it.",
}
AWAITS_VERDICT = "Its resize or migration awaits confirm or revert."
SPLIT = "Its affinity group is split until it follows the rest, which another drain tries again."


class Delay(NamedTuple):
    """Why a server does not leave now: WAITING if that will pass by itself, and otherwise STUCK."""

    progress: Progress
    reason: str


@dataclass
class Occupant:
    server: Server
    operation: Operation | None = None
    # Those that do not await release, on any host.
    claims: list[Claim] = field(default_factory=list)
    # Where its earlier guests await release.
    uncleared_nodes: list[str] = field(default_factory=list)
    in_doubt: bool = False

    @property
    def home(self) -> Claim | None:
        return next((claim for claim in self.claims if claim.id == self.server.claim_id), None)

    @property
    def awaits_verdict(self) -> bool:
        return self.server.vm_state is VmState.RESIZED and not self.server.task_state

    @property
    def impasse(self) -> str | None:
        """What keeps it as it is until somebody acts."""
        server, operation, fault = self.server, self.operation, self.server.fault
        if self.in_doubt:
            return "A host contradicts the database about it: see `openstack wharfinger audit`."
        if operation and server.vm_state is VmState.ERROR and fault and fault.created_at > operation.started_at:
            return f"{fault.message} {fault.details}".strip()
        return AWAITS_VERDICT if self.awaits_verdict else None


@dataclass(frozen=True)
class Party:
    """Servers that leave together: the members of an affinity group, or one server."""

    ways: dict[str, Way]
    group_id: str | None = None
    # What they need of their new host, all told. None for a server that has no fellow member here.
    resources: dict[str, int] | None = None
    # Other members have left already, so these have no choice of host.
    follows: bool = False
    # Where the disks are that their evacuation keeps.
    storage_id: str | None = None

    def storage_for(self, server_id: str) -> str | None:
        """A member with no disks of its own is bound too, since it may be the one that picks the host."""
        return self.storage_id if self.ways[server_id] is Way.EVACUATION else None


@dataclass(frozen=True)
class Plan:
    # In the order of leaving: the largest first, since the small ones fit into what is left.
    parties: list[Party]
    delays: dict[str, Delay]
    # The servers whose affinity group is split.
    stragglers: set[str]


def holders(connection: sa.Connection, host_id: str) -> set[str]:
    held = sa.select(claims.c.server_id).where(claims.c.host_id == host_id, claims.c.releasing == sa.false())
    return set(connection.scalars(held))


def not_yet_seen(connection: sa.Connection, drain: Drain, seen: Collection[Departure]) -> list[Departure]:
    """The servers that a conductor will add to the drain at its next look."""
    unseen = holders(connection, drain.host_id) - {item.server_id for item in seen} if drain.active_for else ()
    named = connection.execute(sa.select(servers.c.id, servers.c.name).where(servers.c.id.in_(unseen)))
    return [new_departure(drain, server_id, name) for server_id, name in named]


def count_awaiting_release(connection: sa.Connection, host_id: str) -> int:
    return connection.scalar(sa.select(sa.func.count()).where(claims.c.host_id == host_id, claims.c.releasing)) or 0


class Occupancy:
    """The servers with a claim on a drain's host, and any others that are asked for."""

    def __init__(
        self, connection: sa.Connection, drain: Drain, now: float, down_time: float, also: Collection[str] = ()
    ) -> None:
        self._drain, self._now, self._down_time = drain, now, down_time
        self.here = holders(connection, drain.host_id)
        ids = sorted({*self.here, *also})
        found = sorted(SERVERS.having(connection, "id", ids), key=lambda server: server.number)
        self.occupants = {server.id: Occupant(server) for server in found}
        for operation in OPERATIONS.having(connection, "active_for", ids):
            self.occupants[operation.server_id].operation = operation
        held = CLAIMS.having(connection, "server_id", ids)
        for claim in held:
            if claim.releasing:
                self.occupants[claim.server_id].uncleared_nodes.append(claim.node_id)
            else:
                self.occupants[claim.server_id].claims.append(claim)
        for doubt in load_inconsistencies(connection, "server_id", list(self.occupants)):
            self.occupants[doubt.server_id].in_doubt |= doubt.stops_orders
        self.sites: Mapping[str, Site] = load_sites(connection, {claim.node_id for claim in held})
        self._shared = load_shared(connection, list(self.sites)) if drain.evacuates else {}
        seatings = load_group_placements(connection, {server.group_id for server in found if server.group_id})
        self._affinities = {key: seating for key, seating in seatings.items() if seating.policy is Policy.AFFINITY}

    def plan(self, departures: Mapping[str, Departure]) -> Plan:
        """For the servers that are here, given what the drain has tried so far."""
        groups: dict[str, list[Occupant]] = defaultdict(list)
        for occupant in (occupant for occupant in self.occupants.values() if occupant.server.id in self.here):
            group_id = occupant.server.group_id or ""
            groups[group_id if group_id in self._affinities else occupant.server.id].append(occupant)
        plan = Plan([], {}, set())
        for key, members in groups.items():
            self._plan_for(plan, key if key in self._affinities else None, members, departures)
        plan.parties.sort(key=lambda party: (not party.follows, -self._total(party.ways).get("MEMORY_MB", 0)))
        return plan

    def _plan_for(
        self, plan: Plan, group_id: str | None, members: list[Occupant], departures: Mapping[str, Departure]
    ) -> None:
        exits = {member.server.id: self._exit(member, departures.get(member.server.id)) for member in members}
        ways = {key: way for key, way in exits.items() if isinstance(way, Way)}
        delays = {key: delay for key, delay in exits.items() if isinstance(delay, Delay)}
        seated = self._affinities[group_id].members.values() if group_id else ()
        follows = any(there - self.here for there in seated)
        stuck = [key for key, delay in delays.items() if delay.progress is Progress.STUCK]
        busy = [key for key in delays if key not in stuck]
        if follows:
            plan.stragglers.update(exits)
            delays |= {key: Delay(Progress.STUCK, f"{delays[key].reason} {SPLIT}") for key in stuck}
        # One that is stuck holds back the rest only while that keeps the group whole and running.
        if stuck and not (follows or self._drain.evacuates):
            reason = f"Its affinity group moves as one, and {self.occupants[stuck[0]].server.name} cannot go."
            delays |= dict.fromkeys(ways, Delay(Progress.STUCK, reason))
        elif busy:
            reason = f"Its affinity group moves as one, and {self.occupants[busy[0]].server.name} is busy."
            delays |= dict.fromkeys(ways, Delay(Progress.WAITING, reason))
        elif ways:
            resources = self._total(ways) if len(members) > 1 else None
            plan.parties.append(Party(ways, group_id, resources, follows, self._storage(ways)))
        plan.delays.update(delays)

    def _storage(self, ways: Mapping[str, Way]) -> str | None:
        keepers = (self.occupants[server_id] for server_id, way in ways.items() if way is Way.EVACUATION)
        homes = (item.home for item in keepers if item.home and item.server.has_data_on_host)
        return next((self._shared[home.node_id] for home in homes), None)

    def _total(self, server_ids: Collection[str]) -> dict[str, int]:
        members = (self.occupants[server_id].server for server_id in server_ids)
        return dict(sum((Counter(resources_of(server.flavor, server.image)) for server in members), Counter()))

    def _exit(self, occupant: Occupant, departure: Departure | None) -> Way | Delay:
        server, home = occupant.server, occupant.home
        if delay := self._hindrance(occupant):
            return delay
        assert home
        site, drain = self.sites[home.node_id], self._drain
        if (site.reach(self._now, self._down_time) is Reach.DOWN) != drain.evacuates:
            reason = "Its host is up again. Drain it." if drain.evacuates else "Its host is down. Evacuate it."
            return Delay(Progress.STUCK, reason)
        ways = [Way.EVACUATION, Way.REBUILD] if drain.evacuates else [Way.LIVE, Way.COLD]
        if not (ways := [way for way in ways if server.vm_state in KINDS[way].allowed_in]):
            return Delay(Progress.STUCK, ADVICE.get(server.vm_state, f"It is {server.vm_state}."))
        if not (possible := [way for way in ways if KINDS[way].needs in site.abilities]):
            lacking = " or ".join(dict.fromkeys(needs.phrase for way in ways if (needs := KINDS[way].needs)))
            return Delay(Progress.STUCK, f"Its host's driver cannot {lacking}.")
        failed_ways, failure = (departure.failed_ways, departure.failure) if departure else ((), "")
        return self._next_way(server, site, [way for way in possible if way not in failed_ways], failure)

    def _next_way(self, server: Server, site: Site, untried: list[Way], failure: str) -> Way | Delay:
        """One that restarts a guest or loses its disks needs the operator's word."""
        drain, shared = self._drain, site.node_id in self._shared
        if not shared:
            # No disk can be kept, so the two ways to evacuate are one.
            other = Way.EVACUATION if server.has_data_on_host else Way.REBUILD
            untried = [way for way in untried if way is not other]
        if not untried:
            return Delay(Progress.STUCK, failure)
        if untried[0] is Way.COLD and drain.live_only and server.vm_state is VmState.ACTIVE:
            cause = failure or "Its host's driver cannot migrate it live."
            return Delay(Progress.STUCK, f"{cause} To restart it on another host: {restart_command(drain.host)}.")
        if untried[0] is Way.REBUILD and not drain.discards_disks:
            cause = failure or "No other host can reach its disks."
            advice = f"To lose its disks and rebuild it from its image: {discard_command(drain.host)}."
            return Delay(Progress.STUCK, f"{cause} {advice}" if server.has_data_on_host else cause)
        return untried[0]

    def _hindrance(self, occupant: Occupant) -> Delay | None:
        server, operation, home = occupant.server, occupant.operation, occupant.home
        lives_here = home is not None and home.host_id == self._drain.host_id
        deleting = server.planned is not None and server.planned.kind == kinds.SOFT_DELETE.operation
        kind = operation.kind if operation else None
        if self._drain.evacuates and lives_here and not (occupant.in_doubt or deleting or kind in kinds.NOT_EVACUATED):
            return Delay(Progress.STUCK, AWAITS_VERDICT) if self._can_revert(occupant) else None
        if impasse := occupant.impasse:
            return Delay(Progress.STUCK, impasse)
        if operation or deleting or not lives_here:
            return Delay(Progress.WAITING, f"It is busy: {server.task_state or kind or 'soft-deleting'}.")
        return None

    def _can_revert(self, occupant: Occupant) -> bool:
        """An evacuation would destroy the disks that the source of its resize still has."""
        home = occupant.home
        sources = (self.sites[claim.node_id] for claim in occupant.claims if home and claim.disks_id != home.disks_id)
        return occupant.server.vm_state is VmState.RESIZED and any(site.up and not site.forced_down for site in sources)
