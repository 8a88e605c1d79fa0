"""The entry point of wharfinger-images.

Hosts can reach it, so it has no bus and no encryption keys.
From the API database it reads the time and who is enrolled.
"""

from wsgiref.types import WSGIApplication

from oslo_config import cfg

from wharfinger.api.image_gateway.app import build_app
from wharfinger.clients import neighbour
from wharfinger.clients.image import ImageClient
from wharfinger.common.config import loading, options
from wharfinger.common.db.opening import open_database
from wharfinger.common.http import tls
from wharfinger.common.http.server import serve
from wharfinger.common.protocol import image_tickets
from wharfinger.common.service.daemon import Credential, Daemon, Process


def register(conf: cfg.ConfigOpts) -> None:
    neighbour.register(conf, "glance")
    tls.register(conf)


def application(process: Process) -> WSGIApplication:
    conf = process.conf
    loading.require(conf, "glance", "auth_type")
    keys = image_tickets.checked_keys(conf.image_gateway.ticket_keys)
    return build_app(keys, open_database(process, options.API_DATABASE), ImageClient(conf))


def start(process: Process) -> None:
    serve(process, application(process), credential="HTTP_X_IMAGE_TICKET")


DAEMON = Daemon(
    program="wharfinger-images",
    credentials=frozenset({Credential.API_DATABASE, Credential.TICKET_KEYS}),
    start=start,
    register=register,
    address=lambda conf: (conf.image_gateway.listen, conf.image_gateway.listen_port),
    workers=lambda conf: conf.image_gateway.workers,
    monitoring_port=9782,
)
main = DAEMON.main
