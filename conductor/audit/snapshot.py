"""Loading what the API database holds about some hosts, in one snapshot, so it is consistent even in a busy cloud."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from wharfinger.apidb.hosts.inconsistencies import load_inconsistencies
from wharfinger.apidb.hosts.sites import Reach, is_silent, reach
from wharfinger.apidb.records.claim import Claim, Inconsistency
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.schema.tables import CLAIMS, cells, hosts, nodes, operations, servers
from wharfinger.common.db.rows import chunks
from wharfinger.conductor.audit.allocation_totals import Total, irregular_providers, load_totals
from wharfinger.placement.model import Published
from wharfinger.placement.tables import allocations, providers


class Host(NamedTuple):
    id: str
    number: int
    name: str
    cell: str
    up: bool
    forced_down: bool
    removed: bool
    cell_heard_at: float

    def unreachable_reason(self, now: float, down_time: float) -> str | None:
        """Why the host cannot be asked, or None if it can. A host that is forced down may still answer."""
        heard = reach(up=self.up, forced_down=False, cell_silent=is_silent(self.cell_heard_at, now, down_time))
        if heard is Reach.DOWN:
            return "It is forced down." if self.forced_down else "It is down."
        return f"Its cell, {self.cell}, is silent." if heard is Reach.UNKNOWN else None


class Node(NamedTuple):
    id: str
    host_id: str
    name: str
    unavailable: bool


class TreeProvider(NamedTuple):
    """A node's own provider, or another in its tree."""

    id: str
    root_id: str
    name: str
    used: dict[str, int]
    published: Published | None


class ServerSummary(NamedTuple):
    """What an audit needs of a server."""

    id: str
    claim_id: str | None
    host: str | None
    deleted_at: float | None
    due_at: float | None
    vm_state: VmState
    task_state: str | None
    operation_id: str | None


class Allocation(NamedTuple):
    consumer_id: str
    provider_id: str
    resource_class: str
    used: int
    claimed: int


@dataclass(frozen=True)
class Snapshot:
    now: float
    down_time: float
    hosts: dict[str, Host]
    nodes: dict[str, Node]
    providers: dict[str, TreeProvider]
    claims: list[Claim]
    totals: dict[str, dict[str, Total]]
    # The providers whose totals do not match their claims, and the allocations of only those providers.
    irregular: set[str]
    allocations: list[Allocation]
    inconsistencies: list[Inconsistency]
    # The existing servers that a claim, an inconsistency or the caller names.
    servers: dict[str, ServerSummary]


# With a join, MariaDB would begin at the cells, and sort all hosts for each page.
_HEARD_AT = sa.select(cells.c.heard_at).where(cells.c.name == hosts.c.cell).scalar_subquery()
_HOSTS: sa.Select[*tuple[Any, ...]] = sa.select(*hosts.c[Host._fields[:-1]], _HEARD_AT).order_by(hosts.c.number)
_NODES = sa.select(*nodes.c[Node._fields])
_PROVIDERS = sa.select(*providers.c[TreeProvider._fields])
_SERVER_SUMMARIES = sa.select(*servers.c[ServerSummary._fields[:-1]], operations.c.id).outerjoin_from(
    servers, operations, operations.c.active_for == servers.c.id
)


def load_hosts(connection: sa.Connection, *conditions: sa.ColumnElement[bool], limit: int | None = None) -> list[Host]:
    return [Host(*row) for row in connection.execute(_HOSTS.where(*conditions).limit(limit))]


def hosts_after(connection: sa.Connection, number: int, limit: int) -> list[Host]:
    return load_hosts(connection, hosts.c.number > number, limit=limit)


def load_snapshot(
    connection: sa.Connection, host_ids: Sequence[str], now: float, down_time: float, server_ids: Collection[str] = ()
) -> Snapshot:
    host_nodes = {row.id: Node(*row) for row in _having(connection, _NODES, nodes.c.host_id, host_ids)}
    claims = CLAIMS.having(connection, "node_id", host_nodes)
    inconsistencies = load_inconsistencies(connection, "host_id", host_ids)
    named = {
        *server_ids,
        *(claim.server_id for claim in claims),
        *(inconsistency.server_id for inconsistency in inconsistencies),
    }
    in_trees = {row.id: TreeProvider(*row) for row in _having(connection, _PROVIDERS, providers.c.root_id, host_nodes)}
    totals = load_totals(connection, in_trees)
    unusual = irregular_providers(totals, claims)
    held = _having(connection, allocations.select(), allocations.c.provider_id, unusual & in_trees.keys())
    return Snapshot(
        now=now,
        down_time=down_time,
        hosts={host.id: host for host in load_hosts(connection, hosts.c.id.in_(host_ids))},
        nodes=host_nodes,
        providers=in_trees,
        claims=claims,
        totals=totals,
        irregular=unusual,
        allocations=[Allocation(*row) for row in held],
        inconsistencies=inconsistencies,
        servers={row[0]: ServerSummary(*row) for row in _having(connection, _SERVER_SUMMARIES, servers.c.id, named)},
    )


def _having(
    connection: sa.Connection,
    query: sa.Select[*tuple[Any, ...]],
    column: sa.ColumnElement[Any],
    values: Collection[str],
) -> Iterator[sa.Row[*tuple[Any, ...]]]:
    narrowed = query.where(column.in_(sa.bindparam("values", expanding=True)))
    return (row for some in chunks(values) for row in connection.execute(narrowed, {"values": some}).all())
