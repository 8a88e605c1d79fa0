"""The checks that need only the API database. To add one, list it in BY_HOST or CLOUD_WIDE."""

import datetime
import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import sqlalchemy as sa

from wharfinger.apidb.hosts import differences, fences, node_takeover
from wharfinger.apidb.hosts.inconsistencies import is_restoring
from wharfinger.apidb.hosts.nodes import load_sites
from wharfinger.apidb.hosts.recovery_pause import load_pause
from wharfinger.apidb.records.attachment import Goal
from wharfinger.apidb.records.claim import Claim, Fence, FenceEvidence, Release
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.schema.tables import attachments, claims, nodes, operations, servers
from wharfinger.apidb.servers import commands
from wharfinger.common.db.database import Database
from wharfinger.common.db.rows import chunks
from wharfinger.common.protocol.operator_calls import Finding, FindingKind
from wharfinger.conductor.audit import guest_checks
from wharfinger.conductor.audit.snapshot import Snapshot, hosts_after, load_snapshot
from wharfinger.conductor.engine.allocations import AllocationKey, allocations_of
from wharfinger.conductor.engine.status import WITHOUT_GUEST
from wharfinger.placement.tables import allocations, providers

HOSTS_PER_COUNT = 100
# About five minutes of retries.
RETRIES_BEFORE_FINDING = 20
NEED_NEIGHBOURS = (FindingKind.MISSING_DEVICE, FindingKind.LEAKED_DEVICE)
EVIDENCE = {
    FenceEvidence.POWERED_OFF: "the host's fence device confirmed that it was off",
    FenceEvidence.FORCED_DOWN: "an operator forced the host down",
    FenceEvidence.EVACUATED: "an operator evacuated the server",
    FenceEvidence.MIGRATED_AWAY: "a live migration moved it to another host",
    FenceEvidence.NEVER_ARRIVED: "a live migration left it on its source",
    FenceEvidence.NOT_RECORDED: "release 0.1.0 did not record why",
}


def wrong_allocations(snapshot: Snapshot) -> Iterator[Finding]:
    by_server: dict[str, list[Claim]] = defaultdict(list)
    node_of = {provider.id: provider.root_id for provider in snapshot.providers.values()}
    for claim in snapshot.claims:
        if not snapshot.irregular.isdisjoint(claim.resources):
            by_server[claim.server_id].append(claim)
            for provider_id in claim.resources:
                node_of.setdefault(provider_id, claim.node_id)
    excess = {
        slot: -amount
        for server_claims in by_server.values()
        for slot, amount in allocations_of(server_claims).items()
        if slot.provider_id in snapshot.irregular
    }
    for row in snapshot.allocations:
        # Other consumers may allocate from child providers, and the classes that an operator has added to a node.
        published = snapshot.providers[row.provider_id].published
        from_host = published is not None and row.resource_class in published.inventories
        slot = AllocationKey(row.consumer_id, row.provider_id, row.resource_class)
        excess[slot] = excess.get(slot, 0) + (row.used if from_host else row.claimed)
    wrong: dict[tuple[str, str, bool], Counter[str]] = defaultdict(Counter)
    for slot, amount in excess.items():
        if amount:
            wrong[slot.holder_id, node_of[slot.provider_id], amount > 0][slot.resource_class] += abs(amount)
    server_of = {claim.holder_id: claim.server_id for claim in snapshot.claims}
    for (holder_id, node_id, leaked), amounts in wrong.items():
        yield Finding(
            trouble=FindingKind.LEAK if leaked else FindingKind.MISSING_ALLOCATION,
            host=snapshot.hosts[snapshot.nodes[node_id].host_id].name,
            server_id=server_of.get(holder_id),
            resource_id=holder_id,
            detail=f"Consumer {holder_id} holds {_format_amounts(amounts)} that no claim accounts for."
            if leaked
            else f"Placement lacks {_format_amounts(amounts)} of its claim.",
        )


def wrong_usage_counts(snapshot: Snapshot) -> Iterator[Finding]:
    for provider in snapshot.providers.values():
        sums = {name: total.used for name, total in snapshot.totals[provider.id].items()}
        if provider.used != sums:
            counted, allocated = _format_amounts(provider.used), _format_amounts(sums)
            yield Finding(
                trouble=FindingKind.MISCOUNT,
                host=snapshot.hosts[snapshot.nodes[provider.root_id].host_id].name,
                resource_id=provider.id,
                detail=f"{provider.name} counts {counted}, but has allocated {allocated}.",
            )


