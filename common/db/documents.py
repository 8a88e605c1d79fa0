"""Reading each row of a wide table as one JSON document, which the database puts together.

PyMySQL parses every column's description and every value in Python, which is half the cost of a page of servers.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, get_args

import msgspec
import sqlalchemy as sa
from msgspec.structs import astuple
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.visitors import InternalTraversal

from wharfinger.common.db.encryption import is_encrypted
from wharfinger.common.db.rows import R, Records, differing
from wharfinger.common.db.schema import Json


class WideRecords(Records[R]):
    """Each field of the Struct must have the type of its column, and a default if that is encrypted.

    A field that has no column is a *part*: a Struct whose own fields are columns, under their encoded names. An
    optional part is None where its first column is NULL. A property that has a column is written to it, so that
    queries can filter on it.
    """

    def __init__(self, table: sa.Table, record: type[R]) -> None:
        self._decode = msgspec.json.Decoder(record).decode
        self._derived = [column.name for column in table.c if isinstance(getattr(record, column.name, None), property)]
        fields = msgspec.structs.fields(record)
        self._parts = {field.name: _part(field.type) for field in fields if field.name not in table.c}
        own = {field.name: field.name for field in fields if field.name in table.c}
        # The part, if any, the field and the column of each encrypted value.
        self._encrypted = [
            (part, field, column)
            for part, columns in [(None, own), *((name, part.columns) for name, part in self._parts.items())]
            for field, column in columns.items()
            if is_encrypted(table.c[column])
        ]
        super().__init__(table, record)

    def _select(self) -> sa.Select[Any]:
        table, encrypted = self.table, [column for _, _, column in self._encrypted]

        def plain(names: Iterable[str]) -> tuple[str, ...]:
            return tuple(name for name in names if name not in encrypted)

        parts = {
            name: (OptionalDocument if part.optional else Document)(table, plain(part.columns.values()))
            for name, part in self._parts.items()
        }
        document = Document(table, plain(self._fields), **parts)
        return sa.select(document, *(table.c[name] for name in encrypted)).select_from(table)

    def from_row(self, row: Sequence[Any]) -> R:
        record = self._decode(row[0])
        for place, (part, name, _) in enumerate(self._encrypted, 1):
            msgspec.structs.force_setattr(getattr(record, part) if part else record, name, row[place])
        return record

    def to_row(self, record: R) -> dict[str, Any]:
        row = msgspec.structs.asdict(record)
        for name, part in self._parts.items():
            row.update(zip(part.columns.values(), part.values(row.pop(name)), strict=True))
        for name in self._derived:
            row[name] = getattr(record, name)
        return row

    def _difference(self, old: R, new: R) -> dict[str, Any]:
        """Only the parts that have changed are turned into columns."""
        changes = differing(self._fields, astuple(old), astuple(new))
        for name, part in self._parts.items():
            if name in changes:
                was, value = part.values(getattr(old, name)), part.values(changes.pop(name))
                changes |= differing(part.columns.values(), was, value)
        for name in self._derived:
            if (value := getattr(new, name)) != getattr(old, name):
                changes[name] = value
        return changes


class _Part(NamedTuple):
    # The column of each field.
    columns: dict[str, str]
    optional: bool

    def values(self, part: msgspec.Struct | None) -> tuple[Any, ...]:
        return (None,) * len(self.columns) if part is None else astuple(part)


def _part(annotation: Any) -> _Part:
    kind, *none = get_args(annotation) or [annotation]
    return _Part(dict(zip(kind.__struct_fields__, kind.__struct_encode_fields__, strict=True)), optional=bool(none))


class Document(sa.ColumnElement[str]):
    """A SQL expression for a row as a JSON object. Each name is a column of `table`, unless `joined` overrides it."""

    type = sa.Text()
    # The cache key for SQLAlchemy's cache of compiled statements.
    _traverse_internals = [
        ("table", InternalTraversal.dp_clauseelement),
        ("names", InternalTraversal.dp_plain_obj),
        ("joined", InternalTraversal.dp_string_clauseelement_dict),
    ]

    def __init__(self, table: sa.Table, names: Sequence[str], **joined: "sa.Column[Any] | Document") -> None:
        self.table = table
        self.names = names
        self.joined = joined

    def column(self, name: str) -> "sa.Column[Any] | Document":
        return self.joined[name] if name in self.joined else self.table.c[name]


class OptionalDocument(Document):
    """JSON's null where its first column is NULL."""

    inherit_cache = True


@compiles(Document)
def _compile(document: Document, compiler: SQLCompiler, **_: object) -> str:
    keys = [f'{"," if place else "{"}"{name}":' for place, name in enumerate(document.names)]
    values = [_as_json(document.column(name), compiler) for name in document.names]
    if compiler.dialect.name == "sqlite":
        text = f"printf('{'%s'.join(keys)}%s}}', {', '.join(values)})"
    else:
        text = "CONCAT(" + "".join(f"'{key}', {value}, " for key, value in zip(keys, values, strict=True)) + "'}')"
    if isinstance(document, OptionalDocument):
        return f"CASE WHEN {compiler.process(document.column(document.names[0]))} IS NULL THEN 'null' ELSE {text} END"
    return text


def _as_json(column: sa.Column[Any] | Document, compiler: SQLCompiler) -> str:
    value = compiler.process(column)
    if isinstance(column, Document):
        return value
    if isinstance(column.type, sa.Boolean):
        value = f"CASE {value} WHEN 0 THEN 'false' WHEN 1 THEN 'true' END"
    elif isinstance(column.type, sa.Double):
        # SQLite would round it to 15 digits.
        value = f"NULLIF(quote({value}), 'NULL')" if compiler.dialect.name == "sqlite" else value
    elif not isinstance(column.type, Json | sa.Integer):
        value = f"JSON_QUOTE({value})"
    return f"IFNULL({value}, 'null')" if column.nullable else value
