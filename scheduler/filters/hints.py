"""Filters for the hints that describe a host: `query`, and `build_near_host_ip` with `cidr`."""

import ipaddress

from wharfinger.common import scheduler_hints
from wharfinger.scheduler.filters.capabilities import fact_of
from wharfinger.scheduler.plugins import Filter, Host, Request


class JsonFilter(Filter):
    def applies(self, request: Request) -> bool:
        return bool(request.hints.get("query"))

    def passes(self, host: Host, request: Request) -> bool:
        query = scheduler_hints.parse_query(request.hints["query"])
        return scheduler_hints.evaluate(query, lambda name: fact_of(host, *name.split(".")))


class SimpleCIDRAffinityFilter(Filter):
    def applies(self, request: Request) -> bool:
        return bool(request.hints.get("build_near_host_ip"))

    def passes(self, host: Host, request: Request) -> bool:
        network = scheduler_hints.network_near(request.hints["build_near_host_ip"], request.hints.get("cidr"))
        try:
            return ipaddress.ip_address(host.site.address) in network
        except ValueError:
            return False
