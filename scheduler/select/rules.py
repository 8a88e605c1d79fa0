"""What a host must meet whichever filters are enabled: all that the claim checks but the group's policy, and traits.

Each rule judges all hosts at once.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import os_traits

from wharfinger.common import abilities
from wharfinger.common.guest import hardware
from wharfinger.common.model import LARGEST_AMOUNT, Image
from wharfinger.common.protocol.messages import HostRequest, Purpose
from wharfinger.placement.index import Integers, Mask
from wharfinger.placement.model import in_units
from wharfinger.scheduler.cache.aggregate_metadata import DEDICATED, REQUIRED
from wharfinger.scheduler.cache.host_cache import HostCache
from wharfinger.scheduler.plugins import Host

IMAGE_TYPE = "COMPUTE_IMAGE_TYPE_"
IMAGE_TYPES = list(os_traits.get_traits(IMAGE_TYPE))
TRAIT_FAMILIES = {key: hardware.trait_family(key) for key in hardware.TRAIT_PREFIXES}


class Rule(NamedTuple):
    # Completes "3 hosts were ...". A server's owner reads it, so it names no host.
    phrase: str
    passing: Mask
    # For operators: what one host lacks.
    detail: Callable[[Host], str] | None = None
    resource_class: str | None = None
    # Whether a host that fails it is expected to pass soon, so that a request waits for it.
    fleeting: bool = False


class Ruling(NamedTuple):
    rules: Sequence[Rule]
    # What passes them all, in two forms.
    passing: Mask
    rows: Integers

    @classmethod
    def of(cls, rules: Sequence[Rule]) -> "Ruling":
        passing = functools.reduce(np.logical_and, (rule.passing for rule in rules))
        return cls(rules, passing, np.flatnonzero(passing))

    def further(self, rules: Iterable[Rule]) -> "Ruling":
        more = list(rules)
        return self.of([*self.rules, *more]) if more else self


def likeness(fleet: HostCache, request: HostRequest) -> bytes:
    """The same for requests that `rules` cannot tell apart."""
    by_project = fleet.metadata.projects.rows or fleet.prefilters.limit_tenants_to_placement_aggregate
    project = request.project_id if by_project else ""
    judged = msgspec.structs.replace(request, server_id="", project_id=project, request_id="", group_id=None, hints={})
    return msgspec.json.encode(judged)


def rules(fleet: HostCache, request: HostRequest) -> Iterator[Rule]:
    """The later a rule comes, the nearer the miss of a host that it rules out."""
    if request.purpose is Purpose.REBUILD:
        yield Rule("not the server's host", fleet.among([request.source_node_id or ""]))
        yield from _traits(fleet, request.image.properties)
        yield from _hardware(fleet, request.image.properties)
        yield from _format(fleet, request.image)
        return
    yield from _whereabouts(fleet, request)
    if not request.forced:
        yield from _dedicated(fleet, request.project_id)
        yield from _isolated(fleet, request)
    if ability := abilities.NEEDED_FOR.get(request.purpose):
        if request.source_hypervisor_type:
            yield Rule("of another kind of hypervisor", fleet.having("hypervisor_type", request.source_hypervisor_type))
        yield Rule(f"unable to {ability.phrase}", fleet.having("abilities", ability))
    if request.has_volumes:
        yield Rule("unable to attach volumes", fleet.having("abilities", abilities.Ability.VOLUMES))
    yield Rule("no longer reported by the hypervisor", fleet.flags["present"])
    yield Rule("in doubt until an operator settles what it holds", fleet.flags["trusted"])
    yield Rule("awaiting an upgrade", fleet.flags["upgraded"], fleeting=True)
    yield Rule("impaired", fleet.flags["working"], lambda host: f"impaired: {host.site.problem}")
    yield Rule("disabled", fleet.flags["enabled"])
    yield Rule("down", fleet.flags["up"], lambda host: "forced down" if host.site.forced_down else "down")
    yield Rule("in a cell that is silent", ~fleet.in_silent_cell, _silence, fleeting=True)
    if request.failed_nodes:
        yield Rule("already tried", ~fleet.among(request.failed_nodes))
    if request.occupied_nodes:
        occupied = fleet.among(request.occupied_nodes)
        yield Rule("still removing an earlier guest of this server", ~occupied, fleeting=True)
    yield from _traits(fleet, request.flavor.extra_specs)
    yield from _traits(fleet, request.image.properties)
    yield from _hardware(fleet, request.image.properties)
    yield from _format(fleet, request.image)
    yield from _room(fleet, request)


def room_for_party(fleet: HostCache, needs: Mapping[str, int]) -> Iterator[Rule]:
    for name, amount in needs.items():

        def detail(host: Host, name: str = name, amount: int = amount) -> str:
            return f"the group needs {amount} {name}, {max(host.provider.free(name), 0)} free"

        roomy = fleet.index.column(name).free >= amount
        yield Rule(f"short of {name} for the whole affinity group", roomy, detail, name)


def reused(request: HostRequest, node_id: str) -> Mapping[str, int]:
    """What the server holds of a node already, and need not take again."""
    return (request.reusable or {}) if node_id == request.source_node_id else {}


def _whereabouts(fleet: HostCache, request: HostRequest) -> Iterator[Rule]:
    if request.host is not None:
        yield Rule("not the requested host", fleet.having("host", request.host))
    if request.node is not None:
        yield Rule("not the requested node", fleet.having("node", request.node))
    if request.cell is not None:
        yield Rule("in another cell", fleet.having("cell", request.cell))
    if request.source_node_id is not None and request.reusable is None:
        yield Rule("the server's own host", ~fleet.among([request.source_node_id]))
    if request.storage_id is not None:
        yield Rule("without access to the server's disks", fleet.having("storage_id", request.storage_id))
    if request.availability_zone is not None and not request.forced:
        yield Rule("outside the requested availability zone", fleet.having("zone", request.availability_zone))


def _dedicated(fleet: HostCache, project_id: str) -> Iterator[Rule]:
    switches, projects, size = fleet.prefilters, fleet.metadata.projects, fleet.index.size
    if switches.isolate_tenant_aggregates and projects.rows:
        undedicated = ~projects.any_of([DEDICATED], size)
        yield Rule("dedicated to other projects", undedicated | projects.any_of([project_id], size))
    if switches.limit_tenants_to_placement_aggregate and (
        switches.placement_aggregate_required_for_tenants or fleet.has_aggregate(project_id)
    ):
        yield Rule("outside the project's aggregates", projects.any_of([project_id], size))


def _isolated(fleet: HostCache, request: HostRequest) -> Iterator[Rule]:
    keys, asked = fleet.metadata.trait_keys, (request.flavor.extra_specs, request.image.properties)
    unmet = {key for key in keys.rows if all(specs.get(key) != REQUIRED for specs in asked)}

    def detail(host: Host) -> str:
        lacking = sorted(key for key in unmet if REQUIRED in host.metadata.get(key, ()))
        return f"kept for servers whose flavor or image requires {', '.join(lacking)}"

    if unmet and fleet.prefilters.enable_isolated_aggregate_filtering:
        yield Rule("kept for servers that require certain traits", ~keys.any_of(unmet, fleet.index.size), detail)


def _traits(fleet: HostCache, specs: Mapping[str, str]) -> Iterator[Rule]:
    for key, demand in specs.items():
        if key.startswith("trait:") and demand in ("required", "forbidden"):
            trait = key.removeprefix("trait:")
            having = fleet.index.traits.any_of([trait], fleet.index.size)
            if demand == "required":
                yield Rule(f"without the required trait {trait}", having)
            else:
                yield Rule(f"with the forbidden trait {trait}", ~having)


def _hardware(fleet: HostCache, properties: Mapping[str, str]) -> Iterator[Rule]:
    """A host that names no choice of a kind, as bare metal names no disk bus, is not judged by it."""
    traits, size = fleet.index.traits, fleet.index.size
    for key, family in TRAIT_FAMILIES.items():
        if fleet.prefilters.image_metadata_prefilter and (value := properties.get(key, "").strip()):
            building = traits.any_of([hardware.trait_for(key, value)], size)
            choosy = traits.any_of(family, size)
            yield Rule(f"unable to build the image's {key}={value[:64]}", building | ~choosy)


def _format(fleet: HostCache, image: Image) -> Iterator[Rule]:
    """Nor is a host that names no format judged by the image's."""
    if fleet.prefilters.query_placement_for_image_type_support and not image.on_volume:
        traits, size = fleet.index.traits, fleet.index.size
        booting = traits.any_of([IMAGE_TYPE + image.disk_format.upper()], size)
        choosy = traits.any_of(IMAGE_TYPES, size)
        yield Rule(f"unable to boot an image in {image.disk_format[:64]} format", booting | ~choosy)


