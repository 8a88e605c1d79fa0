"""Accepting a request: it becomes an operation, in the caller's transaction, before the API answers.

The API then casts a Wake. If that is lost, a conductor finds the server by its `due_at`. Nothing here touches a claim.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import sqlalchemy as sa

from wharfinger.apidb.records.attachment import Attachment, ImageAttachment, ImageRequest
from wharfinger.apidb.records.operation import Migration, Operation, Result, Signal
from wharfinger.apidb.records.server import Fault, Planned, Request, Server, VmState
from wharfinger.apidb.schema.server_locks import lock_servers
from wharfinger.apidb.schema.tables import ATTACHMENTS, SERVERS, undescribed_guests
from wharfinger.apidb.servers import commands, reservations, store
from wharfinger.apidb.servers.attachments import first_in_use, next_position
from wharfinger.apidb.servers.commands import Command
from wharfinger.apidb.servers.precondition_facts import CommandSettings, DatabaseFacts
from wharfinger.apidb.servers.refusals import Busy, CanBeReverted, NoSuchServer, ResourceInUse, WrongState
from wharfinger.apidb.servers.server_records import ServerRecords
from wharfinger.common.db.database import Conflict


@dataclass(frozen=True, kw_only=True)
class NewServer:
    server: Server
    operation_id: str
    request: Request
    attachments: Sequence[Attachment] = ()
    command: commands.Build = field(default_factory=commands.Build)


def accept_builds(connection: sa.Connection, builds: Sequence[NewServer]) -> None:
    """Insert new servers, each with its build operation and attachments, in the caller's transaction.

    The caller has taken their quota in the same transaction, and lists the servers of one request in order of launch
    index. Each server is left due, and takes no claim yet.

    Raises ResourceInUse if a port or volume is named twice or belongs to another server. Raises Conflict if a
    concurrent request has just taken one, so that the transaction is retried.
    """
    attachments = [attachment for build in builds for attachment in build.attachments]
    resource_ids = [attachment.resource_id for attachment in attachments if attachment.resource_id]
    if in_use := first_in_use(attachments, ATTACHMENTS.having(connection, "resource_id", resource_ids)):
        raise ResourceInUse(in_use)
    new = []
    for build in builds:
        build.server.charge(build.server.flavor)
        records = ServerRecords(server=build.server)
        records.begin_operation(build.command, build.operation_id, build.request)
        new.append(records)
    store.save(connection, [], new)
    reservations.begin(connection, (build.server for build in builds))
    try:
        ATTACHMENTS.insert(connection, attachments)
    except sa.exc.IntegrityError as error:
        raise Conflict from error


def is_idle(server: Server) -> bool:
    return server.deleted_at is None and not (server.task_state or server.locked_by)


def accept_deletes(connection: sa.Connection, deletes: Mapping[str, tuple[str, Request]]) -> list[str]:
    """Lock these servers and begin their deletes, with as many statements in all as LockedServer needs for one.

    `deletes` has an operation ID and a request for each server, and the caller has authorised them. Returns the servers
    whose delete was accepted. One that is missing, deleted, locked or busy is left unchanged, and the caller then uses
    LockedServer for it.
    """
    loaded = store.lock_and_load(connection, deletes)
    stored = [records for records in loaded if is_idle(records.server) and records.operation is None]
    accepted = [records.copy() for records in stored]
    for records in accepted:
        records.server.charge(records.server.flavor)
        records.begin_operation(commands.Delete(), *deletes[records.server.id])
    store.save(connection, stored, accepted)
    return [records.server.id for records in accepted]


class LockedServer:
    """One server, locked until the caller's transaction ends.

    The caller may read and change `server`, and then calls a method that accepts the request.
    """

    def __init__(self, connection: sa.Connection, server_id: str, request: Request, settings: CommandSettings) -> None:
        found = store.lock_and_load(connection, [server_id])
        if not found or found[0].server.deleted_at is not None:
            raise NoSuchServer(server_id)
        self._connection = connection
        self._request = request
        self._stored = found[0]
        self._records = found[0].copy()
        self._quota = settings.quota
        self._facts = DatabaseFacts(connection, self._records, settings, request.now)
        self.server = self._records.server

    @property
    def operation(self) -> Operation | None:
        """The operation in progress."""
        return self._records.operation

    @property
    def migration(self) -> Migration | None:
        """The migration of the operation in progress."""
        operation, migration = self.operation, self._records.migration
        return migration if operation and migration and migration.id == operation.id else None

    def check(self, command: Command) -> None:
        """Raise the command's first refusal, if it has one."""
        for refusal in command.refusals(self._facts):
            raise refusal

    def accept(self, command: Command, operation_id: str) -> None:
        """Begin the command's operation, and save it with the caller's changes to the server.

        Takes the quota that the command needs, and pre-empts the operation in progress if the command may. A second
        delete does nothing. If the command has a `new_image`, this records the intent: the caller commits, creates the
        image, and then calls `signal_image_created`.

        Raises a Refusal if a precondition is not met, or OverQuota. Nothing has been saved then.
        """
        self.check(command)
        server = self.server
        if self.operation and self.operation.kind == command.kind:
            return
        if usage := command.added_usage(server):
            assert self._quota, "The caller gives the owner's limits for a command that takes quota."
            self._quota(self._connection).take(self._connection, usage)
        server.charge(server.flavor, command.flavor_after(server))
        command = command.prepare(self._facts)
        self._records.end_operation(Result.PREEMPTED, self._request.now)
        self._records.begin_operation(command, operation_id, self._request)
        self._save()
        if image := command.new_image(server):
            self._record_image(operation_id, *image)

    def signal_image_created(self, operation_id: str, *, made: bool) -> None:
        if self.operation and self.operation.id == operation_id:
            self.send_signal(Signal.PROCEED if made else Signal.ABORT)

    def send_signal(self, signal: Signal) -> None:
        """Send an internal signal to the operation. It is not recorded as a user's action."""
        if self.operation:
            self._signal(self.operation, signal, None)

    def request_signal(self, signal_kind: commands.SignalKind, action_id: str) -> None:
        migration = self.migration
        if not (self.operation and migration):
            raise WrongState("vm_state", self.server.vm_state)
        if migration.status not in signal_kind.allowed_in:
            raise WrongState("migration status", migration.status)
        if self.operation.signal is Signal.ABORT:
            raise Busy("aborting")
        if signal_kind.status:
            migration.status, migration.updated_at = signal_kind.status, self._request.now
        self.server.task_state = signal_kind.task_state or self.server.task_state
        self._records.end_signal_action(Result.PREEMPTED, self._request.now)
        action = self._records.record_action(signal_kind.action, action_id, self._request, done=False)
        action.host = migration.source_host
        self._signal(self.operation, signal_kind.signal, action_id)

    def soft_delete(self, operation_id: str) -> None:
        """Waits for the current operation to end, since an interrupted move might leave nothing to restore."""
        if self.server.claim_id is None:
            self.accept(commands.Delete(), operation_id)
        elif self.server.vm_state is not VmState.SOFT_DELETED:
            now = self._request.now
            self.server.planned = Planned(kind=commands.SoftDelete.kind, at=now, request=self._request)
            self.server.make_due(now)
            self._save()

    def evacuate(self, command: commands.Evacuate, operation_id: str) -> None:
        """Accept an evacuation, or leave the recovery to the operation in progress.

        A build or an unshelve tries another host. A resize is reverted, if an evacuation would destroy the only disks
        that can be reached. Both take a reset to ERROR first, with which a tool such as Masakari says that it wants the
        server recovered from whatever state it is in.
        """
        server, operation = self.server, self.operation
        can_signal = operation and server.is_reset and operation.accepts(Signal.EVACUATE) and not command.arrive_stopped
        if operation and can_signal and server.claim_id is None:
            for refusal in command.refusals_without_guest(self._facts):
                raise refusal
            server.undo_reset()
            operation.state = operation.state | {"host": command.host, "node": None, "forced": command.forced}
            self._records.record_action(command.kind, operation_id, self._request, done=False)
            self._signal(operation, Signal.EVACUATE, operation_id)
        elif can_signal and not command.host and list(map(type, command.refusals(self._facts))) == [CanBeReverted]:
            server.undo_reset()
            self.request_signal(commands.EVACUATE_TO_SOURCE, operation_id)
        else:
            self.accept(command, operation_id)

    def reset_state(self, state: VmState) -> None:
        """Put the server into ERROR, or take it out. A conductor then updates it to the guest's real state.

        This ends no operation. A busy server shows ERROR at once, and stays in ERROR when its operation has ended. Only
        that can be taken back while it is busy.
        """
        server, now = self.server, self._request.now
        if (busy := commands.other_work(self._facts)) and not self._may_reset_while_busy(state):
            raise busy
        has_guest = (server.claim_id or busy) and (not server.planned or server.planned.kind == commands.Offload.kind)
        if server.vm_state is not state and not has_guest:
            raise WrongState("vm_state", f"{server.vm_state}, and has no guest to take its state from")
        if state is VmState.ERROR:
            fault = Fault(message="An operator reset its state to error.", created_at=now)
            server.reset_to_error(fault, busy=bool(busy))
        elif not server.undo_reset():
            server.vm_state, server.fault = state, None
        server.make_due(now)
        self._save()

    def _may_reset_while_busy(self, state: VmState) -> bool:
        if state is not VmState.ERROR:
            return self.server.is_reset
        is_leaving = self.operation is None or self.operation.kind in (commands.Delete.kind, commands.SoftDelete.kind)
        return not is_leaving and self.server.vm_state is not VmState.SOFT_DELETED

    def wake(self) -> None:
        """Save the caller's changes to the server, and make a conductor process it."""
        self.server.make_due(self._request.now)
        self._save()

    def record_action(self, action: str, action_id: str) -> None:
        """Save the caller's changes to the server, such as a lock, as an action that is already done."""
        self._records.record_action(action, action_id, self._request)
        self._save()

    def _record_image(self, operation_id: str, image_id: str, request: ImageRequest) -> None:
        intent = ImageAttachment(
            id=operation_id,
            server_id=self.server.id,
            position=next_position(ATTACHMENTS.having(self._connection, "server_id", [self.server.id])),
            request=request,
            resource_id=image_id,
            # The result of the caller's call to Glance is unknown until the caller reports it.
            recheck_at=self._request.now,
        )
        ATTACHMENTS.insert(self._connection, [intent])

    def _signal(self, operation: Operation, signal: Signal, action_id: str | None) -> None:
        operation.signal, operation.signal_action_id = signal, action_id
        self.wake()

    def _save(self) -> None:
        self.server.updated_at = self._request.now
        store.save(self._connection, [self._stored], [self._records])
        self._records.ended_actions.clear()
        self._stored = self._records.copy()


def edit_server(connection: sa.Connection, server_id: str, now: float, edit: Callable[[Server], None]) -> Server:
    """Lock a server, and save what `edit` changes in its descriptive fields. Raises NoSuchServer if it is deleted."""
    lock_servers(connection, [server_id])
    found = SERVERS.having(connection, "id", [server_id])
    if not found or found[0].deleted_at is not None:
        raise NoSuchServer(server_id)
    before = ServerRecords(server=found[0])
    after = before.copy()
    edit(after.server)
    after.server.updated_at = now
    store.save(connection, [before], [after])
    if after.server.name != before.server.name:
        connection.execute(undescribed_guests.delete().filter_by(server_id=server_id))
        connection.execute(undescribed_guests.insert(), {"server_id": server_id})
    return after.server
