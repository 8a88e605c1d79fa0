"""Finding the disks that survive the loss of their host, because another host has the same storage."""

from collections.abc import Collection

import sqlalchemy as sa

from wharfinger.apidb.records.server import Server
from wharfinger.apidb.schema.tables import claims, hosts, nodes

_OTHER = nodes.alias("other")
_REACHED = (
    sa.select(_OTHER.c.id)
    .join(hosts, hosts.c.id == _OTHER.c.host_id)
    .where(_OTHER.c.storage_id == nodes.c.storage_id, _OTHER.c.host_id != nodes.c.host_id, ~hosts.c.removed)
)


def load_shared(connection: sa.Connection, node_ids: Collection[str]) -> dict[str, str]:
    """The storage ID of each of these nodes that shares its storage with another host, in any state."""
    query = sa.select(nodes.c.id, nodes.c.storage_id).where(nodes.c.id.in_(node_ids), _REACHED.exists())
    return dict(connection.execute(query).all())


def shared_storage_of(connection: sa.Connection, server: Server) -> str | None:
    node_ids = connection.scalars(sa.select(claims.c.node_id).where(claims.c.id == server.claim_id)).all()
    return next(iter(load_shared(connection, node_ids).values()), None)


def surviving_storage(connection: sa.Connection, server: Server) -> str | None:
    """The storage that the server's next host must have, so that an evacuation loses no data."""
    return shared_storage_of(connection, server) if server.has_data_on_host else None


def host_has_storage(connection: sa.Connection, host: str, storage_id: str) -> bool:
    query = sa.select(nodes.c.id).join(hosts).where(hosts.c.name == host, nodes.c.storage_id == storage_id)
    return connection.scalar(query.limit(1)) is not None