def _room(fleet: HostCache, request: HostRequest) -> Iterator[Rule]:
    index = fleet.index
    source = index.get(request.source_node_id or "")
    for resource_class, amount in request.resources.items():
        fitting = fleet.fitting(resource_class, amount)
        if source and request.reusable:
            fitting = fitting.copy()
            fitting[index.row_of[source.id]] = source.fits(
                resource_class, amount, request.reusable.get(resource_class, 0)
            )
        yield Rule(f"short of {resource_class}", fitting, _shortage(request, resource_class), resource_class)


def _silence(host: Host) -> str:
    return f"its cell {host.site.cell} is silent"


def _shortage(request: HostRequest, resource_class: str) -> Callable[[Host], str]:
    def detail(host: Host) -> str:
        amount = request.resources[resource_class]
        needs = f"needs {amount} {resource_class}"
        if held := reused(request, host.site.node_id).get(resource_class):
            needs += f", holds {held}"
        inventory = host.provider.inventories.get(resource_class)
        if inventory is None:
            return f"{needs}, has none"
        if amount > (free := host.provider.free(resource_class)) or in_units(inventory, amount):
            return f"{needs}, {max(free, 0)} free"
        most = f" to {inventory.max_unit}" if inventory.max_unit < LARGEST_AMOUNT else " or more"
        return f"{needs}, gives {inventory.min_unit}{most} in steps of {inventory.step_size}"

    return detail
