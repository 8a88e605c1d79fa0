"""Routes that explain, by a scheduler dry run, which hosts a server could go to and why the others are ruled out."""

import itertools
from collections import Counter

from wharfinger.api import server_inputs
from wharfinger.api.call import Call
from wharfinger.api.operator.rpc import call_daemon
from wharfinger.api.routes.servers.create.create import MAX_SERVERS
from wharfinger.api.routes.servers.create.destination import SCHEDULER_HINTS, requested_destination, scheduler_hints
from wharfinger.api.routing import Document, Route
from wharfinger.api.validation import field_types
from wharfinger.api.validation.checks import Integer
from wharfinger.api.validation.schema import Field, Object
from wharfinger.api.views import to_second
from wharfinger.apidb.hosts.nodes import load_sites
from wharfinger.apidb.records.server import Boot
from wharfinger.apidb.servers.queries import latest_operation
from wharfinger.apidb.servers.request_spec import RequestSpec
from wharfinger.common.bus.interface import CONDUCTOR, SCHEDULER
from wharfinger.common.protocol.messages import Explain, HostRequest, Purpose
from wharfinger.common.protocol.operator_calls import Explanation, NextHost

RANKS_SHOWN = 10


class DryRun(Object):
    flavor_id = Field(field_types.flavor_reference, required=True)
    image_id = Field(field_types.UUID)
    count = Field(Integer(1, MAX_SERVERS), default=1)
    availability_zone = Field(field_types.NAME)
    project_id = Field(field_types.NAME)
    hints = Field(SCHEDULER_HINTS, name="os:scheduler_hints")


def dry_run(call: Call, body: DryRun) -> Document:
    image = None
    destination, hints = requested_destination(call, body.availability_zone), scheduler_hints(call, body.hints or {})
    flavor = server_inputs.usable_flavor(call, body.flavor_id)
    if body.image_id:
        image = call.backend.images.get(call.token, body.image_id)
        server_inputs.check_fit(call, image, flavor)
    server = server_inputs.imagined_server(call, flavor, image)
    server.project_id = body.project_id or call.project_id
    server.boot, server.group_id = Boot(hints=hints), hints.get("group")
    spec = RequestSpec(
        purpose=Purpose.BUILD,
        zone=destination.zone,
        host=destination.host,
        node=destination.node,
        forced=destination.forced,
    )
    return {"explanation": _explain(call, spec.request(server), body.count)}


def explain_server(call: Call) -> Document:
    request = call_daemon(call, CONDUCTOR, NextHost(call.server.id), Explain).request
    last = call.read(latest_operation, call.server.id)
    fault = last.fault if last else None
    failure = None
    if last and fault:
        when = to_second(fault.created_at)
        failure = {"operation": last.kind, "at": when, "message": fault.message, "details": fault.details}
    server = {"id": call.server.id, "name": call.server.name, "host": call.server.host, "last_failure": failure}
    return {"explanation": {"server": server, **_explain(call, request, 1)}}


def _explain(call: Call, request: HostRequest, count: int) -> Document:
    found = call_daemon(call, SCHEDULER, Explain(request, count), Explanation)
    ranking = list(itertools.islice(found.ranking.items(), RANKS_SHOWN))
    named = {*(miss.node_id for miss in found.misses), *(node_id for node_id, _ in ranking), *found.placed}
    sites = call.read(load_sites, named)

    def name(node_id: str) -> str:
        if site := sites.get(node_id):
            return site.host if site.node == site.host else f"{site.node} on {site.host}"
        return node_id

    return {
        "purpose": request.purpose,
        "flavor": request.flavor.name,
        "resources": request.resources,
        "count": count,
        "hosts": found.nodes,
        "suitable": len(found.ranking),
        "ruled_out": found.ruled_out,
        "nearest_misses": [{"host": name(miss.node_id), "lacks": miss.lacks} for miss in found.misses],
        "ranking": [{"host": name(node_id), "room_for": room} for node_id, room in ranking],
        "placed": Counter(map(name, found.placed)),
        "refusal": found.refusal or None,
        "unread_keys": found.unread_keys,
    }


ROUTES = [
    Route("POST", "/explanations", dry_run, rule="wharfinger:explain:flavor", body=DryRun),
    Route("GET", "/explanations/{server_id}", explain_server, rule="wharfinger:explain:server"),
]
