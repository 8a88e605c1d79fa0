"""Moving a node, with its provider and claims, from one host to a peer that also lists it.

Orders go only to a node's owner. So a node moves only when the owner cannot be working on it: the owner has answered
every order about the node, or the operator has fenced the owner. Missing heartbeats are not enough.
"""

import logging
from collections.abc import Collection

import sqlalchemy as sa
from msgspec.structs import replace

from wharfinger.apidb.hosts import node_takeover
from wharfinger.apidb.schema.catalog_tables import aggregate_hosts
from wharfinger.apidb.schema.server_locks import lock_servers
from wharfinger.apidb.schema.tables import CLAIMS, claims, hosts, node_bids, nodes
from wharfinger.common.db.database import Conflict
from wharfinger.conductor.cells import node_sync as listing
from wharfinger.conductor.engine.events import Event, NodeTakenOver
from wharfinger.placement import compute_nodes

LOG = logging.getLogger(__name__)

NODES_AT_ONCE = 50


def ready_nodes(connection: sa.Connection) -> list[str]:
    return list(
        connection.scalars(
            node_takeover.ALLOWED_TAKEOVERS.with_only_columns(nodes.c.id).distinct().limit(NODES_AT_ONCE)
        )
    )


def take_over(connection: sa.Connection, node_ids: Collection[str]) -> list[Event]:
    """Returns the events to commit in the same transaction."""
    server_ids = set(connection.scalars(sa.select(claims.c.server_id).where(claims.c.node_id.in_(node_ids))))
    lock_servers(connection, server_ids)
    # This locks out concurrent changes to the hosts, which touch the same providers.
    compute_nodes.touch(connection, node_ids)
    held = CLAIMS.having(connection, "node_id", sorted(node_ids))
    if {claim.server_id for claim in held} - server_ids:
        raise Conflict
    winners = connection.execute(
        node_takeover.ALLOWED_TAKEOVERS.where(nodes.c.id.in_(node_ids)).order_by(
            node_takeover.SUCCESSOR.c.number.desc()
        )
    )
    events: list[Event] = []
    for takeover in {takeover.node_id: takeover for takeover in winners}.values():
        connection.execute(nodes.update().where(nodes.c.id == takeover.node_id).values(host_id=takeover.heir_id))
        won = (node_bids.c.node_id == takeover.node_id, node_bids.c.host_id == takeover.heir_id)
        connection.execute(node_bids.delete().where(*won))
        if takeover.present:
            # The fenced owner still lists the node, so it becomes a candidate for the next takeover.
            connection.execute(
                node_bids.insert().values(node_id=takeover.node_id, host_id=takeover.owner_id, node=takeover.node)
            )
        joined, left = _aggregates(connection, takeover.heir_id), _aggregates(connection, takeover.owner_id)
        compute_nodes.change_aggregates(connection, [takeover.node_id], join=joined, leave=left - joined)
        disabled = connection.scalar(sa.select(hosts.c.disabled).where(hosts.c.id == takeover.heir_id))
        events += [NodeTakenOver(claim.server_id, claim.id) for claim in held if claim.node_id == takeover.node_id]
        # Only the operator can change what is recorded of a node.
        node = replace(takeover.node, name=takeover.name, storage_id=takeover.storage_id, connector=takeover.connector)
        events += listing.revise(connection, node, takeover.whole, disabled=bool(disabled))
        LOG.info("Node %s is taken over by host %s.", node.name, takeover.heir)
    return events


def _aggregates(connection: sa.Connection, host_id: str) -> set[str]:
    return set(connection.scalars(sa.select(aggregate_hosts.c.aggregate_uuid).filter_by(host_id=host_id)))
