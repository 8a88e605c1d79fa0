"""Passing a node, with its provider and claims, from one host to a peer that lists it.

Orders go only to a node's owner, so a node passes only when the owner can have no work on it: every order about it is
answered, or the operator has fenced the owner. Silence is not enough.
"""

import logging
from collections.abc import Collection

import sqlalchemy as sa

from wharfinger.apidb.hosts import node_takeover
from wharfinger.apidb.schema.catalog_tables import aggregate_hosts
from wharfinger.apidb.schema.tables import CLAIMS, claims, hosts, node_bids, nodes
from wharfinger.apidb.servers.requests import lock_servers
from wharfinger.common.db.database import Conflict
from wharfinger.conductor.cells import node_sync as listing
from wharfinger.conductor.engine.events import Event, HandedOver
from wharfinger.placement import compute_nodes

LOG = logging.getLogger(__name__)

NODES_AT_ONCE = 50


def due(connection: sa.Connection) -> list[str]:
    return list(connection.scalars(node_takeover.WINNING.with_only_columns(nodes.c.id).distinct().limit(NODES_AT_ONCE)))


def hand_over(connection: sa.Connection, node_ids: Collection[str]) -> list[Event]:
    """Returns what must be committed with this."""
    tenants = set(connection.scalars(sa.select(claims.c.server_id).where(claims.c.node_id.in_(node_ids))))
    lock_servers(connection, tenants)
    # Changing a host touches these too.
    compute_nodes.touch(connection, node_ids)
    held = CLAIMS.having(connection, "node_id", sorted(node_ids))
    if {claim.server_id for claim in held} - tenants:
        raise Conflict
    winners = connection.execute(
        node_takeover.WINNING.where(nodes.c.id.in_(node_ids)).order_by(node_takeover.HEIR.c.number.desc())
    )
    events: list[Event] = []
    for bid in {bid.node_id: bid for bid in winners}.values():
        connection.execute(nodes.update().where(nodes.c.id == bid.node_id).values(host_id=bid.heir_id))
        won = (node_bids.c.node_id == bid.node_id, node_bids.c.host_id == bid.heir_id)
        connection.execute(node_bids.delete().where(*won))
        if bid.present:
            # The owner that was fenced lists it still, and so stands by in its turn.
            connection.execute(node_bids.insert().values(node_id=bid.node_id, host_id=bid.owner_id, node=bid.node))
        joined, left = _aggregates(connection, bid.heir_id), _aggregates(connection, bid.owner_id)
        compute_nodes.change_aggregates(connection, [bid.node_id], join=joined, leave=left - joined)
        disabled = connection.scalar(sa.select(hosts.c.disabled).where(hosts.c.id == bid.heir_id))
        events += [HandedOver(claim.server_id, claim.id) for claim in held if claim.node_id == bid.node_id]
        events += listing.revise(connection, bid.node, bid.whole, disabled=bool(disabled))
        LOG.info("Node %s passes to the host %s.", bid.node.name, bid.heir)
    return events


def _aggregates(connection: sa.Connection, host_id: str) -> set[str]:
    return set(connection.scalars(sa.select(aggregate_hosts.c.aggregate_uuid).filter_by(host_id=host_id)))
