"""Which hosts may take over the nodes of others that they list. See conductor/handover.py."""

from typing import Any

import sqlalchemy as sa

from wharfinger.apidb.tables import claims, hosts, node_bids, nodes

OWNER, HEIR = hosts.alias("owner"), hosts.alias("heir")

_FENCED = (OWNER.c.forced_down == sa.true()) | (OWNER.c.removed == sa.true())
_AT_WORK = sa.exists().where(claims.c.node_id == nodes.c.id, claims.c.action.is_not(None))

WINNING: sa.Select[*tuple[Any, ...]] = (
    sa.select(
        *node_bids.c["node_id", "node"],
        *nodes.c["present", "whole"],
        OWNER.c.id.label("owner_id"),
        HEIR.c.id.label("heir_id"),
        HEIR.c.name.label("heir"),
    )
    .select_from(node_bids)
    .join(nodes, nodes.c.id == node_bids.c.node_id)
    .join(OWNER, OWNER.c.id == nodes.c.host_id)
    .join(HEIR, HEIR.c.id == node_bids.c.host_id)
    # A cell is believed only about its own nodes.
    .where(HEIR.c.cell == OWNER.c.cell)
    .where(HEIR.c.up == sa.true(), HEIR.c.forced_down == sa.false(), HEIR.c.removed == sa.false())
    .where(_FENCED | ((nodes.c.present == sa.false()) & ~_AT_WORK))
)
