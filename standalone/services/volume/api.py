"""The volume service's WSGI application."""

import falcon

from wharfinger.common.http.app import write_json
from wharfinger.common.http.errors import HttpError
from wharfinger.standalone.services import web
from wharfinger.standalone.services.volume import catalog, resources, versions
from wharfinger.standalone.services.volume.compute import Compute
from wharfinger.standalone.services.volume.volumes import Volumes

FAULTS = {
    400: "badRequest",
    403: "forbidden",
    404: "itemNotFound",
    405: "badMethod",
    409: "conflictingRequest",
    413: "overLimit",
    503: "serviceUnavailable",
}


def application(volumes: Volumes, compute: Compute) -> web.App:
    app = web.make_app(_render_error)
    app.add_middleware(versions.Middleware())
    app.add_route("/", versions.Versions(300))
    app.add_route("/v3", versions.Versions(200))
    resources.add_routes(app, volumes, compute)
    catalog.add_routes(app, volumes)
    return app


def _render_error(request: falcon.Request, response: falcon.Response, error: HttpError) -> None:
    write_json(response, {FAULTS.get(error.status, "computeFault"): {"code": error.status, "message": error.message}})
