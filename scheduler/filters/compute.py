"""Only hosts that are in service."""

from wharfinger.scheduler.plugins import Filter, Host, Request


class ComputeFilter(Filter):
    """The scheduler applies this rule whatever is enabled. It is a filter so that Nova's configuration carries over."""

    def applies(self, request: Request) -> bool:
        return False

    def passes(self, host: Host, request: Request) -> bool:
        return host.site.up and not (host.site.disabled or host.site.forced_down)
