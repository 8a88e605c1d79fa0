"""Enrolments: the ID, key, cell, aggregates and peer group that an operator gives a host before it joins.

An enrolment is keyed by host name, so it remains after the host is removed and applies to a reinstalled host. Enrolling
and joining both take the aggregates lock, so whichever comes second sees the other.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import sqlalchemy as sa

from wharfinger.apidb.hosts import aggregate_changes
from wharfinger.apidb.hosts.aggregate_changes import Refused
from wharfinger.apidb.hosts.aggregates import AGGREGATES, load_host_aggregates
from wharfinger.apidb.schema.catalog_tables import enrolments
from wharfinger.apidb.schema.named_locks import take_named_lock
from wharfinger.apidb.schema.tables import cells, hosts
from wharfinger.common.db.rows import chunks
from wharfinger.common.model import HostDescription


class Enrolment(NamedTuple):
    name: str
    cell: str
    # The aggregates to which the host is added when it joins. Any that were deleted in the meantime are skipped.
    aggregate_uuids: tuple[str, ...] = ()
    # A host can take over nodes only from a host in the same peer group and the same cell.
    peer_group: str | None = None
    # None for a peer of release 0.1.0 that has no credentials yet.
    host_id: str | None = None
    # None if the host has no valid credentials.
    public_key: str | None = None
    # The host's boot ID when it got this key. A daemon must restart to use a new key, and then has another boot ID.
    earlier_boot_id: str | None = None


_JOINED = sa.select(*hosts.c["name", "id", "cell", "boot_id"]).where(~hosts.c.removed)
_HAS_KEY = enrolments.c.public_key.is_not(None)
_HAS_USED_KEY = sa.exists().where(
    enrolments.c.host_id == hosts.c.id, _HAS_KEY, enrolments.c.earlier_boot_id.is_distinct_from(hosts.c.boot_id)
)


def load(connection: sa.Connection) -> list[Enrolment]:
    return [Enrolment(*row) for row in connection.execute(enrolments.select().order_by(enrolments.c.name))]


def find(connection: sa.Connection, name: str) -> Enrolment:
    """The host's enrolment, or a blank one. Either way it has the ID with which the host has joined, if it has."""
    row = connection.execute(enrolments.select().where(enrolments.c.name == name)).first()
    enrolment = Enrolment(*row) if row else Enrolment(name, cell="")
    host = connection.execute(_JOINED.where(hosts.c.name == name)).first()
    return enrolment._replace(host_id=host.id, cell=host.cell) if host else enrolment


def public_keys(connection: sa.Connection, cell: str) -> dict[str, str]:
    """By host ID."""
    query = sa.select(*enrolments.c["host_id", "public_key"]).where(enrolments.c.cell == cell, _HAS_KEY)
    return dict(connection.execute(query).all())


def has_credentials(connection: sa.Connection, host_id: str) -> bool:
    """Whether the host is enrolled, and has not been revoked."""
    return bool(connection.scalar(sa.select(enrolments.c.host_id).where(enrolments.c.host_id == host_id, _HAS_KEY)))


def connected(connection: sa.Connection, host_ids: Collection[str]) -> set[str]:
    """Those of the hosts that have used their current credentials. The silence of any other host means nothing."""
    query = sa.select(hosts.c.id).where(_HAS_USED_KEY)
    return {host_id for ids in chunks(host_ids) for host_id in connection.scalars(query.where(hosts.c.id.in_(ids)))}


def aggregate_uuids(connection: sa.Connection, names: Collection[str]) -> tuple[str, ...]:
    found = AGGREGATES.having(connection, "name", names)
    if missing := sorted(set(names) - {aggregate.name for aggregate in found}):
        raise Refused(f"There is no aggregate named {missing[0]!r}")
    return tuple(sorted(aggregate.uuid for aggregate in found))


def require_unchanged(connection: sa.Connection, seen: Enrolment) -> None:
    """A change that was prepared from `seen` must not bring back a key that has been revoked since."""
    take_named_lock(connection, "aggregates")
    if find(connection, seen.name) != seen:
        raise Refused(f"The enrolment of {seen.name} has changed meanwhile. Run the command again")


