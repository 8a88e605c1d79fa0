"""Locking something that has no row of its own. The lock is a write, so it holds on Galera too."""

import sqlalchemy as sa

from wharfinger.apidb.schema.catalog_tables import guards
from wharfinger.common.db.database import Conflict

_INCREMENT = (
    guards.update()
    .where(guards.c.kind == sa.bindparam("of_kind"), guards.c.name == sa.bindparam("named"))
    .values(revision=guards.c.revision + 1)
)


def take_named_lock(connection: sa.Connection, kind: str, name: str = "") -> None:
    """Take the lock with this kind and name, and hold it until the transaction ends."""
    if not connection.execute(_INCREMENT, {"of_kind": kind, "named": name}).rowcount:
        try:
            connection.execute(guards.insert().values(kind=kind, name=name, revision=0))
        except sa.exc.IntegrityError as error:
            raise Conflict from error
