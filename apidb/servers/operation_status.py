"""Reading operations for operators, together with everything that they may be waiting for."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from wharfinger.apidb.hosts.inconsistencies import load_inconsistencies
from wharfinger.apidb.hosts.nodes import load_sites
from wharfinger.apidb.hosts.sites import Site
from wharfinger.apidb.paging import Condition, equals
from wharfinger.apidb.schema.records import Attachment, Claim, Operation, Server
from wharfinger.apidb.schema.tables import ATTACHMENTS, CLAIMS, OPERATIONS, SERVERS, claims, hosts, operations, servers


@dataclass(frozen=True)
class OperationStatus:
    operation: Operation
    server: Server
    # These are empty once the operation has ended.
    claims: list[tuple[Claim, Site]]
    attachments: list[Attachment]
    in_doubt: bool


def on_host(name: str) -> Condition:
    """Selects the operations of servers that are on the host, or have a claim there."""
    claimants = sa.select(claims.c.server_id).join(hosts, hosts.c.id == claims.c.host_id)
    hosted = sa.select(servers.c.id).where(equals(servers.c.host, name))
    return operations.c.server_id.in_(sa.union(claimants.where(equals(hosts.c.name, name)), hosted))


def load_operation_statuses(
    connection: sa.Connection, conditions: Sequence[Condition], limit: int, *, newest_first: bool
) -> list[OperationStatus]:
    order = operations.c.number.desc() if newest_first else operations.c.number
    found = OPERATIONS.read(connection, OPERATIONS.select.where(*conditions).order_by(order).limit(limit))
    owners = {server.id: server for server in SERVERS.having(connection, "id", {item.server_id for item in found})}
    busy = [item.server_id for item in found if item.active_for]
    held = CLAIMS.having(connection, "server_id", busy)
    sites = load_sites(connection, {claim.node_id for claim in held})
    its_claims: dict[str | None, list[tuple[Claim, Site]]] = defaultdict(list)
    for claim in sorted(held, key=lambda claim: claim.created_at):
        its_claims[claim.server_id].append((claim, sites[claim.node_id]))
    attached: dict[str | None, list[Attachment]] = defaultdict(list)
    for attachment in ATTACHMENTS.having(connection, "server_id", busy):
        attached[attachment.server_id].append(attachment)
    quarantined = {item.server_id for item in load_inconsistencies(connection, "server_id", busy) if item.stops_orders}
    return [
        OperationStatus(item, owners[item.server_id], its_claims[key], attached[key], key in quarantined)
        for item in found
        for key in [item.active_for]
    ]
