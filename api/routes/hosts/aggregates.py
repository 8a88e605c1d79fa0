"""Host aggregates, which also define the availability zones."""

import uuid
from collections.abc import Callable, Collection, Sequence

import sqlalchemy as sa

from wharfinger.api import field_types
from wharfinger.api.call import Call
from wharfinger.api.errors import not_found
from wharfinger.api.routing import Document, Route
from wharfinger.api.validation import Field, Integer, Invalid, MapOf, Nullable, Object, Parsed, wrapped
from wharfinger.api.versions import since
from wharfinger.api.views import Batch, View, ViewField, always, to_microsecond
from wharfinger.apidb.hosts import aggregate_changes
from wharfinger.apidb.hosts.aggregates import AGGREGATES, ZONE_KEY, Aggregate, load_aggregates, load_host_names
from wharfinger.common.http.errors import HttpError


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
CREATE = wrapped("aggregate", Field("name", field_types.NAME, required=True), Field(ZONE_KEY, ZONE))
UPDATE = wrapped("aggregate", Field("name", field_types.NAME), Field(ZONE_KEY, ZONE))
HOST = Object(Field("host", field_types.NAME, required=True))
_ITEMS = MapOf(field_types.KEY, Nullable(field_types.TEXT), aggregate_changes.MAX_METADATA_ITEMS)
_ZONE_ITEM = Object(Field(ZONE_KEY, ZONE), others=Nullable(field_types.TEXT))
METADATA = Object(Field("metadata", lambda value, version: _ZONE_ITEM(_ITEMS(value, version), version), required=True))


def _id(call: Call) -> int:
    try:
        return Integer(1 - 2**63, 2**63 - 1)(call.path["aggregate_id"], call.version)
    except Invalid:
        raise HttpError(400, "id must be an integer") from None


def _name_taken(name: object) -> HttpError:
    return HttpError(409, f"Aggregate {name} already exists.")


def _edit(call: Call, change: Callable[[aggregate_changes.AggregateEditor], None], verb: str, refused: int) -> Document:
    aggregate_id = _id(call)

    def work(connection: sa.Connection) -> Aggregate:
        editor = aggregate_changes.AggregateEditor(connection, aggregate_id, call.settings.default_zone, call.now)
        change(editor)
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


def from_path(call: Call) -> Aggregate:
    if found := call.read(AGGREGATES.having, "id", [_id(call)]):
        return found[0]
    raise not_found("Aggregate", call.path["aggregate_id"])


def show(call: Call) -> Document:
    return {"aggregate": DETAIL.one(call, from_path(call))}


def create(call: Call) -> Document:
    body = call.body["aggregate"]
    metadata = {ZONE_KEY: body[ZONE_KEY]} if body.get(ZONE_KEY) else {}
    new = Aggregate(uuid=str(uuid.uuid4()), name=body["name"], metadata=metadata, created_at=call.now)
    try:
        return {
            "aggregate": CREATED.one(
                call, call.write(lambda connection: aggregate_changes.add_aggregate(connection, new))
            )
        }
    except aggregate_changes.NameTaken as name:
        raise _name_taken(name) from None


def update(call: Call) -> Document:
    body = call.body["aggregate"]
    if not body:
        raise HttpError(400, "Invalid input for field/attribute aggregate: it needs name or availability_zone.")

    def change(editor: aggregate_changes.AggregateEditor) -> None:
        editor.rename(body.get("name", editor.aggregate.name))
        editor.change_metadata({ZONE_KEY: body.get(ZONE_KEY, editor.aggregate.zone)})

    return _edit(call, change, "update", 400)


def set_metadata(call: Call) -> Document:
    return _edit(call, lambda editor: editor.change_metadata(call.body["metadata"]), "update metadata of", 400)


def add_host(call: Call) -> Document:
    return _edit(call, lambda editor: editor.add_host(call.body["host"]), "add host to", 409)


def remove_host(call: Call) -> Document:
    return _edit(call, lambda editor: editor.remove_host(call.body["host"]), "remove host from", 409)


def delete(call: Call) -> None:
    _edit(call, aggregate_changes.AggregateEditor.delete, "delete", 400)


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
]
