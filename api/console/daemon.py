"""The wharfinger-console daemon. It is public, so it only reads the API database and has no bus or Keystone login."""

import logging
from pathlib import Path

from oslo_config import cfg

from wharfinger.api.console import pages
from wharfinger.api.console.proxy import Proxy
from wharfinger.common.concurrency import background_loop
from wharfinger.common.config import options
from wharfinger.common.db.opening import open_database
from wharfinger.common.http import tls
from wharfinger.common.service.daemon import Credential, Daemon, Process

LOG = logging.getLogger(__name__)

OPTIONS = [
    cfg.HostAddressOpt("listen", default="127.0.0.1", help="The address of the console proxy."),
    cfg.PortOpt(
        "listen_port", default=6080, help="The port of the console proxy, for noVNC and both kinds of console."
    ),
    cfg.IntOpt("workers", default=1, min=1, help="Processes that serve consoles."),
    cfg.StrOpt(
        "novnc_path",
        default="/usr/share/novnc",
        help="The directory of noVNC. The proxy serves its files without authentication.",
    ),
    cfg.ListOpt(
        "allowed_origins",
        default=[],
        help="Host names, besides the proxy's own, whose web pages may open a console. For example, a dashboard's.",
    ),
]


def register(conf: cfg.ConfigOpts) -> None:
    conf.register_opts(OPTIONS, "console")
    tls.register(conf)


def start(process: Process) -> None:
    conf, listener = process.conf, process.listener
    assert listener
    folder = Path(conf.console.novnc_path)
    if problem := pages.why_unusable(folder):
        LOG.info("%s", problem)
    database = open_database(process, options.API_DATABASE)
    proxy = Proxy(database, folder, conf.console.allowed_origins, tls.server_context(conf), process.telemetry)
    thread = process.stack.enter_context(background_loop.running("consoles", lambda: proxy.serve(listener)))
    proxy.loop.threads = lambda: [thread]


DAEMON = Daemon(
    program="wharfinger-console",
    credentials=frozenset({Credential.API_DATABASE}),
    start=start,
    register=register,
    address=lambda conf: (conf.console.listen, conf.console.listen_port),
    workers=lambda conf: conf.console.workers,
    monitoring_port=9781,
)
main = DAEMON.main
