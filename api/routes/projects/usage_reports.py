"""os-simple-tenant-usage. Each hour is counted at the flavor that the server then had."""

import itertools
from collections.abc import Sequence
from typing import Any

from wharfinger.api.call import Call
from wharfinger.api.paging import Paged
from wharfinger.api.routing import Document, Route, Target
from wharfinger.api.validation.checks import WordOr
from wharfinger.api.validation.field_types import TEXT, TIMESTAMP
from wharfinger.api.validation.schema import Field
from wharfinger.api.versions import since
from wharfinger.api.views import to_microsecond
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers.usage import Scope, Usage, load_usage
from wharfinger.common.http.errors import HttpError

RULE = "os_compute_api:os-simple-tenant-usage"
# Nova's schema has no state for a soft-deleted server.
STATES = {VmState.DELETED: "terminated", VmState.SOFT_DELETED: "stopped"}


class Period(Paged, paged=since("2.40"), strict=since("2.75")):
    start = Field(WordOr([""], TIMESTAMP))
    end = Field(WordOr([""], TIMESTAMP))


class ListQuery(Period):
    detailed = Field(TEXT, default="")


def index(call: Call, query: ListQuery) -> Document:
    scope, page = _read(call, query, None)
    projects = (list(servers) for _, servers in itertools.groupby(page, lambda server: server.project_id))
    # The `openstack` command sends "True".
    detailed = query.detailed.lower() in ("1", "true")
    summaries = [_summary(call, scope, servers, detailed=detailed) for servers in projects]
    return {"tenant_usages": summaries, **query.links(call, "tenant_usages_links", page, lambda server: server.id)}


def show(call: Call, query: Period) -> Document:
    scope, page = _read(call, query, call.path["tenant_id"])
    summary = _summary(call, scope, page, detailed=True) if page else {}
    return {"tenant_usage": summary, **query.links(call, "tenant_usage_links", page, lambda server: server.id)}


def _read(call: Call, query: Period, project_id: str | None) -> tuple[Scope, list[Usage]]:
    start, end = (moment if isinstance(moment, float) else None for moment in (query.start, query.end))
    is_given = start is not None or end is not None
    start, end = call.now if start is None else start, call.now if end is None else end
    if is_given and start >= end:
        raise HttpError(400, "Invalid start time: it must be before the end time.")
    scope = Scope(max(start, 0), min(end, call.now), project_id)
    return scope, query.fetch_page(call, load_usage, scope) if scope.start <= scope.stop else []


def _summary(call: Call, scope: Scope, servers: Sequence[Usage], *, detailed: bool) -> Document:
    spans = [span for server in servers for span in server.hours(scope.start, scope.stop)]
    summary: dict[str, Any] = {
        "tenant_id": servers[0].project_id,
        "start": to_microsecond(scope.start),
        "stop": to_microsecond(scope.stop),
        "total_hours": sum(hours for _, hours in spans),
        "total_vcpus_usage": sum(size.vcpus * hours for size, hours in spans),
        "total_memory_mb_usage": sum(size.memory_mb * hours for size, hours in spans),
        "total_local_gb_usage": sum(size.local_gb * hours for size, hours in spans),
    }
    return summary | {"server_usages": [_server(call, scope, server) for server in servers]} if detailed else summary


def _server(call: Call, scope: Scope, server: Usage) -> Document:
    spans = server.hours(scope.start, scope.stop)
    size = spans[-1][0] if spans else server.sizes[-1]
    return {
        "instance_id": server.id,
        "tenant_id": server.project_id,
        "name": server.name,
        "state": STATES.get(server.vm_state, server.vm_state),
        "flavor": size.flavor,
        "vcpus": size.vcpus,
        "memory_mb": size.memory_mb,
        "local_gb": size.local_gb,
        "hours": sum(hours for _, hours in spans),
        "started_at": to_microsecond(server.first_launched_at),
        "ended_at": to_microsecond(server.deleted_at),
        "uptime": max(int((server.deleted_at or call.now) - server.first_launched_at), 0),
    }


def _named_project(call: Call, _: Period) -> Target:
    return {"project_id": call.path["tenant_id"]}


PATH = "/os-simple-tenant-usage"
ROUTES = [
    Route("GET", PATH, index, rule=f"{RULE}:list", query=ListQuery),
    Route("GET", PATH + "/{tenant_id}", show, rule=f"{RULE}:show", target=_named_project, query=Period),
]
