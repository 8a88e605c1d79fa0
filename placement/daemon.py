"""The entry point of wharfinger-placement, which serves the Placement API. It needs the API database and no bus."""

from wsgiref.types import WSGIApplication

from oslo_config import cfg

from wharfinger.common.config import options
from wharfinger.common.db.opening import open_database
from wharfinger.common.http import auth, tls
from wharfinger.common.http.server import serve
from wharfinger.common.service.daemon import Credential, Daemon, Process
from wharfinger.placement.api import app

OPTIONS = [
    cfg.HostAddressOpt("listen", default="127.0.0.1", help="The address of the Placement API."),
    cfg.PortOpt("listen_port", default=8778, help="The port of the Placement API."),
    cfg.IntOpt("workers", default=1, min=1, help="Processes that serve the Placement API."),
]


def register(conf: cfg.ConfigOpts) -> None:
    conf.register_opts(OPTIONS, "placement")
    app.register(conf)
    tls.register(conf)


def application(process: Process) -> WSGIApplication:
    conf, database = process.conf, open_database(process, options.API_DATABASE)
    return app.build_app(conf, database, lambda routes: auth.authenticated(routes, conf, app.OPEN_PATHS))


def start(process: Process) -> None:
    serve(process, application(process), body_limit=process.conf.oslo_middleware.max_request_body_size)


DAEMON = Daemon(
    program="wharfinger-placement",
    credentials=frozenset({Credential.API_DATABASE}),
    start=start,
    register=register,
    address=lambda conf: (conf.placement.listen, conf.placement.listen_port),
    workers=lambda conf: conf.placement.workers,
    monitoring_port=9778,
)
main = DAEMON.main
