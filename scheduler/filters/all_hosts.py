"""Filters that only let Nova's configuration carry over."""

from wharfinger.scheduler.plugins import Filter, Host, Request


class AllHostsFilter(Filter):
    def applies(self, request: Request) -> bool:
        return False

    def passes(self, host: Host, request: Request) -> bool:
        return True


class AvailabilityZoneFilter(AllHostsFilter):
    """A rule has kept the request to its zone before any filter is asked."""
