"""What the operator declares of a host before it first serves: its cell, its aggregates and its peers.

An enrolment goes by the host's name, so it outlives the host's removal and holds for a reinstalled one. Enrolling and
joining both take the aggregates' guard, so whichever comes second sees the other.
"""

from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa

from wharfinger.apidb.hosts import aggregate_changes
from wharfinger.apidb.hosts.aggregate_changes import Refused
from wharfinger.apidb.hosts.aggregates import AGGREGATES, load_host_aggregates
from wharfinger.apidb.schema.catalog_tables import enrolments
from wharfinger.apidb.schema.named_locks import guard
from wharfinger.apidb.schema.tables import cells, hosts
from wharfinger.common.db.rows import chunks


class Enrolment(NamedTuple):
    name: str
    cell: str
    # Those that it is put into when it joins. One that has been deleted meanwhile is passed over.
    aggregate_uuids: tuple[str, ...] = ()
    # Nodes pass only between hosts of one group and one cell.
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
    """Returns the cell that the host is in now, if it has joined. If that is this cell, it joins the aggregates now."""
    guard(connection, "aggregates")
    if connection.scalar(sa.select(cells.c.name).where(cells.c.name == cell)) is None:
        raise Refused(f"There is no cell named {cell!r}")
    found = AGGREGATES.having(connection, "name", aggregate_names)
    if missing := sorted(set(aggregate_names) - {aggregate.name for aggregate in found}):
        raise Refused(f"There is no aggregate named {missing[0]!r}")
    aggregate_changes.only_zone(name, found)
    uuids = tuple(sorted(aggregate.uuid for aggregate in found))
    declare(connection, enrolment := Enrolment(name=name, cell=cell, aggregate_uuids=uuids, peer_group=peer_group))
    host = connection.execute(_JOINED.where(hosts.c.name == name)).first()
    if host and host.cell == cell:
        _join_aggregates(connection, enrolment, host.id, default_zone, now)
    return host.cell if host else None


def declare(connection: sa.Connection, enrolment: Enrolment) -> None:
    unenrol(connection, enrolment.name)
    connection.execute(enrolments.insert(), enrolment._asdict())


def unenrol(connection: sa.Connection, name: str) -> bool:
    return bool(connection.execute(enrolments.delete().where(enrolments.c.name == name)).rowcount)


def apply(connection: sa.Connection, names: Collection[str], now: float) -> None:
    """To hosts that join in this transaction, before they have a node."""
    guard(connection, "aggregates")
    queries = (enrolments.select().where(enrolments.c.name.in_(some)) for some in chunks(names))
    if not (by_name := {row.name: Enrolment(*row) for query in queries for row in connection.execute(query)}):
        return
    for name, host_id, cell in connection.execute(_JOINED.where(hosts.c.name.in_(by_name))).all():
        if (enrolment := by_name[name]).cell != cell:
            raise Refused(f"Host {name} is enrolled in the cell {enrolment.cell}, but is on the bus of {cell}")
        # It has no server yet, so the zone that it leaves does not matter.
        _join_aggregates(connection, enrolment, host_id, "", now)


def keep_aggregates(connection: sa.Connection, host_id: str) -> None:
    """Of a host that is being removed, for when it returns. An enrolment in another cell has its own."""
    name, cell = connection.execute(sa.select(*hosts.c["name", "cell"]).where(hosts.c.id == host_id)).one()
    uuids = tuple(sorted(its.uuid for its in load_host_aggregates(connection, [host_id]).get(host_id, ())))
    connection.execute(enrolments.update().filter_by(name=name, cell=cell).values(aggregate_uuids=uuids))


def _join_aggregates(
    connection: sa.Connection, enrolment: Enrolment, host_id: str, default_zone: str, now: float
) -> None:
    joined = {its.uuid for its in load_host_aggregates(connection, [host_id]).get(host_id, ())}
    for aggregate in AGGREGATES.having(connection, "uuid", sorted(set(enrolment.aggregate_uuids) - joined)):
        aggregate_changes.Editor(connection, aggregate.id, default_zone, now).add_host(enrolment.name)
