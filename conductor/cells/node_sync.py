"""Updating the API database's nodes from the nodes that hosts list. Only changed nodes are written."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from wharfinger.apidb.hosts import aggregate_changes
from wharfinger.apidb.schema.catalog_tables import aggregate_hosts
from wharfinger.apidb.schema.tables import claims, node_bids, nodes
from wharfinger.common import abilities
from wharfinger.common.db.database import Conflict
from wharfinger.common.db.rows import chunks
from wharfinger.common.model import Node
from wharfinger.common.protocol.messages import Wake
from wharfinger.conductor.engine.events import Event, InventoryChanged
from wharfinger.placement import compute_nodes
from wharfinger.placement.compute_nodes import IdTaken, NameTaken

__all__ = ["IdTaken", "Listing", "NameTaken", "StoredNode", "load", "record", "revise"]


class StoredNode(NamedTuple):
    id: str
    host_id: str
    name: str
    present: bool
    digest: str
    whole: dict[str, int]
    storage_id: str | None
    connector: dict[str, object]


_STORED = sa.select(*nodes.c[StoredNode._fields])


class Listing(NamedTuple):
    """The nodes that one host lists."""

    host_id: str
    nodes: Collection[Node]
    disabled: bool


def load(connection: sa.Connection, listed: Mapping[str, Collection[Node]]) -> dict[str, StoredNode]:
    """The nodes that these hosts own or list, by ID."""
    rows = connection.execute(_STORED.where(nodes.c.host_id.in_(listed))) if listed else ()
    stored = {row.id: StoredNode(*row) for row in rows}
    for ids in chunks({node.id for some in listed.values() for node in some} - stored.keys()):
        stored.update((row.id, StoredNode(*row)) for row in connection.execute(_STORED.where(nodes.c.id.in_(ids))))
    return stored


def record(connection: sa.Connection, listings: Sequence[Listing], stored: Mapping[str, StoredNode]) -> list[Event]:
    """Returns the events to commit in the same transaction. Listing another host's node only requests a takeover."""
    if not listings:
        return []
    listed = {(listing.host_id, node.id) for listing in listings for node in listing.nodes}
    host_ids = {listing.host_id for listing in listings}
    owners = {row.id: row.host_id for row in stored.values()}
    new = []
    for listing in listings:
        for node in listing.nodes:
            if node.id not in owners:
                owners[node.id] = listing.host_id
                new.append((listing, node))
    _insert(connection, new)

    # A node that is no longer listed keeps its provider and claims, because its guest may still exist.
    present = (row for row in stored.values() if row.present and row.host_id in host_ids)
    changed = [row.id for row in present if (row.host_id, row.id) not in listed]
    for ids in chunks(changed):
        connection.execute(nodes.update().where(nodes.c.id.in_(ids)).values(present=False, digest=""))
    requesters = set(connection.scalars(sa.select(node_bids.c.host_id).where(node_bids.c.host_id.in_(host_ids))))
    events: list[Event] = []
    for host_id, host_nodes, disabled in listings:
        foreign = {node.id: node for node in host_nodes if owners[node.id] != host_id}
        if foreign or host_id in requesters:
            _record_takeover_requests(connection, host_id, [foreign[node_id] for node_id in sorted(foreign)])
        for node in host_nodes:
            if node.id in foreign or (row := stored.get(node.id)) is None:
                continue
            named = msgspec.structs.replace(node, name=row.name) if node.name_may_vary else node
            if row.digest != _digest(named):
                events += revise(connection, named, row.whole, disabled=disabled)
                changed.append(node.id)
            if named.name != row.name:
                events += map(Wake, _servers_on(connection, node.id))
    compute_nodes.touch(connection, changed)
    return events


def revise(connection: sa.Connection, node: Node, was_whole: dict[str, int], *, disabled: bool) -> list[Event]:
    whole = _whole_node_resources(node) or was_whole
    connection.execute(nodes.update().where(nodes.c.id == node.id).values(whole=whole, **_values(node)))
    compute_nodes.publish(connection, node, disabled=disabled)
    if whole == was_whole:
        return []
    # The provider is now locked, so no new claim can use the old resource classes.
    return [InventoryChanged(key, node.id, tuple(was_whole), whole) for key in _servers_on(connection, node.id)]


def _servers_on(connection: sa.Connection, node_id: str) -> Sequence[str]:
    return connection.scalars(sa.select(claims.c.server_id).where(claims.c.node_id == node_id).distinct()).all()


def _insert(connection: sa.Connection, new: Sequence[tuple[Listing, Node]]) -> None:
    if not new:
        return
    rows = [
        {"id": node.id, "host_id": host.host_id, "whole": _whole_node_resources(node), **_values(node)}
        for host, node in new
    ]
    try:
        connection.execute(nodes.insert(), rows)
    except sa.exc.IntegrityError as error:
        raise Conflict from error
    compute_nodes.publish_all(connection, [(node, host.disabled) for host, node in new])
    members = aggregate_hosts.c.host_id.in_({host.host_id for host, _ in new})
    for host_id in connection.scalars(sa.select(aggregate_hosts.c.host_id).where(members).distinct()).all():
        aggregate_changes.sync_provider_aggregates(connection, host_id)


def _record_takeover_requests(connection: sa.Connection, host_id: str, listed: Collection[Node]) -> None:
    of_host = node_bids.c.host_id == host_id
    before = dict(connection.execute(sa.select(node_bids.c.node_id, node_bids.c.node).where(of_host)).all())
    after = {node.id: node for node in listed}
    for ids in chunks(node_id for node_id, node in before.items() if after.get(node_id) != node):
        connection.execute(node_bids.delete().where(of_host, node_bids.c.node_id.in_(ids)))
    if rows := [
        {"node_id": node.id, "host_id": host_id, "node": node} for node in listed if before.get(node.id) != node
    ]:
        connection.execute(node_bids.insert(), rows)


def _whole_node_resources(node: Node) -> dict[str, int]:
    return {name: inventory.total for name, inventory in node.inventory.items() if node.whole and inventory.total}


def _digest(node: Node) -> str:
    return hashlib.blake2b(msgspec.json.encode(node, order="sorted"), digest_size=16).hexdigest()


def _values(node: Node) -> dict[str, Any]:
    return {
        "name": node.name,
        "present": True,
        "unavailable": node.unavailable,
        "digest": _digest(node),
        "hypervisor_type": node.hypervisor_type,
        "hypervisor_version": node.hypervisor_version,
        "architecture": node.architecture,
        "cpu_info": node.cpu_info,
        "storage_id": node.storage_id,
        "resizes_a_copy": node.resizes_a_copy,
        # A host that awaits its upgrade does not say. In its release, only this driver binds ports.
        "binds_ports": node.hypervisor_type == "ironic" if node.binds_ports is None else node.binds_ports,
        "connector": node.connector,
        "abilities": tuple(trait for trait in node.traits if trait in abilities.ALL),
    }
