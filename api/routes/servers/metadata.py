"""A server's metadata. A guest reads changes from the metadata service; its config drive stays as it was made."""

from collections.abc import Callable

import sqlalchemy as sa

from wharfinger.api import quotas
from wharfinger.api.call import Call
from wharfinger.api.errors import not_found
from wharfinger.api.routing import Document, Route
from wharfinger.api.server_changes import edit
from wharfinger.api.validation import field_types
from wharfinger.api.validation.checks import MapOf, Parsed
from wharfinger.api.validation.schema import wrapped
from wharfinger.apidb.records.server import Server
from wharfinger.common.http.errors import HttpError

RULE = "os_compute_api:server-metadata"
PATH = "/servers/{server_id}/metadata"

ALL = wrapped("metadata", field_types.SERVER_METADATA)
ONE = wrapped(
    "meta", Parsed(MapOf(field_types.KEY, field_types.TEXT, maximum=1, minimum=1), field_types.check_availability)
)

Metadata = dict[str, str]


def index(call: Call) -> Document:
    return {"metadata": call.server.metadata}


def add(call: Call, items: Metadata) -> Document:
    return {"metadata": _change(call, lambda old: old | items)}


def replace(call: Call, items: Metadata) -> Document:
    return {"metadata": _change(call, lambda old: items)}


def show(call: Call) -> Document:
    key = _existing_key(call, call.server.metadata)
    return {"meta": {key: call.server.metadata[key]}}


def put(call: Call, items: Metadata) -> Document:
    if call.path["key"] not in items:
        raise HttpError(400, "Request body and URI mismatch")
    _change(call, lambda old: old | items)
    return {"meta": items}


def delete(call: Call) -> None:
    def without(old: Metadata) -> Metadata:
        gone = _existing_key(call, old)
        return {key: value for key, value in old.items() if key != gone}

    _change(call, without, may_add=False)


def _existing_key(call: Call, metadata: Metadata) -> str:
    if call.path["key"] not in metadata:
        raise not_found("Metadata item", call.path["key"])
    return call.path["key"]


def _change(call: Call, revise: Callable[[Metadata], Metadata], *, may_add: bool = True) -> Metadata:
    quota = quotas.of_owner(call) if may_add else None

    def work(server: Server, connection: sa.Connection) -> None:
        new = revise(server.metadata)
        # A project that is over a lowered quota can still remove items.
        if quota and new.keys() - server.metadata.keys():
            if len(new) > field_types.METADATA.maximum:
                raise HttpError(400, f"A server can have at most {field_types.METADATA.maximum} metadata items.")
            quotas.check_metadata(quota(connection), new)
        server.metadata = new

    return edit(call, work).metadata


ROUTES = [
    Route("GET", PATH, index, rule=f"{RULE}:index"),
    Route("POST", PATH, add, rule=f"{RULE}:create", body=ALL),
    Route("PUT", PATH, replace, rule=f"{RULE}:update_all", body=ALL),
    Route("GET", PATH + "/{key}", show, rule=f"{RULE}:show"),
    Route("PUT", PATH + "/{key}", put, rule=f"{RULE}:update", body=ONE),
    Route("DELETE", PATH + "/{key}", delete, rule=f"{RULE}:delete", status=204),
]
