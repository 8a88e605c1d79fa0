"""The WSGI application: version documents, microversion headers and every route."""

from collections import defaultdict
from wsgiref.types import WSGIApplication

import falcon

from wharfinger.api.call import ROOT, Backend, Settings
from wharfinger.api.errors import render_error
from wharfinger.api.operator import table as operator
from wharfinger.api.routes.table import ROUTES
from wharfinger.api.routes.unbuilt import no_route
from wharfinger.api.routing import Endpoint, Route
from wharfinger.api.versions import SERVED
from wharfinger.common.http import microversion
from wharfinger.common.http.app import make_app, request_id, write_json

LEGACY_HEADER = "X-OpenStack-Nova-API-Version"
OPEN_PATHS = frozenset({"", "/", ROOT, f"{ROOT}/"})


def build_app(backend: Backend) -> WSGIApplication:
    app = make_app(render_error, [_Microversions()])
    app.req_options.strip_url_path_trailing_slash = True
    documents = _VersionDocuments(backend.settings)
    app.add_route("/", documents, suffix="all")
    app.add_route(ROOT, documents)
    by_path: dict[str, list[Route]] = defaultdict(list)
    for route in (*ROUTES, *operator.ROUTES):
        by_path[route.path].append(route)
    for path, routes in by_path.items():
        endpoint = Endpoint(backend, routes)
        for prefix in (ROOT, ROOT + "/{project_id}"):
            app.add_route(prefix + path, endpoint)
    app.add_sink(no_route)
    return app


class _Microversions:
    def process_request(self, request: falcon.Request, response: falcon.Response) -> None:
        response.set_header("X-Compute-Request-ID", request_id(request))
        response.set_header(operator.MARK, operator.VERSION)
        if request.path.startswith(ROOT):
            response.set_header("Vary", f"{microversion.HEADER}, {LEGACY_HEADER}")
            request.context.version = version = microversion.negotiate(request, "compute", SERVED, [LEGACY_HEADER])
            response.set_header(microversion.HEADER, f"compute {version}")
            response.set_header(LEGACY_HEADER, str(version))


class _VersionDocuments:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def on_get_all(self, request: falcon.Request, response: falcon.Response) -> None:
        write_json(response, {"versions": [self._describe(request)]})

    def on_get(self, request: falcon.Request, response: falcon.Response) -> None:
        media_type = {"base": "application/json", "type": "application/vnd.openstack.compute+json;version=2.1"}
        write_json(response, {"version": {**self._describe(request), "media-types": [media_type]}})

    def _describe(self, request: falcon.Request) -> dict[str, object]:
        return {
            "id": "v2.1",
            "status": "CURRENT",
            "min_version": str(SERVED.first),
            "version": str(SERVED.last),
            "updated": "2013-07-23T11:33:21Z",
            "links": [{"rel": "self", "href": f"{self._settings.site(request)}{ROOT}/"}],
        }
