"""Hosts and their nodes, as the API, the scheduler and the conductor see them.

Every change to a host also writes its nodes' providers, in the same transaction. A claim locks the same rows, so it
cannot race with the change, and the scheduler sees the change in the providers' change feed.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from wharfinger.apidb.hosts.sites import Site
from wharfinger.apidb.schema.server_locks import wake_servers
from wharfinger.apidb.schema.tables import cells, claims, hosts, nodes
from wharfinger.common.abilities import Ability
from wharfinger.common.db.documents import Document
from wharfinger.common.db.rows import chunks, update_many
from wharfinger.placement import compute_nodes

# In the order of Site's fields.
_SITE_COLUMNS = (
    *nodes.c["id", "number", "name", "present", "hypervisor_type", "hypervisor_version", "architecture"],
    *nodes.c["storage_id", "resizes_a_copy", "binds_ports", "abilities", "unavailable", "connector"],
    *hosts.c["id", "number", "name", "address", "up", "disabled", "disabled_reason", "forced_down"],
    *hosts.c["boot_id", "release", "zone", "in_doubt", "problem", "removed", "failed_builds", "build_failed_at"],
    *cells.c["name", "heard_at"],
    hosts.c.fence_id,
    cells.c.peer_group,
)
_SITE = Document(nodes, Site.__struct_fields__, **dict(zip(Site.__struct_fields__, _SITE_COLUMNS, strict=True)))
_SITES = sa.select(_SITE).select_from(nodes.join(hosts).join(cells))
_as_site = msgspec.json.Decoder(Site).decode
_SOME_SITES = _SITES.where(nodes.c.id.in_(sa.bindparam("ids", expanding=True)))


def load_sites(connection: sa.Connection, node_ids: Collection[str] | None = None) -> dict[str, Site]:
    """The given nodes, or all, by ID."""
    if node_ids is None:
        rows = list(connection.scalars(_SITES.order_by(nodes.c.number)))
    else:
        rows = [row for ids in chunks(node_ids) for row in connection.scalars(_SOME_SITES, {"ids": ids})]
    return {site.node_id: site for site in map(_as_site, rows)}


def hypervisor_types(connection: sa.Connection) -> Sequence[str]:
    return connection.scalars(sa.select(nodes.c.hypervisor_type).where(nodes.c.present).distinct()).all()


def no_node_can(connection: sa.Connection, ability: Ability) -> bool:
    """False while the cloud has no node at all, since nothing is then known about its drivers."""
    present = sa.select(nodes.c.id).where(nodes.c.present).limit(1)
    able = present.where(sa.type_coerce(nodes.c.abilities, sa.Text).contains(f'"{ability}"', autoescape=True))
    return connection.scalar(able) is None and connection.scalar(present) is not None


def update_host(connection: sa.Connection, host_id: str, now: float, **values: Any) -> None:
    update_hosts(connection, {host_id: values}, now)


def update_hosts(connection: sa.Connection, changes: Mapping[str, Mapping[str, Any]], now: float) -> None:
    """Give each host ID its new column values, in the caller's transaction. Use this for every change to a host.

    It also writes the providers of the hosts' nodes. That takes the locks that a new claim needs, so a claim cannot
    race with the change, and it tells the scheduler. If the change decides whether an order can be sent, the servers
    that are waiting on those hosts become due. Unknown IDs are ignored.
    """
    if not changes:
        return
    rows = {host_id: {**values, "updated_at": now} for host_id, values in changes.items()}
    for values in rows.values():
        if values.get("forced_down") is False:
            values["fence_id"] = None
    update_many(connection, hosts, rows)
    by_status: dict[bool | None, list[str]] = {}
    for node_id, host_id in connection.execute(
        sa.select(*nodes.c["id", "host_id"]).where(nodes.c.host_id.in_(changes))
    ):
        by_status.setdefault(changes[host_id].get("disabled"), []).append(node_id)
    for disabled, node_ids in by_status.items():
        if disabled is None:
            compute_nodes.touch(connection, node_ids)
        else:
            compute_nodes.set_disabled(connection, node_ids, disabled)
    # These decide whether an order can be sent, or must be sent again.
    deciding = {"up", "boot_id", "forced_down", "in_doubt", "problem"}
    if awaited := [key for key, values in changes.items() if values.keys() & deciding]:
        on_hosts = sa.select(claims.c.server_id).where(claims.c.host_id.in_(awaited))
        wake_servers(connection, connection.scalars(on_hosts).all(), now, only_waiting=True)
