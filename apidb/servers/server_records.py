"""A server with its operations, in memory. The API and the conductor both begin and end operations with this code.

Nothing here reads or writes the database: see store.py.
"""

import copy
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from wharfinger.apidb.records.operation import Migration, MigrationStatus, Operation, Result
from wharfinger.apidb.records.server import Fault, Request, Server
from wharfinger.apidb.servers.commands import Command
from wharfinger.common.model import Flavor
from wharfinger.common.protocol.messages import Purpose

# The server has reached its destination, so a move that is pre-empted now has succeeded.
_ARRIVED = (MigrationStatus.FINISHED, MigrationStatus.CONFIRMING)


class EndedAction(NamedTuple):
    """The result of an action that sent a signal, such as a confirm. The action's own record is never loaded."""

    id: str
    result: Result
    at: float
    fault: Fault | None


@dataclass(kw_only=True)
class ServerRecords:
    server: Server
    # The operation that was active when the server was loaded, and the operations and actions added since. The
    # conductor puts first any ended operation whose password a pending order needs.
    operations: list[Operation] = field(default_factory=list)
    # The migrations of those operations.
    migrations: list[Migration] = field(default_factory=list)
    ended_actions: list[EndedAction] = field(default_factory=list)

    @property
    def operation(self) -> Operation | None:
        """The operation in progress."""
        return next((operation for operation in self.operations if operation.active_for), None)

    @property
    def migration(self) -> Migration | None:
        """The latest migration. Its operation may have ended since the server was loaded."""
        return self.migrations[-1] if self.migrations else None

    def copy(self) -> "ServerRecords":
        """A copy that later changes to these records do not affect."""
        return ServerRecords(
            server=copy.copy(self.server),
            operations=list(map(copy.copy, self.operations)),
            migrations=list(map(copy.copy, self.migrations)),
        )

    def begin_operation(self, command: Command, operation_id: str, request: Request) -> Operation:
        """Add an operation, with a migration if it is a move. Show its task state, and make the server due.

        The caller has checked the command's preconditions, and has ended any earlier operation. Otherwise a unique key
        refuses the save.
        """
        server = self.server
        server.task_state, server.updated_at = command.task_state, request.now
        server.make_due(request.now)
        operation = self.record_action(command.kind, operation_id, request, done=False)
        operation.active_for, operation.version = server.id, command.version
        operation.state = msgspec.to_builtins(command)
        if command.move:
            self._add_migration(operation_id, command.move, command.flavor_after(server), request)
        return operation

    def end_operation(self, result: Result, now: float, fault: Fault | None = None) -> None:
        """End the operation in progress, if there is one. This is the only way in which an operation ends.

        It clears the server's task state and the operation's working data, which may hold a password. An action whose
        signal is still unhandled ends with the same result. A move that failed or was pre-empted gets its last status.
        Claims and attachments are left alone: the engine releases those that no operation needs.
        """
        if (operation := self.operation) is None:
            return
        self.server.task_state = self.server.waits_for = None
        if reset := self.server.undo_reset():
            self.server.reset_to_error(reset, busy=False)
        self.end_signal_action(result, now, fault)
        operation.active_for, operation.state, operation.wait = None, {}, None
        operation.finished_at, operation.result, operation.fault = now, result, fault
        operation.host = self.server.host or operation.host
        migration = self.migration
        if migration and migration.id == operation.id and result is not Result.DONE:
            preempted = MigrationStatus.CONFIRMED if migration.status in _ARRIVED else MigrationStatus.CANCELLED
            migration.status = preempted if result is Result.PREEMPTED else MigrationStatus.ERROR
            migration.updated_at = now

    def end_signal_action(self, result: Result, now: float, fault: Fault | None = None) -> None:
        """End the action that sent the current operation its signal, if a user's action did."""
        if (operation := self.operation) and operation.signal_action_id:
            self.ended_actions.append(EndedAction(operation.signal_action_id, result, now, fault))

    def record_action(self, action: str, action_id: str, request: Request, *, done: bool = True) -> Operation:
        """Add an entry to the server's history, for an action that has no steps of its own, such as a lock."""
        record = Operation(
            id=action_id,
            server_id=self.server.id,
            active_for=None,
            kind=action,
            request_id=request.id,
            user_id=request.user_id,
            project_id=request.project_id,
            started_at=request.now,
            finished_at=request.now if done else None,
            result=Result.DONE if done else None,
            host=self.server.host,
        )
        self.operations.append(record)
        return record

    def _add_migration(self, operation_id: str, purpose: Purpose, flavor: Flavor, request: Request) -> None:
        server = self.server
        migration = Migration(
            id=operation_id,
            server_id=server.id,
            type=purpose,
            status=MigrationStatus.QUEUED if purpose is Purpose.LIVE_MIGRATION else MigrationStatus.ACCEPTED,
            source_host=server.host,
            source_node=server.node,
            old_flavor_id=server.flavor_id,
            new_flavor_id=flavor.id,
            user_id=request.user_id,
            project_id=request.project_id,
            created_at=request.now,
            updated_at=request.now,
        )
        self.migrations.append(migration)
