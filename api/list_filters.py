"""Filters that several lists share: a user's regular expression, and a time range."""

import math
import re
import time
from collections.abc import Callable
from typing import Any

import re2

from wharfinger.api.validation.checks import Invalid, Parsed
from wharfinger.api.validation.field_types import TEXT
from wharfinger.apidb.paging import Column, Condition, Criterion, PythonFilter
from wharfinger.common.http.errors import HttpError

PROGRAM_BYTES = 64 * 1024
SEARCH_SECONDS = 5
MICROSECOND = 1e-6
# A pattern whose only optional parts are `.*`. Nearly all real patterns are like this: ^web-1$, 10\.0\.0\.5, db.*
_SIMPLE = re.compile(r"(?:[^\\|?*+(){}\[\]]|\\[.-]|(?<=[^\\]\.)[*+]|(?<=^\.)[*+])*")


class Pattern:
    """Matches its text literally, or as a regular expression if it is a valid one. Case is ignored.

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
                raise Invalid("must not look ahead, look behind or use backreferences") from None

    def is_in(self, value: str | None) -> bool:
        if value is None:
            return False
        return self.text.lower() in value.lower() or bool(self._search and self._search(value.encode()))

    def criteria(self, column: Column) -> list[Criterion]:
        # Both databases can find a plain word themselves, and most searches are for one.
        if re.fullmatch(r"[A-Za-z0-9_ -]*", self.text):
            return [column.icontains(self.text, autoescape=True)]
        return [*self.hints(column), PythonFilter(column, self.timed(self.is_in))]

    def hints(self, column: Column) -> list[Condition]:
        """A LIKE condition that every match meets, so that few rows are read. With no inner % it cannot backtrack."""
        if not _SIMPLE.fullmatch(self.text):
            return []
        pieces = re.findall(r"[A-Za-z0-9_ .-]+", re.sub(r"\.[*+]", "*", self.text).replace("\\", ""))
        piece = max(pieces, key=len, default="").replace(".", "_")
        return [column.icontains(piece) | column.icontains(self.text, autoescape=True)] if piece else []

    def timed(self, accepts: Callable[[Any], bool]) -> Callable[[Any], bool]:
        """Add a deadline to `accepts`. Even linear time is too long for a large expression on very many rows."""
        deadline = time.monotonic() + SEARCH_SECONDS

        def in_time(value: Any) -> bool:
            if time.monotonic() > deadline:
                advice = "Use a simpler regular expression, or add other filters."
                raise HttpError(400, f"The search took longer than the limit of {SEARCH_SECONDS} seconds. {advice}")
            return accepts(value)

        return in_time


PATTERN = Parsed(TEXT, Pattern)


def changed_within(first: float | None, last: float | None, column: Column) -> list[Criterion]:
    """Criteria for changes-since and changes-before. A rounded time, copied from a reply, still matches its row."""
    if first is not None and last is not None and first > last:
        raise HttpError(400, "The value of changes-since must be less than or equal to changes-before.")
    criteria: list[Criterion] = [] if first is None else [column >= first - MICROSECOND]
    if last is not None:
        criteria.append(column < last + (1 if last == math.floor(last) else MICROSECOND))
    return criteria
