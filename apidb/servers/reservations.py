"""All-or-nothing scheduling for the servers of one request: either each gets a host, or none keeps one.

A reservation has a row from when its request is accepted until the result is decided. Its servers take their claims one
by one, through any conductor, and none continues until the last has a claim. The row is locked after the servers' rows.
"""

from collections.abc import Iterable

import sqlalchemy as sa

from wharfinger.apidb.records.operation import Reservation
from wharfinger.apidb.records.server import Fault, Server
from wharfinger.common.db.locks import lock_count, lock_rows
from wharfinger.common.db.schema import NAME, Json, new_metadata, optional, required, table

metadata = new_metadata()
reservations = table(
    "reservations",
    metadata,
    required("id", NAME, primary_key=True),
    lock_count(),
    # By launch index. Read only when the reservation is decided.
    required("server_ids", Json(tuple[str, ...])),
    required("unplaced", Json(tuple[int, ...])),
    required("placed", Json(tuple[int, ...])),
    optional("fault", Json(Fault)),
)


def begin(connection: sa.Connection, new: Iterable[Server]) -> None:
    """The servers of each request come in the order of their launch indexes."""
    members: dict[str, list[str]] = {}
    for server in new:
        if server.boot.one_of_several:
            members.setdefault(server.reservation_id, []).append(server.id)
    if members:
        rows = [
            {"id": key, "server_ids": tuple(ids), "unplaced": tuple(range(len(ids))), "placed": ()}
            for key, ids in members.items()
        ]
        connection.execute(reservations.insert(), rows)


def lock_and_load(connection: sa.Connection, locked: Iterable[Server]) -> dict[str, Reservation]:
    """Lock and load the unfinished reservations of these servers, by ID."""
    ids = sorted({item.reservation_id for item in locked if item.boot.one_of_several and item.launched_at is None})
    if not ids:
        return {}
    lock_rows(connection, reservations, these := reservations.c.id.in_(ids))
    rows = connection.execute(sa.select(*reservations.c["id", "unplaced", "placed", "fault"]).where(these))
    return {
        key: Reservation(id=key, unplaced={*unplaced}, placed={*placed}, fault=fault, was_decided=fault is not None)
        for key, unplaced, placed, fault in rows
    }


def save(connection: sa.Connection, loaded: Iterable[Reservation]) -> list[str]:
    """Returns the servers whose wait has just ended."""
    released = []
    for item in (item for item in loaded if item.changed):
        this = reservations.c.id == item.id
        if item.is_decided and not item.was_decided:
            server_ids = connection.execute(sa.select(reservations.c.server_ids).where(this)).scalar_one()
            released += [server_ids[index] for index in sorted(item.placed)]
        if item.unplaced or (item.fault and item.placed):
            indexes = {"unplaced": tuple(sorted(item.unplaced)), "placed": tuple(sorted(item.placed))}
            connection.execute(reservations.update().where(this).values(fault=item.fault, **indexes))
        else:
            connection.execute(reservations.delete().where(this))
    return released
