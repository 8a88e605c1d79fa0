"""Prefer the hosts with the most, or the fewest, other members of the server's group."""

from wharfinger.apidb.catalog.group_policy import Policy
from wharfinger.scheduler.plugins import Hosts, Request, Weigher, Weights


class _GroupWeigher(Weigher):
    policy: Policy
    sign: int

    def weigh(self, hosts: Hosts, request: Request) -> Weights | None:
        group = request.group
        if group is None or group.policy is not self.policy:
            return None
        return hosts.by_host({one: self.sign * group.others(request.server_id, one) for one in group.members})


class ServerGroupSoftAffinityWeigher(_GroupWeigher):
    policy = Policy.SOFT_AFFINITY
    sign = 1
    multiplier_option = "soft_affinity_weight_multiplier"


class ServerGroupSoftAntiAffinityWeigher(_GroupWeigher):
    policy = Policy.SOFT_ANTI_AFFINITY
    sign = -1
    multiplier_option = "soft_anti_affinity_weight_multiplier"
