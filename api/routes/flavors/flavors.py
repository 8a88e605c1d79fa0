"""Flavors. A private one exists only for admins and the projects that were given access to it."""

import uuid
from collections.abc import Callable
from typing import Any

import msgspec
import sqlalchemy as sa

from wharfinger.api import field_types
from wharfinger.api.call import Call
from wharfinger.api.errors import not_found
from wharfinger.api.list_filters import PATTERN
from wharfinger.api.paging import SORT_DIR, Paging, sort_order
from wharfinger.api.routing import Document, Route
from wharfinger.api.validation import (
    Choice,
    Field,
    Integer,
    Invalid,
    Nullable,
    Parsed,
    Query,
    Text,
    WordOr,
    anything,
    boolean,
    wrapped,
)
from wharfinger.api.versions import since, until
from wharfinger.api.views import View, ViewField, always
from wharfinger.apidb.catalog import flavors as store
from wharfinger.apidb.catalog.flavors import FlavorRecord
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

_ID_TEXT = Text(1, 255, r"(?! |\.\.?$|detail$)[A-Za-z0-9. _-]+(?<! )", must="be letters, digits, inner spaces and ._-")


def flavor_id(value: Any, version: Version) -> str:
    return _ID_TEXT(str(value) if type(value) is int else value, version)


def _factor(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float | str) or not 0 < float(value) < 1e38:
        raise Invalid("must be a positive number")
    return float(value)


DESCRIPTION = field_types.description(65535)
CREATE = wrapped(
    "flavor",
    Field("name", field_types.NAME, required=True),
    Field("id", Nullable(flavor_id)),
    Field("vcpus", Integer(1), required=True),
    Field("ram", Integer(1), required=True),
    Field("disk", Integer(), required=True),
    Field("OS-FLV-EXT-DATA:ephemeral", Integer()),
    Field("swap", Integer()),
    Field("rxtx_factor", Parsed(anything, _factor, must="be a positive number"), until("2.101")),
    Field("os-flavor-access:is_public", boolean),
    Field("description", DESCRIPTION, since("2.55")),
)
UPDATE = wrapped("flavor", Field("description", DESCRIPTION, required=True))

SORT_KEYS: dict[str, Column | None] = {
    "flavorid": flavors.c.id,
    "id": flavors.c.number,
    "swap": flavors.c.swap_mb,
    **dict.fromkeys(["disabled", "vcpu_weight"]),
    **{name: flavors.c[name] for name in ("created_at", "description", "ephemeral_gb", "is_public", "memory_mb")},
    **{name: flavors.c[name] for name in ("name", "root_gb", "rxtx_factor", "updated_at", "vcpus")},
}
PUBLIC_AND_PRIVATE = ("None", "none")
PAGING = Paging()
LIST = Query(
    *PAGING.fields,
    SORT_DIR,
    Field("sort_key", Choice(SORT_KEYS), until("2.101"), many=True),
    Field("sort_key", Choice([key for key in SORT_KEYS if key != "rxtx_factor"]), since("2.102"), many=True),
    Field("is_public", WordOr(PUBLIC_AND_PRIVATE, boolean)),
    Field("minRam", Integer()),
    Field("minDisk", Integer()),
    Field("name", PATTERN, since("2.102")),
    strict=since("2.75"),
)


def visible_flavor(call: Call, flavor_id: str, status: int = 404) -> FlavorRecord:
    if flavor := call.read_shared(store.find_flavor, flavor_id, None if call.is_admin else call.project_id):
        return flavor
    raise not_found("Flavor", flavor_id, status)


def change_flavor(call: Call, change: Callable[[FlavorRecord], FlavorRecord]) -> FlavorRecord:
    flavor_id = visible_flavor(call, call.path["flavor_id"]).id
    if flavor := call.write(lambda connection: store.change_flavor(connection, flavor_id, call.now, change)):
        return flavor
    raise not_found("Flavor", flavor_id)


def _list(call: Call, view: View[FlavorRecord]) -> Document:
    visible = sa.true() if call.is_admin else store.usable_by(call.project_id)
    requested = call.query.get("is_public", True) if call.is_admin else True
    criteria: list[Criterion] = [
        flavors.c.memory_mb >= call.query.get("minRam", 0),
        flavors.c.root_gb >= call.query.get("minDisk", 0),
    ]
    if requested not in PUBLIC_AND_PRIVATE:
        criteria.append(store.usable_by(call.project_id) if requested else ~flavors.c.is_public)
    if pattern := call.query.get("name"):
        criteria += pattern.criteria(flavors.c.name)
    order = sort_order(call, SORT_KEYS, SortKey(flavors.c.id))
    page = PAGING.read(call, store.FLAVORS, criteria, order, lambda marker: equals(flavors.c.id, marker) & visible)
    return {"flavors": view.all(call, page), **PAGING.links(call, "flavors_links", page, lambda flavor: flavor.id)}


def show(call: Call) -> Document:
    return {"flavor": DETAIL.one(call, visible_flavor(call, call.path["flavor_id"]))}


def create(call: Call) -> Document:
    body = call.body["flavor"]
    flavor = FlavorRecord(
        id=body.get("id") or str(uuid.uuid4()),
        name=body["name"],
        vcpus=body["vcpus"],
        memory_mb=body["ram"],
        root_gb=body["disk"],
        ephemeral_gb=body.get("OS-FLV-EXT-DATA:ephemeral", 0),
        swap_mb=body.get("swap", 0),
        rxtx_factor=body.get("rxtx_factor", 1.0),
        is_public=body.get("os-flavor-access:is_public", True),
        description=body.get("description"),
        created_at=call.now,
    )
    try:
        call.write(lambda connection: store.add_flavor(connection, flavor))
    except store.FlavorExists as taken:
        raise HttpError(
            409, f"Flavor with {taken.attribute} {getattr(flavor, taken.attribute)} already exists."
        ) from None
    return {"flavor": DETAIL.one(call, flavor)}


def update(call: Call) -> Document:
    flavor = change_flavor(call, lambda flavor: msgspec.structs.replace(flavor, **call.body["flavor"]))
    return {"flavor": DETAIL.one(call, flavor)}


def delete(call: Call) -> None:
    flavor_id = visible_flavor(call, call.path["flavor_id"]).id
    if not call.write(lambda connection: store.delete_flavor(connection, flavor_id)):
        raise not_found("Flavor", flavor_id)


MANAGE = "os_compute_api:os-flavor-manage"
ROUTES = [
    Route("GET", "/flavors", lambda call: _list(call, SUMMARY), rule=None, query=LIST),
    Route("GET", "/flavors/detail", lambda call: _list(call, DETAIL), rule=None, query=LIST),
    Route("POST", "/flavors", create, rule=f"{MANAGE}:create", body=CREATE),
    Route("GET", "/flavors/{flavor_id}", show, rule=None),
    Route("PUT", "/flavors/{flavor_id}", update, since("2.55"), rule=f"{MANAGE}:update", body=UPDATE),
    Route("DELETE", "/flavors/{flavor_id}", delete, rule=f"{MANAGE}:delete", status=202),
]
