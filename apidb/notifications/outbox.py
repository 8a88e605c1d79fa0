"""Notifications that are committed but not yet sent. A resource's lock keeps its notifications in order."""

import uuid
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from wharfinger.apidb.notifications.notifier import NotificationSettings, Notifier
from wharfinger.apidb.records.operation import Notification
from wharfinger.apidb.records.server import Request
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
    # Only release 0.1.0 uses it.
    optional("host", NAME),
    required("publisher", sa.String(512), server_default=""),
    optional("context", Json(dict[str, str | None])),
    required("payload", Json(dict[str, Any])),
    required("at", TIME),
    required("leased_until", TIME),
)
NOTIFICATIONS = Records(notifications, Notification)


def notifier(connection: sa.Connection, settings: NotificationSettings, request: Request) -> Notifier:
    """A notifier that stores its notifications in the caller's transaction."""
    return Notifier(settings, request, lambda: str(uuid.uuid4()), lambda one: NOTIFICATIONS.insert(connection, [one]))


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
