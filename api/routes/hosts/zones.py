"""Lists of availability zones. A zone is available while it has a host that is not disabled."""

from collections.abc import Callable, Sequence

from wharfinger.api.call import Call
from wharfinger.api.routes.hosts.services import BINARY, state
from wharfinger.api.routing import Document, Route
from wharfinger.api.views import to_microsecond
from wharfinger.apidb.hosts.services import Service, load_services


def _zones(call: Call, show_hosts: Callable[[Sequence[Service]], object]) -> Document:
    enabled: dict[str, list[Service]] = {}
    for service in call.read(load_services):
        in_zone = enabled.setdefault(service.zone or call.settings.default_zone, [])
        if not service.disabled:
            in_zone.append(service)
    return {
        "availabilityZoneInfo": [
            {"zoneName": name, "zoneState": {"available": bool(hosts)}, "hosts": show_hosts(hosts) if hosts else None}
            for name, hosts in sorted(enabled.items(), key=lambda zone: (not zone[1], zone[0]))
        ]
    }


def index(call: Call) -> Document:
    return _zones(call, lambda hosts: None)


def detail(call: Call) -> Document:
    def shown(host: Service) -> Document:
        return {"available": state(host, call) == "up", "active": True, "updated_at": to_microsecond(host.heard_at())}

    return _zones(call, lambda hosts: {host.name: {BINARY: shown(host)} for host in hosts})


RULE = "os_compute_api:os-availability-zone"
ROUTES = [
    Route("GET", "/os-availability-zone", index, rule=f"{RULE}:list"),
    Route("GET", "/os-availability-zone/detail", detail, rule=f"{RULE}:detail"),
]
