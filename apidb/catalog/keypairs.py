"""Users' public keys. A server has its own copy of its key, so any keypair can be deleted."""

import msgspec
import sqlalchemy as sa

from wharfinger.apidb.paging import Condition, equals
from wharfinger.apidb.schema.catalog_tables import keypairs
from wharfinger.common.db.rows import Records


class KeypairRecord(msgspec.Struct, frozen=True, kw_only=True):
    # Assigned by the database.
    id: int = 0
    user_id: str
    name: str
    type: str
    public_key: str
    fingerprint: str
    created_at: float


class KeypairExists(Exception):
    pass


KEYPAIRS = Records(keypairs, KeypairRecord)


def owned_by(user_id: str) -> Condition:
    return equals(keypairs.c.user_id, user_id)


def named(user_id: str, name: str) -> Condition:
    return sa.and_(owned_by(user_id), equals(keypairs.c.name, name))


def find_keypair(connection: sa.Connection, user_id: str, name: str) -> KeypairRecord | None:
    return next(iter(KEYPAIRS.read(connection, KEYPAIRS.select.where(named(user_id, name)))), None)


def add_keypair(connection: sa.Connection, keypair: KeypairRecord) -> None:
    try:
        KEYPAIRS.insert(connection, [keypair])
    except sa.exc.IntegrityError:
        raise KeypairExists from None


def delete_keypair(connection: sa.Connection, user_id: str, name: str) -> bool:
    return bool(connection.execute(keypairs.delete().where(named(user_id, name))).rowcount)
