"""The entry point of wharfinger-api, which serves the Compute API from the API database."""

import sys
from wsgiref.types import WSGIApplication

from oslo_config import cfg

from wharfinger.api import quotas
from wharfinger.api.app import OPEN_PATHS, build_app
from wharfinger.api.backend import Backend, Settings
from wharfinger.api.console import api_options as console_settings
from wharfinger.api.policy.defaults import Decisions
from wharfinger.apidb import key_check
from wharfinger.apidb.notifications import options as notification_options
from wharfinger.clients import identity, image, limits, neighbour, network, proxied, volume
from wharfinger.common.config import options
from wharfinger.common.db.opening import open_database
from wharfinger.common.http import auth, middleware, tls
from wharfinger.common.http.server import serve
from wharfinger.common.service.daemon import Credential, Daemon, Process

ID_HEADERS = ("X-Compute-Request-ID", "X-OpenStack-Request-ID")
# After each read or write, a request waits this long for each thread that is using the CPU. Python's default is 5 ms.
SWITCH_SECONDS = 0.001
OPTIONS = [
    cfg.IntOpt("max_limit", default=1000, min=1, max=10000, help="The maximum number of items in one page of a list."),
    cfg.IntOpt(
        "max_changes",
        default=1000,
        min=0,
        help="The number of changes that a project may make in five minutes. Each server in the project's quota adds "
        "1%. 0 means no limit.",
    ),
    cfg.URIOpt("compute_link_prefix", help="The API's public URL without /v2.1, for links, if it is behind a proxy."),
    cfg.BoolOpt("enable_instance_password", default=True, help="Whether a new server's password is in the reply."),
]


def register(conf: cfg.ConfigOpts) -> None:
    conf.register_opts(OPTIONS, "api")
    conf.register_opts([*quotas.OPTIONS, *quotas.DRIVER_OPTIONS], "quota")
    limits.register(conf)
    console_settings.register(conf)
    notification_options.register(conf)
    middleware.register(conf)
    auth.register(conf)
    conf.set_default("service_type", "compute", auth.AUTH_SECTION)
    tls.register(conf)
    neighbour.register(conf, image.SECTION)
    neighbour.register(conf, network.SECTION)
    neighbour.register(conf, volume.SECTION)
    neighbour.register(conf, proxied.IRONIC)
    conf.register_opt(proxied.DEFAULT_POOL, network.SECTION)


def application(process: Process) -> WSGIApplication:
    conf = process.conf
    backend = Backend(
        settings=Settings.of(conf),
        policy=Decisions(conf),
        identity=identity.IdentityClient(conf),
        images=image.ImageClient(conf),
        networks=network.NetworkClient(conf),
        volumes=volume.VolumeClient(conf),
        limits=quotas.limits_client(conf),
        proxied=proxied.Proxied(conf),
        database=open_database(process, options.API_DATABASE, key_check.enforce),
        bus=process.bus(),
    )
    return middleware.around(auth.authenticated(build_app(backend), conf, OPEN_PATHS, ID_HEADERS), conf)


def start(process: Process) -> None:
    sys.setswitchinterval(SWITCH_SECONDS)
    serve(process, application(process), body_limit=Settings.of(process.conf).body_limit)


DAEMON = Daemon(
    program="wharfinger-api",
    credentials=frozenset({Credential.API_DATABASE, Credential.ENCRYPTION_KEYS, Credential.BUS}),
    start=start,
    register=register,
    address=lambda conf: (conf.osapi_compute_listen, conf.osapi_compute_listen_port),
    workers=lambda conf: conf.osapi_compute_workers,
    monitoring_port=9774,
)
main = DAEMON.main
