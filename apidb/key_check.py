"""A daemon with another key than the cloud's must not start: it would store what no other daemon can read."""

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

from wharfinger.common.db import encryption
from wharfinger.common.db.database import Database
from wharfinger.common.errors import SetupError, Unreachable


def enforce(database: Database, on_refusal: Callable[[str], None]) -> None:
    """On first connecting, it goes by the cells' URLs, which every working cloud has."""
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
