"""Reading each row of a wide table as one JSON document, which the database puts together.

PyMySQL parses every column's description and every value in Python, which is half the cost of a page of servers.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.visitors import InternalTraversal

from wharfinger.common.db.encryption import is_encrypted
from wharfinger.common.db.rows import R, Records
from wharfinger.common.db.schema import Json


class WideRecords(Records[R]):
    """Each field of the Struct must have the type of its column, and a default if that is encrypted."""

    def __init__(self, table: sa.Table, record: type[R]) -> None:
        super().__init__(table, record)
        self._decode = msgspec.json.Decoder(record).decode
        self._encrypted = [name for name in record.__struct_fields__ if is_encrypted(table.c[name])]
        document = Document(table, tuple(name for name in record.__struct_fields__ if name not in self._encrypted))
        self.select = sa.select(document, *(table.c[name] for name in self._encrypted)).select_from(table)

    def from_row(self, row: Sequence[Any]) -> R:
        record = self._decode(row[0])
        for place, name in enumerate(self._encrypted, 1):
            setattr(record, name, row[place])
        return record


class Document(sa.ColumnElement[str]):
    """A SQL expression for a row as a JSON object. Each name is a column of `table`, unless `joined` overrides it."""

    type = sa.Text()
    # The cache key for SQLAlchemy's cache of compiled statements.
    _traverse_internals = [
        ("table", InternalTraversal.dp_clauseelement),
        ("names", InternalTraversal.dp_plain_obj),
        ("joined", InternalTraversal.dp_string_clauseelement_dict),
    ]

    def __init__(self, table: sa.Table, names: Sequence[str], **joined: sa.Column[Any]) -> None:
        self.table = table
        self.names = names
        self.joined = joined

    def column(self, name: str) -> sa.Column[Any]:
        return self.joined[name] if name in self.joined else self.table.c[name]


@compiles(Document)
def _compile(document: Document, compiler: SQLCompiler, **_: object) -> str:
    keys = [f'{"," if place else "{"}"{name}":' for place, name in enumerate(document.names)]
    values = [_as_json(document.column(name), compiler) for name in document.names]
    if compiler.dialect.name == "sqlite":
        return f"printf('{'%s'.join(keys)}%s}}', {', '.join(values)})"
    return "CONCAT(" + "".join(f"'{key}', {value}, " for key, value in zip(keys, values, strict=True)) + "'}')"


def _as_json(column: sa.Column[Any], compiler: SQLCompiler) -> str:
    value = compiler.process(column)
    if isinstance(column.type, sa.Boolean):
        value = f"CASE {value} WHEN 0 THEN 'false' WHEN 1 THEN 'true' END"
    elif isinstance(column.type, sa.Double):
        # SQLite would round it to 15 digits.
        value = f"NULLIF(quote({value}), 'NULL')" if compiler.dialect.name == "sqlite" else value
    elif not isinstance(column.type, Json | sa.Integer):
        value = f"JSON_QUOTE({value})"
    return f"IFNULL({value}, 'null')" if column.nullable else value
