"""Reading and writing many rows in one statement."""

import operator
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

import msgspec
import sqlalchemy as sa

from wharfinger.common import sizes

T = TypeVar("T")
R = TypeVar("R", bound=msgspec.Struct)

ROWS_PER_STATEMENT = 500
# The list of keys in the query of a lookup.
KEYS: sa.BindParameter[Any] = sa.bindparam("values", expanding=True)
_ID = operator.attrgetter("id")


def chunks(items: Iterable[T], size: int = ROWS_PER_STATEMENT) -> Iterator[list[T]]:
    listed = list(items)
    return (listed[start : start + size] for start in range(0, len(listed), size))


def text_size(values: Iterable[object]) -> int:
    return sum(len(value) for value in values if isinstance(value, str | bytes))


def update_many(connection: sa.Connection, table: sa.Table, changes: Mapping[Any, Mapping[str, Any]]) -> None:
    """Give each row, named by its `id`, its own new values. PyMySQL's executemany would take a round trip for each."""
    dialect = connection.dialect
    quote = dialect.identifier_preparer.quote
    slot = "?" if dialect.paramstyle == "qmark" else "%s"
    converters = {name: table.c[name].type.bind_processor(dialect) for name in set().union(*changes.values())}

    def converted(name: str, value: Any) -> Any:
        convert = converters[name]
        return convert(value) if convert else value

    rows = {
        row_id: {name: converted(name, value) for name, value in values.items()}
        for row_id, values in changes.items()
        if values
    }
    for ids in sizes.batches(rows, lambda row_id: text_size(rows[row_id].values()), 200):
        assignments: list[str] = []
        parameters: list[Any] = []
        for name in dict.fromkeys(name for row_id in ids for name in rows[row_id]):
            cases = [(row_id, rows[row_id][name]) for row_id in ids if name in rows[row_id]]
            whens = f" WHEN {slot} THEN {slot}" * len(cases)
            assignments.append(f"{quote(name)} = CASE id{whens} ELSE {quote(name)} END")
            parameters += [part for case in cases for part in case]
        statement = (
            f"UPDATE {quote(table.name)} SET {', '.join(assignments)} WHERE id IN ({', '.join([slot] * len(ids))})"
        )
        connection.exec_driver_sql(statement, (*parameters, *ids))


class Reader(Generic[R]):
    """A table whose rows are read into a Struct with a field for each column that matters, `id` among them."""

    def __init__(self, table: sa.Table, record: type[R]) -> None:
        self.table = table
        self._record = record
        self._fields = record.__struct_fields__
        self._lookups: dict[str, sa.Select[Any]] = {}
        self.select: sa.Select[Any] = self._select()

    def _select(self) -> sa.Select[Any]:
        return sa.select(*(self.table.c[name] for name in self._fields))

    def read(
        self, connection: sa.Connection, query: sa.Select[Any], parameters: Mapping[str, Any] | None = None
    ) -> list[R]:
        """Run a query that is derived from `select`."""
        return self.from_rows(connection, connection.execute(query, parameters).all())

    def from_rows(self, connection: sa.Connection, rows: Sequence[Sequence[Any]]) -> list[R]:
        return list(map(self.from_row, rows))

    def from_row(self, row: Sequence[Any]) -> R:
        return self._record(**dict(zip(self._fields, row, strict=True)))

    def to_row(self, record: R) -> dict[str, Any]:
        return msgspec.structs.asdict(record)

    def having(self, connection: sa.Connection, column: str, values: Collection[Any]) -> list[R]:
        """The records whose column has one of the values."""
        if column not in self._lookups:
            self._lookups[column] = self.select.where(self.table.c[column].in_(KEYS))
        query = self._lookups[column]
        return [record for chunk in chunks(values) for record in self.read(connection, query, {KEYS.key: chunk})]


class Records(Reader[R]):
    """A table whose rows are also written from that Struct."""

    def __init__(self, table: sa.Table, record: type[R]) -> None:
        super().__init__(table, record)
        self._numbered = table.autoincrement_column
        self._insert = table.insert()
        self._delete = table.delete().where(table.c.id.in_(sa.bindparam("ids", expanding=True)))

    def insert(self, connection: sa.Connection, records: Iterable[R]) -> None:
        rows = list(map(self.to_row, records))
        if self._numbered is not None:
            for row in rows:
                row.pop(self._numbered.name, None)
        if rows:
            connection.execute(self._insert, rows)

    def save(self, connection: sa.Connection, before: Sequence[R], after: Sequence[R]) -> None:
        """Write the difference between two lists of records."""
        if not before:
            self.insert(connection, after)
            return
        old = dict(zip(map(_ID, before), before, strict=True))
        new = dict(zip(map(_ID, after), after, strict=True))
        for ids in chunks(row_id for row_id in old if row_id not in new):
            connection.execute(self._delete, {"ids": ids})
        changes = {
            row_id: self._difference(old[row_id], record)
            for row_id, record in new.items()
            if row_id in old and record != old[row_id]
        }
        update_many(connection, self.table, changes)
        self.insert(connection, (record for row_id, record in new.items() if row_id not in old))

    def _difference(self, old: R, new: R) -> dict[str, Any]:
        """The new value of each column that has changed."""
        row = self.to_row(new)
        return differing(row, self.to_row(old).values(), row.values())


def differing(names: Iterable[str], old: Iterable[Any], new: Iterable[Any]) -> dict[str, Any]:
    return {name: value for name, was, value in zip(names, old, new, strict=True) if value is not was and value != was}
