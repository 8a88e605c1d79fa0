"""Encrypting every stored secret with the first key, if it is unencrypted or was encrypted with an older key."""

import functools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from wharfinger.apidb import all_tables
from wharfinger.common.db import encryption
from wharfinger.common.db.database import Database
from wharfinger.common.db.rows import chunks

# An order can hold 64 KiB of user data.
ROWS_PER_TRANSACTION = 100
COLUMNS = [
    column
    for metadata in all_tables.METADATA
    for table in metadata.tables.values()
    for column in table.columns
    if encryption.is_encrypted(column)
]


def count_by_key(connection: sa.Connection) -> Counter[str | None]:
    """The number of values encrypted with each key, by key ID. None stands for unencrypted values."""
    counts: Counter[str | None] = Counter()
    for column in COLUMNS:
        key_id = _key_id(column).label("key_id")
        query = sa.select(key_id, sa.func.count()).where(_stored(column) != encryption.EMPTY).group_by("key_id")
        counts.update(dict(connection.execute(query).all()))
    return counts


def encrypt_all(database: Database) -> int:
    """Returns how many values it changed. Daemons may run meanwhile."""
    first = encryption.keys_of(database.engine.dialect).ids[:1]
    changed = 0
    for column in COLUMNS:
        row_ids = database.read(functools.partial(_find_outdated, column=column, first=first))
        for some in chunks(row_ids, ROWS_PER_TRANSACTION):
            changed += database.write(functools.partial(_encrypt, column=column, row_ids=some))
    return changed


def _find_outdated(connection: sa.Connection, column: sa.Column[Any], first: Sequence[str]) -> Sequence[str]:
    (row_id,) = column.table.primary_key
    key_id = _key_id(column)
    outdated = key_id.is_(None) | (key_id != first[0]) if first else key_id.is_(None)
    return connection.scalars(sa.select(row_id).where(_stored(column) != encryption.EMPTY, outdated)).all()


def _encrypt(connection: sa.Connection, column: sa.Column[Any], row_ids: Sequence[str]) -> int:
    (row_id,), stored = column.table.primary_key, _stored(column)
    keys = encryption.keys_of(connection.dialect)
    changed = 0
    for one, old in connection.execute(
        sa.select(row_id, stored).where(row_id.in_(row_ids), stored != encryption.EMPTY)
    ).all():
        new = sa.literal(keys.encrypt(keys.decrypt(old)), sa.Text)
        # A daemon may have written the value since it was read.
        update = column.table.update().where(row_id == one, stored == old).values({column: new})
        changed += connection.execute(update).rowcount
    return changed


def _stored(column: sa.Column[Any]) -> sa.ColumnElement[str]:
    return sa.type_coerce(column, sa.Text)


def _key_id(column: sa.Column[Any]) -> sa.ColumnElement[str | None]:
    stored, prefix = _stored(column), f"{encryption.SCHEME}:"
    return sa.case((stored.startswith(prefix), sa.func.substr(stored, len(prefix) + 1, encryption.KEY_ID_LENGTH)))
