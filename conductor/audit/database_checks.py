"""The checks that need only the API database. To add one, list it in BY_HOST or CLOUD_WIDE."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import sqlalchemy as sa

from wharfinger.apidb.hosts import node_takeover
from wharfinger.apidb.hosts.inconsistencies import is_restoring
from wharfinger.apidb.schema.records import Claim, Goal, VmState
from wharfinger.apidb.schema.tables import attachments, claims, nodes, operations, servers
from wharfinger.common.db.database import Database
from wharfinger.common.db.rows import chunks
from wharfinger.common.protocol.operator_calls import Finding, Trouble
from wharfinger.conductor.audit import guest_checks
from wharfinger.conductor.audit.snapshot import Snapshot, hosts_after, load_sheet
from wharfinger.conductor.engine.allocations import Slot, holdings
from wharfinger.conductor.engine.reconcile_idle import WITHOUT_GUEST
from wharfinger.placement.tables import allocations, providers

HOSTS_PER_COUNT = 100
# The orders of about five minutes.
PATIENT_SENDS = 20
NEED_NEIGHBOURS = (Trouble.MISSING_DEVICE, Trouble.LEAKED_DEVICE)


def misallocations(sheet: Snapshot) -> Iterator[Finding]:
    by_server: dict[str, list[Claim]] = defaultdict(list)
    for claim in sheet.claims:
        if claim.node_id in sheet.irregular:
            by_server[claim.server_id].append(claim)
    excess = {slot: -amount for its_claims in by_server.values() for slot, amount in holdings(its_claims).items()}
    for row in sheet.allocations:
        # What an operator has added to a node's inventory is for others to allocate.
        published = sheet.nodes[row.provider_id].published
        own = published is not None and row.resource_class in published.inventories
        slot = Slot(row.consumer_id, row.provider_id, row.resource_class)
        excess[slot] = excess.get(slot, 0) + (row.used if own else row.claimed)
    wrong: dict[tuple[str, str, bool], dict[str, int]] = defaultdict(dict)
    for slot, amount in excess.items():
        if amount:
            wrong[slot.holder_id, slot.node_id, amount > 0][slot.resource_class] = abs(amount)
    server_of = {claim.holder_id: claim.server_id for claim in sheet.claims}
    for (holder_id, node_id, leaked), amounts in wrong.items():
        yield Finding(
            trouble=Trouble.LEAK if leaked else Trouble.MISSING_ALLOCATION,
            host=sheet.hosts[sheet.nodes[node_id].host_id].name,
            server_id=server_of.get(holder_id),
            resource_id=holder_id,
            detail=f"Consumer {holder_id} holds {_listed(amounts)} that no claim accounts for."
            if leaked
            else f"Placement lacks {_listed(amounts)} of its claim.",
        )


def miscounts(sheet: Snapshot) -> Iterator[Finding]:
    for node in sheet.nodes.values():
        sums = {name: total.used for name, total in sheet.totals[node.id].items()}
        if (node.used or {}) != sums:
            detail = f"{node.name} counts {_listed(node.used or {})}, but has allocated {_listed(sums)}."
            yield Finding(
                trouble=Trouble.MISCOUNT, host=sheet.hosts[node.host_id].name, resource_id=node.id, detail=detail
            )


def idle_claims(sheet: Snapshot) -> Iterator[Finding]:
    """Those that nothing keeps. A server that is due is about to be looked at, and a release that goes well is work."""
    in_doubt = {doubt.server_id for doubt in sheet.doubts if doubt.stops_orders}
    for claim in sheet.claims:
        server, host = sheet.servers[claim.server_id], sheet.hosts[sheet.nodes[claim.node_id].host_id]
        about = functools.partial(Finding, host=host.name, server_id=server.id, resource_id=claim.id)
        kept = server.claim_id == claim.id or server.operation_id in (claim.operation_id, claim.holder_id)
        if server.due_at is None and (claim.releasing or not kept or server.deleted_at):
            yield about(
                trouble=Trouble.LEAK, detail=f"Nothing keeps or releases a claim of {_listed(claim.resources)}."
            )
        elif claim.releasing and not host.removed:
            if host.silence(sheet.now, sheet.down_time):
                why = "its host returns, or the host's service is deleted"
            elif server.id in in_doubt:
                why = "the doubt about the server is settled"
            elif claim.action is None and claim.sends:
                why = f"its host can remove the guest: {claim.error.rstrip('.')}"
            elif server.deleted_at or claim.sends > PATIENT_SENDS:
                why = "its host has removed the guest"
            else:
                continue
            yield about(trouble=Trouble.AWAITING_RELEASE, detail=f"{_listed(claim.resources)} stay held until {why}.")


def homeless_servers(connection: sa.Connection) -> Iterator[Finding]:
    query = sa.select(*servers.c["id", "host", "vm_state"]).where(
        servers.c.deleted_at.is_(None),
        servers.c.due_at.is_(None),
        sa.or_(servers.c.claim_id.is_not(None), servers.c.vm_state.not_in([*WITHOUT_GUEST, VmState.BUILDING])),
        ~sa.exists().where(claims.c.id == servers.c.claim_id),
    )
    for server in connection.execute(query):
        detail = f"The server is {server.vm_state}, but has no claim."
        yield Finding(trouble=Trouble.MISSING_CLAIM, host=server.host, server_id=server.id, detail=detail)


def leaks_beside_nodes(connection: sa.Connection) -> Iterator[Finding]:
    """Such as bandwidth, which goes when its server does."""
    query: sa.Select[*tuple[Any, ...]] = (
        sa.select(*allocations.c["consumer_id", "resource_class", "used"], providers.c.name, servers.c.id)
        .select_from(allocations.join(providers).outerjoin(servers, servers.c.id == allocations.c.consumer_id))
        .where(sa.or_(allocations.c.claimed > 0, servers.c.deleted_at.is_not(None)))
    )
    # As a subquery, this would have MariaDB read the allocations of every node too.
    others = connection.scalars(sa.select(providers.c.id).where(providers.c.id.not_in(sa.select(nodes.c.id))))
    rows = (row for ids in chunks(others) for row in connection.execute(query.where(providers.c.id.in_(ids))))
    for consumer_id, name, used, provider, server_id in rows:
        detail = f"Consumer {consumer_id} still holds {used} {name} of the provider {provider}."
        yield Finding(trouble=Trouble.LEAK, server_id=server_id, resource_id=consumer_id, detail=detail)


def unfreed_devices(connection: sa.Connection) -> Iterator[Finding]:
    """Attempts count over a device's whole life, so they say nothing of one that an operation is still freeing."""
    query = sa.select(*attachments.c["server_id", "resource_id"]).where(
        attachments.c.goal == Goal.FREED,
        attachments.c.retry_at > 0,
        attachments.c.attempts > PATIENT_SENDS,
        ~sa.exists().where(operations.c.active_for == attachments.c.server_id),
    )
    for server_id, resource_id in connection.execute(query):
        detail = f"Its service has not let {resource_id or 'a port or volume'} be freed yet. See the conductor's log."
        yield Finding(trouble=Trouble.AWAITING_RELEASE, server_id=server_id, resource_id=resource_id, detail=detail)


