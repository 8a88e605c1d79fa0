"""Lists of availability zones. A zone is available while it has a host that is not disabled."""

from collections.abc import Mapping, Sized

from wharfinger.api.call import Call
from wharfinger.api.routes.hosts import control_services
from wharfinger.api.routes.hosts.services import BINARY, state
from wharfinger.api.routing import Document, Route
from wharfinger.api.views import to_microsecond
from wharfinger.apidb.hosts.services import Service, load_services


def _enabled_hosts(call: Call) -> dict[str, list[Service]]:
    by_zone: dict[str, list[Service]] = {}
    for service in call.read(load_services):
        in_zone = by_zone.setdefault(service.zone or call.settings.default_zone, [])
        if not service.disabled:
            in_zone.append(service)
    return by_zone


def _listed(zones: Mapping[str, Sized], *, show_hosts: bool) -> Document:
    return {
        "availabilityZoneInfo": [
            {
                "zoneName": name,
                "zoneState": {"available": bool(hosts)},
                "hosts": hosts if show_hosts and hosts else None,
            }
            for name, hosts in sorted(zones.items(), key=lambda zone: (not zone[1], zone[0]))
        ]
    }


def index(call: Call) -> Document:
    return _listed(_enabled_hosts(call), show_hosts=False)


def detail(call: Call) -> Document:
    def shown(up: bool, heard_at: float) -> Document:
        return {"available": up, "active": True, "updated_at": to_microsecond(heard_at)}

    zones = {
        zone: {host.name: {BINARY: shown(state(host, call) == "up", host.heard_at())} for host in hosts}
        for zone, hosts in _enabled_hosts(call).items()
    }
    for service, up in control_services.with_states(call):
        on_host = zones.setdefault(call.settings.internal_zone, {}).setdefault(service.host, {})
        on_host[control_services.binary(service)] = shown(up, service.heard_at)
    return _listed(zones, show_hosts=True)


RULE = "os_compute_api:os-availability-zone"
ROUTES = [
    Route("GET", "/os-availability-zone", index, rule=f"{RULE}:list"),
    Route("GET", "/os-availability-zone/detail", detail, rule=f"{RULE}:detail"),
]
