"""os-hosts, which services and hypervisors replaced at microversion 2.43."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NoReturn

import sqlalchemy as sa

from wharfinger.api.call import Call
from wharfinger.api.errors import NotSupported, not_found
from wharfinger.api.routes.hosts import services
from wharfinger.api.routing import Document, Route
from wharfinger.api.validation import field_types
from wharfinger.api.validation.checks import Choice, Parsed
from wharfinger.api.validation.schema import Field, Object, Query
from wharfinger.api.versions import until
from wharfinger.apidb.hosts.control_services import load_control_services
from wharfinger.apidb.hosts.services import Service, load_node_usage, load_services
from wharfinger.apidb.schema.tables import nodes, servers
from wharfinger.common.http.errors import HttpError

CLASSES = {"cpu": "VCPU", "memory_mb": "MEMORY_MB", "disk_gb": "DISK_GB"}

_WORDS = [spell(word) for word in ("enable", "disable") for spell in (str.lower, str.title, str.upper)]
SWITCH = Parsed(Choice(_WORDS), lambda word: word.lower() == "enable")


class ListQuery(Query):
    zone = Field(field_types.TEXT, default="")


class Update(Object):
    enabled = Field(SWITCH, name="status")
    maintenance_mode = Field(SWITCH)


def index(call: Call, query: ListQuery) -> Document:
    listed = [
        {"host_name": host.name, "service": "compute", "zone": host.zone or call.settings.default_zone}
        for host in call.read(load_services)
        if host.enabled
    ]
    listed += [
        {"host_name": service.host, "service": service.kind, "zone": call.settings.internal_zone}
        for service in call.read(load_control_services)
    ]
    return {"hosts": [host for host in listed if query.zone in ("", host["zone"])]}


def show(call: Call) -> Document:
    host = _from_path(call)
    rows = call.read(_resources, host)
    return {"host": [{"resource": {"host": host.name, "project": name, **row}} for name, row in rows]}


def update(call: Call, body: Update) -> Document:
    if not body.as_dict():
        raise HttpError(400, "The request changes nothing: give status.")
    host = _from_path(call)
    if body.maintenance_mode is not None:
        NotSupported("a maintenance mode: `openstack wharfinger host drain` empties a host")(call)
    changed = services.change(call, host.id, {"disabled": not body.enabled, "disabled_reason": None})
    return {"host": host.name, "status": services.status(changed, call)}


def switch_power(call: Call) -> NoReturn:
    _from_path(call)
    NotSupported("switching a host's power")(call)


def _from_path(call: Call) -> Service:
    if found := call.read(load_services, [call.path["host"]]):
        return found[0]
    raise not_found("Compute host", call.path["host"])


def _resources(connection: sa.Connection, host: Service) -> list[tuple[str, Mapping[str, int]]]:
    """The total and claimed resources of the host's nodes, then the sum of its servers' flavors, also by project."""
    node_ids = connection.scalars(sa.select(nodes.c.id).where(nodes.c.host_id == host.id, nodes.c.present)).all()
    loads = load_node_usage(connection, node_ids).values()
    residents = sa.select(*servers.c["project_id", "flavor"]).where(
        servers.c.host == host.name, servers.c.deleted_at.is_(None)
    )
    projects: dict[str, Counter[str]] = defaultdict(Counter)
    for project_id, flavor in connection.execute(residents):
        disk_gb = flavor.root_gb + flavor.ephemeral_gb
        projects[project_id].update(cpu=flavor.vcpus, memory_mb=flavor.memory_mb, disk_gb=disk_gb)
    return [
        ("(total)", {name: sum(load.total(kind) for load in loads) for name, kind in CLASSES.items()}),
        ("(used_now)", {name: sum(load.taken(kind) for load in loads) for name, kind in CLASSES.items()}),
        ("(used_max)", {name: sum(project[name] for project in projects.values()) for name in CLASSES}),
        *sorted(projects.items()),
    ]


ALL, ONE, VERSIONS = "/os-hosts", "/os-hosts/{host}", until("2.42")
RULE = "os_compute_api:os-hosts"
ROUTES = [
    Route("GET", ALL, index, VERSIONS, rule=f"{RULE}:list", query=ListQuery),
    Route("GET", ONE, show, VERSIONS, rule=f"{RULE}:show"),
    Route("PUT", ONE, update, VERSIONS, rule=f"{RULE}:update", body=Update),
    *(
        Route("GET", f"{ONE}/{verb}", switch_power, VERSIONS, rule=f"{RULE}:{rule}", status=501)
        for verb, rule in (("reboot", "reboot"), ("shutdown", "shutdown"), ("startup", "start"))
    ),
]
