"""Routes as table rows, and the steps that every request takes: microversion, validation, policy, lock, handler."""

import contextlib
import re
import urllib.parse
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import falcon

from wharfinger.api import fairness, quotas
from wharfinger.api.call import Backend, Call
from wharfinger.api.errors import not_found
from wharfinger.api.validation import Check, Invalid, Query
from wharfinger.api.versions import SERVED
from wharfinger.apidb.servers.devices import TooManyDevices
from wharfinger.clients.neighbour import Refused
from wharfinger.common.concurrency.fair_pool import Busy
from wharfinger.common.http.app import read_json, write_json
from wharfinger.common.http.errors import HttpError
from wharfinger.common.http.microversion import ALWAYS, Span

Document = Mapping[str, Any]
Target = Mapping[str, str]

NO_QUERY = Query()
LARGE_BODY_BYTES = 8 * 1024
# Maps the status of another service's refusal to ours. Cinder's 413 means over quota.
NEIGHBOUR_STATUSES = {401: 401, 403: 403, 409: 409, 413: 403}


def default_target(call: Call) -> Target:
    """The policy target: the server in the path, which must not be deleted, or else the caller's own project."""
    if "server_id" not in call.path:
        return {"project_id": call.project_id, "user_id": call.caller.user_id}
    target = server_even_if_deleted(call)
    if call.server.deleted_at is not None:
        raise not_found("Instance", call.server.id)
    return target


def server_even_if_deleted(call: Call) -> Target:
    server = call.load_server()
    return {"project_id": server.project_id, "user_id": server.user_id}


def path_uuid(call: Call, name: str) -> str:
    try:
        return str(uuid.UUID(call.path[name]))
    except ValueError:
        raise HttpError(400, f"Invalid uuid {call.path[name][:255]}") from None


@dataclass(frozen=True)
class Route:
    """A route whose status or handler changed has a row for each span of microversions."""

    method: str
    path: str
    handler: Callable[[Call], Document | None]
    versions: Span = ALWAYS
    _: KW_ONLY
    # The policy rule. None allows any valid token.
    rule: str | None
    # What the policy's rules are checked against.
    target: Callable[[Call], Target] = default_target
    # The body's only key, on a path that serves several actions. `body` then checks what is under it.
    action: str | None = None
    body: Check | None = None
    query: Query = NO_QUERY
    status: int = 200
    # False lets a request that is not a GET through to a locked server.
    lockable: bool = True
    # False exempts a request that is not a GET from the project's rate limit on changes.
    rate_limited: bool = True

    @property
    def is_paged(self) -> bool:
        return "limit" in self.query.fields_at(SERVED.last)

    @property
    def is_served(self) -> bool:
        return self.status < 400


def server_action(
    name: str,
    handler: Callable[[Call], Document | None],
    rule: str,
    body: Check | None = None,
    *,
    status: int = 202,
    lockable: bool = True,
    rate_limited: bool = True,
) -> Route:
    path = "/servers/{server_id}/action"
    return Route(
        "POST",
        path,
        handler,
        action=name,
        rule=rule,
        body=body,
        status=status,
        lockable=lockable,
        rate_limited=rate_limited,
    )


class Endpoint:
    """The Falcon resource of one path."""

    def __init__(self, backend: Backend, routes: Sequence[Route]) -> None:
        self._backend = backend
        self._routes = routes

    def respond(self, request: falcon.Request, response: falcon.Response, **path: str) -> None:
        call = Call(self._backend, request, response, path)
        _check_url(request)
        _check_project(call)
        with _large_request_slot(call, _has_large_body(request)):
            route = self._read(call)
        call.target = route.target(call)
        if route.rule:
            call.authorize(route.rule)
        call.action = route.action or ""
        if route.lockable and route.method != "GET" and "server_id" in path:
            call.lockable = True
            call.check_lock(call.server)
        call.status = route.status
        with _rate_limited(call, route), _large_request_slot(call, route.is_paged):
            _handle(call, route)

    on_get = on_post = on_put = on_delete = on_patch = on_head = on_options = respond

    def _read(self, call: Call) -> Route:
        route, body = self._choose(call)
        call.query = _validate(route.query, call.request.params, call, "query")
        if route.body:
            call.body = _validate(route.body, body, call, route.action or "body")
        return route

    def _choose(self, call: Call) -> tuple[Route, Any]:
        method = call.request.method
        current = [route for route in self._routes if route.versions.covers(call.version)]
        routes = [route for route in current if route.method == method]
        if not routes:
            if not current or any(route.method == method for route in self._routes):
                raise HttpError(404, f"This route does not exist at microversion {call.version}.")
            raise falcon.HTTPMethodNotAllowed(sorted({route.method for route in current}))
        if routes[0].action is None:
            return routes[0], _read_body(call) if routes[0].body else None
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


def _handle(call: Call, route: Route) -> None:
    try:
        document = route.handler(call)
    except TooManyDevices as limit:
        raise HttpError(403, str(limit)) from None
    except Refused as refusal:
        # A 404 becomes 400, because the missing resource was named in the request body.
        raise HttpError(NEIGHBOUR_STATUSES.get(refusal.status, 400), refusal.message) from refusal
    call.response.status = call.status
    if document is not None:
        write_json(call.response, document)


def _has_large_body(request: falcon.Request) -> bool:
    return "HTTP_TRANSFER_ENCODING" in request.env or (request.content_length or 0) > LARGE_BODY_BYTES


def _large_request_slot(call: Call, is_large: bool) -> contextlib.AbstractContextManager[None]:
    large = call.backend.fairness.large
    return large.holding(call.project_id, fairness.WAIT_SECONDS) if is_large else contextlib.nullcontext()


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
    url = request.env.get("REQUEST_URI", "")
    if "%" in url or not url.isascii():
        try:
            urllib.parse.unquote_to_bytes(url.encode("latin-1")).decode()
        except UnicodeError:
            raise HttpError(400, "The URL is not UTF-8.") from None
        if "%2f" in url.partition("?")[0].lower():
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


def _validate(check: Check, value: Any, call: Call, place: str) -> Any:
    try:
        return check(value, call.version)
    except Invalid as invalid:
        if place == "query":
            subject = f"query parameter {invalid.path[0]}"
        else:
            subject = f"field/attribute {'.'.join(invalid.path) or place}"
        raise HttpError(400, f"Invalid input for {subject}: it {invalid.problem}.") from None
