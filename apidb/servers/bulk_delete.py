"""Accepting many deletes with a few SQL statements in total. LockedServer would need as many for each server."""

from collections.abc import Mapping

import sqlalchemy as sa

from wharfinger.apidb.schema.records import Request, Server
from wharfinger.apidb.servers import commands, store


def is_idle(server: Server) -> bool:
    return server.deleted_at is None and not (server.task_state or server.locked_by)


def accept_deletes(connection: sa.Connection, deletes: Mapping[str, tuple[str, Request]]) -> list[str]:
    """`deletes` has an operation ID and a request for each server.

    Returns the servers whose delete was accepted, which are those with no operation to pre-empt.
    """
    loaded = store.lock_and_load(connection, deletes)
    stored = [records for records in loaded if is_idle(records.server) and records.operation is None]
    accepted = [records.copy() for records in stored]
    for records in accepted:
        records.server.charge(records.server.flavor)
        records.begin_operation(commands.Delete(), *deletes[records.server.id])
    store.save(connection, stored, accepted)
    return [records.server.id for records in accepted]
