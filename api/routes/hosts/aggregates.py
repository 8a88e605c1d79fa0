"""Host aggregates, which also define the availability zones."""

import uuid
from collections.abc import Callable, Collection, Sequence
from typing import Any

import sqlalchemy as sa
from msgspec import UNSET

from wharfinger.api.call import Call
from wharfinger.api.errors import not_found
from wharfinger.api.routing import Document, Route
from wharfinger.api.validation import field_types
from wharfinger.api.validation.checks import Integer, Invalid, ListOf, MapOf, Nullable, Parsed, anything
from wharfinger.api.validation.schema import Field, Object, given_or, wrapped
from wharfinger.api.versions import since
from wharfinger.api.views import Batch, View, ViewField, always, to_microsecond
from wharfinger.apidb.hosts import aggregate_changes
from wharfinger.apidb.hosts.aggregates import AGGREGATES, ZONE_KEY, Aggregate, load_aggregates, load_host_names
from wharfinger.apidb.notifications import resources
from wharfinger.common.availability import Holder
from wharfinger.common.bus import interface
from wharfinger.common.errors import Unreachable
from wharfinger.common.http.errors import HttpError
from wharfinger.common.http.microversion import Version
from wharfinger.common.protocol.host_calls import CacheStatus, Precache

MAX_CACHED_IMAGES = 100
CACHE_TIMEOUT_SECONDS = 10
# For each change: the words for it in an error message, and the status of a refusal.
REFUSALS = {
    "update_prop": ("update", 400),
    "update_metadata": ("update metadata of", 400),
    "add_host": ("add host to", 409),
    "remove_host": ("remove host from", 409),
    "delete": ("delete", 400),
}


def _hosts(aggregates: Sequence[Aggregate], call: Call) -> Collection[list[str]]:
    return call.read(load_host_names, [aggregate.uuid for aggregate in aggregates]).values()


CREATED = View[Aggregate](
    ViewField("id", lambda aggregate, _: aggregate.id),
    ViewField("uuid", lambda aggregate, _: aggregate.uuid, since("2.41")),
    ViewField("name", lambda aggregate, _: aggregate.name),
    ViewField("availability_zone", lambda aggregate, _: aggregate.zone),
    ViewField("created_at", lambda aggregate, _: to_microsecond(aggregate.created_at)),
    ViewField("updated_at", lambda aggregate, _: to_microsecond(aggregate.updated_at)),
    ViewField("deleted_at", always(None)),
    ViewField("deleted", always(False)),
)
DETAIL = View[Aggregate](
    *CREATED.rows, ViewField("hosts", Batch(_hosts)), ViewField("metadata", lambda aggregate, _: aggregate.metadata)
)


def _without_colon(name: str) -> str:
    if ":" in name:
        raise Invalid("must have no colon, which separates a zone from a host")
    return name


ZONE = Nullable(Parsed(field_types.NAME, _without_colon))


class NewAggregate(Object):
    name = Field(field_types.NAME, required=True)
    zone = Field(ZONE, name=ZONE_KEY)


class Update(Object):
    name = Field(field_types.trimmed_name)
    zone = Field(ZONE, name=ZONE_KEY, default=UNSET)


def _not_empty(update: Update) -> Update:
    if not update.as_dict():
        raise Invalid("must have a name or an availability_zone")
    return update


class _ZoneItem(Object, others=anything):
    zone = Field(ZONE, name=ZONE_KEY)


def _metadata(value: Any, version: Version) -> dict[str, str | None]:
    items = MapOf(field_types.KEY, Nullable(field_types.TEXT), aggregate_changes.MAX_METADATA_ITEMS)(value, version)
    _ZoneItem(items, version)
    field_types.check_availability({key: text for key, text in items.items() if text is not None}, Holder.AGGREGATE)
    return items


def _distinct(image_ids: list[str]) -> list[str]:
    if not image_ids or len(set(image_ids)) < len(image_ids):
        raise Invalid("must name at least one image, and none twice")
    return image_ids


CREATE, UPDATE = wrapped("aggregate", NewAggregate), wrapped("aggregate", Parsed(Update, _not_empty))
HOST = wrapped("host", field_types.NAME)
METADATA = wrapped("metadata", _metadata)
IMAGES = wrapped("cache", Parsed(ListOf(wrapped("id", field_types.UUID), MAX_CACHED_IMAGES), _distinct))


def _id(call: Call) -> int:
    try:
        return Integer(1 - 2**63, 2**63 - 1)(call.path["aggregate_id"], call.version)
    except Invalid:
        raise HttpError(400, "id must be an integer") from None


def _name_taken(name: object) -> HttpError:
    return HttpError(409, f"Aggregate {name} already exists.")


