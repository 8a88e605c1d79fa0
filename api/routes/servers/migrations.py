"""Listing migrations, and aborting or force-completing a live migration."""

import enum
from collections.abc import Iterator

import msgspec
import sqlalchemy as sa

from wharfinger.api import host_calls
from wharfinger.api.call import Call
from wharfinger.api.list_filters import changed_within
from wharfinger.api.paging import Paged
from wharfinger.api.routing import Document, Route
from wharfinger.api.server_changes import new_id, with_locked_server
from wharfinger.api.validation.checks import boolean, null
from wharfinger.api.validation.field_types import TEXT, TIMESTAMP
from wharfinger.api.validation.schema import Field
from wharfinger.api.versions import since
from wharfinger.api.views import ABSENT, View, ViewField, always, to_microsecond
from wharfinger.apidb.paging import Column, Condition, Criterion, SortKey, equals
from wharfinger.apidb.records.operation import Migration, MigrationStatus, Signal
from wharfinger.apidb.schema.tables import MIGRATIONS, migrations, servers
from wharfinger.apidb.servers import commands
from wharfinger.apidb.servers.queries import load_migrations
from wharfinger.apidb.servers.refusals import WrongState
from wharfinger.apidb.servers.requests import LockedServer
from wharfinger.common.http.errors import HttpError
from wharfinger.common.protocol.messages import Purpose
from wharfinger.common.readings import Progress

ALL_RULE = "os_compute_api:os-migrations:index"
RULE = "os_compute_api:servers:migrations"


def _is_live_now(migration: Migration) -> bool:
    return migration.type is Purpose.LIVE_MIGRATION and migration.status in commands.ABORT.allowed_in


def _flavor_number(flavor_id: str) -> int | None:
    """Nova's field is an integer, so only a numeric flavor ID can be shown."""
    return int(flavor_id) if flavor_id.isascii() and flavor_id.isdigit() and len(flavor_id) < 10 else None


def _links(migration: Migration, call: Call) -> object:
    collection = f"servers/{migration.server_id}/migrations"
    return call.links(collection, str(migration.number)) if _is_live_now(migration) else ABSENT


def _hosts(rule: str | None) -> list[ViewField[Migration]]:
    """The host fields. They are null for a caller whom `rule` does not allow."""
    rows = [
        ViewField[Migration]("source_compute", lambda migration, _: migration.source_host, rule=rule),
        ViewField[Migration]("source_node", lambda migration, _: migration.source_node, rule=rule),
        ViewField[Migration]("dest_compute", lambda migration, _: migration.dest_host, rule=rule),
        ViewField[Migration]("dest_node", lambda migration, _: migration.dest_node, rule=rule),
        ViewField[Migration]("dest_host", lambda migration, _: migration.dest_address, rule=rule),
    ]
    return [*rows, *(ViewField[Migration](row.name, always(None)) for row in rows)]


_CORE = View[Migration](
    ViewField("id", lambda migration, _: migration.number),
    ViewField("uuid", lambda migration, _: migration.id, since("2.59")),
    ViewField("status", lambda migration, _: migration.status),
    ViewField("created_at", lambda migration, _: to_microsecond(migration.created_at)),
    ViewField("updated_at", lambda migration, _: to_microsecond(migration.updated_at)),
    ViewField("user_id", lambda migration, _: migration.user_id, since("2.80")),
    ViewField("project_id", lambda migration, _: migration.project_id, since("2.80")),
)
RECORD = View[Migration](
    *_CORE.rows,
    *_hosts(f"{ALL_RULE}:host"),
    ViewField("instance_uuid", lambda migration, _: migration.server_id),
    ViewField("old_instance_type_id", lambda migration, _: _flavor_number(migration.old_flavor_id)),
    ViewField("new_instance_type_id", lambda migration, _: _flavor_number(migration.new_flavor_id)),
    ViewField("migration_type", lambda migration, _: migration.type, since("2.23")),
    ViewField("links", _links, since("2.23")),
)
_LIVE = View[Migration](*_CORE.rows, ViewField("server_uuid", lambda migration, _: migration.server_id))
LIVE_LISTED = View(*_LIVE.rows, *_hosts(f"{RULE}:index:host"))
LIVE_DETAIL = View(*_LIVE.rows, *_hosts(None))


def _equals_enum(column: Column, words: type[enum.StrEnum], text: str) -> Condition:
    return column.in_([word for word in words if word == text])