def enrol(connection: sa.Connection, enrolment: Enrolment) -> None:
    """Replace the enrolment of that name. Raises Refused if it contradicts what is known of this host or another."""
    take_named_lock(connection, "aggregates")
    name, earlier = enrolment.name, find(connection, enrolment.name)
    if connection.scalar(sa.select(cells.c.name).where(cells.c.name == enrolment.cell)) is None:
        raise Refused(f"There is no cell named {enrolment.cell!r}")
    host = connection.execute(_JOINED.where(hosts.c.name == name)).first()
    if host and host.id != enrolment.host_id:
        raise Refused(f"Another host is named {name}, with the ID {host.id}. First delete its compute service")
    if host and host.cell != enrolment.cell:
        raise Refused(f"Host {name} is in the cell {host.cell}. To move it, first delete its compute service")
    for table, column in ((hosts, hosts.c.id), (enrolments, enrolments.c.host_id)):
        if other := connection.scalar(sa.select(table.c.name).where(column == enrolment.host_id, table.c.name != name)):
            raise Refused(f"The host {other} has the ID {enrolment.host_id}")
    aggregate_changes.require_single_zone(name, AGGREGATES.having(connection, "uuid", enrolment.aggregate_uuids))
    if enrolment.public_key != earlier.public_key:
        enrolment = enrolment._replace(earlier_boot_id=host.boot_id if host else None)
    forget(connection, name)
    connection.execute(enrolments.insert(), enrolment._asdict())


def revoke(connection: sa.Connection, name: str) -> None:
    take_named_lock(connection, "aggregates")
    connection.execute(enrolments.update().where(enrolments.c.name == name).values(public_key=None))


def forget(connection: sa.Connection, name: str) -> None:
    connection.execute(enrolments.delete().where(enrolments.c.name == name))


def apply(connection: sa.Connection, joining: Mapping[str, HostDescription], now: float) -> None:
    """Apply the enrolments of hosts that join in this transaction, before they have any node.

    Raises Refused unless each is enrolled with its ID, its name and its cell.
    """
    take_named_lock(connection, "aggregates")
    found = connection.execute(enrolments.select().where(enrolments.c.host_id.in_(joining), _HAS_KEY))
    by_id = {row.host_id: Enrolment(*row) for row in found}
    for name, host_id, cell, _ in connection.execute(_JOINED.where(hosts.c.id.in_(joining))).all():
        if not (enrolment := by_id.get(host_id)):
            raise Refused(f"Host {name} is not enrolled")
        if enrolment.name != name:
            raise Refused(f"This host is enrolled as {enrolment.name}, but [DEFAULT] host is {name}")
        if enrolment.cell != cell:
            raise Refused(f"Host {name} is enrolled in the cell {enrolment.cell}, but is on the bus of {cell}")
        if enrolment.aggregate_uuids:
            # The host has no servers yet, so its previous zone does not matter.
            join_aggregates(connection, enrolment, "", now)


def join_aggregates(connection: sa.Connection, enrolment: Enrolment, default_zone: str, now: float) -> None:
    """Add the host to the aggregates of its enrolment, if it has joined."""
    if host_id := connection.scalar(sa.select(hosts.c.id).where(hosts.c.id == enrolment.host_id, ~hosts.c.removed)):
        joined = {aggregate.uuid for aggregate in load_host_aggregates(connection, [host_id]).get(host_id, ())}
        for aggregate in AGGREGATES.having(connection, "uuid", sorted(set(enrolment.aggregate_uuids) - joined)):
            aggregate_changes.AggregateEditor(connection, aggregate.id, default_zone, now).add_host(enrolment.name)


def remember_aggregates(connection: sa.Connection, host_id: str) -> None:
    """Save the aggregates of a host that is being removed in its enrolment, for when it returns.

    A host that was enrolled without aggregates returns in none, as in Nova.
    """
    this = enrolments.c.host_id == host_id
    if not connection.scalar(sa.select(enrolments.c.aggregate_uuids).where(this)):
        return
    uuids = tuple(sorted(aggregate.uuid for aggregate in load_host_aggregates(connection, [host_id]).get(host_id, ())))
    connection.execute(enrolments.update().where(this).values(aggregate_uuids=uuids))
