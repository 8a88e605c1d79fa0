"""Response bodies defined as tables: each field says which microversions have it, and who may see it."""

import dataclasses
import datetime
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, TypeVar

from wharfinger.api.call import Call
from wharfinger.api.versions import overlap
from wharfinger.common.http.microversion import ALWAYS, Span

T = TypeVar("T")

# A field's value for an item that does not have it.
ABSENT: Any = object()


@dataclass(frozen=True)
class Batch(Generic[T]):
    """Gets a field's values for all the items at once, so that a page costs one query."""

    get: Callable[[Sequence[T], Call], Collection[object]]


@dataclass(frozen=True)
class ViewField(Generic[T]):
    name: str
    get: Callable[[T, Call], object] | Batch[T]
    versions: Span = ALWAYS
    _: KW_ONLY
    rule: str | None = None


class View(Generic[T]):
    """The fields of a response. Of several with one name, the first that the microversion and policy allow is shown."""

    def __init__(self, *rows: ViewField[T]) -> None:
        self.rows = rows

    def only(self, versions: Span) -> list[ViewField[T]]:
        """The rows, restricted to these microversions."""
        return [dataclasses.replace(row, versions=overlap(row.versions, versions)) for row in self.rows]

    def one(self, call: Call, item: T) -> dict[str, object]:
        return self.all(call, [item])[0]

    def all(self, call: Call, items: Sequence[T]) -> list[dict[str, object]]:
        columns: dict[str, Collection[object]] = {}
        for row in self.rows:
            if row.name not in columns and row.versions.covers(call.version) and (not row.rule or call.may(row.rule)):
                get = row.get
                columns[row.name] = get.get(items, call) if isinstance(get, Batch) else [get(i, call) for i in items]
        shown = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
        for name, values in columns.items():
            for index in [index for index, value in enumerate(values) if value is ABSENT]:
                del shown[index][name]
        return shown


def always(value: object) -> Callable[[Any, Call], object]:
    return lambda item, call: value


def to_second(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def to_microsecond(seconds: float | None) -> str | None:
    """Nova's other time format: UTC, with microseconds and no time zone suffix."""
    if seconds is None:
        return None
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).isoformat(timespec="microseconds")[:-6]
