"""Filters that several lists have: a user's regular expression, and a span of time."""

import math
import re
import time
from collections.abc import Callable, Mapping
from typing import Any

import re2

from wharfinger.api.field_types import TEXT
from wharfinger.api.validation import Invalid, Parsed
from wharfinger.apidb.paging import Column, Condition, Criterion, Sieve
from wharfinger.common.http.errors import HttpError

PROGRAM_BYTES = 64 * 1024
SEARCH_SECONDS = 5
MICROSECOND = 1e-6
# A pattern with nothing optional in it but `.*`. Nearly all real ones are such: ^web-1$, 10\.0\.0\.5, db.*
_SIMPLE = re.compile(r"(?:[^\\|?*+(){}\[\]]|\\[.-]|(?<=[^\\]\.)[*+]|(?<=^\.)[*+])*")


class Pattern:
    """Finds its text as it stands, or as a regular expression if it is one, in either case.

    RE2 matches in linear time, and no database ever sees the pattern.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        options = re2.Options()
        options.case_sensitive = options.log_errors = False
        options.never_capture = True
        options.max_mem = PROGRAM_BYTES
        self._search: Callable[[bytes], object] | None = None
        try:
            self._search = re2.compile(text.encode(), options).search
        except re2.error as error:
            if "too large" in str(error) or "repetition size" in str(error):
                raise Invalid("is too complex a regular expression") from None
            if re.search(r"\(\?<?[=!]|\\[1-9]", text):
                raise Invalid("must not look ahead, look behind or refer back") from None

    def is_in(self, value: str | None) -> bool:
        if value is None:
            return False
        return self.text.lower() in value.lower() or bool(self._search and self._search(value.encode()))

    def criteria(self, column: Column) -> list[Criterion]:
        # Both databases can find a plain word themselves, and most searches are for one.
        if re.fullmatch(r"[A-Za-z0-9_ -]*", self.text):
            return [column.icontains(self.text, autoescape=True)]
        return [*self.hints(column), Sieve(column, self.timed(self.is_in))]

    def hints(self, column: Column) -> list[Condition]:
        """What every match has, so that the database passes up few rows. A LIKE with no inner % cannot backtrack."""
        if not _SIMPLE.fullmatch(self.text):
            return []
        pieces = re.findall(r"[A-Za-z0-9_ .-]+", re.sub(r"\.[*+]", "*", self.text).replace("\\", ""))
        piece = max(pieces, key=len, default="").replace(".", "_")
        return [column.icontains(piece) | column.icontains(self.text, autoescape=True)] if piece else []

    def timed(self, accepts: Callable[[Any], bool]) -> Callable[[Any], bool]:
        """Linear time is still too long for a large expression on a great many rows."""
        deadline = time.monotonic() + SEARCH_SECONDS

        def in_time(value: Any) -> bool:
            if time.monotonic() > deadline:
                advice = "Use a simpler regular expression, or add other filters."
                raise HttpError(400, f"The search took longer than the limit of {SEARCH_SECONDS} seconds. {advice}")
            return accepts(value)

        return in_time


PATTERN = Parsed(TEXT, Pattern)


def changed_within(query: Mapping[str, Any], column: Column) -> list[Criterion]:
    """A time that is copied from a reply has been rounded, and must still find the row that it came from."""
    first, last = query.get("changes-since"), query.get("changes-before")
    if first is not None and last is not None and first > last:
        raise HttpError(400, "The value of changes-since must be less than or equal to changes-before.")
    criteria: list[Criterion] = [] if first is None else [column >= first - MICROSECOND]
    if last is not None:
        criteria.append(column < last + (1 if last == math.floor(last) else MICROSECOND))
    return criteria
