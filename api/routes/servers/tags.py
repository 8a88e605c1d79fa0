"""A server's tags. As in Nova, a lock does not guard them."""

import urllib.parse

import sqlalchemy as sa

from wharfinger.api.call import Call
from wharfinger.api.errors import not_found
from wharfinger.api.routing import Document, Route
from wharfinger.api.server_changes import edit
from wharfinger.api.validation import field_types
from wharfinger.api.validation.checks import Invalid
from wharfinger.api.validation.schema import wrapped
from wharfinger.api.versions import since
from wharfinger.apidb.records.server import Server
from wharfinger.common.http.errors import HttpError

RULE = "os_compute_api:os-server-tags"
PATH = "/servers/{server_id}/tags"


def index(call: Call) -> Document:
    return {"tags": call.server.tags}


def replace(call: Call, tags: list[str]) -> Document:
    return {"tags": _set(call, tuple(dict.fromkeys(tags)))}


def clear(call: Call) -> None:
    _set(call, ())


def show(call: Call) -> None:
    _existing_tag(call, call.server)


def add(call: Call) -> None:
    try:
        tag = field_types.TAG(call.path["tag"], call.version)
    except Invalid as invalid:
        raise HttpError(400, f"Invalid tag: it {invalid.problem}.") from None

    def work(server: Server, connection: sa.Connection) -> None:
        call.status = 204 if tag in server.tags else 201
        server.tags = tuple(dict.fromkeys((*server.tags, tag)))
        if len(server.tags) > field_types.TAGS.maximum:
            raise HttpError(400, f"A server can have at most {field_types.TAGS.maximum} tags.")

    edit(call, work)
    if call.status == 201:
        call.response.location = call.url(f"servers/{call.server.id}/tags/{urllib.parse.quote(tag, safe='')}")


def delete(call: Call) -> None:
    def work(server: Server, connection: sa.Connection) -> None:
        gone = _existing_tag(call, server)
        server.tags = tuple(tag for tag in server.tags if tag != gone)

    edit(call, work)


def _existing_tag(call: Call, server: Server) -> str:
    if call.path["tag"] not in server.tags:
        raise not_found("Tag", call.path["tag"])
    return call.path["tag"]


def _set(call: Call, tags: tuple[str, ...]) -> tuple[str, ...]:
    return edit(call, lambda server, _: setattr(server, "tags", tags)).tags


ONE, VERSIONS = PATH + "/{tag}", since("2.26")
TAGS = wrapped("tags", field_types.TAGS)
ROUTES = [
    Route("GET", PATH, index, VERSIONS, rule=f"{RULE}:index"),
    Route("PUT", PATH, replace, VERSIONS, rule=f"{RULE}:update_all", body=TAGS, lockable=False),
    Route("DELETE", PATH, clear, VERSIONS, rule=f"{RULE}:delete_all", status=204, lockable=False),
    Route("GET", ONE, show, VERSIONS, rule=f"{RULE}:show", status=204),
    Route("PUT", ONE, add, VERSIONS, rule=f"{RULE}:update", status=201, lockable=False),
    Route("DELETE", ONE, delete, VERSIONS, rule=f"{RULE}:delete", status=204, lockable=False),
]
