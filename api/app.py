"""The WSGI application: version documents, microversion headers and every route."""

from collections import defaultdict
from wsgiref.types import WSGIApplication

import falcon

from wharfinger.api.backend import Backend, Settings
from wharfinger.api.call import LEGACY_ROOT, ROOT
from wharfinger.api.dispatch import Endpoint
from wharfinger.api.errors import not_found, render_error
from wharfinger.api.operator import table as operator
from wharfinger.api.routes import unsupported
from wharfinger.api.routes.table import ROUTES
from wharfinger.api.routing import Route
from wharfinger.api.versions import SERVED
from wharfinger.common.http import microversion
from wharfinger.common.http.app import make_app, request_id, write_json
from wharfinger.common.http.errors import HttpError

LEGACY_HEADER = "X-OpenStack-Nova-API-Version"
VERSIONS = {
    LEGACY_ROOT: {
        "id": "v2.0",
        "status": "DEPRECATED",
        "min_version": "",
        "version": "",
        "updated": "2025-07-04T12:00:00Z",
    },
    ROOT: {
        "id": "v2.1",
        "status": "CURRENT",
        "min_version": str(SERVED.first),
        "version": str(SERVED.last),
        "updated": "2013-07-23T11:33:21Z",
    },
}
OPEN_PATHS = frozenset(root + end for root in ("", *VERSIONS) for end in ("", "/"))


def build_app(backend: Backend) -> WSGIApplication:
    app = make_app(render_error, [_VersionMiddleware()])
    documents = _VersionDocuments(backend.settings)
    app.add_route("/", documents, suffix="all")
    for root in VERSIONS:
        app.add_route(root, documents)
        app.add_route(f"{root}/", documents)
    app.add_route(ROOT + "/versions/{version_id}", documents, suffix="named")
    by_path: dict[str, list[Route]] = defaultdict(list)
    for route in (*ROUTES, *unsupported.ROUTES, *operator.ROUTES):
        by_path[route.path].append(route)
    for path, routes in by_path.items():
        endpoint = Endpoint(backend, routes)
        for prefix in (ROOT, ROOT + "/{project_id}"):
            app.add_route(prefix + path, endpoint)
    app.add_sink(unsupported.no_route)
    return app


class _VersionMiddleware:
    """Negotiates the microversion, and rewrites a legacy /v2 path to /v2.1."""

    def process_request(self, request: falcon.Request, response: falcon.Response) -> None:
        response.set_header("X-Compute-Request-ID", request_id(request))
        response.set_header(operator.VERSION_HEADER, operator.VERSION)
        path = request.path
        if path.startswith(ROOT):
            response.set_header("Vary", f"{microversion.HEADER}, {LEGACY_HEADER}")
            request.context.version = version = microversion.negotiate(request, "compute", SERVED, [LEGACY_HEADER])
            response.set_header(microversion.HEADER, f"compute {version}")
            response.set_header(LEGACY_HEADER, str(version))
        if path in OPEN_PATHS:
            return
        if path.endswith("/"):
            # A trailing slash means an empty ID. If it matched the collection, deleting one tag would delete all.
            raise HttpError(404, f"This cloud has no route {path[:255]}.")
        if path.startswith(f"{LEGACY_ROOT}/"):
            request.context.version, request.context.is_legacy = SERVED.first, True
            request.path = ROOT + path.removeprefix(LEGACY_ROOT)


class _VersionDocuments:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def on_get_all(self, request: falcon.Request, response: falcon.Response) -> None:
        write_json(response, {"versions": [self._describe(request, root) for root in VERSIONS]})

    def on_get(self, request: falcon.Request, response: falcon.Response) -> None:
        self._show(request, response, request.path.removesuffix("/"))

    def on_get_named(self, request: falcon.Request, response: falcon.Response, version_id: str) -> None:
        roots = {version["id"]: root for root, version in VERSIONS.items()}
        if version_id not in roots:
            raise not_found("Version", version_id)
        self._show(request, response, roots[version_id])

    def _show(self, request: falcon.Request, response: falcon.Response, root: str) -> None:
        media_type = f"application/vnd.openstack.compute+json;version={root.removeprefix('/v')}"
        media_types = [{"base": "application/json", "type": media_type}]
        write_json(response, {"version": {**self._describe(request, root), "media-types": media_types}})

    def _describe(self, request: falcon.Request, root: str) -> dict[str, object]:
        return {**VERSIONS[root], "links": [{"rel": "self", "href": f"{self._settings.base_url(request)}{root}/"}]}
