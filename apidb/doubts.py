"""Where a host contradicts the API database, which has then probably been restored from a backup.

Neither side is believed. Until the operator settles the doubt, the host takes no new server, and no order that could
destroy or start a guest of that server is sent.
"""

import enum
from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa

from wharfinger.apidb.hosts import hasten, update_host
from wharfinger.apidb.tables import doubts, hosts
from wharfinger.common.db.rows import chunks


class Kind(enum.StrEnum):
    STRANGER = "a guest that no order made"
    UNCLAIMED = "a guest with no claim"
    AHEAD = "an order that was never given"


ABOUT_GUESTS = (Kind.STRANGER, Kind.UNCLAIMED)


class Doubt(NamedTuple):
    host_id: str
    server_id: str
    kind: str
    settled: bool


_HAVING = {
    column: doubts.select().where(doubts.c[column].in_(sa.bindparam("values", expanding=True)))
    for column in ("host_id", "server_id")
}


def load_doubts(connection: sa.Connection, column: str, values: Collection[str]) -> list[Doubt]:
    """Those whose `host_id`, or whose `server_id`, is one of the values."""
    return [Doubt(*row) for some in chunks(values) for row in connection.execute(_HAVING[column], {"values": some})]


def record(
    connection: sa.Connection, host_id: str, kind: Kind, server_ids: Collection[str], now: float, *, only: bool
) -> list[str]:
    """With `only`, the host's other doubts of this kind have gone. Returns the servers that are new to it."""
    _lock_host(connection, host_id)
    known = {doubt.server_id for doubt in load_doubts(connection, "host_id", [host_id]) if doubt.kind == kind}
    new, gone = sorted(set(server_ids) - known), sorted(known - set(server_ids) if only else ())
    if new:
        rows = [{"host_id": host_id, "server_id": server_id, "kind": kind, "settled": False} for server_id in new]
        connection.execute(doubts.insert(), rows)
    for some in chunks(gone):
        mine = (doubts.c.host_id == host_id, doubts.c.kind == kind, doubts.c.server_id.in_(some))
        connection.execute(doubts.delete().where(*mine))
    if new or gone:
        _flag(connection, host_id, gone, now)
    return new


def settle(connection: sa.Connection, host_id: str, now: float) -> None:
    """The operator's word that the host may go on as it is. Its unknown guests stay, and stay on record."""
    _lock_host(connection, host_id)
    if unsettled := [doubt for doubt in load_doubts(connection, "host_id", [host_id]) if not doubt.settled]:
        connection.execute(doubts.update().where(doubts.c.host_id == host_id).values(settled=True))
        _flag(connection, host_id, [doubt.server_id for doubt in unsettled], now)


def side_with_host(connection: sa.Connection, host_id: str, server_id: str, now: float) -> None:
    """The operator's word that the host is to be believed about one server, whatever orders it has had."""
    _settle_one(connection, host_id, server_id, Kind.AHEAD, now)


def tolerate(connection: sa.Connection, host_id: str, server_id: str, now: float) -> None:
    """The operator's word that one guest may stay without a claim."""
    _settle_one(connection, host_id, server_id, Kind.STRANGER, now)


def dismiss(connection: sa.Connection, host_id: str, server_id: str, kinds: Collection[Kind], now: float) -> None:
    _lock_host(connection, host_id)
    about = (doubts.c.host_id == host_id, doubts.c.server_id == server_id, doubts.c.kind.in_(kinds))
    if connection.execute(doubts.delete().where(*about)).rowcount:
        _flag(connection, host_id, [server_id], now)


def _settle_one(connection: sa.Connection, host_id: str, server_id: str, kind: Kind, now: float) -> None:
    _lock_host(connection, host_id)
    about = (doubts.c.host_id == host_id, doubts.c.server_id == server_id)
    connection.execute(doubts.delete().where(*about, doubts.c.kind == kind))
    connection.execute(doubts.insert().values(host_id=host_id, server_id=server_id, kind=kind, settled=True))
    connection.execute(doubts.update().where(*about).values(settled=True))
    _flag(connection, host_id, [server_id], now)


def _lock_host(connection: sa.Connection, host_id: str) -> None:
    connection.execute(hosts.update().where(hosts.c.id == host_id).values(revision=hosts.c.revision))


def _flag(connection: sa.Connection, host_id: str, freed_server_ids: Collection[str], now: float) -> None:
    in_doubt = any(not doubt.settled for doubt in load_doubts(connection, "host_id", [host_id]))
    update_host(connection, host_id, now, in_doubt=in_doubt)
    for some in chunks(freed_server_ids):
        hasten(connection, some, now)
