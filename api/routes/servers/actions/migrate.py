"""Moving a server to another host: cold and live migration, and evacuation."""

from collections.abc import Callable

import sqlalchemy as sa

from wharfinger.api.call import Call
from wharfinger.api.errors import not_found
from wharfinger.api.lookups import choose_password, shown_password
from wharfinger.api.routing import Document, server_action
from wharfinger.api.server_changes import new_id, wait_until, with_locked_server
from wharfinger.api.validation.checks import IgnoredOutside, Nullable, WordOr, boolean
from wharfinger.api.validation.field_types import NAME, TEXT
from wharfinger.api.validation.schema import Field, Object
from wharfinger.api.versions import between, since, until
from wharfinger.apidb.drain.drains import discard_command
from wharfinger.apidb.hosts.services import load_services
from wharfinger.apidb.hosts.shared_storage import host_has_storage, shared_storage_of
from wharfinger.apidb.hosts.sites import Reach
from wharfinger.apidb.hosts.zones import zone_of_node
from wharfinger.apidb.schema.records import Server
from wharfinger.apidb.servers import kinds
from wharfinger.apidb.servers.queries import is_awaiting_host, scheduling_fault
from wharfinger.apidb.servers.requests import LockedServer
from wharfinger.apidb.servers.server_records import Options
from wharfinger.common.http.errors import HttpError
from wharfinger.common.http.microversion import Span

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
    _move(call, kinds.MIGRATE, {"host": host}, lambda conn, server: require_host_not_down(call, conn, server, 409))


def live_migrate(call: Call, body: LiveMigrateBody) -> None:
    if host := body.host:
        call.authorize(f"{RULE}:migrate_live:host")
    options = {"host": host, "forced": _is_forced(call, body, until("2.29"))}
    move_id = _move(
        call, kinds.LIVE_MIGRATE, options, lambda conn, server: require_host_not_down(call, conn, server, 400)
    )
    if options["forced"] or until("2.33").covers(call.version):
        _refuse_unless_placed(call, move_id)


def evacuate(call: Call, body: EvacuateBody) -> Document | None:
    host, keeps_disks = body.host, body.on_shared_storage
    if keeps_disks and body.admin_password is not None:
        raise HttpError(400, "The password cannot be changed on a disk that is kept.")
    password = None if keeps_disks else choose_password(body.admin_password)

    def check_source(connection: sa.Connection, server: Server) -> None:
        _require_host_down(call, connection, server)
        storage_id = shared_storage_of(connection, server) if keeps_disks or server.has_data_on_host else None
        if keeps_disks and storage_id is None:
            raise HttpError(400, "onSharedStorage is true, but the server's disks are not on shared storage.")
        if host and storage_id and not host_has_storage(connection, host, storage_id):
            advice = f"Name a host that can, or give them up: {discard_command(server.host or '')}."
            raise HttpError(400, f"The server's disks are on shared storage that {host} cannot reach. {advice}")
        options["storage_id"] = storage_id

    options = {
        "host": host,
        "forced": _is_forced(call, body, until("2.28")),
        "admin_password": password,
        "arrive_stopped": since("2.95").covers(call.version),
    }
    move_id = _move(call, kinds.EVACUATE, options, check_source)
    if options["forced"]:
        _refuse_unless_placed(call, move_id)
    return shown_password(call, password) if until("2.13").covers(call.version) else None


def require_host_not_down(call: Call, connection: sa.Connection, server: Server, status: int) -> None:
    """A host in a silent cell passes: that is a control plane outage, and the move waits until it ends."""
    if _reach(call, connection, server) is Reach.DOWN:
        raise HttpError(status, f"Service is unavailable at this time: the host of instance {server.id} is down.")


def _require_host_down(call: Call, connection: sa.Connection, server: Server) -> None:
    reach = _reach(call, connection, server)
    if reach is Reach.UP:
        raise HttpError(400, f"Compute service of {server.host} is still in use.")
    if reach is Reach.UNKNOWN:
        advice = "Fence it and set its service to forced-down first."
        raise HttpError(400, f"The cell of {server.host} is silent, so that host may still be running. {advice}")


def _reach(call: Call, connection: sa.Connection, server: Server) -> Reach:
    (source,) = load_services(connection, [server.host or ""])
    return source.reach(call.now, call.settings.service_down_time)


def _is_forced(call: Call, body: LiveMigrateBody | EvacuateBody, always: Span) -> bool:
    """In microversions before `force` existed, naming a host implied it."""
    if body.force and not body.host:
        raise HttpError(400, "force needs a host.")
    return bool(body.host and (body.force or always.covers(call.version)))


def _move(call: Call, kind: kinds.Kind, options: Options, check_source: Callable[[sa.Connection, Server], None]) -> str:
    move_id, host = new_id(), options["host"]

    def work(locked: LockedServer, connection: sa.Connection) -> None:
        locked.check(kind)
        if host and zone_of_node(connection, host, None, call.settings.default_zone) is None:
            raise not_found("Compute host", host, 400)
        if host == locked.server.host:
            raise HttpError(400, f"The server is on {host} already: the target host cannot be the same one.")
        check_source(connection, locked.server)
        locked.accept(kind, move_id, options)

    with_locked_server(call, work)
    return move_id


def _refuse_unless_placed(call: Call, move_id: str) -> None:
    """Wait for scheduling: for these requests, the API reports in the reply that no host was found."""
    wait_until(lambda: not call.read(is_awaiting_host, move_id), SCHEDULING_SECONDS)
    if fault := call.read(scheduling_fault, move_id):
        raise HttpError(400, f"{fault.message} {fault.details if call.is_admin else ''}".strip())


ROUTES = [
    server_action("migrate", migrate, f"{RULE}:migrate", MIGRATE),
    server_action("os-migrateLive", live_migrate, f"{RULE}:migrate_live", LiveMigrateBody),
    server_action("evacuate", evacuate, "os_compute_api:os-evacuate", EvacuateBody, status=200),
]
