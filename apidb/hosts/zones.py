"""Looking up availability zones. A zone has no record of its own: it exists while a host is in it."""

import sqlalchemy as sa

from wharfinger.apidb.schema.tables import hosts, nodes


def zone_exists(connection: sa.Connection, name: str, default_zone: str) -> bool:
    """Whether the zone has a host that is not disabled."""
    in_zone = sa.func.coalesce(hosts.c.zone, default_zone) == name
    in_use = (hosts.c.disabled == sa.false(), hosts.c.removed == sa.false())
    return connection.scalar(sa.select(hosts.c.id).where(in_zone, *in_use).limit(1)) is not None


def zone_of_node(connection: sa.Connection, host: str | None, node: str | None, default_zone: str) -> str | None:
    """Returns None if no node matches. A name that is None matches any host or node."""
    names = [column == name for column, name in ((hosts.c.name, host), (nodes.c.name, node)) if name is not None]
    zones = sa.select(hosts.c.zone).join_from(hosts, nodes).where(nodes.c.present, hosts.c.removed == sa.false())
    found = connection.execute(zones.where(*names).limit(1)).first()
    return None if found is None else found.zone or default_zone
