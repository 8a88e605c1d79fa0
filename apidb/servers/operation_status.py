"""Reading operations for operators. This needs only the database, so it works when no conductor is running."""

from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from wharfinger.apidb.paging import Condition, equals
from wharfinger.apidb.records.operation import Operation
from wharfinger.apidb.records.server import Server
from wharfinger.apidb.schema.tables import OPERATIONS, SERVERS, claims, hosts, operations, servers

# A working conductor processes a due server within this time.
OVERDUE_SECONDS = 5


@dataclass(frozen=True)
class OperationStatus:
    operation: Operation
    server: Server

    def waits_for(self, now: float) -> str | None:
        """Complete "The operation waits for ...". Returns None if it has ended."""
        if not self.operation.active_for:
            return None
        # What a conductor has stored is out of date once the server is overdue.
        if self.server.due_at is not None and (late := now - self.server.due_at) > OVERDUE_SECONDS:
            return f"a conductor: none has processed it for {late:.0f} s"
        return self.server.waits_for or "a conductor"


def on_host(name: str) -> Condition:
    """Selects the operations of servers that are on the host, or have a claim there."""
    claimants = sa.select(claims.c.server_id).join(hosts, hosts.c.id == claims.c.host_id)
    hosted = sa.select(servers.c.id).where(equals(servers.c.host, name))
    return operations.c.server_id.in_(sa.union(claimants.where(equals(hosts.c.name, name)), hosted))


def load_operation_statuses(
    connection: sa.Connection, conditions: Sequence[Condition], limit: int, *, newest_first: bool
) -> list[OperationStatus]:
    order = operations.c.number.desc() if newest_first else operations.c.number
    found = OPERATIONS.read(connection, OPERATIONS.select.where(*conditions).order_by(order).limit(limit))
    owners = {server.id: server for server in SERVERS.having(connection, "id", {item.server_id for item in found})}
    return [OperationStatus(item, owners[item.server_id]) for item in found]


def load_claimed_hosts(connection: sa.Connection, server_id: str) -> list[str]:
    """The host of each of the server's claims, oldest claim first."""
    names = sa.select(hosts.c.name).join(claims, hosts.c.id == claims.c.host_id)
    return list(connection.scalars(names.where(claims.c.server_id == server_id).order_by(claims.c.created_at)))
