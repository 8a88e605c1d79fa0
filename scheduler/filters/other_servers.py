"""Filters for the `same_host` and `different_host` scheduler hints."""

from collections.abc import Collection

from wharfinger.scheduler.plugins import Filter, Host, Request


class SameHostFilter(Filter):
    def passes(self, host: Host, request: Request) -> bool:
        wanted = self.shortlist(request)
        return wanted is None or host.site.host_id in wanted

    def shortlist(self, request: Request) -> Collection[str] | None:
        named = _named(request, "same_host")
        return request.hosts_of(named) if named else None


class DifferentHostFilter(Filter):
    def passes(self, host: Host, request: Request) -> bool:
        named = _named(request, "different_host")
        return not named or host.site.host_id not in request.hosts_of(named)


def _named(request: Request, hint: str) -> list[str]:
    named = request.hints.get(hint) or []
    return [str(server_id).lower() for server_id in (named if isinstance(named, list | tuple) else [named])]
