"""Keeping the API database's nodes in step with what hosts list. Only a node that has changed is written."""

import hashlib
from collections.abc import Collection
from typing import Any

import msgspec
import sqlalchemy as sa

from wharfinger.apidb import zoning
from wharfinger.apidb.tables import claims, node_bids, nodes
from wharfinger.common import abilities
from wharfinger.common.db.database import Conflict
from wharfinger.common.db.rows import chunks
from wharfinger.common.model import Node
from wharfinger.conductor.events import Event, Reclassed
from wharfinger.placement import compute_nodes

_STORED = sa.select(*nodes.c["id", "host_id", "present", "digest", "whole"])


class NameTaken(Exception):
    pass


def record(connection: sa.Connection, host_id: str, listed: Collection[Node], *, disabled: bool) -> list[Event]:
    """A node of another host is only bid for. Returns what must be committed with this."""
    by_id = {node.id: node for node in listed}
    stored = {row.id: row for row in connection.execute(_STORED.where(nodes.c.host_id == host_id))}
    for ids in chunks(by_id.keys() - stored.keys()):
        stored.update((row.id, row) for row in connection.execute(_STORED.where(nodes.c.id.in_(ids))))
    foreign = {row.id for row in stored.values() if row.host_id != host_id}
    _record_bids(connection, host_id, [by_id[node_id] for node_id in sorted(foreign)])

    # A node that leaves the list keeps its provider and claims: a missing record proves nothing.
    unlisted = [row.id for row in stored.values() if row.present and row.id not in by_id]
    for ids in chunks(unlisted):
        connection.execute(nodes.update().where(nodes.c.id.in_(ids)).values(present=False, digest=""))
    events: list[Event] = []
    changed = []
    for node in listed:
        row = stored.get(node.id)
        if row is None:
            _insert(connection, host_id, node, disabled)
        elif row.host_id == host_id and row.digest != _digest(node):
            events += revise(connection, node, row.whole, disabled=disabled)
            changed.append(node.id)
    compute_nodes.touch(connection, unlisted + changed)
    if by_id.keys() - stored.keys():
        zoning.mirror(connection, host_id)
    return events


def revise(connection: sa.Connection, node: Node, was_whole: dict[str, int], *, disabled: bool) -> list[Event]:
    whole = _whole(node) or was_whole
    connection.execute(nodes.update().where(nodes.c.id == node.id).values(whole=whole, **_values(node)))
    _publish(connection, node, disabled)
    if whole == was_whole:
        return []
    # The provider is locked by now, so no claim of the old classes can follow.
    tenants = connection.scalars(sa.select(claims.c.server_id).where(claims.c.node_id == node.id).distinct())
    return [Reclassed(server_id, node.id, tuple(was_whole), whole) for server_id in tenants]


def _insert(connection: sa.Connection, host_id: str, node: Node, disabled: bool) -> None:
    try:
        connection.execute(nodes.insert().values(id=node.id, host_id=host_id, whole=_whole(node), **_values(node)))
    except sa.exc.IntegrityError as error:
        raise Conflict from error
    _publish(connection, node, disabled)


def _publish(connection: sa.Connection, node: Node, disabled: bool) -> None:
    try:
        compute_nodes.publish(connection, node, disabled=disabled)
    except compute_nodes.NameTaken:
        raise NameTaken(node.name) from None


def _record_bids(connection: sa.Connection, host_id: str, wanted: Collection[Node]) -> None:
    own = node_bids.c.host_id == host_id
    before = dict(connection.execute(sa.select(node_bids.c.node_id, node_bids.c.node).where(own)).all())
    after = {node.id: node for node in wanted}
    for ids in chunks(node_id for node_id, node in before.items() if after.get(node_id) != node):
        connection.execute(node_bids.delete().where(own, node_bids.c.node_id.in_(ids)))
    if rows := [
        {"node_id": node.id, "host_id": host_id, "node": node} for node in wanted if before.get(node.id) != node
    ]:
        connection.execute(node_bids.insert(), rows)


def _whole(node: Node) -> dict[str, int]:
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
        "connector": node.connector,
        "abilities": tuple(trait for trait in node.traits if trait in abilities.ALL),
    }
