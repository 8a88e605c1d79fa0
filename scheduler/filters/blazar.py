"""A filter that keeps Blazar's hosts for the servers that they are reserved for.

Blazar keeps its hosts in the free pool, an aggregate. For a host reservation it moves them to an aggregate that has the
reservation's ID as its name, and a zone of its own. For an instance reservation it adds them to an aggregate that has
the ID in its metadata, and they stay in the free pool.
"""

import re

from oslo_config import cfg
from oslo_utils import strutils

from wharfinger.apidb.hosts.aggregates import Aggregate
from wharfinger.scheduler.options import BLAZAR_SECTION
from wharfinger.scheduler.plugins import Filter, Host, Request

# The name of both the scheduler hint and the aggregate key.
RESERVATION = "reservation"
RESERVATION_SPEC = f"aggregate_instance_extra_specs:{RESERVATION}"
PREEMPTIBLE_SPEC = "blazar:preemptible"


class BlazarFilter(Filter):
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        options = conf[BLAZAR_SECTION]
        self._shared_pools = {options.aggregate_freepool_name, options.preemptible_aggregate}
        self._preemptible_pool = options.preemptible_aggregate if options.allow_preemptibles else None
        self._zone_prefix, self._owner_key = options.blazar_az_prefix, options.blazar_owner

    def reads(self, key: str) -> bool:
        """A key may also be the ID of a project that was added to a reservation."""
        return key in (self._owner_key, RESERVATION) or re.fullmatch("[0-9a-f]{32}", key) is not None

    def passes(self, host: Host, request: Request) -> bool:
        pools, specs = list(filter(self._is_pool, host.aggregates)), request.flavor.extra_specs
        if hint := request.hints.get(RESERVATION):
            names = hint if isinstance(hint, list | tuple) else [hint]
            return any(pool.name in names and self._admits(pool, request.project_id) for pool in pools)
        if RESERVATION_SPEC in specs:
            return specs[RESERVATION_SPEC] in host.metadata.get(RESERVATION, ())
        if self._preemptible_pool and strutils.bool_from_string(specs.get(PREEMPTIBLE_SPEC)):
            return [pool.name for pool in pools] == [self._preemptible_pool]
        return not pools

    def _is_pool(self, aggregate: Aggregate) -> bool:
        return aggregate.name in self._shared_pools or (aggregate.zone or "").startswith(self._zone_prefix)

    def _admits(self, pool: Aggregate, project_id: str) -> bool:
        return pool.metadata.get(self._owner_key) == project_id or bool(pool.metadata.get(project_id))
