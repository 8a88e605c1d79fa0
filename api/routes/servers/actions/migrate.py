"""Moving a server to another host: cold and live migration, and evacuation."""

import sqlalchemy as sa

from wharfinger.api.call import Call
from wharfinger.api.routes.servers.host_check import HostCheck, cold_move_scope, no_valid_host
from wharfinger.api.routing import Document, server_action
from wharfinger.api.server_changes import new_id, submit, wait_until, with_locked_server
from wharfinger.api.server_inputs import choose_password, shown_password
from wharfinger.api.validation.checks import IgnoredOutside, Nullable, WordOr, boolean
from wharfinger.api.validation.field_types import NAME, TEXT
from wharfinger.api.validation.schema import Field, Object
from wharfinger.api.versions import between, since, until
from wharfinger.apidb.servers import commands
from wharfinger.apidb.servers.queries import is_awaiting_host, scheduling_fault
from wharfinger.apidb.servers.requests import LockedServer
from wharfinger.common.http.errors import HttpError
from wharfinger.common.http.microversion import Span
from wharfinger.common.protocol.messages import CellScope

SCHEDULING_SECONDS = 20
RULE = "os_compute_api:os-migrate-server"


class MigrateBody(Object):
    host = Field(Nullable(NAME))


class LiveMigrateBody(Object):
    host = Field(Nullable(NAME), required=True)
    # Disks are copied exactly when the two hosts do not share them, whatever this says.
    block_migration = Field(boolean, required=True).changed("2.25", WordOr(["auto"], boolean))
    disk_over_commit = Field(boolean, until("2.24"), required=True)
    force = Field(boolean, between("2.30", "2.67"))


class EvacuateBody(Object):
    host = Field(NAME)
    admin_password = Field(TEXT, name="adminPass")
    on_shared_storage = Field(boolean, until("2.13"), name="onSharedStorage", required=True)
    force = Field(boolean, between("2.29", "2.67"))


MIGRATE = IgnoredOutside(since("2.56"), Nullable(MigrateBody))


def migrate(call: Call, body: MigrateBody | None) -> None:
    if host := body.host if body else None:
        call.authorize(f"{RULE}:migrate:host")
    command = commands.Migrate(host=host, cell_scope=cold_move_scope(call))
    host_check = HostCheck.of_move(call, command)

    def work(locked: LockedServer, _: sa.Connection) -> None:
        locked.accept(command, new_id())
        host_check.enforce(locked.server)

    with_locked_server(call, work)


def live_migrate(call: Call, body: LiveMigrateBody) -> None:
    if host := body.host:
        call.authorize(f"{RULE}:migrate_live:host")
    command = commands.LiveMigrate(host=host, forced=_is_forced(call, body, until("2.29")), cell_scope=CellScope.PEERS)
    move_id = submit(call, command)
    if command.forced or until("2.33").covers(call.version):
        _refuse_unless_placed(call, move_id)


def evacuate(call: Call, body: EvacuateBody) -> Document | None:
    keeps_disks = bool(body.on_shared_storage)
    if keeps_disks and body.admin_password is not None:
        raise HttpError(400, "The password cannot be changed on a disk that is kept.")
    command = commands.Evacuate(
        host=body.host,
        forced=_is_forced(call, body, until("2.28")),
        admin_password=None if keeps_disks else choose_password(body.admin_password),
        arrive_stopped=since("2.95").covers(call.version),
        starts_from_error=True,
        requires_shared_storage=keeps_disks,
        cell_scope=CellScope.PEERS,
    )
    move_id = new_id()
    with_locked_server(call, lambda locked, _: locked.evacuate(command, move_id))
    if command.forced:
        _refuse_unless_placed(call, move_id)
    return shown_password(call, command.admin_password) if until("2.13").covers(call.version) else None


def _is_forced(call: Call, body: LiveMigrateBody | EvacuateBody, always: Span) -> bool:
    """In microversions before `force` existed, naming a host implied it."""
    if body.force and not body.host:
        raise HttpError(400, "force needs a host.")
    return bool(body.host and (body.force or always.covers(call.version)))


def _refuse_unless_placed(call: Call, move_id: str) -> None:
    """Wait for scheduling: for these requests, the API reports in the reply that no host was found."""
    wait_until(lambda: not call.read(is_awaiting_host, move_id), SCHEDULING_SECONDS)
    if fault := call.read(scheduling_fault, move_id):
        raise no_valid_host(call, fault.message, fault.details)


ROUTES = [
    server_action("migrate", migrate, f"{RULE}:migrate", MIGRATE),
    server_action("os-migrateLive", live_migrate, f"{RULE}:migrate_live", LiveMigrateBody),
    server_action("evacuate", evacuate, "os_compute_api:os-evacuate", EvacuateBody, status=200),
]
