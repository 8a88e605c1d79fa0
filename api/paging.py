"""Lists in pages: `limit`, `marker`, sorting, and the link to the next page."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

from wharfinger.api.call import Call
from wharfinger.api.validation.checks import Choice, Integer
from wharfinger.api.validation.field_types import TEXT
from wharfinger.api.validation.schema import Field, Query
from wharfinger.apidb import paging
from wharfinger.apidb.paging import Column, Condition, Criterion, SortKey
from wharfinger.common.db.rows import R, Reader
from wharfinger.common.http.errors import HttpError
from wharfinger.common.http.microversion import ALWAYS, Span

T = TypeVar("T")

SORT_DIRECTION = Choice(("asc", "desc"))
PAGE_BYTES = 8 << 20
MAX_UNPAGED = 20_000


class Paged(Query):
    """The query of a list that has pages in the microversions `paged`.

    Other microversions return all items, and only an admin gets a very long list.
    """

    limit = Field(Integer(0, 2**63 - 1))
    marker = Field(TEXT)
    _versions: ClassVar[Span] = ALWAYS

    def __init_subclass__(cls, paged: Span | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._versions = paged or cls._versions
        cls.fields = {**cls.fields, **{name: field.only(cls._versions) for name, field in Paged.fields.items()}}

    def read_page(
        self,
        call: Call,
        records: Reader[R],
        criteria: Sequence[Criterion],
        order: Sequence[SortKey],
        find_marker: Callable[[str], Condition],
    ) -> list[R]:
        page = paging.Page(
            order=order,
            limit=self._read_limit(call),
            marker=find_marker(self.marker) if self.marker else None,
            max_bytes=math.inf if self._read_limit(call) is None else PAGE_BYTES,
        )
        try:
            return self._checked(call, call.read(paging.read_page, records, criteria, page))
        except paging.NoSuchMarker:
            raise self._no_marker() from None

    def fetch_page(self, call: Call, load: Callable[..., list[T]], *arguments: Any) -> list[T]:
        """The page of a query that takes the marker and the limit itself, after these arguments."""
        try:
            return self._checked(call, call.read(load, *arguments, self.marker, self._read_limit(call)))
        except paging.NoSuchMarker:
            raise self._no_marker() from None

    def cut_page(self, call: Call, items: Sequence[T], marker_of: Callable[[T], str]) -> Sequence[T]:
        """The page of a list that is already in memory."""
        if marker := self.marker:
            markers = [marker_of(item) for item in items]
            if marker not in markers:
                raise self._no_marker()
            items = items[markers.index(marker) + 1 :]
        return items[: self._limit(call)]

    def links(self, call: Call, name: str, page: Sequence[T], marker_of: Callable[[T], str]) -> dict[str, Any]:
        if not page or not (len(page) == self._limit(call) or isinstance(page, paging.ShortPage)):
            return {}
        return {name: [{"rel": "next", "href": call.next_page_url(marker_of(page[-1]))}]}

    def _read_limit(self, call: Call) -> int | None:
        if self._versions.covers(call.version):
            return self._limit(call)
        return None if call.is_admin else MAX_UNPAGED + 1

    def _checked(self, call: Call, items: list[T]) -> list[T]:
        is_cut = len(items) == self._read_limit(call) or isinstance(items, paging.ShortPage)
        if is_cut and not self._versions.covers(call.version):
            raise HttpError(400, f"The list is too long. Read it in pages, with microversion {self._versions.first}.")
        return items

    def _limit(self, call: Call) -> int | None:
        limit = call.settings.page_limit if self.limit is None else min(self.limit, call.settings.page_limit)
        return limit if self._versions.covers(call.version) else None

    def _no_marker(self) -> HttpError:
        return HttpError(400, f"marker [{self.marker}] not found")


def sort_order(
    names: Sequence[str], directions: Sequence[str], columns: Mapping[str, Column | None], last: SortKey
) -> list[SortKey]:
    """The order that `sort_key` and `sort_dir` ask for, ending in a unique key. A key without a column is ignored."""
    if len(directions) > max(len(names), 1):
        raise HttpError(400, "There are more sort_dir than sort_key parameters.")
    usual = directions[0] == "desc" if directions else last.descending
    descending = itertools.chain((direction == "desc" for direction in directions), itertools.repeat(usual))
    keys = [(columns.get(name), down) for name, down in zip(names, descending, strict=False)]
    return [*(SortKey(column, down) for column, down in keys if column is not None), SortKey(last.column, usual)]
