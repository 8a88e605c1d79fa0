"""Flavors. A private one exists only for admins and the projects that were given access to it."""

import uuid
from collections.abc import Callable
from typing import Any

import msgspec
import sqlalchemy as sa

from wharfinger.api.call import Call
from wharfinger.api.errors import not_found
from wharfinger.api.list_filters import PATTERN
from wharfinger.api.paging import SORT_DIRECTION, Paged, sort_order
from wharfinger.api.routing import Document, Route
from wharfinger.api.server_inputs import visible_flavor
from wharfinger.api.validation import field_types
from wharfinger.api.validation.checks import Choice, Integer, Invalid, Nullable, Parsed, anything, boolean
from wharfinger.api.validation.schema import Field, Object, wrapped
from wharfinger.api.versions import since, until
from wharfinger.api.views import View, ViewField, always
from wharfinger.apidb.catalog import flavors as store
from wharfinger.apidb.catalog.flavors import FlavorRecord
from wharfinger.apidb.notifications import resources
from wharfinger.apidb.paging import Column, Criterion, SortKey, equals
from wharfinger.apidb.schema.catalog_tables import flavors
from wharfinger.common.http.errors import HttpError
from wharfinger.common.http.microversion import Version

SUMMARY = View[FlavorRecord](
    ViewField("id", lambda flavor, _: flavor.id),
    ViewField("name", lambda flavor, _: flavor.name),
    ViewField("description", lambda flavor, _: flavor.description, since("2.55")),
    ViewField("links", lambda flavor, call: call.links("flavors", flavor.id)),
)
DETAIL = View[FlavorRecord](
    *SUMMARY.rows,
    ViewField("vcpus", lambda flavor, _: flavor.vcpus),
    ViewField("ram", lambda flavor, _: flavor.memory_mb),
    ViewField("disk", lambda flavor, _: flavor.root_gb),
    ViewField("OS-FLV-EXT-DATA:ephemeral", lambda flavor, _: flavor.ephemeral_gb),
    ViewField("swap", lambda flavor, _: flavor.swap_mb or "", until("2.74")),
    ViewField("swap", lambda flavor, _: flavor.swap_mb, since("2.75")),
    ViewField("os-flavor-access:is_public", lambda flavor, _: flavor.is_public),
    ViewField("OS-FLV-DISABLED:disabled", always(False), until("2.101")),
    ViewField("rxtx_factor", lambda flavor, _: flavor.rxtx_factor, until("2.101")),
    ViewField(
        "extra_specs",
        lambda flavor, _: flavor.extra_specs,
        since("2.61"),
        rule="os_compute_api:os-flavor-extra-specs:index",
    ),
)


def _factor(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float | str) or not 0 < float(value) < 1e38:
        raise Invalid("must be a positive number")
    return float(value)


DESCRIPTION = field_types.description(65535)


class NewFlavor(Object):
    name = Field(field_types.NAME, required=True)
    id = Field(Nullable(field_types.flavor_id))
    vcpus = Field(Integer(1), required=True)
    ram = Field(Integer(1), required=True)
    disk = Field(Integer(), required=True)
    ephemeral = Field(Integer(), name="OS-FLV-EXT-DATA:ephemeral", default=0)
    swap = Field(Integer(), default=0)
    rxtx_factor = Field(Parsed(anything, _factor, must="be a positive number"), until("2.101"), default=1.0)
    is_public = Field(boolean, name="os-flavor-access:is_public", default=True)
    description = Field(DESCRIPTION, since("2.55"))


CREATE = wrapped("flavor", NewFlavor)
UPDATE = wrapped("flavor", wrapped("description", DESCRIPTION))

SORT_KEYS: dict[str, Column | None] = {
    "flavorid": flavors.c.id,
    "id": flavors.c.number,
    "swap": flavors.c.swap_mb,
    **dict.fromkeys(["disabled", "vcpu_weight"]),
    **{name: flavors.c[name] for name in ("created_at", "description", "ephemeral_gb", "is_public", "memory_mb")},
    **{name: flavors.c[name] for name in ("name", "root_gb", "rxtx_factor", "updated_at", "vcpus")},
}


def _visibility(value: Any, version: Version) -> bool | None:
    """None asks for both public and private flavors."""
    return None if value.lower() == "none" else boolean(value, version)


