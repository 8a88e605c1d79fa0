"""Per-project limits on concurrent expensive requests, and on the rate of changes."""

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
class _RateUsage:
    at: float
    # Recent changes, as a leaky bucket: it drains by the project's limit every RATE_SECONDS.
    changes: float = 0
    limit: float = 0
    limit_read_at: float = -math.inf


class ChangeRate:
    """Limits each project's rate of changes, because every change adds history that no quota counts.

    The limit grows by 1% for each server in the project's quota.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._projects: dict[str, _RateUsage] = {}

    def take(self, project_id: str, now: float, base_limit: int, quota: Callable[[], int]) -> None:
        """Count one change, or raise 429. The quota is read only after a project has reached `base_limit`."""
        with self._lock:
            usage = self._projects.setdefault(project_id, _RateUsage(now))
            usage.changes = max(usage.changes - max(now - usage.at, 0) * (usage.limit or base_limit) / RATE_SECONDS, 0)
            usage.at = now
        if (usage.limit or usage.changes + 1 > base_limit) and abs(now - usage.limit_read_at) > QUOTA_SECONDS:
            if usage.limit:
                # The read may be slow. Meanwhile other requests use the last limit.
                usage.limit_read_at = now
            servers = quota()
            usage.limit, usage.limit_read_at = 2**62 if servers == UNLIMITED else base_limit * (1 + servers / 100), now
        with self._lock:
            limit = max(usage.limit, base_limit)
            if (excess := usage.changes + 1 - limit) > 0:
                message = f"This project has passed its limit of {limit:.0f} changes in {RATE_SECONDS} seconds."
                raise HttpError(429, message, headers={"Retry-After": str(math.ceil(excess * RATE_SECONDS / limit))})
            usage.changes += 1

    def add(self, project_id: str, changes: int) -> None:
        with self._lock:
            if usage := self._projects.get(project_id):
                usage.changes += changes


@dataclass(frozen=True)
class Fairness:
    # For lists, large bodies and key generation, which use much memory or CPU and slow all other threads.
    large: FairPool = field(default_factory=lambda: FairPool(places=12, max_per_owner=2))
    # Together, smaller than the number of concurrent calls that the bus allows.
    scheduler_calls: FairPool = field(default_factory=lambda: FairPool(places=3, max_per_owner=2))
    host_calls: FairPool = field(default_factory=lambda: FairPool(places=12, max_per_owner=4))
    # Half of a project's threads, so that a silent Keystone does not delay the requests that take no quota.
    limit_calls: FairPool = field(default_factory=lambda: FairPool(places=64, max_per_owner=16))
    rate: ChangeRate = field(default_factory=ChangeRate)
