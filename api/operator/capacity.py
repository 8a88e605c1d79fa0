"""Capacity and usage by cell, zone and host, and how many more servers of a flavor would fit."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import sqlalchemy as sa

from wharfinger.api import server_inputs
from wharfinger.api.call import Call
from wharfinger.api.operator.explain import imagined_server
from wharfinger.api.operator.rpc import call_daemon
from wharfinger.api.routing import Document, Route
from wharfinger.api.validation import field_types
from wharfinger.api.validation.checks import Choice
from wharfinger.api.validation.schema import Field, Query
from wharfinger.apidb.hosts.nodes import load_sites
from wharfinger.apidb.hosts.services import NodeUsage, load_node_usage
from wharfinger.apidb.hosts.sites import Reach, Site
from wharfinger.apidb.servers.request_spec import RequestSpec
from wharfinger.common.bus.interface import SCHEDULER
from wharfinger.common.protocol.messages import Explain, Purpose
from wharfinger.common.protocol.operator_calls import Explanation
from wharfinger.placement.model import capacity

SCOPES = ("cloud", "cell", "zone", "host")


class CapacityQuery(Query):
    by = Field(Choice(SCOPES), many=True)
    flavor_id = Field(field_types.flavor_reference)


@dataclass
class _Totals:
    # Each host's state.
    states: dict[str, str] = field(default_factory=dict)
    capacity: Counter[str] = field(default_factory=Counter)
    used: Counter[str] = field(default_factory=Counter)
    fits: int = 0


def index(call: Call, query: CapacityQuery) -> Document:
    room = _fits_by_node(call, query.flavor_id) if query.flavor_id else None
    sites, loads = call.backend.database.snapshot(_load)
    sums: dict[str, dict[str, _Totals]] = {
        scope: defaultdict(_Totals) for scope in SCOPES if scope in (query.by or SCOPES)
    }
    for site in sites:
        load, state = loads[site.node_id], _state(call, site)
        has = {name: capacity(inventory) for name, inventory in load.inventories.items()}
        names = {"cloud": "all", "cell": site.cell, "zone": site.zone or call.settings.default_zone, "host": site.host}
        for total in (sums[scope][names[scope]] for scope in sums):
            total.states[site.host] = state
            total.capacity.update(has)
            total.used.update(load.used)
            total.fits += (room or {}).get(site.node_id, 0)
    rows = [
        {
            "scope": scope,
            "name": name,
            "hosts": Counter(total.states.values()),
            "resources": {
                resource_class: {"used": total.used[resource_class], "capacity": total.capacity[resource_class]}
                for resource_class in sorted({*total.capacity, *total.used})
            },
            "fits": None if room is None else total.fits,
        }
        for scope, totals in sums.items()
        for name, total in totals.items()
    ]
    return {"capacity": rows}


def _load(connection: sa.Connection) -> tuple[list[Site], dict[str, NodeUsage]]:
    sites = [site for site in load_sites(connection).values() if not site.removed]
    return sites, load_node_usage(connection, [site.node_id for site in sites])


def _fits_by_node(call: Call, flavor_id: str) -> dict[str, int]:
    """How many servers fit on each node. The scheduler computes it, so traits, aggregates and filters apply."""
    server = imagined_server(call, server_inputs.usable_flavor(call, flavor_id))
    request = RequestSpec(purpose=Purpose.BUILD, zone=None).request(server)
    return call_daemon(call, SCHEDULER, Explain(request), Explanation).ranking


def _state(call: Call, site: Site) -> str:
    if (reach := site.reach(call.now, call.settings.service_down_time)) is not Reach.UP:
        return reach
    if site.in_doubt:
        return "in doubt"
    return "disabled" if site.disabled else "impaired" if site.problem else "open"


ROUTES = [Route("GET", "/capacity", index, rule="wharfinger:capacity", query=CapacityQuery)]
