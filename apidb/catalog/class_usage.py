"""A project's usage of each resource class, for unified limits.

Allocations cannot be summed for this. An accepted server has none yet, and a deleted one keeps its own until its host
answers.
"""

from collections import Counter

import msgspec
import sqlalchemy as sa

from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.schema.tables import CLAIMS, operations, servers
from wharfinger.common.model import Flavor, Image, resources_of

_COUNTED = (
    servers.c.project_id == sa.bindparam("project_id"),
    servers.c.deleted_at.is_(None),
    servers.c.vm_state != VmState.SOFT_DELETED,
)
_GROWING = (
    sa.select(operations.c.server_id, operations.c.state)
    .join_from(operations, servers, operations.c.active_for == servers.c.id)
    .where(operations.c.kind.in_(["resize", "unshelve"]), *_COUNTED)
)
# As text, so that each kind of server is decoded once. Most images are large, and request no resources.
_IMAGE = sa.type_coerce(servers.c.image, sa.Text)
_SERVERS = sa.select(
    servers.c.id,
    servers.c.claim_id.is_not(None) | (servers.c.vm_state == VmState.BUILDING),
    sa.type_coerce(servers.c.flavor, sa.Text),
    servers.c.image_id,
    sa.case((_IMAGE.contains('"resources:'), _IMAGE)),
).where(*_COUNTED)


def count_classes(connection: sa.Connection, project_id: str) -> Counter[str]:
    """What the project's servers hold of hosts, or are about to. During a resize, the larger amount counts.

    The project's lock stops new requests, but not conductors. So operations are read first: one that ends meanwhile
    is then counted either by itself or by its result.
    """
    project = {"project_id": project_id}
    growing = dict(connection.execute(_GROWING, project).all())
    held = {server_id: Counter[str]() for server_id in growing}
    for claim in CLAIMS.having(connection, "server_id", list(growing)):
        held[claim.server_id] |= Counter({} if claim.releasing else claim.totals)
    used, kinds = Counter[str](), Counter[tuple[str, str, str | None]]()
    for server_id, needs_host, flavor, image_id, image in connection.execute(_SERVERS, project):
        if server_id in growing:
            new = growing[server_id].get("flavor")
            flavors = [flavor, *([msgspec.json.encode(new).decode()] if new else [])]
            for either in flavors:
                held[server_id] |= _resources(either, image_id, image)
            used.update(held[server_id])
        elif needs_host:
            kinds[flavor, image_id, image] += 1
    for kind, count in kinds.items():
        used.update({name: amount * count for name, amount in _resources(*kind).items()})
    return used


def _resources(flavor: str, image_id: str, image: str | None) -> Counter[str]:
    described = msgspec.json.decode(image, type=Image) if image else Image(id=image_id)
    return Counter(resources_of(msgspec.json.decode(flavor, type=Flavor), described))
