"""Stops a daemon that has the wrong encryption key, since it would store values that no other daemon can read."""

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

from wharfinger.common.db import encryption
from wharfinger.common.db.database import Database
from wharfinger.common.errors import SetupError, Unreachable


def enforce(database: Database, on_refusal: Callable[[str], None]) -> None:
    """On the first connection, try to decrypt the cells' transport URLs, which every working cloud has."""
    keys, passed = encryption.keys_of(database.engine.dialect), False

    def check(connection: Any, record: object) -> None:
        nonlocal passed
        if passed:
            return
        cursor = connection.cursor()
        cursor.execute("SELECT transport_url FROM cells")
        try:
            for (stored,) in cursor.fetchall():
                keys.decrypt(stored)
        except SetupError as error:
            on_refusal(str(error))
            raise Unreachable(str(error)) from None
        passed = True

    sa.event.listen(database.engine, "connect", check)
