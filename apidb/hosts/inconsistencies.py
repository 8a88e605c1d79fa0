"""Where a host contradicts the API database, which has then probably been restored from a backup.

Neither side is believed. Until the operator settles the doubt, the host takes no new server. No order about that server
is sent either, but only if the host has held it or the operator has declared a restore: otherwise any host could stop
any server's work by naming it.
"""

import enum
import logging
from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa

from wharfinger.apidb.hosts.nodes import hasten, update_host
from wharfinger.apidb.schema.tables import claims, doubts, hosts, migrations, restores
from wharfinger.common.db.locks import lock_rows
from wharfinger.common.db.rows import chunks

LOG = logging.getLogger(__name__)


class Kind(enum.StrEnum):
    STRANGER = "a guest that no order made"
    UNCLAIMED = "a guest with no claim"
    AHEAD = "an order that was never given"


ABOUT_GUESTS = (Kind.STRANGER, Kind.UNCLAIMED)


class Inconsistency(NamedTuple):
    host_id: str
    server_id: str
    kind: str
    settled: bool
    holds_server: bool = True

    @property
    def stops_orders(self) -> bool:
        return self.holds_server and not self.settled


_HAVING = {
    column: doubts.select().where(doubts.c[column].in_(sa.bindparam("values", expanding=True)))
    for column in ("host_id", "server_id")
}


def load_inconsistencies(connection: sa.Connection, column: str, values: Collection[str]) -> list[Inconsistency]:
    """Those whose `host_id`, or whose `server_id`, is one of the values."""
    return [
        Inconsistency(*row) for some in chunks(values) for row in connection.execute(_HAVING[column], {"values": some})
    ]


def record(
    connection: sa.Connection, host_id: str, kind: Kind, server_ids: Collection[str], now: float, *, only: bool
) -> list[str]:
    """With `only`, the host's other doubts of this kind have gone. Returns the servers that are new to it."""
    _lock_host(connection, host_id)
    known = {doubt.server_id for doubt in load_inconsistencies(connection, "host_id", [host_id]) if doubt.kind == kind}
    new, gone = sorted(set(server_ids) - known), sorted(known - set(server_ids) if only else ())
    if new:
        credible = set(new) if is_restoring(connection) else _ever_held(connection, host_id, new)
        rows = [
            Inconsistency(host_id, server_id, kind, False, kind is Kind.AHEAD or server_id in credible)
            for server_id in new
        ]
        connection.execute(doubts.insert(), [row._asdict() for row in rows])
    for some in chunks(gone):
        mine = (doubts.c.host_id == host_id, doubts.c.kind == kind, doubts.c.server_id.in_(some))
        connection.execute(doubts.delete().where(*mine))
    if new or gone:
        _flag(connection, host_id, gone, now)
    return new


def is_restoring(connection: sa.Connection) -> bool:
    return connection.scalar(sa.select(restores.c.id).limit(1)) is not None


def begin_restore(connection: sa.Connection, restore_id: str, now: float) -> None:
    """The operator's word that the database has forgotten where servers have been."""
    connection.execute(restores.insert().values(id=restore_id, declared_at=now))
    connection.execute(doubts.update().values(holds_server=True))


def end_restore(connection: sa.Connection) -> bool:
    """False if none was declared. Servers that are on hold stay so until they are settled."""
    return bool(connection.execute(restores.delete()).rowcount)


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


def _ever_held(connection: sa.Connection, host_id: str, server_ids: Collection[str]) -> set[str]:
    name = sa.select(hosts.c.name).where(hosts.c.id == host_id).scalar_subquery()
    moved = (migrations.c.source_host == name) | (migrations.c.dest_host == name)
    return {
        server_id
        for some in chunks(server_ids)
        for table, here in ((claims, claims.c.host_id == host_id), (migrations, moved))
        for server_id in connection.scalars(sa.select(table.c.server_id).where(table.c.server_id.in_(some), here))
    }


def _lock_host(connection: sa.Connection, host_id: str) -> None:
    lock_rows(connection, hosts, hosts.c.id == host_id)


def _flag(connection: sa.Connection, host_id: str, freed_server_ids: Collection[str], now: float) -> None:
    in_doubt = any(not doubt.settled for doubt in load_inconsistencies(connection, "host_id", [host_id]))
    update_host(connection, host_id, now, in_doubt=in_doubt)
    for some in chunks(freed_server_ids):
        hasten(connection, some, now)


def record_and_log(
    connection: sa.Connection, host_id: str, kind: Kind, server_ids: Collection[str], now: float
) -> None:
    if new := record(connection, host_id, kind, server_ids, now, only=kind is not Kind.AHEAD):
        LOG.warning(
            "Host %s takes no server until `openstack wharfinger audit` has been heeded, since it has %s, for: %s",
            connection.scalar(sa.select(hosts.c.name).where(hosts.c.id == host_id)),
            kind,
            ", ".join(new),
        )
