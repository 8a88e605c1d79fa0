"""/images: Glance's images, and their properties as metadata."""

import contextlib
import itertools
import json
from collections.abc import Callable, Mapping
from typing import Any

from oslo_utils import strutils

from wharfinger.api import quotas
from wharfinger.api.call import Call
from wharfinger.api.errors import not_found
from wharfinger.api.routes.proxies.passing import PROXIES, page_size, refusals
from wharfinger.api.routing import Document, Route
from wharfinger.api.validation.checks import Integer, MapOf
from wharfinger.api.validation.field_types import KEY, METADATA, TEXT
from wharfinger.api.validation.schema import Field, Query, wrapped
from wharfinger.api.versions import until
from wharfinger.api.views import ABSENT, View, ViewField
from wharfinger.clients.image import MAPPING, is_property
from wharfinger.common.http.errors import HttpError

Image = Mapping[str, Any]

# Our status and progress, by Glance's status.
STATUSES = {
    "queued": ("SAVING", 25),
    "saving": ("SAVING", 50),
    "active": ("ACTIVE", 100),
    "killed": ("ERROR", 0),
    "deleted": ("DELETED", 0),
    "pending_delete": ("DELETED", 0),
}
UNKNOWN = ("UNKNOWN", 0)
JSON_PROPERTIES = (MAPPING, "mappings")
PROPERTY_FILTER = "property-"


class ImageQuery(Query):
    name = Field(TEXT)
    status = Field(TEXT)
    server = Field(TEXT)
    image_type = Field(TEXT, name="type")
    changes_since = Field(TEXT, name="changes-since")
    min_ram = Field(TEXT, name="minRam")
    min_disk = Field(TEXT, name="minDisk")
    marker = Field(TEXT)
    limit = Field(Integer(1))
    # Nova checks these two, and neither changes its answer.
    page_size = Field(Integer(1))
    offset = Field(Integer(1))

    def for_glance(self) -> dict[str, object]:
        filters = {
            "name": self.name,
            "status": self.status and self.status.lower(),
            # A server may be given by its URL.
            "instance_uuid": self.server and self.server.rpartition("/")[2],
            "image_type": self.image_type,
            "updated_at": self.changes_since and f"gte:{self.changes_since}",
            "min_ram": self.min_ram,
            "min_disk": self.min_disk,
            "marker": self.marker or None,
        }
        return {name: value for name, value in filters.items() if value is not None}


def _properties(image: Image) -> dict[str, str]:
    return {key: value for key, value in image.items() if is_property(key, value)}


def _metadata(image: Image) -> dict[str, object]:
    shown: dict[str, object] = dict(_properties(image))
    for key in shown.keys() & JSON_PROPERTIES:
        with contextlib.suppress(ValueError, RecursionError):
            shown[key] = json.loads(image[key])
    return shown


def _links(image: Image, call: Call) -> list[dict[str, str]]:
    href = f"{call.backend.proxied.images.service.url()}/images/{image['id']}"
    alternate = {"rel": "alternate", "type": "application/vnd.openstack.image", "href": href}
    return [*call.links("images", image["id"]), alternate]


def _server(image: Image, call: Call) -> object:
    server_id = image.get("instance_uuid")
    return ABSENT if server_id is None else {"id": server_id, "links": call.links("servers", server_id)}


def _disk_config(image: Image, call: Call) -> object:
    if "auto_disk_config" not in image:
        return ABSENT
    return "AUTO" if strutils.bool_from_string(image["auto_disk_config"]) else "MANUAL"


BRIEF = View[Image](
    ViewField("id", lambda image, _: image["id"]),
    ViewField("name", lambda image, _: image.get("name")),
    ViewField("links", _links),
)
DETAIL = View[Image](
    *BRIEF.rows,
    ViewField("status", lambda image, _: STATUSES.get(image["status"], UNKNOWN)[0]),
    ViewField("progress", lambda image, _: STATUSES.get(image["status"], UNKNOWN)[1]),
    ViewField("minRam", lambda image, _: image.get("min_ram", 0)),
    ViewField("minDisk", lambda image, _: image.get("min_disk", 0)),
    ViewField("created", lambda image, _: image.get("created_at")),
    ViewField("updated", lambda image, _: image.get("updated_at")),
    ViewField("metadata", lambda image, _: _metadata(image)),
    ViewField("server", _server),
    ViewField("OS-DCF:diskConfig", _disk_config),
    ViewField("OS-EXT-IMG-SIZE:size", lambda image, _: image.get("size", 0)),
)


def index(call: Call, query: ImageQuery) -> Document:
    return _list(call, query, BRIEF)