def _edit(
    call: Call, change: Callable[[aggregate_changes.AggregateEditor], None], event: str, **given: object
) -> Document:
    """`event` names the notifications, and `given` is what the unversioned ones repeat of the request."""
    aggregate_id, (verb, refused) = _id(call), REFUSALS[event]

    def work(connection: sa.Connection) -> Aggregate:
        editor = aggregate_changes.AggregateEditor(connection, aggregate_id, call.settings.default_zone, call.now)
        notifier = call.notifier(connection)
        resources.aggregate(connection, notifier, f"{event}.start", editor.aggregate, **given)
        change(editor)
        resources.aggregate(connection, notifier, f"{event}.end", editor.aggregate, **given)
        return editor.aggregate

    try:
        return {"aggregate": DETAIL.one(call, call.write(work))}
    except aggregate_changes.NoSuchAggregate:
        raise not_found("Aggregate", str(aggregate_id)) from None
    except aggregate_changes.NoSuchHost as host:
        raise HttpError(404, f"Cannot {verb} aggregate {aggregate_id}: host {host} could not be found.") from None
    except aggregate_changes.NameTaken as name:
        raise _name_taken(name) from None
    except aggregate_changes.Refused as reason:
        raise HttpError(refused, f"Cannot {verb} aggregate {aggregate_id}. Reason: {reason}.") from None


def index(call: Call) -> Document:
    return {"aggregates": DETAIL.all(call, call.read(load_aggregates))}


def _from_path(call: Call) -> Aggregate:
    if found := call.read(AGGREGATES.having, "id", [_id(call)]):
        return found[0]
    raise not_found("Aggregate", call.path["aggregate_id"])


def show(call: Call) -> Document:
    return {"aggregate": DETAIL.one(call, _from_path(call))}


def create(call: Call, body: NewAggregate) -> Document:
    metadata = {ZONE_KEY: body.zone} if body.zone else {}
    new = Aggregate(uuid=str(uuid.uuid4()), name=body.name, metadata=metadata, created_at=call.now)

    def add(connection: sa.Connection) -> Aggregate:
        added, notifier = aggregate_changes.add_aggregate(connection, new), call.notifier(connection)
        for event, aggregate in (("create.start", new), ("create.end", added)):
            resources.aggregate(connection, notifier, event, aggregate, name=new.name, meta_data=metadata)
        return added

    try:
        return {"aggregate": CREATED.one(call, call.write(add))}
    except aggregate_changes.NameTaken as name:
        raise _name_taken(name) from None


def update(call: Call, body: Update) -> Document:
    def change(editor: aggregate_changes.AggregateEditor) -> None:
        editor.rename(body.name or editor.aggregate.name)
        editor.change_metadata({ZONE_KEY: given_or(body.zone, editor.aggregate.zone)})

    return _edit(call, change, "update_prop")


def set_metadata(call: Call, metadata: dict[str, str | None]) -> Document:
    return _edit(call, lambda editor: editor.change_metadata(metadata), "update_metadata", meta_data=metadata)


def add_host(call: Call, host: str) -> Document:
    return _edit(call, lambda editor: editor.add_host(host), "add_host", host_name=host)


def remove_host(call: Call, host: str) -> Document:
    return _edit(call, lambda editor: editor.remove_host(host), "remove_host", host_name=host)


def delete(call: Call) -> None:
    _edit(call, aggregate_changes.AggregateEditor.delete, "delete")


def cache_images(call: Call, image_ids: list[str]) -> None:
    aggregate = _from_path(call)
    images = tuple(call.backend.images.get(call.token, image_id) for image_id in image_ids)
    request = Precache(aggregate.uuid, images, call.as_request().id)
    reply = call.backend.bus.call(interface.CONDUCTOR, request, CACHE_TIMEOUT_SECONDS)
    if not isinstance(reply, CacheStatus):
        raise Unreachable(f"The conductor did not accept the request to cache the images: {reply}")


ALL, ONE = "/os-aggregates", "/os-aggregates/{aggregate_id}"
RULE = "os_compute_api:os-aggregates"
ROUTES = [
    Route("GET", ALL, index, rule=f"{RULE}:index"),
    Route("POST", ALL, create, rule=f"{RULE}:create", body=CREATE),
    Route("GET", ONE, show, rule=f"{RULE}:show"),
    Route("PUT", ONE, update, rule=f"{RULE}:update", body=UPDATE),
    Route("DELETE", ONE, delete, rule=f"{RULE}:delete"),
    Route("POST", f"{ONE}/action", add_host, rule=f"{RULE}:add_host", action="add_host", body=HOST),
    Route("POST", f"{ONE}/action", remove_host, rule=f"{RULE}:remove_host", action="remove_host", body=HOST),
    Route("POST", f"{ONE}/action", set_metadata, rule=f"{RULE}:set_metadata", action="set_metadata", body=METADATA),
    Route(
        "POST", f"{ONE}/images", cache_images, since("2.81"), rule="compute:aggregates:images", body=IMAGES, status=202
    ),
]
