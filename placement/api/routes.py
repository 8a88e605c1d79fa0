"""Every route, with its policy rule, its microversions and the shapes of its body and query."""

from collections.abc import Callable
from typing import NamedTuple

from wharfinger.placement.api import (
    aggregates,
    allocations,
    candidates,
    inventories,
    providers,
    reshaper,
    resource_classes,
    shapes,
    traits,
    usages,
)
from wharfinger.placement.api.call import Call, Reply
from wharfinger.placement.api.validation import Shape
from wharfinger.placement.api.versions import LATEST, SERVED, Since


class Route(NamedTuple):
    method: str
    handler: Callable[..., Reply]
    # The policy rule, after "placement:". None needs no token.
    action: str | None
    since: int = Since.FIRST
    until: int = LATEST
    body: Shape | None = None
    query: Shape | None = None
    # The status at a microversion that lacks it.
    absent: int = 404


def versions(call: Call) -> Reply:
    served = {"id": f"v{SERVED.first}", "min_version": str(SERVED.first), "max_version": str(SERVED.last)}
    return Reply({"versions": [{**served, "status": "CURRENT", "links": [{"rel": "self", "href": ""}]}]})


RP = "resource_providers"

ROUTES: dict[str, list[Route]] = {
    "/": [Route("GET", versions, None)],
    "/resource_providers": [
        Route("GET", providers.search, f"{RP}:list", query=shapes.providers_query),
        Route("POST", providers.create, f"{RP}:create", body=shapes.new_provider),
    ],
    "/resource_providers/{uuid}": [
        Route("GET", providers.show, f"{RP}:show"),
        Route("PUT", providers.update, f"{RP}:update", body=shapes.provider),
        Route("DELETE", providers.delete, f"{RP}:delete"),
    ],
    "/resource_providers/{uuid}/inventories": [
        Route("GET", inventories.show_all, f"{RP}:inventories:list"),
        Route("POST", inventories.create, f"{RP}:inventories:create", body=shapes.new_inventory),
        Route("PUT", inventories.replace_all, f"{RP}:inventories:update", body=shapes.inventories),
        Route("DELETE", inventories.delete_all, f"{RP}:inventories:delete", Since.DELETE_INVENTORIES, absent=405),
    ],
    "/resource_providers/{uuid}/inventories/{name}": [
        Route("GET", inventories.show, f"{RP}:inventories:show"),
        Route("PUT", inventories.replace, f"{RP}:inventories:update", body=shapes.inventory),
        Route("DELETE", inventories.delete, f"{RP}:inventories:delete"),
    ],
    "/resource_providers/{uuid}/aggregates": [
        Route("GET", aggregates.show, f"{RP}:aggregates:list", Since.AGGREGATES),
        Route("PUT", aggregates.replace, f"{RP}:aggregates:update", Since.AGGREGATES, body=shapes.aggregates),
    ],
    "/resource_providers/{uuid}/traits": [
        Route("GET", traits.show_on_provider, f"{RP}:traits:list", Since.TRAITS),
        Route("PUT", traits.replace_on_provider, f"{RP}:traits:update", Since.TRAITS, body=shapes.traits),
        Route("DELETE", traits.delete_on_provider, f"{RP}:traits:delete", Since.TRAITS),
    ],
    "/resource_providers/{uuid}/usages": [Route("GET", usages.of_provider, f"{RP}:usages")],
    "/resource_providers/{uuid}/allocations": [Route("GET", allocations.on_provider, f"{RP}:allocations:list")],
    "/resource_classes": [
        Route("GET", resource_classes.search, "resource_classes:list", Since.RESOURCE_CLASSES),
        Route(
            "POST",
            resource_classes.create,
            "resource_classes:create",
            Since.RESOURCE_CLASSES,
            body=shapes.resource_class,
        ),
    ],
    "/resource_classes/{name}": [
        Route("GET", resource_classes.show, "resource_classes:show", Since.RESOURCE_CLASSES),
        Route(
            "PUT",
            resource_classes.rename,
            "resource_classes:update",
            Since.RESOURCE_CLASSES,
            until=Since.PUT_CREATES_CLASS - 1,
            body=shapes.resource_class,
        ),
        Route("PUT", resource_classes.ensure, "resource_classes:update", Since.PUT_CREATES_CLASS),
        Route("DELETE", resource_classes.delete, "resource_classes:delete", Since.RESOURCE_CLASSES),
    ],
    "/traits": [Route("GET", traits.search, "traits:list", Since.TRAITS, query=shapes.traits_query)],
    "/traits/{name}": [
        Route("GET", traits.show, "traits:show", Since.TRAITS),
        Route("PUT", traits.create, "traits:update", Since.TRAITS),
        Route("DELETE", traits.delete, "traits:delete", Since.TRAITS),
    ],
    "/allocations": [
        Route(
            "POST", allocations.replace_many, "allocations:manage", Since.POST_ALLOCATIONS, body=shapes.many_allocations
        ),
    ],
    "/allocations/{consumer}": [
        Route("GET", allocations.of_consumer, "allocations:list"),
        Route("PUT", allocations.replace, "allocations:update", body=shapes.allocations),
        Route("DELETE", allocations.delete, "allocations:delete"),
    ],
    "/allocation_candidates": [
        Route("GET", candidates.find, "allocation_candidates:list", Since.CANDIDATES, query=shapes.candidates_query),
    ],
    "/usages": [Route("GET", usages.of_project, "usages", Since.PROJECT_USAGES, query=shapes.usages_query)],
    "/reshaper": [Route("POST", reshaper.reshape, "reshaper:reshape", Since.RESHAPER, body=shapes.reshape)],
}
