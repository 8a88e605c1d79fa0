"""Removing a host, which is the operator's statement that none of our guests runs there.

The API marks the host and wakes its servers. A conductor, the only writer of claims, drops their claims. Then the host
is deleted.
"""

import sqlalchemy as sa

from wharfinger.apidb.hosts import enrolments, node_takeover
from wharfinger.apidb.hosts.nodes import update_host
from wharfinger.apidb.schema.server_locks import wake_servers
from wharfinger.apidb.schema.tables import claims, hosts, nodes, removed_hosts
from wharfinger.common.db.locks import lock_rows
from wharfinger.placement import compute_nodes


class HostInUse(Exception):
    """A server is on the host, or is being moved to or from it."""


def begin_removal(connection: sa.Connection, host_id: str, now: float) -> None:
    # This takes the locks that a new claim on the host would need.
    update_host(connection, host_id, now, removed=True)
    on_host = sa.select(claims.c.server_id).where(claims.c.host_id == host_id)
    if server_id := connection.scalar(on_host.where(claims.c.releasing == sa.false()).limit(1)):
        raise HostInUse(server_id)
    # Given a subquery, MariaDB's UPDATE would read every server.
    wake_servers(connection, connection.scalars(on_host).all(), now)
    finish_removal(connection, host_id)


def ready_for_removal(connection: sa.Connection) -> list[str]:
    return list(connection.scalars(sa.select(hosts.c.id).where(*_READY)))


def finish_removal(connection: sa.Connection, host_id: str) -> None:
    """Does nothing while the host has a claim, or has a node that another host is about to take over."""
    this = hosts.c.id == host_id
    lock_rows(connection, hosts, this)
    boot_id = connection.scalar(sa.select(hosts.c.boot_id).where(this, *_READY))
    if boot_id is None:
        return
    enrolments.remember_aggregates(connection, host_id)
    compute_nodes.remove(connection, list(connection.scalars(sa.select(nodes.c.id).where(nodes.c.host_id == host_id))))
    connection.execute(nodes.delete().where(nodes.c.host_id == host_id))
    connection.execute(hosts.delete().where(this))
    connection.execute(removed_hosts.insert().values(id=host_id, boot_id=boot_id))


_READY = (
    hosts.c.removed == sa.true(),
    ~sa.exists().where(claims.c.host_id == hosts.c.id),
    ~node_takeover.ALLOWED_TAKEOVERS.where(node_takeover.OWNER.c.id == hosts.c.id).exists(),
)
