"""The periods of the usage audit: an hour, a day, a month or a year, in UTC."""

import datetime
from dataclasses import dataclass
from typing import NamedTuple

# For each unit: the field of a date that the offset sets, and its range.
OFFSETS = {"hour": ("minute", 0, 59), "day": ("hour", 0, 23), "month": ("day", 1, 28), "year": ("month", 1, 12)}
FIELDS = {"microsecond": 0, "second": 0, "minute": 0, "hour": 0, "day": 1, "month": 1}


class Period(NamedTuple):
    beginning: float
    ending: float


@dataclass(frozen=True)
class Schedule:
    unit: str = "month"
    offset: int = 1

    @classmethod
    def parse(cls, text: str) -> "Schedule":
        """Read `UNIT` or `UNIT@OFFSET`. Raises ValueError for anything else."""
        unit, at, offset = text.partition("@")
        if unit not in OFFSETS or (at and not (offset.isascii() and offset.isdigit())):
            raise ValueError("it must be hour, day, month or year, and may end in @NUMBER")
        name, least, most = OFFSETS[unit]
        if int(offset or 0) > most:
            raise ValueError(f"the {name} after the @ must be at most {most}")
        return cls(unit, max(int(offset or 0), least))

    def around(self, time: float) -> Period:
        """The period that this time is in. A period includes its beginning, but not its ending."""
        moment, name = datetime.datetime.fromtimestamp(time, datetime.UTC), OFFSETS[self.unit][0]
        finer = list(FIELDS)[: list(FIELDS).index(name)]
        values = {field: FIELDS[field] for field in finer} | {name: self.offset}
        start = moment.replace(**values)  # type: ignore[arg-type]
        if start > moment:
            start = self._shifted(start, -1)
        return Period(start.timestamp(), self._shifted(start, 1).timestamp())

    def last_complete(self, time: float) -> Period:
        return self.around(self.around(time).beginning - 1)

    def _shifted(self, start: datetime.datetime, count: int) -> datetime.datetime:
        if self.unit in ("hour", "day"):
            return start + datetime.timedelta(**{f"{self.unit}s": count})
        year, month = divmod(start.year * 12 + start.month - 1 + count * (12 if self.unit == "year" else 1), 12)
        return start.replace(year=year, month=month + 1)