class ListQuery(Paged, strict=since("2.75")):
    sort_dir = Field(SORT_DIRECTION, many=True)
    sort_key = Field(Choice(SORT_KEYS), many=True).changed(
        "2.102", Choice([key for key in SORT_KEYS if key != "rxtx_factor"])
    )
    is_public = Field(_visibility, default=True)
    min_ram = Field(Integer(), name="minRam", default=0)
    min_disk = Field(Integer(), name="minDisk", default=0)
    name = Field(PATTERN, since("2.102"))


def change_flavor(call: Call, change: Callable[[FlavorRecord], FlavorRecord]) -> FlavorRecord:
    flavor_id = visible_flavor(call, call.path["flavor_id"]).id

    def work(connection: sa.Connection) -> FlavorRecord:
        if not (flavor := store.change_flavor(connection, flavor_id, call.now, change)):
            raise not_found("Flavor", flavor_id)
        resources.flavor(connection, call.notifier(connection), "update", flavor_id)
        return flavor

    return call.write(work)


def _list(call: Call, query: ListQuery, view: View[FlavorRecord]) -> Document:
    visible = sa.true() if call.is_admin else store.usable_by(call.project_id)
    requested = query.is_public if call.is_admin else True
    criteria: list[Criterion] = [flavors.c.memory_mb >= query.min_ram, flavors.c.root_gb >= query.min_disk]
    if requested is not None:
        criteria.append(store.usable_by(call.project_id) if requested else ~flavors.c.is_public)
    if query.name:
        criteria += query.name.criteria(flavors.c.name)
    # Flavors with the same sort key are in order of creation.
    last = SortKey(flavors.c.number if query.sort_key else flavors.c.id)
    order = sort_order(query.sort_key, query.sort_dir, SORT_KEYS, last)
    page = query.read_page(call, store.FLAVORS, criteria, order, lambda marker: equals(flavors.c.id, marker) & visible)
    return {"flavors": view.all(call, page), **query.links(call, "flavors_links", page, lambda flavor: flavor.id)}


def show(call: Call) -> Document:
    return {"flavor": DETAIL.one(call, visible_flavor(call, call.path["flavor_id"]))}


def create(call: Call, body: NewFlavor) -> Document:
    flavor = FlavorRecord(
        id=body.id or str(uuid.uuid4()),
        name=body.name,
        vcpus=body.vcpus,
        memory_mb=body.ram,
        root_gb=body.disk,
        ephemeral_gb=body.ephemeral,
        swap_mb=body.swap,
        rxtx_factor=body.rxtx_factor,
        is_public=body.is_public,
        description=body.description,
        created_at=call.now,
    )

    def add(connection: sa.Connection) -> None:
        store.add_flavor(connection, flavor)
        resources.flavor(connection, call.notifier(connection), "create", flavor.id)

    try:
        call.write(add)
    except store.FlavorExists as taken:
        raise HttpError(
            409, f"Flavor with {taken.attribute} {getattr(flavor, taken.attribute)} already exists."
        ) from None
    return {"flavor": DETAIL.one(call, flavor)}


def update(call: Call, description: str | None) -> Document:
    flavor = change_flavor(call, lambda flavor: msgspec.structs.replace(flavor, description=description))
    return {"flavor": DETAIL.one(call, flavor)}


def delete(call: Call) -> None:
    flavor_id = visible_flavor(call, call.path["flavor_id"]).id

    def work(connection: sa.Connection) -> None:
        resources.flavor(connection, call.notifier(connection), "delete", flavor_id)
        if not store.delete_flavor(connection, flavor_id):
            raise not_found("Flavor", flavor_id)

    call.write(work)


MANAGE = "os_compute_api:os-flavor-manage"
ROUTES = [
    Route("GET", "/flavors", lambda call, query: _list(call, query, SUMMARY), rule=None, query=ListQuery),
    Route("GET", "/flavors/detail", lambda call, query: _list(call, query, DETAIL), rule=None, query=ListQuery),
    Route("POST", "/flavors", create, rule=f"{MANAGE}:create", body=CREATE),
    Route("GET", "/flavors/{flavor_id}", show, rule=None),
    Route("PUT", "/flavors/{flavor_id}", update, since("2.55"), rule=f"{MANAGE}:update", body=UPDATE),
    Route("DELETE", "/flavors/{flavor_id}", delete, rule=f"{MANAGE}:delete", status=202),
]
