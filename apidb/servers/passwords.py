"""The password that a guest has stored for its owner, encrypted with the owner's public key.

It has a table of its own, so that the metadata service can be allowed to insert here and to write nowhere else.
"""

import contextlib

import sqlalchemy as sa

from wharfinger.apidb.schema.tables import servers
from wharfinger.common.db.schema import ID, new_metadata, required, table

# Nova's limit. It fits the base64 form of a value encrypted with a 6,120-bit key.
MAX_LENGTH = 1020

metadata = new_metadata()

passwords = table(
    "passwords",
    metadata,
    required("server_id", ID, sa.ForeignKey(servers.c.id), primary_key=True),
    required("encrypted", sa.Text),
)


class AlreadyStored(Exception):
    pass


def find_password(connection: sa.Connection, server_id: str) -> str:
    return connection.scalar(sa.select(passwords.c.encrypted).where(passwords.c.server_id == server_id)) or ""


def store_password(connection: sa.Connection, server_id: str, encrypted: str) -> None:
    """The first password is kept until the owner clears it, so that later software in the guest cannot replace it."""
    try:
        connection.execute(passwords.insert(), {"server_id": server_id, "encrypted": encrypted})
    except sa.exc.IntegrityError:
        raise AlreadyStored from None


def replace_password(connection: sa.Connection, server_id: str, encrypted: str) -> None:
    """For a password that the owner has set."""
    clear_password(connection, server_id)
    with contextlib.suppress(AlreadyStored):
        # The guest may have stored one at the same moment.
        store_password(connection, server_id, encrypted)


def clear_password(connection: sa.Connection, server_id: str) -> None:
    connection.execute(passwords.delete().where(passwords.c.server_id == server_id))
