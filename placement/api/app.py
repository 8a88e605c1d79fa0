"""The WSGI application: it finds a request's route, authorises and validates it, and writes the reply."""

import email.utils
import functools
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from urllib.parse import parse_qs
from wsgiref.types import WSGIApplication

import falcon
from oslo_config import cfg

from wharfinger.common.db.database import Database
from wharfinger.common.http import auth, microversion, middleware
from wharfinger.common.http.app import make_app, read_json, write_json
from wharfinger.common.http.errors import HttpError
from wharfinger.placement.api import policy_location
from wharfinger.placement.api.call import Backend, Call, Reply
from wharfinger.placement.api.errors import bad_request, not_found, render_error
from wharfinger.placement.api.parameters import INVALID
from wharfinger.placement.api.policies import PREFIX, Decisions
from wharfinger.placement.api.routes import ROUTES, Route
from wharfinger.placement.api.validation import Shape, check
from wharfinger.placement.api.versions import SERVED, Since

OPEN_PATHS = frozenset({"", "/"})
LARGEST_BODY = 1024 * 1024
NOBODY = "00000000-0000-0000-0000-000000000000"

OPTIONS = [
    cfg.IntOpt(
        "max_allocation_candidates",
        default=-1,
        min=-1,
        help="The maximum number of allocation candidates in a reply; -1 is no limit.",
    ),
    cfg.BoolOpt(
        "randomize_allocation_candidates", default=False, help="Whether provider trees are searched in random order."
    ),
    cfg.StrOpt(
        "incomplete_consumer_project_id",
        default=NOBODY,
        help="The project of allocations written at microversions before 1.8.",
    ),
    cfg.StrOpt(
        "incomplete_consumer_user_id",
        default=NOBODY,
        help="The user of allocations written at microversions before 1.8.",
    ),
]

Authenticate = Callable[[WSGIApplication], WSGIApplication]


def register(conf: cfg.ConfigOpts) -> None:
    conf.register_opts(OPTIONS, "placement")
    middleware.register(conf)
    auth.register(conf)
    policy_location.register(conf)
    conf.set_default("max_request_body_size", LARGEST_BODY, "oslo_middleware")
    conf.set_default("service_type", "placement", auth.AUTH_SECTION)


def build_app(conf: cfg.ConfigOpts, database: Database, authenticate: Authenticate) -> WSGIApplication:
    """`authenticate` wraps the routes in middleware that says who is calling, as keystonemiddleware does."""
    app = make_app(render_error, [_Microversions()])
    # Falcon would give a type to a reply that has no body.
    app.resp_options.default_media_type = None  # type: ignore[assignment]
    dispatcher = _Dispatcher(conf, database)
    for path, routes in ROUTES.items():
        respond = functools.partial(dispatcher.respond, routes)
        app.add_route(path, SimpleNamespace(**{f"on_{method.lower()}": respond for method in falcon.HTTP_METHODS}))
    return middleware.around(authenticate(app), conf)


class _Microversions:
    def process_request(self, request: falcon.Request, response: falcon.Response) -> None:
        response.set_header("Vary", microversion.HEADER.lower())
        version = microversion.negotiate(request, "placement", SERVED)
        request.context.version = version.minor
        response.set_header(microversion.HEADER, f"placement {version}")


class _Dispatcher:
    def __init__(self, conf: cfg.ConfigOpts, database: Database) -> None:
        self._backend = Backend(conf, database)
        self._policy = Decisions(conf)
        self._body_limit: int = conf.oslo_middleware.max_request_body_size

    def respond(self, routes: Sequence[Route], request: falcon.Request, response: falcon.Response, **path: str) -> None:
        version: int = request.context.version
        route = _choose(routes, request.method, version)
        _check_media_types(route, request)
        call = Call(self._backend, version, request.root_path, None, _query(request) if route.query else {})
        if route.action:
            caller = auth.Caller.of(request.env)
            # Only a request for usages is about a project of the caller's choosing.
            if not self._policy.allows(caller, route.action, call.parameter("project_id") or caller.project_id):
                raise HttpError(403, f"Policy does not allow {PREFIX}{route.action} to be performed.")
        if route.query:
            _check_query(call, route.query)
        if route.body:
            call.body = read_json(request, self._body_limit)
            _check_body(call, route.body, path.get("uuid"))
        _write(route.handler(call, **path), request, response, version)


def _choose(routes: Sequence[Route], method: str, version: int) -> Route:
    offered = [route for route in routes if route.method == method]
    for route in offered:
        if route.since <= version <= route.until:
            return route
    if offered and offered[0].absent == 404:
        raise not_found(f"The resource could not be found. It came with microversion 1.{offered[0].since:d}.")
    allowed = ", ".join(dict.fromkeys(route.method for route in routes if route.method != method))
    raise HttpError(405, f"The method {method} is not allowed for this resource.", headers={"Allow": allowed})


def _check_media_types(route: Route, request: falcon.Request) -> None:
    media_type = (request.content_type or "").partition(";")[0].strip().lower()
    if request.content_length and not media_type:
        raise bad_request("A request with a body has a type: content-type header required.")
    if route.body and media_type != falcon.MEDIA_JSON:
        raise HttpError(415, f"The media type {media_type or None} is not supported, use {falcon.MEDIA_JSON}.")
    if route.method == "GET" and route.action and not request.client_accepts_json:
        raise HttpError(406, f"Only {falcon.MEDIA_JSON} is provided.")


def _query(request: falcon.Request) -> dict[str, list[str]]:
    try:
        return parse_qs(request.query_string.encode("latin-1").decode(), keep_blank_values=True, errors="strict")
    except UnicodeError:
        raise bad_request(f"{INVALID}: they are not UTF-8.") from None


def _check_query(call: Call, shape: Shape) -> None:
    first, last = ({name: values[end] for name, values in call.query.items()} for end in (0, -1))
    check(last, shape, call.version, INVALID)
    if first != last:
        check(first, shape, call.version, INVALID)


def _check_body(call: Call, shape: Shape, provider_uuid: str | None) -> None:
    try:
        check(call.body, shape, call.version, "JSON does not validate")
    except HttpError:
        # That the provider does not exist is the better answer, if it does not.
        if provider_uuid:
            call.provider(provider_uuid)
        raise


def _write(reply: Reply, request: falcon.Request, response: falcon.Response, version: int) -> None:
    response.status = reply.status
    if reply.body is not None:
        write_json(response, reply.body)
    if reply.location:
        response.location = request.prefix + reply.location
    if version >= Since.CACHE_HEADERS and (reply.body is not None or reply.modified):
        response.set_header("Cache-Control", "no-cache")
        response.set_header("Last-Modified", email.utils.formatdate(reply.modified, usegmt=True))
