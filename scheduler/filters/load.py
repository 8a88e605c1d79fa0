"""Filters that limit the number of servers, or of I/O-intensive operations, on a host."""

import abc

from oslo_config import cfg

from wharfinger.scheduler.cache.aggregate_metadata import lowest_number
from wharfinger.scheduler.plugins import SECTION, Filter, Host, Request


class _LimitFilter(Filter):
    option: str
    # Whether aggregate metadata with the same name as the option overrides the option.
    per_aggregate = False

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        self._limit: int = conf[SECTION][self.option]

    def reads(self, key: str) -> bool:
        return self.per_aggregate and key == self.option

    def passes(self, host: Host, request: Request) -> bool:
        overrides = host.metadata.get(self.option, ()) if self.per_aggregate else ()
        return self.count(host, request) < lowest_number(overrides, self._limit)

    @abc.abstractmethod
    def count(self, host: Host, request: Request) -> int: ...


class NumInstancesFilter(_LimitFilter):
    option = "max_instances_per_host"

    def count(self, host: Host, request: Request) -> int:
        # Do not count a guest of the server that is being scheduled.
        return host.servers - (host.site.node_id in (request.source_node_id, *request.occupied_nodes))


class IoOpsFilter(_LimitFilter):
    option = "max_io_ops_per_host"

    def count(self, host: Host, request: Request) -> int:
        # Do not count the move that is being scheduled, which is one of its source's operations.
        return max(host.io_ops - (host.site.node_id == request.source_node_id), 0)


class AggregateNumInstancesFilter(NumInstancesFilter):
    per_aggregate = True


class AggregateIoOpsFilter(IoOpsFilter):
    per_aggregate = True
