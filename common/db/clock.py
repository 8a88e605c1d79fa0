"""The database's clock, which is the only one that daemons store or compare.

A daemon uses its machine's monotonic clock plus an offset, which it synchronizes with the database every few seconds.
So the machine's wall clock does not matter, and reading the time needs no round trip.
"""

import logging
import time
from collections.abc import Callable

import sqlalchemy as sa

LOG = logging.getLogger(__name__)

SYNC_SECONDS = 2.0
SKEW_WARNING_SECONDS = 2.0
# NOW() is ambiguous for an hour each autumn.
_MICROSECONDS = "SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))"


def read_server_time(connection: sa.Connection) -> float:
    return int(connection.exec_driver_sql(_MICROSECONDS).scalar_one()) / 1e6


class Clock:
    def __init__(
        self,
        ask: Callable[[], float],
        wall: Callable[[], float] = time.time,
        monotonic: Callable[[], float] = time.monotonic,
    ) -> None:
        self._ask, self._wall, self._monotonic = ask, wall, monotonic
        self._offset: float | None = None
        self._skewed = False
        # How far this machine's clock was ahead of the database's, when last compared.
        self.skew = 0.0

    def now(self) -> float:
        """Raises Unreachable only if the database has never answered."""
        offset = self.set() if self._offset is None else self._offset
        return self._monotonic() + offset

    def set(self) -> float:
        """Synchronize with the database.

        The offset changes only as far as the answer proves it wrong, so a slow answer does not disturb it.
        """
        before, db_time, after = self._monotonic(), self._ask(), self._monotonic()
        earlier, local_offset = self._offset, self._wall() - self._monotonic()
        offset = self._offset = min(
            max(local_offset if earlier is None else earlier, db_time - after), db_time - before
        )
        if earlier is not None and abs(offset - earlier) > SKEW_WARNING_SECONDS + after - before:
            LOG.warning("The database's clock has jumped %s.", _in_words(offset - earlier, "ahead", "back"))
        self.skew = local_offset - offset
        skewed = abs(self.skew) > SKEW_WARNING_SECONDS
        if skewed and not self._skewed:
            apart = _in_words(self.skew, "ahead of", "behind")
            LOG.warning("This machine's clock is %s the database's, which this daemon uses.", apart)
        elif self._skewed and not skewed:
            LOG.info("This machine's clock agrees with the database's again.")
        self._skewed = skewed
        return offset


def _in_words(seconds: float, more: str, less: str) -> str:
    return f"{abs(seconds):.0f} s {more if seconds > 0 else less}"
