"""Reading several tables by the same keys in one statement. A round trip costs far more than its few rows."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from wharfinger.common.db.rows import KEYS, Reader, chunks

Rows = Sequence[Sequence[Any]]


class Lookup(NamedTuple):
    # It has a condition `IN KEYS` and no order. Its columns are text: a Document, and any encrypted values.
    query: sa.Select[Any]
    # Makes records of the query's rows.
    decode: Callable[[sa.Connection, Rows], list[Any]]

    @classmethod
    def of(cls, reader: Reader[Any], column: str) -> "Lookup":
        """What `reader.having(connection, column, ...)` reads."""
        return cls(reader.select.where(reader.table.c[column].in_(KEYS)), reader.from_rows)


class JointLookup:
    def __init__(self, *lookups: Lookup) -> None:
        self._lookups = lookups
        self._types = [[column.type for column in lookup.query.selected_columns] for lookup in lookups]
        width = max(map(len, self._types))
        queries: list[sa.Select[*tuple[Any, ...]]] = []
        for number, (query, _) in enumerate(lookups):
            # A union has the types of its first query, so each value is read as it is stored, and converted afterwards.
            stored = [sa.type_coerce(column, sa.Text) for column in query.selected_columns]
            columns = [sa.literal_column(str(number)), *stored, *(sa.null() for _ in range(width - len(stored)))]
            queries.append(query.with_only_columns(*(each.label(f"c{place}") for place, each in enumerate(columns))))
        self._union = sa.union_all(*queries)

    def read(self, connection: sa.Connection, keys: Collection[Any]) -> list[list[Any]]:
        """The records of each lookup, in no particular order."""
        found: list[list[list[Any]]] = [[] for _ in self._lookups]
        dialect = connection.dialect
        for some in chunks(keys):
            for number, *values in connection.execute(self._union, {KEYS.key: some}).all():
                row = [
                    kind.process_result_value(value, dialect) if isinstance(kind, sa.TypeDecorator) else value
                    for kind, value in zip(self._types[number], values, strict=False)
                ]
                found[number].append(row)
        return [lookup.decode(connection, rows) for lookup, rows in zip(self._lookups, found, strict=True)]
