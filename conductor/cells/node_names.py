"""Whether a new node's name and UUID are its host's to take. Each can belong to only one resource provider."""

import itertools
import uuid
from collections.abc import Collection, Iterator, Mapping

import sqlalchemy as sa

from wharfinger.apidb.schema.catalog_tables import enrolments
from wharfinger.apidb.schema.tables import nodes
from wharfinger.common.db.rows import chunks
from wharfinger.common.model import Node
from wharfinger.common.node_ids import sole_node_id
from wharfinger.placement.providers import load_providers

_WITHOUT_NODES = sa.select(*enrolments.c["host_id", "name"]).where(
    enrolments.c.host_id.is_not(None), ~sa.exists().where(nodes.c.host_id == enrolments.c.host_id)
)


class NodeNames:
    def __init__(self, connection: sa.Connection, new: Mapping[str, Collection[Node]]) -> None:
        """`new` has each host's new nodes. If there are none, nothing is read."""
        listed = [(host_id, node) for host_id, some in new.items() for node in some]
        providers = load_providers(connection, {node.id for _, node in listed}).values()
        # `node_sync` refuses the host if the provider has a parent or an inventory.
        self._adoptable = {found.id for found in providers if not (found.parent_id or found.inventories)}
        names = {name for _, node in listed if node.name != node.id for name in _shortenings(node.name)}
        queries = (sa.select(enrolments.c.name).where(enrolments.c.name.in_(some)) for some in chunks(sorted(names)))
        self._enrolled = {name for query in queries for name in connection.scalars(query)}
        self._reserved: dict[str, str] = {}
        if any(uuid.UUID(node.id).version == 5 and node.id != sole_node_id(host_id) for host_id, node in listed):
            self._reserved = {sole_node_id(host_id): name for host_id, name in connection.execute(_WITHOUT_NODES)}

    def objections(self, host: str, node: Node) -> Iterator[str]:
        if node.name != node.id:
            closest = next((name for name in reversed(_shortenings(node.name)) if name in self._enrolled), host)
            if not _is_named_after(node.name, host):
                yield "its node is not named after it"
            elif closest == node.name != host or len(closest) > len(host):
                yield f"its node is named after {closest}"
        if node.id in self._adoptable:
            yield "its node has the UUID of an existing resource provider"
        if (owner := self._reserved.get(node.id, host)) != host:
            yield f"its node has the UUID of {owner}'s"


def _is_named_after(node: str, host: str) -> bool:
    """Either name may be the other with a domain."""
    shorter, longer = sorted((f"{node.lower()}.", f"{host.lower()}."), key=len)
    return longer.startswith(shorter)


def _shortenings(name: str) -> list[str]:
    """For a.b.c: a, a.b and a.b.c."""
    return list(itertools.accumulate(name.split("."), "{}.{}".format))
