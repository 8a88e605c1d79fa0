"""Routes to fence a host. The API records the request, and knows nothing about the host's device."""

import sqlalchemy as sa

from wharfinger.api.call import Call
from wharfinger.api.errors import not_found
from wharfinger.api.routing import Document, Route
from wharfinger.api.server_changes import new_id
from wharfinger.api.validation import field_types
from wharfinger.api.validation.schema import Field, Object, Query
from wharfinger.api.views import to_second
from wharfinger.apidb.hosts import fences
from wharfinger.apidb.hosts.fences import HostFence
from wharfinger.apidb.hosts.services import load_services
from wharfinger.common.http.errors import HttpError


class NewFence(Object):
    host = Field(field_types.NAME, required=True)
    reason = Field(field_types.NAME)


class ListQuery(Query):
    host = Field(field_types.NAME)


def begin(call: Call, body: NewFence) -> Document:
    service = next(iter(call.read(load_services, [body.host])), None)
    if service is None:
        raise not_found("Compute host", body.host, 400)
    fence_id, request = new_id(), call.as_request()

    def work(connection: sa.Connection) -> HostFence:
        reason = body.reason or ""
        return fences.request_fence(connection, fence_id, service.id, request, automatic=False, reason=reason)

    try:
        return {"fence": _view(call.write(work), set())}
    except fences.FenceRefused as refusal:
        raise HttpError(409, str(refusal)) from None


def index(call: Call, query: ListQuery) -> Document:
    def load(connection: sa.Connection) -> list[Document]:
        in_force = _in_force(connection, call)
        return [
            _view(fence, in_force) for fence in fences.load_latest(connection, query.host, call.settings.page_limit)
        ]

    return {"fences": call.backend.database.snapshot(load)}


def show(call: Call) -> Document:
    def load(connection: sa.Connection) -> Document:
        if fence := fences.find_fence(connection, call.path["fence"]):
            return _view(fence, _in_force(connection, call))
        raise HttpError(404, f"No fence has the ID or the host {call.path['fence'][:255]}.")

    return {"fence": call.backend.database.snapshot(load)}


def _in_force(connection: sa.Connection, call: Call) -> set[str]:
    return {fence.id for fence in fences.load_in_force(connection, call.now, call.settings.service_down_time).values()}


def _view(fence: HostFence, in_force: set[str]) -> Document:
    return {
        "id": fence.id,
        "host": fence.host,
        "status": fence.status,
        "in_force": fence.id in in_force,
        "automatic": fence.automatic,
        "reason": fence.reason,
        "cause": fence.cause,
        "user_id": fence.request.user_id,
        "request_id": fence.request.id,
        "started_at": to_second(fence.request.now),
        "sent_at": fence.sent_at and to_second(fence.sent_at),
        "off_at": fence.off_at and to_second(fence.off_at),
        "finished_at": fence.finished_at and to_second(fence.finished_at),
    }


ROUTES = [
    Route("POST", "/fences", begin, rule="wharfinger:hosts:fence", body=NewFence),
    Route("GET", "/fences", index, rule="wharfinger:fences:list", query=ListQuery),
    Route("GET", "/fences/{fence}", show, rule="wharfinger:fences:show"),
]
