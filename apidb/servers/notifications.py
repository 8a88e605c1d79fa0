"""Notifications that are committed but not yet sent. A server's lock keeps its notifications in order."""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from wharfinger.apidb.schema.records import Notification
from wharfinger.common.db.rows import Records
from wharfinger.common.db.schema import ID, NAME, ROW_NUMBER, TIME, Json, new_metadata, optional, required, table

BATCH = 200

metadata = new_metadata()
notifications = table(
    "notifications",
    metadata,
    required("number", ROW_NUMBER, primary_key=True),
    required("id", ID, unique=True),
    required("event", NAME),
    required("priority", sa.String(32)),
    optional("host", NAME),
    required("payload", Json(dict[str, Any])),
    required("at", TIME),
    required("leased_until", TIME),
)
NOTIFICATIONS = Records(notifications, Notification)


def next_batch(connection: sa.Connection, now: float, lease: float) -> list[Notification]:
    """Empty while another conductor has the lease.

    A lease that ends too far in the future is ignored: it was taken before the clock was set back.
    """
    batch = NOTIFICATIONS.read(connection, NOTIFICATIONS.select.order_by(notifications.c.number).limit(BATCH))
    return [] if any(now < item.leased_until < now + 2 * lease for item in batch) else batch


def lease(connection: sa.Connection, first: Notification, until: float) -> bool:
    unchanged = notifications.c.id == first.id, notifications.c.leased_until == first.leased_until
    return connection.execute(notifications.update().where(*unchanged).values(leased_until=until)).rowcount == 1


def remove(connection: sa.Connection, ids: Collection[str]) -> None:
    connection.execute(notifications.delete().where(notifications.c.id.in_(ids)))


def backlog(connection: sa.Connection) -> int:
    return connection.execute(sa.select(sa.func.count()).select_from(notifications)).scalar_one()
