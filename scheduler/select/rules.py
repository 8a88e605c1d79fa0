"""The rules that a host must meet whichever filters are enabled.

They cover traits, capacity, and the rules of `eligibility`, which the claim transaction checks again. Each rule is
evaluated for all hosts at once.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import os_traits

from wharfinger.apidb.hosts import eligibility
from wharfinger.common import abilities
from wharfinger.common.guest.hardware import Requested
from wharfinger.common.guest.host_needs import CPU_TRAITS, lacks_by_cpu_model, needs_of, needs_of_server
from wharfinger.common.model import LARGEST_AMOUNT, Image
from wharfinger.common.protocol.messages import CellScope, HostRequest, Purpose
from wharfinger.placement.index import Integers, Mask
from wharfinger.placement.model import Provider, choose_for, has_room, in_units, supplier
from wharfinger.scheduler.cache.aggregate_metadata import DEDICATED, REQUIRED
from wharfinger.scheduler.cache.host_cache import HostCache
from wharfinger.scheduler.plugins import Host

IMAGE_TYPE = "COMPUTE_IMAGE_TYPE_"
IMAGE_TYPES = list(os_traits.get_traits(IMAGE_TYPE))
_CPU_KEYS = f"trait:{CPU_TRAITS}"


class Rule(NamedTuple):
    # Completes "3 hosts were ...". A server's owner reads it, so it names no host.
    phrase: str
    passing: Mask
    # For operators: what one host lacks.
    detail: Callable[[Host], str] | None = None
    resource_class: str | None = None
    # Whether a host that fails it is expected to pass soon, so that a request waits for it.
    temporary: bool = False


class RuleSet(NamedTuple):
    rules: Sequence[Rule]
    # The rows that pass every rule, as a mask and as row numbers.
    passing: Mask
    rows: Integers

    @classmethod
    def of(cls, rules: Sequence[Rule]) -> "RuleSet":
        passing = functools.reduce(np.logical_and, (rule.passing for rule in rules))
        return cls(rules, passing, np.flatnonzero(passing))

    def with_rules(self, rules: Iterable[Rule]) -> "RuleSet":
        more = list(rules)
        return self.of([*self.rules, *more]) if more else self


def cache_key(cache: HostCache, request: HostRequest) -> bytes:
    """A key that is equal for requests for which `rules` gives the same result."""
    by_project = cache.metadata.projects.rows or cache.prefilters.limit_tenants_to_placement_aggregate
    project = request.project_id if by_project else ""
    relevant = msgspec.structs.replace(
        request, server_id="", project_id=project, request_id="", group_id=None, hints={}
    )
    return msgspec.json.encode(relevant)


def rules(cache: HostCache, request: HostRequest) -> Iterator[Rule]:
    """The order matters: hosts that are ruled out by a later rule are reported as nearer misses."""
    if request.purpose is Purpose.REBUILD:
        yield Rule("not the server's host", cache.among([request.source_node_id or ""]))
        yield from _traits(cache, request)
        yield from _hardware(cache, request)
        yield from _format(cache, request.image)
        return
    yield from _fields(cache, eligibility.location_rules(request))
    if not request.forced:
        yield from _dedicated(cache, request.project_id)
        yield from _isolated(cache, request)
    if ability := abilities.NEEDED_FOR.get(request.purpose):
        if request.source_hypervisor_type:
            yield Rule("of another kind of hypervisor", cache.having("hypervisor_type", request.source_hypervisor_type))
        yield Rule(f"unable to {ability.phrase}", cache.having("abilities", ability))
    if request.has_volumes:
        yield Rule("unable to attach volumes", cache.having("abilities", abilities.Ability.VOLUMES))
    if request.maps_local_disks:
        yield Rule("unable to map local disks", cache.having("abilities", abilities.Ability.LOCAL_DISKS))
    yield from _segments(cache, request)
    yield from _state(cache)
    yield from _silent_source(cache, request)
    yield from _fields(cache, eligibility.history_rules(request))
    yield from _traits(cache, request)
    yield from _hardware(cache, request)
    yield from _format(cache, request.image)
    yield from _room(cache, request)
    yield from suitable_children(cache, request)


def room_for_group(cache: HostCache, needs: Mapping[str, int]) -> Iterator[Rule]:
    for name, amount in needs.items():

        def detail(host: Host, name: str = name, amount: int = amount) -> str:
            free = cache.free(name)[cache.index.row_of[host.site.node_id]]
            return f"the group needs {amount} {name}, {max(free, 0)} free"

        yield Rule(f"short of {name} for the whole affinity group", cache.free(name) >= amount, detail, name)


def _fields(cache: HostCache, field_rules: Iterable[eligibility.FieldRule]) -> Iterator[Rule]:
    for rule in field_rules:
        having = cache.having(rule.field, *rule.values)
        yield Rule(rule.phrase, ~having if rule.excludes else having, temporary=rule.temporary)


def _state(cache: HostCache) -> Iterator[Rule]:
    for rule, passing in cache.passing.items():

        def detail(host: Host, rule: eligibility.StateRule = rule) -> str:
            return rule.detail(host.site) if rule.detail else rule.phrase

        yield Rule(rule.phrase, passing, detail, temporary=rule.temporary)
    yield Rule("in a cell that is silent", ~cache.in_silent_cell, _silent_cell_detail, temporary=True)


def _silent_source(cache: HostCache, request: HostRequest) -> Iterator[Rule]:
    """Only an evacuation can leave a silent cell. Any other move waits, since its own cell may have room."""
    if request.cell_scope is CellScope.OWN or request.purpose is Purpose.EVACUATION:
        return
    if (cache.among([request.source_node_id or ""]) & cache.in_silent_cell).any():
        yield Rule("waiting for the server's cell, which is silent", cache.among([]), temporary=True)


def _dedicated(cache: HostCache, project_id: str) -> Iterator[Rule]:
    prefilters, projects, size = cache.prefilters, cache.metadata.projects, cache.index.size
    if prefilters.isolate_tenant_aggregates and projects.rows:
        undedicated = ~projects.any_of([DEDICATED], size)
        yield Rule("dedicated to other projects", undedicated | projects.any_of([project_id], size))
    if prefilters.limit_tenants_to_placement_aggregate and (
        prefilters.placement_aggregate_required_for_tenants or cache.has_aggregate(project_id)
    ):
        yield Rule("outside the project's aggregates", projects.any_of([project_id], size))


def _isolated(cache: HostCache, request: HostRequest) -> Iterator[Rule]:
    keys, requested = cache.metadata.trait_keys, (request.flavor.extra_specs, request.image.properties)
    unmet = {key for key in keys.rows if all(specs.get(key) != REQUIRED for specs in requested)}

    def detail(host: Host) -> str:
        lacking = sorted(key for key in unmet if REQUIRED in host.metadata.get(key, ()))
        return f"kept for servers whose flavor or image requires {', '.join(lacking)}"

    if unmet and cache.prefilters.enable_isolated_aggregate_filtering:
        yield Rule("kept for servers that require certain traits", ~keys.any_of(unmet, cache.index.size), detail)


def _segments(cache: HostCache, request: HostRequest) -> Iterator[Rule]:
    """Neutron keeps a provider for each segment, in an aggregate with the hosts that reach the segment.

    It has none for a segment without IPv4, and cannot add a bare-metal node to it. Only binding the port tells then.
    """
    for segment_ids in request.segments if cache.prefilters.query_placement_for_routed_network_aggregates else ():
        aggregates = [provider.aggregates if (provider := cache.index.get(key)) else () for key in segment_ids]
        if all(aggregates):
            reaching = cache.index.aggregates.any_of((key for keys in aggregates for key in keys), cache.index.size)
            yield Rule("not connected to a port's network segment", reaching | cache.having("binds_ports", "True"))


def _traits(cache: HostCache, request: HostRequest) -> Iterator[Rule]:
    """A rebuild keeps its providers. For other requests, `suitable_children` then finds whether a choice exists."""
    traits, size, rebuilds = cache.index.traits, cache.index.size, request.purpose is Purpose.REBUILD
    kept = filter(None, map(cache.index.get, request.source_providers.values())) if rebuilds else ()
    on_kept = {trait for child in kept for trait in child.traits}
    for trait in sorted(request.traits("required") - on_kept):
        on_children = cache.supplied_with([trait], () if rebuilds else request.resources)
        yield Rule(f"without the required trait {trait}", traits.any_of([trait], size) | on_children)
    for trait in sorted(request.traits("forbidden")):
        yield Rule(f"with the forbidden trait {trait}", ~traits.any_of([trait], size) & (trait not in on_kept))


def trees_with_traits(cache: HostCache, request: HostRequest) -> dict[int, list[Provider]]:
    """By row, the trees in which the request's traits affect the choice of children. Usually there are none."""
    if not (traits := request.traits("required") | request.traits("forbidden")):
        return {}
    rows = np.flatnonzero(cache.supplied_with(traits, request.resources) & cache.is_node).tolist()
    return {row: cache.tree(cache.sites[row].node_id, request.resources) for row in rows}


