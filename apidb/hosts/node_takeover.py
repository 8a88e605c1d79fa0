"""Which hosts may take over the nodes of others: only declared peers. See conductor/cells/node_takeover.py."""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from wharfinger.apidb.schema.catalog_tables import enrolments
from wharfinger.apidb.schema.tables import claims, hosts, node_bids, nodes
from wharfinger.common.db.rows import chunks

OWNER, SUCCESSOR = hosts.alias("owner"), hosts.alias("heir")
_OWNER_ENROLMENT, _SUCCESSOR_ENROLMENT = enrolments.alias("of_owner"), enrolments.alias("of_heir")

_PEERS = sa.exists().where(
    _OWNER_ENROLMENT.c.name == OWNER.c.name,
    _SUCCESSOR_ENROLMENT.c.name == SUCCESSOR.c.name,
    _OWNER_ENROLMENT.c.peer_group == _SUCCESSOR_ENROLMENT.c.peer_group,
    # A cell is trusted only about its own nodes.
    SUCCESSOR.c.cell == OWNER.c.cell,
)
_REQUESTS = (
    node_bids.join(nodes, nodes.c.id == node_bids.c.node_id)
    .join(OWNER, OWNER.c.id == nodes.c.host_id)
    .join(SUCCESSOR, SUCCESSOR.c.id == node_bids.c.host_id)
)
_FENCED = (OWNER.c.forced_down == sa.true()) | (OWNER.c.removed == sa.true())
_HAS_PENDING_ORDER = sa.exists().where(claims.c.node_id == nodes.c.id, claims.c.action.is_not(None))

ALLOWED_TAKEOVERS: sa.Select[*tuple[Any, ...]] = (
    sa.select(
        *node_bids.c["node_id", "node"],
        *nodes.c["name", "present", "whole", "storage_id", "connector"],
        OWNER.c.id.label("owner_id"),
        SUCCESSOR.c.id.label("heir_id"),
        SUCCESSOR.c.name.label("heir"),
    )
    .select_from(_REQUESTS)
    .where(_PEERS)
    .where(SUCCESSOR.c.up == sa.true(), SUCCESSOR.c.forced_down == sa.false(), SUCCESSOR.c.removed == sa.false())
    .where(_FENCED | ((nodes.c.present == sa.false()) & ~_HAS_PENDING_ORDER))
)
# The name of a host that asks for nodes, the name of their owner, which is not its peer, and the number of nodes.
REFUSED_TAKEOVERS = (
    sa.select(SUCCESSOR.c.name, OWNER.c.name, sa.func.count())
    .select_from(_REQUESTS)
    .where(~_PEERS)
    .group_by(SUCCESSOR.c.name, OWNER.c.name)
)


def nodes_of_peers(connection: sa.Connection, host_id: str, node_ids: Collection[str]) -> set[str]:
    """Those of the nodes that belong to a peer of the host."""
    owned = nodes.join(OWNER, OWNER.c.id == nodes.c.host_id).join(SUCCESSOR, SUCCESSOR.c.id == host_id)
    query = sa.select(nodes.c.id).select_from(owned).where(_PEERS)
    return {key for ids in chunks(sorted(node_ids)) for key in connection.scalars(query.where(nodes.c.id.in_(ids)))}
