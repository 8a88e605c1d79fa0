"""The built-in identity, image, network and volume services, each on its own loopback port.

They read `[services]` and `[keystone_authtoken]`, and serve what `seed` has put in the folder `[services] path`.
"""

import contextlib
import time
from pathlib import Path
from wsgiref.types import WSGIApplication

from oslo_config import cfg, types

from wharfinger.common.config import loading
from wharfinger.common.errors import SetupError
from wharfinger.common.http import auth
from wharfinger.common.http.server import serving
from wharfinger.common.service.daemon import Daemon, Process, listen_on
from wharfinger.standalone.services import identity_api, image_api, network_api
from wharfinger.standalone.services.directory import Directory
from wharfinger.standalone.services.images import Images
from wharfinger.standalone.services.networks import Networks
from wharfinger.standalone.services.store import Store
from wharfinger.standalone.services.tokens import Tokens
from wharfinger.standalone.services.volume import api as volume_api
from wharfinger.standalone.services.volume import versions as volume_versions
from wharfinger.standalone.services.volume.backend import Backend
from wharfinger.standalone.services.volume.compute import Compute
from wharfinger.standalone.services.volume.files import Files
from wharfinger.standalone.services.volume.volumes import Volumes

SECTION = "services"
LOOPBACK = "127.0.0.1"
OPTIONS = [
    cfg.StrOpt("path", help="The folder that holds the services' data."),
    cfg.PortOpt("identity_port", default=5000, help="The port of the identity service."),
    cfg.PortOpt("image_port", default=9292, help="The port of the image service."),
    cfg.PortOpt("network_port", default=9696, help="The port of the network service."),
    cfg.PortOpt("volume_port", help="The port of the volume service. Without it, there is no such service."),
    cfg.ListOpt(
        "guest_ports",
        item_type=types.Port(min=1),
        default=[22, 80],
        help="The TCP ports of a guest that can be reached through 127.0.0.1, if loopback_ports is on.",
    ),
    cfg.BoolOpt("loopback_ports", default=False, help="Whether the hosts' driver can open such ports."),
    cfg.IntOpt("token_expiration", default=12 * 3600, min=1, help="Seconds for which a token is good."),
    cfg.IntOpt("max_image_size", default=16 << 30, min=1, help="The largest image, in bytes."),
    cfg.StrOpt("volumes_path", help="The folder of the volumes' files. Without it, volumes hold no data."),
    cfg.IntOpt("max_volume_size", default=1024, min=1, help="The largest volume, in GiB."),
    cfg.ListOpt("volume_zones", default=["nova"], help="The volumes' availability zones. The first is the default."),
]


def register(conf: cfg.ConfigOpts) -> None:
    conf.register_opts(OPTIONS, SECTION)
    auth.register(conf)


def applications(process: Process) -> dict[int, WSGIApplication]:
    """Each service's application, by its port."""
    conf, settings, enter = process.conf, process.conf[SECTION], process.stack.enter_context
    store = enter(contextlib.closing(Store(Path(loading.require(conf, SECTION, "path")))))
    identity = identity_api.application(Directory(store), Tokens(store, settings.token_expiration, time.time))
    images = Images(store)
    image = image_api.application(images, settings.max_image_size)
    network = network_api.application(Networks(store), settings.guest_ports if settings.loopback_ports else ())
    served: dict[int, WSGIApplication] = {
        settings.identity_port: identity,
        settings.image_port: auth.authenticated(image, conf, image_api.OPEN_PATHS),
        settings.network_port: auth.authenticated(network, conf, network_api.OPEN_PATHS),
    }
    if settings.volume_port:
        volume = _volume_application(process, images)
        served[settings.volume_port] = auth.authenticated(volume, conf, volume_versions.OPEN_PATHS)
    return served


def _volume_application(process: Process, images: Images) -> WSGIApplication:
    settings = process.conf[SECTION]
    if not settings.volume_zones:
        raise SetupError(f"[{SECTION}] volume_zones must name at least one zone.")
    try:
        files = Files(Path(settings.volumes_path)) if settings.volumes_path else None
        backend = process.stack.enter_context(contextlib.closing(Backend(images.store, images, files)))
        backend.resume()
    except OSError as error:
        raise SetupError(f"Cannot use [{SECTION}] volumes_path: {error}") from error
    volumes = Volumes(images.store, backend, settings.volume_zones, settings.max_volume_size)
    return volume_api.application(volumes, Compute(process.conf))


def start(process: Process) -> None:
    enter = process.stack.enter_context
    for port, application in applications(process).items():
        enter(serving(application, enter(listen_on(LOOPBACK, port))))


DAEMON = Daemon(program="wharfinger-services", credentials=frozenset(), start=start, register=register)
main = DAEMON.main
