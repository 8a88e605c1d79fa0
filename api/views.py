"""Response bodies defined as tables: each field says which microversions have it, and who may see it."""

import dataclasses
import datetime
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, TypeVar

from wharfinger.api.call import Call
from wharfinger.api.versions import overlap
from wharfinger.common.http.microversion import ALWAYS, Span, Version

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
        self._by_version: dict[Version, list[ViewField[T]]] = {}

    def only(self, versions: Span) -> list[ViewField[T]]:
        """The rows, restricted to these microversions."""
        return [dataclasses.replace(row, versions=overlap(row.versions, versions)) for row in self.rows]

    def one(self, call: Call, item: T) -> dict[str, object]:
        shown = {}
        for name, get in self._getters(call).items():
            (value,) = get.get([item], call) if isinstance(get, Batch) else [get(item, call)]
            if value is not ABSENT:
                shown[name] = value
        return shown

    def all(self, call: Call, items: Sequence[T]) -> list[dict[str, object]]:
        if len(items) == 1:
            return [self.one(call, items[0])]
        columns = {
            name: get.get(items, call) if isinstance(get, Batch) else [get(item, call) for item in items]
            for name, get in self._getters(call).items()
        }
        shown = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
        for name, values in columns.items():
            for index in [index for index, value in enumerate(values) if value is ABSENT]:
                del shown[index][name]
        return shown

    def _getters(self, call: Call) -> dict[str, Callable[[T, Call], object] | Batch[T]]:
        """For each field that this call is shown. The policy is asked once for each rule."""
        if (rows := self._by_version.get(call.version)) is None:
            rows = self._by_version[call.version] = [row for row in self.rows if row.versions.covers(call.version)]
        getters: dict[str, Callable[[T, Call], object] | Batch[T]] = {}
        allowed: dict[str | None, bool] = {None: True}
        for row in rows:
            if row.name not in getters:
                if row.rule and row.rule not in allowed:
                    allowed[row.rule] = call.may(row.rule)
                if allowed[row.rule]:
                    getters[row.name] = row.get
        return getters


def always(value: object) -> Callable[[Any, Call], object]:
    return lambda item, call: value


def to_second(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def to_microsecond(seconds: float | None) -> str | None:
    """Nova's other time format: UTC, with microseconds and no time zone suffix."""
    if seconds is None:
        return None
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).isoformat(timespec="microseconds")[:-6]