def barred_bids(connection: sa.Connection) -> Iterator[Finding]:
    for bidder, owner, count in connection.execute(node_takeover.BARRED):
        detail = f"It lists {count} node(s) of {owner}, which cannot pass to it, since the two are not peers."
        yield Finding(trouble=Trouble.FOREIGN_NODE, host=bidder, detail=detail)


def declared_restore(connection: sa.Connection) -> Iterator[Finding]:
    if is_restoring(connection):
        detail = "Any host can put any server on hold. Once all are settled: `openstack wharfinger restore end`."
        yield Finding(trouble=Trouble.RESTORING, detail=detail)


BY_HOST: tuple[Callable[[Snapshot], Iterable[Finding]], ...] = (misallocations, miscounts, idle_claims)
CLOUD_WIDE: tuple[Callable[[sa.Connection], Iterable[Finding]], ...] = (
    homeless_servers,
    leaks_beside_nodes,
    unfreed_devices,
    barred_bids,
    declared_restore,
)


def check_sheet(sheet: Snapshot) -> list[Finding]:
    return [finding for check in BY_HOST for finding in check(sheet)]


def check_cloud(connection: sa.Connection) -> list[Finding]:
    return [finding for check in CLOUD_WIDE for finding in check(connection)]


def count_findings(database: Database, now: float, down_time: float) -> dict[str, int]:
    """For metrics. It asks no host, and goes by what each has reported."""
    found = Counter(finding.trouble for finding in database.snapshot(check_cloud))
    after = 0
    while page := database.read(functools.partial(hosts_after, number=after, limit=HOSTS_PER_COUNT)):
        after, host_ids = page[-1].number, [host.id for host in page]
        sheet = database.snapshot(functools.partial(load_sheet, host_ids=host_ids, now=now, down_time=down_time))
        found.update(finding.trouble for finding in (*check_sheet(sheet), *guest_checks.as_reported(sheet)))
    return {trouble.name.lower(): found[trouble] for trouble in Trouble if trouble not in NEED_NEIGHBOURS}


def _listed(amounts: Mapping[str, int]) -> str:
    return ", ".join(f"{amount} {name}" for name, amount in sorted(amounts.items())) or "nothing"
