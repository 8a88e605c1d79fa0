"""A filter that passes hosts whose facts match the flavor's `capabilities:` extra specs."""

from collections.abc import Callable, Mapping

from wharfinger.scheduler.filters.specs import matches
from wharfinger.scheduler.plugins import Filter, Host, Request

FACTS: dict[str, Callable[[Host], object]] = {
    "host": lambda host: host.site.host,
    "host_ip": lambda host: host.site.address,
    "nodename": lambda host: host.site.node,
    "hypervisor_hostname": lambda host: host.site.node,
    "hypervisor_type": lambda host: host.site.hypervisor_type,
    "hypervisor_version": lambda host: host.site.hypervisor_version,
    "cpu_arch": lambda host: host.site.architecture,
    "cpu_info": lambda host: host.cpu_info,
    "num_instances": lambda host: host.servers,
    "num_io_ops": lambda host: host.io_ops,
    "vcpus_total": lambda host: _total(host, "VCPU"),
    "vcpus_used": lambda host: host.provider.used.get("VCPU", 0),
    "total_usable_ram_mb": lambda host: _total(host, "MEMORY_MB"),
    "total_usable_disk_gb": lambda host: _total(host, "DISK_GB"),
    "free_ram_mb": lambda host: _unused(host, "MEMORY_MB"),
    "free_disk_mb": lambda host: _unused(host, "DISK_GB") * 1024,
}


class ComputeCapabilitiesFilter(Filter):
    def applies(self, request: Request) -> bool:
        return any(map(_is_capability, request.flavor.extra_specs))

    def passes(self, host: Host, request: Request) -> bool:
        for key, spec in request.flavor.extra_specs.items():
            if _is_capability(key):
                fact = fact_of(host, *key.removeprefix("capabilities:").split(":"))
                if fact is None or not matches(str(fact), spec):
                    return False
        return True


def _is_capability(key: str) -> bool:
    """A key with no scope counts only if it names a fact."""
    return key in FACTS or key.startswith("capabilities:")


def fact_of(host: Host, name: str, *path: str) -> object:
    if name not in FACTS:
        # The capabilities of a bare-metal node, whose names the operator chooses.
        return fact_of(host, "cpu_info", "capabilities", name, *path)
    fact = FACTS[name](host)
    for step in path:
        fact = fact.get(step) if isinstance(fact, Mapping) else None
    return fact


def _total(host: Host, resource_class: str) -> int:
    inventory = host.provider.inventories.get(resource_class)
    return inventory.total if inventory else 0


def _unused(host: Host, resource_class: str) -> int:
    """The unused amount of the physical resource, ignoring the allocation ratio."""
    inventory = host.provider.inventories.get(resource_class)
    return inventory.total - inventory.reserved - host.provider.used.get(resource_class, 0) if inventory else 0