def detail(call: Call, query: ImageQuery) -> Document:
    return _list(call, query, DETAIL)


def _list(call: Call, query: ImageQuery, view: View[Image]) -> Document:
    size = page_size(call, query.limit)
    by_property = {
        name.removeprefix(PROPERTY_FILTER): call.request.get_param(name)
        for name in call.request.params
        if name.startswith(PROPERTY_FILTER)
    }
    found = call.backend.proxied.images.find(call.token, {**by_property, **query.for_glance(), "limit": size})
    images = list(itertools.islice(found, size))
    document: dict[str, object] = {"images": view.all(call, images)}
    if len(images) == size:
        document["images_links"] = [{"rel": "next", "href": call.next_page_url(images[-1]["id"])}]
    return document


def show(call: Call) -> Document:
    return {"image": DETAIL.one(call, _from_path(call))}


@refusals()
def delete(call: Call) -> None:
    call.backend.proxied.images.delete(call.token, call.path["image_id"])


def list_metadata(call: Call) -> Document:
    return {"metadata": _metadata(_from_path(call))}


def show_item(call: Call) -> Document:
    key, metadata = call.path["key"], _metadata(_from_path(call))
    if key not in metadata:
        raise not_found("Metadata item", key)
    return {"meta": {key: metadata[key]}}


def merge_metadata(call: Call, given: dict[str, str]) -> Document:
    return {"metadata": _metadata(_change(call, lambda old: old | given))}


def replace_metadata(call: Call, given: dict[str, str]) -> Document:
    return {"metadata": _metadata(_change(call, lambda old: given))}


def set_item(call: Call, given: dict[str, str]) -> Document:
    def revise(old: dict[str, str]) -> dict[str, str]:
        if call.path["key"] not in given:
            raise HttpError(400, "Request body and URI mismatch")
        return old | given

    _change(call, revise)
    return {"meta": given}


def delete_item(call: Call) -> None:
    def revise(old: dict[str, str]) -> dict[str, str]:
        if call.path["key"] not in old:
            raise not_found("Metadata item", call.path["key"])
        return {key: value for key, value in old.items() if key != call.path["key"]}

    _change(call, revise)


@refusals()
def _from_path(call: Call) -> Image:
    return call.backend.proxied.images.get(call.token, call.path["image_id"])


@refusals()
def _change(call: Call, revise: Callable[[dict[str, str]], dict[str, str]]) -> Image:
    """Send only the differences, so that requests for different keys do not undo each other."""
    image = _from_path(call)
    old = _properties(image)
    new = revise(old)
    # Glance would take such a key for its own field, and so rename the image or make it public.
    if reserved := sorted(key for key, value in new.items() if not is_property(key, value)):
        raise HttpError(400, f"The metadata key {reserved[0]} is the name of one of the image's own fields.")
    if new.keys() - old.keys():
        quotas.check_metadata(call.read(quotas.of_caller(call)), new)
    changes = [
        *({"op": "remove", "path": _pointer(key)} for key in old if key not in new),
        *({"op": "add", "path": _pointer(key), "value": new[key]} for key in new if new[key] != old.get(key)),
    ]
    return call.backend.proxied.images.patch(call.token, image["id"], changes)


def _pointer(key: str) -> str:
    return "/" + key.replace("~", "~0").replace("/", "~1")


PATH, WITH_METADATA = "/images/{image_id}", until("2.38")
ALL_ITEMS, ONE_ITEM = wrapped("metadata", METADATA), wrapped("meta", MapOf(KEY, TEXT, maximum=1, minimum=1))
# Nova has no policy rules for images.
ROUTES = [
    Route("GET", "/images", index, PROXIES, rule=None, query=ImageQuery),
    Route("GET", "/images/detail", detail, PROXIES, rule=None, query=ImageQuery),
    Route("GET", PATH, show, PROXIES, rule=None),
    Route("DELETE", PATH, delete, PROXIES, rule=None, status=204),
    Route("GET", PATH + "/metadata", list_metadata, WITH_METADATA, rule=None),
    Route("POST", PATH + "/metadata", merge_metadata, WITH_METADATA, rule=None, body=ALL_ITEMS),
    Route("PUT", PATH + "/metadata", replace_metadata, WITH_METADATA, rule=None, body=ALL_ITEMS),
    Route("GET", PATH + "/metadata/{key}", show_item, WITH_METADATA, rule=None),
    Route("PUT", PATH + "/metadata/{key}", set_item, WITH_METADATA, rule=None, body=ONE_ITEM),
    Route("DELETE", PATH + "/metadata/{key}", delete_item, WITH_METADATA, rule=None, status=204),
]
