"""A filter that passes hosts that are up and enabled."""

from wharfinger.scheduler.plugins import Filter, Host, Request


class ComputeFilter(Filter):
    """The scheduler always applies this rule. The filter exists so that a Nova configuration works unchanged."""

    def applies(self, request: Request) -> bool:
        return False

    def passes(self, host: Host, request: Request) -> bool:
        return host.site.up and not (host.site.disabled or host.site.forced_down)
