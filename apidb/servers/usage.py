"""Server usage. It is read from the servers' rows, or from a compact copy once retention has deleted those rows."""

from collections.abc import Collection
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from wharfinger.apidb.paging import NoSuchMarker, equals
from wharfinger.apidb.records.server import Size, VmState
from wharfinger.apidb.schema.tables import servers
from wharfinger.common.db.schema import ID, NAME, TIME, Choice, Json, new_metadata, required, table

HOUR = 3600


class Usage(msgspec.Struct, frozen=True):
    """The usage of one server since its first launch."""

    id: str
    project_id: str
    name: str
    vm_state: VmState
    sizes: tuple[Size, ...]
    first_launched_at: float
    deleted_at: float | None

    def hours(self, start: float, stop: float) -> list[tuple[Size, float]]:
        """Each size that the server had in this period, and for how many hours."""
        ends = [*(size.since for size in self.sizes[1:]), self.deleted_at or stop]
        spans = ((size, min(end, stop) - max(size.since, start)) for size, end in zip(self.sizes, ends, strict=True))
        return [(size, seconds / HOUR) for size, seconds in spans if seconds > 0]


metadata = new_metadata()

past_usage = table(
    "past_usage",
    metadata,
    required("id", ID, primary_key=True),
    required("project_id", NAME),
    required("name", NAME),
    required("vm_state", Choice(VmState)),
    required("sizes", Json(tuple[Size, ...])),
    required("first_launched_at", TIME),
    required("deleted_at", TIME, index=True),
    sa.Index(None, "project_id", "deleted_at"),
)

_FIELDS = Usage.__struct_fields__


class Scope(NamedTuple):
    start: float
    stop: float
    # None is every project.
    project_id: str | None


def archive_usage(connection: sa.Connection, server_ids: Collection[str]) -> None:
    """Copy these servers' usage to `past_usage`. Call this in the transaction that deletes them."""
    launched = sa.select(*servers.c[_FIELDS]).where(servers.c.id.in_(server_ids), servers.c.first_launched_at > 0)
    connection.execute(past_usage.insert().from_select(_FIELDS, launched))


def load_usage(connection: sa.Connection, scope: Scope, marker: str | None, limit: int | None) -> list[Usage]:
    """Sorted by project and ID. One statement reads both tables, so a server that is being deleted appears once."""
    after = _project_of(connection, marker, scope) if marker else None

    def within(source: sa.Table) -> sa.Select[*tuple[Any, ...]]:
        row = source.c
        lasted = sa.or_(row.deleted_at.is_(None), row.deleted_at > scope.start)
        query = _of_project(source, scope, *_FIELDS).where(row.first_launched_at < scope.stop, lasted)
        if after is None:
            return query
        return query.where(sa.or_(row.project_id > after, sa.and_(row.project_id == after, row.id > marker)))

    both = sa.union_all(within(servers), within(past_usage))
    ordered = both.order_by(both.selected_columns.project_id, both.selected_columns.id).limit(limit)
    return [Usage(*row) for row in connection.execute(ordered)]


def _project_of(connection: sa.Connection, server_id: str, scope: Scope) -> str:
    found = (_of_project(one, scope, "project_id").where(equals(one.c.id, server_id)) for one in (servers, past_usage))
    project_id: str | None = connection.scalar(sa.union_all(*found))
    if project_id is None:
        raise NoSuchMarker
    return project_id


def _of_project(source: sa.Table, scope: Scope, *columns: str) -> sa.Select[*tuple[Any, ...]]:
    query: sa.Select[*tuple[Any, ...]] = sa.select(*(source.c[name] for name in columns))
    return query if scope.project_id is None else query.where(equals(source.c.project_id, scope.project_id))
