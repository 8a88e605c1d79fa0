"""Enrolments: the cell, aggregates and peer group that an operator declares for a host before it joins.

An enrolment is keyed by host name, so it remains after the host is removed and applies to a reinstalled host. Enrolling
and joining both take the aggregates lock, so whichever comes second sees the other.
"""

from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa

from wharfinger.apidb.hosts import aggregate_changes
from wharfinger.apidb.hosts.aggregate_changes import Refused
from wharfinger.apidb.hosts.aggregates import AGGREGATES, load_host_aggregates
from wharfinger.apidb.schema.catalog_tables import enrolments
from wharfinger.apidb.schema.named_locks import take_named_lock
from wharfinger.apidb.schema.tables import cells, hosts
from wharfinger.common.db.rows import chunks


class Enrolment(NamedTuple):
    name: str
    cell: str
    # The aggregates to which the host is added when it joins. Any that were deleted in the meantime are skipped.
    aggregate_uuids: tuple[str, ...] = ()
    # A host can take over nodes only from a host in the same peer group and the same cell.
    peer_group: str | None = None


_JOINED = sa.select(*hosts.c["name", "id", "cell"]).where(~hosts.c.removed)


def load(connection: sa.Connection) -> list[Enrolment]:
    return [Enrolment(*row) for row in connection.execute(enrolments.select().order_by(enrolments.c.name))]


def enrol(
    connection: sa.Connection,
    name: str,
    cell: str,
    aggregate_names: Collection[str],
    peer_group: str | None,
    *,
    default_zone: str,
    now: float,
) -> str | None:
    """Returns the host's current cell, or None if it has not joined.

    A host that is already in `cell` is added to the aggregates immediately.
    """
    take_named_lock(connection, "aggregates")
    if connection.scalar(sa.select(cells.c.name).where(cells.c.name == cell)) is None:
        raise Refused(f"There is no cell named {cell!r}")
    found = AGGREGATES.having(connection, "name", aggregate_names)
    if missing := sorted(set(aggregate_names) - {aggregate.name for aggregate in found}):
        raise Refused(f"There is no aggregate named {missing[0]!r}")
    aggregate_changes.require_single_zone(name, found)
    uuids = tuple(sorted(aggregate.uuid for aggregate in found))
    save(connection, enrolment := Enrolment(name=name, cell=cell, aggregate_uuids=uuids, peer_group=peer_group))
    host = connection.execute(_JOINED.where(hosts.c.name == name)).first()
    if host and host.cell == cell:
        _join_aggregates(connection, enrolment, host.id, default_zone, now)
    return host.cell if host else None


def save(connection: sa.Connection, enrolment: Enrolment) -> None:
    unenrol(connection, enrolment.name)
    connection.execute(enrolments.insert(), enrolment._asdict())


def unenrol(connection: sa.Connection, name: str) -> bool:
    return bool(connection.execute(enrolments.delete().where(enrolments.c.name == name)).rowcount)


def apply(connection: sa.Connection, names: Collection[str], now: float) -> None:
    """Apply the enrolments of hosts that join in this transaction, before they have any node."""
    take_named_lock(connection, "aggregates")
    queries = (enrolments.select().where(enrolments.c.name.in_(some)) for some in chunks(names))
    if not (by_name := {row.name: Enrolment(*row) for query in queries for row in connection.execute(query)}):
        return
    for name, host_id, cell in connection.execute(_JOINED.where(hosts.c.name.in_(by_name))).all():
        if (enrolment := by_name[name]).cell != cell:
            raise Refused(f"Host {name} is enrolled in the cell {enrolment.cell}, but is on the bus of {cell}")
        # The host has no servers yet, so its previous zone does not matter.
        _join_aggregates(connection, enrolment, host_id, "", now)


def remember_aggregates(connection: sa.Connection, host_id: str) -> None:
    """Save the aggregates of a host that is being removed in its enrolment, for when it returns.

    An enrolment in another cell is not changed.
    """
    name, cell = connection.execute(sa.select(*hosts.c["name", "cell"]).where(hosts.c.id == host_id)).one()
    uuids = tuple(sorted(aggregate.uuid for aggregate in load_host_aggregates(connection, [host_id]).get(host_id, ())))
    connection.execute(enrolments.update().filter_by(name=name, cell=cell).values(aggregate_uuids=uuids))


def _join_aggregates(
    connection: sa.Connection, enrolment: Enrolment, host_id: str, default_zone: str, now: float
) -> None:
    joined = {aggregate.uuid for aggregate in load_host_aggregates(connection, [host_id]).get(host_id, ())}
    for aggregate in AGGREGATES.having(connection, "uuid", sorted(set(enrolment.aggregate_uuids) - joined)):
        aggregate_changes.AggregateEditor(connection, aggregate.id, default_zone, now).add_host(enrolment.name)
