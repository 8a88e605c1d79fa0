"""Filters that pass every host. They exist so that a Nova configuration works unchanged."""

from wharfinger.scheduler.plugins import Filter, Host, Request


class AllHostsFilter(Filter):
    def applies(self, request: Request) -> bool:
        return False

    def passes(self, host: Host, request: Request) -> bool:
        return True


class AvailabilityZoneFilter(AllHostsFilter):
    """A built-in rule limits the request to its zone before any filter runs."""
