"""Nodes as Nova's hypervisors. The statistics come from Placement, so usage is the sum of the claims."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec

from wharfinger.api import host_calls
from wharfinger.api.call import Call
from wharfinger.api.errors import NotSupported, not_found
from wharfinger.api.paging import Paged
from wharfinger.api.routes.hosts import services
from wharfinger.api.routing import Document, Route, path_uuid
from wharfinger.api.validation import field_types
from wharfinger.api.validation.checks import boolean
from wharfinger.api.validation.schema import Field, Query
from wharfinger.api.versions import between, since, until
from wharfinger.api.views import ABSENT, Batch, View, ViewField, always
from wharfinger.apidb.hosts.nodes import load_sites
from wharfinger.apidb.hosts.services import HostedServer, NodeUsage, load_hosted_servers, load_node_usage
from wharfinger.apidb.hosts.sites import Site
from wharfinger.apidb.records.server import instance_name
from wharfinger.common.http.errors import HttpError
from wharfinger.common.protocol.host_calls import Uptime

UUIDS = since("2.53")
WITH_STATISTICS = until("2.87")


@dataclass(frozen=True)
class Hypervisor:
    site: Site
    # These two are read only for a reply that shows them.
    load: NodeUsage
    residents: Sequence[HostedServer]


def _id(site: Site, call: Call) -> str | int:
    return site.node_id if UUIDS.covers(call.version) else site.node_number


def _servers(node: Hypervisor, call: Call) -> list[dict[str, str]]:
    return [{"uuid": server.id, "name": instance_name(server.number, server.guest_name)} for server in node.residents]


def _free(resource_class: str) -> Callable[[Hypervisor], int]:
    return lambda node: node.load.total(resource_class) - node.load.taken(resource_class)


STATISTICS: dict[str, Callable[[Hypervisor], int]] = {
    "vcpus": lambda node: node.load.total("VCPU"),
    "vcpus_used": lambda node: node.load.taken("VCPU"),
    "memory_mb": lambda node: node.load.total("MEMORY_MB"),
    "memory_mb_used": lambda node: node.load.taken("MEMORY_MB"),
    "free_ram_mb": _free("MEMORY_MB"),
    "local_gb": lambda node: node.load.total("DISK_GB"),
    "local_gb_used": lambda node: node.load.taken("DISK_GB"),
    "free_disk_gb": _free("DISK_GB"),
    "disk_available_least": _free("DISK_GB"),
    "running_vms": lambda node: len(node.residents),
    "current_workload": lambda node: sum(server.task_state is not None for server in node.residents),
}


def _statistic(name: str) -> ViewField[Hypervisor]:
    return ViewField(name, lambda node, _: STATISTICS[name](node), WITH_STATISTICS)


SERVICE = View[Site](
    ViewField("id", lambda site, _: site.host_number, until("2.52")),
    ViewField("id", lambda site, _: site.host_id, UUIDS),
    ViewField("host", lambda site, _: site.host),
    ViewField("disabled_reason", services.disabled_reason),
)
SUMMARY = View[Hypervisor](
    ViewField("id", lambda node, call: _id(node.site, call)),
    ViewField("hypervisor_hostname", lambda node, _: node.site.node),
    ViewField("state", lambda node, call: services.state(node.site, call)),
    ViewField("status", lambda node, call: services.status(node.site, call)),
)
DETAIL = View[Hypervisor](
    *SUMMARY.rows,
    ViewField("hypervisor_type", lambda node, _: node.site.hypervisor_type),
    ViewField("hypervisor_version", lambda node, _: node.site.hypervisor_version),
    ViewField("host_ip", lambda node, _: node.site.address),
    ViewField("service", Batch(lambda nodes, call: SERVICE.all(call, [node.site for node in nodes]))),
    ViewField("cpu_info", lambda node, _: msgspec.json.encode(node.load.cpu_info).decode(), until("2.27")),
    ViewField("cpu_info", lambda node, _: node.load.cpu_info, between("2.28", "2.87")),
    *map(_statistic, STATISTICS),
    # Only `show` asks the host: a list would wait for the slowest.
    ViewField("uptime", always(None), since("2.88")),
)
SERVERS = View[Hypervisor](
    ViewField("servers", lambda node, call: _servers(node, call) or ABSENT, until("2.74")),
    ViewField("servers", _servers, since("2.75")),
)


class ShowQuery(Query, strict=UUIDS, once=("limit", "marker", "with_servers", "hypervisor_hostname_pattern")):
    with_servers = Field(boolean, UUIDS, default=False)


class ListQuery(ShowQuery, Paged, paged=since("2.33")):
    hypervisor_hostname_pattern = Field(field_types.TEXT, UUIDS)


def _sites(call: Call, node_ids: Sequence[str] | None = None) -> list[Site]:
    return [site for site in call.read(load_sites, node_ids).values() if site.present and not site.removed]


def _matching(call: Call, part: str) -> list[Site]:
    if sites := [site for site in _sites(call) if part.lower() in site.node.lower()]:
        return sites
    raise HttpError(404, f"No hypervisor matching '{part[:255]}' could be found.")


def _read(call: Call, sites: Sequence[Site], *, figures: bool, servers: bool) -> list[Hypervisor]:
    loads = call.read(load_node_usage, [site.node_id for site in sites]) if figures else {}
    residents = call.read(load_hosted_servers, {site.host for site in sites}) if figures or servers else {}
    nothing = NodeUsage({}, {}, {})
    return [Hypervisor(s, loads.get(s.node_id, nothing), residents.get((s.host, s.node), ())) for s in sites]


def _show(call: Call, view: View[Hypervisor], sites: Sequence[Site], servers: bool) -> list[dict[str, object]]:
    nodes = _read(call, sites, figures=view is DETAIL and WITH_STATISTICS.covers(call.version), servers=servers)
    return (View(*view.rows, *SERVERS.rows) if servers else view).all(call, nodes)


def _list(call: Call, query: ListQuery, view: View[Hypervisor]) -> Document:
    def marker_of(site: Site) -> str:
        return str(_id(site, call))

    servers = query.with_servers
    if (part := query.hypervisor_hostname_pattern) is not None:
        if query.limit is not None or query.marker is not None:
            raise HttpError(400, "hypervisor_hostname_pattern cannot be given with limit or marker.")
        return {"hypervisors": _show(call, view, _matching(call, part), servers)}
    page = query.cut_page(call, _sites(call), marker_of)
    return {"hypervisors": _show(call, view, page, servers), **query.links(call, "hypervisors_links", page, marker_of)}


def index(call: Call, query: ListQuery) -> Document:
    return _list(call, query, SUMMARY)


def detail(call: Call, query: ListQuery) -> Document:
    return _list(call, query, DETAIL)


def _from_path(call: Call) -> Site:
    if UUIDS.covers(call.version):
        sites = _sites(call, [path_uuid(call, "node")])
    else:
        sites = [site for site in _sites(call) if str(site.node_number) == call.path["node"]]
    if not sites:
        raise not_found("Hypervisor", call.path["node"])
    return sites[0]


def show(call: Call, query: ShowQuery) -> Document:
    site = _from_path(call)
    (shown,) = _show(call, DETAIL, [site], query.with_servers)
    if "uptime" in shown and isinstance(reply := host_calls.uptime(call, site.node_id), Uptime):
        shown["uptime"] = reply.text
    return {"hypervisor": shown}


def uptime(call: Call) -> Document:
    site = _from_path(call)
    reply = host_calls.uptime(call, site.node_id)
    if not isinstance(reply, Uptime):
        raise HttpError(400, f"Compute service of {site.host} is unavailable at this time. {reply.reason}")
    if reply.text is None:
        NotSupported("reading the uptime of this kind of host")(call)
    return {"hypervisor": {**_show(call, SUMMARY, [site], False)[0], "uptime": reply.text}}


def _search(call: Call, *, servers: bool) -> Document:
    return {"hypervisors": _show(call, SUMMARY, _matching(call, call.path["node"]), servers)}


def statistics(call: Call) -> Document:
    nodes = _read(call, [site for site in _sites(call) if site.enabled], figures=True, servers=False)
    sums = {name: sum(map(figure, nodes)) for name, figure in STATISTICS.items()}
    return {"hypervisor_statistics": {"count": len(nodes), **sums}}


ALL, NAMED = "/os-hypervisors", "/os-hypervisors/{node}"
RULE = "os_compute_api:os-hypervisors"
ROUTES = [
    Route("GET", ALL, index, rule=f"{RULE}:list", query=ListQuery),
    Route("GET", f"{ALL}/detail", detail, rule=f"{RULE}:list-detail", query=ListQuery),
    Route("GET", f"{ALL}/statistics", statistics, WITH_STATISTICS, rule=f"{RULE}:statistics"),
    Route("GET", NAMED, show, rule=f"{RULE}:show", query=ShowQuery),
    Route("GET", f"{NAMED}/search", lambda call: _search(call, servers=False), until("2.52"), rule=f"{RULE}:search"),
    Route("GET", f"{NAMED}/servers", lambda call: _search(call, servers=True), until("2.52"), rule=f"{RULE}:servers"),
    Route("GET", f"{NAMED}/uptime", uptime, until("2.87"), rule=f"{RULE}:uptime"),
]