def suitable_children(
    cache: HostCache, request: HostRequest, view: Callable[[list[Provider]], list[Provider]] = list
) -> Iterator[Rule]:
    """`view` may add to the usage of a tree's children."""
    trees = trees_with_traits(cache, request)
    if unsuitable := [row for row, tree in trees.items() if choose_for(view(tree), request) is None]:
        passing = np.ones(cache.index.size, np.bool_)
        passing[unsuitable] = False
        name = next(name for name in request.resources if name not in trees[unsuitable[0]][0].inventories)
        yield Rule("short of child providers with suitable traits", passing, resource_class=name)


def _hardware(cache: HostCache, request: HostRequest) -> Iterator[Rule]:
    traits, size = cache.index.traits, cache.index.size
    asked = needs_of(Requested(request.flavor, request.image)) if cache.prefilters.image_metadata_prefilter else ()
    for need in (*asked, *needs_of_server(request)):
        listing = traits.any_of([trait for trait in traits.rows if trait.startswith(need.listed_as)], size)
        yield Rule(f"unable to build {need.phrase}", traits.any_of(need.traits, size) | ~listing)
    yield from _cpu_model(cache, request)


def _cpu_model(cache: HostCache, request: HostRequest) -> Iterator[Rule]:
    """One of the host's CPU models must have all the required traits. For a rebuild, the flavor's count too."""
    traits, size = cache.index.traits, cache.index.size
    specs = (*request.flavor.extra_specs.items(), *request.image.properties.items())
    wanted = {key.removeprefix("trait:") for key, value in specs if value == REQUIRED and key.startswith(_CPU_KEYS)}
    if len(wanted) < 2:
        return
    listing, suitable = np.zeros(size, np.bool_), np.zeros(size, np.bool_)
    for lacks in lacks_by_cpu_model(traits.rows):
        has_model = traits.any_of(lacks.values(), size)
        listing |= has_model
        suitable |= has_model & ~traits.any_of([lacks[trait] for trait in wanted & lacks.keys()], size)
    yield Rule(f"without one CPU model that has all of {', '.join(sorted(wanted))[:255]}", suitable | ~listing)


