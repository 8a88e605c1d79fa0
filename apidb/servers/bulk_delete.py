"""Accepting many deletes with a few SQL statements in total. LockedServer would need as many for each server."""

import copy
from collections.abc import Mapping

import sqlalchemy as sa

from wharfinger.apidb.schema.records import Request, Server
from wharfinger.apidb.schema.tables import OPERATIONS, SERVERS
from wharfinger.apidb.servers.kinds import DELETE
from wharfinger.apidb.servers.requests import begin, lock_servers


def is_idle(server: Server) -> bool:
    return server.deleted_at is None and not (server.task_state or server.locked_by)


def accept_deletes(connection: sa.Connection, deletes: Mapping[str, tuple[str, Request]]) -> list[str]:
    """`deletes` has an operation ID and a request for each server.

    Returns the servers whose delete was accepted, which are those with no operation to pre-empt.
    """
    lock_servers(connection, deletes)
    busy = {operation.server_id for operation in OPERATIONS.having(connection, "active_for", deletes)}
    stored = [
        server for server in SERVERS.having(connection, "id", deletes) if is_idle(server) and server.id not in busy
    ]
    servers = [copy.copy(server) for server in stored]
    for server in servers:
        server.charge(server.flavor)
    OPERATIONS.insert(connection, [begin(server, DELETE, *deletes[server.id]) for server in servers])
    SERVERS.save(connection, stored, servers)
    return [server.id for server in servers]
