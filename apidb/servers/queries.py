"""Reading a server and its history."""

import copy
from collections.abc import Sequence

import sqlalchemy as sa

from wharfinger.apidb.hosts import services
from wharfinger.apidb.hosts.services import Service
from wharfinger.apidb.paging import equals
from wharfinger.apidb.records.operation import Migration, Operation
from wharfinger.apidb.records.server import Fault, Server
from wharfinger.apidb.schema.tables import MIGRATIONS, OPERATIONS, SERVERS, migrations, operations
from wharfinger.common.db.lookups import JointLookup, Lookup

OPERATION_UPDATED_AT = sa.func.coalesce(operations.c.finished_at, operations.c.started_at)

_WITH_SERVICES = JointLookup(Lookup.of(SERVERS, "id"), services.BY_SERVER)
_UNPLACED = (
    sa.select(operations.c.id)
    .join_from(operations, migrations, migrations.c.id == operations.c.id)
    .where(migrations.c.dest_host.is_(None))
)


def find_server(connection: sa.Connection, server_id: str) -> Server | None:
    """Also finds a deleted server."""
    return find_servers(connection, [server_id])[0]


def find_servers(connection: sa.Connection, server_ids: Sequence[str]) -> list[Server | None]:
    found = {server.id: server for server in SERVERS.having(connection, "id", set(server_ids))}
    return [copy.copy(found.get(server_id)) for server_id in server_ids]


def find_servers_with_services(
    connection: sa.Connection, server_ids: Sequence[str]
) -> list[tuple[Server | None, dict[str, Service]]]:
    """Each server, and by name the services of the hosts of them all."""
    servers, hosts = _WITH_SERVICES.read(connection, set(server_ids))
    found, named = {server.id: server for server in servers}, {service.name: service for service in hosts}
    return [(copy.copy(found.get(server_id)), named) for server_id in server_ids]


def find_operation(connection: sa.Connection, server_id: str, request_id: str) -> Operation | None:
    query = OPERATIONS.select.where(operations.c.server_id == server_id, equals(operations.c.request_id, request_id))
    return next(iter(OPERATIONS.read(connection, query)), None)


def latest_operation(connection: sa.Connection, server_id: str) -> Operation | None:
    """The operation in progress, or else the latest.

    An action that signals the operation is newer, but does no work of its own.
    """
    own = OPERATIONS.select.where(equals(operations.c.server_id, server_id))
    query = own.order_by(operations.c.active_for.is_(None), operations.c.number.desc()).limit(1)
    return next(iter(OPERATIONS.read(connection, query)), None)


def load_migrations(connection: sa.Connection, server_id: str) -> list[Migration]:
    return MIGRATIONS.having(connection, "server_id", [server_id])


def is_awaiting_host(connection: sa.Connection, move_id: str) -> bool:
    return connection.scalar(_UNPLACED.where(operations.c.id == move_id, operations.c.result.is_(None))) is not None


def scheduling_fault(connection: sa.Connection, move_id: str) -> Fault | None:
    """The fault of a move that has ended without ever having a destination."""
    fault: Fault | None = connection.scalar(
        _UNPLACED.with_only_columns(operations.c.fault).where(operations.c.id == move_id)
    )
    return fault