def _format(cache: HostCache, image: Image) -> Iterator[Rule]:
    """A host that reports no image format passes this check."""
    if cache.prefilters.query_placement_for_image_type_support and not image.on_volume:
        traits, size = cache.index.traits, cache.index.size
        booting = traits.any_of([IMAGE_TYPE + image.disk_format.upper()], size)
        declares_any = traits.any_of(IMAGE_TYPES, size)
        yield Rule(f"unable to boot an image in {image.disk_format[:64]} format", booting | ~declares_any)


def _room(cache: HostCache, request: HostRequest) -> Iterator[Rule]:
    source_id = request.source_node_id or ""
    source_row = cache.index.row_of.get(source_id) if request.reusable else None
    for name, amount in request.resources.items():
        fitting = cache.fitting(name, amount)
        if source_row is not None:
            fitting = fitting.copy()
            fitting[source_row] = has_room(cache.tree(source_id, [name]), {name: amount}, request.reused_on(source_id))
        yield Rule(f"short of {name}", fitting, _shortage(cache, request, name), name)


def _silent_cell_detail(host: Host) -> str:
    return f"its cell {host.site.cell} is silent"


def _shortage(cache: HostCache, request: HostRequest, resource_class: str) -> Callable[[Host], str]:
    def detail(host: Host) -> str:
        amount, reused = request.resources[resource_class], request.reused_on(host.site.node_id)
        provider = supplier(cache.tree(host.site.node_id, [resource_class]), resource_class, amount, reused)
        needs = f"needs {amount} {resource_class}"
        if provider.parent_id:
            needs += f" from one child provider, such as {provider.name}"
        if held := reused.get(provider.id, {}).get(resource_class):
            needs += f", holds {held}"
        inventory = provider.inventories.get(resource_class)
        if inventory is None:
            return f"{needs}, has none"
        if amount > (free := provider.free(resource_class)) or in_units(inventory, amount):
            return f"{needs}, {max(free, 0)} free"
        most = f" to {inventory.max_unit}" if inventory.max_unit < LARGEST_AMOUNT else " or more"
        return f"{needs}, gives {inventory.min_unit}{most} in steps of {inventory.step_size}"

    return detail
