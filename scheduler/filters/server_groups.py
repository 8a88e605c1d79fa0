"""Filters that pass the hosts allowed by the policy of the server's group."""

from collections.abc import Collection

from wharfinger.apidb.catalog.group_policy import Policy
from wharfinger.scheduler.plugins import Filter, Host, Request


class _GroupFilter(Filter):
    policy: Policy

    def applies(self, request: Request) -> bool:
        return request.group is not None and request.group.policy is self.policy

    def passes(self, host: Host, request: Request) -> bool:
        group = request.group
        if group is None or group.policy is not self.policy:
            return True
        return group.admits(request.server_id, host.site.host_id, request.vacated_host_id)


class ServerGroupAntiAffinityFilter(_GroupFilter):
    policy = Policy.ANTI_AFFINITY


class ServerGroupAffinityFilter(_GroupFilter):
    policy = Policy.AFFINITY

    def shortlist(self, request: Request) -> Collection[str] | None:
        group = request.group
        if group is None or group.policy is not self.policy:
            return None
        shared = {host_id for host_id in group.members if group.others(request.server_id, host_id)}
        return shared - {request.vacated_host_id} or None
