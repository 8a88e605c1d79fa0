"""Each project's share of what the API has besides its threads, and the rate at which it may add to the database."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from wharfinger.apidb.catalog.quotas import UNLIMITED
from wharfinger.common.concurrency.fair_pool import FairPool
from wharfinger.common.http.errors import HttpError

WAIT_SECONDS = 20.0
RATE_SECONDS = 300
QUOTA_SECONDS = 10


@dataclass
class _Spending:
    at: float
    # The changes of late. It falls by the project's limit in each RATE_SECONDS.
    changes: float = 0
    limit: float = 0
    limit_read_at: float = -math.inf


class ChangeRate:
    """Each change leaves history, which no quota counts. The limit grows with the quota of servers, by 1% for each."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._projects: dict[str, _Spending] = {}

    def take(self, project_id: str, now: float, least: int, quota: Callable[[], int]) -> None:
        """Count one change, or raise 429. The quota is read only for a project that has once reached `least`."""
        with self._lock:
            own = self._projects.setdefault(project_id, _Spending(now))
            own.changes = max(own.changes - max(now - own.at, 0) * (own.limit or least) / RATE_SECONDS, 0)
            own.at = now
        if (own.limit or own.changes + 1 > least) and abs(now - own.limit_read_at) > QUOTA_SECONDS:
            servers = quota()
            own.limit, own.limit_read_at = 2**62 if servers == UNLIMITED else least * (1 + servers / 100), now
        with self._lock:
            limit = max(own.limit, least)
            if (excess := own.changes + 1 - limit) > 0:
                message = f"This project has passed its limit of {limit:.0f} changes in {RATE_SECONDS} seconds."
                raise HttpError(429, message, headers={"Retry-After": str(math.ceil(excess * RATE_SECONDS / limit))})
            own.changes += 1

    def add(self, project_id: str, changes: int) -> None:
        with self._lock:
            if own := self._projects.get(project_id):
                own.changes += changes


@dataclass(frozen=True)
class Fairness:
    # Lists, large bodies and keys take much memory or time, and each that runs slows all other threads.
    large: FairPool = field(default_factory=lambda: FairPool(places=12, most_each=2))
    # Calls to hosts. Fewer than the bus can make at once.
    readings: FairPool = field(default_factory=lambda: FairPool(places=12, most_each=4))
    rate: ChangeRate = field(default_factory=ChangeRate)