class ListQuery(
    Paged,
    paged=since("2.59"),
    strict=since("2.59"),
    once=("limit", "marker", "changes-since", "changes-before", "user_id", "project_id"),
):
    host = Field(TEXT)
    source_compute = Field(TEXT)
    instance_uuid = Field(TEXT)
    status = Field(TEXT)
    migration_type = Field(TEXT)
    hidden = Field(boolean)
    changes_since = Field(TIMESTAMP, since("2.59"), name="changes-since")
    changes_before = Field(TIMESTAMP, since("2.66"), name="changes-before")
    user_id = Field(TEXT, since("2.80"))
    project_id = Field(TEXT, since("2.80"))

    def criteria(self) -> Iterator[Criterion]:
        columns = migrations.c
        yield from changed_within(self.changes_since, self.changes_before, columns.updated_at)
        if self.host is not None:
            yield equals(columns.source_host, self.host) | equals(columns.dest_host, self.host)
        if self.source_compute is not None:
            yield equals(columns.source_host, self.source_compute)
        if self.instance_uuid is not None:
            yield equals(columns.server_id, self.instance_uuid)
        elif self.changes_since is None and self.changes_before is None:
            yield sa.exists().where(servers.c.id == columns.server_id, servers.c.deleted_at.is_(None))
        if self.status is not None:
            yield _equals_enum(columns.status, MigrationStatus, self.status)
        if self.migration_type is not None:
            yield _equals_enum(columns.type, Purpose, self.migration_type)
        if self.hidden:
            yield sa.false()
        if self.user_id is not None:
            yield equals(columns.user_id, self.user_id)


def index_all(call: Call, query: ListQuery) -> Document:
    if query.project_id != call.project_id:
        call.authorize(f"{ALL_RULE}:all_projects")
    if query.host is not None or query.source_compute is not None:
        call.authorize(f"{ALL_RULE}:host")
    scope = sa.true() if query.project_id is None else equals(migrations.c.project_id, query.project_id)
    criteria = [scope, *query.criteria()]
    order = [SortKey(migrations.c.number, descending=True)]
    page = query.read_page(call, MIGRATIONS, criteria, order, lambda marker: equals(migrations.c.id, marker) & scope)
    return {"migrations": RECORD.all(call, page), **query.links(call, "migrations_links", page, lambda row: row.id)}


def index(call: Call) -> Document:
    live = filter(_is_live_now, call.read(load_migrations, call.server.id))
    return {"migrations": [LIVE_LISTED.one(call, migration) | _byte_counts(call, migration) for migration in live]}


def show(call: Call) -> Document:
    migration = _from_path(call, call.read(load_migrations, call.server.id), 404)
    if not _is_live_now(migration):
        raise HttpError(404, f"Migration {migration.number} is not a live migration that is in progress.")
    return {"migration": LIVE_DETAIL.one(call, migration) | _byte_counts(call, migration)}


def _byte_counts(call: Call, migration: Migration) -> dict[str, object]:
    progress = host_calls.progress(call) if migration.status is MigrationStatus.RUNNING else Progress()
    return {f"{name}_bytes": count for name, count in msgspec.structs.asdict(progress).items()}


def abort(call: Call) -> None:
    allowed_in = commands.ABORT.allowed_in if since("2.65").covers(call.version) else [MigrationStatus.RUNNING]

    def work(locked: LockedServer, connection: sa.Connection) -> None:
        migration = _migration_to_signal(call, locked, connection, 404)
        if migration.status not in allowed_in:
            raise _wrong_status(migration, "abort live migration", migration.status)
        locked.request_signal(commands.ABORT, new_id())

    with_locked_server(call, work, "abort live migration")


def force_complete(call: Call, _: None) -> None:
    def work(locked: LockedServer, connection: sa.Connection) -> None:
        migration = _migration_to_signal(call, locked, connection, 400)
        if migration.status not in commands.FORCE_COMPLETE.allowed_in:
            raise _wrong_status(migration, "force complete", migration.status)
        if locked.operation and locked.operation.signal is Signal.ABORT:
            raise _wrong_status(migration, "force complete", "being aborted")
        locked.request_signal(commands.FORCE_COMPLETE, new_id())

    with_locked_server(call, work)


def _migration_to_signal(call: Call, locked: LockedServer, connection: sa.Connection, missing: int) -> Migration:
    """The migration in the path. A server has one move at a time, so a signal reaches the one that has not ended."""
    if locked.server.task_state != commands.LiveMigrate.task_state:
        raise WrongState("task_state", str(locked.server.task_state))
    return _from_path(call, load_migrations(connection, locked.server.id), missing)


def _from_path(call: Call, candidates: list[Migration], missing: int) -> Migration:
    named = call.path["migration_id"]
    for migration in candidates:
        if named == str(migration.number):
            return migration
    raise HttpError(missing, f"Migration {named[:64]} not found for instance {call.server.id}")


def _wrong_status(migration: Migration, verb: str, status: str) -> HttpError:
    return HttpError(400, f"Migration {migration.number} of instance {migration.server_id} is {status}. Cannot {verb}.")


OF_SERVER = "/servers/{server_id}/migrations"
ONE = OF_SERVER + "/{migration_id}"
ROUTES = [
    Route("GET", "/os-migrations", index_all, rule=ALL_RULE, query=ListQuery),
    Route("GET", OF_SERVER, index, since("2.23"), rule=f"{RULE}:index"),
    Route("GET", ONE, show, since("2.23"), rule=f"{RULE}:show"),
    Route("DELETE", ONE, abort, since("2.24"), rule=f"{RULE}:delete", status=202),
    Route(
        "POST",
        f"{ONE}/action",
        force_complete,
        since("2.22"),
        action="force_complete",
        rule=f"{RULE}:force_complete",
        body=null,
        status=202,
    ),
]