def idle_claims(snapshot: Snapshot) -> Iterator[Finding]:
    """Find leaked claims and blocked releases. A server that is due and a release in progress are normal."""
    quarantined = {inconsistency.server_id for inconsistency in snapshot.inconsistencies if inconsistency.stops_orders}
    for claim in snapshot.claims:
        server, host = snapshot.servers[claim.server_id], snapshot.hosts[snapshot.nodes[claim.node_id].host_id]
        finding = functools.partial(Finding, host=host.name, server_id=server.id, resource_id=claim.id)
        kept = server.claim_id == claim.id or server.operation_id in (claim.operation_id, claim.holder_id)
        if server.due_at is None and (claim.releasing or not kept or server.deleted_at):
            yield finding(
                trouble=FindingKind.LEAK,
                detail=f"A claim of {_format_amounts(claim.totals)} is neither in use nor being released.",
            )
        elif claim.release and not host.removed:
            if host.unreachable_reason(snapshot.now, snapshot.down_time):
                why = "its host returns, or the host's service is deleted"
            elif server.id in quarantined:
                why = "the server's inconsistency is resolved"
            elif claim.order.action is None and claim.order.sends:
                why = f"its host can remove the guest: {claim.report.error.rstrip('.')}"
            elif server.deleted_at or claim.order.sends > RETRIES_BEFORE_FINDING:
                why = "its host has removed the guest"
            else:
                continue
            held = f"{_format_amounts(claim.totals)} stay held until {why}."
            yield finding(trouble=FindingKind.AWAITING_RELEASE, detail=f"{held} {_history(claim.release, claim.fence)}")


def servers_without_claims(connection: sa.Connection) -> Iterator[Finding]:
    query = sa.select(*servers.c["id", "host", "vm_state"]).where(
        servers.c.deleted_at.is_(None),
        servers.c.due_at.is_(None),
        sa.or_(servers.c.claim_id.is_not(None), servers.c.vm_state.not_in([*WITHOUT_GUEST, VmState.BUILDING])),
        ~sa.exists().where(claims.c.id == servers.c.claim_id),
    )
    for server in connection.execute(query):
        detail = f"The server is {server.vm_state}, but has no claim."
        yield Finding(trouble=FindingKind.MISSING_CLAIM, host=server.host, server_id=server.id, detail=detail)


def leaks_on_other_providers(connection: sa.Connection) -> Iterator[Finding]:
    """Find allocations, such as bandwidth, that should have been deleted with their server.

    What is claimed in a node's tree is left to `wrong_allocations`.
    """
    in_tree = sa.exists().where(nodes.c.id == providers.c.root_id)
    amount = sa.case((in_tree, allocations.c.used - allocations.c.claimed), else_=allocations.c.used)
    query: sa.Select[*tuple[Any, ...]] = (
        sa.select(*allocations.c["consumer_id", "resource_class"], amount, providers.c.name, servers.c.id)
        .select_from(allocations.join(providers).outerjoin(servers, servers.c.id == allocations.c.consumer_id))
        .where(sa.or_((allocations.c.claimed > 0) & ~in_tree, servers.c.deleted_at.is_not(None)), amount > 0)
    )
    # With a subquery here, MariaDB would also read the allocations of every node.
    others = connection.scalars(sa.select(providers.c.id).where(providers.c.id.not_in(sa.select(nodes.c.id))))
    rows = (row for ids in chunks(others) for row in connection.execute(query.where(providers.c.id.in_(ids))))
    for consumer_id, name, used, provider, server_id in rows:
        detail = f"Consumer {consumer_id} still holds {used} {name} of the provider {provider}."
        yield Finding(trouble=FindingKind.LEAK, server_id=server_id, resource_id=consumer_id, detail=detail)


def unfreed_devices(connection: sa.Connection) -> Iterator[Finding]:
    """Skips servers with an active operation, because `attempts` counts over the device's whole life."""
    query = sa.select(*attachments.c["server_id", "resource_id", "kind"]).where(
        attachments.c.goal == Goal.RELEASED,
        attachments.c.retry_at > 0,
        attachments.c.attempts > RETRIES_BEFORE_FINDING,
        ~sa.exists().where(operations.c.active_for == attachments.c.server_id),
    )
    for server_id, resource_id, kind in connection.execute(query):
        service = "Glance" if kind == "image" else "Neutron or Cinder"
        detail = f"{service} has not freed {resource_id or 'a port or volume'} yet. See the conductor's log."
        yield Finding(trouble=FindingKind.AWAITING_RELEASE, server_id=server_id, resource_id=resource_id, detail=detail)


