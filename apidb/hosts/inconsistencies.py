"""Inconsistencies between a host and the API database, which usually mean that the database was restored.

Neither side is trusted. Until an operator resolves the inconsistency, the host is quarantined: it gets no new server.
The server is quarantined too (no order about it is sent), but only while it has a claim on that host, or if the
operator has declared a restore. Otherwise any host could block any server by naming it.
"""

import logging
from collections.abc import Collection

import msgspec
import sqlalchemy as sa

from wharfinger.apidb.hosts.nodes import update_host
from wharfinger.apidb.records.claim import Inconsistency, InconsistencyKind
from wharfinger.apidb.schema.server_locks import lock_servers, wake_servers
from wharfinger.apidb.schema.tables import claims, doubts, hosts, restores
from wharfinger.common.db.documents import Document
from wharfinger.common.db.locks import lock_rows
from wharfinger.common.db.lookups import Lookup
from wharfinger.common.db.rows import KEYS, chunks

LOG = logging.getLogger(__name__)

MAX_LOGGED = 200
ABOUT_GUESTS = (InconsistencyKind.UNKNOWN_GUEST, InconsistencyKind.UNCLAIMED)


_HAVING = {
    column: doubts.select().where(doubts.c[column].in_(sa.bindparam("values", expanding=True)))
    for column in ("host_id", "server_id")
}
BY_SERVER = Lookup(
    sa.select(Document(doubts, Inconsistency._fields)).where(doubts.c.server_id.in_(KEYS)),
    lambda connection, rows: [Inconsistency(**msgspec.json.decode(row[0])) for row in rows],
)


def load_inconsistencies(connection: sa.Connection, column: str, values: Collection[str]) -> list[Inconsistency]:
    """The inconsistencies whose `column` (`host_id` or `server_id`) has one of the values."""
    return [
        Inconsistency(*row) for some in chunks(values) for row in connection.execute(_HAVING[column], {"values": some})
    ]


def record(
    connection: sa.Connection,
    host_id: str,
    kind: InconsistencyKind,
    server_ids: Collection[str],
    now: float,
    *,
    only: bool,
) -> list[str]:
    """Returns the servers that were not recorded before.

    With `only`, the host's other inconsistencies of this kind are deleted.
    """
    _lock_host(connection, host_id)
    of_host = load_inconsistencies(connection, "host_id", [host_id])
    known = {item.server_id: item for item in of_host if item.kind == kind}
    new, gone = sorted(set(server_ids) - known.keys()), sorted(known.keys() - set(server_ids) if only else ())
    if new:
        credible = set(new) if is_restoring(connection) else _lock_claimants(connection, host_id, new)
        rows = [
            Inconsistency(
                host_id, server_id, kind, False, kind is InconsistencyKind.FUTURE_EPOCH or server_id in credible
            )
            for server_id in new
        ]
        connection.execute(doubts.insert(), [row._asdict() for row in rows])
    for some in chunks(gone):
        mine = (doubts.c.host_id == host_id, doubts.c.kind == kind, doubts.c.server_id.in_(some))
        connection.execute(doubts.delete().where(*mine))
    if new or gone:
        _update_quarantine(connection, host_id, [key for key in gone if known[key].stops_orders], now)
    return new


def end_server_quarantine(connection: sa.Connection, host_id: str, server_id: str, now: float) -> None:
    """Call this when a server has lost its last claim on the host. The host stays quarantined."""
    if not is_restoring(connection):
        about = (doubts.c.host_id == host_id, doubts.c.server_id == server_id, doubts.c.settled == sa.false())
        connection.execute(doubts.update().where(*about).values(holds_server=False))
        wake_servers(connection, [server_id], now, only_waiting=True)


def is_restoring(connection: sa.Connection) -> bool:
    return connection.scalar(sa.select(restores.c.id).limit(1)) is not None


def begin_restore(connection: sa.Connection, restore_id: str, now: float) -> None:
    """Record the operator's statement that the database was restored, and may not know where servers have been."""
    connection.execute(restores.insert().values(id=restore_id, declared_at=now))
    connection.execute(doubts.update().values(holds_server=True))


def end_restore(connection: sa.Connection) -> bool:
    """Returns False if no restore was declared. Quarantined servers stay quarantined until they are resolved."""
    return bool(connection.execute(restores.delete()).rowcount)


def trust_host(connection: sa.Connection, host_id: str, server_id: str, now: float) -> None:
    """Record the operator's decision to trust the host about one server, whatever orders the host has received."""
    _resolve(connection, host_id, server_id, InconsistencyKind.FUTURE_EPOCH, now)


def allow_unknown_guest(connection: sa.Connection, host_id: str, server_id: str, now: float) -> None:
    """Record the operator's decision that one guest may stay without a claim."""
    _resolve(connection, host_id, server_id, InconsistencyKind.UNKNOWN_GUEST, now)


def dismiss(
    connection: sa.Connection, host_id: str, server_id: str, kinds: Collection[InconsistencyKind], now: float
) -> None:
    _lock_host(connection, host_id)
    about = (doubts.c.host_id == host_id, doubts.c.server_id == server_id, doubts.c.kind.in_(kinds))
    if connection.execute(doubts.delete().where(*about)).rowcount:
        _update_quarantine(connection, host_id, [server_id], now)


def _resolve(connection: sa.Connection, host_id: str, server_id: str, kind: InconsistencyKind, now: float) -> None:
    _lock_host(connection, host_id)
    about = (doubts.c.host_id == host_id, doubts.c.server_id == server_id)
    connection.execute(doubts.delete().where(*about, doubts.c.kind == kind))
    connection.execute(doubts.insert().values(host_id=host_id, server_id=server_id, kind=kind, settled=True))
    connection.execute(doubts.update().where(*about).values(settled=True))
    _update_quarantine(connection, host_id, [server_id], now)


def _lock_claimants(connection: sa.Connection, host_id: str, server_ids: Collection[str]) -> set[str]:
    """Those of the servers that have a claim on the host. Their locks keep that true until the commit."""
    on_host = sa.select(claims.c.server_id).where(claims.c.host_id == host_id)
    if claimants := set(connection.scalars(on_host)).intersection(server_ids):
        lock_servers(connection, claimants)
        claimants.intersection_update(connection.scalars(on_host))
    return claimants


def _lock_host(connection: sa.Connection, host_id: str) -> None:
    lock_rows(connection, hosts, hosts.c.id == host_id)


def _update_quarantine(connection: sa.Connection, host_id: str, freed_server_ids: Collection[str], now: float) -> None:
    in_doubt = any(not item.settled for item in load_inconsistencies(connection, "host_id", [host_id]))
    update_host(connection, host_id, now, in_doubt=in_doubt)
    wake_servers(connection, freed_server_ids, now, only_waiting=True)


def record_and_log(
    connection: sa.Connection, host_id: str, kind: InconsistencyKind, server_ids: Collection[str], now: float
) -> None:
    if new := record(connection, host_id, kind, server_ids, now, only=kind is not InconsistencyKind.FUTURE_EPOCH):
        LOG.warning(
            "Host %s is quarantined and gets no new server: see `openstack wharfinger audit`. It has %s, for: %s",
            connection.scalar(sa.select(hosts.c.name).where(hosts.c.id == host_id)),
            kind,
            ", ".join(new[:MAX_LOGGED]) + f" and {len(new) - MAX_LOGGED} more" * (len(new) > MAX_LOGGED),
        )
