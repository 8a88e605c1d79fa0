"""Reading host aggregates. They are changed in aggregate_changes.py."""

from collections.abc import Collection

import msgspec
import sqlalchemy as sa

from wharfinger.apidb.schema.catalog_tables import aggregate_hosts, aggregates
from wharfinger.apidb.schema.tables import hosts
from wharfinger.common.db.rows import Records, chunks

ZONE_KEY = "availability_zone"


class Aggregate(msgspec.Struct, frozen=True, kw_only=True):
    # Assigned by the database.
    id: int = 0
    uuid: str
    name: str
    metadata: dict[str, str]
    created_at: float
    updated_at: float | None = None

    @property
    def zone(self) -> str | None:
        return self.metadata.get(ZONE_KEY)


AGGREGATES = Records(aggregates, Aggregate)


def load_host_aggregates(
    connection: sa.Connection, host_ids: Collection[str] | None = None
) -> dict[str, tuple[Aggregate, ...]]:
    """The aggregates of the given hosts, or of all, by host ID. A host that is in none is left out."""
    members = sa.select(*aggregate_hosts.c["host_id", "aggregate_uuid"])
    queries = (
        [members]
        if host_ids is None
        else [members.where(aggregate_hosts.c.host_id.in_(ids)) for ids in chunks(host_ids)]
    )
    pairs = [pair for query in queries for pair in connection.execute(query)]
    by_uuid = {found.uuid: found for found in AGGREGATES.having(connection, "uuid", {uuid for _, uuid in pairs})}
    by_host: dict[str, tuple[Aggregate, ...]] = {}
    for host_id, uuid in pairs:
        # Outside a transaction, an aggregate may be deleted between the two reads.
        if uuid in by_uuid:
            by_host[host_id] = (*by_host.get(host_id, ()), by_uuid[uuid])
    return by_host


def load_aggregates(connection: sa.Connection) -> list[Aggregate]:
    return AGGREGATES.read(connection, AGGREGATES.select.order_by(aggregates.c.id))


def load_empty_aggregates(connection: sa.Connection) -> list[Aggregate]:
    has_host = sa.exists().where(aggregate_hosts.c.aggregate_uuid == aggregates.c.uuid)
    return AGGREGATES.read(connection, AGGREGATES.select.where(~has_host))


def load_host_names(connection: sa.Connection, uuids: Collection[str]) -> dict[str, list[str]]:
    """The hosts of each of these aggregates."""
    names: dict[str, list[str]] = {uuid: [] for uuid in uuids}
    members = sa.select(aggregate_hosts.c.aggregate_uuid, hosts.c.name).join_from(aggregate_hosts, hosts)
    for some in chunks(names):
        of_these = members.where(aggregate_hosts.c.aggregate_uuid.in_(some)).order_by(hosts.c.name)
        for uuid, name in connection.execute(of_these):
            names[uuid].append(name)
    return names
