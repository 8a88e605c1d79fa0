"""Capacity and usage by cell, zone and host, and how many more servers of a flavor would fit."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import sqlalchemy as sa

from wharfinger.api import server_inputs
from wharfinger.api.call import Call
from wharfinger.api.operator.rpc import call_daemon
from wharfinger.api.routing import Document, Route
from wharfinger.api.validation import field_types
from wharfinger.api.validation.checks import Choice
from wharfinger.api.validation.schema import Field, Query
from wharfinger.apidb.hosts.nodes import load_sites
from wharfinger.apidb.hosts.sites import Reach, Site
from wharfinger.apidb.servers.request_spec import RequestSpec
from wharfinger.common.bus.interface import SCHEDULER
from wharfinger.common.protocol.messages import Explain, Purpose
from wharfinger.common.protocol.operator_calls import Explanation
from wharfinger.placement.model import Provider, capacity
from wharfinger.placement.providers import load_providers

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
    sites, trees = call.backend.database.snapshot(_load)
    sums: dict[str, dict[str, _Totals]] = {
        scope: defaultdict(_Totals) for scope in SCOPES if scope in (query.by or SCOPES)
    }
    for site in sites:
        (has, used), state = _amounts(trees[site.node_id]), _state(call, site)
        names = {"cloud": "all", "cell": site.cell, "zone": site.zone or call.settings.default_zone, "host": site.host}
        for total in (sums[scope][names[scope]] for scope in sums):
            total.states[site.host] = state
            total.capacity.update(has)
            total.used.update(used)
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


def _load(connection: sa.Connection) -> tuple[list[Site], dict[str, list[Provider]]]:
    """The nodes, and the providers of each tree by the ID of its root."""
    trees = defaultdict(list)
    for provider in load_providers(connection).values():
        trees[provider.root_id].append(provider)
    return [site for site in load_sites(connection).values() if not site.removed], trees


def _amounts(tree: list[Provider]) -> tuple[Counter[str], Counter[str]]:
    """A node's capacity and usage. Children count only for the classes that servers can get from them."""
    own = {name for provider in tree if not provider.parent_id for name in provider.inventories}
    has, used = Counter[str](), Counter[str]()
    for provider in tree:
        left_out = own if provider.parent_id else ()
        has.update({name: capacity(item) for name, item in provider.inventories.items() if name not in left_out})
        used.update({name: amount for name, amount in provider.used.items() if name not in left_out})
    return has, used


def _fits_by_node(call: Call, flavor_id: str) -> dict[str, int]:
    """How many servers fit on each node. The scheduler computes it, so traits, aggregates and filters apply."""
    server = server_inputs.imagined_server(call, server_inputs.usable_flavor(call, flavor_id))
    request = RequestSpec(purpose=Purpose.BUILD, zone=None).request(server)
    return call_daemon(call, SCHEDULER, Explain(request), Explanation).ranking


def _state(call: Call, site: Site) -> str:
    if (reach := site.reach(call.now, call.settings.service_down_time)) is not Reach.UP:
        return reach
    if site.in_doubt:
        return "in doubt"
    return "disabled" if site.disabled else "impaired" if site.problem else "open"


ROUTES = [Route("GET", "/capacity", index, rule="wharfinger:capacity", query=CapacityQuery)]
