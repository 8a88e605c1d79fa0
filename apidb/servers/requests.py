"""Accepting a request: it becomes an operation, in the caller's transaction, before the API answers.

The API then casts a Wake. If that is lost, a conductor finds the server by its `due_at`. Nothing here touches a claim.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from wharfinger.apidb.hosts.nodes import load_sites
from wharfinger.apidb.hosts.shared_storage import surviving_storage
from wharfinger.apidb.schema.records import (
    Attachment,
    Fault,
    ImageAttachment,
    ImageRequest,
    Migration,
    Operation,
    Planned,
    Request,
    Result,
    Server,
    Signal,
    VmState,
)
from wharfinger.apidb.schema.server_locks import lock_servers
from wharfinger.apidb.schema.tables import ATTACHMENTS, CLAIMS, SERVERS
from wharfinger.apidb.servers import kinds, reservations, store
from wharfinger.apidb.servers.attachments import next_position
from wharfinger.apidb.servers.kinds import Kind, SignalKind
from wharfinger.apidb.servers.server_records import Options, ServerRecords
from wharfinger.common.db.database import Conflict
from wharfinger.common.model import Flavor


@dataclass(frozen=True, kw_only=True)
class NewServer:
    server: Server
    operation_id: str
    request: Request
    attachments: Sequence[Attachment] = ()
    admin_password: str | None = None
    # Where the server must go. These apply only to the build.
    host: str | None = None
    node: str | None = None
    forced: bool = False


class NoSuchServer(Exception):
    pass


class WrongState(Exception):
    def __init__(self, attribute: str, state: str) -> None:
        super().__init__(f"{attribute} {state}")
        self.attribute = attribute
        self.state = state


class Unsupported(Exception):
    pass


class ResourceInUse(Exception):
    """A port or a volume that the user supplied belongs to another server, or is still being detached from one."""


def accept_builds(connection: sa.Connection, builds: Sequence[NewServer]) -> None:
    attachments = [attachment for build in builds for attachment in build.attachments]
    resource_ids = [attachment.resource_id for attachment in attachments if attachment.resource_id]
    in_use = [taken.resource_id for taken in ATTACHMENTS.having(connection, "resource_id", resource_ids)]
    if in_use := in_use or [resource_id for resource_id in resource_ids if resource_ids.count(resource_id) > 1]:
        raise ResourceInUse(in_use[0])
    new = []
    for build in builds:
        build.server.charge(build.server.flavor)
        options = {name: getattr(build, name) for name in ("admin_password", "host", "node", "forced")}
        records = ServerRecords(server=build.server)
        records.begin_operation(kinds.BUILD, build.operation_id, build.request, options)
        new.append(records)
    store.save(connection, [], new)
    reservations.begin(connection, (build.server for build in builds))
    try:
        ATTACHMENTS.insert(connection, attachments)
    except sa.exc.IntegrityError as error:
        raise Conflict from error


class LockedServer:
    """One server, locked until the caller's transaction ends.

    The caller may read and change `server`, and then calls a method that accepts the request.
    """

    def __init__(self, connection: sa.Connection, server_id: str, request: Request) -> None:
        found = store.lock_and_load(connection, [server_id])
        if not found or found[0].server.deleted_at is not None:
            raise NoSuchServer(server_id)
        self._connection = connection
        self._request = request
        self._stored = found[0]
        self._records = found[0].copy()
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

    def check(self, kind: Kind) -> None:
        if self.server.vm_state not in kind.allowed_in:
            raise WrongState("vm_state", self.server.vm_state)
        running = self.operation.kind if self.operation else None
        if kind.operation in kinds.DEVICE_CHANGES and running in kinds.DEVICE_CHANGES:
            self._require_no_delete()
        elif not kind.preempts or (kind is kinds.EVACUATE and running in kinds.NOT_EVACUATED):
            self._require_idle()
        if kind.needs_guest and self.server.claim_id is None:
            raise WrongState("vm_state", f"{self.server.vm_state}, and on no host")
        if kind.needs and self.server.claim_id:
            self._check_hosts(kind)

    def accept(self, kind: Kind, operation_id: str, options: Options | None = None) -> None:
        """`options` are the fields of the operation's state. A second delete does nothing."""
        self.check(kind)
        if self.operation and self.operation.kind == kind.operation:
            return
        if kind is kinds.EVACUATE and "storage_id" not in (options or {}):
            options = {**(options or {}), "storage_id": surviving_storage(self._connection, self.server)}
        if self.operation:
            if kind is kinds.EVACUATE and self.operation.kind == kinds.LIVE_MIGRATE.operation:
                options = {**(options or {}), "may_have_switched": True}
            self._records.end_operation(Result.PREEMPTED, self._request.now)
        flavor: Flavor = (options or {}).get("flavor", self.server.flavor)
        self.server.charge(self.server.flavor, flavor)
        if kind is kinds.RESTORE:
            # The server counts against quota again from now on.
            self.server.vm_state, self.server.planned = VmState.STOPPED, None
        self._records.begin_operation(kind, operation_id, self._request, options)
        self._save()

    def accept_with_image(self, kind: Kind, operation_id: str, image_id: str, rotation: int | None = None) -> None:
        """Record the intent to create an image.

        The caller commits, creates the image, and then calls `signal_image_created`.
        """
        self.accept(kind, operation_id, {"image_id": image_id})
        intent = ImageAttachment(
            id=operation_id,
            server_id=self.server.id,
            position=next_position(ATTACHMENTS.having(self._connection, "server_id", [self.server.id])),
            request=ImageRequest(shelf=kind is kinds.SHELVE, of_volumes=self.server.image.on_volume, rotation=rotation),
            resource_id=image_id,
            # The result of the caller's call to Glance is unknown until the caller reports it.
            recheck_at=self._request.now,
        )
        ATTACHMENTS.insert(self._connection, [intent])

    def signal_image_created(self, operation_id: str, *, made: bool) -> None:
        if self.operation and self.operation.id == operation_id:
            self.send_signal(Signal.PROCEED if made else Signal.ABORT)

    def send_signal(self, signal: Signal) -> None:
        """Send an internal signal to the operation. It is not recorded as a user's action."""
        if self.operation:
            self._signal(self.operation, signal, None)

    def request_signal(self, signal_kind: SignalKind, action_id: str) -> None:
        migration = self.migration
        if not (self.operation and migration):
            raise WrongState("vm_state", self.server.vm_state)
        if migration.status not in signal_kind.allowed_in:
            raise WrongState("migration status", migration.status)
        if self.operation.signal is Signal.ABORT:
            raise WrongState("task_state", "aborting")
        if signal_kind.status:
            migration.status, migration.updated_at = signal_kind.status, self._request.now
        self.server.task_state = signal_kind.task_state or self.server.task_state
        self._records.end_signal_action(Result.PREEMPTED, self._request.now)
        self._records.record_action(signal_kind.action, action_id, self._request, done=False)
        self._signal(self.operation, signal_kind.signal, action_id)

    def soft_delete(self, operation_id: str) -> None:
        """Waits for the current operation to end, since an interrupted move might leave nothing to restore."""
        if self.server.claim_id is None:
            self.accept(kinds.DELETE, operation_id)
        elif self.server.vm_state is not VmState.SOFT_DELETED:
            now = self._request.now
            self.server.planned = Planned(kind=kinds.SOFT_DELETE.operation, at=now, request=self._request)
            self.server.make_due(now)
            self._save()

    def reset_state(self, state: VmState) -> None:
        """Put the server into ERROR, or take it out. A conductor then updates it to the guest's real state."""
        self._require_idle()
        if self.server.vm_state is not state and (not self.server.claim_id or self.server.planned):
            raise WrongState("vm_state", f"{self.server.vm_state}, and has no guest to take its state from")
        now = self._request.now
        fault = Fault(message="An operator reset its state to error.", created_at=now)
        self.server.fault = (self.server.fault or fault) if state is VmState.ERROR else None
        self.server.vm_state = state
        self.server.make_due(now)
        self._save()

    def wake(self) -> None:
        """Save the caller's changes to the server, and make a conductor process it."""
        self.server.make_due(self._request.now)
        self._save()

    def record_action(self, action: str, action_id: str) -> None:
        """Save the caller's changes to the server, such as a lock, as an action that is already done."""
        self._records.record_action(action, action_id, self._request)
        self._save()

    def _check_hosts(self, kind: Kind) -> None:
        held = [
            claim for claim in CLAIMS.having(self._connection, "server_id", [self.server.id]) if not claim.releasing
        ]
        sites = load_sites(self._connection, [claim.node_id for claim in held])
        home = next(claim for claim in held if claim.id == self.server.claim_id)
        if kind.needs and kind.needs not in sites[home.node_id].abilities:
            raise Unsupported(f"The server's host has a driver that cannot {kind.needs.phrase}.")
        if self.server.vm_state is VmState.RESIZED:
            sources = [sites[claim.node_id] for claim in held if claim.disks_id != home.disks_id]
            if any(site.up and not site.forced_down for site in sources):
                # Evacuating would destroy the only disks that can still be reached.
                raise WrongState("vm_state", "resized, and its source still has its disks: revert it instead")

    def _require_idle(self) -> None:
        if self.operation:
            raise WrongState("task_state", self.server.task_state or self.operation.kind)
        self._require_no_delete()

    def _require_no_delete(self) -> None:
        if self.server.planned and self.server.planned.kind == kinds.SOFT_DELETE.operation:
            raise WrongState("task_state", kinds.SOFT_DELETE.task_state)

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
    return after.server
