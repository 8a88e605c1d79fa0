"""The schedulers and conductors that have sent a heartbeat, for the service list. No decision depends on these rows."""

import uuid
from collections.abc import Iterable

import msgspec
import sqlalchemy as sa

from wharfinger.common.db.database import Conflict
from wharfinger.common.db.rows import Reader
from wharfinger.common.db.schema import ID, NAME, ROW_NUMBER, TIME, new_metadata, required, table
from wharfinger.common.protocol.messages import ServiceHeartbeat

# Before microversion 2.53 a service's ID is a number. These follow all that hosts can have.
FIRST_NUMBER = 1_000_000_000
_NAMESPACE = uuid.UUID("6b1d3c0e-52f4-4a87-9d1b-0c7e8a45f239")

metadata = new_metadata()

control_services = table(
    "control_services",
    metadata,
    required("number", ROW_NUMBER, primary_key=True),
    # Derived from the kind and the host, so the workers of one daemon share a row.
    required("id", ID, unique=True),
    required("kind", sa.String(32)),
    required("host", NAME),
    required("topic", NAME),
    required("heard_at", TIME),
)


class ControlService(msgspec.Struct, frozen=True):
    number: int
    id: str
    # `scheduler` or `conductor`.
    kind: str
    host: str
    # The topic that reaches this daemon alone.
    topic: str
    heard_at: float


_SERVICES = Reader(control_services, ControlService)


def load_control_services(connection: sa.Connection) -> list[ControlService]:
    return _SERVICES.read(connection, _SERVICES.select.order_by(control_services.c.number))


def record_heartbeats(connection: sa.Connection, heartbeats: Iterable[ServiceHeartbeat], now: float) -> None:
    """A late heartbeat changes nothing. A stored time in the future is from before the clock was set back."""
    by_id = {str(uuid.uuid5(_NAMESPACE, f"{each.daemon} {each.host}")): each for each in heartbeats}
    stored = {service.id: service.heard_at for service in _SERVICES.having(connection, "id", by_id)}
    for service_id, heartbeat in sorted(by_id.items()):
        values = {"topic": heartbeat.topic, "heard_at": min(heartbeat.sent_at, now)}
        if service_id not in stored:
            new = {"id": service_id, "kind": heartbeat.daemon, "host": heartbeat.host}
            try:
                connection.execute(control_services.insert(), new | values)
            except sa.exc.IntegrityError as error:
                raise Conflict from error
        elif not heartbeat.sent_at <= stored[service_id] <= now:
            connection.execute(control_services.update().where(control_services.c.id == service_id).values(values))


def remove_control_service(connection: sa.Connection, service_id: str) -> None:
    connection.execute(control_services.delete().where(control_services.c.id == service_id))
