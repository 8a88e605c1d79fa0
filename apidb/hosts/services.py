"""Reading hosts and nodes for the compute service and hypervisor APIs."""

from collections.abc import Collection
from typing import Any

import msgspec
import sqlalchemy as sa

from wharfinger.apidb.hosts.sites import Reach, is_silent, reach
from wharfinger.apidb.schema.tables import cells, claims, hosts, nodes, servers
from wharfinger.common.db.documents import Document
from wharfinger.common.db.lookups import Lookup
from wharfinger.common.db.rows import KEYS, chunks
from wharfinger.common.model import Inventory
from wharfinger.placement.tables import providers


class Service(msgspec.Struct, frozen=True):
    """A compute host."""

    id: str
    number: int
    name: str
    # None is the default zone.
    zone: str | None
    up: bool
    disabled: bool
    disabled_reason: str | None
    forced_down: bool
    in_doubt: bool
    problem: str | None
    updated_at: float
    cell_heard_at: float

    @property
    def enabled(self) -> bool:
        return not (self.disabled or self.in_doubt or self.problem)

    def reach(self, now: float, service_down_time: float) -> Reach:
        silent = is_silent(self.cell_heard_at, now, service_down_time)
        return reach(up=self.up, forced_down=self.forced_down, cell_silent=silent)

    def heard_at(self) -> float:
        """Host heartbeats stay in the cell.

        The cell's own heartbeat counts for every host that it has not reported down.
        """
        return max(self.updated_at, self.cell_heard_at) if self.up else self.updated_at


class NodeUsage(msgspec.Struct, frozen=True):
    """A node's CPU information, inventory and usage."""

    cpu_info: dict[str, Any]
    inventories: dict[str, Inventory]
    used: dict[str, int]

    def total(self, resource_class: str) -> int:
        return self.inventories[resource_class].total if resource_class in self.inventories else 0

    def taken(self, resource_class: str) -> int:
        reserved = self.inventories[resource_class].reserved if resource_class in self.inventories else 0
        return reserved + self.used.get(resource_class, 0)


class HostedServer(msgspec.Struct, frozen=True):
    id: str
    number: int
    task_state: str | None
    guest_name: str | None


_NOT_REMOVED = hosts.c.removed == sa.false()
_as_service = msgspec.json.Decoder(Service).decode
_SERVICES = (
    sa.select(Document(hosts, Service.__struct_fields__, cell_heard_at=cells.c.heard_at))
    .select_from(hosts.join(cells))
    .where(_NOT_REMOVED)
    .order_by(hosts.c.number)
)
_NAMED_SERVICES = _SERVICES.where(hosts.c.name.in_(sa.bindparam("names", expanding=True)))
# The service of each server's host, by server ID.
BY_SERVER = Lookup(
    _SERVICES.order_by(None).join(servers, servers.c.host == hosts.c.name).where(servers.c.id.in_(KEYS)),
    lambda connection, rows: [_as_service(row[0]) for row in rows],
)


def load_services(connection: sa.Connection, names: Collection[str] | None = None) -> list[Service]:
    if names is None:
        return list(map(_as_service, connection.scalars(_SERVICES)))
    found = (row for some in chunks(names) for row in connection.scalars(_NAMED_SERVICES, {"names": some}).all())
    return [service for service in map(_as_service, found) if service.name in names]


def find_service(connection: sa.Connection, host_id: str) -> Service | None:
    return next(iter(find_services(connection, [host_id]).values()), None)


def find_services(connection: sa.Connection, host_ids: Collection[str]) -> dict[str, Service]:
    found = map(_as_service, connection.scalars(_SERVICES.where(hosts.c.id.in_(host_ids))))
    return {service.id: service for service in found}


def load_servers_with_claims(connection: sa.Connection, host_id: str) -> set[str]:
    """The servers that hold a claim on the host."""
    return set(connection.scalars(sa.select(claims.c.server_id).where(claims.c.host_id == host_id)))


def load_node_usage(connection: sa.Connection, node_ids: Collection[str]) -> dict[str, NodeUsage]:
    query = sa.select(nodes.c.id, nodes.c.cpu_info, providers.c.inventories, providers.c.used).outerjoin_from(
        nodes, providers, providers.c.id == nodes.c.id
    )
    return {
        node_id: NodeUsage(cpu_info, inventories or {}, used or {})
        for ids in chunks(node_ids)
        for node_id, cpu_info, inventories, used in connection.execute(query.where(nodes.c.id.in_(ids)))
    }


def load_hosted_servers(
    connection: sa.Connection, host_names: Collection[str]
) -> dict[tuple[str, str], list[HostedServer]]:
    """The servers on these hosts that are not deleted, by host and node."""
    query = sa.select(*servers.c["host", "node", "id", "number", "task_state", "guest_name"]).where(
        servers.c.deleted_at.is_(None)
    )
    hosted: dict[tuple[str, str], list[HostedServer]] = {}
    for names in chunks(host_names):
        for host, node, *rest in connection.execute(query.where(servers.c.host.in_(names)).order_by(servers.c.number)):
            hosted.setdefault((host, node), []).append(HostedServer(*rest))
    return hosted
