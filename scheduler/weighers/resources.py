"""Prefer the hosts with the most free resources or, with a negative multiplier, the least."""

from wharfinger.scheduler.plugins import Hosts, Request, Weigher, Weights


class _FreeWeigher(Weigher):
    resource_class: str
    zero = 0.0

    def weigh(self, hosts: Hosts, request: Request) -> Weights:
        return hosts.free(self.resource_class)


class RAMWeigher(_FreeWeigher):
    resource_class = "MEMORY_MB"
    multiplier_option = "ram_weight_multiplier"


class CPUWeigher(_FreeWeigher):
    resource_class = "VCPU"
    multiplier_option = "cpu_weight_multiplier"


class DiskWeigher(_FreeWeigher):
    resource_class = "DISK_GB"
    multiplier_option = "disk_weight_multiplier"