def moves_without_peers(connection: sa.Connection) -> Iterator[Finding]:
    """A claim checks that the cells are peers, so this finds only moves whose cells have been separated since."""
    old, new = claims.alias(), claims.alias()
    direct = operations.c.kind.in_([commands.LiveMigrate.kind, commands.Evacuate.kind])
    query: sa.Select[*tuple[Any, ...]] = (
        sa.select(operations.c.active_for, old.c.node_id, new.c.node_id)
        .join(old, (old.c.server_id == operations.c.active_for) & (old.c.holder_id == operations.c.id))
        .join(new, (new.c.server_id == operations.c.active_for) & (new.c.operation_id == operations.c.id))
        .where(operations.c.active_for.is_not(None), ~old.c.releasing, ~new.c.releasing)
        .where(direct | (old.c.disks_id == new.c.disks_id))
    )
    moves = connection.execute(query).all()
    sites = load_sites(connection, {node_id for _, *ends in moves for node_id in ends})
    for server_id, source, destination in ((key, sites[one], sites[other]) for key, one, other in moves):
        if not source.is_peer_of(destination):
            detail = (
                f"Its move to {destination.host} needs the cells {source.cell} and {destination.cell} to stay "
                "connected until it ends."
            )
            yield Finding(trouble=FindingKind.CELLS_NOT_PEERS, host=source.host, server_id=server_id, detail=detail)


def blocked_takeovers(connection: sa.Connection) -> Iterator[Finding]:
    for requester, owner, count in connection.execute(node_takeover.REFUSED_TAKEOVERS):
        detail = f"It lists {count} node(s) of {owner}, but cannot take them over: the two hosts are not peers."
        yield Finding(trouble=FindingKind.FOREIGN_NODE, host=requester, detail=detail)


def unaccepted_descriptions(connection: sa.Connection) -> Iterator[Finding]:
    for name, problem in differences.load_impairing(connection).items():
        yield Finding(trouble=FindingKind.NOT_ACCEPTED, host=name, detail=problem)


def failed_fences(connection: sa.Connection) -> Iterator[Finding]:
    for fence in (*fences.load_contradicted(connection), *fences.load_failed(connection)):
        detail = f"{fence.cause} Correct the device, and run `openstack wharfinger host fence` for the host."
        yield Finding(trouble=FindingKind.FENCE_FAILED, host=fence.host, resource_id=fence.id, detail=detail)


def declared_restore(connection: sa.Connection) -> Iterator[Finding]:
    if is_restoring(connection):
        detail = (
            "A report from any host can quarantine any server. "
            "Resolve the other findings, and then run `openstack wharfinger restore end`."
        )
        yield Finding(trouble=FindingKind.RESTORING, detail=detail)


def paused_recovery(connection: sa.Connection) -> Iterator[Finding]:
    if pause := load_pause(connection):
        detail = (
            f"No host has been recovered automatically since {_format_time(pause.paused_at)}. "
            "To end the pause, run `openstack wharfinger recovery resume`."
        )
        yield Finding(trouble=FindingKind.RECOVERY_PAUSED, detail=detail)


BY_HOST: tuple[Callable[[Snapshot], Iterable[Finding]], ...] = (wrong_allocations, wrong_usage_counts, idle_claims)
CLOUD_WIDE: tuple[Callable[[sa.Connection], Iterable[Finding]], ...] = (
    servers_without_claims,
    leaks_on_other_providers,
    unfreed_devices,
    moves_without_peers,
    blocked_takeovers,
    unaccepted_descriptions,
    failed_fences,
    declared_restore,
    paused_recovery,
)


def check_snapshot(snapshot: Snapshot) -> list[Finding]:
    return [finding for check in BY_HOST for finding in check(snapshot)]


def check_cloud(connection: sa.Connection) -> list[Finding]:
    return [finding for check in CLOUD_WIDE for finding in check(connection)]


def count_findings(database: Database, now: float, down_time: float) -> dict[str, int]:
    """Count findings for the metrics. This asks no host, and uses what the hosts last reported."""
    found = Counter(finding.trouble for finding in database.snapshot(check_cloud))
    after = 0
    while page := database.read(functools.partial(hosts_after, number=after, limit=HOSTS_PER_COUNT)):
        after, host_ids = page[-1].number, [host.id for host in page]
        snapshot = database.snapshot(functools.partial(load_snapshot, host_ids=host_ids, now=now, down_time=down_time))
        found.update(
            finding.trouble for finding in (*check_snapshot(snapshot), *guest_checks.reported_findings(snapshot))
        )
    return {trouble.name.lower(): found[trouble] for trouble in FindingKind if trouble not in NEED_NEIGHBOURS}


def _history(release: Release, fence: Fence | None) -> str:
    fenced = f" The guest was fenced at {_format_time(fence.at)}: {EVIDENCE[fence.evidence]}." if fence else ""
    return f"The release began at {_format_time(release.since)}.{fenced}"


def _format_time(time: float) -> str:
    return f"{datetime.datetime.fromtimestamp(time, datetime.UTC):%Y-%m-%dT%H:%M:%SZ}"


def _format_amounts(amounts: Mapping[str, int]) -> str:
    return ", ".join(f"{amount} {name}" for name, amount in sorted(amounts.items())) or "nothing"
