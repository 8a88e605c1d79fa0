"""Which hosts may take over the nodes of others: only declared peers. See conductor/cells/node_takeover.py."""

from typing import Any

import sqlalchemy as sa

from wharfinger.apidb.schema.catalog_tables import enrolments
from wharfinger.apidb.schema.tables import claims, hosts, node_bids, nodes

OWNER, HEIR = hosts.alias("owner"), hosts.alias("heir")
_OF_OWNER, _OF_HEIR = enrolments.alias("of_owner"), enrolments.alias("of_heir")

_PEERS = sa.exists().where(
    _OF_OWNER.c.name == OWNER.c.name,
    _OF_HEIR.c.name == HEIR.c.name,
    _OF_OWNER.c.peer_group == _OF_HEIR.c.peer_group,
    # A cell is believed only about its own nodes.
    HEIR.c.cell == OWNER.c.cell,
)
_BIDS = (
    node_bids.join(nodes, nodes.c.id == node_bids.c.node_id)
    .join(OWNER, OWNER.c.id == nodes.c.host_id)
    .join(HEIR, HEIR.c.id == node_bids.c.host_id)
)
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
    .select_from(_BIDS)
    .where(_PEERS)
    .where(HEIR.c.up == sa.true(), HEIR.c.forced_down == sa.false(), HEIR.c.removed == sa.false())
    .where(_FENCED | ((nodes.c.present == sa.false()) & ~_AT_WORK))
)
# The names of a bidder and of an owner that is no peer of it, and how many nodes that is about.
BARRED = (
    sa.select(HEIR.c.name, OWNER.c.name, sa.func.count())
    .select_from(_BIDS)
    .where(~_PEERS)
    .group_by(HEIR.c.name, OWNER.c.name)
)
