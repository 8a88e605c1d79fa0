"""The entry point of wharfinger-metadata.

Guests can reach it, so it writes only their passwords, and has no bus. Only dynamic vendor data needs a login.
"""

from wsgiref.types import WSGIApplication

from oslo_config import cfg

from wharfinger.api.metadata.app import build_app
from wharfinger.clients import vendordata
from wharfinger.common.config import loading, options
from wharfinger.common.db.opening import open_database
from wharfinger.common.errors import SetupError
from wharfinger.common.http import tls
from wharfinger.common.http.server import serve
from wharfinger.common.service.daemon import Credential, Daemon, Process

PROXY_OPTIONS = [
    cfg.BoolOpt(
        "service_metadata_proxy", default=True, help="Must be true: only Neutron's proxy can tell guests apart."
    ),
    cfg.StrOpt(
        "metadata_proxy_shared_secret",
        secret=True,
        help="Required. The secret with which Neutron's metadata agents sign requests. Their option has the same name.",
    ),
    cfg.StrOpt(
        "metadata_proxy_old_shared_secret",
        secret=True,
        help="A second secret that is accepted, while the agents are being given a new one.",
    ),
]


def register(conf: cfg.ConfigOpts) -> None:
    conf.register_opts(PROXY_OPTIONS, "neutron")
    vendordata.register(conf)
    tls.register(conf)


def shared_secrets(conf: cfg.ConfigOpts) -> list[str]:
    if not conf.neutron.service_metadata_proxy:
        raise SetupError("[neutron] service_metadata_proxy must be true: only Neutron's proxy can tell guests apart.")
    current = loading.require(conf, "neutron", "metadata_proxy_shared_secret")
    return [secret for secret in (current, conf.neutron.metadata_proxy_old_shared_secret) if secret]


def application(process: Process) -> WSGIApplication:
    secrets, vendor_data = shared_secrets(process.conf), vendordata.VendorData(process.conf)
    return build_app(secrets, open_database(process, options.API_DATABASE), vendor_data)


def start(process: Process) -> None:
    serve(process, application(process), credential="HTTP_X_TENANT_ID")


DAEMON = Daemon(
    program="wharfinger-metadata",
    credentials=frozenset({Credential.API_DATABASE}),
    start=start,
    register=register,
    address=lambda conf: (conf.metadata_listen, conf.metadata_listen_port),
    workers=lambda conf: conf.metadata_workers,
    monitoring_port=9780,
)
main = DAEMON.main
