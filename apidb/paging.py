"""Filtered, sorted pages of any table, with the same result on MariaDB and SQLite."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from wharfinger.common.db.rows import R, Records

Column = sa.ColumnElement[Any]
Condition = sa.ColumnElement[bool]

ROWS_PER_FETCH = 16


class PythonFilter(NamedTuple):
    """A filter that runs in Python, because the databases would give different results or a user could stall them."""

    column: Column
    accepts: Callable[[Any], bool]


Criterion = Condition | PythonFilter


class SortKey(NamedTuple):
    column: Column
    descending: bool = False


@dataclass(frozen=True, kw_only=True)
class Page:
    # Its last key must be unique.
    order: Sequence[SortKey]
    limit: int | None = None
    # Selects the row after which the page starts.
    marker: Condition | None = None
    # A limit on the total text of the rows. The page ends with the row that exceeds it.
    max_bytes: float = math.inf


class ShortPage(list[R]):
    """A page that was cut short by its size limit in bytes. More rows follow."""


class NoSuchMarker(Exception):
    pass


def equals(column: Column, text: str) -> Condition:
    """MariaDB ignores trailing spaces in comparisons, and no stored name or ID ends with a space."""
    return sa.false() if text.endswith(" ") else column == text


def read_page(connection: sa.Connection, records: Records[R], criteria: Sequence[Criterion], page: Page) -> list[R]:
    filters = [criterion for criterion in criteria if isinstance(criterion, PythonFilter)]
    conditions = [criterion for criterion in criteria if not isinstance(criterion, PythonFilter)]
    if page.marker is not None:
        conditions.append(_after_marker(connection, page.marker, page.order))
    order = [column.desc() if descending else column.asc() for column, descending in page.order]
    if filters:
        (key,) = records.table.primary_key
        candidates = (
            sa.select(key, *(python_filter.column for python_filter in filters)).where(*conditions).order_by(*order)
        )
        conditions.append(key.in_(_filter_keys(connection, candidates, filters, page.limit)))
    found: list[R] = []
    size = 0
    with _streamed(connection, records.select.where(*conditions).order_by(*order).limit(page.limit)) as rows:
        for row in rows:
            if size > page.max_bytes:
                return ShortPage(found)
            size += sum(len(text if text.isascii() else text.encode()) for text in row if isinstance(text, str))
            found.append(records.from_row(row))
    return found


@contextlib.contextmanager
def _streamed(connection: sa.Connection, query: sa.Select[*tuple[Any, ...]]) -> Iterator[Iterator[Sequence[Any]]]:
    """PyMySQL would otherwise read all rows into memory first."""
    with connection.execute(query, execution_options={"yield_per": ROWS_PER_FETCH}) as rows:
        yield itertools.chain.from_iterable(rows.partitions())


def _filter_keys(
    connection: sa.Connection,
    candidates: sa.Select[*tuple[Any, ...]],
    filters: Sequence[PythonFilter],
    limit: int | None,
) -> list[Any]:
    with _streamed(connection, candidates) as rows:
        accepted = (
            key
            for key, *values in rows
            if all(python_filter.accepts(value) for python_filter, value in zip(filters, values, strict=True))
        )
        return list(itertools.islice(accepted, limit))


def _after_marker(connection: sa.Connection, marker: Condition, order: Sequence[SortKey]) -> Condition:
    values = connection.execute(sa.select(*(key.column for key in order)).where(marker)).first()
    if values is None:
        raise NoSuchMarker
    ties: list[Condition] = []
    alternatives: list[Condition] = []
    for key, value in zip(order, values, strict=True):
        alternatives.append(sa.and_(*ties, _beyond(key, value)))
        ties.append(key.column == value)
    return sa.or_(*alternatives)


def _beyond(key: SortKey, value: Any) -> Condition:
    """Both databases sort NULL below every value."""
    column = key.column
    if value is None:
        return sa.false() if key.descending else column.is_not(None)
    bound = sa.literal(value, column.type)
    if not key.descending:
        return column > bound
    return sa.or_(column < bound, column.is_(None)) if getattr(column, "nullable", True) else column < bound
