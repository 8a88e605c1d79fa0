"""The steps that every request takes: microversion, validation, policy, lock, rate limit, handler."""

import contextlib
import re
import urllib.parse
from collections.abc import Iterator, Sequence
from typing import Any

import falcon

from wharfinger.api import project_limits, quotas
from wharfinger.api.backend import Backend
from wharfinger.api.call import Call
from wharfinger.api.refusals import http_error
from wharfinger.api.routing import Route
from wharfinger.api.validation.checks import Check, Invalid, Nullable
from wharfinger.api.validation.schema import Query
from wharfinger.api.versions import LEGACY
from wharfinger.apidb.servers.refusals import Refusal
from wharfinger.clients.neighbour import Refused
from wharfinger.common import request_ids
from wharfinger.common.concurrency.fair_pool import Busy
from wharfinger.common.http.app import global_request_id, read_json, write_json
from wharfinger.common.http.errors import HttpError

LARGE_BODY_BYTES = 8 * 1024
# Maps the status of another service's refusal to ours. Cinder's 413 means over quota.
NEIGHBOUR_STATUSES = {401: 401, 403: 403, 409: 409, 413: 403}


class Endpoint:
    """The Falcon resource of one path."""

    def __init__(self, backend: Backend, routes: Sequence[Route]) -> None:
        self._backend = backend
        self._routes = routes

    def respond(self, request: falcon.Request, response: falcon.Response, **path: str) -> None:
        with request_ids.serving(global_request_id(request)):
            self._respond(Call(self._backend, request, response, path))

    on_get = on_post = on_put = on_delete = on_patch = on_head = on_options = respond

    def _respond(self, call: Call) -> None:
        request = call.request
        _check_url(request)
        _check_project(call)
        with _large_request_slot(call, _has_large_body(request)):
            route, inputs = self._read(call)
        call.target = route.target(call, *inputs)
        if route.rule:
            call.authorize(route.rule)
        call.action = route.action or ""
        if route.lockable and route.method != "GET" and "server_id" in call.path:
            call.lockable = True
            call.check_lock(call.server)
        call.status = route.status
        with _rate_limited(call, route), _large_request_slot(call, route.is_paged):
            _handle(call, route, inputs)

    def _read(self, call: Call) -> tuple[Route, list[object]]:
        """The route, and what its handler gets after the call."""
        route, body = self._choose(call)
        # As in Nova, a change that has no parameters of its own ignores any, at every microversion.
        parameters = call.request.params if route.method == "GET" or route.query is not Query else {}
        query = _validate(route.query, parameters, call, "query")
        inputs = [_validate(route.body, body, call, route.action or "body")] if route.body else []
        return route, inputs if route.query is Query else [*inputs, query]

    def _choose(self, call: Call) -> tuple[Route, Any]:
        method = call.request.method
        current = [route for route in self._routes if route.versions.covers(call.version)]
        routes = [route for route in current if route.method == method]
        if not routes:
            if not current or any(route.method == method for route in self._routes):
                raise HttpError(404, f"This route does not exist at microversion {call.version}.")
            raise falcon.HTTPMethodNotAllowed(sorted({route.method for route in current}))
        if routes[0].action is None:
            is_left_out = isinstance(routes[0].body, Nullable) and not _has_body(call.request)
            return routes[0], _read_body(call) if routes[0].body and not is_left_out else None
        body = _read_body(call)
        if not (isinstance(body, dict) and len(body) == 1):
            raise HttpError(400, "Malformed request body: it must be an object whose only key is the action.")
        ((action, details),) = body.items()
        for route in routes:
            if route.action == action:
                return route, details
        if any(route.action == action for route in self._routes):
            raise HttpError(404, f"The action {action} does not exist at microversion {call.version}.")
        served = ", ".join(sorted(route.action for route in routes if route.action and route.is_served))
        raise HttpError(400, f"There is no such action: {action[:64]}. This cloud supports {served}.")


def _handle(call: Call, route: Route, inputs: Sequence[object]) -> None:
    try:
        document = route.handler(call, *inputs)
    except Refusal as refusal:
        raise http_error(refusal, call.path.get("server_id", ""), call.action) from None
    except Refused as refusal:
        # A 404 becomes 400, because the missing resource was named in the request body.
        raise HttpError(NEIGHBOUR_STATUSES.get(refusal.status, 400), refusal.message) from refusal
    call.response.status = call.status
    if document is not None:
        write_json(call.response, document)


def _has_body(request: falcon.Request) -> bool:
    return "HTTP_TRANSFER_ENCODING" in request.env or bool(request.content_length)


def _has_large_body(request: falcon.Request) -> bool:
    return "HTTP_TRANSFER_ENCODING" in request.env or (request.content_length or 0) > LARGE_BODY_BYTES


def _large_request_slot(call: Call, is_large: bool) -> contextlib.AbstractContextManager[None]:
    large = call.backend.fairness.large
    return large.holding(call.project_id, project_limits.WAIT_SECONDS) if is_large else contextlib.nullcontext()


@contextlib.contextmanager
def _rate_limited(call: Call, route: Route) -> Iterator[None]:
    """Apply the rate limit. Admins and services are exempt: they act for all projects, not only for their own."""
    rate, base_limit = call.backend.fairness.rate, call.settings.change_limit
    if (
        route.method == "GET"
        or not (route.rate_limited and base_limit)
        or call.is_admin
        or "service" in call.caller.roles
    ):
        yield
        return
    rate.take(call.project_id, call.now, base_limit, lambda: quotas.instance_limit(call))
    try:
        yield
    except (HttpError, Busy):
        # Refund the change, unless the request was already stored when another service refused it.
        if not call.has_written:
            rate.add(call.project_id, -1)
        raise


def _check_url(request: falcon.Request) -> None:
    """Falcon would replace bytes that are not UTF-8, and the server leaves %2F as it is. Either would alter a name."""
    try:
        request.env["PATH_INFO"].encode("latin-1").decode()
        urllib.parse.unquote_to_bytes(request.query_string.encode("latin-1")).decode()
    except UnicodeError:
        raise HttpError(400, "The URL is not UTF-8.") from None
    if "%2f" in request.env.get("REQUEST_URI", "").partition("?")[0].lower():
        raise HttpError(404, "The resource could not be found: no name in a path can have a slash.")


def _check_project(call: Call) -> None:
    """Old catalogs put the project's ID in the URL."""
    named = call.path.get("project_id", call.project_id)
    if named != call.project_id:
        if not re.fullmatch(r"[0-9a-f-]+", named):
            raise falcon.HTTPNotFound
        raise HttpError(400, "Malformed request URL: the project ID in it is not that of the token.")


def _read_body(call: Call) -> Any:
    media_type = (call.request.content_type or "").partition(";")[0].strip().lower()
    if media_type not in ("", "text/plain", "application/json", "application/vnd.openstack.compute+json"):
        raise HttpError(415, "Unsupported Content-Type: it must be application/json.")
    return read_json(call.request, call.settings.body_limit)


def _validate(check: Check[object], value: Any, call: Call, place: str) -> object:
    try:
        return check(value, LEGACY if call.is_legacy else call.version)
    except Invalid as invalid:
        if place == "query":
            subject = f"query parameter {invalid.path[0]}"
        else:
            subject = f"field/attribute {'.'.join(invalid.path) or place}"
        raise HttpError(400, f"Invalid input for {subject}: it {invalid.problem}.") from None
